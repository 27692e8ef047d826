// Back-substitution (Zhang et al., CROWN, 2018): bounds sums of values from below by planes over the
// inputs, by replacing each value, from the last to the first, by terms in earlier ones.
//
// Rounding. No coefficient or constant is a sum of more than K terms, and no term has more than a
// few roundings; γ is at least (K + 16)·2^−52. So γ times a term's magnitude, times that of the
// value which it weighs, is twice its effect on the sum. `loss` adds these up, and the other half
// covers the rounding of that. An overflow makes `loss` infinite or NaN, and there is no bound.
#pragma once

#include "branch.h"
#include "quadratic.h"

// So many sums are bounded at once.
enum { LANES = 16 };
#define EACH_LANE for (int l = 0; l < LANES; l++)

typedef double Lanes[LANES];

typedef struct {
    Branch *branch;
    // Each value's coefficient. All are 0 between uses, and from node `top` on.
    Lanes *table;
    int64_t top;
    Lanes constant, loss;
    // For each neuron, what its argument's coefficient gets in place of a line's share; or NaN.
    double *pushes;
    // In a cut of a whole pass, which has lane 0 alone, this is the quadratic part; else NULL. An
    // operator's push is then the `half` of its expansion if it `expands`, or its line's share.
    Quadratic *curve;
    bool *expands;
    // At a leaf there are no twins, and a neuron with two slopes and no push has the push 0.
    bool leaf;
    // Room for the values of one row of a node that have a coefficient.
    int64_t *active;
} Sum;

INLINE bool any(const Lanes lanes) {
    int64_t found = 0;
    EACH_LANE found |= lanes[l] != 0;
    return found;
}

// Add weight·value to one lane, with no rounding in `weight`. The pass must have reached it.
static void add_value(Sum *sum, int l, int64_t value, double weight) {
    Branch *branch = sum->branch;
    sum->table[value][l] += weight;
    sum->loss[l] += branch->gamma * (fabs(weight) * size_in(range_of(branch, value)));
    if (branch->owners[value] > sum->top) sum->top = branch->owners[value];
}

INLINE void add_constant(Sum *sum, int l, double term) {
    sum->constant[l] += term, sum->loss[l] += sum->branch->gamma * fabs(term);
}

// Replace a value by its range.
static void substitute_range(Sum *sum, int64_t value) {
    Interval range = range_of(sum->branch, value);
    double *own = sum->table[value];
    EACH_LANE if (own[l] != 0) add_constant(sum, l, own[l] * (own[l] < 0 ? range.hi : range.lo));
    memset(own, 0, sizeof(Lanes));
}

// Replace the values that row p of an affine node's sources gives by their terms.
static void substitute_affine(Sum *sum, const Node *node, int64_t p) {
    int64_t first = node->first + p * node->height, row = row_of(node, p, 0), count = 0;
    Lanes *factors = sum->table + first, constant = {0}, loss = {0};
    for (int64_t i = 0; i < node->height; i++) {
        if (!any(factors[i])) continue;
        if (is_fixed(sum->branch, first + i)) {
            substitute_range(sum, first + i);
            continue;
        }
        double bias = node->bias[row + i].lo, error = sum->branch->errors[first + i];
        EACH_LANE constant[l] += factors[i][l] * bias, loss[l] += fabs(factors[i][l]) * error;
        sum->active[count++] = i;
    }
    if (!count) return;
    EACH_LANE sum->constant[l] += constant[l], sum->loss[l] += loss[l];
    for (int64_t j = 0; j < node->width; j++) {
        int64_t source = node->sources[p * node->width + j];
        if (sum->branch->facts[source].off) continue;
        const double *column = node->columns + row * node->width + j * node->height;
        Lanes total = {0};
        for (int64_t k = 0; k < count; k++)
            EACH_LANE total[l] += factors[sum->active[k]][l] * column[sum->active[k]];
        EACH_LANE sum->table[source][l] += total[l];
    }
    for (int64_t k = 0; k < count; k++) memset(factors[sum->active[k]], 0, sizeof(Lanes));
}

// Replace the greatest multiple of the difference of a neuron and its twin, which have one leak.
// With δ = z − z′, relu(z) − relu(z′) is between δ − relu(δ) and relu(δ) (Paulsen et al., ReluDiff,
// 2020).
static void substitute_twins(Sum *sum, const Neuron *f, int64_t value) {
    Branch *branch = sum->branch;
    const Facts *facts = &branch->facts[value];
    int64_t z = f->sources[0], other = neuron_of(branch, facts->twin).sources[0];
    double leak = f->parameter.lo, *own = sum->table[value], *twin = sum->table[facts->twin];
    double size = size_in(range_of(branch, z)) + size_in(range_of(branch, other));
    double error = (8 * branch->gamma * (1 + fabs(leak)) + 2 * width(f->parameter)) * size + TINY;
    EACH_LANE {
        double common = greater(lesser(own[l], -twin[l]), 0) + lesser(greater(own[l], -twin[l]), 0);
        double bent = common * (1 - leak);
        double push = common * leak + bent * (bent < 0 ? facts->twin_slope : 1 - facts->twin_slope);
        sum->loss[l] += (fabs(own[l]) + fabs(twin[l])) * error;
        own[l] -= common, twin[l] += common;
        sum->table[z][l] += push, sum->table[other][l] -= push;
        add_constant(sum, l, -fabs(bent) * facts->twin_lift);
    }
}

// Replace c·relu(z) by a·z and the least of c·relu(z) − a·z, which is at an end of z or at 0. Here a
// is the neuron's push, or else c times the slope of the line on the side that matters.
static void substitute_neuron(Sum *sum, const Neuron *f, int64_t value) {
    Branch *branch = sum->branch;
    const Facts *facts = &branch->facts[value];
    if (facts->twin && !sum->leaf) substitute_twins(sum, f, value);
    Interval z = range_of(branch, f->sources[0]);
    double leak = f->parameter.lo, push = sum->pushes[value], size = size_in(z);
    double under = facts->under, over = facts->over, gamma = branch->gamma;
    if (sum->leaf && under != over && isnan(push)) push = 0;
    double low = greater(z.lo, 0), high = greater(z.hi, 0), kink = lesser(low, z.hi);
    double error = 2 * gamma * (fabs(leak) * size + fabs(1 - leak) * high) + TINY;
    error += 2 * width(f->parameter) * size;
    double *restrict own = sum->table[value], *restrict argument = sum->table[f->sources[0]];
    EACH_LANE {
        double c = own[l] * (1 - leak), a = !isnan(push) ? push : c * (c < 0 ? over : under);
        double ends = lesser(c * low - a * z.lo, c * high - a * z.hi);
        sum->constant[l] += lesser(ends, c * low - a * kink);
        sum->loss[l] += fabs(own[l]) * error + 2 * gamma * (fabs(a) * size);
        argument[l] += a + own[l] * leak;
    }
}

// The band of an operator: the one that the proof chose for this cut, or else that of the pass.
static Band chosen_band(Sum *sum, const Neuron *f, int64_t value) {
    Branch *branch = sum->branch;
    const Band *band = &branch->pass->bands[value];
    double choice = sum->pushes[value], c = sum->table[value][0];
    if (!sum->curve || isnan(choice)) return *band;
    Interval x = range_of(branch, f->sources[0]), z = range_of(branch, f->sources[1]);
    if (sum->expands[value]) return expand(sum->curve, branch->pass, f, x, c, choice);
    return line_of(f, band, x, z, range_of(branch, value), c > 0, choice);
}

// Replace an operator of a whole pass, or one that is no neuron, by its band.
static void substitute_band(Sum *sum, const Neuron *f, int64_t value) {
    Band band = chosen_band(sum, f, value);
    EACH_LANE {
        double c = sum->table[value][l];
        if (c == 0) continue;
        for (int k = 0; k < 2; k++)
            if (band.slopes[k] != 0) add_value(sum, l, f->sources[k], c * band.slopes[k]);
        add_constant(sum, l, c * (c < 0 ? band.offset.hi : band.offset.lo));
    }
}

// Replace the quadratic part by a plane over the inputs. A symbol that no input has may be 0.
static void substitute_curve(Sum *sum) {
    const Pass *pass = sum->branch->pass;
    double slopes[MAX_FREE];
    add_constant(sum, 0, plane_below(sum->curve, slopes));
    sum->loss[0] += sum->branch->gamma * sum->curve->size;
    for (int64_t i = 0; i < pass->graph->inputs; i++) {
        const Form *form = &pass->forms[i];
        if (!form->count || form->symbols[0] >= MAX_FREE) continue;
        double weight = slopes[form->symbols[0]] / form->terms[0];
        add_value(sum, 0, i, weight), add_constant(sum, 0, -weight * form->center);
    }
}

// Leave in the inputs' coefficients a plane below each sum, and set the least of each on the box.
// One that is unknown is NaN.
static void substitute(Sum *sum, Lanes least) {
    Branch *branch = sum->branch;
    for (int64_t n = sum->top; n-- > 0;) {
        const Node *node = &branch->graph->nodes[n];
        for (int64_t p = node->rows; p-- > 0;) {
            int64_t value = node->first + p;
            if (node->kind != APPLY) substitute_affine(sum, node, p);
            else if (any(sum->table[value]) || !isnan(sum->pushes[value])) {
                Neuron f = neuron_at(node, p);
                if (is_fixed(branch, value)) substitute_range(sum, value);
                else if (branch->forwarded || !is_rectifier(node)) substitute_band(sum, &f, value);
                else substitute_neuron(sum, &f, value);
                memset(sum->table[value], 0, sizeof(Lanes));
            }
        }
    }
    if (sum->curve && sum->curve->size != 0) substitute_curve(sum);
    for (int64_t i = 0; i < branch->graph->inputs; i++) {
        const double *slopes = sum->table[i];
        Interval side = branch->box[i];
        EACH_LANE add_constant(sum, l, slopes[l] * (slopes[l] < 0 ? side.hi : side.lo));
    }
    EACH_LANE {
        least[l] = sum->constant[l] - sum->loss[l] - TINY;
        if (!isfinite(least[l])) least[l] = NAN;
    }
}

// Begin with 0 in each lane.
static void clear(Sum *sum) {
    memset(sum->table - 1, 0, (1 + sum->branch->graph->inputs) * sizeof(Lanes));
    EACH_LANE sum->constant[l] = sum->loss[l] = 0;
    sum->top = 0;
}
