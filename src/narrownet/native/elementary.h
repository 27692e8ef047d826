// Enclosures of the elementary functions, under the conventions of interval.h.
//
// The platform's libm promises no accuracy, so none of its functions is used but the exact ones.
// Each function reduces its argument and sums a Taylor series (Muller, Elementary Functions, 2016).
// Errors are counted in u = ROUNDOFF. Horner's rule errs by at most (2i + 2)u of term i, rounded
// coefficients included; each series is cut where the rest is below u/4 of its sum.
#pragma once

#include "native/interval.h"

#define PI ((interval){0x1.921fb54442d18p+1, 0x1.921fb54442d19p+1})
#define HALF_PI ((interval){0x1.921fb54442d18p+0, 0x1.921fb54442d19p+0})
#define INVERSE_ROOT_PI ((interval){0x1.20dd750429b6dp-1, 0x1.20dd750429b6ep-1})

// Beyond this, sin and cos are only known to lie in [−1, 1], and tan is UNDEFINED.
#define MAX_ANGLE 0x1p20

// The numbers within 15u of y, relatively, and within `extra` absolutely.
static inline interval approximately(double y, double extra) {
    // The last term covers underflow. A zero is always exact.
    double error = fabs(y) * (18 * ROUNDOFF) + extra + (y != 0 ? 0x1p-1021 : 0);
    return (interval){y - error, y + error};
}

static inline interval clamped(interval a, double low, double high) {
    return intersection(a, (interval){low, high});
}

// The range of an increasing function, given its enclosure at one point.
static inline interval increasing(interval (*f)(double), interval a) {
    if (!is_defined(a)) return UNDEFINED;
    return a.low == a.high ? f(a.low) : (interval){f(a.low).low, f(a.high).high};
}

static const double INVERSE_FACTORIAL[] = {
    1.0, 1.0, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320,
    1.0 / 362880, 1.0 / 3628800, 1.0 / 39916800, 1.0 / 479001600, 1.0 / 6227020800,
    1.0 / 87178291200, 1.0 / 1307674368000, 1.0 / 20922789888000, 1.0 / 355687428096000,
};

// The sum of x^i / (first + i·stride)!, up to the term with last!.
static inline double factorial_series(double x, int first, int stride, int last) {
    double sum = INVERSE_FACTORIAL[last];
    for (int k = last - stride; k >= first; k -= stride) sum = sum * x + INVERSE_FACTORIAL[k];
    return sum;
}

// The sum of x^i / (2i + 1), for i below `terms`.
static inline double odd_series(double x, int terms) {
    double sum = 0;
#pragma unroll
    for (int i = terms - 1; i >= 0; i--) sum = sum * x + 1.0 / (2 * i + 1);
    return sum;
}

// The whole number nearest to x, for |x| < 2^51.
static inline double nearest_whole(double x) { return (x + 0x1.8p52) - 0x1.8p52; }

// exp(r) − 1 within 6u, for |r| ≤ 0.35.
static inline double small_expm1(double r) { return r * factorial_series(r, 1, 1, 14); }

static inline interval exp_at(double x) {
    if (x > 709) return (interval){0x1p1022, INFINITY};
    if (x < -700) return (interval){0, 0x1p-1009};
    if (x == 0) return exactly(1);
    // The first part of log 2 has 40 bits, so its product and difference are exact: r errs by u/2.
    double k = nearest_whole(x * 0x1.71547652b82fep+0), scale;
    double r = (x - k * 0x1.62e42fefa2000p-1) - k * 0x1.9ef35793c7673p-41;
    uint64_t bits = (uint64_t)((int64_t)k + 1023) << 52;
    memcpy(&scale, &bits, sizeof scale);
    interval y = approximately(1 + small_expm1(r), 0);
    return (interval){y.low * scale, y.high * scale};
}

static inline interval expm1_at(double x) {
    if (fabs(x) <= 0.35) return approximately(small_expm1(x), 0);
    return interval_sub(exp_at(x), exactly(1));
}

// log m = 2 artanh((m − 1) / (m + 1)) errs by 6u, and adding e·log 2 brings that to 11u.
static inline interval log_at(double x) {
    if (x == INFINITY) return (interval){709, INFINITY};
    int e;
    double m = frexp(x, &e);
    if (m < 0.7071) m *= 2, e--;
    double s = (m - 1) / (m + 1);
    return approximately(e * 0x1.62e42fefa39efp-1 + 2 * s * odd_series(s * s, 12), 0);
}

// The series errs by 7u. Where a multiple of π/4 is added, the result is the larger, and errs by 10u.
static inline interval atan_at(double x) {
    double size = fabs(x), eighths = size > 2.4142 ? 2 : size > 0.4142 ? 1 : 0;
    double t = eighths == 2 ? -1 / size : eighths == 1 ? (size - 1) / (size + 1) : size;
    return approximately(copysign(eighths * (PI.low / 4) + t * odd_series(-t * t, 22), x), 0);
}

static inline interval sigmoid_at(double x) {
    return interval_div(exactly(1), interval_add(exactly(1), exp_at(-x)));
}

static inline interval tanh_at(double x) {
    if (x < 0) return interval_neg(tanh_at(-x));
    if (x > 20) return (interval){1 - ROUNDOFF, 1};
    interval e = expm1_at(2 * x);
    return clamped(interval_div(e, interval_add(e, exactly(2))), 0, 1);
}

// exp(−x²) / √π.
static inline interval bell_at(double x) {
    if (fabs(x) > 27) return (interval){0, 0x1p-1009};
    interval exponent = interval_neg(interval_square(exactly(x)));
    return interval_mul(increasing(exp_at, exponent), INVERSE_ROOT_PI);
}

// erf x for 0 ≤ x ≤ 2.5, from the positive terms 2x (2x²)^n / (2n + 1)!! (DLMF 7.6.2). They fall by
// over half before one is negligible, so the rest is less than the last. Each adds 4u at most.
static inline interval small_erf(double x) {
    double ratio = 2 * x * x, term = 1, sum = 1;
    int n = 0;
    while (term > 0x1p-56 * sum) sum += term *= ratio / (2 * ++n + 1);
    interval series = around(sum, sum * (4 * n + 2) * ROUNDOFF);
    return interval_scale(interval_mul(series, bell_at(x)), 2 * x);
}

// 1 − erf x for x ≥ 2.5, from a continued fraction (DLMF 7.9.1) whose every tail is at least x.
// A level passes on no more than its relative error, and adds 2u.
static inline interval large_erfc(double x) {
    if (x > 27) return (interval){0, 0x1p-1009};
    int depth = 8 + (int)(220 / (x * x));
    double first = x, second = INFINITY;
    for (int k = depth; k > 0; k--) first = x + 0.5 * k / first, second = x + 0.5 * k / second;
    double error = first * (2 * depth + 2) * ROUNDOFF;
    return interval_div(bell_at(x), hull(around(first, error), around(second, error)));
}

static inline interval erf_at(double x) {
    if (x < 0) return interval_neg(erf_at(-x));
    return x < 2.5 ? small_erf(x) : interval_sub(exactly(1), large_erfc(x));
}

// An angle as quarters·π/2 + rest. The rest is at most 0.79, and errs by 2u of itself plus `error`.
typedef struct {
    int quarters;
    double rest, error;
} reduced_angle;

// The first two parts of π/2 have 33 bits, so their products are exact (Cody and Waite).
static inline reduced_angle reduce_angle(double x) {
    double k = nearest_whole(x * 0x1.45f306dc9c883p-1);
    double rest = (x - k * 0x1.921fb544p+0) - k * 0x1.0b4611a6p-34;
    return (reduced_angle){(int)k, rest - k * 0x1.3198a2e037073p-69, fabs(k) * 0x1p-117};
}

// The sine of an angle after `shift` more quarter turns. The series err by 8u, the rest adds 3u.
static inline interval shifted_sine(reduced_angle a, int shift) {
    int quarters = a.quarters + shift;
    double square = -a.rest * a.rest;
    double y = quarters & 1 ? factorial_series(square, 0, 2, 16)
                            : a.rest * factorial_series(square, 1, 2, 17);
    interval value = a.rest == 0 && a.error == 0 ? exactly(y) : approximately(y, a.error);
    return clamped(quarters & 2 ? interval_neg(value) : value, -1, 1);
}

// The first multiple of π/2 that may be at or above an angle, and the last at or below it.
static inline int first_quarter(reduced_angle a) { return a.quarters + (a.rest > a.error); }
static inline int last_quarter(reduced_angle a) { return a.quarters - (a.rest < -a.error); }

// sin(a + shift·π/2), which is also derivative number `shift` of the sine.
static inline interval interval_shifted_sin(interval a, int shift) {
    if (!is_defined(a)) return UNDEFINED;
    if (!(magnitude(a) <= MAX_ANGLE) || a.high - a.low > 7) return (interval){-1, 1};
    reduced_angle from = reduce_angle(a.low), to = reduce_angle(a.high);
    interval y = shifted_sine(from, shift);
    if (a.low == a.high) return y;
    y = hull(y, shifted_sine(to, shift));
    for (int k = first_quarter(from); k <= last_quarter(to); k++) {
        if (((k + shift) & 3) == 1) y.high = 1;
        if (((k + shift) & 3) == 3) y.low = -1;
    }
    return y;
}

static inline interval interval_sin(interval a) { return interval_shifted_sin(a, 0); }
static inline interval interval_cos(interval a) { return interval_shifted_sin(a, 1); }
static inline interval interval_exp(interval a) { return increasing(exp_at, a); }
static inline interval interval_expm1(interval a) { return increasing(expm1_at, a); }
static inline interval interval_atan(interval a) { return increasing(atan_at, a); }
static inline interval interval_tanh(interval a) { return increasing(tanh_at, a); }
static inline interval interval_sigmoid(interval a) { return increasing(sigmoid_at, a); }
static inline interval interval_erf(interval a) { return increasing(erf_at, a); }

// UNDEFINED unless a is positive.
static inline interval interval_log(interval a) {
    return a.low > 0 ? increasing(log_at, a) : UNDEFINED;
}

// UNDEFINED if a may hold a pole.
static inline interval interval_tan(interval a) {
    if (!(magnitude(a) <= MAX_ANGLE)) return UNDEFINED;
    reduced_angle from = reduce_angle(a.low), to = reduce_angle(a.high);
    if ((first_quarter(from) | 1) <= last_quarter(to)) return UNDEFINED;
    return hull(interval_div(shifted_sine(from, 0), shifted_sine(from, 1)),
                interval_div(shifted_sine(to, 0), shifted_sine(to, 1)));
}

// The angle of the points (a, b), above −π and at most π. UNDEFINED if they hold the origin.
static inline interval interval_atan2(interval b, interval a) {
    if (!is_defined(a) || !is_defined(b)) return UNDEFINED;
    if (a.low > 0) return interval_atan(interval_div(b, a));
    if (b.low > 0) return interval_sub(HALF_PI, interval_atan(interval_div(a, b)));
    if (b.high < 0) return interval_neg(interval_add(HALF_PI, interval_atan(interval_div(a, b))));
    if (a.high >= 0) return UNDEFINED;
    if (b.low < 0) return (interval){-PI.high, PI.high};
    return interval_add(PI, interval_atan(interval_div(b, a)));
}

// x to the power n, by repeated squaring.
static inline interval whole_power_at(double x, uint64_t n) {
    interval base = {least(x, DBL_MAX), greatest(x, -DBL_MAX)}, y = n & 1 ? base : exactly(1);
    while (n >>= 1) {
        base = interval_square(base);
        if (n & 1) y = interval_mul(y, base);
    }
    return y;
}

// a to the power n. UNDEFINED if n < 0 and a holds 0. Any number to the power 0 is 1.
static inline interval interval_whole_power(interval a, int64_t n) {
    if (n < 0) a = interval_div(exactly(1), a), n = -n;
    if (!is_defined(a)) return UNDEFINED;
    if (n % 2 == 0) a = interval_abs(a);
    return (interval){whole_power_at(a.low, n).low, whole_power_at(a.high, n).high};
}

// a to the power p. Unless p is one whole number, it needs a > 0, or a ≥ 0 and p > 0.
static inline interval interval_pow(interval a, interval p) {
    if (p.low == p.high && fabs(p.low) < 0x1p62 && p.low == (double)(int64_t)p.low)
        return interval_whole_power(a, (int64_t)p.low);
    if (p.low == 0.5 && p.high == 0.5) return interval_sqrt(a);
    if (a.low == 0 && p.low > 0) {
        if (a.high == 0) return a;
        return (interval){0, interval_exp(interval_mul(p, log_at(a.high))).high};
    }
    return interval_exp(interval_mul(p, interval_log(a)));
}
