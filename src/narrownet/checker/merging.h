// Keeps the error symbols of Taylor models few (Kopetzki, Schürmann and Althoff, Methods for order
// reduction of zonotopes, 2017).
//
// A symbol's column has its coefficient in each model. Model i's errors are about
// Σ basis[i][b]·axes[b], where the axes are orthonormal. A column that is dropped gives what lies
// along a kept one to that one. Then the dropped part of each axis becomes a symbol. What that leaves
// of a model goes to its rest, so no share, basis or axis need be accurate.
#pragma once

#include <stdlib.h>

#include "taylor.h"

static int ascending(const void *a, const void *b) {
    return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

// Gram-Schmidt, on the n error symbols. Returns the number of axes.
static int64_t find_axes(const Symbols *s, const Model *models, int64_t rows, double *basis, double *axes) {
    int64_t n = s->used - s->first_error, rank = 0;
    memset(basis, 0, rows * rows * sizeof *basis);
    for (int64_t i = 0; i < rows; i++) {
        double *axis = axes + rank * n, *row = basis + i * rows, length = 0;
        memcpy(axis, models[i].c + s->first_error, n * sizeof *axis);
        double whole = norm(axis, 0, n);
        for (int64_t b = 0; b < rank; b++) {
            for (int64_t j = 0; j < n; j++) row[b] += axis[j] * axes[b * n + j];
            for (int64_t j = 0; j < n; j++) axis[j] -= row[b] * axes[b * n + j];
        }
        for (int64_t j = 0; j < n; j++) length += axis[j] * axis[j];
        if (!((length = sqrt(length)) > 1e-10 * whole)) continue;
        for (int64_t j = 0; j < n; j++) axis[j] /= length;
        row[rank++] = length;
    }
    return rank;
}

// For symbols a and b with the columns j and k, j·a + k·b = (j − share·k)·a + k·(share·a + b).
INLINE void give(double *row, int64_t j, int64_t k, double share) {
    row[j] -= share * row[k], row[k] *= 1 + fabs(share);
}

// Leaves at most `keep` of more error symbols, and one for each model. No other model stays valid.
// `work` has room for (rows + 3) × (rows + capacity) numbers.
static void reduce(Symbols *s, Model *models, int64_t rows, int64_t keep, double *work) {
    int64_t first = s->first_error, n = s->used - first;
    double *cost = work, *lengths = cost + n, *left = lengths + n, *sides = left + n;
    double *basis = sides + rows, *axes = basis + rows * rows;
    int64_t rank = find_axes(s, models, rows, basis, axes);
    for (int64_t j = 0; j < n; j++) {
        lengths[j] = 0;
        for (int64_t b = 0; b < rank; b++) lengths[j] += axes[b * n + j] * axes[b * n + j];
        left[j] = cost[j] = lengths[j];
    }
    qsort(left, n, sizeof *left, ascending);
    double most = left[n - keep - 1];
    for (Model *y = models; y < models + rows; y++) y->own = y->mass = 0;
    for (int64_t j = 0; j < n; j++) {
        if (cost[j] > most || cost[j] == 0) continue;
        int64_t partner = -1;
        double best = 0;
        memset(left, 0, n * sizeof *left);
        for (double *axis = axes; axis < axes + rank * n; axis += n)
            for (int64_t k = 0; k < n; k++) left[k] += axis[j] * axis[k];
        for (int64_t k = 0; k < n; k++)
            if (cost[k] > most && left[k] * left[k] > best * lengths[k])
                best = left[k] * left[k] / lengths[k], partner = k;
        if (partner < 0) continue;
        double share = left[partner] / lengths[partner], before = 0, largest = 0, after = 0;
        for (double *axis = axes; axis < axes + rank * n; axis += n) {
            before += fabs(axis[j]), largest = greater(largest, fabs(axis[j]));
            after += fabs(axis[j] - share * axis[partner]);
        }
        if (!(after < before - 0.9 * largest && fabs(share) < 2)) continue;
        for (double *axis = axes; axis < axes + rank * n; axis += n) give(axis, j, partner, share);
        lengths[partner] *= (1 + fabs(share)) * (1 + fabs(share));
        for (Model *y = models; y < models + rows; y++) {
            give(y->c + first, j, partner, share);
            y->own += 0x1p-50 * (fabs(y->c[first + j]) + fabs(y->c[first + partner]));
        }
    }
    s->used = first + rank;
    for (int64_t j = 0; j < n; j++) s->used += cost[j] > most;
    for (int64_t b = 0; b < rank; b++) {
        for (int64_t j = 0; j < n; j++) left[j] = cost[j] > most ? 0 : axes[b * n + j];
        sides[b] = safely(norm(left, 0, n));
    }
    for (Model *y = models; y < models + rows; y++) {
        const double *row = basis + (y - models) * rows;
        double *c = y->c + first, *next = c;
        if (y->length <= first) continue;
        memcpy(left, c, n * sizeof *c), memset(c, 0, n * sizeof *c);
        y->mass = norm(left, 0, n), y->roundings = rank, y->length = s->used;
        for (int64_t j = 0; j < n; j++)
            if (cost[j] > most) *next++ = left[j];
        for (int64_t b = 0; b < rank; b++) {
            for (int64_t j = 0; j < n; j++) left[j] -= row[b] * axes[b * n + j];
            y->mass += fabs(*next++ = row[b] * sides[b]);
        }
        for (int64_t j = 0; j < n; j++) y->own += cost[j] > most ? 0 : fabs(left[j]);
        finish(s, y, y->range);
    }
}
