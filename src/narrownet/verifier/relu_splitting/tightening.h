// Tightens the bounds of deeper neurons by small trees of phases (as Tjeng et al., "Evaluating
// robustness of neural networks with mixed integer programming", 2019, do by linear programs).
//
// Back-substitution can be several times too wide from the second layer on, and a large tree grows
// exponentially with that. In a proof, each bound is a split whose first half is refuted.
#pragma once

#include "domains/linear/bounds.h"
#include "phase_splitting.h"

#define NODES_PER_BOUND 1000
// The share of the way from the best sample to the known bound that the first guess gives away.
#define FIRST_LOOSENESS 0.15

// Returns a lower bound on sign·z for a neuron of the layer that starts at `first`, no worse than
// the one that it has. Adapts `looseness` to what a small tree can refute.
static double least_value(Explorer *explorer, Frame *frame, const Neuron *neuron, int first,
                          int name, double sign, double *looseness) {
    // Above the frame goes a circuit of the earlier layers, with the one target sign·z ≤ guess.
    Space *space = &explorer->space;
    Circuit net = {frame->net.neurons + frame->net.size, first + 2};
    Neuron *row = &net.neurons[first], *target = row + 1;
    memcpy(net.neurons, frame->net.neurons, first * sizeof(Neuron));
    *row = *neuron, row->kind = ROW, row->weights = frame->free, row->bias *= sign;
    EACH(t, row->count) space->weights[frame->free + t] = sign * weights_of(space, neuron)[t];
    *target = (Neuron){.kind = TARGET, .name = name, .count = 1, .sources = frame->free};
    space->sources[frame->free] = first;

    double known = sign > 0 ? neuron->low : -neuron->high;
    int unstable = count_kind(net, UNSTABLE);
    explorer->margin = INFINITY;
    descend_from_best(explorer, net);
    double sampled = explorer->margin;
    for (; *looseness < 1 && sampled > known && !*space->stop; *looseness *= 1.5) {
        double guess = sampled - *looseness * (sampled - known);
        row->bias = sign * neuron->bias - guess;
        row->slack = neuron->slack + space->gamma * (fabs(neuron->bias) + fabs(guess));
        explorer->margin = INFINITY;
        plant(explorer, net, first + 1, unstable, NULL);
        Mark logged = space->log.mark;
        int index = space->inputs + neuron->name;
        note_with(&space->log, sign > 0 ? STEP_BELOW : STEP_ABOVE, index, sign * guess);
        explorer->tightening = sign;
        Ending ending = split_phases(explorer, net, first + 1, NODES_PER_BOUND, INFINITY);
        explorer->tightening = 0;
        if (ending == REFUTED) {
            *looseness *= 0.97;
            return greater(guess, known);
        }
        space->log.mark = logged;
    }
    return known;
}

// Lists the variables of a planted tree whose upper lines are in use, past the first layer of them.
// Returns how many there are.
static int choose_to_tighten(Explorer *explorer, Circuit net, int *chosen) {
    Space *space = &explorer->space;
    int count = 0, shallowest = net.neurons[explorer->unstable[0]].layer;
    read_multipliers(&space->lp, space->lp.tableaux, space->lp.lead);
    EACH(j, space->lp.variables - space->inputs) {
        bool used = space->lp.multipliers[space->lp.objectives + 2 * j + 1] > 0;
        if (used && net.neurons[explorer->unstable[j]].layer != shallowest) chosen[count++] = j;
    }
    return count;
}

// Tightens the chosen neurons of the top frame, and their facts in `part`. The frame is of no
// further use.
static void tighten_by_phases(Explorer *explorer, const int *chosen, int count, Known *part) {
    Space *space = &explorer->space;
    Frame *frame = top_frame(explorer);
    Neuron *neurons = frame->net.neurons;
    int unstable[MAX_UNSTABLE];
    double looseness = FIRST_LOOSENESS;
    memcpy(unstable, explorer->unstable, sizeof unstable);
    EACH(i, count) {
        int first = unstable[chosen[i]];
        Neuron *neuron = &neurons[first];
        Fact *fact = &part->facts[chosen[i]];
        while (neurons[first - 1].layer == neuron->layer) first--;
        if (frame->free + neuron->count >= space->room || *space->stop) break;
        neuron->low = least_value(explorer, frame, neuron, first, part->name, 1, &looseness);
        neuron->high = -least_value(explorer, frame, neuron, first, part->name, -1, &looseness);
        fact->low = neuron->low, fact->high = neuron->high;
        choose_lines(space, neuron, STEP_LINES);
    }
    explorer->margin = INFINITY;
}
