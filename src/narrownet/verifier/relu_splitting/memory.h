// Makes an explorer. It is one allocation, whose pages cost nothing while they stay untouched.
#pragma once

#include "domains/linear/folding.h"
#include "targets.h"

enum { STACKED_NEURONS = 500000, SPARE_TERMS = 2000000, STACKED_ENTRIES = 4000000 };
enum { CACHE_LINE = 64 };
// With a proof, so much more is allowed for rounding that the checker's bounds are the tighter.
enum { PROOF_MARGIN = 256 };

// A neuron as domains/linear/circuit.py gives it. Its terms follow those of the one before.
typedef struct {
    int kind, layer, name, twin, deep, count;
    double bias;
} Given;

typedef struct {
    const Given *neurons;
    const int *sources;
    const double *weights;
    int size;
} Part;

typedef struct {
    size_t neurons, inputs, terms;
    size_t widest;  // the most terms of one neuron
    size_t longest; // the most rows of one target
} Sizes;

INLINE size_t at_most(size_t a, size_t b) { return a < b ? a : b; }

// Points the arrays of `e` into the memory from `start`, and returns its end. From 0, it only
// measures.
static uintptr_t lay_out(Explorer *e, Sizes sizes, uintptr_t start) {
#define TAKE(array, count) PLACE(start, array, count)
    Space *s = &e->space;
    size_t n = sizes.neurons, inputs = sizes.inputs;
    size_t rows = sizes.longest + 2 * MAX_UNSTABLE, variables = inputs + MAX_UNSTABLE;
    size_t stacked = at_most(MAX_FRAMES * n, 3 * n + STACKED_NEURONS);
    s->inputs = s->lp.inputs = inputs;
    s->room = 2 * sizes.terms + at_most(6 * sizes.terms, SPARE_TERMS) + (LANES + 1) * n;
    s->lp.levels = at_most(MAX_UNSTABLE, STACKED_ENTRIES / (rows * variables)) + 1;

    start = lay_out_simplex(&s->lp, rows, variables, start);
    TAKE(e->point, inputs), TAKE(e->best, inputs), TAKE(e->scores, inputs);
    TAKE(e->part, inputs), TAKE(e->hull, inputs), TAKE(e->anchor, inputs);
    TAKE(e->unstable, MAX_UNSTABLE), TAKE(e->basic_row, rows + variables);
    TAKE(e->parts, MAX_PARTS);
    TAKE(s->marks, n + LANES), TAKE(s->places, n), TAKE(s->pending, n),
        TAKE(s->live, sizes.widest + n), TAKE(s->differences, n);
    TAKE(s->table, n), TAKE(s->factors, n), TAKE(s->pushes, n), TAKE(e->values, n + 3 * inputs);
    TAKE(s->slopes, n), TAKE(s->rests, n);
    TAKE(s->planes, n * (inputs + 1)), TAKE(s->forms, n * (variables + 1));
    TAKE(s->sources, s->room), TAKE(s->weights, s->room);
    TAKE(e->whole.neurons, n), TAKE(e->stack, stacked);
    e->stack_end = (Neuron *)start;
    return start;
#undef TAKE
}

static void append(Explorer *explorer, const Part *part) {
    Space *space = &explorer->space;
    int terms = 0;
    EACH(k, part->size) terms += part->neurons[k].count;
    memcpy(space->sources + explorer->terms, part->sources, terms * sizeof(int));
    memcpy(space->weights + explorer->terms, part->weights, terms * sizeof(double));
    EACH(k, part->size) {
        Given given = part->neurons[k];
        Neuron *neuron = &explorer->whole.neurons[explorer->whole.size++];
        *neuron = (Neuron){
            .kind = given.kind,
            .origin = neuron - explorer->whole.neurons,
            .layer = given.layer,
            .name = given.name,
            .twin = given.twin,
            .deep = given.deep,
            .count = given.count,
            .sources = explorer->terms,
            .weights = explorer->terms,
            .bias = given.bias,
            .low = -INFINITY,
            .high = INFINITY,
        };
        if (given.kind != INPUT) share_sources(space, neuron);
        explorer->terms += given.count;
    }
}

// Counts the terms whose source an earlier term of the same neuron has too.
static size_t repeats(Space *space, Circuit net) {
    size_t total = 0, own = 0;
    EACH(k, net.size) {
        const Neuron *neuron = &net.neurons[k];
        space->marks[k] = 0;
        if (neuron->sources == neuron->weights) {
            own = 0;
            EACH(t, neuron->count) {
                int *reader = &space->marks[sources_of(space, neuron)[t]];
                own += *reader == k, *reader = k;
            }
        }
        total += own;
    }
    return total;
}

// Returns an explorer of the circuit that `count` parts make up, for `free`; or NULL.
static Explorer *new_explorer(const Part *parts, int count, const char *stop, bool logging) {
    Sizes sizes = {0};
    EACH(p, count)
        EACH(k, parts[p].size) {
            Given given = parts[p].neurons[k];
            sizes.neurons++, sizes.inputs += given.kind == INPUT, sizes.terms += given.count;
            if ((size_t)given.count > sizes.widest) sizes.widest = given.count;
            if (given.kind != TARGET) continue;
            if ((size_t)given.count > sizes.longest) sizes.longest = given.count;
        }
    Explorer trial, *explorer = malloc(sizeof trial + lay_out(&trial, sizes, 0) + CACHE_LINE);
    if (!explorer) return NULL;
    *explorer = (Explorer){.space.stop = stop, .space.lp.stop = stop};
    lay_out(explorer, sizes, (uintptr_t)(explorer + 1));
    EACH(p, count) append(explorer, &parts[p]);
    size_t summands = sizes.neurons + sizes.longest + repeats(&explorer->space, explorer->whole);
    explorer->space.gamma = (summands + 8) * 0x1p-50 * (logging ? PROOF_MARGIN : 1);
    explorer->space.log.on = logging;
    return explorer;
}
