// The dual simplex method. It only proposes multipliers and a point, so its rounding is harmless.
//
// Each variable of the program ranges over [0, 1]. With n of them, variable n + r is the room that
// row r leaves below its limit. Row r of a tableau holds a basic variable over the n + 1 free ones,
// with its value last. The lead row holds the objective instead. A flipped variable is measured
// from its upper end, and a held one stays at 0.
#pragma once

#include "circuit.h"

enum { PIVOTS_PER_VARIABLE = 6 };
#define FEASIBLE 1e-13
#define LEAST_PIVOT 1e-11

typedef double Quad __attribute__((vector_size(32), aligned(8), may_alias));

// Rows are padded with zeros to a whole number of registers.
INLINE int stride_for(int variables) { return (variables + 2 + 3) / 4 * 4; }

INLINE double *row_of(const Space *space, const Tableau *tableau, int r) {
    return tableau->entries + (size_t)r * stride_for(space->variables);
}

INLINE double *value_of(const Space *space, const Tableau *tableau, int r) {
    return row_of(space, tableau, r) + space->variables + 1;
}

INLINE double *program_row(const Space *space, int r) {
    return space->program + (size_t)r * (space->variables + 1);
}

static void pivot(Space *space, Tableau *tableau, int row, int column) {
    int quads = stride_for(space->variables) / 4, rows = space->rows;
    double *chosen = row_of(space, tableau, row), scale = -1 / chosen[column];
    chosen[column] = -1;
    EACH(j, quads) ((Quad *)chosen)[j] *= scale;
    Quad *other = (Quad *)tableau->entries;
    for (int r = 0; r < rows; r++, other += quads) {
        double factor = ((double *)other)[column];
        if (r == row || factor == 0) continue;
        EACH(j, quads) other[j] += factor * ((Quad *)chosen)[j];
        ((double *)other)[column] = factor * chosen[column];
    }
    int entering = tableau->free[column];
    tableau->free[column] = tableau->basic[row], tableau->basic[row] = entering;
    space->work += rows * space->variables / 4;
}

// Measures a basic variable from the other end of [0, upper].
static void flip(const Space *space, Tableau *tableau, int r, double upper) {
    double *row = row_of(space, tableau, r);
    tableau->flipped[tableau->basic[r]] ^= true;
    EACH(j, space->variables + 2) row[j] = -row[j];
    row[space->variables + 1] += upper;
}

// Fills the first tableau at the corner where the highest row is least; that becomes the lead row.
// Each row is scaled by its range, kept in `scales`.
static void start_simplex(Space *space) {
    Tableau *tableau = space->tableaux;
    int n = space->variables, stride = stride_for(n);
    double highest = -2;
    space->lead = 0;
    EACH(r, space->rows) {
        const double *posed = program_row(space, r);
        double *row = row_of(space, tableau, r), least = posed[n], span = TINY;
        EACH(i, n) least += lesser(posed[i], 0), span += fabs(posed[i]);
        double scale = space->scales[r] = 1 / greater(span, -least);
        EACH(j, stride) row[j] = j < n ? posed[j] * scale : 0;
        row[n + 1] = posed[n] * scale;
        if (r < space->objectives && least * scale > highest)
            space->lead = r, highest = least * scale;
        tableau->basic[r] = n + r, tableau->flipped[n + r] = tableau->held[n + r] = false;
    }
    double *lead = row_of(space, tableau, space->lead);
    EACH(i, n) {
        tableau->free[i] = i, tableau->flipped[i] = lead[i] < 0, tableau->held[i] = false;
        if (!tableau->flipped[i]) continue;
        EACH(r, space->rows) {
            double *row = row_of(space, tableau, r);
            row[n + 1] += row[i], row[i] = -row[i];
        }
    }
    tableau->free[n] = n + space->lead, lead[n] = 1;
    EACH(r, space->rows) {
        double *row = row_of(space, tableau, r);
        if (r != space->lead)
            EACH(j, n + 2) row[j] = (r < space->objectives ? lead[j] : 0) - row[j];
    }
}

// Returns the row that is furthest below its range, or -1 if all are feasible.
static int leaving(const Space *space, Tableau *tableau) {
    int row = -1;
    double worst = -FEASIBLE;
    EACH(r, space->rows) {
        if (r == space->lead) continue;
        int variable = tableau->basic[r];
        double *value = value_of(space, tableau, r);
        double upper = tableau->held[variable] ? 0 : variable < space->variables ? 1 : INFINITY;
        if (*value > upper) flip(space, tableau, r, upper);
        if (*value < worst) row = r, worst = *value;
    }
    return row;
}

// Returns the column that raises a row at least cost, or -1 if none raises it.
static int entering(const Space *space, const Tableau *tableau, int r) {
    const double *row = row_of(space, tableau, r), *costs = row_of(space, tableau, space->lead);
    int column = -1;
    double ratio = 1 / TINY;
    EACH(j, space->variables + 1) {
        if (!(row[j] > LEAST_PIVOT) || tableau->held[tableau->free[j]]) continue;
        // Among costs of about 0, the largest pivot wins.
        double cost = greater(costs[j], 0) + LEAST_PIVOT;
        if (cost < ratio * row[j]) column = j, ratio = cost / row[j];
    }
    return column;
}

// Pivots until the objective is least or past `enough`. Returns the lead row, or an infeasible one.
static int solve(Space *space, Tableau *tableau, double enough) {
    EACH(step, PIVOTS_PER_VARIABLE * (space->variables + 1)) {
        int row = leaving(space, tableau);
        if (row < 0 || *value_of(space, tableau, space->lead) > enough || *space->stop) break;
        int column = entering(space, tableau, row);
        if (column < 0) return row;
        pivot(space, tableau, row, column);
    }
    return space->lead;
}

// Leaves in `multipliers` those of the program's rows that give a tableau's row.
static void read_multipliers(Space *space, const Tableau *tableau, int r) {
    const double *row = row_of(space, tableau, r);
    double *multipliers = space->multipliers;
    int n = space->variables;
    EACH(i, space->rows) multipliers[i] = 0;
    if (r != space->lead && tableau->basic[r] >= n) multipliers[tableau->basic[r] - n] = 1;
    EACH(j, n + 1)
        if (tableau->free[j] >= n)
            multipliers[tableau->free[j] - n] = r == space->lead ? row[j] : -row[j];
    EACH(i, space->rows)
        multipliers[i] *= tableau->flipped[n + i] ? -space->scales[i] : space->scales[i];
}

// Writes the values of the inputs.
static void read_point(const Space *space, Circuit net, const Tableau *tableau, double *point) {
    EACH(i, space->inputs) point[i] = 0;
    EACH(r, space->rows) {
        double value = *value_of(space, tableau, r);
        if (r != space->lead && tableau->basic[r] < space->inputs && value > 0)
            point[tableau->basic[r]] = lesser(value, 1);
    }
    EACH(i, space->inputs) {
        const Neuron *input = &net.neurons[i];
        double step = point[i] * width(input);
        point[i] = tableau->flipped[i] ? input->high - step : input->low + step;
    }
}

static void copy_tableau(Space *space, const Tableau *from, Tableau *to) {
    size_t n = space->variables, rows = space->rows;
    memcpy(to->entries, from->entries, rows * stride_for(n) * sizeof(double));
    memcpy(to->basic, from->basic, rows * sizeof(int));
    memcpy(to->free, from->free, (n + 1) * sizeof(int));
    memcpy(to->flipped, from->flipped, n + rows);
    memcpy(to->held, from->held, n + rows);
    space->work += rows * n / 4;
}
