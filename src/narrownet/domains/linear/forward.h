// A first, cheap enclosure of each neuron: an affine form of the inputs, carried forward (as in
// Wang et al., "Neurify", 2018). It takes one pass over the weights, where back-substitution takes
// one for every eight neurons, and most stable neurons need nothing better.
//
// A value is centre + Σ slopes[j]·ε[j] ± radius, where ε[j] in [−1, 1] is the place of one input in
// its range. Every radius that is handed on includes γ times the whole form's magnitude, which
// covers the rounding in making the form and in any one sum that reads it.
#pragma once

#include "substitution.h"

INLINE double sum_of_magnitudes(Lanes slopes) {
    Lanes sizes = absolute(slopes);
    double total = 0;
    EACH(lane, LANES) total += sizes[lane];
    return total;
}

static void hand_on(Space *space, int k, Lanes slopes, double centre, double radius) {
    double size = fabs(centre) + sum_of_magnitudes(slopes) + radius;
    space->slopes[k] = slopes;
    space->rests[k] = (Rest){centre, radius + space->gamma * size + TINY};
}

// Gives a lane to each of the first inputs that are free. Any further ones are mere intervals.
static void start_forward(Space *space, Circuit net) {
    int lanes = 0;
    EACH(i, space->inputs) {
        const Neuron *input = &net.neurons[i];
        Lanes slopes = spread(0);
        double radius = width(input) / 2;
        if (radius > 0 && lanes < LANES) slopes[lanes++] = radius, radius = 0;
        hand_on(space, i, slopes, (input->low + input->high) / 2, radius);
    }
}

// Finds the form of neuron k's pre-activation, and from it the neuron's first bounds and its slack.
// `list_live` has found so many `live` terms.
// Returns whether those bounds are fair, as they are if the form's slopes outweigh its radius.
static bool enclose_forward(Space *space, Circuit net, int k, int live) {
    Neuron *neuron = &net.neurons[k];
    const int *sources = sources_of(space, neuron);
    const double *weights = weights_of(space, neuron);
    Lanes slopes = spread(0);
    double centre = neuron->bias, radius = space->gamma * fabs(centre), reach = fabs(centre);
    EACH(i, live) {
        int t = space->live[i], j = sources[t];
        double weight = weights[t];
        slopes += space->slopes[j] * weight, centre += space->rests[j].centre * weight;
        radius += space->rests[j].radius * fabs(weight);
        reach += magnitude(&net.neurons[j]) * fabs(weight);
    }
    space->products += live, space->work += 2 * live;
    hand_on(space, k, slopes, centre, radius);
    double linear = sum_of_magnitudes(slopes), whole = linear + space->rests[k].radius;
    neuron->low = greater(centre - whole, neuron->low);
    neuron->high = lesser(centre + whole, neuron->high);
    neuron->slack = space->gamma * reach + TINY;
    return radius <= 4 * linear + 1e-6 * reach;
}

// Once a ReLU has its lines, turns the form into that of its output: over·z ≤ relu(z) ≤ over·z +
// lift.
static void activate_forward(Space *space, Circuit net, int k) {
    const Neuron *neuron = &net.neurons[k];
    double over = neuron->over, half = neuron->kind == UNSTABLE ? neuron->lift / 2 : 0;
    Rest rest = space->rests[k];
    if (neuron->kind == ZERO) space->slopes[k] = spread(0), space->rests[k] = (Rest){0, 0};
    if (neuron->kind == UNSTABLE)
        hand_on(space, k, space->slopes[k] * over, rest.centre * over + half,
                rest.radius * over + half);
}
