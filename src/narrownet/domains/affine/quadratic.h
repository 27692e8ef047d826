// Lower bounds on quadratics over the cube [−1, 1]^n, for n up to LANES.
//
// A first-order bound loses the square of a box's width, and a Lyapunov condition has little more
// than that to spare. Here the quadratic part is kept. It is made convex at a price, as in αBB
// (Adjiman et al., A global optimization method, αBB, 1998), and then bounded by a tangent plane.
#pragma once

#include "multipliers.h"

// The form ε·rows·ε, which counts as 0 unless `used`. It is added to a plane of LANES slopes.
typedef struct {
    Lanes rows[LANES];
    bool used;
    // For a proof: the coordinates in the order in which `convexify` took them, and their pivots.
    int order[LANES];
    double pivots[LANES];
} Quadratic;

INLINE double lanes_sum(Lanes a) { return block_sum(((Block *)&a)[0] + ((Block *)&a)[1]); }

// Add weight·(a·ε)(b·ε).
INLINE void add_product(Quadratic *q, int n, double weight, const Lanes *a, const Lanes *b) {
    if (!q->used) memset(q->rows, 0, n * sizeof(Lanes));
    q->used = true;
    Lanes half_a = *a * (weight / 2), half_b = *b * (weight / 2);
    for (int i = 0; i < n; i++) q->rows[i] += (*a)[i] * half_b + (*b)[i] * half_a;
}

// Replace a quadratic by a sum of squares, and return the most by which that is higher. Prices
// says how much of it is due to each coordinate. This is Cholesky's method, with pivots raised
// where they would spoil the rest; whatever it finds, the remainder is bounded entry by entry.
// No pivot is below `smallest`.
static double convexify(Quadratic *q, int n, double smallest, double *prices) {
    Lanes rest[LANES], squares[LANES], open = {0}, diagonal = {0};
    for (int i = 0; i < n; i++)
        rest[i] = q->rows[i], squares[i] = (Lanes){0}, open[i] = 1, diagonal[i] = rest[i][i];
    for (int round = 0; round < n; round++) {
        int k = -1;
        for (int i = 0; i < n; i++)
            k = open[i] != 0 && (k < 0 || diagonal[i] > diagonal[k]) ? i : k;
        open[k] = 0;
        Lanes column = rest[k] * open;
        double needed = 0;
        for (int i = 0; i < n; i++)
            needed = greater(column[i] * column[i] / greater(diagonal[i], TINY), needed);
        double pivot = greater(diagonal[k], lesser(needed, lanes_sum(absolute(column))));
        q->order[round] = k, q->pivots[round] = pivot = greater(smallest, pivot);
        if (!(pivot > TINY)) continue;
        column[k] = pivot, column *= 1 / sqrt(pivot);
        for (int i = 0; i < n; i++) rest[i] -= column[i] * column, squares[i] += column[i] * column;
        diagonal -= column * column;
    }
    double price = 0, size = 0;
    for (int i = 0; i < n; i++) {
        Lanes gap = q->rows[i] - squares[i];
        size += lanes_sum(absolute(gap)) + n * squares[i][i];
        price += prices[i] = lanes_sum(absolute(gap)) - greater(gap[i], 0);
        q->rows[i] = squares[i];
    }
    // This also covers that the rounded squares are not quite convex, and the rounding of a
    // tangent.
    return price + size * (256 * ROUNDOFF) + TINY;
}

INLINE Lanes times_point(const Quadratic *q, int n, const Lanes *point) {
    Lanes sum = {0};
    for (int i = 0; q->used && i < n; i++) sum += (*point)[i] * q->rows[i];
    return sum;
}

// Set `tangent` to a plane below plane + q, for a convex q, that touches it at a point of the cube.
static inline void tangent_at(const Plane *plane, const Quadratic *q, int n, const Lanes *point,
                              Plane *tangent) {
    Lanes half = times_point(q, n, point), slopes = *(Lanes *)plane->slopes;
    double size = fabs(plane->constant) + lanes_sum(absolute(slopes));
    *(Lanes *)tangent->slopes = slopes + 2 * half;
    tangent->constant = plane->constant - lanes_sum(half * *point) - size * (8 * ROUNDOFF);
}

// Move a point toward the least of slopes·ε + q on the cube, by coordinate descent.
static void descend_quadratic(const Lanes *slopes, const Quadratic *q, int n, Lanes *point,
                              int sweeps) {
    Lanes half = *slopes / 2 + times_point(q, n, point), steps = {0};
    for (int i = 0; i < n; i++) steps[i] = 1 / greater(q->rows[i][i], TINY);
    for (double moved = 1; sweeps-- && moved > 0x1p-8;) {
        moved = 0;
        for (int i = 0; i < n; i++) {
            double next = clip((*point)[i] - half[i] * steps[i], -1, 1),
                   change = next - (*point)[i];
            half += change * q->rows[i], (*point)[i] = next, moved += fabs(change);
        }
    }
}

// Coordinate descent crawls along a flat valley, and a tangent plane needs the very bottom. So go
// on by conjugate gradients in the coordinates that are off the cube's sides, for as long as the
// value is positive and the tangent does not show it.
static void polish(const Plane *plane, const Quadratic *q, int n, Lanes *point) {
    Lanes slopes = *(Lanes *)plane->slopes, direction = {0};
    double last = INFINITY;
    for (int round = 0; round < 4 * n; round++) {
        Lanes half = times_point(q, n, point), gradient = slopes + 2 * half;
        double bent = lanes_sum(half * *point);
        if (!(plane->constant + lanes_sum(slopes * *point) + bent > 0)) return;
        if (plane->constant - bent - lanes_sum(absolute(gradient)) > 0) return;
        Mask held = (absolute(*point) == 1) & (gradient * *point <= 0);
        gradient = choose(held, spread(0), gradient);
        double size = lanes_sum(gradient * gradient);
        direction = choose(held, spread(0), size / last * direction - gradient);
        double curvature = lanes_sum(direction * times_point(q, n, &direction));
        double step = -lanes_sum(gradient * direction) / (2 * greater(curvature, TINY));
        if (!(step > 0)) return;
        int side = -1;
        for (int i = 0; i < n; i++) {
            double room = (copysign(1, direction[i]) - (*point)[i]) / direction[i];
            if (room < step) step = room, side = i;
        }
        *point = maximum(minimum(*point + step * direction, spread(1)), spread(-1));
        if (side >= 0) (*point)[side] = copysign(1, direction[side]);
        last = side < 0 ? size : INFINITY;
    }
}

// Seek factors for which the least of Σ factors[r]·(planes[r] + curves[r]) is positive, and the
// point where it is taken. A row that is positive there gets more weight, in steps that halve at
// each turn.
static void balance(Plane *const *planes, Quadratic *const *curves, double *factors, int count,
                    int n, Lanes *point) {
    double steps[count], trial[count], best = -INFINITY, scales[count];
    Lanes at = {0};
    for (int r = 0; r < count; r++) {
        double size = lanes_sum(absolute(*(Lanes *)planes[r]->slopes)) + TINY;
        for (int i = 0; curves[r]->used && i < n; i++) size += curves[r]->rows[i][i];
        factors[r] = trial[r] = 1 / size, scales[r] = size, steps[r] = 0;
    }
    *point = at;
    for (int round = 0; round < 7; round++) {
        Quadratic sum;
        Lanes slopes = {0};
        sum.used = true, memset(sum.rows, 0, n * sizeof(Lanes));
        for (int r = 0; r < count; r++) {
            slopes += trial[r] * *(Lanes *)planes[r]->slopes;
            for (int i = 0; curves[r]->used && i < n; i++)
                sum.rows[i] += trial[r] * curves[r]->rows[i];
        }
        descend_quadratic(&slopes, &sum, n, &at, 4);
        double values[count], total = 0, weight = 0, highest = -INFINITY;
        for (int r = 0; r < count; r++) {
            Lanes rise = *(Lanes *)planes[r]->slopes + times_point(curves[r], n, &at);
            values[r] = planes[r]->constant + lanes_sum(rise * at);
            total += trial[r] * values[r], weight += trial[r] * scales[r];
            highest = greater(values[r], highest);
        }
        double mean = total / weight;
        if (mean > best) best = mean, *point = at, memcpy(factors, trial, sizeof trial);
        if (mean > 0x1p-6 || (highest < 0 && round > 0)) return;
        for (int r = 0; r < count; r++) {
            double sign = values[r] > mean * scales[r] ? 1 : -1;
            steps[r] =
                sign * (steps[r] == 0 ? 1 : fabs(steps[r]) * (steps[r] * sign > 0 ? 0.8 : 0.4));
            trial[r] *= steps[r] > 0 ? 1 + steps[r] : 1 / (1 - steps[r]);
        }
    }
}
