// Bounds the values that a proof names, in batches, and takes its slopes for the neurons.
//
// Claims that wait in a batch are all bounded from what was known before it, so they are sound in
// any order. A batch ends before a claim that could gain from it.
#pragma once

#include "substitution.h"

typedef struct {
    // The value to bound; the neuron whose argument it is, or 0; and that neuron's twin, or 0.
    int64_t value, neuron, twin;
    double twin_slope;
    bool joined;
} Claim;

typedef struct {
    Sum *sum;
    Claim claims[LANES / 2];
    // The claims matter to node number `barrier` and to later ones.
    int64_t count, barrier;
} Batch;

static void learn(Branch *branch, Claim claim, Interval found) {
    Interval *range = &branch->facts[claim.value].range;
    narrow(branch, range, found), narrow(branch, range, range_of(branch, claim.value));
    if (!claim.neuron) return;
    Facts *facts = &branch->facts[claim.neuron];
    bool flat = facts->under == 0 && facts->over == 0;
    SET(branch, facts->off, flat && range->hi <= 0 && neuron_of(branch, claim.neuron).op == OP_RELU);
}

// Let the arguments of two twins bound each other, given the range of their difference.
static void learn_difference(Branch *branch, Claim claim, Interval difference) {
    int64_t other = neuron_of(branch, claim.twin).sources[0];
    Facts *facts = branch->facts;
    if (!bounded(difference)) return;
    narrow(branch, &facts[claim.value].range, add(range_of(branch, other), difference));
    narrow(branch, &facts[other].range, sub(range_of(branch, claim.value), difference));
    if (!claim.joined) return;
    double lift = offset_of(&(Neuron){.op = OP_RELU}, claim.twin_slope, difference).hi;
    SET(branch, facts[claim.neuron].twin, claim.twin);
    SET(branch, facts[claim.neuron].twin_slope, claim.twin_slope);
    SET(branch, facts[claim.neuron].twin_lift, lift);
    SET(branch, facts[claim.neuron].off, false), SET(branch, facts[claim.twin].off, false);
}

// Bound the claimed values from both sides; or, for `twins`, their differences from their twins'.
static void bound_batch(Batch *batch, bool twins) {
    Sum *sum = batch->sum;
    Branch *branch = sum->branch;
    Lanes least;
    clear(sum);
    for (int l = 0; l < 2 * batch->count; l++) {
        Claim claim = batch->claims[l / 2];
        if (!twins || claim.twin) add_value(sum, l, claim.value, l % 2 ? -1 : 1);
        if (twins && claim.twin)
            add_value(sum, l, neuron_of(branch, claim.twin).sources[0], l % 2 ? 1 : -1);
    }
    substitute(sum, least);
    for (int k = 0; k < batch->count; k++) {
        Interval found = {least[2 * k], -least[2 * k + 1]};
        if (!twins) learn(branch, batch->claims[k], found);
        else if (batch->claims[k].twin) learn_difference(branch, batch->claims[k], found);
    }
}

static void flush(Batch *batch) {
    bool twins = false;
    for (int k = 0; k < batch->count; k++) twins |= batch->claims[k].twin != 0;
    if (batch->count) bound_batch(batch, false);
    if (twins) bound_batch(batch, true);
    batch->count = 0, batch->barrier = INT64_MAX;
}

// Bring the pass to a value, after the claims that it may gain from.
static void reach(Batch *batch, int64_t value) {
    Branch *branch = batch->sum->branch;
    if (branch->owners[value] > batch->barrier) flush(batch);
    advance(branch, branch->owners[value]);
}

static void enqueue(Batch *batch, Claim claim, int64_t barrier) {
    if (batch->count == LANES / 2) flush(batch);
    batch->claims[batch->count++] = claim;
    if (barrier < batch->barrier) batch->barrier = barrier;
}

static void claim_value(Batch *batch, int64_t value) {
    reach(batch, value);
    enqueue(batch, (Claim){.value = value}, batch->sum->branch->owners[value]);
}

// Give a neuron slopes, and its argument the range from the pass or, if `bounds`, a better one.
static void claim_neuron(Batch *batch, int64_t neuron, double under, double over, bool bounds) {
    Branch *branch = batch->sum->branch;
    Claim claim = {neuron_of(branch, neuron).sources[0], neuron};
    Facts *facts = &branch->facts[neuron];
    reach(batch, claim.value);
    SET(branch, facts->under, under), SET(branch, facts->over, over), SET(branch, facts->twin, 0);
    if (bounds) enqueue(batch, claim, branch->owners[neuron] - 1);
    else learn(branch, claim, ALL);
}

// Give the last claim's neuron a twin.
static void claim_twin(Batch *batch, int64_t twin, double slope, bool joined) {
    Branch *branch = batch->sum->branch;
    Claim *claim = batch->count ? &batch->claims[batch->count - 1] : NULL;
    if (!claim || twin >= claim->neuron) {
        branch->fault = "a twin does not come before a neuron that was just claimed";
        return;
    }
    Neuron f = neuron_of(branch, claim->neuron), g = neuron_of(branch, twin);
    if (f.parameter.lo != g.parameter.lo || f.parameter.hi != g.parameter.hi)
        branch->fault = "twins have different leaks";
    advance(branch, branch->owners[g.sources[0]]);
    claim->twin = twin, claim->twin_slope = slope, claim->joined = joined;
}
