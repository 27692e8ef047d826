// What an integration is given, and what it keeps. Time is counted in periods.
//
// The variables are the state, the time, the disturbances and the held values, in that order.
#pragma once

#include "reduction.h"
#include "series.h"

// The highest powers of time that are kept as models: for a set of starts, and for one.
enum { SET_ORDER = 7, MAX_ORDER = 12 };

// A union of polytopes, whose sides say that a result of the tape is at most 0, or below it.
typedef struct {
    const Tape *tape;  // NULL if the problem has no such set
    int polytopes;
    const int *ends;   // of each polytope's sides
    const int *sides;  // twice the result's position, plus 1 if strict
} Region;

typedef struct {
    int states, disturbances, held;
    int starts;    // how many coordinates of the start are free
    int origin;    // the period at which runs begin
    bool partial;  // whether some operator is not defined everywhere
    const int *free;
    const uint8_t *flowing, *varying;
    // The ranges of the start and then of the disturbances, by their ends and their widths.
    const interval *lows, *highs, *widths;
    const Tape *sample;   // gives the held values, then the next values of those that do not flow
    const Tape *field;    // gives the rate of each coordinate of the state, and of the time
    const Tape *watched;  // gives the values whose ranges are recorded; may be NULL
    const Tape *entry;    // an affine map from a start to the first state; may be NULL
    Region unsafe, reach, initially;
} System;

// In the order of Status in integrator.py.
typedef enum {
    RUNNING, SAFE, EXCLUDED, MET, MISSED, TOUCHING, UNREACHED, OUT_OF_DOMAIN, LOST,
} Status;

// The ranges of one watched value over a stretch of time.
typedef struct {
    interval outer;
    interval inner;  // every run is at most `low` at some time, and at least `high` at some time
} Extent;

// A move of a proof, as checker/flowpipe.c reads it: the order of a step and its length, or GOAL or
// PASS and an offset into the step, or SHAPE less a shape and a neuron.
enum { SHAPE = -4, SAMPLE = -3, GOAL = -2, PASS = -1, MIDPOINT = 0 };
typedef struct {
    double kind, time;
} Move;

// What Python sets before a run, and reads during and after it.
typedef struct {
    int64_t first, last;   // the horizon
    const interval *cell;  // the shares of their ranges between which the free coordinates start
    bool single;           // whether the cell is a point, and the disturbances are `chosen`
    const double *chosen;  // shares of their ranges, for `choices` periods; the last row stays
    int64_t choices;
    double coarseness;     // 1, or less for shorter steps
    double margin_to_prove;  // If it is not 0, moves are noted; see `Symbols`.
    int slices;            // recorded stretches of time per period
    int64_t stride;        // or periods per stretch
    Extent *instants, *stretches, *overall;

    int64_t period;  // With `offset`, the time up to which all is well, or at which the set is met.
    double offset;
    int tape, node;     // what may be undefined
    double margin;      // about how far a single run stayed from being a witness
    bool promising;     // whether the corner towards `direction` seems to be a witness
    double *direction;  // for each free coordinate
    double *extremes;   // such directions for the least and the greatest of each watched value
    double *looseness;  // for each free coordinate, how much halving it may help
    interval *state;
    Switches switches;  // with `assumed` and `count` set by Python
    Move *moves;        // the run's own
    int64_t moved;  // −1 if there was no memory for them
} Exchange;

// One step: until `length`, coordinate i is within slack[i] of Σ terms[k][i]·t^k.
typedef struct {
    double length;
    int order;
    Model *terms[MAX_ORDER + 2];
    double *slack;
    interval *box, *rates;  // enclosures for the whole step
} Segment;

typedef struct {
    const System *system;
    Exchange *io;
    int variables, dynamic;  // the latter counts the state and the time
    int rows;                // the variables, and the next values that wait for the period to end
    Symbols symbols;
    Frame sample, field, unsafe, reach, initially, watched, entry;
    Reducer reducer;
    Segment segment;
    Model *now;    // the variables at the start of the step
    Model *later;  // the variables at some times within it
    Model *next;   // the state at its end
    Model *guess, *tail;
    interval *scratch;
    double step, short_step;  // the lengths to try next, where the field is smooth and where not
    int short_steps;          // taken in this period
    int steady;               // steps since one was too long
    double scale;             // the largest size that the state has had, without its errors
    bool sampled;             // whether this period's values are
    bool reached, may_reach;  // the goal: by all runs, by some
    double nearest, *away;    // how close to the goal they came, and which starts stay further
    int grazes;               // steps in which a single run may have touched the unsafe set
    int64_t graze_period;     // with `graze_offset`, the first such time
    double graze_offset;
    Move *moves;
    int64_t room;  // for moves
    char *allocated, *memory;
    size_t taken;
} Run;

static inline Manner manner_of(Run *run) {
    return (Manner){.symbols = &run->symbols, .looseness = run->io->looseness};
}

static void note(Run *run, int kind, double time) {
    Exchange *io = run->io;
    if (!run->symbols.margin || io->moved < 0) return;
    if (io->moved == run->room) {
        Move *more = realloc(run->moves, (2 * run->room + 256) * sizeof *more);
        if (!more) return io->moved = -1, (void)0;
        io->moves = run->moves = more, run->room = 2 * run->room + 256;
    }
    io->moves[io->moved++] = (Move){kind, time};
}

// Notes the shapes that have changed, before the move that needs them.
static void note_shapes(Run *run, Frame *f) {
    for (int v = 0; f->proving && v < f->tape->size; v++)
        if (f->shapes[v] != f->told[v] && f->tape->neurons[v] >= 0)
            note(run, SHAPE - (f->told[v] = f->shapes[v]), f->tape->neurons[v]);
}

static inline bool is_varying(const Run *run, int v) {
    int i = v - run->dynamic;
    return !run->io->single && i >= 0 && i < run->system->disturbances && run->system->varying[i];
}

static inline interval disturbance_box(const Run *run, int v) {
    return hull(run->system->lows[v - 1], run->system->highs[v - 1]);
}

// Sets the variables after the time to what they may be at any instant of the period.
static void set_constants(Run *run, Model *variables) {
    for (int v = run->dynamic; v < run->variables; v++) {
        if (is_varying(run, v)) {
            set_interval(variables + v, disturbance_box(run, v));
            name_rest(&run->symbols, variables + v);
        } else {
            copy_model(variables + v, run->now + v);
        }
    }
}

// In the order of `tapes` in integrator.py.
enum { IN_SAMPLE, IN_FIELD, IN_UNSAFE, IN_REACH, IN_INITIALLY, IN_WATCHED };

static inline Status out_of_domain(Run *run, int tape, int node) {
    run->io->tape = tape, run->io->node = node;
    return OUT_OF_DOMAIN;
}
