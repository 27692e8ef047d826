// Chooses between splitting a box and splitting phases, and keeps what is left of a large tree.
#pragma once

#include "tightening.h"

// Rules of thumb: a node takes this many pivots, and a tree is this deep per doubling of its nodes;
// or deeper, if it is kept, since it then gets tighter bounds and loses no work.
#define PIVOTS_PER_NODE 12.0
#define DEPTH_PER_DOUBLING 1.65
#define KEPT_DEPTH_PER_DOUBLING 2.7
// Splitting the box is the faster way for this many inputs, even near a tie. Each further input
// needs as many parts as the relaxation falls short, up to a limit.
#define CHEAP_INPUTS 4.0
#define MAX_SHORTFALL 16.0
// A tree that is tried is given up after MAX_NODES. One that is kept pauses after each slice.
enum { MIN_NODES = 30, MAX_NODES = 40000, FIRST_SLICE = 2000, SLICE = 5000 };

// Returns how many nodes cost as much as splitting the box, if a box takes `work`.
static double equivalent_nodes(Explorer *explorer, Circuit net, int unstable, double shortfall,
                               int64_t work) {
    int inputs = explorer->space.inputs;
    double total = 0, squares = TINY;
    EACH(i, inputs) {
        double loss = explorer->scores[i] * width(&net.neurons[i]);
        total += loss, squares += loss * loss;
    }
    double cheap = explorer->shallow ? 0 : CHEAP_INPUTS;
    double boxes = pow(shortfall, total * total / squares - cheap);
    return boxes * work / (PIVOTS_PER_NODE * unstable * (inputs + unstable) / 2);
}

// Adds a part of the top frame for target k, with the bounds and the phases of a node of its tree.
static Known *add_part(Explorer *explorer, Circuit net, int k, const Tableau *tableau) {
    const Space *space = &explorer->space;
    Known *part = &explorer->parts[explorer->part_count++];
    part->target = net.neurons[k].origin, part->name = net.neurons[k].name;
    part->count = tableau ? space->lp.variables - space->inputs : 0;
    EACH(j, part->count) {
        const Neuron *neuron = &net.neurons[explorer->unstable[j]];
        part->facts[j] = (Fact){neuron->origin, EITHER, neuron->low, neuron->high};
        EACH(phase, 2)
            if (tableau->held[variable_of(space, j, phase)]) part->facts[j].phase = phase;
    }
    return part;
}

// Divides the top frame into the open nodes of target k's tree, and a part for each other target.
// A new tree that tighter bounds can help starts again with those, from `planted` in the log.
static void keep_tree(Explorer *explorer, Circuit net, int k, bool new, Mark planted) {
    Space *space = &explorer->space;
    int chosen[MAX_UNSTABLE], count = new ? choose_to_tighten(explorer, net, chosen) : 0;
    if (count) {
        Known *part = add_part(explorer, net, k, space->lp.tableaux);
        EACH(j, part->count) part->facts[j].phase = EITHER;
        space->log.mark = planted;
        tighten_by_phases(explorer, chosen, count, part);
    } else {
        EACH(level, explorer->level + 1) add_part(explorer, net, k, &space->lp.tableaux[level]);
    }
    EACH(other, net.size) {
        if (net.neurons[other].kind == TARGET && other != k) add_part(explorer, net, other, NULL);
    }
}

// Splits phases for target k, if that looks cheaper than splitting the box. Returns whether that
// refuted it. If not, the top frame may have been divided into `parts`.
//
// Lane 0 holds the relaxation's bound on the margin, and `sampled` is the best margin seen.
static bool try_phases(Explorer *explorer, Circuit net, int k, int unstable, double sampled,
                       int64_t work) {
    Space *space = &explorer->space;
    Frame *frame = top_frame(explorer);
    if (frame->wait > 0 || !unstable || unstable > MAX_UNSTABLE || !(sampled > 0)) return false;
    double shortfall = lesser(1 - space->least[0] / sampled, MAX_SHORTFALL);
    double worth = equivalent_nodes(explorer, net, unstable, shortfall, work), depth = INFINITY;
    bool new = !explorer->known->count, keep = true;
    int nodes = SLICE;
    if (new) {
        if (!(worth > MIN_NODES)) return false;
        keep = worth > MAX_NODES && count_kind(net, TARGET) <= MAX_KEPT_TARGETS;
        nodes = keep ? FIRST_SLICE : lesser(worth, MAX_NODES);
        depth = keep ? KEPT_DEPTH_PER_DOUBLING * log2(worth) : DEPTH_PER_DOUBLING * log2(nodes);
    }
    Mark before = space->log.mark;
    note(&space->log, STEP_FOCUS, net.neurons[k].name);
    Mark planted = space->log.mark;
    plant(explorer, net, k, unstable, explorer->known);
    Ending ending = split_phases(explorer, net, k, nodes, depth);
    if (ending == REFUTED) return true;
    if (ending == TOO_MANY_NODES && keep) keep_tree(explorer, net, k, new, planted);
    else space->log.mark = before;
    frame->wait = ending == TOO_DEEP ? 2 + (int)((explorer->level - depth) / 2) : 4;
    return false;
}
