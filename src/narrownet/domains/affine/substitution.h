// Back-substitution: bounds a sum of values from below by a function of the inputs, replacing each
// operator by a line on the side that matters (Zhang et al., CROWN, 2018), or by its Taylor
// polynomial of degree 2. It follows a forward pass in which free input k was symbol k.
//
// Rounding. Each weight that is passed back errs by at most `pass_error` of the sum of its terms'
// magnitudes. `bulk` adds up all such terms, each times the magnitude of the value that it weighs.
#pragma once

#include "forward.h"
#include "model/steps.h"
#include "quadratic.h"

// The checker's ranges differ a little from these, and so do its lines. A proof's bound gives away
// this share of what the operators' bands would lose.
#define PROOF_MARGIN 0x1p-16

// What replaced an operator, if not its band: an expansion with this `half`, or a share of lines.
typedef struct {
    uint32_t operator;
    bool expanded;
    double number;
} Choice;

typedef struct {
    Choice *list;
    int64_t count;
} Choices;

typedef struct {
    Pass *pass;
    // The free inputs, and the blocks of a plane over them.
    int free, blocks;
    int64_t *inputs;
    // Each value's weight in the sum, and what the caller's constant and its rounding start from.
    double *weights, constant, bulk;
    // The share of `bulk` that is given away: `pass_error`, or more.
    double error;
    // For each symbol, about how much of the bound its error costs. The caller gives the room.
    double *losses;
    // For each value and side, how far its line is moved from the first choice; if `tuned`.
    float (*shifts)[2];
    bool tuned;
    double *values, *row, work;
    // The sum of the widths of the bands that were met, each times its weight.
    double bend;
    // For a proof, and else NULL: the choices of the last bound. The caller gives the room.
    Choices *choices;
    // For each node, how many operators other than the identity come before it.
    int64_t *operators;
} Backward;

static void open_backward(Backward *back, Pass *pass) {
    const Program *program = pass->program;
    Pool *pool = &pass->pool;
    size_t values = program->size + 1;
    back->pass = pass, back->error = program->pass_error;
    TAKE(pool, back->inputs, program->inputs), TAKE(pool, back->row, program->widest);
    TAKE(pool, back->weights, values), TAKE(pool, back->values, values);
    TAKE(pool, back->shifts, values), TAKE(pool, back->operators, program->count + 1);
    if (pool->failed) return;
    back->weights++, back->values++;
    for (int64_t n = 0; n < program->count; n++) {
        const Node *node = &program->nodes[n];
        bool counts = node->kind == APPLY && node->operator.code != IDENTITY;
        back->operators[n + 1] = back->operators[n] + counts * node->rows;
    }
}

static inline double size_at(const Pass *pass, int64_t value) {
    interval range = pass->forms[value].range;
    double size = greater(-range.low, range.high);
    return size < HUGE ? size : INFINITY;
}

static inline void begin_sum(Backward *back) {
    memset(back->weights - 1, 0, (back->pass->program->size + 1) * sizeof(double));
    back->constant = back->bulk = back->bend = 0;
}

INLINE void add_constant(Backward *back, double term) {
    back->constant += term, back->bulk += fabs(term);
}

INLINE void add_value(Backward *back, int64_t value, double weight) {
    back->weights[value] += weight, back->bulk += fabs(weight) * size_at(back->pass, value);
}

// Add a positive multiple of a row of conditions to the sum.
static void add_condition(Backward *back, const Conditions *conditions, int64_t row,
                          double factor) {
    add_constant(back, factor * conditions->constants[row].low);
    for (int64_t k = conditions->row_starts[row]; k < conditions->row_starts[row + 1]; k++) {
        int64_t at = conditions->coordinates[k];
        int64_t value = row < conditions->cuts ? at : back->pass->program->results[at];
        interval weight = conditions->weights[k];
        add_value(back, value, factor * weight.low);
        add_constant(back, -factor * width(weight) * size_at(back->pass, value));
    }
}

INLINE void add_range(Backward *back, int64_t value, double weight) {
    interval range = back->pass->forms[value].range;
    add_constant(back, weight * (weight > 0 ? range.low : range.high));
}

INLINE void add_bias(Backward *back, interval bias, double weight) {
    add_constant(back, weight * (weight > 0 ? bias.low : bias.high));
    // For weights that underflowed.
    back->constant -= fabs(weight) * TINY;
}

static void dense_backward(Backward *back, const Node *node, int64_t p) {
    const double *weights = back->weights + node->first + p * node->height;
    const int64_t *sources = node->sources + p * node->width, n = node->width;
    double *restrict row = back->row, norm = 0, size = 0;
    bool begun = false;
    for (int64_t i = 0; i < node->height; i++) {
        if (weights[i] == 0) continue;
        if (!begun) memset(row, 0, n * sizeof *row), begun = true;
        const double *restrict matrix = node->weights + i * n, weight = weights[i];
        for (int64_t j = 0; j < n; j++) row[j] += weight * matrix[j];
        norm += fabs(weight) * node->norms[i], back->work += n / 2 + 8;
        add_bias(back, node->bias[i], weight);
    }
    for (int64_t j = 0; begun && j < n; j++) {
        back->weights[sources[j]] += row[j];
        size = greater(size_at(back->pass, sources[j]), size);
    }
    back->bulk += norm * size, back->work += begun * 4 * n;
}

// A form as center + part·ε + rest, where `part` has its coefficients of the free inputs. Return
// the most that |rest| can be, and set `reach` to that of |part·ε|.
INLINE double input_part(const Backward *back, const Form *form, Lanes *part, double *reach) {
    const Pass *pass = back->pass;
    int blocks = blocks_for(back->free);
    *part = (Lanes){0};
    for (int k = 0; k < form->count; k++) {
        int id = pass->ids[form->first_id + k];
        if (id < blocks) ((Block *)part)[id] = form->scale * pass->blocks[form->first_block + k];
    }
    if (form->own != 0 && form->symbol < back->free)
        ((Block *)part)[form->symbol / BLOCK] += in_lane(form->symbol % BLOCK, form->own);
    *reach = lanes_sum(absolute(*part));
    return form->radius - *reach + form->slack + size_of(form) * (64 * ROUNDOFF);
}

// Replace an operator by its expansion around its arguments' centers, and return what that loses.
// If that would be `limit` or more, do nothing and return −1. `used` is set to what stands for half
// the second derivative.
static double expand(Backward *back, const Operator *op, int64_t value, const int64_t pair[2],
                     double limit, Quadratic *q, double *used) {
    const Form *x = &back->pass->forms[pair[0]], *z = &back->pass->forms[pair[1]];
    double weight = back->weights[value], a_reach, b_reach;
    Lanes a, b;
    double a_rest = input_part(back, x, &a, &a_reach);
    if (op->code == PRODUCT) {
        double b_rest = input_part(back, z, &b, &b_reach);
        double error = a_reach * b_rest + a_rest * (b_reach + b_rest);
        if (!(2 * error < limit)) return -1;
        add_value(back, pair[0], weight * z->center), add_value(back, pair[1], weight * x->center);
        add_constant(back, -weight * (x->center * z->center)),
            add_constant(back, -fabs(weight) * error);
        add_product(q, back->free, weight, &a, &b), back->bulk += fabs(weight) * a_reach * b_reach;
        return 2 * error;
    }
    // f(m + d) = f(m) + f′(m)·d + f″(ξ)/2·d², and d² ≥ 0 lets one end of f″ stand for all.
    interval m = exactly(clip(x->center, x->range.low, x->range.high));
    interval curvature = enclose_curvature(op, x->range, back->pass->forms[value].range);
    double reach = radius_about(x->range, m.low);
    double half = *used = (weight > 0 ? curvature.low : curvature.high) / 2;
    a_rest += fabs(x->center - m.low);
    double error = fabs(half) * a_rest * (2 * a_reach + (weight * half > 0 ? 0 : a_rest));
    double loss = 2 * error + width(curvature) / 2 * reach * reach;
    if (!(loss < limit)) return -1;
    interval y = enclose(op, m, m), slope = enclose_slope(op, m, y);
    if (!is_bounded(slope)) return -1;
    add_value(back, pair[0], weight * slope.low), add_constant(back, -weight * (slope.low * m.low));
    add_constant(back, weight * (weight > 0 ? y.low : y.high));
    add_constant(back, -fabs(weight) * (error + width(slope) * reach));
    add_product(q, back->free, weight * half, &a, &a);
    back->bulk += fabs(weight * half) * a_reach * a_reach;
    return loss;
}

// Whether a value's band is only as wide as rounding makes it. If so, both lines are the band's.
// Otherwise set `share` to how much of the second line to take: at first, all of the one that is
// closer in the middle of the box.
INLINE bool choose_lines(const Backward *back, const Operator *op, int64_t value,
                         const int64_t pair[2], bool below, Line lines[2], double *share) {
    const Pass *pass = back->pass;
    const Band *band = &pass->bands[value];
    interval x = pass->forms[pair[0]].range, z = pass->forms[pair[1]].range,
             y = pass->forms[value].range;
    if (!(width(band->offset) > NEGLIGIBLE * magnitude(y)) || !is_bounded(x) || !is_bounded(z)) {
        double constant = below ? band->offset.low : band->offset.high;
        lines[0] = lines[1] = (Line){{band->slopes[0], band->slopes[1]}, constant};
        return *share = 0, true;
    }
    bounding_lines(op, band, x, z, y, below, lines);
    double a = midpoint(x), b = midpoint(z);
    *share =
        op->code == PRODUCT ? 0.5 : (line_at(&lines[1], a, b) > line_at(&lines[0], a, b)) == below;
    if (back->tuned)
        *share = nearest_whole(clip(*share + back->shifts[value][below], 0, 1) * SHARES) / SHARES;
    return false;
}

INLINE bool is_band(const Band *band, const Line lines[2], double share) {
    return (1 - share) * lines[0].slopes[0] + share * lines[1].slopes[0] == band->slopes[0] &&
           (1 - share) * lines[0].slopes[1] + share * lines[1].slopes[1] == band->slopes[1];
}

INLINE void apply_backward(Backward *back, const Node *node, int64_t p, Quadratic *q) {
    int64_t value = node->first + p;
    const int64_t *sources = node->sources + p * node->width;
    const int64_t pair[2] = {sources[0], sources[node->width - 1]};
    const Operator *op = operator_at(node, sources);
    const Form *form = &back->pass->forms[value];
    double weight = back->weights[value], share, half = 0, loss = -1,
           whole = width(back->pass->bands[value].offset);
    Line lines[2];
    bool linear = choose_lines(back, op, value, pair, weight > 0, lines, &share);
    if (q && !linear && (op->code == PRODUCT || is_smooth(op)))
        loss = expand(back, op, value, pair, whole, q, &half), back->work += 200;
    if (back->choices && !linear) {
        uint32_t operator = back->operators[node - back->pass->program->nodes] + p;
        if (loss >= 0 || !is_band(&back->pass->bands[value], lines, share))
            back->choices->list[back->choices->count++] =
                (Choice){operator, loss >= 0, loss >= 0 ? half : share};
        // The lines of a staircase do not depend on its range.
        if (op->code != FLOOR && op->code != ROUND) back->bend += fabs(weight) * whole;
    }
    for (int k = 0; k < 2 && loss < 0; k++) {
        double part = k ? share : 1 - share;
        if (part == 0) continue;
        for (int j = 0; j < 2; j++)
            if (lines[k].slopes[j] != 0)
                add_value(back, pair[j], weight * (part * lines[k].slopes[j]));
        add_constant(back, weight * (part * lines[k].constant));
    }
    if (!linear && form->own != 0)
        back->losses[form->symbol] = fabs(weight) * (loss < 0 ? whole : loss);
    back->constant -= fabs(weight) * TINY, back->work += 20;
}

// Make the quadratic part convex, and pay for that. The checker repeats this on a slightly
// different one, which a tiny pivot would magnify. It then rounds the tangent over the inputs.
static void settle_curve(Backward *back, Quadratic *q) {
    double smallest = back->choices ? back->bend * 0x1p-24 + back->bulk * ROUNDOFF : 0;
    add_constant(back, -convexify(q, back->free, smallest, back->losses));
    for (int k = 0; back->choices && k < back->free; k++) {
        const Form *form = &back->pass->forms[back->inputs[k]];
        if (form->own == 0) continue;
        back->bulk += 2 * lanes_sum(absolute(q->rows[k])) * size_of(form) / form->own;
    }
}

// Bound the sum, whose values come from the first `nodes` nodes, from below by plane + q. If `q` is
// NULL the bound is of first order. Otherwise q is convex, and there are at most LANES free inputs.
static void substitute(Backward *back, int64_t nodes, Plane *plane, Quadratic *q) {
    const Pass *pass = back->pass;
    memset(back->losses, 0, pass->symbols * sizeof(double));
    if (q) q->used = false;
    if (back->choices) back->choices->count = 0;
    for (const Node *node = pass->program->nodes + nodes; node-- != pass->program->nodes;)
        for (int64_t p = 0, value = node->first; p < node->rows; p++, value += node->height) {
            double weight = back->weights[value];
            if (pass->roles[value] != VARYING) {
                for (int64_t v = value; v < value + node->height; v++)
                    if (back->weights[v] != 0) add_range(back, v, back->weights[v]);
            } else if (node->kind == DENSE) {
                dense_backward(back, node, p);
            } else if (weight != 0 && node->kind == APPLY) {
                apply_backward(back, node, p, q);
            } else if (weight != 0) {
                for (int64_t at = p * node->width; at < (p + 1) * node->width; at++)
                    if (node->weights[at] != 0)
                        add_value(back, node->sources[at], weight * node->weights[at]);
                add_bias(back, node->bias[p], weight), back->work += 8 + 3 * node->width;
            }
        }
    memset(plane->slopes, 0, back->blocks * sizeof(Block));
    for (int64_t i = 0; i < pass->program->inputs; i++) {
        const Form *form = &pass->forms[i];
        double weight = back->weights[i];
        if (weight == 0) continue;
        if (form->own == 0) add_range(back, i, weight);
        else
            add_constant(back, weight * form->center),
                ((double *)plane->slopes)[form->symbol] = weight * form->own;
    }
    if (q && q->used) settle_curve(back, q);
    back->constant -= back->bend * PROOF_MARGIN;
    plane->constant = back->constant - back->bulk * back->error - TINY;
    if (back->bulk < HUGE && plane->constant > -HUGE) return;
    plane->constant = -INFINITY, memset(plane->slopes, 0, back->blocks * sizeof(Block));
    if (q) q->used = false;
}

// After `substitute`, move each choice of line by `step`, to raise the bound at a point of the
// cube. The slope of that bound in a choice is the gap between the two lines, at the arguments that
// the chosen lines give there.
static void tune(Backward *back, const double *point, double step) {
    const Pass *pass = back->pass;
    const Program *program = pass->program;
    double *values = back->values;
    if (!back->tuned)
        memset(back->shifts, 0, program->size * sizeof *back->shifts), back->tuned = true;
    for (int64_t i = 0; i < program->inputs; i++) {
        const Form *form = &pass->forms[i];
        values[i] = form->center + (form->own != 0 ? form->own * point[form->symbol] : 0);
    }
    for (const Node *node = program->nodes; node < program->nodes + program->count; node++)
        for (int64_t p = 0, value = node->first; p < node->rows; p++, value += node->height) {
            const int64_t *sources = node->sources + p * node->width;
            if (pass->roles[value] != VARYING) {
                for (int64_t v = value; v < value + node->height; v++)
                    values[v] = pass->forms[v].center;
            } else if (node->kind != APPLY) {
                for (int64_t j = 0; j < node->width; j++) back->row[j] = values[sources[j]];
                for (int64_t i = 0, at = node->kind == DENSE ? 0 : p; i < node->height; i++, at++)
                    values[value + i] =
                        dot(node->weights + at * node->width, back->row, node->width) +
                        node->bias[at].low;
                back->work += node->height * (node->width / 2 + 8);
            } else {
                const int64_t pair[2] = {sources[0], sources[node->width - 1]};
                double weight = back->weights[value], share, x = values[pair[0]],
                       z = values[pair[1]];
                bool below = weight >= 0;
                Line lines[2];
                choose_lines(back, operator_at(node, sources), value, pair, below, lines, &share);
                double first = line_at(&lines[0], x, z), gap = line_at(&lines[1], x, z) - first;
                values[value] = first + share * gap, back->work += 20;
                if (weight * gap != 0)
                    back->shifts[value][below] +=
                        clip(share + copysign(step, weight * gap), 0, 1) - share;
            }
        }
}

// Charge a loss to the symbols of a form, in proportion to their coefficients.
static inline void charge(const Pass *pass, const Form *form, double loss, double *losses) {
    double share = loss / form->radius;
    if (!has_symbols(form) || !(share < INFINITY)) return;
    for (int k = 0; k < form->count; k++)
        ((Block *)losses)[pass->ids[form->first_id + k]] +=
            fabs(share * form->scale) * block_abs(pass->blocks[form->first_block + k]);
    if (form->own != 0) losses[form->symbol] += share * fabs(form->own);
}

// Pass the loss of each error on to the symbols that widen its operator's arguments, until all lie
// with the free inputs. Only values below `end` are looked at.
static void trace_to_inputs(const Pass *pass, double *losses, int64_t end) {
    const Program *program = pass->program;
    for (const Node *node = program->nodes + program->count; node-- != program->nodes;)
        for (int64_t p = 0; node->kind == APPLY && p < node->rows && node->first + p < end; p++) {
            const Form *form = &pass->forms[node->first + p];
            if (pass->roles[node->first + p] != VARYING || form->own == 0) continue;
            const int64_t *sources = node->sources + p * node->width;
            const Form *x = &pass->forms[sources[0]], *z = &pass->forms[sources[node->width - 1]];
            double loss = losses[form->symbol];
            bool inherited = (x->own != 0 && x->symbol == form->symbol) ||
                             (z->own != 0 && z->symbol == form->symbol);
            if (loss == 0 || inherited) continue;
            if (x == z || node->operator.code == GATE) charge(pass, x, loss, losses);
            else charge(pass, x, loss / 2, losses), charge(pass, z, loss / 2, losses);
        }
}
