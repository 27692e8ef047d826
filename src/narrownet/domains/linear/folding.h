// Folds the stable neurons of a circuit away, which makes every box inside this one cheaper.
#pragma once

#include "bounds.h"

// Lets a neuron whose terms were just written share the sources of the one before, if they are
// equal.
static void share_sources(const Space *space, Neuron *neuron) {
    const Neuron *before = neuron - 1;
    if (before->layer == neuron->layer && before->count == neuron->count &&
        !memcmp(sources_of(space, before), sources_of(space, neuron), neuron->count * sizeof(int)))
        neuron->sources = before->sources;
}

// Writes the forms in lanes `first` to `end`, which are those of one layer, as the terms of
// `neurons[lane]`. They read the neurons of `out` below `top`, which `old` finds in the table.
// Returns the end of the terms, which start at `free`.
static int write_terms(Space *space, Neuron *neurons, int first, int end, int top, int free) {
    const double (*table)[LANES] = (const double (*)[LANES])space->table;
    const int *old = space->marks;
    int *shared = space->pending, columns = 0, nonzero = 0;
    EACH(j, top) {
        int used = 0;
        for (int lane = first; lane < end; lane++) used += table[old[j]][lane] != 0;
        shared[columns] = j, columns += used > 0, nonzero += used;
    }
    // Some zeros are a low price for sharing the sources.
    bool dense = 3 * nonzero >= 2 * columns * (end - first);
    for (int lane = first; lane < end; lane++) {
        Neuron *neuron = &neurons[lane];
        neuron->sources = neuron->weights = free;
        EACH(t, columns) {
            double weight = table[old[shared[t]]][lane];
            space->sources[free] = shared[t], space->weights[free] = weight;
            free += dense || weight != 0;
        }
        neuron->count = free - neuron->weights;
        share_sources(space, neuron);
    }
    return free;
}

// Copies the neurons that are not stable to `out`, leaving in `marks` where each was.
// Returns how many there are. `place` gets where each neuron goes, or 0.
static int copy_unstable(Space *space, Circuit net, Neuron *out, int *place) {
    int size = 0;
    EACH(k, net.size) {
        const Neuron *neuron = &net.neurons[k];
        place[k] = 0;
        if (neuron->kind == LINEAR || neuron->kind == ZERO) continue;
        out[size] = *neuron, out[size].twin = place[neuron->twin];
        space->marks[size] = k, place[k] = size++;
    }
    return size;
}

// Writes to `out` the same function on this box, without its stable neurons.
//
// Its terms start at *free, which then moves past them. Returns its size, or 0 if it would have
// more terms than `net`.
static int fold(Space *space, Circuit net, Neuron *out, int *free) {
    int size = copy_unstable(space, net, out, space->places), next = *free;
    int64_t terms = 0;
    EACH(k, net.size) terms += net.neurons[k].count;
    // The terms pass their limit by at most one group's, before that is noticed.
    if (next + terms + (int64_t)LANES * size >= space->room) return 0;
    int first = space->inputs, last = size;
    while (last > first && out[last - 1].kind == TARGET) terms -= out[--last].count;
    for (int count; first < last; first += count) {
        Neuron *group = out + first;
        count = last - first < LANES ? last - first : LANES;
        int top = space->marks[first + count - 1];
        clear(space, top);
        EACH(lane, count) add(space, &group[lane], lane, 1);
        substitute(space, net, top, false);
        for (int lane = 0, end = 0; lane < count; lane = end) {
            while (end < count && group[end].layer == group[lane].layer) end++;
            next = write_terms(space, group, lane, end, first + lane, next);
        }
        EACH(lane, count) {
            Neuron *neuron = &group[lane];
            neuron->bias = lanes_of(&space->constant)[lane];
            double carried = lanes_of(&space->error)[lane] * (1 + space->gamma);
            neuron->slack = carried + space->gamma * reach(space, out, neuron) + TINY;
            if (!(neuron->slack < LARGE)) return 0;
        }
        if (next - *free > terms || *space->stop) return 0;
    }
    for (Neuron *target = out + last; target < out + size; target++) {
        EACH(r, target->count)
            space->sources[next + r] = space->places[sources_of(space, target)[r]];
        target->sources = next, next += target->count;
    }
    *free = next;
    return size;
}
