// Looks for witnesses, one point in each lane. Nothing here needs to be rigorous.
#pragma once

#include "domains/linear/substitution.h"
#include "explorer.h"

enum { SAMPLE_ROUNDS = 24, DESCENT_STEPS = 24 };
#define DECAY 0.8
#define MOMENTUM 0.6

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

INLINE double clamp(double x, double low, double high) { return lesser(greater(x, low), high); }

// Tries `point` in lane 0 and random points of the box in the others. Returns the best margin.
static double sample(Explorer *explorer, Circuit net) {
    uint64_t seed = explorer->seed;
    EACH(i, explorer->space.inputs) {
        const Neuron *input = &net.neurons[i];
        double *lanes = lanes_of(&explorer->values[i]);
        lanes[0] = explorer->point[i];
        for (int lane = 1; lane < LANES; lane++) {
            seed = seed * 6364136223846793005u + 1;
            // Half of the coordinates land on a side of the box, where optima like to be.
            lanes[lane] =
                input->low + clamp((int)(seed >> 40) * 0x1p-23 - 0.5, 0, 1) * width(input);
        }
    }
    explorer->seed = seed;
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

// Starts half of the lanes at `best`, and the others at the best of their random samples.
static void scatter_starts(Explorer *explorer, Circuit net) {
    Lanes *values = explorer->values, *kept = explorer->space.table, margins = spread(INFINITY);
    int n = explorer->space.inputs;
    EACH(i, n) {
        explorer->point[i] = clamp(explorer->best[i], net.neurons[i].low, net.neurons[i].high);
        kept[i] = spread(explorer->point[i]);
    }
    for (int round = 0; round < SAMPLE_ROUNDS && !*explorer->space.stop; round++) {
        sample(explorer, net);
        EACH(i, n) kept[i] = choose(explorer->margins < margins, values[i], kept[i]);
        margins = minimum(explorer->margins, margins);
    }
    EACH(i, n) {
        double best = clamp(explorer->best[i], net.neurons[i].low, net.neurons[i].high);
        values[i] = kept[i];
        EACH(lane, LANES / 2) lanes_of(&values[i])[lane] = best;
    }
}

// Improves `best` by projected gradient descent (Madry et al., 2018) on the signs of the gradient.
static void descend_from_best(Explorer *explorer, Circuit net) {
    Space *space = &explorer->space;
    Lanes *values = explorer->values, *drift = values + net.size, steps = spread(0.25);
    // The lanes that start at the same point each take a shorter step.
    EACH(lane, LANES / 2) steps[lane] /= 1 << 2 * lane;
    scatter_starts(explorer, net);
    EACH(i, space->inputs) drift[i] = spread(0);
    evaluate(explorer, net);
    for (int step = 0; step < DESCENT_STEPS && !*space->stop; step++, steps *= DECAY) {
        differentiate(explorer, net);
        EACH(i, space->inputs) {
            const Neuron *input = &net.neurons[i];
            Lanes slope = space->table[i], zero = spread(0);
            Lanes sign = choose(slope > zero, spread(1), choose(slope < zero, spread(-1), zero));
            drift[i] = MOMENTUM * drift[i] + (1 - MOMENTUM) * sign;
            Lanes moved = values[i] - steps * drift[i] * width(input);
            values[i] = minimum(maximum(moved, spread(input->low)), spread(input->high));
        }
        evaluate(explorer, net);
    }
}
