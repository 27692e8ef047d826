// Falsification: looks for a point of a box at which a margin is low. It proves nothing.
//
// Points are drawn at random, and each then descends by projected steps along the signs of its
// gradient (Madry et al., 2018). A step that fails is taken again, shorter and with the failed
// point's signs mixed in, so that on a ridge the coordinates on which both sides agree go on.
// A point that has no gradient, or cannot follow it, is changed at random instead (hill climbing).
#pragma once

#include <string.h>

#include "native/lanes.h"
#include "native/random.h"

#define MOMENTUM 0.6
#define SHORTENING 0.5
#define FIRST_STRIDE 0.5

// As `_Descent` in descent.py. A point has `starts` coordinates, and then `noise` disturbances for
// each step of a run. Arrays of points are indexed (coordinate, point).
typedef struct {
    int64_t count, size, starts, noise;
    const double *sides;    // low and high, for each coordinate
    double *points;         // to be scored next
    double *best, *drift;   // where each point did best, and the mean of its gradients' signs
    double *least, *stride; // each point's best margin, and its step as a share of the sides
    uint64_t random;
    int64_t rounds; // of margins that were heard
} Descent;

INLINE double side_width(const Descent *d, int64_t i) {
    return d->sides[2 * i + 1] - d->sides[2 * i];
}

INLINE double within(const Descent *d, int64_t i, double x) {
    return lesser(greater(x, d->sides[2 * i]), d->sides[2 * i + 1]);
}

INLINE double at_share(const Descent *d, int64_t i, double share) {
    share = lesser(greater(share, 0), 1);
    return within(d, i, d->sides[2 * i] * (1 - share) + d->sides[2 * i + 1] * share);
}

// Draws the points from `first` on. Optima like the sides of the box, so a coordinate is drawn from
// a span around its range and then clipped. Of every eight points, the first is a corner that keeps
// its disturbances from step to step, and the third is inside.
static void draw(Descent *d, int64_t first) {
    static const double spans[8] = {0x1p60, 2, 1, 2, 4, 2, 2, 2};
    EACH(i, d->size) {
        double *row = d->points + i * d->count;
        for (int64_t k = first; k < d->count; k++) {
            bool held = k % 8 == 0 && d->noise && i >= d->starts + d->noise;
            double share = 0.5 + (uniform(&d->random) - 0.5) * spans[k % 8];
            row[k] = held ? within(d, i, row[k - d->noise * d->count]) : at_share(d, i, share);
        }
    }
}

// Moves one coordinate of point k's start, by anything from a little to all the way. Or switches a
// disturbance to its other end for a stretch of steps, as the worst ones tend to do.
static void perturb(Descent *d, int64_t k) {
    double *point = d->points + k;
    uint64_t *random = &d->random;
    if (d->size > d->starts && (!d->starts || uniform(random) < 0.75)) {
        int64_t steps = (d->size - d->starts) / d->noise, length = pow(steps + 1, uniform(random));
        int64_t end = 1 + uniform(random) * (steps + length - 1);
        int64_t i = d->starts + (int64_t)(uniform(random) * d->noise);
        i += (end > length ? end - length : 0) * d->noise;
        double other = point[i * d->count] < at_share(d, i, uniform(random));
        double share = uniform(random) < 0.1 ? uniform(random) : other;
        for (; i < d->size && i < d->starts + end * d->noise; i += d->noise)
            point[i * d->count] = at_share(d, i, share);
    } else if (d->starts) {
        int64_t i = uniform(random) * d->starts;
        double reach = 4 * exp2(-8 * uniform(random)) * side_width(d, i);
        point[i * d->count] = within(d, i, point[i * d->count] + (2 * uniform(random) - 1) * reach);
    }
}

// Keeps the points that did better than ever, and shortens the strides of the others.
static void hear(Descent *d, const double *margins) {
    EACH(k, d->count) {
        if (d->rounds && !(margins[k] < d->least[k])) {
            d->stride[k] *= SHORTENING;
            continue;
        }
        d->least[k] = lesser(margins[k], INFINITY);
        EACH(i, d->size) d->best[i * d->count + k] = d->points[i * d->count + k];
    }
    d->rounds++;
}

// After `hear`, sets out again from the best points. `gradients` are those at the points heard of.
// Returns whether any point could follow them.
static bool move(Descent *d, const double *gradients) {
    double kept = d->rounds > 1 ? MOMENTUM : 0;
    EACH(i, d->size)
        EACH(k, d->count) {
            int64_t at = i * d->count + k;
            double sign = (gradients[at] > 0) - (gradients[at] < 0);
            d->drift[at] = kept ? kept * d->drift[at] + (1 - kept) * sign : sign;
            double step = d->stride[k] * d->drift[at] * side_width(d, i);
            d->points[at] = within(d, i, d->best[at] - step);
        }
    bool followed = false;
    EACH(k, d->count) {
        int64_t at = k, end = d->size * d->count;
        while (at < end && d->points[at] == d->best[at]) at += d->count;
        if (at < end) followed = true;
        else perturb(d, k);
    }
    return followed;
}

// Writes the margins at a descent's `points`. If asked, returns the gradients there.
typedef const double *Score(void *context, double *margins, bool with_gradients);

// Scores so many rounds of `draws`, and then so many `steps`; `score` is to note what it likes.
// A quarter of the points descend from `start` or a better draw, each with a shorter stride.
static void falsify(Descent d, const double *start, int draws, int steps, Score *score,
                    void *context, const volatile char *stop) {
    double margins[d.count], least[d.count], stride[d.count];
    int leader = 0, near = d.count / 4;
    d.least = least, d.stride = memset(stride, 0, sizeof stride);
    EACH(i, d.size) d.points[i * d.count] = within(&d, i, start[i]);
    draw(&d, 1);
    for (; d.rounds < draws && !*stop; draw(&d, 0))
        score(context, margins, false), hear(&d, margins);
    if (d.rounds) {
        memcpy(d.points, d.best, d.size * d.count * sizeof(double));
        EACH(k, d.count) leader = least[k] < least[leader] ? k : leader;
    }
    EACH(k, d.count) stride[k] = k < near ? ldexp(FIRST_STRIDE, -2 * k) : FIRST_STRIDE;
    EACH(i, d.size)
        EACH(k, near) d.points[i * d.count + k] = d.points[i * d.count + leader];
    for (d.rounds = 0; d.rounds < steps && !*stop;) {
        const double *gradients = score(context, margins, true);
        hear(&d, margins), move(&d, gradients);
    }
    score(context, margins, false);
}
