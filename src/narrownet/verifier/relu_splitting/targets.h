// Cuts away the parts of a box that cannot reach a target, and scores the inputs for a split.
#pragma once

#include "choice.h"

// With no more unstable neurons than this, each is a variable of every box's linear program.
enum { MAX_TRIANGLES = 16 };
// An objective this far above 0 refutes the target, and will still do so with rounded slopes.
#define CUT_MARGIN 1e-3

typedef enum { USELESS, NARROWED, EMPTIED } Cut;

// Narrows `part` to where a plane can be at most 0.
static Cut cut(Explorer *explorer, Circuit net, const double *plane) {
    int n = explorer->space.inputs;
    double gamma = explorer->space.gamma, least = plane[n];
    EACH(i, n) least += plane[i] * (plane[i] < 0 ? net.neurons[i].high : net.neurons[i].low);
    if (!isfinite(least)) return USELESS;
    if (least > 0) return EMPTIED;
    Cut outcome = USELESS;
    EACH(i, n) {
        const Neuron *input = &net.neurons[i];
        Side *side = &explorer->part[i];
        if (!(fabs(plane[i]) * width(input) > -least)) continue;
        double room = -least / fabs(plane[i]) * (1 + gamma) + gamma * magnitude(input) + TINY;
        if (plane[i] > 0 && input->low + room < side->high)
            side->high = input->low + room, outcome = NARROWED;
        else if (plane[i] < 0 && input->high - room > side->low)
            side->low = input->high - room, outcome = NARROWED;
        if (side->low > side->high) return EMPTIED;
    }
    return outcome;
}

// Cuts by each row alone. Returns whether anything is left.
static bool cut_by_rows(Explorer *explorer, Circuit net, const Neuron *target) {
    Space *space = &explorer->space;
    EACH(r, target->count) {
        Cut outcome = cut(explorer, net, plane_of(space, sources_of(space, target)[r]));
        if (outcome != USELESS)
            note_with(&space->log, STEP_ROW, r, 1), note(&space->log, STEP_CUT, target->name);
        if (outcome == EMPTIED) return false;
    }
    return true;
}

// Finds the best weights for a target's rows, and leaves in `point` where their sum is least.
//
// With `triangles`, the number of unstable neurons, the slopes of their lower lines are the best
// too.
static void weigh_rows(Explorer *explorer, Circuit net, const Neuron *target, int triangles) {
    Space *space = &explorer->space;
    double *weights = space->lp.multipliers, total = 0;
    if (triangles) pose_triangles(space, net, target, triangles);
    else pose_planes(space, net, target);
    start_simplex(&space->lp);
    solve(&space->lp, space->lp.tableaux, CUT_MARGIN);
    read_multipliers(&space->lp, space->lp.tableaux, space->lp.lead);
    read_point(space, net, space->lp.tableaux, explorer->point);
    if (triangles) adopt_slopes(space, net);
    EACH(r, target->count)
        total += weights[r] = weights[r] > 0 && isfinite(weights[r]) ? weights[r] : 0;
    EACH(r, target->count)
        if (weights[r] > 0) weights[r] /= total;
}

// Cuts by the weighted sum of target k's rows. Returns whether anything is left.
//
// Lane 0 keeps the sum's coefficients, and lane 1 those of the row that the last sample misses
// most.
static bool cut_by_sum(Explorer *explorer, Circuit net, int k, int triangles) {
    Space *space = &explorer->space;
    const Neuron *target = &net.neurons[k];
    const double *weights = space->lp.multipliers;
    double *plane = plane_of(space, k);
    clear(space, k);
    EACH(r, target->count) {
        if (weights[r] > 0) add(space, &net.neurons[sources_of(space, target)[r]], 0, weights[r]);
    }
    add(space, &net.neurons[highest_row(explorer, target, 0)], 1, 1);
    bound_below(space, net, k);
    if ((target->count == 1 && !triangles) || !(space->least[0] > -LARGE)) return true;
    EACH(i, space->inputs) plane[i] = space->table[i][0];
    plane[space->inputs] = space->constant[0];
    Cut outcome = cut(explorer, net, plane);
    if (outcome != USELESS && space->log.on) {
        note_rows(space, target);
        // The program has changed the lower lines since they were claimed.
        for (int j = space->inputs; triangles && j < k; j++)
            if (net.neurons[j].kind == UNSTABLE && space->table[j][0] > 0)
                note_push(space, &net.neurons[j], space->table[j][0] * net.neurons[j].under);
        note(&space->log, STEP_CUT, target->name);
    }
    return outcome != EMPTIED;
}

// Shares what each ReLU's lines lose among the inputs that move it, adding to `scores`.
//
// Returns whether the loss exceeds the rounding error; if not, no split can help.
static bool score_inputs(Explorer *explorer, Circuit net, int top, int triangles) {
    Space *space = &explorer->space;
    int n = space->inputs;
    double lost = 0;
    for (int k = n; k < top; k++) {
        const Neuron *neuron = &net.neurons[k];
        if (neuron->kind != UNSTABLE) continue;
        double factor = space->table[k][0];
        // The best lower line loses next to nothing.
        if (triangles && factor > 0) factor *= 0.1;
        double loss = (fabs(factor) + 0.1 * fabs(space->table[k][1])) * neuron->lift;
        const Difference *difference = &space->differences[k];
        if (difference->used && neuron->twin) {
            const double *factors = difference->factors;
            loss += (fabs(factors[0]) + 0.1 * fabs(factors[1])) * difference->reach / 2;
        }
        if (!(loss > 0)) continue;
        const double *plane = plane_of(space, k);
        double span = TINY;
        EACH(i, n) span += plane[i] * width(&net.neurons[i]);
        EACH(i, n) explorer->scores[i] += loss / span * plane[i];
        lost += loss;
    }
    return lost > space->error[0] + 0.1 * space->error[1];
}

typedef struct {
    int targets;   // that are not refuted
    bool helps;    // whether splitting can
    double margin; // the best that was sampled
    double floor;  // no point of the box has a lower margin
} Findings;

// Refutes what targets it can, and leaves in `hull` a box around the points that remain.
// Bounding the neurons took `work`.
static Findings examine(Explorer *explorer, Circuit net, int unstable, int64_t work) {
    Space *space = &explorer->space;
    Findings found = {.margin = INFINITY, .floor = INFINITY};
    int n = space->inputs, triangles = unstable <= MAX_TRIANGLES ? unstable : 0;
    bool linearised = false;
    EACH(i, n) explorer->hull[i] = (Side){INFINITY, -INFINITY}, explorer->scores[i] = 0;
    for (int k = n; k < net.size; k++) {
        Neuron *target = &net.neurons[k];
        if (target->kind != TARGET) continue;
        EACH(i, n) explorer->part[i] = (Side){net.neurons[i].low, net.neurons[i].high};
        bool alive = *space->stop || cut_by_rows(explorer, net, target);
        if (alive && !*space->stop) {
            if (triangles && !linearised) linearise(space, net, triangles), linearised = true;
            weigh_rows(explorer, net, target, triangles);
            double sampled = sample(explorer, net);
            found.margin = lesser(sampled, found.margin);
            alive = cut_by_sum(explorer, net, k, triangles);
            found.helps |= alive && score_inputs(explorer, net, k, triangles);
            alive = alive && !try_phases(explorer, net, k, unstable, sampled, work);
            if (explorer->part_count) break;
        }
        if (!alive) {
            target->kind = ZERO;
            continue;
        }
        found.targets++;
        found.floor = lesser(net.neurons[sources_of(space, target)[0]].low, found.floor);
        EACH(i, n) {
            explorer->hull[i].low = lesser(explorer->part[i].low, explorer->hull[i].low);
            explorer->hull[i].high = greater(explorer->part[i].high, explorer->hull[i].high);
        }
    }
    return found;
}

// Retires the rows that only refuted targets list.
static void drop_unused_rows(Space *space, Circuit net) {
    EACH(k, net.size) {
        const Neuron *neuron = &net.neurons[k];
        space->marks[k] = false;
        if (neuron->kind == TARGET)
            EACH(r, neuron->count) space->marks[sources_of(space, neuron)[r]] = true;
    }
    EACH(k, net.size)
        if (net.neurons[k].kind == ROW && !space->marks[k]) net.neurons[k].kind = ZERO;
}
