// Keeps the error symbols few (Scott, Raimondo, Marseglia and Braatz, Constrained zonotopes, 2016).
//
// A symbol's column has its coefficient in each model. Elimination with full pivoting picks large,
// independent columns as a basis. A column that lies near one of them is dropped, and the basis is
// stretched to cover it. No axis is preferred, so a rotating or flat set is not wrapped in a box.
// A column that lies nearer to some longer one gives that its part along it first.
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
    double *matrix, *stretch, *residual;
    Model **rows;
    int *pivots;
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

// Gauss-Jordan. Row i then has each column's share of column pivots[i], unless that is −1.
static void eliminate(double *matrix, int rows, int columns, int *pivots) {
    for (int i = 0; i < rows; i++) pivots[i] = -1;
    for (int round = 0; round < rows; round++) {
        double best = 1e-13;
        int row = -1, column = 0;
        for (int i = 0; i < rows; i++)
            for (int j = 0; pivots[i] < 0 && j < columns; j++)
                if (fabs(matrix[i * columns + j]) > best)
                    best = fabs(matrix[i * columns + j]), row = i, column = j;
        if (row < 0) return;
        pivots[row] = column;
        double *pivot = matrix + row * columns, scale = 1 / pivot[column];
        for (int j = 0; j < columns; j++) pivot[j] *= scale;
        for (int i = 0; i < rows; i++) {
            double *other = matrix + i * columns, factor = other[column];
            if (i == row || factor == 0) continue;
            for (int j = 0; j < columns; j++) other[j] -= factor * pivot[j];
        }
    }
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
static void give_to_partner(Reducer *r, int first, int rows, int columns, int j, int k) {
    double share = projection(r, rows, columns, j, k), stretch = above(1 + fabs(share));
    if (!(fabs(share) < 4)) return;
    for (int i = 0; i < rows; i++) {
        double *row = r->matrix + i * columns, *c = r->rows[i]->c + first;
        row[j] -= share * row[k], row[k] *= stretch;
        c[j] -= share * c[k], c[k] *= stretch;
        r->rows[i]->rest += 4 * ROUNDOFF * (fabs(c[j]) + fabs(c[k]));
    }
}

// Leaves at most `keep` error symbols, or one per model. No other model may be used afterwards.
static void reduce(Reducer *r, Symbols *s, Model *models, int count, int keep) {
    int first = s->first_error, columns = s->used - first, rows = 0;
    if (columns <= keep) return;
    for (Model *a = models; a < models + count; a++) {
        if (a->errors == 0) continue;
        extend(a, padded(s->used));
        for (int j = 0; j < columns; j++) r->matrix[rows * columns + j] = a->c[first + j] / a->errors;
        r->rows[rows++] = a;
    }
    eliminate(r->matrix, rows, columns, r->pivots);
    for (int i = 0; i < rows; i++)
        if (r->pivots[i] < 0) memset(r->matrix + i * columns, 0, columns * sizeof *r->matrix);

    for (int j = 0; j < columns; j++) {
        double sum = 0, largest = 0, square = 0;
        for (int i = 0; i < rows; i++) {
            double share = fabs(r->matrix[i * columns + j]);
            sum += share, square += share * share, largest = share > largest ? share : largest;
        }
        r->candidates[j] = (Candidate){sum - 0.999 * largest, sqrt(square), j, -1};
        if (!(square < INFINITY)) r->candidates[j] = (Candidate){0, 0, j, -1};
        r->dropped[j] = false;
    }
    for (int j = 0; j < columns && rows <= MAX_PARTNER_ROWS; j++)
        if (r->candidates[j].cost > 0) find_partner(r, rows, columns, r->candidates + j);
    for (int i = 0; i < rows; i++)
        if (r->pivots[i] >= 0) r->candidates[r->pivots[i]].cost = INFINITY;
    // Short columns that point a new way get a chance to gather others.
    for (Candidate *c = r->candidates; c < r->candidates + columns; c++)
        if (c->length > 0) c->cost /= sqrt(c->length);
    qsort(r->candidates, columns, sizeof *r->candidates, by_cost);
    int drops = 0;
    for (; drops < columns && r->candidates[drops].cost < INFINITY; drops++) {
        if (drops >= columns - keep && r->candidates[drops].cost > 0) break;
        r->dropped[r->candidates[drops].column] = true;
    }
    qsort(r->candidates, drops, sizeof *r->candidates, by_length);
    for (const Candidate *c = r->candidates; c < r->candidates + drops; c++)
        if (c->partner >= 0) give_to_partner(r, first, rows, columns, c->column, c->partner);

    for (int i = 0; i < rows; i++) {
        // A column of the basis may have grown as a partner.
        double *row = r->matrix + i * columns, sum = 1;
        double scale = r->pivots[i] < 0 ? 0 : 1 / row[r->pivots[i]];
        for (int j = 0; j < columns; j++) row[j] *= scale;
        for (int d = 0; d < drops; d++) sum += fabs(row[r->candidates[d].column]);
        r->stretch[i] = above(sum);
    }
    for (int i = 0; i < rows; i++) {
        // The shares are only approximate. What they leave of a dropped column goes to the rest.
        Model *a = r->rows[i];
        double *c = a->c + first, size = sum_of_magnitudes(c, 0, columns);
        memcpy(r->residual, c, columns * sizeof *c);
        for (int b = 0; b < rows; b++) {
            if (r->pivots[b] < 0) continue;
            double weight = c[r->pivots[b]];
            for (int j = 0; j < columns; j++) r->residual[j] -= weight * r->matrix[b * columns + j];
            size += fabs(c[r->pivots[b]] *= r->stretch[b]);
        }
        a->rest += (rows + 4) * 2 * ROUNDOFF * size;
        int kept = 0;
        for (int j = 0; j < columns; j++) {
            if (r->dropped[j])
                a->rest += fabs(r->residual[j]);
            else
                c[kept++] = c[j];
        }
        a->length = padded(first + kept);
        for (int j = first + kept; j < a->length; j++) a->c[j] = 0;
        interval range = a->range;
        measure(s, a);
        narrow(a, range);
    }
    s->used -= drops;
    for (Model *a = models; a < models + count; a++)
        if (a->length > padded(s->used)) a->length = padded(s->used);
}
