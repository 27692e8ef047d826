// Carries affine forms forward through a graph (Stolfi and de Figueiredo, 1997).
//
// Each value has a range, and a form: center + scale·Σ terms[k]·(symbol symbols[k]) ± slack.
// Symbols range over [−1, 1] and are shared by all forms. The first `reserved` are the caller's;
// symbol reserved + v is the error of the operator at value v. Range and form tighten each other.
//
// Rounding. A sum of n products errs by less than `rounding(n)` times the sum of their magnitudes,
// with room to spare. That share of each source is added to its slack and to the ends of its range
// before they are summed. TINY covers all underflow, since no term reaches LARGE.
#pragma once

#include <stdlib.h>
#include <string.h>

#include "lines.h"

#define TINY 0x1p-600
#define LARGE 0x1p300
// A pass keeps this many terms. Past that, new forms keep their radius as slack.
enum { MAX_TERMS = 3 << 24 };

// `radius` bounds the sum of the terms' magnitudes, with the scale. Forms may share their terms.
typedef struct {
    double center, slack, radius, scale;
    const double *terms;
    const int *symbols;
    int count;
    // Whether it may differ from the last pass. What depends on no such form is not done again.
    bool moved;
} Form;

typedef struct {
    const Graph *graph;
    Interval *ranges;
    Form *forms;
    Band *bands;
    int reserved;
    // Whether the last pass came to its end.
    bool complete;
    // Whether a form is kept even if it says less than its range.
    bool keeps_forms;
    double *terms, *sums;
    int *symbols, used_terms, used_symbols;
    // For each symbol, 1 + its place in the sum that is being formed, or 0.
    int *places;
} Pass;

static void close_pass(Pass *pass) {
    if (!pass) return;
    free(pass->terms), free(pass->symbols), free(pass->sums), free(pass->places);
    free(pass->bands), free(pass);
}

// Memory for passes with at most `reserved` symbols of the caller's; NULL if there is too little.
static Pass *open_pass(const Graph *graph, int reserved) {
    Pass *pass = calloc(1, sizeof *pass);
    size_t values = graph->size + 1;
    if (!pass) return NULL;
    pass->graph = graph;
    pass->terms = malloc(MAX_TERMS * sizeof(double));
    pass->symbols = malloc(MAX_TERMS * sizeof(int));
    pass->sums = malloc(4 * (graph->widest + 1) * sizeof(double));
    pass->places = calloc(reserved + values, sizeof(int));
    pass->bands = calloc(values, sizeof(Band) + sizeof(Form) + sizeof(Interval));
    if (!(pass->terms && pass->symbols && pass->sums && pass->places && pass->bands))
        return close_pass(pass), NULL;
    pass->forms = (Form *)(pass->bands + values) + 1;
    pass->ranges = (Interval *)(pass->forms + graph->size) + 1;
    return pass;
}

// Forget all terms. Every input must then be set.
static inline void begin_pass(Pass *pass, int reserved) {
    pass->reserved = reserved, pass->used_terms = pass->used_symbols = 0;
}

INLINE double rounding(int64_t n) { return (n + 8) * 0x1p-52; }
INLINE double size_of(const Form *form) { return fabs(form->center) + form->radius + form->slack; }
INLINE bool has_room(const Pass *pass, int64_t n) { return pass->used_terms + n <= MAX_TERMS; }

// Store a value's range and form. A form that says less than the range is replaced by that.
static inline void settle(Pass *pass, int64_t value, Interval range, Form form) {
    bool small = size_of(&form) < LARGE && isfinite(form.scale);
    if (small) {
        double reach = add_up(form.radius, form.slack);
        Interval both = meet(range, plus((Interval){-reach, reach}, form.center));
        if (defined(both)) range = both;
    }
    if (!(small && (pass->keeps_forms || 2 * form.slack < width(range)))) {
        double center = bounded(range) ? midpoint(range) : 0;
        form = (Form){.center = center, .slack = radius(range, center)};
    }
    form.moved = true;
    pass->ranges[value] = range, pass->forms[value] = form;
}

// Give a form the last `count` terms in use, and these symbols.
static inline void attach(const Pass *pass, Form *form, const int *symbols, int count) {
    const double *terms = pass->terms + pass->used_terms - count;
    double parts[4] = {0};
    int k = 0;
    for (; k + 4 <= count; k += 4)
        for (int j = 0; j < 4; j++) parts[j] += fabs(terms[k + j]);
    for (; k < count; k++) parts[0] += fabs(terms[k]);
    form->radius = (parts[0] + parts[1] + parts[2] + parts[3]) * (1 + rounding(count));
    form->terms = terms, form->symbols = symbols, form->count = count, form->scale = 1;
}

// Input i is center + Σ terms[k]·(symbol first + k) ± slack, for k below `count`, and lies in a
// defined `range`. The slack must not be negative.
static void set_input(Pass *pass, int64_t i, double center, const double *terms, int first,
                      int count, double slack, Interval range) {
    Form form = {.center = center, .slack = slack}, last = pass->forms[i];
    Interval last_range = pass->ranges[i];
    int kept = 0, *symbols = pass->symbols + pass->used_symbols;
    if (!has_room(pass, count)) form.slack = INFINITY, count = 0;
    for (int k = 0; k < count; k++)
        if (terms[k] != 0) pass->terms[pass->used_terms++] = terms[k], symbols[kept++] = first + k;
    pass->used_symbols += kept;
    attach(pass, &form, symbols, kept), settle(pass, i, range, form);
    Form *now = &pass->forms[i];
    now->moved = last.moved || now->count || last.count || now->center != last.center ||
                 now->slack != last.slack || memcmp(&last_range, &pass->ranges[i], sizeof range);
}

// Let input i range over an interval, as center + radius·symbol. If `symbol` is −1, it has none.
static inline void set_side(Pass *pass, int64_t i, Interval side, int symbol) {
    double center = midpoint(side), term = radius(side, center);
    bool named = symbol >= 0 && bounded(side);
    set_input(pass, i, center, &term, symbol, named, named ? 0 : INFINITY, side);
}

// Add weight·(a form's terms) to a row that has an entry for every symbol. Each product errs by two
// roundings.
static inline void add_terms(const Form *form, double weight, double *row) {
    for (int k = 0; k < form->count; k++)
        row[form->symbols[k]] += weight * (form->scale * form->terms[k]);
}

// The sums Σ_j columns[j·height + i]·(source j), for each i below `height`.
typedef struct {
    const int64_t *sources;
    const double *columns;
    int64_t width, height;
} Sums;

INLINE bool is_zero(Interval x) { return x.lo == 0 && x.hi == 0; }

INLINE bool adds_terms(const Pass *pass, Sums sums, int64_t j) {
    return pass->forms[sums.sources[j]].count && (sums.height > 1 || sums.columns[j] != 0);
}

// List the sources' symbols after those in use, and return how many; −1 if the sums have no room.
INLINE int list_symbols(Pass *pass, Sums sums) {
    int *listed = pass->symbols + pass->used_symbols, count = 0;
    const int *last = NULL;
    bool room = has_room(pass, 1);
    for (int64_t j = 0; j < sums.width && room; j++) {
        const Form *form = &pass->forms[sums.sources[j]];
        if (!adds_terms(pass, sums, j) || form->symbols == last) continue;
        last = form->symbols, room = has_room(pass, 1 + 2 * sums.height * (count + form->count));
        for (int k = 0; k < form->count && room; k++)
            if (!pass->places[last[k]]) listed[count] = last[k], pass->places[last[k]] = ++count;
    }
    while (!room && count) pass->places[listed[--count]] = 0;
    return room ? count : -1;
}

// Write the terms of each sum in turn after those in use, and return what `list_symbols` does.
INLINE int sum_terms(Pass *pass, Sums sums) {
    int64_t count = list_symbols(pass, sums), height = sums.height;
    if (count <= 0) return count;
    // They are summed symbol by symbol, which suits a source with few, and then transposed.
    double *out = pass->terms + pass->used_terms, *table = out + (height > 1) * count * height;
    memset(table, 0, count * height * sizeof(double));
    for (int64_t j = 0; j < sums.width; j++) {
        const Form form = pass->forms[sums.sources[j]];
        const double *restrict column = sums.columns + j * height;
        if (!adds_terms(pass, sums, j)) continue;
        for (int k = 0; k < form.count; k++) {
            double *restrict row = table + (pass->places[form.symbols[k]] - 1) * height;
            double term = form.scale * form.terms[k];
            for (int64_t i = 0; i < height; i++) row[i] += term * column[i];
        }
    }
    for (int64_t i = 0; i < height && height > 1; i++)
        for (int64_t k = 0; k < count; k++) out[i * count + k] = table[k * height + i];
    for (int64_t k = 0; k < count; k++) pass->places[pass->symbols[pass->used_symbols + k]] = 0;
    return count;
}

// Set four arrays of `height` in `pass->sums`: the centers, the slacks, and the ends of the ranges.
// Without `terms`, the sources' radii count as slack. An end that is not finite says nothing.
INLINE void sum_rest(Pass *pass, Sums sums, bool terms) {
    double *restrict centers = pass->sums, *restrict slacks = centers + sums.height;
    double *restrict lows = slacks + sums.height, *restrict highs = lows + sums.height;
    double share = rounding(sums.width);
    memset(centers, 0, 4 * sums.height * sizeof(double));
    for (int64_t j = 0; j < sums.width; j++) {
        const Form *form = &pass->forms[sums.sources[j]];
        Interval x = pass->ranges[sums.sources[j]];
        if (is_zero(x) && !form->count) continue;
        double center = form->center, slack = form->slack + (terms ? 0 : form->radius);
        double low = x.lo - (share * fabs(x.lo) + TINY), high = x.hi + (share * fabs(x.hi) + TINY);
        slack += share * size_of(form) + TINY;
        for (int64_t i = 0; i < sums.height; i++) {
            double w = sums.columns[j * sums.height + i];
            centers[i] += w * center, slacks[i] += w != 0 ? fabs(w) * slack : 0;
            lows[i] += w * (w < 0 ? high : low), highs[i] += w * (w < 0 ? low : high);
        }
    }
}

// The form of sum i plus an offset, without its terms.
INLINE Form shifted(const Pass *pass, Sums sums, int64_t i, Interval offset) {
    Interval center = plus(offset, pass->sums[i]);
    if (!bounded(center)) return (Form){.slack = INFINITY};
    double middle = midpoint(center), slack = pass->sums[sums.height + i] + TINY;
    return (Form){.center = middle, .slack = add_up(slack, radius(center, middle))};
}

// The form of one sum plus an offset. If `symbol` is not −1, the slack becomes that symbol.
static Form single_sum(Pass *pass, const int64_t *sources, const double *weights, int64_t width,
                       Interval offset, int symbol) {
    Sums sums = {sources, weights, width, 1};
    int64_t varying = 0, only = 0;
    for (int64_t j = 0; j < width; j++)
        if (adds_terms(pass, sums, j)) varying++, only = j;
    bool multiple = varying == 1 && symbol < 0;
    int count = multiple ? 0 : sum_terms(pass, sums), *symbols = pass->symbols + pass->used_symbols;
    sum_rest(pass, sums, count >= 0);
    Form form = shifted(pass, sums, 0, offset);
    if (multiple) {
        const Form *source = &pass->forms[sources[only]];
        form.terms = source->terms, form.symbols = source->symbols, form.count = source->count;
        form.scale = weights[only] * source->scale;
        form.radius = add_up(mul_up(fabs(weights[only]), source->radius) * (1 + rounding(0)), TINY);
    } else if (count >= 0) {
        if (symbol >= 0) {
            pass->terms[pass->used_terms + count] = form.slack, form.slack = 0;
            symbols[count++] = symbol;
        }
        pass->used_terms += count, pass->used_symbols += count;
        attach(pass, &form, symbols, count);
    }
    return form;
}

// A row of a node's weights on these sources, in interval arithmetic. Exact ends stay exact.
static Interval exact_range(const Pass *pass, const Node *node, const int64_t *sources,
                            int64_t row) {
    Interval sum = node->bias[row];
    for (int64_t j = 0, at = row * node->width; j < node->width; j++, at++) {
        Interval x = pass->ranges[sources[j]];
        double w = node->weights[at], doubt = node->doubts ? node->doubts[at] : 0;
        // A weight was rounded toward 0, and to 0 itself only with its sign.
        Interval weight = signbit(w) ? (Interval){w - doubt, w} : (Interval){w, w + doubt};
        if (!is_zero(x) && !is_zero(weight)) sum = add(sum, doubt ? mul(x, weight) : scale(x, w));
    }
    return sum;
}

// A row's bias, widened by what its rounded weights leave out.
static inline Interval bias_of(const Pass *pass, const Node *node, const int64_t *sources,
                               int64_t row) {
    double doubt = 0;
    for (int64_t j = 0; node->doubts && j < node->width; j++)
        doubt = add_up(doubt, mul_up(node->doubts[row * node->width + j],
                                     magnitude(pass->ranges[sources[j]])));
    return doubt == 0 ? node->bias[row] : add(node->bias[row], (Interval){-doubt, doubt});
}

// An end this near to a multiple of 2^−8 may be a limit that is met exactly, as by a clamp.
INLINE bool may_be_exact(double end) { return !(fabs(end * 256 - rint(end * 256)) > 0x1p-22); }

static void affine_forward(Pass *pass, const Node *node, int64_t p) {
    const int64_t *sources = node->sources + p * node->width, height = node->height;
    Sums sums = {sources, node->columns + row_of(node, p, 0) * node->width, node->width, height};
    const int *symbols = pass->symbols + pass->used_symbols;
    int count = height > 1 ? sum_terms(pass, sums) : 0;
    if (height > 1) sum_rest(pass, sums, count >= 0);
    for (int64_t i = 0; i < height; i++) {
        int64_t row = row_of(node, p, i);
        Interval bias = bias_of(pass, node, sources, row);
        Form form = height > 1 ? shifted(pass, sums, i, bias)
                               : single_sum(pass, sources, sums.columns, node->width, bias, -1);
        if (count > 0) pass->used_terms += count, attach(pass, &form, symbols, count);
        Interval range = {pass->sums[2 * height + i] - TINY, pass->sums[3 * height + i] + TINY};
        range = add(range, bias);
        if (node->width <= 4 || !bounded(range) || may_be_exact(range.lo) || may_be_exact(range.hi))
            range = exact_range(pass, node, sources, row);
        settle(pass, node->first + p * height + i, range, form);
    }
    if (count > 0) pass->used_symbols += count;
}

// A product's band, narrowed by the symbols that its factors share. With p = x − a and q = z − b,
// 4k·pq = (kp + q)² − (kp − q)² for any k > 0, and each square is bounded from its form.
static Band narrowed_product(Pass *pass, const int64_t sources[2], Band band) {
    Interval x = pass->ranges[sources[0]], z = pass->ranges[sources[1]];
    double a = midpoint(x), b = midpoint(z), k = width(z) / width(x), most[2];
    if (!pass->forms[sources[0]].count || !pass->forms[sources[1]].count) return band;
    if (!(k > 0x1p-200 && k < 0x1p200) || !bounded(x) || !bounded(z)) return band;
    for (int side = 0; side < 2; side++) {
        int terms = pass->used_terms, symbols = pass->used_symbols;
        double weights[2] = {k, side ? 1 : -1};
        Interval shift = plus(scale(point(a), -k), -weights[1] * b);
        Form sum = single_sum(pass, sources, weights, 2, shift, -1);
        pass->used_terms = terms, pass->used_symbols = symbols;
        if (!(size_of(&sum) < LARGE)) return band;
        double size = add_up(add_up(fabs(sum.center), sum.radius), sum.slack);
        most[side] = div_up(mul_up(size, size), 4 * k);
    }
    Interval rest = meet((Interval){-most[0], most[1]}, mul(plus(x, -a), plus(z, -b)));
    Interval offset = sub(rest, scale(point(a), b));
    return bounded(offset) && width(offset) < width(band.offset) ? (Band){{b, a}, offset} : band;
}

// Return false if the operator may be undefined.
static bool apply_forward(Pass *pass, const Node *node, int64_t p) {
    int64_t value = node->first + p;
    Neuron f = neuron_at(node, p);
    Interval x = pass->ranges[f.sources[0]], z = pass->ranges[f.sources[1]];
    if (f.op == OP_RELU && (x.lo >= 0 || x.hi <= 0)) {
        bool on = x.hi > 0;
        pass->bands[value] = (Band){{on, 0}, {0, 0}};
        pass->ranges[value] = on ? x : point(0);
        pass->forms[value] = on ? pass->forms[f.sources[0]] : (Form){0};
        return pass->forms[value].moved = true;
    }
    Interval y = image(f.op, f.parameter, x, z);
    if (!defined(y)) return false;
    Band band = band_of(&f, x, z, y);
    if (f.op == OP_PRODUCT) band = narrowed_product(pass, f.sources, band);
    pass->bands[value] = band;
    // An error that is only rounding is not worth a symbol.
    int symbol = width(band.offset) > 0x1p-39 * magnitude(y) ? pass->reserved + value : -1;
    Form form = single_sum(pass, f.sources, band.slopes, 2, band.offset, symbol);
    // Nor is one far beyond the range, which a steep slope can make of its argument's slack.
    if (symbol >= 0 && form.count && form.terms[form.count - 1] > 1024 * width(y))
        form.slack = INFINITY;
    settle(pass, value, y, form);
    return true;
}

// Whether what row p of a node gave in the last pass still stands. Terms never do.
INLINE bool stands(Pass *pass, const Node *node, int64_t p) {
    Form *forms = pass->forms + node->first + p * node->height;
    for (int64_t j = 0; j < node->width; j++)
        if (pass->forms[node->sources[p * node->width + j]].moved) return false;
    for (int64_t i = 0; i < node->height; i++)
        if (forms[i].count) return false;
    for (int64_t i = 0; i < node->height; i++) forms[i].moved = false;
    return true;
}

// While 0 ≤ z ≤ 1, y = b + z·(a − b) lies between a and b, and rises with each of them.
static void narrow_convex(Pass *pass, const int64_t values[4]) {
    Interval z = pass->ranges[values[1]], a = pass->ranges[values[2]], b = pass->ranges[values[3]];
    Interval y = meet(pass->ranges[values[0]], hull(a, b));
    if (bounded(a) && bounded(b)) {
        Interval low = plus(mul(z, plus(point(a.lo), -b.lo)), b.lo);
        y = meet(y, hull(low, plus(mul(z, plus(point(a.hi), -b.hi)), b.hi)));
    }
    if (inside(z, (Interval){0, 1}) && defined(y)) pass->ranges[values[0]] = y;
}

// Set every value's range and form, and every operator's band, from the inputs. Return false if an
// operator may be undefined. Callers must not change what it sets.
static bool forward(Pass *pass) {
    const Graph *graph = pass->graph;
    bool again = pass->complete;
    pass->complete = false;
    for (const Node *node = graph->nodes; node < graph->nodes + graph->count; node++)
        for (int64_t p = 0; p < node->rows; p++) {
            if (again && stands(pass, node, p)) continue;
            if (node->kind != APPLY) affine_forward(pass, node, p);
            else if (!apply_forward(pass, node, p)) return false;
        }
    for (int64_t k = 0; k < graph->combined; k++) narrow_convex(pass, graph->combinations[k]);
    for (int64_t i = 0; i < graph->inputs; i++) pass->forms[i].moved = pass->forms[i].count;
    return pass->complete = true;
}
