// A circuit's margin and its gradient, at one point in each lane, for falsification.
// Nothing here needs to be rigorous.
#pragma once

#include "domains/linear/substitution.h"
#include "explorer.h"
#include "verifier/falsification/descent.h"

enum { DRAWS = 24, DESCENT_STEPS = 24 };

INLINE Lanes activate(const Neuron *neuron, Lanes z) {
    return neuron->kind == UNSTABLE ? maximum(spread(0), z) : z;
}

// Runs the circuit on the points in `values`, keeps the best so far, and returns their best margin.
static double evaluate(Explorer *explorer, Circuit net) {
    Space *space = &explorer->space;
    Lanes *values = explorer->values, margins = spread(INFINITY);
    for (int k = space->inputs; k < net.size; k++) {
        const Neuron *neuron = &net.neurons[k], *next = neuron + 1;
        const int *sources = sources_of(space, neuron), count = neuron->count;
        if (neuron->kind == ZERO) {
            values[k] = spread(0);
        } else if (neuron->kind == TARGET) {
            Lanes highest = spread(-INFINITY);
            EACH(r, count) {
                highest = maximum(highest, values[sources[r]] + net.neurons[sources[r]].slack);
            }
            values[k] = highest, margins = minimum(highest, margins);
        } else {
            // Two neurons that read the same sources keep the processor twice as busy as one.
            bool both = k + 1 < net.size && same_sources(neuron, next) && next->kind != ZERO &&
                        next->kind != TARGET;
            const double *weights = weights_of(space, neuron);
            Lanes a = spread(neuron->bias);
            if (both) {
                const double *others = weights_of(space, next);
                Lanes b = spread(next->bias);
                EACH(t, count) {
                    a += values[sources[t]] * weights[t], b += values[sources[t]] * others[t];
                }
                values[k + 1] = activate(next, b);
            } else {
                EACH(t, count) a += values[sources[t]] * weights[t];
            }
            values[k] = activate(neuron, a), k += both;
            space->work += count << both, space->products += count << both;
        }
    }
    explorer->margins = margins;
    const double *margin = (const double *)&explorer->margins;
    int best = 0;
    EACH(lane, LANES)
        if (margin[lane] < margin[best]) best = lane;
    if (margin[best] < explorer->margin) {
        explorer->margin = margin[best];
        EACH(i, space->inputs) explorer->best[i] = lanes_of(&values[i])[best];
    }
    return margin[best];
}

// The points are the inputs' `values`. What a descent keeps goes after those of the neurons.
static Descent descent_in(Explorer *explorer, Circuit net) {
    int n = explorer->space.inputs;
    double *points = lanes_of(explorer->values), *spare = points + LANES * net.size;
    double *sides = spare + 2 * LANES * n;
    EACH(i, n) sides[2 * i] = net.neurons[i].low, sides[2 * i + 1] = net.neurons[i].high;
    return (Descent){LANES, n, n, 0, sides, points, spare, spare + LANES * n,
                     .random = explorer->seed};
}

// Tries `point` in lane 0 and random points of the box in the others. Returns the best margin.
static double sample(Explorer *explorer, Circuit net) {
    Descent descent = descent_in(explorer, net);
    EACH(i, explorer->space.inputs) explorer->values[i][0] = explorer->point[i];
    draw(&descent, 1), explorer->seed = descent.random;
    return evaluate(explorer, net);
}

// Returns the row of a target that is furthest from holding at one lane's point.
static int highest_row(const Explorer *explorer, const Neuron *target, int lane) {
    const int *rows = sources_of(&explorer->space, target);
    Lanes *values = explorer->values;
    int highest = rows[0];
    EACH(r, target->count) {
        if (lanes_of(&values[rows[r]])[lane] > lanes_of(&values[highest])[lane]) highest = rows[r];
    }
    return highest;
}

// Leaves in the table the gradient of each lane's margin.
static void differentiate(Explorer *explorer, Circuit net) {
    Space *space = &explorer->space;
    Batch batch = {0};
    clear(space, net.size);
    for (int k = net.size - 1; k >= space->inputs; k--) {
        const Neuron *neuron = &net.neurons[k];
        if (neuron->kind == TARGET) {
            EACH(lane, LANES) {
                if (lanes_of(&explorer->values[k])[lane] == lanes_of(&explorer->margins)[lane])
                    lanes_of(&space->table[highest_row(explorer, neuron, lane)])[lane] = 1;
            }
            continue;
        }
        make_way(space, net, &batch, neuron);
        Lanes factor = space->table[k];
        if (neuron->kind == UNSTABLE) factor = choose(explorer->values[k] > 0.0, factor, spread(0));
        if (!all_zero(factor)) enlist(space, &batch, neuron, factor);
    }
    flush(space, net, &batch);
}

typedef struct {
    Explorer *explorer;
    Circuit net;
} Scored;

static const double *score(void *context, double *margins, bool with_gradients) {
    Scored *s = context;
    evaluate(s->explorer, s->net);
    *(Lanes *)margins = s->explorer->margins;
    if (with_gradients) differentiate(s->explorer, s->net);
    return lanes_of(s->explorer->space.table);
}

// Improves `best`.
static void descend_from_best(Explorer *explorer, Circuit net) {
    falsify(descent_in(explorer, net), explorer->best, DRAWS, DESCENT_STEPS, score,
            &(Scored){explorer, net}, explorer->space.stop);
}
