// Functions of one number: their ranges, and parabolas that stay close to them.
#pragma once

#include "model.h"
#include "native/elementary.h"

// In the order of KINDS in tape.py.
typedef enum {
    DENSE, SPARSE, PRODUCT, SQUARE, ATAN2, RELU, STEP, FLOOR, ROUND,
    TANH, SIGMOID, SOFTPLUS, ARCTAN, ERF, SIN, COS, EXP, LOG, POWER,
} Kind;

static inline interval softplus_at(double x) {
    if (isinf(x)) return x < 0 ? exactly(0) : (interval){DBL_MAX, INFINITY};
    interval tail = interval_log(interval_add(exactly(1), exp_at(-fabs(x))));
    return interval_add(exactly(greatest(x, 0)), tail);
}

// p is the exponent of POWER.
static interval function_range(Kind kind, interval p, interval x) {
    if (!is_defined(x)) return UNDEFINED;
    switch (kind) {
        case SQUARE: return interval_square(x);
        case RELU: return (interval){greatest(x.low, 0), greatest(x.high, 0)};
        case STEP: return (interval){x.low >= 0, x.high >= 0};
        case FLOOR: return (interval){floor(x.low), floor(x.high)};
        case ROUND: return (interval){rint(x.low), rint(x.high)};
        case TANH: return interval_tanh(x);
        case SIGMOID: return interval_sigmoid(x);
        case SOFTPLUS: return increasing(softplus_at, x);
        case ARCTAN: return interval_atan(x);
        case ERF: return interval_erf(x);
        case SIN: return interval_sin(x);
        case COS: return interval_cos(x);
        case EXP: return interval_exp(x);
        case LOG: return interval_log(x);
        case POWER: return interval_pow(x, p);
        default: return UNDEFINED;
    }
}

// Bounds on the magnitudes of the first three derivatives. NaN or ∞ where there are none.
typedef struct {
    double first, second, third;
} Derivatives;

// They are 1 − y², −2y(1 − y²) and −2(1 − y²)(1 − 3y²). The 2^−50 covers the cancellation.
static inline Derivatives tanh_derivatives(interval y) {
    y = interval_abs(y);
    double slope = 1 - y.low * y.low + 0x1p-50;
    double bend = greatest(fabs(1 - 3 * y.low * y.low), fabs(1 - 3 * y.high * y.high)) + 0x1p-50;
    return (Derivatives){slope, least(2 * y.high * slope, 0.77), least(2 * slope * bend, 2)};
}

// y is the range of a smooth function on x.
static Derivatives derivatives(Kind kind, interval p, interval x, interval y) {
    double near = interval_abs(x).low, far = magnitude(x), top = magnitude(y);
    switch (kind) {
        case TANH: return tanh_derivatives(y);
        case SIGMOID: {
            Derivatives d = tanh_derivatives(interval_sub(interval_scale(y, 2), exactly(1)));
            return (Derivatives){d.first / 4, d.second / 8, d.third / 16};
        }
        case SOFTPLUS: {
            double tail = exp_at(-near).high;
            return (Derivatives){1, least(tail, 0.25), least(tail, 0.097)};
        }
        case ARCTAN: {
            double d = 1 / (1 + near * near);
            return (Derivatives){d, least(2 * far * d * d, 0.65), least(6 * d * d, 2)};
        }
        case ERF: {
            double d = 2 * bell_at(near).high;
            return (Derivatives){d, least(2 * far * d, 0.97), least((4 * far * far + 2) * d, 2.26)};
        }
        case SIN:
        case COS: {
            double low = interval_abs(y).low, other = sqrt(1 - low * low + 0x1p-50);
            return (Derivatives){other, top, other};
        }
        case EXP: return (Derivatives){top, top, top};
        case LOG: return (Derivatives){1 / near, 1 / near / near, 2 / near / near / near};
        default: {
            double bounds[3], factor = 1;
            for (int k = 0; k < 3; k++) {
                factor *= magnitude(p);
                p = interval_sub(p, exactly(1));
                bounds[k] = factor * magnitude(interval_pow(x, p));
            }
            return (Derivatives){bounds[0], bounds[1], bounds[2]};
        }
    }
}

// With s = (x − center) / radius, the function is within `error` of a0 + a1·s + a2·s² on x's range.
typedef struct {
    double center, radius, a0, a1, a2, error;
} Parabola;

static inline Parabola parabola_on(interval x) {
    double center = midpoint(x);
    return (Parabola){.center = center, .radius = radius_about(x, center), .error = INFINITY};
}

// Closer ends leave no room for rounded points between them.
static inline bool is_thin(const Parabola *q) {
    return !(q->radius > 0x1p-46 * fabs(q->center) + TINY && q->radius < HUGE_SIZE);
}

static inline double height(const Parabola *q, double s) { return q->a0 + (q->a1 + q->a2 * s) * s; }

// Sets the error from that at evenly spread points. `bend` bounds the difference's curvature.
static void measure_error(Parabola *q, Kind kind, interval p, interval x, double bend) {
    enum { PARTS = 8 };
    interval gap = {INFINITY, -INFINITY};
    double before = x.low, longest = 0, largest = fabs(q->a0) + fabs(q->a1) + fabs(q->a2);
    for (int j = 0; j <= PARTS; j++) {
        double at = j == PARTS ? x.high : least(x.low + (x.high - x.low) * j / PARTS, x.high);
        interval y = function_range(kind, p, exactly(at));
        gap = hull(gap, interval_sub(y, exactly(height(q, (at - q->center) / q->radius))));
        longest = greatest(longest, at - before);
        before = at;
    }
    double shift = midpoint(gap);
    double error = above(radius_about(gap, shift) + bend * longest * longest / 8 +
                         SLIP * (largest + fabs(shift)));
    if (error < q->error) q->a0 += shift, q->error = error;
}

// Interpolates at the Chebyshev points, s = 0 and about ±√3/2. There |s(s² − 3/4)| / 3! < 0.043,
// and an error in the three values grows by less than 2.
static Parabola smooth_parabola(Kind kind, interval p, interval x, interval y) {
    Parabola q = parabola_on(x);
    if (is_thin(&q)) return q;
    Derivatives d = derivatives(kind, p, x, y);
    if (!(d.third < INFINITY)) return q;
    double r = q.radius, node = 0.8660254, f[3], unsure = 0;
    for (int j = 0; j < 3; j++) {
        interval value = function_range(kind, p, exactly(q.center + (j - 1) * node * r));
        f[j] = midpoint(value);
        unsure = greatest(unsure, value.high - value.low);
    }
    unsure += 8 * ROUNDOFF * (d.first * (fabs(q.center) + r) + 4 * magnitude(y));
    q.a0 = f[1], q.a1 = (f[2] - f[0]) / (2 * node), q.a2 = (f[2] + f[0] - 2 * f[1]) / (2 * node * node);
    q.error = above(0.043 * d.third * r * r * r + 2 * unsure);
    double bend = d.second + 2 * fabs(q.a2) / r / r;
    if (q.error > bend * r * r / 32 && q.error > 0.01 * fabs(q.a1))
        measure_error(&q, kind, p, x, bend);
    return q;
}

// Most neurons have short ranges. There, one value gives the Taylor series of tanh, in which s³ is
// within 1/4 of 3s/4. The fourth derivative is at most 4.1, and at most 8 times the first, which
// changes by a factor of less than 1.3. The error is ∞ for other functions and ranges.
static Parabola short_tanh_parabola(Kind kind, interval x) {
    if ((kind != TANH && kind != SIGMOID) || !(magnitude(x) < 8)) return (Parabola){.error = INFINITY};
    Parabola q = parabola_on(x);
    double scale = kind == TANH ? 1 : 0.5, r = scale * q.radius;
    if (is_thin(&q) || r > 0.125) return q;
    interval value = tanh_at(scale * q.center);
    double y = value.low, slope = 1 - y * y, cubic = slope * (y * y - 1.0 / 3) * r * r * r;
    double fourth = least(4.1, 10.4 * (slope + SLIP)) / 24 * r * r * r * r;
    q.a0 = 1 - scale + scale * y;
    q.a1 = scale * (slope * r + 0.75 * cubic), q.a2 = -scale * y * slope * r * r;
    q.error = above(scale * (fabs(cubic) / 4 + fourth) + 2 * (value.high - value.low) + SLIP * r +
                    (1 - scale) * 4 * ROUNDOFF);
    return q;
}

// For x on both sides of 0: the chord's slope, or if `curved` about the Chebyshev series.
static Parabola relu_parabola(interval x, bool curved) {
    Parabola q = parabola_on(x);
    if (is_thin(&q)) return q;
    double kink = -q.center / q.radius, t = kink * kink, room = greatest(1 - t, 0);
    double a1 = curved ? 0.5 - 0.6366 * kink * (1 - t / 6 - 0.048 * t * t) : (1 - kink) / 2;
    double a2 = curved ? 0.47 * room * sqrt(room) : 0;
    // The difference is concave on each side of the kink, so its extremes are among these points.
    double points[5] = {-1, kink, 1, -1, 1};
    if (a2 > 0) {
        points[3] = least(greatest(-a1 / (2 * a2), -1), kink);
        points[4] = greatest(least((1 - a1) / (2 * a2), 1), kink);
    }
    interval gap = {INFINITY, -INFINITY};
    for (int j = 0; j < 5; j++) {
        double s = points[j];
        gap = hull(gap, exactly(greatest(s - kink, 0) - (a1 + a2 * s) * s));
    }
    q.a0 = midpoint(gap) * q.radius, q.a1 = a1 * q.radius, q.a2 = a2 * q.radius;
    q.error = above(((gap.high - gap.low) / 2 + SLIP) * q.radius);
    return q;
}

// For x on both sides of 0. The slope costs no error, and lets a switch hold a run near it.
static Parabola step_parabola(interval x) {
    Parabola q = {.radius = magnitude(x), .a0 = 0.5, .a1 = 1, .error = 0.5};
    if (is_thin(&q)) q.error = INFINITY;
    return q;
}

// About what would be lost by applying the parabola to x.
static inline double parabola_loss(const Symbols *s, const Parabola *q, const Model *x) {
    bool kept;
    return q->error + fabs(q->a2) / q->radius / q->radius * curvature_loss(s, x, &kept);
}

// Sets y, unmeasured, to the function of x. Its rest is `slope` times x's, plus what is returned.
static double apply_parabola(const Symbols *s, Model *y, const Parabola *q, const Model *x,
                             double *slope) {
    double at = (x->c[0] - q->center) / q->radius, reach = fabs(at) + extent(x) / q->radius;
    double own = q->error + SLIP * (fabs(q->a0) + (fabs(q->a1) + fabs(q->a2) * reach) * reach);
    *slope = (q->a1 + 2 * q->a2 * at) / q->radius;
    if (s->margin)
        own += (q->a2 != 0) * PROOF_EXCESS * q->error +
               4 * PROOF_SLIP * (fabs(q->a0) + fabs(*slope * q->center));
    set_zero(y);
    add_coefficients(y, *slope, x);
    y->c[0] = height(q, at);
    if (q->a2 != 0) own += add_curvature(s, y, q->a2 / q->radius / q->radius, x);
    return own;
}
