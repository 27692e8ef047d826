// Lines around an operator, on a box of its arguments x and z.
//
// Any slopes would be sound, since the error is then enclosed for those very slopes. The ones
// chosen here are the usual ones of affine arithmetic (Stolfi and de Figueiredo, Self-Validated
// Numerical Methods and Applications, 1997), so that a proof need not list them.
#pragma once

#include "graph.h"

// f(x, z) − slopes[0]·x − slopes[1]·z lies in `offset`.
typedef struct {
    double slopes[2];
    Interval offset;
} Band;

INLINE double width(Interval x) { return x.hi - x.lo; }
INLINE Band flat(Interval y) { return (Band){{0, 0}, y}; }

// Below, g(x) = f(x) − slope·x. This is its derivative of order 0 or 1.
static Interval sheared(const Neuron *f, double slope, Interval x, int order) {
    return sub(derivative(f->op, f->parameter, x, order), order ? point(slope) : scale(x, slope));
}

// Widen `found` to hold g wherever g′ is 0 in x, by the interval Newton method. Each exit is sound;
// `steps` and the tolerance only decide how tight it is.
static Interval with_turns(const Neuron *f, double slope, Interval x, Interval found, int *steps) {
    Interval rise = sheared(f, slope, x, 1), middle = point(midpoint(x));
    if (rise.lo > 0 || rise.hi < 0) return found;
    Interval value = sheared(f, slope, middle, 0);
    Interval turns = add(value, mul(rise, sub(x, middle)));
    found = hull(found, value);
    double tolerance = width(found) * 0x1p-32 + 1.5 * width(value);
    Interval bend = derivative(f->op, f->parameter, x, 2), next = x;
    if (bend.lo > 0 || bend.hi < 0) {
        // By Taylor's formula, g turns between `value` and the vertex of this parabola.
        Interval tilt = sheared(f, slope, middle, 1);
        Interval both = meet(turns, sub(value, divide(square(tilt), scale(bend, 2))));
        if (defined(both)) turns = both;
        next = sub(middle, divide(tilt, bend));
        if (next.lo > x.hi || next.hi < x.lo) return found;
        next = defined(next) ? meet(next, x) : x;
    }
    if (width(turns) <= tolerance || inside(turns, found)) return hull(found, turns);
    if (--*steps <= 0 || !(x.lo < middle.lo && middle.lo < x.hi))
        return hull(found, sheared(f, slope, x, 0));
    if (width(next) < 0.6 * width(x)) return with_turns(f, slope, next, found, steps);
    found = with_turns(f, slope, (Interval){x.lo, middle.lo}, found, steps);
    return with_turns(f, slope, (Interval){middle.lo, x.hi}, found, steps);
}

// The range of g on a bounded x, for a continuous operator whose only kink may be at 0.
static Interval offset_of(const Neuron *f, double slope, Interval x) {
    Interval found = hull(sheared(f, slope, point(x.lo), 0), sheared(f, slope, point(x.hi), 0));
    bool across = x.lo < 0 && x.hi > 0;
    int steps = 256;
    if (across) found = hull(found, sheared(f, slope, point(0), 0));
    if (f->op <= OP_LEAKY_RELU) return found;
    if (across) found = with_turns(f, slope, (Interval){x.lo, 0}, found, &steps);
    return with_turns(f, slope, (Interval){across ? 0 : x.lo, x.hi}, found, &steps);
}

// The mean value theorem about the middle of a bounded box, with the slopes that it has there.
static Band mean_value_band(const Neuron *f, Interval x, Interval z) {
    Interval sides[2] = {x, z}, middles[2] = {point(midpoint(x)), point(midpoint(z))};
    Band band = flat(image(f->op, f->parameter, middles[0], middles[1]));
    for (int k = 0; k < 1 + (f->op >= OP_GATE); k++) {
        Interval rise = f->op >= OP_GATE ? partial(f->op, x, z, !k, k)
                                         : derivative(f->op, f->parameter, x, 1);
        double slope = band.slopes[k] = midpoint(rise);
        Interval error = mul(plus(rise, -slope), sub(sides[k], middles[k]));
        band.offset = add(sub(band.offset, scale(middles[k], slope)), error);
    }
    return band;
}

// x·z − a·x − b·z = (x − b)(z − a) − a·b.
INLINE Band product_band(double a, double b, Interval x, Interval z) {
    return (Band){{a, b}, sub(mul(plus(x, -b), plus(z, -a)), scale(point(a), b))};
}

// An open gate gives z and a shut one 0, so its offset is that of either.
INLINE Band gate_band(double slope, Interval z) {
    return (Band){{0, slope}, hull(scale(z, -slope), mul(z, plus(point(1), -slope)))};
}

// x − floor(x) is in [0, 1], and x − round(x) in [−1/2, 1/2].
INLINE Band stair_band(int op) {
    return (Band){{1, 0}, op == OP_FLOOR ? (Interval){-1, 0} : (Interval){-0.5, 0.5}};
}

// The band of an operator whose range on the box is y. It is flat unless slopes make it clearly
// narrower. The limits here avoid ties, at which a search's rounding could decide otherwise.
static Band band_of(const Neuron *f, Interval x, Interval z, Interval y) {
    if (f->op == OP_IDENTITY || (f->op <= OP_ELU && x.lo >= 0)) return (Band){{1, 0}, {0, 0}};
    if (f->op == OP_GATE && x.lo >= 0) return (Band){{0, 1}, {0, 0}};
    if (f->op == OP_GATE) return x.hi >= 0 && bounded(z) ? gate_band(0.5, z) : flat(y);
    Band band;
    double a = midpoint(x);
    // A staircase's band holds that of any smaller box, so a search's margin cannot hurt it.
    if (f->op == OP_FLOOR || f->op == OP_ROUND)
        return bounded(x) && y.lo < y.hi ? stair_band(f->op) : flat(y);
    if (f->op == OP_LEAKY_RELU && x.hi <= 0)
        band = (Band){{f->parameter.lo, 0}, mul(x, plus(f->parameter, -f->parameter.lo))};
    else if (!bounded(x) || !bounded(z) || !bounded(y)) return flat(y);
    else if (width(x) == 0 && width(z) == 0) return flat(y);
    else if (f->op == OP_PRODUCT) band = product_band(midpoint(z), a, x, z);
    else if (f->op == OP_SQUARE)
        band = (Band){{2 * a, 0}, sub(square(plus(x, -a)), square(point(a)))};
    else if (f->op > OP_PRODUCT || width(x) <= 0x1p-26 * magnitude(x))
        band = mean_value_band(f, x, z);
    else if ((f->op == OP_SIN || f->op == OP_COS) && width(x) > 6.1) return flat(y);
    else {
        double left = midpoint(derivative(f->op, f->parameter, point(x.lo), 0));
        double right = midpoint(derivative(f->op, f->parameter, point(x.hi), 0));
        double chord = (right - left) / width(x);
        band = (Band){{chord, 0}, isfinite(chord) ? offset_of(f, chord, x) : ALL};
    }
    return bounded(band.offset) && width(band.offset) < 0.99999 * width(y) ? band : flat(y);
}

// A band of which one side is meant to be close: the lower one if `under`. As `share` goes from 0
// to 1, it goes from one usual line of the operator to the other. The box must be bounded.
static Band line_of(const Neuron *f, const Band *band, Interval x, Interval z, Interval y,
                    bool under, double share) {
    double rest = 1 - share;
    if (f->op <= OP_LEAKY_RELU && (f->op != OP_LEAKY_RELU || f->parameter.hi < 1)) {
        // Below, from the slope right of 0 to that left of it. Above, the chord.
        double slope = rest + share * f->parameter.hi;
        return under ? (Band){{slope, 0}, offset_of(f, slope, x)} : *band;
    }
    if (f->op == OP_PRODUCT) {
        // Between McCormick's two planes.
        double a = under ? rest * z.lo + share * z.hi : rest * z.hi + share * z.lo;
        return product_band(a, rest * x.lo + share * x.hi, x, z);
    }
    // The others go from a slanted line to a flat one. That of a gate is a chord of min(z, 0)
    // below, and of max(z, 0) above.
    Band slanted = f->op == OP_FLOOR || f->op == OP_ROUND ? stair_band(f->op) : *band;
    if (f->op == OP_GATE) {
        Interval side = under ? neg(z) : z;
        slanted = gate_band(side.lo >= 0 ? 1 : side.hi <= 0 ? 0 : side.hi / width(side), z);
    }
    Band mixed = flat(add(scale(slanted.offset, rest), mul(y, plus(point(1), -rest))));
    for (int k = 0; k < 2; k++) {
        Interval slope = scale(point(slanted.slopes[k]), rest);
        mixed.slopes[k] = slope.lo;
        mixed.offset = add(mixed.offset, mul(plus(slope, -slope.lo), k ? z : x));
    }
    return mixed;
}
