// Shows that linear rows cannot all hold on the cube [−1, 1]^n: a sum of their nonnegative
// multiples is positive all over it (Farkas). The dual simplex method only suggests the
// multipliers.
#pragma once

#include "domains/simplex.h"
#include "program.h"

// constant + slopes·symbols, which a row of conditions is at least. The constant is −∞ if unknown.
typedef struct {
    double constant;
    Block *slopes;
} Plane;

// The least value of a plane on the cube, rounded down.
static inline double least_of_plane(const Plane *plane, int blocks) {
    double norm = norm_of(plane->slopes, blocks);
    double low =
        plane->constant - norm - (fabs(plane->constant) + norm) * (blocks + 8) * 2 * ROUNDOFF;
    return low == low ? low : -INFINITY;
}

// Set `sum` to a plane that is nowhere above Σ factors[r]·planes[r].
static void combine_planes(Plane *const *planes, const double *factors, int count, int blocks,
                           Plane *sum) {
    double constant = 0, size = 0;
    memset(sum->slopes, 0, blocks * sizeof(Block));
    for (int r = 0; r < count; r++) {
        if (!(factors[r] > 0)) continue;
        for (int b = 0; b < blocks; b++) sum->slopes[b] += factors[r] * planes[r]->slopes[b];
        constant += factors[r] * planes[r]->constant;
        size += factors[r] * (fabs(planes[r]->constant) + norm_of(planes[r]->slopes, blocks));
    }
    sum->constant =
        size < INFINITY ? constant - size * (count + 4) * 2 * ROUNDOFF - TINY : -INFINITY;
}

static void open_simplex(Simplex *lp, int planes, int symbols, Pool *pool) {
    lp->levels = 1;
    void *memory = take(pool, lay_out_simplex(lp, planes, symbols, 0), 1);
    lay_out_simplex(lp, planes, symbols, (uintptr_t)memory);
}

// Set the planes' multipliers, and a point where their sum is least. The program is to lower the
// highest of the first `soft` planes, and keep the others at most 0.
static void weigh_planes(Simplex *lp, Plane *const *planes, int count, int soft, int blocks,
                         double *factors, double *point) {
    int n = lp->variables = lp->inputs = blocks * BLOCK;
    lp->rows = count, lp->objectives = soft;
    EACH(r, count) {
        // A symbol is twice its variable, less 1. A plane that is unknown holds everywhere.
        bool known = planes[r]->constant > -INFINITY;
        Block *row = (Block *)program_row(lp, r), sum = {0};
        EACH(b, blocks) sum += row[b] = known ? 2 * planes[r]->slopes[b] : (Block){0};
        program_row(lp, r)[n] = known ? planes[r]->constant - block_sum(sum) / 2 : -1;
    }
    start_simplex(lp);
    read_multipliers(lp, lp->tableaux, improve(lp, lp->tableaux, 0x1p-21, 4 * count + 8));
    EACH(r, count)
        factors[r] = planes[r]->constant > -INFINITY ? greater(lp->multipliers[r], 0) : 0;
    if (!point) return;
    read_inputs(lp, lp->tableaux, point);
    EACH(j, n) point[j] = 2 * point[j] - 1;
}

// Leave a combination of the planes in `sum`, and return its least value. If that is positive, the
// planes are never all at most 0. See `weigh_planes` for the rest.
static double separate(Simplex *lp, Plane *const *planes, int count, int soft, int blocks,
                       double *factors, double *point, Plane *sum) {
    factors[0] = 1;
    if (count > 1) weigh_planes(lp, planes, count, soft, blocks, factors, point);
    combine_planes(planes, factors, count, blocks, sum);
    return least_of_plane(sum, blocks);
}
