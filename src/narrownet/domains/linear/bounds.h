// Bounds the neurons of a circuit over a box, layer by layer, and chooses the lines around its
// ReLUs.
#pragma once

#include "differences.h"
#include "forward.h"

// The sum of the magnitudes of a neuron's terms and bias.
static double reach(const Space *space, const Neuron *neurons, const Neuron *neuron) {
    const int *sources = sources_of(space, neuron);
    const double *weights = weights_of(space, neuron);
    double total = fabs(neuron->bias);
    EACH(t, neuron->count) total += fabs(weights[t]) * magnitude(&neurons[sources[t]]);
    return total;
}

// A proof says by `step` where the bounds come from: STEP_CLAIM for back-substitution, and otherwise
// STEP_LINES.
static void choose_lines(Space *space, Neuron *neuron, int step) {
    double low = neuron->low, high = neuron->high;
    if (low >= 0) {
        neuron->kind = LINEAR, neuron->under = neuron->over = 1;
    } else if (high <= 0) {
        neuron->kind = ZERO, neuron->under = neuron->over = 0;
    } else {
        neuron->under = high > -low;
        chord(space, low, high, &neuron->over, &neuron->lift);
    }
    if (!space->log.on) return;
    note(&space->log, step, neuron->name);
    note_share(&space->log, neuron->under * SLOPES), note_share(&space->log, neuron->over * SLOPES);
}

// Bounds the first `count` marked neurons from both sides. Returns false if one passes LARGE.
static bool bound_marked(Space *space, Circuit net, int top, int count) {
    double (*table)[LANES] = (double (*)[LANES])space->table;
    double *constant = lanes_of(&space->constant), *error = lanes_of(&space->error);
    int n = space->inputs;
    clear(space, top);
    EACH(slot, count) {
        Neuron *neuron = &net.neurons[space->marks[slot]];
        const int *sources = sources_of(space, neuron);
        const double *weights = weights_of(space, neuron);
        if (neuron->slack == 0)
            neuron->slack = space->gamma * reach(space, net.neurons, neuron) + TINY;
        for (int t = 0, terms = neuron->count; t < terms; t++) {
            double *lanes = &table[sources[t]][2 * slot], weight = weights[t];
            lanes[0] += weight, lanes[1] -= weight;
        }
        constant[2 * slot] = neuron->bias, constant[2 * slot + 1] = -neuron->bias;
        error[2 * slot] = error[2 * slot + 1] = neuron->slack;
    }
    bound_below(space, net, top);
    const double *least = lanes_of(&space->least);
    EACH(slot, count) {
        int k = space->marks[slot], lane = 2 * slot;
        Neuron *neuron = &net.neurons[k];
        double *plane = plane_of(space, k);
        neuron->low = greater(least[lane], neuron->low);
        neuron->high = lesser(-least[lane + 1], neuron->high);
        if (!(neuron->low > -LARGE && neuron->high < LARGE)) return false;
        if (neuron->kind == UNSTABLE) {
            EACH(i, n) plane[i] = fabs(table[i][lane]) + fabs(table[i][lane + 1]);
        } else if (neuron->kind == ROW) {
            EACH(i, n) plane[i] = table[i][lane];
            plane[n] = least[lane] > -LARGE ? constant[lane] : NAN;
        } else if (neuron->deep || neuron->wanted) {
            note(&space->log, STEP_BOUND, neuron->name);
        }
    }
    return true;
}

INLINE bool is_stable(const Neuron *neuron) { return neuron->low >= 0 || neuron->high <= 0; }

// Gives the neurons from `first` to `end` their first bounds. Those that need no better ones keep
// their slack, and if they are ReLUs become stable.
static void screen(Space *space, Circuit net, int first, int end) {
    for (int k = first, live = 0; k < end && !*space->stop; k++) {
        Neuron *neuron = &net.neurons[k];
        if (k == first || !same_sources(neuron - 1, neuron)) live = list_live(space, net, neuron);
        bool fair = enclose_forward(space, net, k, live);
        bool done = !neuron->wanted && neuron->low > -LARGE && neuron->high < LARGE;
        if (neuron->kind == UNSTABLE && done && is_stable(neuron))
            choose_lines(space, neuron, STEP_LINES);
        else if (!(done && fair)) neuron->slack = 0;
    }
}

INLINE bool needs_bounds(Circuit net, const Neuron *neuron) {
    int kind = neuron->kind;
    return kind == UNSTABLE || kind == ROW || (kind == LINEAR && neuron->slack == 0);
}

INLINE bool needs_difference(Circuit net, const Neuron *neuron) {
    const Neuron *twin = &net.neurons[neuron->twin];
    return neuron->kind == UNSTABLE && twin->kind == UNSTABLE &&
           !(is_stable(neuron) && is_stable(twin));
}

// Marks the next neurons from *k to `end` that are wanted, as many as the lanes hold from both
// sides. Returns how many.
INLINE int mark(Space *space, Circuit net, int *k, int end, bool wanted(Circuit, const Neuron *)) {
    int count = 0;
    for (; *k < end && count < LANES / 2; ++*k)
        if (wanted(net, &net.neurons[*k])) space->marks[count++] = *k;
    return count;
}

// Bounds the unstable neurons, the rows, and whatever has no bounds yet.
//
// A row's plane lies below it. An unstable neuron's says how much each input moves it.
// Returns false if the work was stopped or the bounds pass LARGE.
static bool tighten(Space *space, Circuit net) {
    int first = space->inputs, end = first, count;
    bool fresh = first < net.size && net.neurons[first].slack == 0;
    // The checker takes an input past LARGE as unbounded.
    EACH(i, space->log.on ? space->inputs : 0)
        if (!(magnitude(&net.neurons[i]) < LARGE)) return false;
    if (fresh) start_forward(space, net), note(&space->log, STEP_FRESH, 0);
    for (; first < net.size && net.neurons[first].kind != TARGET; first = end) {
        for (; end < net.size && net.neurons[end].layer == net.neurons[first].layer; end++)
            space->differences[end] = (Difference){.reach = INFINITY};
        if (fresh) screen(space, net, first, end);
        for (int k = first; (count = mark(space, net, &k, end, needs_bounds));)
            if (*space->stop || !bound_marked(space, net, first, count)) return false;
        for (int k = first; (count = mark(space, net, &k, end, needs_difference));) {
            if (*space->stop) return false;
            bound_differences(space, net, first, count);
        }
        for (int k = first; k < end; k++) {
            if (net.neurons[k].kind != UNSTABLE) continue;
            choose_lines(space, &net.neurons[k], STEP_CLAIM);
            int twin = net.neurons[k].twin;
            if (twin) join(space, net, k), note_twin(space, &net.neurons[twin], k);
        }
        for (int k = first; fresh && k < end; k++) activate_forward(space, net, k);
    }
    return !*space->stop;
}
