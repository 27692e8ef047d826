// The checker's interval arithmetic. It shares no code with that of the engines.
//
// It assumes IEEE 754 doubles, rounded to nearest, with gradual underflow. An upper bound is the
// rounded result if a test shows that this is not below the true one, and otherwise the next
// float. So a result that is a float stays exact. A test that meets NaN fails, which only widens.
// Lower bounds follow by negation. No file that includes this may ask for fused operations.
//
// An interval is a set of real numbers: an infinite end means that there is no bound. UNDEFINED
// stands for a value that may not exist, and every operation on it gives UNDEFINED again.
#pragma once

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))

typedef struct {
    double lo, hi;
} Interval;

#define UNDEFINED ((Interval){NAN, NAN})
#define ALL ((Interval){-INFINITY, INFINITY})

// The next float. Those of one sign are ordered as their bits are.
INLINE double above(double x) {
    union {
        double value;
        int64_t bits;
    } next = {x + 0.0};  // -0 becomes +0
    next.bits += x < INFINITY ? (x < 0 ? -1 : 1) : 0;
    return next.value;
}

INLINE double below(double x) { return -above(-x); }

// Taking the operand of greater magnitude from s is exact (Dekker 1971), so one test decides.
INLINE double add_up(double a, double b) {
    double s = a + b;
    return ((s - a >= b) & (s - b >= a)) ? s : above(s);
}

// From this magnitude on, the error of a product is 0 or too large to underflow: fma has its sign.
#define NO_UNDERFLOW 0x1p-900

// 0 times an infinite end is 0, since the end stands for real numbers.
INLINE double mul_up(double a, double b) {
    double p = a * b;
    if (fabs(p) >= NO_UNDERFLOW) return fma(a, b, -p) <= 0 ? p : above(p);
    return (a == 0 || b == 0) && !isnan(a + b) ? 0 : above(p);
}

INLINE double div_up(double a, double b) {
    double q = b == 0 ? NAN : a / b, excess = b > 0 ? fma(q, b, -a) : fma(q, -b, a);
    return a == 0 || isinf(b) || (fabs(a) >= NO_UNDERFLOW && excess >= 0) ? q : above(q);
}

INLINE double add_down(double a, double b) { return -add_up(-a, -b); }
INLINE double mul_down(double a, double b) { return -mul_up(-a, b); }
INLINE double div_down(double a, double b) { return -div_up(-a, b); }

// The lesser and the greater of two numbers, of which neither is NaN.
INLINE double lesser(double a, double b) { return a < b ? a : b; }
INLINE double greater(double a, double b) { return a > b ? a : b; }

// Each of these is false of UNDEFINED. `defined` is also false if the ends hold no real number.
INLINE bool defined(Interval x) { return x.hi - x.lo >= 0; }
INLINE bool bounded(Interval x) { return -DBL_MAX <= x.lo && x.lo <= x.hi && x.hi <= DBL_MAX; }
INLINE bool holds(Interval x, double value) { return x.lo <= value && value <= x.hi; }
INLINE bool inside(Interval inner, Interval outer) {
    return outer.lo <= inner.lo && inner.hi <= outer.hi;
}

INLINE Interval between(double lo, double hi) {
    return defined((Interval){lo, hi}) ? (Interval){lo, hi} : UNDEFINED;
}

INLINE Interval point(double x) { return between(x, x); }
INLINE Interval neg(Interval x) { return (Interval){-x.hi, -x.lo}; }

INLINE Interval hull(Interval a, Interval b) {
    if (!defined(a) || !defined(b)) return UNDEFINED;
    return (Interval){lesser(a.lo, b.lo), greater(a.hi, b.hi)};
}

// The common part, and UNDEFINED if there is none.
INLINE Interval meet(Interval a, Interval b) {
    if (!defined(a) || !defined(b)) return UNDEFINED;
    return between(greater(a.lo, b.lo), lesser(a.hi, b.hi));
}

// The greatest absolute value; a float near the middle; the greatest distance from a float.
INLINE double magnitude(Interval x) { return defined(x) ? greater(-x.lo, x.hi) : NAN; }
INLINE double midpoint(Interval x) { return x.lo == x.hi ? x.lo : x.lo / 2 + x.hi / 2; }
INLINE double radius(Interval x, double centre) {
    return defined(x) ? greater(add_up(x.hi, -centre), add_up(centre, -x.lo)) : NAN;
}

INLINE Interval add(Interval a, Interval b) {
    return (Interval){add_down(a.lo, b.lo), add_up(a.hi, b.hi)};
}

INLINE Interval sub(Interval a, Interval b) { return add(a, neg(b)); }

INLINE Interval scale(Interval x, double factor) {
    double least = factor < 0 ? x.hi : x.lo, most = factor < 0 ? x.lo : x.hi;
    return isfinite(factor) ? (Interval){mul_down(least, factor), mul_up(most, factor)} : UNDEFINED;
}

INLINE Interval mul(Interval a, Interval b) {
    if (!defined(a) || !defined(b)) return UNDEFINED;
    if (a.hi <= 0) a = neg(a), b = neg(b);
    if (a.lo >= 0)
        return (Interval){mul_down(b.lo < 0 ? a.hi : a.lo, b.lo),
                          mul_up(b.hi < 0 ? a.lo : a.hi, b.hi)};
    // With 0 inside a, putting 0 into b adds no product.
    b = hull(b, point(0));
    return (Interval){lesser(mul_down(a.lo, b.hi), mul_down(a.hi, b.lo)),
                      greater(mul_up(a.lo, b.lo), mul_up(a.hi, b.hi))};
}

INLINE Interval square(Interval x) {
    if (!defined(x)) return UNDEFINED;
    double near = greater(0, greater(x.lo, -x.hi)), far = magnitude(x);
    return (Interval){greater(0, mul_down(near, near)), mul_up(far, far)};
}

INLINE Interval divide(Interval a, Interval b) {
    if (b.hi < 0) a = neg(a), b = neg(b);
    if (!defined(a) || !defined(b) || b.lo <= 0) return UNDEFINED;
    return (Interval){div_down(a.lo, a.lo < 0 ? b.lo : b.hi), div_up(a.hi, a.hi < 0 ? b.hi : b.lo)};
}

// The square root, which IEEE 754 rounds to nearest too.
INLINE Interval root(Interval x) {
    if (!defined(x) || x.lo < 0) return UNDEFINED;
    double lo = sqrt(x.lo), hi = sqrt(x.hi);
    return (Interval){mul_up(lo, lo) <= x.lo ? lo : below(lo),
                      mul_down(hi, hi) >= x.hi ? hi : above(hi)};
}
