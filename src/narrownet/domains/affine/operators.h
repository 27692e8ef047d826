// What the compiled code knows of each operator of model/operators.py: enclosures of its value and
// of two derivatives, where its curvature changes sign, and a quick approximation.
#pragma once

#include "native/elementary.h"

// Those from SQUARE to TAN are smooth functions of one argument, but for ELU at 0.
// clang-format off
#define OPERATORS(X)                                                                           \
    X(IDENTITY, identity) X(RELU, relu) X(LEAKY_RELU, leaky_relu) X(FLOOR, floor)              \
    X(ROUND, round) X(SQUARE, square) X(TANH, tanh) X(SIGMOID, sigmoid) X(ARCTAN, arctan)      \
    X(GAUSSIAN, gaussian) X(SOFTPLUS, softplus) X(GELU, gelu) X(SWISH, swish) X(ELU, elu)      \
    X(SIN, sin) X(COS, cos) X(EXP, exp) X(ERF, erf) X(RECIPROCAL, reciprocal) X(SQRT, sqrt)    \
    X(LOG, log) X(POWER, power) X(TAN, tan) X(GATE, gate) X(PRODUCT, product) X(ATAN2, atan2)  \
    X(NORMALIZE, normalize)
// clang-format on

#define AS_CODE(code, name) code,
enum { OPERATORS(AS_CODE) };

// `parameter` holds the exact parameter, and has its sign.
typedef struct {
    int64_t code;
    interval parameter;
} Operator;

static inline bool is_smooth(const Operator *op) { return op->code >= SQUARE && op->code <= TAN; }

#define ROOT_HALF ((interval){0x1.6a09e667f3bccp-1, 0x1.6a09e667f3bcdp-1})

static inline interval plus(interval a, double b) { return interval_add(a, exactly(b)); }
static inline interval one_minus(interval a) { return plus(interval_neg(a), 1); }
static inline interval inverse(interval a) { return interval_div(exactly(1), a); }
static inline interval gaussian(interval x) {
    return interval_exp(interval_neg(interval_square(x)));
}

static inline interval positive_part(interval a) {
    return (interval){greatest(a.low, 0), greatest(a.high, 0)};
}

static inline interval negative_part(interval a) {
    return (interval){least(a.low, 0), least(a.high, 0)};
}

static inline interval softplus_at(double x) {
    interval rest = interval_log(plus(exp_at(-fabs(x)), 1));
    return clamped(plus(rest, greatest(x, 0)), 0, INFINITY);
}

// The standard normal distribution, and its density.
static inline interval normal_below(interval x) {
    return interval_scale(plus(interval_erf(interval_mul(x, ROOT_HALF)), 1), 0.5);
}

static inline interval normal_density(interval x) {
    interval scale = interval_mul(ROOT_HALF, INVERSE_ROOT_PI);
    return interval_mul(gaussian(interval_mul(x, ROOT_HALF)), scale);
}

// x from 0 on, and `left` below.
static inline interval joined_at_zero(interval x, interval left) {
    return x.low >= 0 ? x : x.high <= 0 ? left : hull(left, positive_part(x));
}

// x·sigmoid(p·x) goes to the far side of 0 by less than 0.2785 / |p|.
static inline interval swish_range(interval x, interval p) {
    interval y = interval_mul(x, interval_sigmoid(interval_mul(p, x)));
    if (p.low > 0) return clamped(y, -0.2785 / p.low, INFINITY);
    return p.high < 0 ? clamped(y, -INFINITY, -0.2785 / p.high) : y;
}

// The most of a / √(a² + s) for s ≥ 0 in `rest`.
static inline double normalized_most(double a, interval rest) {
    if (a == 0 || a == INFINITY) return a > 0;
    interval ratio = interval_div(rest, interval_square(exactly(a)));
    if (!is_defined(ratio)) return a > 0;
    interval size = inverse(interval_sqrt(plus(ratio, 1)));
    return a > 0 ? size.high : -size.low;
}

// The range of an operator. `z` is its second argument, if it has one.
static interval enclose(const Operator *op, interval x, interval z) {
    interval p = op->parameter;
    switch (op->code) {
    case IDENTITY: return x;
    case RELU: return positive_part(x);
    case LEAKY_RELU: return joined_at_zero(x, interval_mul(p, negative_part(x)));
    case FLOOR: return (interval){floor(x.low), floor(x.high)};
    case ROUND: return (interval){rint(x.low), rint(x.high)};
    case SQUARE: return interval_square(x);
    case TANH: return interval_tanh(x);
    case SIGMOID: return interval_sigmoid(x);
    case ARCTAN: return interval_atan(x);
    case GAUSSIAN: return clamped(gaussian(x), 0, 1);
    case SOFTPLUS: return increasing(softplus_at, x);
    case GELU: return clamped(interval_mul(x, normal_below(x)), -0.17, INFINITY);
    case SWISH: return swish_range(x, p);
    case ELU: return joined_at_zero(x, interval_mul(p, interval_expm1(negative_part(x))));
    case SIN: return interval_sin(x);
    case COS: return interval_cos(x);
    case EXP: return interval_exp(x);
    case ERF: return interval_erf(x);
    case RECIPROCAL: return inverse(x);
    case SQRT: return interval_sqrt(x);
    case LOG: return interval_log(x);
    case POWER: return interval_pow(x, p);
    case TAN: return interval_tan(x);
    case GATE: return x.low >= 0 ? z : x.high < 0 ? exactly(0) : hull(z, exactly(0));
    case PRODUCT: return interval_mul(x, z);
    case ATAN2: return interval_atan2(x, z);
    case NORMALIZE:
        if (contains(x, 0) && z.low <= 0) return UNDEFINED;
        z = positive_part(z);
        return (interval){-normalized_most(-x.low, z), normalized_most(x.high, z)};
    }
    return UNDEFINED;
}

// The derivative of a smooth operator on x, where its values lie in y. For ELU, that left of 0.
static interval enclose_slope(const Operator *op, interval x, interval y) {
    interval p = op->parameter;
    switch (op->code) {
    case SQUARE: return interval_scale(x, 2);
    case TANH: return one_minus(interval_square(y));
    case SIGMOID:
        // The first is tight on a wide range, and the second keeps its digits where y is tiny.
        if (y.high > 0x1p-10) return plus(interval_neg(interval_square(plus(y, -0.5))), 0.25);
        return interval_mul(y, one_minus(y));
    case ARCTAN: return inverse(plus(interval_square(x), 1));
    case GAUSSIAN: return interval_mul(interval_scale(x, -2), y);
    case SOFTPLUS: return interval_sigmoid(x);
    case GELU: return interval_add(normal_below(x), interval_mul(x, normal_density(x)));
    case SWISH: {
        interval logistic = interval_sigmoid(interval_mul(p, x));
        return interval_add(logistic, interval_mul(interval_mul(p, y), one_minus(logistic)));
    }
    case ELU: return x.high <= 0 ? interval_add(y, p) : UNDEFINED;
    case SIN: return interval_cos(x);
    case COS: return interval_neg(interval_sin(x));
    case EXP: return y;
    case ERF: return interval_mul(gaussian(x), interval_scale(INVERSE_ROOT_PI, 2));
    case RECIPROCAL: return interval_neg(interval_square(y));
    case SQRT: return interval_div(exactly(0.5), y);
    case LOG: return inverse(x);
    case POWER: return interval_mul(p, interval_pow(x, plus(p, -1)));
    case TAN: return plus(interval_square(y), 1);
    }
    return UNDEFINED;
}

// Its second derivative.
static interval enclose_curvature(const Operator *op, interval x, interval y) {
    interval p = op->parameter;
    switch (op->code) {
    case SQUARE: return exactly(2);
    case TANH: return interval_mul(interval_scale(y, -2), enclose_slope(op, x, y));
    case SIGMOID: return interval_mul(one_minus(interval_scale(y, 2)), enclose_slope(op, x, y));
    case ARCTAN:
        return interval_mul(interval_scale(x, -2), interval_square(enclose_slope(op, x, y)));
    case GAUSSIAN: return interval_mul(plus(interval_scale(interval_square(x), 4), -2), y);
    case SOFTPLUS: return enclose_slope(&(Operator){.code = SIGMOID}, x, interval_sigmoid(x));
    case GELU: return interval_mul(plus(interval_neg(interval_square(x)), 2), normal_density(x));
    case SWISH: {
        interval z = interval_mul(p, x), logistic = interval_sigmoid(z);
        interval bend = plus(interval_mul(z, one_minus(interval_scale(logistic, 2))), 2);
        interval slope = enclose_slope(&(Operator){.code = SIGMOID}, z, logistic);
        return interval_mul(interval_mul(p, slope), bend);
    }
    case ELU:
    case EXP: return enclose_slope(op, x, y);
    case SIN:
    case COS: return interval_neg(y);
    case ERF: return interval_mul(interval_scale(x, -2), enclose_slope(op, x, y));
    case RECIPROCAL: return interval_scale(interval_whole_power(y, 3), 2);
    case SQRT: return interval_scale(interval_whole_power(y, -3), -0.25);
    case LOG: return interval_neg(interval_whole_power(x, -2));
    case POWER: return interval_mul(interval_mul(p, plus(p, -1)), interval_pow(x, plus(p, -2)));
    case TAN: return interval_mul(interval_scale(y, 2), enclose_slope(op, x, y));
    }
    return UNDEFINED;
}

// The partial derivatives of atan2 or normalize. UNDEFINED where the function may jump.
static void enclose_partials(const Operator *op, interval x, interval z, interval partials[2]) {
    if (op->code == ATAN2) {
        bool jumps = z.low < 0 && x.low < 0 && x.high >= 0;
        interval scale = inverse(interval_add(interval_square(x), interval_square(z)));
        partials[0] = jumps ? UNDEFINED : interval_mul(z, scale);
        partials[1] = interval_neg(interval_mul(x, scale));
        return;
    }
    interval length = interval_sqrt(interval_add(interval_square(x), positive_part(z)));
    interval scale = interval_whole_power(length, -3);
    partials[0] = interval_mul(positive_part(z), scale);
    partials[1] = interval_mul(interval_scale(x, -0.5), scale);
    if (z.low < 0) partials[1] = hull(partials[1], exactly(0));
}

// A smooth operator is convex, or else concave, up to `end`, which errs by 2^−48 of itself at most.
typedef struct {
    double end;
    bool convex;
} Stretch;

// Convex between −turn and turn and concave outside, or the other way round.
static inline Stretch bell_stretch(double x, double turn, bool convex) {
    if (x > turn) return (Stretch){INFINITY, !convex};
    return x > -turn ? (Stretch){turn, convex} : (Stretch){-turn, !convex};
}

// The stretch whose end is the first at or after x.
static Stretch stretch_at(const Operator *op, double x) {
    double p = midpoint(op->parameter), zero = x <= 0 ? 0 : INFINITY;
    switch (op->code) {
    case TANH:
    case SIGMOID:
    case ARCTAN:
    case ERF: return (Stretch){zero, x <= 0};
    case GAUSSIAN: return bell_stretch(x, ROOT_HALF.low, false);
    case GELU: return bell_stretch(x, 2 * ROOT_HALF.low, true);
    case SWISH: return bell_stretch(x, 2.3993572805154677 / fabs(p), op->parameter.high > 0);
    case ELU: return (Stretch){zero, op->parameter.high > 0};
    case SIN:
    case COS: {
        double shift = op->code == COS ? 0.5 : 0, k = ceil(x / PI.low + shift);
        return (Stretch){(k - shift) * PI.low, ((int64_t)k & 1) == 0};
    }
    case TAN: {
        double k = ceil(x / HALF_PI.low);
        return (Stretch){k * HALF_PI.low, ((int64_t)k & 1) != 0};
    }
    case RECIPROCAL: return (Stretch){zero, x > 0};
    case SQRT:
    case LOG: return (Stretch){INFINITY, false};
    case POWER: {
        bool convex = op->parameter.low < 0 || op->parameter.high > 1;
        return (Stretch){zero, x > 0 ? convex : fmod(p, 2) == 0};
    }
    }
    return (Stretch){INFINITY, true};
}

// A value and its partial derivatives in plain floats. They steer searches, and prove nothing.
typedef struct {
    double value, slopes[2];
} Tangent;

static inline double logistic(double x) { return 1 / (1 + exp(-x)); }

static inline Tangent approximate(const Operator *op, double x, double z) {
    double p = op->parameter.high, y;
    switch (op->code) {
    case IDENTITY: return (Tangent){x, {1}};
    case RELU: return x < 0 ? (Tangent){0} : (Tangent){x, {1}};
    case LEAKY_RELU: return x < 0 ? (Tangent){p * x, {p}} : (Tangent){x, {1}};
    // A staircase is given the slope that it has in the large.
    case FLOOR: return (Tangent){floor(x), {1}};
    case ROUND: return (Tangent){rint(x), {1}};
    case SQUARE: return (Tangent){x * x, {2 * x}};
    case TANH: return y = tanh(x), (Tangent){y, {1 - y * y}};
    case SIGMOID: return y = logistic(x), (Tangent){y, {y * (1 - y)}};
    case ARCTAN: return (Tangent){atan(x), {1 / (1 + x * x)}};
    case GAUSSIAN: return y = exp(-x * x), (Tangent){y, {-2 * x * y}};
    case SOFTPLUS: return (Tangent){greatest(x, 0) + log1p(exp(-fabs(x))), {logistic(x)}};
    case GELU:
        y = erfc(-x * M_SQRT1_2) / 2;
        return (Tangent){x * y, {y + x * exp(-x * x / 2) * (M_SQRT1_2 * M_2_SQRTPI / 2)}};
    case SWISH: return y = logistic(p * x), (Tangent){x * y, {y + p * x * y * (1 - y)}};
    case ELU: return x < 0 ? (y = p * expm1(x), (Tangent){y, {y + p}}) : (Tangent){x, {1}};
    case SIN: return (Tangent){sin(x), {cos(x)}};
    case COS: return (Tangent){cos(x), {-sin(x)}};
    case EXP: return y = exp(x), (Tangent){y, {y}};
    case ERF: return (Tangent){erf(x), {M_2_SQRTPI * exp(-x * x)}};
    case RECIPROCAL: return y = x == 0 ? NAN : 1 / x, (Tangent){y, {-y * y}};
    case SQRT: return y = sqrt(x), (Tangent){y, {0.5 / y}};
    case LOG: return (Tangent){x > 0 ? log(x) : NAN, {1 / x}};
    case POWER:
        y = x == 0 && p < 0 ? NAN : pow(x, p);
        return (Tangent){y, {x != 0 ? p * y / x : p == 1}};
    case TAN: return y = tan(x), (Tangent){y, {1 + y * y}};
    case GATE: return x < 0 ? (Tangent){0} : (Tangent){x == x ? z : x, {0, 1}};
    case PRODUCT: return (Tangent){x * z, {z, x}};
    case ATAN2:
        y = x * x + z * z;
        return (Tangent){x == 0 && z == 0 ? NAN : atan2(x + 0.0, z), {z / y, -x / y}};
    case NORMALIZE:
        y = 1 / sqrt(x * x + greatest(z, 0));
        return (Tangent){x * y, {greatest(z, 0) * y * y * y, z < 0 ? 0 : -x * y * y * y / 2}};
    }
    return (Tangent){NAN};
}
