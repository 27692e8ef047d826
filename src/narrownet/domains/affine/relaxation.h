// Linear relaxations of the operators over a box of arguments.
//
// A *band* is a linear function with an error, as affine arithmetic needs it (Stolfi and de
// Figueiredo, Self-Validated Numerical Methods and Applications, 1997). Back-substitution bounds
// each side by a line of its own, which it may choose between two (Xu et al., Fast and Complete,
// 2021).
#pragma once

#include "native/lanes.h"
#include "operators.h"

// f(x, z) − slopes[0]·x − slopes[1]·z lies in `offset`. A slope of 0 asks nothing of its argument.
typedef struct {
    double slopes[2];
    interval offset;
} Band;

static inline double width(interval a) { return a.high - a.low; }
static inline double clip(double x, double low, double high) {
    return lesser(greater(x, low), high);
}

static inline Band flat(interval y) { return (Band){{0, 0}, y}; }

static inline interval off_line(interval y, double slope, interval x) {
    return interval_sub(y, interval_scale(x, slope));
}

// Roughly where the derivative equals `slope`, on a stretch where it is monotone.
static double touching_point(const Operator *op, interval x, double slope, double tolerance) {
    if (op->code == SIGMOID || op->code == TANH) {
        double scale = op->code == TANH ? 1 : 4, root = sqrt(greater(1 - scale * slope, 0));
        double t = log((1 + root) * (1 + root) / (scale * slope)) / (op->code == TANH ? 2 : 1);
        return clip(x.high <= 0 ? -t : t, x.low, x.high);
    }
    // An end itself may be a kink, or have no derivative.
    double a = x.low + width(x) * 0x1p-44, b = x.high - width(x) * 0x1p-44;
    double at_a = approximate(op, a, 0).slopes[0] - slope;
    double at_b = approximate(op, b, 0).slopes[0] - slope;
    if (!(at_a * at_b < 0)) return fabs(at_a) < fabs(at_b) ? a : b;
    double enough = tolerance * lesser(fabs(at_a), fabs(at_b)), t = a;
    for (int round = 0; round < 60; round++) {
        t = a + (b - a) * (round % 3 == 2 ? 0.5 : at_a / (at_a - at_b));
        double at_t = approximate(op, t, 0).slopes[0] - slope;
        if (!(fabs(at_t) > enough)) break;
        if ((at_t < 0) == (at_a < 0)) a = t, at_a = at_t;
        else b = t, at_b = at_t;
    }
    return clip(t, x.low, x.high);
}

// The range of f(x) − slope·x, given the values at both ends. On a convex stretch it is greatest at
// an end, and nowhere below a tangent; likewise on a concave one.
static interval range_off_line(const Operator *op, interval x, const interval ends[2], double slope,
                               double tolerance) {
    interval range =
        hull(off_line(ends[0], slope, exactly(x.low)), off_line(ends[1], slope, exactly(x.high)));
    double from = x.low, next = x.low - fabs(x.low) * 0x1p-40;
    for (;;) {
        Stretch stretch = stretch_at(op, next);
        double doubt = stretch.end < INFINITY ? fabs(stretch.end) * 0x1p-46 : 0;
        interval part = {from, lesser(stretch.end - doubt, x.high)};
        if (part.low < part.high && !(op->code == ELU && part.low >= 0)) {
            interval t = exactly(touching_point(op, part, slope, tolerance)), y = enclose(op, t, t);
            interval rise =
                interval_mul(plus(enclose_slope(op, t, y), -slope), interval_sub(part, t));
            interval tangent = interval_add(off_line(y, slope, t), rise);
            range = hull(range, exactly(stretch.convex ? tangent.low : tangent.high));
        }
        if (stretch.end - doubt >= x.high) return range;
        interval knot = {clip(stretch.end - doubt, x.low, x.high),
                         clip(stretch.end + doubt, x.low, x.high)};
        range = hull(range, off_line(enclose(op, knot, knot), slope, knot));
        from = knot.high, next = doubt ? stretch.end + doubt * 0x1p16 : NEAR_UNDERFLOW;
    }
}

// The band of the mean value theorem, given the partial derivatives all over the box.
static Band mean_value_band(const Operator *op, interval x, interval z,
                            const interval partials[2]) {
    interval centers[2] = {exactly(midpoint(x)), exactly(midpoint(z))}, sides[2] = {x, z};
    Band band = flat(enclose(op, centers[0], centers[1]));
    for (int k = 0; k < 2; k++) {
        if (!is_bounded(partials[k])) return flat(ENTIRE);
        double slope = band.slopes[k] = midpoint(partials[k]);
        interval rise = interval_mul(plus(partials[k], -slope), interval_sub(sides[k], centers[k]));
        band.offset = interval_add(off_line(band.offset, slope, centers[k]), rise);
    }
    return band;
}

static inline bool is_increasing(const Operator *op) {
    return op->code == TANH || op->code == SIGMOID || op->code == ARCTAN || op->code == SOFTPLUS ||
           op->code == EXP || op->code == ERF;
}

// The band along the chord.
static Band smooth_band(const Operator *op, interval x, interval *y, double tolerance) {
    bool narrow = width(x) <= 0x1p-26 * magnitude(x), quick = is_increasing(op) && !narrow;
    if (!quick) *y = enclose(op, x, x);
    if (!quick && !is_defined(*y)) return flat(*y);
    if (narrow) {
        if (x.low == x.high || !is_bounded(x)) return flat(*y);
        return mean_value_band(op, x, exactly(0), (interval[]){enclose_slope(op, x, *y), {0, 0}});
    }
    bool periodic = op->code == SIN || op->code == COS;
    if (periodic && (width(x) > 6.1 || magnitude(x) > MAX_ANGLE)) return flat(*y);
    interval ends[2] = {enclose(op, exactly(x.low), x), enclose(op, exactly(x.high), x)};
    if (quick) *y = (interval){ends[0].low, ends[1].high};
    if (!is_bounded(*y)) return flat(*y);
    if (op->code == GELU || op->code == SWISH) {
        interval closer = range_off_line(op, x, ends, 0, 0x1p-40);
        if (is_defined(closer)) *y = intersection(*y, closer);
    }
    double slope = (ends[1].low - ends[0].low) / width(x);
    if (!(fabs(slope) < INFINITY)) return flat(*y);
    return (Band){{slope, 0}, range_off_line(op, x, ends, slope, tolerance)};
}

// An interval widened by the error of a few operations on numbers of this size.
static inline interval padded(double low, double high, double size) {
    double error = size * (8 * ROUNDOFF) + NEAR_UNDERFLOW;
    return (interval){low - error, high + error};
}

static inline Band rectifier_band(interval x, interval leak) {
    double p = leak.low, doubt = width(leak) * -x.low;
    if (x.high <= 0) return (Band){{p, 0}, doubt == 0 ? exactly(0) : padded(-doubt, 0, doubt)};
    double slope = (x.high - p * x.low) / width(x);
    double left = (p - slope) * x.low, right = (1 - slope) * x.high;
    double low = lesser(lesser(left, right), 0), high = greater(greater(left, right), 0);
    return (Band){{slope, 0}, padded(low - doubt, high, fabs(left) + fabs(right) + doubt)};
}

static inline Band stair_band(const Operator *op) {
    return (Band){{1, 0}, op->code == FLOOR ? (interval){-1, 0} : (interval){-0.5, 0.5}};
}

// Return a band that holds an operator, and set `y` to its range: UNDEFINED if it may be undefined.
// The band of a curve may be wider than need be by a share `tolerance`.
static inline Band relax(const Operator *op, interval x, interval z, interval *y,
                         double tolerance) {
    Band band;
    if (op->code == IDENTITY || ((op->code <= LEAKY_RELU || op->code == ELU) && x.low >= 0))
        return *y = x, (Band){{1, 0}, {0, 0}};
    switch (op->code) {
    case RELU:
    case LEAKY_RELU:
        *y = op->code == RELU ? positive_part(x) : enclose(op, x, z);
        band = rectifier_band(x, op->code == RELU ? exactly(0) : op->parameter);
        break;
    case FLOOR:
    case ROUND:
        *y = enclose(op, x, z);
        band = stair_band(op);
        break;
    case GATE:
        *y = enclose(op, x, z);
        if (x.low >= 0) return (Band){{0, 1}, {0, 0}};
        // Undecided, it gives z/2 ± z/2. That is no wider than its range, and knows more.
        if (x.high >= 0 && is_bounded(z))
            return (Band){{0, 0.5}, around(0, mul_up(magnitude(z), 0.5))};
        return flat(*y);
    case SQUARE: {
        double a = midpoint(x), r = greater(x.high - a, a - x.low);
        *y = interval_square(x);
        band = (Band){{2 * a, 0}, padded(-a * a, r * r - a * a, a * a + r * r)};
        break;
    }
    case PRODUCT: {
        double a = midpoint(x), r = greater(x.high - a, a - x.low);
        double b = midpoint(z), s = greater(z.high - b, b - z.low);
        *y = interval_mul(x, z);
        band = (Band){{b, a}, padded(-a * b - r * s, -a * b + r * s, fabs(a * b) + r * s)};
        break;
    }
    case ATAN2:
    case NORMALIZE: {
        interval partials[2];
        *y = enclose(op, x, z);
        if (!is_defined(*y) || !is_bounded(x) || !is_bounded(z)) return flat(*y);
        enclose_partials(op, x, z, partials);
        band = mean_value_band(op, x, z, partials);
        break;
    }
    default: band = smooth_band(op, x, y, tolerance);
    }
    // The checker must decide alike, so this keeps off the tie that a saturated curve comes to.
    return width(band.offset) < 0.99999 * width(*y) && is_bounded(band.offset) ? band : flat(*y);
}

// The checker takes elementary functions from the C library, and allows them 2^−43 of their value.
// This is four times that, for an operator with values in y. An ELU subtracts from such a value.
static inline double checker_error(const Operator *op, interval y) {
    bool algebraic = op->code == SQUARE || op->code == RECIPROCAL || op->code == SQRT;
    if (algebraic || !(is_smooth(op) || op->code >= ATAN2)) return 0;
    double shift = op->code == ELU ? magnitude(op->parameter) : 0;
    // It places the dip of these two less exactly.
    double share = op->code == GELU || op->code == SWISH ? 0x1p-35 : 0x1p-41;
    return (magnitude(y) + shift) * share + NEAR_UNDERFLOW;
}

// An upper end of an operator's range, times `sign`, as a proof may rely on it. One of few digits
// is exact for the checker too, and so is a sign.
static inline double provable_end(const Operator *op, double end, double sign) {
    if ((float)end == end) return end;
    double moved = end + checker_error(op, exactly(sign * end));
    return end < 0 ? lesser(moved, 0) : moved;
}

// Widen a band by a share `margin`, and it and the range y by what the checker cannot tell.
static inline void leave_margin(const Operator *op, double margin, Band *band, interval *y) {
    if (width(band->offset) == 0) return;
    if ((op->code == FLOOR || op->code == ROUND) && is_bounded(*y)) {
        // The checker takes this very band, across a single jump too.
        *band = stair_band(op);
        return;
    }
    double pad = width(band->offset) * (margin / 2) + checker_error(op, *y);
    band->offset = (interval){band->offset.low - pad, band->offset.high + pad};
    *y = (interval){-provable_end(op, -y->low, -1), provable_end(op, y->high, 1)};
}

// slopes[0]·x + slopes[1]·z + constant. The constant may err by one rounding.
typedef struct {
    double slopes[2], constant;
} Line;

static inline double line_at(const Line *line, double x, double z) {
    return line->slopes[0] * x + line->slopes[1] * z + line->constant;
}

// Set two lines that both lie below an operator, or both above it. Arguments must be bounded.
static inline void bounding_lines(const Operator *op, const Band *band, interval x, interval z,
                                  interval y, bool below, Line lines[2]) {
    lines[0] =
        (Line){{band->slopes[0], band->slopes[1]}, below ? band->offset.low : band->offset.high};
    lines[1] = (Line){{0, 0}, below ? y.low : y.high};
    if (op->code == RELU) {
        if (below) lines[0] = (Line){{1, 0}, 0};
        else lines[1] = lines[0];
    } else if (op->code == LEAKY_RELU && op->parameter.high < 1) {
        // Any slope between the two pieces' is below both.
        if (below) lines[0] = (Line){{1, 0}, 0}, lines[1] = (Line){{op->parameter.high, 0}, 0};
        else lines[1] = lines[0];
    } else if (op->code == PRODUCT) {
        // McCormick's planes.
        double first = below ? z.low : z.high, second = below ? z.high : z.low;
        lines[0] = (Line){{first, x.low}, -first * x.low};
        lines[1] = (Line){{second, x.high}, -second * x.high};
    } else if (op->code == GATE) {
        // The hull of the two branches is bounded by chords of min(z, 0) and max(z, 0).
        interval side = below ? interval_neg(z) : z;
        Band chord = side.low >= 0 ? (Band){{1, 0}, {0, 0}} : rectifier_band(side, exactly(0));
        lines[0] = (Line){{0, chord.slopes[0]}, below ? -chord.offset.high : chord.offset.high};
    } else if (op->code == FLOOR || op->code == ROUND) {
        lines[0] = (Line){{1, 0}, (op->code == FLOOR ? -0.5 : 0) + (below ? -0.5 : 0.5)};
    }
}
