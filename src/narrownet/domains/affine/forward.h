// Carries affine forms forward through a graph, with a new symbol for the error of each band
// (Singh et al., Fast and Effective Robustness Certification, 2018).
#pragma once

#include "forms.h"

// An error below this share of a value is not worth a symbol.
#define NEGLIGIBLE 0x1p-40

// Give each value its role. On entry the inputs have theirs, and the wanted values are not UNUSED.
// An operator that can be undefined is always needed.
static void give_roles(Pass *pass) {
    const Program *program = pass->program;
    Role *roles = pass->roles;
    for (int sweep = 0; sweep < 2; sweep++)
        for (int64_t n = 0; n < program->count; n++) {
            const Node *node = &program->nodes[sweep ? n : program->count - 1 - n];
            for (int64_t p = 0; p < node->rows; p++) {
                Role *own = roles + node->first + p * node->height,
                     role = node->partial ? FIXED : UNUSED;
                for (int64_t i = 0; i < node->height; i++) role |= own[i] != UNUSED;
                const int64_t *sources = node->sources + p * node->width;
                for (int64_t j = 0; role != UNUSED && j < node->width; j++) {
                    if (node->kind == SPARSE && node->weights[p * node->width + j] == 0) continue;
                    if (roles[sources[j]] == UNUSED) roles[sources[j]] = FIXED;
                    if (sweep && roles[sources[j]] == VARYING) role = VARYING;
                }
                memset(own, role, node->height);
            }
        }
    pass->warm = false;
}

static inline bool is_due(const Pass *pass, int64_t value) {
    return pass->roles[value] == VARYING || (pass->roles[value] == FIXED && !pass->warm);
}

INLINE Quad sum_of_row(const Pass *pass, const int64_t *sources, const double *weights,
                       int64_t count) {
    Quad sum = {0};
    for (int64_t j = 0; j < count; j++) {
        Quad summand = pass->forms[sources[j]].summand;
        if (weights[j] != 0)
            sum += fabs(weights[j]) * (weights[j] < 0 ? negated(summand) : summand);
    }
    return sum;
}

// Row i of a node's weights on these sources, in interval arithmetic.
static interval exact_range(const Pass *pass, const Node *node, const int64_t *sources, int64_t i) {
    interval sum = node->bias[i];
    for (int64_t j = 0, at = i * node->width; j < node->width; j++, at++) {
        double w = node->weights[at];
        if (w == 0) continue;
        bool rounded = node->inexact && node->inexact[at];
        interval weight = rounded ? (interval){next_down(w), next_up(w)} : exactly(w);
        sum = interval_add(sum, interval_mul(pass->forms[sources[j]].range, weight));
    }
    return sum;
}

// Whether only padding seems to part an end from a multiple of 2^−8. That may be a limit which is
// met exactly, as by a clamp, and is worth the slower arithmetic.
static inline bool nearly_round(double end) {
    double gap = fabs(end * 256 - nearest_whole(end * 256));
    return (gap < 0x1p-24) & (gap > 0);
}

// Set all of a row's form but its coefficients, from the sum of its summands.
INLINE void set_row(const Pass *pass, const Node *node, const int64_t *sources, int64_t i, Quad sum,
                    Form *form) {
    interval bias = node->bias[i];
    form->center = sum[0] + bias.low;
    form->slack = sum[1] + (pass->program->row_error * fabs(bias.low) + TINY);
    form->range = (interval){-add_up(sum[2], -bias.low), add_up(sum[3], bias.high)};
    if (node->extreme | nearly_round(form->range.low) | nearly_round(form->range.high))
        form->range = exact_range(pass, node, sources, i);
}

static void sparse_forward(Pass *pass, const Node *node) {
    for (int64_t i = 0; i < node->rows; i++) {
        if (!is_due(pass, node->first + i)) continue;
        const int64_t *sources = node->sources + i * node->width;
        const double *weights = node->weights + i * node->width;
        Form *form = &pass->forms[node->first + i];
        set_row(pass, node, sources, i, sum_of_row(pass, sources, weights, node->width), form);
        sum_coefficients(pass, form, sources, weights, node->width, false);
        finish(pass, form);
        pass->work += 40 + 4 * node->width;
    }
}

INLINE void sum_panel(int rows, const double *panel, const int *index, const Quad *summands,
                      int count, Quad *out) {
    Quad sums[PANEL] = {0};
    for (int k = 0; k < count; k++) {
        const double *w = panel + index[k] * PANEL;
        QuadBits plain = (QuadBits)summands[k], flipped = (QuadBits)-negated(summands[k]);
#pragma unroll
        for (int r = 0; r < rows; r++) {
            Quad weight = w[r] - (Quad){0};
            QuadBits negative = (QuadBits)weight < 0;
            sums[r] += weight * (Quad)((negative & flipped) | (~negative & plain));
        }
    }
#pragma unroll
    for (int r = 0; r < rows; r++) out[r] = sums[r];
}

// List the blocks that any source has, after the ids in use, and tally the sources of each.
// Return how many there are, or −1 if memory is short.
static int list_blocks(Pass *pass, const Node *node, const int64_t *sources) {
    if (!has_room(pass, blocks_for(pass->symbols))) return -1;
    int *listed = pass->ids + pass->used_ids, count = 0;
    int64_t total = 0;
    for (int64_t j = 0; j < node->width; j++) {
        const Form *form = &pass->forms[sources[j]];
        for (int k = 0; k < form->count + (form->own != 0); k++) {
            int id = k < form->count ? pass->ids[form->first_id + k] : form->symbol / BLOCK;
            if (!pass->places[id])
                listed[count] = id, pass->tally[count] = 0, pass->places[id] = ++count;
            pass->tally[pass->places[id] - 1] += k < form->count;
        }
        total += form->count;
    }
    if (has_room(pass, total + count * (node->height + 1))) return count;
    while (count) pass->places[listed[--count]] = 0;
    return -1;
}

// The coefficients of one row of sources' results: `count` listed blocks for each in turn.
static void dense_coefficients(Pass *pass, const Node *node, const int64_t *sources, int count) {
    Block *out = pass->blocks + pass->used_blocks, *packed = out + count * node->height;
    int *listed = pass->ids + pass->used_ids, *index = listed + count, *next = pass->tally,
        total = 0;
    for (int b = 0; b < count; b++) total += next[b], next[b] = total - next[b];
    for (int64_t j = 0; j < node->width; j++) {
        const Form *form = &pass->forms[sources[j]];
        for (int k = 0; k < form->count; k++) {
            int at = next[pass->places[pass->ids[form->first_id + k]] - 1]++;
            index[at] = j, packed[at] = form->scale * pass->blocks[form->first_block + k];
        }
    }
    for (int b = 0, from = 0; b < count; from = next[b++])
        multiply(node, (Column){index + from, packed + from, next[b] - from}, out + b, count);
    for (int64_t j = 0; j < node->width; j++) {
        const Form *form = &pass->forms[sources[j]];
        if (form->own == 0) continue;
        Block *block = out + pass->places[form->symbol / BLOCK] - 1;
        Block own = in_lane(form->symbol % BLOCK, form->own);
        for (int64_t i = 0; i < node->height; i++)
            block[i * count] += node->weights[i * node->width + j] * own;
        total += 2;
    }
    for (int b = 0; b < count; b++) pass->places[listed[b]] = 0;
    pass->work += (2.0 * total + 8 * count) * node->height;
}

static void dense_row(Pass *pass, const Node *node, const int64_t *sources, Form *forms) {
    int count = list_blocks(pass, node, sources), live = 0;
    for (int64_t j = 0; j < node->width; j++) {
        const Form *form = &pass->forms[sources[j]];
        pass->index[live] = j, pass->summands[live] = form->summand;
        if (count < 0) pass->summands[live][1] += form->radius;
        live += (form->range.low != 0) | (form->range.high != 0);
    }
    for (int64_t i = 0; i < node->height; i += PANEL) {
        const double *panel = node->panels + i * node->width;
        WITH_ROWS(node->height - i,
                  sum_panel(rows, panel, pass->index, pass->summands, live, pass->sums + i));
    }
    if (count > 0) dense_coefficients(pass, node, sources, count);
    for (int64_t i = 0; i < node->height; i++) {
        Form *form = &forms[i];
        Quad sum = pass->sums[i];
        // A weight of 0 met an unbounded source.
        if (isnan(sum[1] + sum[2] + sum[3])) {
            sum = sum_of_row(pass, sources, node->weights + i * node->width, node->width);
            if (count < 0) sum[1] = INFINITY;
        }
        set_row(pass, node, sources, i, sum, form);
        form->radius = form->own = form->count = 0, form->scale = 1;
        if (count > 0) {
            form->count = count, form->first_id = pass->used_ids,
            form->first_block = pass->used_blocks;
            form->radius = norm_bound(norm_of(pass->blocks + form->first_block, count), count);
            pass->used_blocks += count;
        }
        finish(pass, form);
    }
    pass->used_ids += count > 0 ? count : 0;
    pass->work += (2.0 * live + 40) * node->height;
}

static inline const Operator *operator_at(const Node *node, const int64_t *sources) {
    static const Operator square = {.code = SQUARE};
    return node->operator.code == PRODUCT && sources[0] == sources[1] ? &square : & node->operator;
}

// A product's band, narrowed by the symbols that its factors share. With p = x − a and q = z − b,
// 4k·pq = (kp + q)² − (kp − q)² for any k > 0, and each square is bounded from its form. Factors
// that are sums of many like terms cannot both be extreme, which about halves the error.
static Band narrowed_product(Pass *pass, const int64_t *sources, Band band) {
    const Form *x = &pass->forms[sources[0]], *z = &pass->forms[sources[1]];
    if (!has_symbols(x) || !has_symbols(z)) return band;
    double a = midpoint(x->range), b = midpoint(z->range), k = width(z->range) / width(x->range);
    if (!(k > 0x1p-100 && k < 0x1p100)) return band;
    double most[2], corner = mul_up(radius_about(x->range, a), radius_about(z->range, b));
    for (int side = 0; side < 2; side++) {
        int blocks = pass->used_blocks, ids = pass->used_ids;
        double weights[2] = {k, side ? 1 : -1};
        Quad rest = sum_of_row(pass, sources, weights, 2);
        Form sum = {.slack = rest[1] + pass->program->row_error * (fabs(k * a) + fabs(b)) + TINY};
        sum_coefficients(pass, &sum, sources, weights, 2, false);
        pass->used_blocks = blocks, pass->used_ids = ids;
        double size = fabs(rest[0] - (k * a + weights[1] * b)) + sum.radius + sum.slack;
        size *= 1 + 8 * ROUNDOFF;
        most[side] = size < HUGE ? lesser(size / (4 * k) * size, corner) : corner;
    }
    interval offset = padded(-a * b - most[0], -a * b + most[1], fabs(a * b) + corner);
    return is_bounded(offset) && width(offset) < width(band.offset) ? (Band){{b, a}, offset} : band;
}

// Return false at an operator that may be undefined.
static bool apply_forward(Pass *pass, const Node *node) {
    double margin = pass->program->margin, tolerance = margin ? lesser(margin, 0x1p-7) : 0x1p-7;
    for (int64_t i = 0, value = node->first; i < node->rows; i++, value++) {
        if (!is_due(pass, value)) continue;
        const int64_t *sources = node->sources + i * node->width;
        const Form *x = &pass->forms[sources[0]], *z = &pass->forms[sources[node->width - 1]];
        Form *form = &pass->forms[value];
        if (node->operator.code == RELU && !(x->range.low < 0 && x->range.high > 0)) {
            bool active = x->range.high > 0;
            *form = active ? *x : (Form){0};
            pass->bands[value] = (Band){{active, 0}, {0, 0}};
            continue;
        }
        const Operator *op = operator_at(node, sources);
        Band band = relax(op, x->range, z->range, &form->range, tolerance);
        if (!is_defined(form->range)) {
            pass->undefined = value, pass->undefined_node = node;
            return false;
        }
        if (op->code == PRODUCT) band = narrowed_product(pass, sources, band);
        if (margin) leave_margin(op, margin, &band, &form->range);
        pass->bands[value] = band;
        const int64_t pair[2] = {sources[0], sources[node->width - 1]};
        Quad sum = sum_of_row(pass, pair, band.slopes, 2);
        double error = width(band.offset) / 2, size = magnitude(band.offset);
        bool named = pass->roles[value] == VARYING && error > NEGLIGIBLE * magnitude(form->range);
        form->center = sum[0] + (band.offset.low + error);
        form->slack = sum[1] + error + (pass->program->row_error * size + TINY);
        sum_coefficients(pass, form, pair, band.slopes, 2, named);
        if (named) name_slack(pass, form);
        finish(pass, form);
        pass->work += is_smooth(&node->operator) ? 600 : 80;
    }
    return true;
}

static inline bool forward_node(Pass *pass, const Node *node, const volatile bool *stop) {
    if (node->kind == APPLY) return apply_forward(pass, node);
    if (node->kind == SPARSE) return sparse_forward(pass, node), true;
    for (int64_t p = 0, value = node->first; p < node->rows; p++, value += node->height) {
        if (*stop) return false;
        if (is_due(pass, value))
            dense_row(pass, node, node->sources + p * node->width, &pass->forms[value]);
    }
    return true;
}

// While 0 ≤ z ≤ 1, y = b + z·(a − b) lies between a and b, and rises with each of them.
static void narrow_convex(Pass *pass, const int64_t values[4]) {
    Form *y = &pass->forms[values[0]];
    interval z = pass->forms[values[1]].range;
    interval a = pass->forms[values[2]].range, b = pass->forms[values[3]].range;
    if (!is_due(pass, values[0]) || z.low < 0 || z.high > 1) return;
    y->range = intersection(y->range, hull(a, b));
    if (!is_bounded(a) || !is_bounded(b)) return;
    interval low = plus(interval_mul(z, plus(exactly(a.low), -b.low)), b.low);
    interval high = plus(interval_mul(z, plus(exactly(a.high), -b.high)), b.high);
    y->range = intersection(y->range, hull(low, high));
}

// Bound every needed value, from the inputs' forms. Return false if an operator may be undefined,
// or if the work was stopped.
static bool forward(Pass *pass, const volatile bool *stop) {
    for (int64_t n = 0; n < pass->program->count; n++)
        if (!forward_node(pass, &pass->program->nodes[n], stop)) return false;
    for (int64_t k = 0; k < pass->program->combined; k++)
        narrow_convex(pass, pass->program->combinations[k]);
    return pass->warm = true;
}

// The range of a row of conditions, whose coordinate k is values[k], or input k if that is NULL.
static interval range_of_row(const Pass *pass, const Conditions *conditions, int64_t row,
                             const int64_t *values) {
    interval sum = conditions->constants[row];
    for (int64_t k = conditions->row_starts[row]; k < conditions->row_starts[row + 1]; k++) {
        int64_t at = conditions->coordinates[k];
        interval x = pass->forms[values ? values[at] : at].range, weight = conditions->weights[k];
        bool unit = weight.low == weight.high && fabs(weight.low) == 1;
        sum = interval_add(sum, !unit            ? interval_mul(x, weight)
                                : weight.low > 0 ? x
                                                 : interval_neg(x));
    }
    return sum;
}
