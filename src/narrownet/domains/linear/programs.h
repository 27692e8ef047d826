// Poses a target on a box as a linear program, and reads slopes off its multipliers.
//
// The variables are the inputs and then any unstable neurons, each of which lies in the triangle
// around its ReLU (Ehlers, "Planet", 2017). Like the solver, this only proposes.
#pragma once

#include "circuit.h"

// A neuron's variable goes this far past its greatest value, so that only its lines hold it back.
#define HEADROOM 2.0

// Poses the plane below each of a target's rows, over the inputs alone.
static void pose_planes(Space *space, Circuit net, const Neuron *target) {
    int n = space->lp.variables = space->inputs;
    space->lp.objectives = space->lp.rows = target->count;
    EACH(r, target->count) {
        const double *plane = plane_of(space, sources_of(space, target)[r]);
        double *row = program_row(&space->lp, r);
        row[n] = plane[n];
        EACH(i, n)
            row[i] = plane[i] * width(&net.neurons[i]), row[n] += plane[i] * net.neurons[i].low;
    }
}

// Writes each pre-activation over the inputs and the `unstable` neurons. Leaves in `places` the
// variable of each of those.
static void linearise(Space *space, Circuit net, int unstable) {
    int variable = space->inputs, n = space->inputs + unstable;
    for (int k = space->inputs; k < net.size; k++) {
        const Neuron *neuron = &net.neurons[k];
        if (neuron->kind == ZERO || neuron->kind == TARGET) continue;
        double *form = space->forms + (size_t)k * (n + 1);
        memset(form, 0, n * sizeof(double));
        form[n] = neuron->bias;
        EACH(t, neuron->count) {
            int j = sources_of(space, neuron)[t];
            const Neuron *source = &net.neurons[j];
            double weight = weights_of(space, neuron)[t];
            if (source->kind == INPUT) {
                form[j] += weight * width(source), form[n] += weight * source->low;
            } else if (source->kind == UNSTABLE) {
                form[space->places[j]] += weight * HEADROOM * source->high;
            } else if (source->kind == LINEAR) {
                const double *earlier = space->forms + (size_t)j * (n + 1);
                EACH(i, n + 1) form[i] += weight * earlier[i];
            }
        }
        if (neuron->kind == UNSTABLE) space->places[k] = variable++;
    }
}

// After `linearise`, poses the target's rows, and then z ≤ h and h ≤ over·z + lift for each neuron.
static void pose_triangles(Space *space, Circuit net, const Neuron *target, int unstable) {
    int n = space->lp.variables = space->inputs + unstable;
    int rows = space->lp.objectives = target->count;
    EACH(r, rows) {
        const double *form = space->forms + (size_t)sources_of(space, target)[r] * (n + 1);
        memcpy(program_row(&space->lp, r), form, (n + 1) * sizeof(double));
    }
    EACH(k, net.size) {
        const Neuron *neuron = &net.neurons[k];
        if (neuron->kind != UNSTABLE) continue;
        const double *form = space->forms + (size_t)k * (n + 1);
        double *lower = program_row(&space->lp, rows), *upper = program_row(&space->lp, rows + 1);
        EACH(j, n + 1) lower[j] = form[j], upper[j] = -neuron->over * form[j];
        lower[space->places[k]] = -HEADROOM * neuron->high;
        upper[space->places[k]] = HEADROOM * neuron->high;
        upper[n] -= neuron->lift;
        rows += 2;
    }
    space->lp.rows = rows;
}

// Writes the point of the box at which a tableau stands.
static void read_point(const Space *space, Circuit net, const Tableau *tableau, double *point) {
    read_inputs(&space->lp, tableau, point);
    EACH(i, space->inputs) {
        const Neuron *input = &net.neurons[i];
        point[i] = point[i] < 1 ? input->low + point[i] * width(input) : input->high;
    }
}

// Gives each unstable neuron the lower line with which back-substitution matches the program.
static void adopt_slopes(Space *space, Circuit net) {
    int own = space->lp.objectives;
    EACH(k, net.size) {
        Neuron *neuron = &net.neurons[k];
        if (neuron->kind != UNSTABLE) continue;
        double push = 0, taken = space->lp.multipliers[own] * HEADROOM * neuron->high;
        EACH(r, space->lp.rows)
            if (r < own || r > own + 1)
                push += space->lp.multipliers[r] * program_row(&space->lp, r)[space->places[k]];
        neuron->under = !(taken > 0)   ? 0
                        : taken < push ? (int)(taken / push * SLOPES + 0.5) / SLOPES
                                       : 1;
        own += 2;
    }
}
