// Taylor models of degree 2 with symbolic remainders (Makino and Berz, Taylor models and other
// validated functional inclusion methods, 2003; Kochdumper and Althoff, Sparse polynomial
// zonotopes, 2021).
//
// A model stands for a number: a sum of coefficients times symbols, plus something of at most
// `rest`. Every symbol lies in [−1, 1], and has the same value in all models. In order, they are:
// 1; the start's free coordinates s; their products sᵢsⱼ for j < i and 2sᵢ² − 1; and errors.
//
// Coefficients are rounded to nearest, and `rest` takes a bound on what that loses. Sums of
// magnitudes may be taken in any order, and pass through `above`.
#pragma once

#include "native/interval.h"

typedef double Four __attribute__((vector_size(32), aligned(8), may_alias));

// Lengths of models are multiples of this.
enum { BLOCK = 8 };
// With more free coordinates than this, their products get no symbols.
enum { MAX_QUADRATIC_STARTS = 12 };

// Bounds the relative error of a coefficient that takes at most 250 roundings.
#define SLIP 0x1p-45
// Models and weights stay below HUGE_SIZE, so that TINY covers whatever underflows.
#define TINY 1e-100
#define HUGE_SIZE 1e100
// While a proof is written: the share of each value that is allowed for a checker's rounding, and
// that of each parabola's error for its choice of parabola.
#define PROOF_SLIP 0x1p-40
#define PROOF_EXCESS 0.0625

typedef struct {
    int starts;       // the number of s
    int first_error;  // 1 + starts if products have no symbols
    int used;
    int limit, capacity;  // Those between are kept for the few symbols that a step cannot do without.
    // 0, or while a proof is written the share by which errors count more, in ranges. A checker's
    // enclosures are much like ours, and this leaves room for how they differ.
    double margin;
} Symbols;

typedef struct {
    double *c;
    int length;  // Later coefficients are 0, whatever the memory holds. If 0, the model is 0.
    double rest;
    double linear, quadratic, errors;  // the sums of each kind's magnitudes, set by `measure`
    interval range;
} Model;

// An upper bound on a sum of up to 2^20 products of magnitudes, given its rounded value.
static inline double above(double x) { return x * (1 + 0x1p-30) + TINY; }

static void reset_symbols(Symbols *s, int starts) {
    int products = starts <= MAX_QUADRATIC_STARTS ? starts * (starts + 1) / 2 : 0;
    s->starts = starts;
    s->used = s->first_error = 1 + starts + products;
}

static inline int padded(int length) { return (length + BLOCK - 1) & -BLOCK; }
static inline bool has_products(const Symbols *s) { return s->first_error > 1 + s->starts; }

// How far the number may be from c[0].
static inline double extent(const Model *a) { return a->linear + a->quadratic + a->errors + a->rest; }
static inline double size_of(const Model *a) { return fabs(a->c[0]) + extent(a); }
static inline double coefficient(const Model *a, int i) { return i < a->length ? a->c[i] : 0; }

static inline void set_zero(Model *a) {
    a->c[0] = 0;
    *a = (Model){.c = a->c};
}

static inline void extend(Model *a, int length) {
    for (; a->length < length; a->length += 4) *(Four *)(a->c + a->length) = (Four){0};
}

static inline double sum_of_magnitudes(const double *c, int from, int to) {
#pragma clang fp reassociate(on)
    double sum = 0;
#pragma clang loop vectorize_width(4) interleave_count(1)
    for (int i = from; i < to; i++) sum += fabs(c[i]);
    return sum;
}

// The size of the rest and of the symbols from `first` on.
static inline double noise_of(const Model *a, int first) {
    return a->rest + sum_of_magnitudes(a->c, first, a->length);
}

// Completes a model whose coefficients and rest have been summed up.
static void measure(const Symbols *s, Model *a) {
    if (!a->length) return;
    int products = 1 + s->starts, errors = s->first_error;
    a->linear = sum_of_magnitudes(a->c, 1, products < a->length ? products : a->length);
    a->quadratic = sum_of_magnitudes(a->c, products, errors < a->length ? errors : a->length);
    a->errors = sum_of_magnitudes(a->c, errors, a->length);
    if (s->margin) a->rest += PROOF_SLIP * size_of(a);
    a->rest = size_of(a) < HUGE_SIZE ? above(a->rest) : INFINITY;
    double radius = above(extent(a)) + 2 * ROUNDOFF * fabs(a->c[0]);
    if (s->margin) radius += s->margin * (a->quadratic / 4 + a->errors + a->rest);
    a->range = radius < INFINITY ? (interval){a->c[0] - radius, a->c[0] + radius} : ENTIRE;
}

// Takes in a second enclosure of the same number.
static inline void narrow(Model *a, interval known) {
    if (known.low > a->range.low) a->range.low = known.low;
    if (known.high < a->range.high) a->range.high = known.high;
}

static void set_interval(Model *a, interval range) {
    set_zero(a);
    if (range.low == 0 && range.high == 0) return;
    extend(a, BLOCK);
    bool bounded = magnitude(range) < HUGE_SIZE;
    a->c[0] = bounded ? midpoint(range) : 0;
    a->rest = bounded ? radius_about(range, a->c[0]) : INFINITY;
    a->range = is_defined(range) ? range : ENTIRE;
}

static inline void copy_model(Model *to, const Model *from) {
    double *c = to->c;
    *to = *from;
    to->c = c;
    c[0] = 0;
    memcpy(c, from->c, from->length * sizeof *c);
}

static inline void add_coefficients(Model *sum, double weight, const Model *a) {
    extend(sum, a->length);
    double *to = sum->c, *from = a->c;
    for (int i = 0, end = a->length; i < end; i += 4) *(Four *)(to + i) += weight * *(Four *)(from + i);
}

// Each add_ function leaves `sum` to be measured. The weight may itself have been rounded.
static inline void add_scaled(Model *sum, double weight, const Model *a, double slip) {
    add_coefficients(sum, weight, a);
    sum->rest += fabs(weight) * (a->rest + slip * size_of(a));
}

static inline void add_constant(Model *sum, double value, double slip) {
    extend(sum, BLOCK);
    sum->c[0] += value;
    sum->rest += slip * fabs(value);
}

// Adds the product of the linear parts.
static inline void add_linear_product(const Symbols *s, Model *sum, double weight, const Model *a,
                                      const Model *b) {
    if (a->linear == 0 || b->linear == 0) return;
    extend(sum, padded(s->first_error));
    double *to = sum->c + 1 + s->starts, squares = 0;
    for (int i = 1; i <= s->starts; i++) {
        double x = weight * coefficient(a, i), y = weight * coefficient(b, i);
        for (int j = 1; j < i; j++) *to++ += x * coefficient(b, j) + y * coefficient(a, j);
        double half = x * coefficient(b, i) / 2;
        *to++ += half;
        squares += half;
    }
    sum->c[0] += squares;
}

// Adds weight·a·b. Returns the share of the new rest that is not linear in the rests of a and b.
static double add_product(const Symbols *s, Model *sum, double weight, const Model *a,
                          const Model *b) {
    if (!a->length || !b->length) return 0;
    double center = sum->c[0] + weight * a->c[0] * b->c[0];
    add_coefficients(sum, weight * a->c[0], b);
    add_coefficients(sum, weight * b->c[0], a);
    sum->c[0] = center;
    double dropped = (a->quadratic + a->errors + a->rest) * extent(b) +
                     a->linear * (b->quadratic + b->errors + b->rest);
    if (has_products(s))
        add_linear_product(s, sum, weight, a, b);
    else
        dropped += a->linear * b->linear;
    double own = fabs(weight) * (dropped + SLIP * size_of(a) * size_of(b));
    sum->rest += own + fabs(weight) * (fabs(a->c[0]) * b->rest + fabs(b->c[0]) * a->rest);
    return own;
}

// What `add_curvature` loses for a weight of 1, and whether it keeps some of the square of the linear
// part l. With the other parts o, and magnitudes of up to L and O < L, (l + o)² − (1 − O/L)·l² is
// within 2LO of LO + O². This passes without a jump into the square's range, at O = L.
static inline double curvature_loss(const Symbols *s, const Model *a, bool *kept) {
    double other = a->quadratic + a->errors + a->rest;
    *kept = has_products(s) && other < a->linear;
    return *kept ? 2 * a->linear * other : extent(a) * extent(a) / 2;
}

// Adds weight·(a − c[0])², and returns the new rest.
static double add_curvature(const Symbols *s, Model *sum, double weight, const Model *a) {
    if (!a->length) return 0;
    bool kept;
    double loss = curvature_loss(s, a, &kept), other = a->quadratic + a->errors + a->rest;
    add_constant(sum, weight * extent(a) * (kept ? other : extent(a) / 2), 0);
    if (kept) add_linear_product(s, sum, weight * (1 - other / a->linear), a, a);
    double own = fabs(weight) * (above(loss) + SLIP * extent(a) * extent(a));
    sum->rest += own;
    return own;
}

static double add_square(const Symbols *s, Model *sum, double weight, const Model *a) {
    if (!a->length) return 0;
    double center = sum->c[0] + weight * a->c[0] * a->c[0];
    add_coefficients(sum, 2 * weight * a->c[0], a);
    sum->c[0] = center;
    double rounding = fabs(weight) * SLIP * size_of(a) * size_of(a);
    sum->rest += rounding + fabs(2 * weight * a->c[0]) * a->rest;
    return rounding + add_curvature(s, sum, weight, a);
}

static inline void add_reserved_symbol(Symbols *s, Model *sum, double size) {
    extend(sum, padded(s->used + 1));
    sum->c[s->used++] = size;
}

// Gives an unmeasured model a new error symbol. Returns false if there is none left.
static inline bool add_symbol(Symbols *s, Model *sum, double size) {
    if (s->used >= s->limit) return false;
    add_reserved_symbol(s, sum, size);
    return true;
}

// Moves the rest to a new error symbol, if there is one, so that later operations can cancel it.
static void name_rest(Symbols *s, Model *a) {
    if (a->rest > 0 && a->rest < INFINITY && add_symbol(s, a, a->rest))
        a->errors += a->rest, a->rest = 0;
}

// Makes the rest of an interval's model the start's free coordinate k.
static void name_start(Model *a, int k) {
    if (!(a->rest > 0 && a->rest < INFINITY)) return;
    extend(a, padded(k + 2));
    a->c[k + 1] = a->linear = a->rest, a->rest = 0;
}
