// Bounds on the difference of two matching neurons of two similar networks (Paulsen et al.,
// "ReluDiff" and "NeuroDiff", 2020; Teuber et al., "VeryDiff", 2025).
//
// Relaxed one by one, two nearly equal ReLUs lose as much as two unrelated ones. But if δ is the
// difference of their pre-activations, that of their outputs lies between 0 and δ, whatever their
// phases. So the part of a form that is a multiple of this difference loses no more than |δ|.
#pragma once

#include "substitution.h"

// Takes the greatest multiple of relu(z) − relu(z′) out of each form, for neuron k and its twin. It
// becomes a multiple of z − z′, which `pushes` keeps until each of the two has its turn.
static void relax_difference(Space *space, Circuit net, int k) {
    Difference *difference = &space->differences[k];
    int twin = net.neurons[k].twin;
    Lanes own = space->table[k], other = space->table[twin], zero = spread(0);
    Lanes factor = maximum(minimum(own, -other), zero) + minimum(maximum(own, -other), zero);
    Lanes over = spread(difference->over), push = factor * choose(factor < zero, over, 1 - over);
    space->table[k] = own - factor, space->table[twin] = other + factor;
    space->pushes[k] = push, space->pushes[twin] = -push;
    space->constant -= absolute(factor) * difference->lift;
    space->error += (absolute(own) + absolute(other)) * difference->slack;
    EACH(lane, 2) difference->factors[lane] = factor[lane];
}

// Narrows the bounds of a neuron by those of another, which it exceeds by between low and high.
static void follow(const Space *space, Neuron *neuron, const Neuron *other, double low,
                   double high) {
    double error = space->gamma * (fabs(other->low) + fabs(other->high) + fabs(low) + fabs(high));
    neuron->low = greater(other->low + low - error, neuron->low);
    neuron->high = lesser(other->high + high + error, neuron->high);
}

// Bounds δ for the first `count` marked neurons and their twins, which all have their own bounds.
static void bound_differences(Space *space, Circuit net, int top, int count) {
    clear(space, top);
    EACH(slot, count) {
        const Neuron *neuron = &net.neurons[space->marks[slot]];
        EACH(side, 2) {
            add(space, neuron, 2 * slot + side, side ? -1 : 1);
            add(space, &net.neurons[neuron->twin], 2 * slot + side, side ? 1 : -1);
        }
    }
    bound_below(space, net, top);
    EACH(slot, count) {
        Neuron *neuron = &net.neurons[space->marks[slot]], *twin = &net.neurons[neuron->twin];
        double low = space->least[2 * slot], high = -space->least[2 * slot + 1];
        if (!(low > -LARGE && high < LARGE)) continue;
        follow(space, neuron, twin, low, high);
        follow(space, twin, neuron, -high, -low);
        low = lesser(low, 0), high = greater(high, 0);
        Difference *difference = &space->differences[space->marks[slot]];
        chord(space, low, high, &difference->over, &difference->lift);
        difference->reach = greater(-low, high);
    }
}

// Decides, once both have their lines, whether neuron k and its twin are relaxed together.
static void join(Space *space, Circuit net, int k) {
    const Neuron *neuron = &net.neurons[k], *twin = &net.neurons[neuron->twin];
    Difference *difference = &space->differences[k];
    if (neuron->kind != UNSTABLE || twin->kind != UNSTABLE) return;
    if (twin->twin || space->differences[neuron->twin].used) return; // a neuron is in one pair only
    if (difference->reach < neuron->lift + twin->lift) {
        difference->used = space->differences[neuron->twin].used = true;
        difference->slack = space->gamma * (width(neuron) + width(twin));
    } else {
        // The lines of each will only get closer on smaller boxes.
        net.neurons[k].twin = 0;
    }
}

// After the claim of neuron k, notes for a proof what was made of its difference from its twin.
static void note_twin(Space *space, const Neuron *twin, int k) {
    const Difference *difference = &space->differences[k];
    if (!(difference->reach < INFINITY)) return;
    note(&space->log, STEP_TWIN, twin->name);
    note_share(&space->log, difference->over * SLOPES), note_share(&space->log, difference->used);
}
