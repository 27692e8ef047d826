// Taylor models of degree 2 with error symbols (Makino and Berz, Taylor models and other validated
// functional inclusion methods, 2003).
//
// A model says of a number that it is within `rest` of a sum of coefficients times symbols, and
// that it is in `range`. Each symbol is a number in [−1, 1], the same in all models. In order they
// are: 1; the free coordinates s of the start; for each i, sᵢsⱼ for j < i and 2sᵢ² − 1; errors.
//
// A model is cleared, added to, and then finished. Coefficients are rounded to nearest. Adding
// counts the roundings that one may take, and sums the magnitudes of what is added. From those two,
// `finish` bounds all that rounding has lost.
#pragma once

#include <string.h>

#include "operators.h"

// Models and their weights stay below LARGE, so that SMALL covers every underflow.
#define LARGE 1e100
#define SMALL 1e-110

typedef struct {
    int64_t starts, first_error;  // Without symbols for products, the latter is 1 + starts.
    int64_t used, capacity;
} Symbols;

typedef struct {
    double *c;  // It is 0 from `length` on.
    int length, roundings;
    double rest, size;  // `size` bounds the magnitudes of all coefficients and the rest together,
    double linear, other;  // and these two those of the s, and of all that follows them
    Interval range;
    double mass;
    double own;  // the part of the rest that is not a multiple of the operands' rests
    double slopes[2];  // those multiples, for an operator
    bool flat;  // whether it was made from its range alone
} Model;

// A bound on a sum of up to 2^20 products of magnitudes, given its rounded value.
INLINE double safely(double x) { return x * (1 + 0x1p-31) + SMALL; }
INLINE double spread(const Model *a) { return a->linear + a->other; }

INLINE double norm(const double *c, int64_t from, int64_t to) {
#pragma clang fp reassociate(on)
    double sum = 0;
    for (int64_t j = from; j < to; j++) sum += fabs(c[j]);
    return sum;
}

INLINE void reach_to(Model *y, int64_t length) { y->length = y->length > length ? y->length : length; }

INLINE void clear(Model *y) {
    memset(y->c, 0, y->length * sizeof *y->c);
    *y = (Model){.c = y->c};
}

static void copy(Model *y, const Model *a) {
    double *c = y->c;
    memcpy(c, a->c, (y->length > a->length ? y->length : a->length) * sizeof *c);
    *y = *a, y->c = c;
}

static void flatten(Model *y, Interval range) {
    clear(y);
    bool small = magnitude(range) < LARGE;
    y->c[0] = small ? midpoint(range) : 0;
    y->rest = y->own = y->other = small ? radius(range, y->c[0]) : INFINITY;
    y->size = add_up(fabs(y->c[0]), y->rest);
    y->length = 1, y->range = range, y->flat = true;
}

// Completes a model of a number that is known to lie in `range`.
static void finish(const Symbols *s, Model *y, Interval range) {
    y->own = safely(y->own + (y->roundings + 4) * 0x1p-52 * y->mass);
    y->rest = safely(y->rest + y->own);
    y->linear = safely(norm(y->c, 1, 1 + s->starts));
    y->other = safely(norm(y->c, 1 + s->starts, y->length) + y->rest);
    y->size = safely(fabs(y->c[0]) + spread(y));
    y->mass = y->roundings = 0;
    double reach = add_up(y->linear, y->other);
    if (!(y->size < LARGE)) return flatten(y, range);
    // No number is in both if no run switches as assumed. Either then holds.
    Interval both = meet(range, plus(between(-reach, reach), y->c[0]));
    y->range = defined(both) ? both : range;
}

// Returns a new symbol, or 0 if fewer than `spare` would be left.
INLINE int64_t new_symbol(Symbols *s, int64_t spare) {
    return s->used + spare < s->capacity ? s->used++ : 0;
}

// Gives an unfinished model its coefficient of a new symbol, which goes to the rest if that is 0.
INLINE void put(Model *y, int64_t symbol, double coefficient) {
    if (symbol) y->c[symbol] = coefficient, reach_to(y, symbol + 1);
    else y->own += fabs(coefficient);
}

// Moves the rest of a finished model to a new symbol, so that it can cancel later.
static void name_rest(Symbols *s, Model *y, int64_t spare) {
    int64_t symbol = y->rest > 0 && y->rest < LARGE ? new_symbol(s, spare) : 0;
    if (symbol) put(y, symbol, y->rest), y->rest = y->own = 0;
}

// Adds w·a.
INLINE void add_multiple(Model *y, double w, const Model *a) {
    double *restrict to = y->c, *restrict from = a->c;
    for (int j = 0, length = a->length; j < length; j++) to[j] += w * from[j];
    reach_to(y, a->length);
    y->rest += fabs(w) * a->rest, y->mass += fabs(w) * a->size, y->roundings++;
}

INLINE void add_constant(Model *y, double value) {
    y->c[0] += value, y->mass += fabs(value), y->roundings++, reach_to(y, 1);
}

// Adds w times the product of the linear parts. Returns false if there are no symbols for that.
static bool add_quadratic(const Symbols *s, Model *y, double w, const Model *a, const Model *b) {
    if (s->first_error == 1 + s->starts) return false;
    double *to = y->c + 1 + s->starts;
    for (int i = 1; i <= s->starts; i++) {
        double p = w * a->c[i], q = w * b->c[i], half = p * b->c[i] / 2;
        for (int j = 1; j < i; j++) *to++ += p * b->c[j] + q * a->c[j];
        *to++ += half, y->c[0] += half;
    }
    y->mass += fabs(w) * a->linear * b->linear, y->roundings += s->starts + 3;
    return reach_to(y, s->first_error), true;
}

// Whether a square keeps a part. Let l be the linear part of a model and o the rest of a − a₀, of
// magnitudes up to L and O < L. Then (l + o)² − (1 − O/L)·l² = (O/L)·(l + oL/O)² − (L/O − 1)·o²,
// which is within 2LO of LO + O². Otherwise the square is within half of its bound from that half.
INLINE bool keeps_square(const Symbols *s, const Model *a) {
    return s->first_error > 1 + s->starts && a->other < a->linear;
}

INLINE double square_loss(const Symbols *s, const Model *a) {
    return keeps_square(s, a) ? 2 * a->linear * a->other : spread(a) * spread(a) / 2;
}

// Adds w·(a − a₀)², where a₀ is the constant coefficient.
static void add_square(const Symbols *s, Model *y, double w, const Model *a) {
    y->own += fabs(w) * square_loss(s, a), y->mass += fabs(w) * spread(a) * spread(a);
    add_constant(y, w * spread(a) * (keeps_square(s, a) ? a->other : spread(a) / 2));
    if (keeps_square(s, a)) add_quadratic(s, y, w * (1 - a->other / a->linear), a, a);
}

// Adds w·a·b = w·(a₀·b + b₀·a − a₀·b₀ + (a − a₀)(b − b₀)).
static void add_product(const Symbols *s, Model *y, double w, const Model *a, const Model *b) {
    add_multiple(y, w * a->c[0], b);
    add_multiple(y, w * b->c[0], a);
    add_constant(y, -w * a->c[0] * b->c[0]);
    if (a == b) return add_square(s, y, w, a);
    double dropped = add_quadratic(s, y, w, a, b) ? b->other : spread(b);
    y->own += fabs(w) * (a->other * spread(b) + a->linear * dropped);
}

// A function is within `error` of a0 + a1·d + a2·d², where d = x − centre, on the range of x.
// That may leave out what rounding loses in `height`, which `add_parabola` adds.
typedef struct {
    double centre, a0, a1, a2, error;
} Parabola;

INLINE double height(const Parabola *q, double x) {
    return q->a0 + (q->a1 + q->a2 * (x - q->centre)) * (x - q->centre);
}

// The range of f − q, from nine points and the curvature between them. x must hold no kink inside.
static Interval gap(int op, Interval p, Interval x, const Parabola *q, Interval bend) {
    Interval found = UNDEFINED;
    double longest = 0, before = x.lo;
    for (int j = 0; j <= 8; j++) {
        double at = j == 8 ? x.hi : lesser(x.lo + (x.hi - x.lo) * j / 8, x.hi);
        Interval there = plus(derivative(op, p, point(at), 0), -height(q, at));
        found = j ? hull(found, there) : there;
        longest = greater(longest, at - before), before = at;
    }
    return sub(found, mul(plus(bend, -2 * q->a2), between(0, safely(longest * longest / 8))));
}

// Moves a parabola to the middle of the range of f − q, if that leaves a smaller error.
INLINE Parabola centred(Parabola q, Interval difference) {
    double shift = midpoint(difference), error = radius(difference, shift) + 0x1p-48 * fabs(shift);
    if (error < q.error) q.a0 += shift, q.error = error;
    return q;
}

INLINE double loss(const Symbols *s, const Parabola *q, const Model *x) {
    return q->error + fabs(q->a2) * square_loss(s, x);
}

// What stands for an operator: a parabola; or a ReLU's chord and any other's range; or of these two,
// the one that loses less.
typedef enum { EITHER, CURVED, PLAIN } Shape;

// Returns a parabola for an operator on the range of x. Its error may be ∞ or NaN.
static Parabola parabola(const Symbols *s, int op, Interval p, const Model *x, Shape shape, bool sliding) {
    Interval range = x->range, straight = point(0);
    double m = midpoint(range), r = radius(range, m);
    Parabola q = {m, .error = INFINITY};
    if (op == OP_RELU && range.lo >= 0) return (Parabola){.a1 = 1};
    // On a thinner range, rounding would move the points below too far.
    if (!(r > 0x1p-40 * fabs(m) + 1e-100 && r < LARGE) || op == OP_FLOOR || op == OP_ROUND) return q;
    if (op == OP_GATE) return sliding ? (Parabola){0, 0.5, 1 / magnitude(range), 0, 0.5} : q;
    if (op == OP_RELU) {
        // The chord's slope, and about the Chebyshev series of degree 2.
        double k = -m / r, room = greater(1 - k * k, 0);
        Parabola both[2] = {{m, 0, (1 - k) / 2, 0, INFINITY}, q};
        both[1].a1 = 0.5 - 0.6366 * k * (1 - k * k / 6 - 0.048 * k * k * k * k);
        both[1].a2 = 0.47 * room * sqrt(room) / r;
        for (Parabola *b = both; b < both + 2; b++)
            *b = centred(*b, hull(gap(op, p, between(range.lo, 0), b, straight),
                                  gap(op, p, between(0, range.hi), b, straight)));
        if (shape != EITHER) return both[shape == CURVED];
        return both[x->linear > x->other && loss(s, both + 1, x) < both[0].error];
    }
    if (shape == PLAIN) return q;
    // Interpolation at the Chebyshev points errs by max|f‴|·r³/24, and at most doubles a miss there.
    double d = 0.8660254 * r, at[3] = {m - d, m, m + d}, y[3], miss = 0;
    Interval f[3];
    for (int j = 0; j < 3; j++) y[j] = midpoint(f[j] = derivative(op, p, point(at[j]), 0));
    q.a0 = y[1], q.a1 = (y[2] - y[0]) / (2 * d), q.a2 = (y[2] + y[0] - 2 * y[1]) / (2 * d * d);
    for (int j = 0; j < 3; j++) miss += radius(f[j], height(&q, at[j]));
    double error = mul_up(magnitude(derivative(op, p, range, 3)), 0.042 * r * r * r) + 2 * miss;
    q.error = error < LARGE ? error : INFINITY;
    if (q.error < 0.005 * fabs(q.a1) * r) return q;
    return centred(q, gap(op, p, range, &q, derivative(op, p, range, 2)));
}

// Adds q(x) = q(x₀) + q′(x₀)·(x − x₀) + a2·(x − x₀)², without its error.
static void add_parabola(const Symbols *s, Model *y, const Parabola *q, const Model *x) {
    double d = x->c[0] - q->centre, slope = y->slopes[0] = q->a1 + 2 * q->a2 * d;
    double far = greater(radius(x->range, q->centre), fabs(d) + spread(x));
    add_multiple(y, slope, x);
    y->c[0] = height(q, x->c[0]);
    if (q->a2 != 0) add_square(s, y, q->a2, x);
    y->mass += fabs(q->a0) + (fabs(q->a1) + fabs(q->a2) * far) * far, y->roundings += 16;
}

// Adds an operator of two arguments, by the mean value theorem about the middle of their ranges.
static void add_plane(Model *y, int op, const Model *a, const Model *b) {
    double m[2] = {midpoint(a->range), midpoint(b->range)};
    Interval offset = partial(op, point(m[0]), point(m[1]), 0, 0);
    for (int k = 0; k < 2; k++) {
        Interval g = partial(op, a->range, b->range, !k, k), x = (k ? b : a)->range;
        double slope = y->slopes[k] = midpoint(g);
        add_multiple(y, slope, k ? b : a);
        offset = add(offset, sub(mul(plus(g, -slope), plus(x, -m[k])), scale(point(m[k]), slope)));
    }
    add_constant(y, midpoint(offset));
    y->own += radius(offset, midpoint(offset));
}

