// The range of every operator of `model/operators.py` on intervals, and that of its derivatives.
//
// A result is UNDEFINED if the operator may be undefined on its arguments. A derivative of order k
// holds k! times every divided difference of that order, so it bounds the remainder of Taylor's
// formula. It is ALL where a kink or a jump leaves no such bound.
//
// Trusted: the C library's exp, log, log1p, pow, tanh, erf, erfc, sin, cos, tan, atan and atan2 err
// by less than 2^-44 of the result plus 2^-1000. That is 256 units in the last place or more.
#pragma once

#include "interval.h"

// In the order of `interval.NAMES`. Those from OP_GATE on take two arguments.
enum {
    OP_IDENTITY, OP_RELU, OP_LEAKY_RELU, OP_ELU, OP_FLOOR, OP_ROUND,
    OP_SQUARE, OP_RECIPROCAL, OP_SQRT, OP_POWER, OP_LOG, OP_SIN, OP_COS, OP_TAN,
    OP_EXP, OP_SIGMOID, OP_SOFTPLUS, OP_TANH, OP_ARCTAN, OP_GAUSSIAN, OP_ERF, OP_GELU, OP_SWISH,
    OP_GATE, OP_PRODUCT, OP_ATAN2, OP_NORMALIZE,
};

#define UNIT ((Interval){-1, 1})
#define POSITIVE ((Interval){0, INFINITY})
#define PI ((Interval){0x1.921fb54442d18p+1, 0x1.921fb54442d19p+1})

// Holds the true value of which the C library returned y.
static inline Interval widened(double y) {
    // The doubled margin covers the rounding of these three lines.
    double finite = isinf(y) ? copysign(DBL_MAX, y) : y;
    double margin = fabs(finite) * 0x1p-43 + 0x1p-999;
    return (Interval){finite - margin, finite + margin};
}

// The range of a rising function of the C library, whose value at `known` is `value`.
static inline Interval rising(double f(double), Interval x, double known, double value) {
    if (!defined(x)) return UNDEFINED;
    Interval y = widened(f(x.lo));
    if (x.hi != x.lo) y.hi = widened(f(x.hi)).hi;
    return meet(y, (Interval){x.lo >= known ? value : -INFINITY, x.hi <= known ? value : INFINITY});
}

static inline Interval plus(Interval x, double c) { return add(x, point(c)); }
static inline Interval exponential(Interval x) { return meet(rising(exp, x, 0, 1), POSITIVE); }
static inline Interval logistic(Interval x) {
    return divide(point(1), plus(exponential(neg(x)), 1));
}

// x to a whole power n >= 0, by squaring. It is monotone on either side of 0.
static Interval whole_power(Interval x, double n) {
    if (!defined(x)) return UNDEFINED;
    if (n == 0 || n == 1) return n ? x : point(1);
    if (fmod(n, 2) == 0) return whole_power(square(x), n / 2);
    if (x.lo >= 0 || x.hi <= 0) return mul(x, whole_power(x, n - 1));
    Interval lo = {x.lo, greater(x.lo, -DBL_MAX)}, hi = {lesser(x.hi, DBL_MAX), x.hi};
    return hull(mul(lo, whole_power(lo, n - 1)), mul(hi, whole_power(hi, n - 1)));
}

static Interval power(Interval x, Interval p) {
    if (!defined(x) || !bounded(p)) return UNDEFINED;
    if (p.lo == p.hi && p.lo == floor(p.lo))
        return whole_power(p.lo < 0 ? divide(point(1), x) : x, fabs(p.lo));
    if (x.lo < 0 || (x.lo == 0 && p.lo < 0)) return UNDEFINED;
    if (p.lo == p.hi && 2 * p.lo == floor(2 * p.lo)) return power(root(x), point(2 * p.lo));
    // It is monotone in each argument, so the corners give its range.
    Interval y = UNDEFINED;
    for (int k = 0; k < 4; k++) {
        double base = k & 1 ? x.hi : x.lo, value = pow(base, k & 2 ? p.hi : p.lo);
        Interval corner = base == 0 || base == 1 ? point(value) : widened(value);
        y = k ? hull(y, corner) : corner;
    }
    return meet(y, POSITIVE);
}

static Interval power_derivative(Interval x, Interval p, int order) {
    Interval y = power(x, p), factor = point(1);
    if (!order || !defined(y)) return y;
    for (int k = 0; k < order; k++) factor = mul(factor, plus(p, -k));
    y = power(x, plus(p, -order));
    return mul(factor, defined(y) ? y : ALL);
}

// The range of sin(x + quarters·π/2): its values at the ends, and any peak between them.
static Interval wave(Interval x, int quarters) {
    if (!bounded(x)) return UNIT;
    Interval y = UNDEFINED;
    for (int k = 0; k < 1 + (x.lo != x.hi); k++) {
        double end = k ? x.hi : x.lo, value = quarters & 1 ? cos(end) : sin(end);
        Interval at_end = end == 0 ? point(quarters & 1) : widened(value);
        y = k ? hull(y, at_end) : at_end;
    }
    if (x.lo != x.hi) {
        Interval turns = plus(divide(x, scale(PI, 2)), quarters & 1 ? 0 : -0.25);
        Interval opposite = plus(turns, 0.5);
        if (floor(turns.hi) >= turns.lo) y.hi = 1;
        if (floor(opposite.hi) >= opposite.lo) y.lo = -1;
    }
    return meet(quarters & 2 ? neg(y) : y, UNIT);
}

// A formula for a derivative. It holds on any interval, but is tight only on narrow ones.
static Interval formula(int op, Interval x, int order) {
    Interval s, t;
    switch (op) {
    case OP_SIGMOID:
        s = logistic(x);
        if (!order) return s;
        t = mul(s, logistic(neg(x)));
        return order == 1 ? t : mul(t, plus(order == 2 ? scale(s, -2) : scale(t, -6), 1));
    case OP_SOFTPLUS:
        if (order) return formula(OP_SIGMOID, x, order - 1);
        t = rising(log1p, exponential(x.lo > 0 ? neg(x) : x), 0, 0);
        return x.lo > 0 ? add(x, t) : t;
    case OP_TANH:
        s = meet(rising(tanh, x, 0, 0), UNIT);
        if (!order) return s;
        t = plus(neg(square(s)), 1);
        return order == 1 ? t : mul(t, order == 2 ? scale(s, -2) : plus(scale(t, -6), 4));
    case OP_ARCTAN:
        if (!order) return rising(atan, x, 0, 0);
        t = divide(point(1), plus(square(x), 1));
        return order == 1 ? t : mul(square(t), order == 2 ? scale(x, -2) : plus(scale(t, -8), 6));
    case OP_GAUSSIAN:
        s = square(x), t = exponential(neg(s));
        if (order < 2) return order ? mul(t, scale(x, -2)) : t;
        return mul(t, order == 2 ? plus(scale(s, 4), -2) : mul(x, plus(scale(s, -8), 12)));
    case OP_ERF:
        if (!order) return meet(rising(erf, x, 0, 0), UNIT);
        return divide(scale(formula(OP_GAUSSIAN, x, order - 1), 2), root(PI));
    case OP_GELU:
        if (order < 2) {
            t = divide(neg(x), root(point(2)));
            s = scale(meet(hull(widened(erfc(t.lo)), widened(erfc(t.hi))), between(0, 2)), 0.5);
            if (magnitude(x) == 0) s = point(0.5);
            if (!order) return mul(x, s);
        }
        t = divide(exponential(scale(square(x), -0.5)), root(scale(PI, 2)));
        if (order == 1) return add(s, mul(x, t));
        return mul(t, order == 2 ? plus(neg(square(x)), 2) : mul(x, plus(square(x), -4)));
    case OP_SWISH:  // with the parameter 1
        s = mul(x, formula(OP_SIGMOID, x, order));
        return order ? add(s, scale(formula(OP_SIGMOID, x, order - 1), order)) : s;
    }
    return UNDEFINED;
}

// Derivative k turns only within 2^-40 of the points in row k and of their negatives. A 0 that
// merely fills up a row does no harm.
static const double TURNS[][4][2] = {
    [OP_SIGMOID] = {{0}, {0}, {1.3169578969248166}, {2.2924316695611777}},
    [OP_SOFTPLUS] = {{0}, {0}, {0}, {1.3169578969248166}},
    [OP_TANH] = {{0}, {0}, {0.6584789484624083}, {1.1462158347805889}},
    [OP_ARCTAN] = {{0}, {0}, {0.5773502691896257}, {1}},
    [OP_GAUSSIAN] = {{0}, {0.7071067811865476}, {1.224744871391589},
                     {0.5246476232752904, 1.6506801238857844}},
    [OP_ERF] = {{0}, {0}, {0.7071067811865476}, {1.224744871391589}},
    [OP_GELU] = {{0.7517915246935645}, {1.4142135623730951}, {2},
                 {0.7922869913932613, 2.5243377989621387}},
    [OP_SWISH] = {{1.2784645427610738}, {2.3993572805154677}, {3.435840993535111},
                  {1.0319582417807491, 4.429235100557228}},
};

// The hull of the formula at both ends, and around every turn between them.
static Interval by_monotone_pieces(int op, Interval x, int order) {
    bool rises = !order && op != OP_GAUSSIAN && op != OP_GELU && op != OP_SWISH;
    if (x.lo == x.hi || (rises && op != OP_SOFTPLUS)) return formula(op, x, order);
    Interval y = hull(formula(op, between(x.lo, greater(x.lo, -DBL_MAX)), order),
                      formula(op, between(lesser(x.hi, DBL_MAX), x.hi), order));
    for (int k = 0; k < 4 && !rises; k++) {
        double turn = TURNS[op][order][k / 2] * (k & 1 ? -1 : 1), slack = turn ? 0x1p-39 : 0;
        Interval near = meet(x, between(turn - slack, turn + slack));
        if (defined(near) && (turn || !(k & 1))) y = hull(y, formula(op, near, order));
    }
    return y;
}

// x from 0 on, and below 0 either p·x or, for an ELU, p·(exp(x) − 1).
static Interval rectifier(bool elu, Interval p, Interval x, int order) {
    Interval left = {x.lo, lesser(x.hi, 0)}, right = {greater(x.lo, 0), x.hi};
    if (order) right = point(order == 1);
    if (x.lo >= 0 && x.hi > 0) return right;
    if (elu) left = plus(exponential(left), order ? 0 : -1);
    left = mul(p, elu || !order ? left : point(order == 1));
    if (x.lo < 0 && x.hi <= 0) return left;
    // The single point 0 counts as both sides, since it may be the centre of an expansion.
    int smoothness = 1 + (elu && p.lo == 1 && p.hi == 1);
    return order <= smoothness ? hull(left, right) : ALL;
}

// The range of a derivative, of order 0 to 3, of an operator of one argument with the parameter p.
static Interval derivative(int op, Interval p, Interval x, int order) {
    if (!defined(x) || !bounded(p) || order < 0 || order > 3) return UNDEFINED;
    Interval y, t;
    switch (op) {
    case OP_IDENTITY: return order ? point(order == 1) : x;
    case OP_RELU: return rectifier(false, point(0), x, order);
    case OP_LEAKY_RELU:
    case OP_ELU: return rectifier(op == OP_ELU, p, x, order);
    case OP_FLOOR:
    case OP_ROUND:
        y = op == OP_FLOOR ? between(floor(x.lo), floor(x.hi)) : between(rint(x.lo), rint(x.hi));
        return !order ? y : y.lo == y.hi ? point(0) : ALL;
    case OP_SQUARE:
        return !order ? square(x) : order == 1 ? scale(x, 2) : point(order == 2 ? 2 : 0);
    case OP_RECIPROCAL: return power_derivative(x, point(-1), order);
    case OP_SQRT: return order ? power_derivative(x, point(0.5), order) : root(x);
    case OP_POWER: return power_derivative(x, p, order);
    case OP_LOG:
        if (x.lo <= 0) return UNDEFINED;
        return order ? power_derivative(x, point(-1), order - 1) : rising(log, x, 1, 0);
    case OP_EXP: return exponential(x);
    case OP_SIN:
    case OP_COS: return wave(x, order + (op == OP_COS));
    case OP_TAN:
        if (holds(wave(x, 1), 0)) return UNDEFINED;
        y = holds(x, 0) ? rising(tan, x, 0, 0) : hull(widened(tan(x.lo)), widened(tan(x.hi)));
        t = plus(square(y), 1);
        if (order < 2) return order ? t : y;
        return order == 2 ? scale(add(y, whole_power(y, 3)), 2) : mul(t, plus(scale(t, 6), -4));
    case OP_SWISH:
        // With g for the parameter 1, it is g(p·x) / p; for p = 0 it is x / 2.
        if (!order && holds(p, 0)) return mul(x, logistic(mul(p, x)));
        y = by_monotone_pieces(op, mul(p, x), order);
        return order ? mul(y, whole_power(p, order - 1)) : meet(divide(y, p), hull(x, point(0)));
    }
    return OP_SIGMOID <= op && op <= OP_GELU ? by_monotone_pieces(op, x, order) : UNDEFINED;
}

// The angle of the point (b, a). It jumps from −π to π where a reaches 0 and b is negative.
static Interval angle(Interval a, Interval b, int i, int j) {
    if (holds(a, 0) && holds(b, 0)) return UNDEFINED;
    if (b.lo < 0 && a.lo < 0 && a.hi >= 0) return i + j ? ALL : hull(neg(PI), PI);
    Interval y = UNDEFINED, length = add(square(a), square(b));
    for (int k = 0; k < 4 && !(i + j); k++) {
        double up = (k & 1 ? a.hi : a.lo) + 0.0, along = k & 2 ? b.hi : b.lo;
        Interval corner = up == 0 && along > 0 ? point(0) : widened(atan2(up, along));
        y = k ? hull(y, corner) : corner;
    }
    if (i + j == 1) y = divide(i ? b : neg(a), length);
    if (i + j == 2)
        y = divide(i == 1 ? sub(square(a), square(b)) : scale(mul(a, b), j - i), square(length));
    return defined(y) ? y : ALL;
}

// a / √(a² + max(b, 0)).
static Interval normalized(Interval a, Interval b, int i, int j) {
    if (holds(a, 0) && b.lo <= 0) return UNDEFINED;
    Interval s = derivative(OP_RELU, point(0), b, 0), y = UNDEFINED;
    // It is monotone in each argument, so the corners give its range.
    for (int k = 0; k < 4 && !(i + j); k++) {
        Interval u = point(k & 1 ? a.hi : a.lo), rest = point(k & 2 ? s.hi : s.lo);
        Interval corner = divide(u, root(add(square(u), rest)));
        if (rest.hi == 0) corner = point(copysign(1, u.lo));
        corner = defined(corner) ? meet(corner, UNIT) : UNIT;
        y = k ? hull(y, corner) : corner;
    }
    if (!(i + j)) return y;
    if (i + j == 2 && !bounded(derivative(OP_RELU, point(0), b, 2))) return ALL;
    if (i + j == 1) y = i ? s : scale(a, -0.5);
    else if (i == 1) y = sub(square(a), scale(s, 0.5));
    else y = i ? scale(mul(a, s), -3) : scale(a, 0.75);
    if (j) y = mul(y, derivative(OP_RELU, point(0), b, 1));
    y = mul(y, power(add(square(a), s), point(-0.5 - i - j)));
    return defined(y) ? y : ALL;
}

// The range of an operator of two arguments, differentiated i times in a and j times in b.
static Interval partial(int op, Interval a, Interval b, int i, int j) {
    if (!defined(a) || !defined(b) || i < 0 || j < 0 || i + j > 2) return UNDEFINED;
    Interval second = j ? point(j == 1) : b;
    switch (op) {
    case OP_GATE:
        if (a.hi < 0) return point(0);
        return a.lo >= 0 ? (i ? point(0) : second) : i ? ALL : hull(second, point(0));
    case OP_PRODUCT: return mul(i ? point(i == 1) : a, second);
    case OP_ATAN2: return angle(a, b, i, j);
    case OP_NORMALIZE: return normalized(a, b, i, j);
    }
    return UNDEFINED;
}

// The range of any operator. One of a single argument ignores b.
static inline Interval image(int op, Interval p, Interval a, Interval b) {
    return op >= OP_GATE ? partial(op, a, b, 0, 0) : derivative(op, p, a, 0);
}
