// Refutes a target on a box by branching on the phases of its unstable neurons (Ehlers, "Planet",
// 2017; Bunel et al., "Branch and bound for piecewise linear neural network verification", 2020).
//
// With many inputs, halving a box changes little, while a phase makes one neuron exact. Each node
// is the target's linear program with some variables held at 0, solved from its parent's tableau.
#pragma once

#include "domains/linear/programs.h"
#include "sampling.h"

#define LEAF_MARGIN 1e-7
#define VIOLATED 1e-9
// Rules of thumb: a node takes this many pivots, and a tree is this deep per doubling of its nodes.
#define PIVOTS_PER_NODE 12.0
#define DEPTH_PER_DOUBLING 1.65
// Splitting the box is the faster way for this many inputs, even near a tie.
#define CHEAP_INPUTS 4.0
#define MAX_SHORTFALL 16.0
enum { MIN_NODES = 30, MAX_NODES = 40000 };
// A box's trees are one line of a proof, which readers limit to 64 MiB.
enum { MAX_LOGGED = 750000 };

// Whether `multipliers` rigorously refute target k under the phases that a tableau holds.
//
// They give each unstable neuron a push a. The sum of the rows and of each a·z is linear in the
// inputs and the neurons' outputs; what is left, c·relu(z) − a·z, is least at an end or at 0.
static bool refutes(Explorer *explorer, Circuit net, int k, const Tableau *tableau) {
    Space *space = &explorer->space;
    const Neuron *target = &net.neurons[k];
    double *multipliers = space->multipliers, constant = 0, error = 0;
    int unstable = space->variables - space->inputs;
    clear(space, k);
    EACH(r, target->count) {
        const Neuron *row = &net.neurons[sources_of(space, target)[r]];
        if (multipliers[r] > 0) add(space, row, 0, multipliers[r]);
    }
    EACH(j, unstable) {
        const Neuron *neuron = &net.neurons[explorer->unstable[j]];
        int r = target->count + 2 * j;
        multipliers[r] -= multipliers[r + 1] * neuron->over;
        if (multipliers[r] != 0) add(space, neuron, 0, multipliers[r]);
    }
    substitute(space, net, k, false);
    EACH(j, unstable) {
        const Neuron *neuron = &net.neurons[explorer->unstable[j]];
        int r = target->count + 2 * j;
        double push = multipliers[r], factor = space->table[explorer->unstable[j]][0], least = 0;
        if (!tableau->held[space->inputs + j])
            least = lesser((factor - push) * neuron->high, least);
        if (!tableau->held[space->variables + r]) least = lesser(-push * neuron->low, least);
        constant += least;
        error += space->gamma * (fabs(factor) * neuron->high + fabs(push) * width(neuron));
    }
    space->constant += constant, space->error += error;
    conclude(space, net);
    return space->least[0] > 0;
}

static void note_leaf(Explorer *explorer, Circuit net) {
    Space *space = &explorer->space;
    const double *multipliers = space->multipliers;
    NOTE(space, LOG_LEAF, 0);
    EACH(r, space->objectives)
        if (multipliers[r] > 0) NOTE(space, LOG_WEIGHT, r, multipliers[r]);
    EACH(j, space->variables - space->inputs) {
        int name = net.neurons[explorer->unstable[j]].name;
        NOTE(space, LOG_PUSH, name, multipliers[space->objectives + 2 * j]);
    }
}

// Returns the unstable neuron to branch on, or -1. Sets `on` if it is nearer to being on.
static int choose_neuron(Explorer *explorer, Circuit net, Tableau *tableau, bool *on) {
    Space *space = &explorer->space;
    int n = space->variables, *rows = explorer->basic_row, chosen = -1;
    double best = 0;
    EACH(j, n + 1) rows[tableau->free[j]] = -1;
    EACH(r, space->rows)
        if (r != space->lead) rows[tableau->basic[r]] = r;
    read_multipliers(space, tableau, space->lead);
    EACH(j, n - space->inputs) {
        int own = space->objectives + 2 * j, output = space->inputs + j, room = n + own;
        if (rows[output] < 0 || rows[room] < 0) continue;
        if (tableau->held[output] || tableau->held[room]) continue;
        if (tableau->flipped[output]) flip(space, tableau, rows[output], 1);
        double above_zero = *value_of(space, tableau, rows[output]);
        double above_z = *value_of(space, tableau, rows[room]);
        if (!(lesser(above_zero, above_z) > VIOLATED)) continue;
        // What the objective would gain without the lift of the neuron's upper line.
        const Neuron *neuron = &net.neurons[explorer->unstable[j]];
        double score = (space->multipliers[own + 1] + VIOLATED) * neuron->lift;
        if (score > best) {
            chosen = j, best = score;
            *on = above_z < above_zero * HEADROOM * neuron->high * space->scales[own];
        }
    }
    return chosen;
}

// Returns how many nodes cost as much as splitting the box is likely to, or 0 if that is too few.
//
// Lane 0 holds the relaxation's bound on the margin, and `sampled` is the best margin seen. Each
// input that matters needs as many parts as the relaxation falls short, and a box takes `work`.
static int affordable_nodes(Explorer *explorer, Circuit net, int unstable, double sampled,
                            int64_t work) {
    int inputs = explorer->space.inputs;
    if (top_frame(explorer)->wait > 0 || !unstable || unstable > MAX_UNSTABLE || !(sampled > 0))
        return 0;
    double shortfall = 1 - explorer->space.least[0] / sampled, total = 0, squares = TINY;
    EACH(i, inputs) {
        double loss = explorer->scores[i] * width(&net.neurons[i]);
        total += loss, squares += loss * loss;
    }
    double boxes = pow(lesser(shortfall, MAX_SHORTFALL), total * total / squares - CHEAP_INPUTS);
    double nodes = boxes * work / (PIVOTS_PER_NODE * unstable * (inputs + unstable) / 2);
    return nodes > MIN_NODES ? lesser(nodes, MAX_NODES) : 0;
}

// Tries to refute target k in about so many nodes.
//
// Returns 0 if it is refuted, and else how often to split the box before trying again.
static int split_phases(Explorer *explorer, Circuit net, int k, int unstable, int nodes) {
    Space *space = &explorer->space;
    const Neuron *target = &net.neurons[k];
    int logged = space->logged, level = 0;
    double excess = 0;
    bool first_dive = true, on = false;
    linearise(space, net, unstable);
    for (int i = 0, j = 0; j < unstable; i++)
        if (net.neurons[i].kind == UNSTABLE) explorer->unstable[j++] = i;
    pose_triangles(space, net, target, unstable);
    start_simplex(space);
    NOTE(space, LOG_TREE, target->name);
    EACH(node, nodes) {
        if (space->logged > lesser(space->log_room / 4 * 3, MAX_LOGGED)) break;
        Tableau *tableau = &space->tableaux[level];
        int row = solve(space, tableau, LEAF_MARGIN);
        if (row != space->lead || *value_of(space, tableau, row) > 0) {
            read_multipliers(space, tableau, row);
            if (refutes(explorer, net, k, tableau)) {
                note_leaf(explorer, net);
                if (level == 0) return 0;
                // The first dive takes the harder side each time, and so foretells the tree.
                excess = first_dive ? level - DEPTH_PER_DOUBLING * log2(nodes) : 0;
                if (excess > 0) break;
                level--, first_dive = false;
                continue;
            }
        }
        read_point(space, net, tableau, explorer->point);
        sample(explorer, net);
        int j = choose_neuron(explorer, net, tableau, &on);
        if (j < 0 || level + 1 == space->levels || found_witness(explorer) || *space->stop) break;
        NOTE(space, LOG_PHASE, net.neurons[explorer->unstable[j]].name, on);
        // A neuron is off if its output is held at 0, and on if the room between that and z is.
        int output = space->inputs + j, room = space->variables + target->count + 2 * j;
        copy_tableau(space, tableau, tableau + 1);
        tableau[0].held[on ? output : room] = tableau[1].held[on ? room : output] = true;
        level++;
    }
    space->logged = logged;
    return excess > 0 ? 2 + (int)(excess / 2) : 4;
}
