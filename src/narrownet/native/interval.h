// Interval arithmetic, rounded outward (Moore, Kearfott and Cloud, Introduction to Interval
// Analysis, 2009).
//
// An interval holds real numbers. An infinite end means "unbounded on this side", so `low` is never
// +∞, `high` is never −∞, and 0 times anything is 0. If some argument may lie outside an operation's
// domain, the result is UNDEFINED, whose ends are NaN. Every operation passes that on, and every
// comparison with it fails: draw conclusions only from comparisons that succeed.
//
// The processor rounds to nearest. Each operation finds the sign of its rounding error exactly, and
// moves to the next double only if it erred to the wrong side. So an exact result stays exact.
#pragma once

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    double low, high;
} interval;

#define ENTIRE ((interval){-INFINITY, INFINITY})
#define UNDEFINED ((interval){NAN, NAN})

// One operation errs by at most this share of its result, unless that underflows.
#define ROUNDOFF 0x1p-53
// Below this magnitude, the error of a product may itself underflow.
#define NEAR_UNDERFLOW 0x1p-960

// The next double above x if `move`, and otherwise x. +∞ and NaN stay.
static inline double next_up_if(bool move, double x) {
    int64_t bits;
    x += 0.0;  // turns −0 into +0
    memcpy(&bits, &x, sizeof bits);
    bits += ((bits >> 63) | 1) & -(int64_t)(move & (x < INFINITY));
    memcpy(&x, &bits, sizeof x);
    return x;
}

static inline double next_up(double x) { return next_up_if(true, x); }
static inline double next_down(double x) { return -next_up(-x); }

// Knuth's two-sum gives the error. After an overflow it is NaN, which counts as the wrong side.
static inline double add_up(double a, double b) {
    double sum = a + b, part = sum - a;
    double error = (a - (sum - part)) + (b - part);
    return next_up_if(!(error <= 0), sum);
}

static inline double mul_up(double a, double b) {
    double product = a * b;
    if (__builtin_expect(fabs(product) >= NEAR_UNDERFLOW, 1))
        return next_up_if(!(fma(a, b, -product) <= 0), product);
    if (a == 0 || b == 0) return 0;
    return next_up_if(product != 0 || (a > 0) == (b > 0), product);
}

// b must not be 0, and a and b not both infinite.
static inline double div_up(double a, double b) {
    double quotient = a / b;
    if (a == 0 || isinf(b)) return quotient;
    if (fabs(a) < NEAR_UNDERFLOW || fabs(quotient) < NEAR_UNDERFLOW)
        return next_up_if(quotient != 0 || (a > 0) == (b > 0), quotient);
    double excess = fma(quotient, b, -a);
    return next_up_if(!((b > 0 ? excess : -excess) >= 0), quotient);
}

static inline double add_down(double a, double b) { return -add_up(-a, -b); }
static inline double mul_down(double a, double b) { return -mul_up(-a, b); }
static inline double div_down(double a, double b) { return -div_up(-a, b); }

static inline double sqrt_up(double a) {
    double root = sqrt(a);
    return next_up_if(a < NEAR_UNDERFLOW ? a > 0 : fma(root, root, -a) < 0, root);
}

static inline double sqrt_down(double a) {
    double root = sqrt(a);
    return -next_up_if(a < NEAR_UNDERFLOW ? a > 0 : fma(root, root, -a) > 0, -root);
}

// The lesser and the greater of two numbers; NaN if either is.
static inline double least(double a, double b) { return a < b || a != a ? a : b; }
static inline double greatest(double a, double b) { return a > b || a != a ? a : b; }

static inline interval exactly(double x) { return (interval){x, x}; }

// The numbers within `radius` of `center`; ENTIRE if either is not finite.
static inline interval around(double center, double radius) {
    if (!(fabs(center) < INFINITY && radius < INFINITY)) return ENTIRE;
    return (interval){add_down(center, -radius), add_up(center, radius)};
}

static inline bool is_defined(interval a) { return a.low == a.low && a.high == a.high; }
static inline bool is_bounded(interval a) { return a.low > -INFINITY && a.high < INFINITY; }
static inline bool contains(interval a, double x) { return a.low <= x && x <= a.high; }

// The largest absolute value.
static inline double magnitude(interval a) { return greatest(-a.low, a.high); }
// A double near the middle of a bounded interval.
static inline double midpoint(interval a) { return a.low == a.high ? a.low : a.low / 2 + a.high / 2; }
// A bound on the distance from `center` to any member.
static inline double radius_about(interval a, double center) {
    return greatest(add_up(a.high, -center), add_up(center, -a.low));
}

static inline interval hull(interval a, interval b) {
    return (interval){least(a.low, b.low), greatest(a.high, b.high)};
}

// If a and b are disjoint, the result has low > high, and must not be computed with.
static inline interval intersection(interval a, interval b) {
    return (interval){greatest(a.low, b.low), least(a.high, b.high)};
}

static inline interval interval_neg(interval a) { return (interval){-a.high, -a.low}; }

static inline interval interval_abs(interval a) {
    return (interval){greatest(greatest(a.low, -a.high), 0), magnitude(a)};
}

static inline interval interval_add(interval a, interval b) {
    return (interval){add_down(a.low, b.low), add_up(a.high, b.high)};
}

static inline interval interval_sub(interval a, interval b) {
    return interval_add(a, interval_neg(b));
}

// a times a finite number.
static inline interval interval_scale(interval a, double factor) {
    if (!is_defined(a) || factor != factor) return UNDEFINED;
    double low = factor < 0 ? a.high : a.low, high = factor < 0 ? a.low : a.high;
    return (interval){mul_down(low, factor), mul_up(high, factor)};
}

static inline interval interval_mul(interval a, interval b) {
    if (!is_defined(a) || !is_defined(b)) return UNDEFINED;
    if (b.low >= 0)
        return (interval){mul_down(a.low, a.low < 0 ? b.high : b.low),
                          mul_up(a.high, a.high < 0 ? b.low : b.high)};
    if (b.high <= 0)
        return (interval){mul_down(a.high, a.high < 0 ? b.high : b.low),
                          mul_up(a.low, a.low < 0 ? b.low : b.high)};
    return (interval){least(mul_down(a.low, b.high), mul_down(a.high, b.low)),
                      greatest(mul_up(a.low, b.low), mul_up(a.high, b.high))};
}

static inline interval interval_square(interval a) {
    a = interval_abs(a);
    return (interval){mul_down(a.low, a.low), mul_up(a.high, a.high)};
}

// UNDEFINED if b holds 0.
static inline interval interval_div(interval a, interval b) {
    if (b.high < 0) a = interval_neg(a), b = interval_neg(b);
    if (!(b.low > 0) || !is_defined(a)) return UNDEFINED;
    return (interval){div_down(a.low, a.low < 0 ? b.low : b.high),
                      div_up(a.high, a.high < 0 ? b.high : b.low)};
}

// UNDEFINED if a holds a negative number.
static inline interval interval_sqrt(interval a) {
    return a.low >= 0 ? (interval){sqrt_down(a.low), sqrt_up(a.high)} : UNDEFINED;
}
