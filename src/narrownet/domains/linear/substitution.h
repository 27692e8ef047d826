// Back-substitution (Zhang et al., "CROWN", 2018; Singh et al., "DeepPoly", 2019), a form per lane.
//
// __init__.py shows that the error terms here suffice.
#pragma once

#include "circuit.h"

// Finds the line over·z + lift above relu(z) for low ≤ z ≤ high, where low ≤ 0 ≤ high.
static void chord(const Space *space, double low, double high, double *over, double *lift) {
    *over = high > 0 ? (int)(high / (high - low) * SLOPES + 0.5) / SLOPES : 0;
    *lift = greater(-*over * low, (1 - *over) * high) * (1 + space->gamma) + TINY;
}

// Starts an empty form in each lane, over the neurons below `top`.
static void clear(Space *space, int top) {
    memset(space->table, 0, top * sizeof(Lanes));
    space->constant = space->error = spread(0);
}

// Adds `factor` times a neuron's pre-activation to the form in one lane.
static void add(Space *space, const Neuron *neuron, int lane, double factor) {
    const int *sources = sources_of(space, neuron);
    const double *weights = weights_of(space, neuron);
    double *column = (double *)space->table + lane;
    for (int t = 0, count = neuron->count; t < count; t++)
        column[(size_t)sources[t] * LANES] += factor * weights[t];
    lanes_of(&space->constant)[lane] += factor * neuron->bias;
    lanes_of(&space->error)[lane] += fabs(factor) * neuron->slack;
}

// Lists in `live` those of a neuron's terms whose source is not ZERO, and returns how many.
INLINE int list_live(Space *space, Circuit net, const Neuron *neuron) {
    const int *sources = sources_of(space, neuron);
    int *live = space->live, count = 0;
    for (int t = 0, terms = neuron->count; t < terms; t++)
        live[count] = t, count += net.neurons[sources[t]].kind != ZERO;
    return count;
}

// Adds to the table the terms of the first `count` pending neurons, which share their sources, each
// times its factor. Most of the time goes here: it is a matrix product that skips dead sources, and
// keeps the sums for two sources in registers.
static void distribute(Space *space, Circuit net, const Neuron *model, int count) {
    const int *sources = sources_of(space, model), *starts = space->pending;
    const Lanes *factors = space->factors;
    Lanes *table = space->table;
    int live = list_live(space, net, model);
    for (int i = 0; i + 1 < live; i += 2) {
        int s = space->live[i], t = space->live[i + 1];
        const double *first = space->weights + s, *second = space->weights + t;
        Lanes a = table[sources[s]], b = spread(0);
        EACH(j, count) {
            a += factors[j] * first[starts[j]];
            b += factors[j] * second[starts[j]];
        }
        table[sources[s]] = a, table[sources[t]] += b; // the two may be the same
    }
    if (live % 2) {
        int t = space->live[live - 1];
        Lanes a = table[sources[t]];
        EACH(j, count) a += factors[j] * space->weights[starts[j] + t];
        table[sources[t]] = a;
    }
    space->products += (int64_t)live * count;
    space->work += (int64_t)model->count * count;
}

// The same for one neuron that shares its sources with no other.
INLINE void scatter(Space *space, const Neuron *neuron, Lanes factor) {
    const int *sources = sources_of(space, neuron);
    const double *weights = weights_of(space, neuron);
    Lanes *table = space->table;
    for (int t = 0, count = neuron->count; t < count; t++) table[sources[t]] += factor * weights[t];
    space->products += neuron->count, space->work += neuron->count;
}

// Neurons that wait to be replaced by their terms together, since they have the sources of `model`.
typedef struct {
    const Neuron *model;
    int count;
} Batch;

INLINE void flush(Space *space, Circuit net, Batch *batch) {
    if (batch->count == 1) scatter(space, batch->model, space->factors[0]);
    else if (batch->count) distribute(space, net, batch->model, batch->count);
    batch->count = 0;
}

// Makes a neuron's coefficient final. A batch with the same sources cannot read it, and may wait.
INLINE void make_way(Space *space, Circuit net, Batch *batch, const Neuron *neuron) {
    if (batch->count && !same_sources(neuron, batch->model)) flush(space, net, batch);
}

INLINE void enlist(Space *space, Batch *batch, const Neuron *neuron, Lanes factor) {
    space->factors[batch->count] = factor, space->pending[batch->count++] = neuron->weights;
    batch->model = neuron;
}

static void relax_difference(Space *space, Circuit net, int k);

// Replaces each stable neuron by its terms, and if `relax` each unstable one by a line too.
//
// The table keeps the coefficient that each neuron had when its turn came, if it is not ZERO.
static void substitute(Space *space, Circuit net, int top, bool relax) {
    Lanes constant = spread(0), error = spread(0), zero = spread(0);
    Batch batch = {0};
    for (int k = top - 1; k >= space->inputs; k--) {
        const Neuron *neuron = &net.neurons[k];
        if (neuron->kind != LINEAR && !(relax && neuron->kind == UNSTABLE)) continue;
        make_way(space, net, &batch, neuron);
        bool joint = neuron->kind == UNSTABLE && space->differences[k].used;
        if (joint && neuron->twin) relax_difference(space, net, k);
        Lanes factor = space->table[k];
        if (neuron->kind == UNSTABLE) {
            constant += minimum(factor, zero) * neuron->lift;
            factor *= choose(factor < zero, spread(neuron->over), spread(neuron->under));
            if (joint) factor += space->pushes[k];
        }
        if (all_zero(factor)) continue;
        constant += factor * neuron->bias;
        error += absolute(factor) * neuron->slack;
        enlist(space, &batch, neuron, factor);
    }
    flush(space, net, &batch);
    space->constant += constant, space->error += error;
    space->work += top;
}

// Finds the least value over the box of each lane's plane over the inputs.
//
// The plane's constant leaves room for the rounding in any one evaluation over the box. After an
// overflow the least value is −∞.
static void conclude(Space *space, Circuit net) {
    Lanes least = spread(0), size = absolute(space->constant);
    EACH(i, space->inputs) {
        const Neuron *input = &net.neurons[i];
        Lanes factor = space->table[i];
        least += factor * choose(factor < 0.0, spread(input->high), spread(input->low));
        size += absolute(factor) * magnitude(input);
    }
    space->error = space->error * (1 + space->gamma) + (size * space->gamma + TINY);
    space->constant -= space->error;
    least += space->constant;
    space->least = choose(absolute(least) < (double)INFINITY, least, spread(-INFINITY));
}

// Turns each lane's form into a plane below it, over the inputs, and finds its least value.
static void bound_below(Space *space, Circuit net, int top) {
    substitute(space, net, top, true);
    conclude(space, net);
}
