// The entry points that explorer.py calls.
#pragma STDC FP_CONTRACT ON

#include "input_splitting.h"
#include "memory.h"
#include "native/export.h"

// What one call is asked, and then what it reports. As `_Call` in explorer.py.
typedef struct {
    int64_t quota, few, seed;
    double demand;
    int64_t shallow;
    const Known *known; // or NULL
    int64_t status, height, boxes, work, products, part_count, part_size;
    const Known *parts; // if there are any, they take the place of the last box
    double margin;
} Call;

// What is known of an open box besides its sides. As `_OPEN` in explorer.py.
typedef struct {
    int64_t path;
    double margin, floor;
    int64_t wait;
} Open;

EXPORT Explorer *create(const Part *parts, int count, const char *stop, bool logging) {
    return new_explorer(parts, count, stop, logging);
}

EXPORT void destroy(Explorer *explorer) { free_log(&explorer->space.log), free(explorer); }

// Makes a box the only frame, and returns its circuit.
static Circuit load(Explorer *explorer, const Side *sides, uint64_t seed) {
    Circuit net = {explorer->stack, explorer->whole.size};
    memcpy(net.neurons, explorer->whole.neurons, net.size * sizeof(Neuron));
    EACH(i, explorer->space.inputs) {
        net.neurons[i].low = explorer->best[i] = sides[i].low, net.neurons[i].high = sides[i].high;
    }
    explorer->frames[0] =
        (Frame){.net = net, .free = explorer->terms, .path = 1, .margin = INFINITY};
    explorer->height = 1, explorer->margin = INFINITY, explorer->seed = seed;
    explorer->space.work = explorer->space.lp.work = 0;
    explorer->space.products = 0;
    explorer->space.log.mark = (Mark){0};
    return net;
}

static void recall(Circuit net, const Known *known) {
    EACH(i, known->count) {
        Fact fact = known->facts[i];
        net.neurons[fact.origin].low = fact.low, net.neurons[fact.origin].high = fact.high;
    }
    for (int k = 0; known->target && k < net.size; k++)
        if (net.neurons[k].kind == TARGET && k != known->target) net.neurons[k].kind = ZERO;
}

// Splits the first box of `open` and `sides`. Leaves there the boxes that remain, and the best
// point.
EXPORT void explore(Explorer *explorer, Call *call, Open *open, Side *sides, double *best) {
    Space *space = &explorer->space;
    static const Known nothing;
    explorer->known = call->known ? call->known : &nothing, explorer->part_count = 0;
    recall(load(explorer, sides, call->seed), explorer->known);
    explorer->frames[0].floor = open->floor, explorer->frames[0].wait = open->wait;
    explorer->shallow = call->shallow;
    explorer->demand = call->demand, call->boxes = 0;
    call->status = split_inputs(explorer, call->quota, call->few, &call->boxes);
    call->height = explorer->height, call->margin = explorer->margin;
    call->work = work_done(space), call->products = space->products;
    call->parts = explorer->parts, call->part_count = explorer->part_count;
    call->part_size = sizeof(Known);
    memcpy(best, explorer->best, space->inputs * sizeof(double));
    EACH(f, explorer->height) {
        const Frame *frame = &explorer->frames[f];
        open[f] = (Open){frame->path, frame->margin, frame->floor, frame->wait};
        EACH(i, space->inputs)
            *sides++ = (Side){frame->net.neurons[i].low, frame->net.neurons[i].high};
    }
}

// Replaces a point by a better one of a box, and reports its margin.
EXPORT void descend(Explorer *explorer, Call *call, const Side *sides, double *point) {
    size_t bytes = explorer->space.inputs * sizeof(double);
    Circuit net = load(explorer, sides, call->seed);
    memcpy(explorer->best, point, bytes);
    descend_from_best(explorer, net);
    memcpy(point, explorer->best, bytes);
    call->margin = explorer->margin, call->products = explorer->space.products;
}

// For each of so many boxes, bounds the outputs of the `count` neurons that are `wanted`.
EXPORT void enclose(Explorer *explorer, int boxes, const Side *sides, int count, const int *wanted,
                    Side *found) {
    EACH(i, count) explorer->whole.neurons[wanted[i]].wanted = true;
    EACH(box, boxes) {
        Circuit net = load(explorer, sides + (size_t)box * explorer->space.inputs, 0);
        bool bounded = !*explorer->space.stop && tighten(&explorer->space, net);
        EACH(i, count) {
            const Neuron *neuron = &net.neurons[wanted[i]];
            double least = explorer->whole.neurons[wanted[i]].kind == UNSTABLE ? 0 : -INFINITY;
            Side side = {greater(neuron->low, least), greater(neuron->high, least)};
            *found++ = bounded ? side : (Side){-INFINITY, INFINITY};
        }
    }
}

// What the last call noted for a proof; of `enclose`, for its last box.
EXPORT const Log *log_of(const Explorer *explorer) { return &explorer->space.log; }
