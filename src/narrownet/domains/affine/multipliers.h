// Shows that linear rows cannot all hold on the cube [−1, 1]^n: a sum of their nonnegative
// multiples is positive all over it (Farkas). The dual simplex method only suggests the
// multipliers.
#pragma once

#include "program.h"

// constant + slopes·symbols, which a row of conditions is at least. The constant is −∞ if unknown.
typedef struct {
    double constant;
    Block *slopes;
} Plane;

// Where the slope of a concave, piecewise linear function drops, and by how much.
typedef struct {
    double place, drop;
} Corner;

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

// The least place by which the drops add up to `rise`: a weighted median, found by partition.
static double place_of_drop(Corner *corners, int count, double rise) {
    double found = INFINITY;
    while (count) {
        double pivot = corners[count / 2].place, before = 0, at = 0;
        for (int k = 0; k < count; k++) {
            before += corners[k].place < pivot ? corners[k].drop : 0;
            at += corners[k].place == pivot ? corners[k].drop : 0;
        }
        if (before < rise && rise <= before + at) return pivot;
        bool earlier = before >= rise;
        if (earlier) found = pivot;
        else rise -= before + at;
        int kept = 0;
        for (int k = 0; k < count; k++) {
            corners[kept] = corners[k];
            kept += earlier ? corners[k].place < pivot : corners[k].place > pivot;
        }
        count = kept;
    }
    return found;
}

// The linear program: least t with each soft plane at most t and each other at most 0, on the cube.
// Row 0 of the tableau gives t, and each other row a basic variable, from the nonbasic ones. Those
// stand at `at`; the last column is a constant, at 1. A label is a symbol, or −1 − r for plane r's
// slack.
typedef struct {
    double *tableau, *at;
    int *labels;
    Corner *corners;
} Simplex;

static void open_simplex(Simplex *lp, int64_t planes, int64_t symbols, Pool *pool) {
    TAKE(pool, lp->tableau, planes * (symbols + 2 * BLOCK)),
        TAKE(pool, lp->at, symbols + 2 * BLOCK);
    TAKE(pool, lp->labels, symbols + 2 * BLOCK), TAKE(pool, lp->corners, symbols + 2 * BLOCK);
}

static inline double dot(const double *a, const double *b, int64_t n) {
    Block sums = {0};
    int64_t j = 0;
    for (; j + BLOCK <= n; j += BLOCK) sums += *(const Block *)(a + j) * *(const Block *)(b + j);
    double sum = block_sum(sums);
    for (; j < n; j++) sum += a[j] * b[j];
    return sum;
}

// The column that enters as a row moves by `shortfall`, or −1 if it cannot move so far. Symbols
// that cost less and do not suffice flip to their other end (the long-step ratio test).
static int entering(Simplex *lp, const double *row, double shortfall, int columns) {
    double need = fabs(shortfall), place = INFINITY;
    for (int stage = 0, count = 0; stage < 3; stage++) {
        for (int j = 0; j < columns; j++) {
            double gain = (shortfall > 0 ? row[j] : -row[j]) * (lp->at[j] > 0 ? -1 : 1);
            if (!(gain > 0x1p-36)) continue;
            Corner corner = {fabs(lp->tableau[j]) / gain,
                             lp->labels[j] < 0 ? 2 * fabs(shortfall) : 2 * gain};
            if (stage == 0) lp->corners[count++] = corner;
            if (stage == 2 && corner.place == place && corner.drop >= need * (1 - 0x1p-30))
                return j;
            if (stage == 1 ? corner.place < place : stage == 2 && corner.place == place)
                lp->at[j] = -lp->at[j], need -= corner.drop;
        }
        if (stage == 0 && (place = place_of_drop(lp->corners, count, need)) == INFINITY) break;
    }
    return -1;
}

// Set the planes' multipliers, of which the first `soft` are soft, and a point where their sum is
// least.
static void solve(Simplex *lp, Plane *const *planes, int count, int soft, int blocks,
                  double *factors, double *point) {
    int n = blocks * BLOCK, stride = n + 2, lead = 0, basics[count], ray = 0;
    double scales[count], best = -INFINITY, *costs = lp->tableau;
    for (int r = 0; r < count; r++) {
        scales[r] =
            1 / (norm_of(planes[r]->slopes, blocks) + fabs(planes[r]->constant) * 0x1p-20 + TINY);
        if (r < soft && planes[r]->constant * scales[r] > best)
            best = planes[r]->constant * scales[r], lead = r;
    }
    for (int i = 0; i < count; i++) {
        int r = i == 0 ? lead : i == lead ? 0 : i;
        double *row = lp->tableau + i * stride, scale = i ? -scales[r] : scales[r];
        for (int j = 0; j < n; j++) row[j] = scale * ((double *)planes[r]->slopes)[j];
        row[n] = !i, row[n + 1] = scale != 0 ? scale * planes[r]->constant : HUGE,
        basics[i] = -1 - r;
        for (int j = 0; i && r < soft && j < stride; j++) row[j] += costs[j];
    }
    for (int j = 0; j < n; j++) lp->labels[j] = j, lp->at[j] = costs[j] > 0 ? -1 : 1;
    lp->labels[n] = -1 - lead, lp->at[n] = 0, lp->at[n + 1] = 1;
    for (int round = 0; round < 4 * count + 8 && dot(costs, lp->at, stride) < 0x1p-20; round++) {
        double shortfall = 0x1p-40;
        int leaving = 0;
        for (int i = 1; i < count; i++) {
            double x = dot(lp->tableau + i * stride, lp->at, stride);
            double move = (basics[i] < 0 ? greater(x, 0) : clip(x, -1, 1)) - x;
            if (fabs(move) > fabs(shortfall)) shortfall = move, leaving = i;
        }
        if (!leaving) break;
        double *row = lp->tableau + leaving * stride;
        int column = entering(lp, row, shortfall, n + 1), label = basics[leaving];
        if (column < 0) {
            ray = shortfall > 0 ? -leaving : leaving;
            break;
        }
        double inverse = 1 / row[column];
        for (int j = 0; j < stride; j++) row[j] *= -inverse;
        row[column] = inverse;
        for (double *other = lp->tableau; other < lp->tableau + count * stride; other += stride) {
            if (other == row) continue;
            double factor = other[column];
            other[column] = 0;
            for (int j = 0; j < stride; j++) other[j] += factor * row[j];
        }
        basics[leaving] = lp->labels[column], lp->labels[column] = label;
        lp->at[column] = label < 0 ? 0 : shortfall > 0 ? -1 : 1;
    }
    // A row that cannot be met shows that the hard planes alone exclude each other.
    const double *proof = lp->tableau + abs(ray) * stride;
    for (int i = 1; i < count; i++) {
        if (basics[i] < 0) factors[-1 - basics[i]] = i == -ray ? scales[-1 - basics[i]] : 0;
        else if (point)
            point[basics[i]] = clip(dot(lp->tableau + i * stride, lp->at, stride), -1, 1);
    }
    for (int j = 0; j <= n; j++) {
        int label = lp->labels[j];
        if (label < 0)
            factors[-1 - label] = greater(ray < 0 ? -proof[j] : proof[j], 0) * scales[-1 - label];
        else if (point) point[label] = lp->at[j];
    }
}

// Leave a combination of the planes in `sum`, and return its least value. If that is positive, the
// planes are never all at most 0. See `solve` for the rest.
static double separate(Simplex *lp, Plane *const *planes, int count, int soft, int blocks,
                       double *factors, double *point, Plane *sum) {
    factors[0] = 1;
    if (count > 1) solve(lp, planes, count, soft, blocks, factors, point);
    combine_planes(planes, factors, count, blocks, sum);
    return least_of_plane(sum, blocks);
}
