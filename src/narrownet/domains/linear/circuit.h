// A circuit of ReLUs, and the memory in which one thread bounds it.
//
// A circuit is an array of neurons: inputs, then neurons that read earlier ones, then rows, then
// targets. The bounds of its inputs are the box.
#pragma once

#include <stdlib.h>
#include <string.h>

#include "domains/simplex.h"
#include "domains/steps.h"

// With every value below LARGE, all that underflow can lose in one bound is below TINY.
#define LARGE 0x1p280
#define TINY 0x1p-500
// Slopes are multiples of 1 / SLOPES, so that a proof states them exactly in two bytes.
#define SLOPES ((double)SHARES)
// A linear program has a variable for each input, and for at most this many unstable neurons.
enum { MAX_UNSTABLE = 128 };

// A stable ReLU becomes LINEAR or ZERO. A ROW is the left side of a constraint, and the sources of
// a TARGET are the rows that must all be at most 0. A refuted target becomes ZERO.
enum { INPUT, UNSTABLE, LINEAR, ZERO, ROW, TARGET };

typedef struct {
    int kind;
    int layer;   // neurons of one layer do not read each other
    int origin;  // its place before any folding
    int name;    // what a proof calls it: the number of a neuron, a value or a target
    int twin;    // an earlier neuron of its layer that computes nearly the same; 0 if none
    int count;   // of its terms
    int sources; // where these start; neighbours that read the same neurons share them
    int weights; // likewise, but always its own
    bool wanted; // whether its bounds should be tight even if it is stable
    bool deep;   // whether it is LINEAR, and so far from a ReLU that a proof must bound it too
    double bias;
    double slack;       // covers all rounding in one use of its terms; 0 until it is first bounded
    double low, high;   // bounds on its pre-activation z over the box
    double under, over; // under·z ≤ relu(z) ≤ over·z + lift
    double lift;
} Neuron;

typedef struct {
    Neuron *neurons;
    int size;
} Circuit;

// For a neuron and its twin, with δ the difference of their pre-activations and d that of their
// outputs: (1 − over)·δ − lift ≤ d ≤ over·δ + lift, and |δ| ≤ reach. See differences.h.
typedef struct {
    bool used;
    double over, lift, reach, slack;
    double factors[2]; // the coefficient that d had in the first two lanes
} Difference;

typedef struct {
    double low, high;
} Side;

// What an affine form has besides its slopes. See forward.h.
typedef struct {
    double centre, radius;
} Rest;

typedef struct {
    // A linear form in each lane: its constant, the rounding error so far, and its least value.
    Lanes constant, error, least;
    Lanes *table;   // its coefficient of each neuron
    Lanes *factors; // the coefficients of one layer's pre-activations
    int *pending;   // where the weights start that go with each of those
    int *live;      // see `list_live`
    Lanes *pushes;  // what a difference adds to the coefficient of a pre-activation

    int inputs;
    double gamma; // the relative rounding error allowed for
    const volatile char *stop;
    int64_t work;     // what the search is charged besides `lp.work`; see `work_done`
    int64_t products; // the vector multiply-adds with weights that were carried out

    int *sources;
    double *weights;
    int room; // for terms

    int *marks, *places; // integers for each neuron
    double *planes;      // for each neuron, a coefficient for each input and then a constant
    Difference *differences;
    Lanes *slopes; // with `rests`, each neuron's output as an affine form
    Rest *rests;

    Simplex lp;
    double *forms; // each neuron's pre-activation, as a row of `lp`

    Log log;
} Space;

// In vector multiply-adds or their like.
INLINE int64_t work_done(const Space *space) { return space->work + space->lp.work; }

INLINE const int *sources_of(const Space *space, const Neuron *neuron) {
    return space->sources + neuron->sources;
}

INLINE const double *weights_of(const Space *space, const Neuron *neuron) {
    return space->weights + neuron->weights;
}

INLINE bool same_sources(const Neuron *a, const Neuron *b) {
    return a->sources == b->sources && a->count == b->count;
}

INLINE double *plane_of(const Space *space, int k) {
    return space->planes + (size_t)k * (space->inputs + 1);
}

INLINE double *lanes_of(Lanes *vector) { return (double *)vector; }

static int count_kind(Circuit net, int kind) {
    int count = 0;
    EACH(k, net.size) count += net.neurons[k].kind == kind;
    return count;
}

INLINE double width(const Neuron *neuron) { return neuron->high - neuron->low; }

// A bound on the absolute value that a neuron hands on.
INLINE double magnitude(const Neuron *neuron) {
    if (neuron->kind == ZERO) return 0;
    return neuron->kind == UNSTABLE ? neuron->high : greater(-neuron->low, neuron->high);
}

// Notes the multipliers of a target's rows, for the next cut of a proof.
INLINE void note_rows(Space *space, const Neuron *target) {
    const double *multipliers = space->lp.multipliers;
    EACH(r, target->count)
        if (multipliers[r] > 0) note_with(&space->log, STEP_ROW, r, multipliers[r]);
}

// Notes that the next cut of a proof gives a neuron's pre-activation this coefficient.
INLINE void note_push(Space *space, const Neuron *neuron, double push) {
    note_with(&space->log, STEP_PUSH, neuron->name, push);
}
