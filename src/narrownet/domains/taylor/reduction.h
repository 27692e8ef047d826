// Keeps the error symbols few (Kopetzki, Schürmann and Althoff, Methods for order reduction of
// zonotopes, 2017).
//
// A symbol's column has its coefficient in each model. A column that is dropped gives what lies
// along a longer, nearly parallel one to that one. What is left goes into a box, in coordinates in
// which the errors together are round. So a rotating or flat set is not wrapped.
#pragma once

#include <stdlib.h>

#include "model.h"

// With more models than this, looking for parallel columns takes too long.
enum { MAX_PARTNER_ROWS = 32 };

typedef struct {
    double cost, length;
    int column, partner;  // the latter is −1 if there is none
} Candidate;

// Room for `rows` models and all symbols.
typedef struct {
    double *matrix, *basis, *sides, *residual;
    Model **rows;
    Candidate *candidates;
    bool *dropped;
} Reducer;

static int by_cost(const void *first, const void *second) {
    const Candidate *a = first, *b = second;
    return a->cost < b->cost ? -1 : a->cost > b->cost ? 1 : a->column - b->column;
}

static int by_length(const void *first, const void *second) {
    const Candidate *a = first, *b = second;
    return a->length < b->length ? -1 : a->length > b->length ? 1 : a->column - b->column;
}

// Gram-Schmidt. The errors of model i are about Σ basis[i][b]·matrix[b], over `rank` orthonormal
// rows of the matrix, which it returns.
static int orthonormalize(Reducer *r, int first, int rows, int columns) {
    int rank = 0;
    for (int i = 0; i < rows; i++) {
        double *row = r->matrix + rank * columns, *basis = r->basis + i * rows, square = 0;
        double scale = r->rows[i]->errors;
        memset(basis, 0, rows * sizeof *basis);
        for (int j = 0; j < columns; j++) row[j] = r->rows[i]->c[first + j] / scale;
        for (int b = 0; b < rank; b++) {
            const double *other = r->matrix + b * columns;
            double along = 0;
            for (int j = 0; j < columns; j++) along += row[j] * other[j];
            for (int j = 0; j < columns; j++) row[j] -= along * other[j];
            basis[b] = along * scale;
        }
        for (int j = 0; j < columns; j++) square += row[j] * row[j];
        if (!(square > 1e-20 && square < 2) || rank == columns) continue;
        for (int j = 0; j < columns; j++) row[j] /= sqrt(square);
        basis[rank++] = sqrt(square) * scale;
    }
    return rank;
}

// The multiple of column k that is nearest to column j.
static double projection(const Reducer *r, int rows, int columns, int j, int k) {
    double along = 0, square = 0;
    for (const double *row = r->matrix; row < r->matrix + rows * columns; row += columns)
        along += row[j] * row[k], square += row[k] * row[k];
    return along / square;
}

// Finds the longer column that is most nearly parallel, and takes it if that leaves less.
static void find_partner(Reducer *r, int rows, int columns, Candidate *candidate) {
    int j = candidate->column, partner = -1;
    double *products = r->residual, best = 0;
    memset(products, 0, columns * sizeof *products);
    for (const double *row = r->matrix; row < r->matrix + rows * columns; row += columns)
        for (int k = 0; k < columns; k++) products[k] += row[j] * row[k];
    for (int k = 0; k < columns; k++) {
        double length = r->candidates[k].length;
        if (length > candidate->length && fabs(products[k]) > best * length)
            best = fabs(products[k]) / length, partner = k;
    }
    if (partner < 0) return;
    double share = projection(r, rows, columns, j, partner), left = 0;
    for (const double *row = r->matrix; row < r->matrix + rows * columns; row += columns)
        left += fabs(row[j] - share * row[partner]);
    if (left < candidate->cost) candidate->cost = left, candidate->partner = partner;
}

// For symbols a and b, j·a + k·b = (j − share·k)·a + k·(share·a + b).
static void give_to_partner(Reducer *r, int first, int rows, int rank, int columns, int j, int k) {
    double share = projection(r, rank, columns, j, k), stretch = above(1 + fabs(share));
    if (!(fabs(share) < 4)) return;
    for (double *row = r->matrix; row < r->matrix + rank * columns; row += columns)
        row[j] -= share * row[k], row[k] *= stretch;
    for (int i = 0; i < rows; i++) {
        double *c = r->rows[i]->c + first;
        c[j] -= share * c[k], c[k] *= stretch;
        r->rows[i]->rest += 4 * ROUNDOFF * (fabs(c[j]) + fabs(c[k]));
    }
}

// Marks at least so many columns as dropped, puts them first among the candidates, and counts them.
static int choose_drops(Reducer *r, int rank, int columns, int least_drops) {
    for (int j = 0; j < columns; j++) {
        double sum = 0, largest = 0, square = 0;
        for (int b = 0; b < rank; b++) {
            double share = fabs(r->matrix[b * columns + j]);
            sum += share, square += share * share, largest = share > largest ? share : largest;
        }
        r->candidates[j] = (Candidate){sum - 0.9 * largest, sqrt(square), j, -1};
        r->dropped[j] = false;
    }
    for (int j = 0; j < columns && rank <= MAX_PARTNER_ROWS; j++)
        if (r->candidates[j].cost > 0) find_partner(r, rank, columns, r->candidates + j);
    qsort(r->candidates, columns, sizeof *r->candidates, by_cost);
    int drops = 0;
    for (; drops < columns && (drops < least_drops || r->candidates[drops].cost == 0); drops++)
        r->dropped[r->candidates[drops].column] = true;
    qsort(r->candidates, drops, sizeof *r->candidates, by_length);
    return drops;
}

// Leaves at most `keep` error symbols, or one per model. No other model may be used afterwards.
static void reduce(Reducer *r, Symbols *s, Model *models, int count, int keep) {
    int first = s->first_error, columns = s->used - first, rows = 0;
    if (columns <= keep) return;
    for (Model *a = models; a < models + count; a++) {
        if (a->errors == 0) continue;
        extend(a, padded(s->used));
        r->rows[rows++] = a;
    }
    int rank = orthonormalize(r, first, rows, columns);
    int drops = choose_drops(r, rank, columns, columns - keep + rank);
    for (const Candidate *c = r->candidates; c < r->candidates + drops; c++)
        if (c->partner >= 0) give_to_partner(r, first, rows, rank, columns, c->column, c->partner);

    for (int b = 0; b < rank; b++) {
        double sum = 0;
        for (int d = 0; d < drops; d++) sum += fabs(r->matrix[b * columns + r->candidates[d].column]);
        r->sides[b] = above(sum);
    }
    s->used += rank - drops;
    for (int i = 0; i < rows; i++) {
        // The basis is only approximate. What it leaves of a dropped column goes to the rest.
        Model *a = r->rows[i];
        const double *basis = r->basis + i * rows;
        double *c = a->c + first, size = sum_of_magnitudes(c, 0, columns);
        memcpy(r->residual, c, columns * sizeof *c);
        for (int b = 0; b < rank; b++)
            for (int j = 0; j < columns; j++) r->residual[j] -= basis[b] * r->matrix[b * columns + j];
        int kept = 0;
        for (int j = 0; j < columns; j++) {
            if (r->dropped[j])
                a->rest += fabs(r->residual[j]);
            else
                c[kept++] = c[j];
        }
        for (int b = 0; b < rank; b++) size += fabs(c[kept++] = basis[b] * r->sides[b]);
        a->rest += (rank + 4) * 2 * ROUNDOFF * size;
        a->length = padded(s->used);
        for (int j = s->used; j < a->length; j++) a->c[j] = 0;
        interval range = a->range;
        measure(s, a);
        narrow(a, range);
    }
    for (Model *a = models; a < models + count; a++)
        if (a->length > padded(s->used)) a->length = padded(s->used);
}
