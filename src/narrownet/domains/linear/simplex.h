// The dual simplex method, with Devex pricing and long steps (Koberstein, "The dual simplex
// method", 2005). It only proposes multipliers and a point, so its rounding is harmless.
//
// Each variable of the program ranges over [0, 1]. With n of them, variable n + r is the room that
// row r leaves below its limit. Each row of a tableau belongs to a basic variable, except the lead
// row, which is the objective's. Column j says how they change with the j-th of the n + 1 free
// variables, and the last column has their values.
//
// A pivot changes few columns, so a copy of a tableau shares each column until it writes to it.
#pragma once

#include "circuit.h"

enum { PIVOTS_PER_VARIABLE = 6 };
#define FEASIBLE 1e-13
#define LEAST_PIVOT 1e-11
// A smaller entry is what rounding left of a zero.
#define NEGLIGIBLE 1e-14

typedef double Quad __attribute__((vector_size(32), aligned(8), may_alias));

// Columns are padded with zeros to a whole number of registers.
INLINE int padded(int rows) { return (rows + 3) / 4 * 4; }

INLINE const double *values_of(const Space *space, const Tableau *tableau) {
    return tableau->columns[space->variables + 1];
}

INLINE double objective(const Space *space, const Tableau *tableau) {
    return values_of(space, tableau)[space->lead];
}

INLINE double *program_row(const Space *space, int r) {
    return space->program + (size_t)r * (space->variables + 1);
}

// Makes column j `scale` times itself plus `factor` times another column, and returns it.
INLINE double *combine(Space *space, Tableau *tableau, int j, double scale, double factor,
                       const double *other) {
    int size = padded(space->rows);
    const Quad *old = (const Quad *)tableau->columns[j], *added = (const Quad *)other;
    Quad *new = (Quad *)(tableau->columns[j] = tableau->entries + (size_t)j * size);
#pragma clang loop unroll_count(2)
    EACH(q, size / 4) new[q] = added[q] * factor + old[q] * scale;
    space->work += size / 8 + 1;
    return (double *)new;
}

// Moves a free variable to the other end of its range.
static void flip(Space *space, Tableau *tableau, int j) {
    bool *raised = &tableau->raised[tableau->free[j]];
    combine(space, tableau, space->variables + 1, 1, *raised ? -1 : 1, tableau->columns[j]);
    *raised = !*raised;
}

// Swaps a basic variable, which goes to `limit`, for a free one. `entering` has read its row.
static void pivot(Space *space, Tableau *tableau, int row, int column, double limit) {
    int n = space->variables, entering = tableau->free[column], leaving = tableau->basic[row];
    const double *chosen = tableau->columns[column], *entries = space->pivot_row;
    double inverse = 1 / chosen[row], step = (limit - values_of(space, tableau)[row]) * inverse;
    combine(space, tableau, n + 1, 1, step, chosen)[row] = tableau->raised[entering] + step;
    EACH(c, space->involved_count) {
        int j = space->involved[c];
        double factor = -entries[j] * inverse;
        if (j == column) continue;
        combine(space, tableau, j, 1, factor, chosen)[row] = factor;
    }
    const double *scaled = combine(space, tableau, column, inverse, 0, chosen);
    double *restrict norms = tableau->norms, norm = norms[row];
    for (int r = 0, rows = space->rows; r < rows; r++)
        norms[r] = __builtin_fmax(scaled[r] * scaled[r] * norm, norms[r]);
    norms[row] = greater(norm * inverse * inverse, 1), tableau->columns[column][row] = inverse;
    tableau->basic[row] = entering, tableau->free[column] = leaving;
    tableau->limits[row] = entering < n ? 1 : INFINITY;
    tableau->raised[entering] = false, tableau->raised[leaving] = limit > 0;
}

// Scales each row by its range, and returns the objective row whose least value is highest.
static int scale_rows(Space *space) {
    int n = space->variables, lead = 0;
    double highest = -2;
    EACH(r, space->rows) {
        const double *row = program_row(space, r);
        double least = row[n], span = TINY;
        EACH(i, n) least += lesser(row[i], 0), span += fabs(row[i]);
        double scale = space->scales[r] = 1 / greater(span, -least);
        if (r < space->objectives && least * scale > highest) lead = r, highest = least * scale;
    }
    return lead;
}

// Fills the first tableau, at the corner where the lead row is least.
static void start_simplex(Space *space) {
    Tableau *tableau = space->tableaux;
    int n = space->variables, size = padded(space->rows), lead = space->lead = scale_rows(space);
    EACH(j, n + 2) {
        double *column = tableau->columns[j] = tableau->entries + (size_t)j * size;
        // Column n is the lead row's own room; the last one starts from the rows' constants.
        const double *posed = space->program + (j < n ? j : n);
        double leading = j == n ? 1 : posed[(size_t)lead * (n + 1)] * space->scales[lead];
        ((Quad *)column)[size / 4 - 1] = (Quad){0};
        EACH(r, space->rows)
            column[r] = j == n ? 0 : -posed[(size_t)r * (n + 1)] * space->scales[r];
        EACH(r, space->objectives) column[r] += leading;
        column[lead] = leading;
    }
    memset(tableau->raised, false, n + space->rows), memset(tableau->held, false, n + space->rows);
    EACH(r, space->rows)
        tableau->basic[r] = n + r, tableau->limits[r] = INFINITY, tableau->norms[r] = 1;
    EACH(j, n + 1) tableau->free[j] = j < n ? j : n + lead;
    EACH(j, n)
        if (tableau->columns[j][lead] < 0) flip(space, tableau, j);
}

// Keeps the variable of a row at 0 from now on.
INLINE void hold(Tableau *tableau, int row) {
    tableau->held[tableau->basic[row]] = true, tableau->limits[row] = 0;
}

// The same for any variable of the first tableau, before its first pivot.
static void hold_at_start(Space *space, int variable) {
    Tableau *tableau = space->tableaux;
    if (variable >= space->variables) hold(tableau, variable - space->variables);
    else if (tableau->raised[variable]) flip(space, tableau, variable);
    tableau->held[variable] = true;
}

// Returns the row that is furthest outside its range, or -1 if all are feasible.
static int leaving(Space *space, const Tableau *tableau) {
    const double *values = values_of(space, tableau), *limits = tableau->limits;
    int *outside = space->outside, count = 0, row = -1;
    for (int r = 0, rows = space->rows; r < rows; r++)
        outside[count] = r, count += greater(-values[r], values[r] - limits[r]) > FEASIBLE;
    double worst = 0;
    EACH(c, count) {
        int r = outside[c];
        double distance = greater(-values[r], values[r] - limits[r]);
        double score = r == space->lead ? 0 : distance * distance / tableau->norms[r];
        row = score > worst ? r : row, worst = greater(score, worst);
    }
    return row;
}

// Returns the column that moves a row by `needed` at least cost, or -1 if none can.
//
// Inputs that cost less, but cannot move it far enough, go to their other ends on the way.
static int entering(Space *space, Tableau *tableau, int row, double needed) {
    double *entries = space->pivot_row, *ratios = space->ratios;
    int *candidates = space->candidates, count = 0;
    int *involved = space->involved, nonzero = 0;
    EACH(j, space->variables + 1) {
        entries[j] = tableau->columns[j][row];
        involved[nonzero] = j, nonzero += fabs(entries[j]) > NEGLIGIBLE;
    }
    space->involved_count = nonzero;
    EACH(c, nonzero) {
        int j = involved[c], variable = tableau->free[j];
        double sign = tableau->raised[variable] ? -1 : 1;
        double effect = sign * copysign(1, needed) * entries[j];
        // Among costs of about 0, the largest pivot wins.
        double cost = greater(sign * tableau->columns[j][space->lead], 0) + LEAST_PIVOT;
        candidates[count] = j, ratios[count] = cost / effect;
        count += (effect > LEAST_PIVOT) & !tableau->held[variable];
    }
    space->work += space->variables;
    for (double left = fabs(needed); count;) {
        int best = 0;
        EACH(c, count)
            if (ratios[c] < ratios[best]) best = c;
        int j = candidates[best];
        left -= fabs(entries[j]);
        if (count == 1 || tableau->free[j] >= space->inputs || !(left > FEASIBLE)) return j;
        flip(space, tableau, j);
        count--, candidates[best] = candidates[count], ratios[best] = ratios[count];
    }
    return -1;
}

// Takes at most so many pivots, until the objective is least or past `enough`.
// Returns the lead row, or an infeasible one.
static int improve(Space *space, Tableau *tableau, double enough, int steps) {
    while (steps-- && !(objective(space, tableau) > enough) && !*space->stop) {
        int row = leaving(space, tableau);
        if (row < 0) break;
        double value = values_of(space, tableau)[row], limit = value < 0 ? 0 : tableau->limits[row];
        int column = entering(space, tableau, row, limit - value);
        if (column < 0) return row;
        pivot(space, tableau, row, column, limit);
    }
    return space->lead;
}

static int solve(Space *space, Tableau *tableau, double enough) {
    return improve(space, tableau, enough, PIVOTS_PER_VARIABLE * (space->variables + 1));
}

// Leaves in `multipliers` those of the program's rows that give the objective, or that show a row
// to be infeasible.
static void read_multipliers(Space *space, const Tableau *tableau, int row) {
    double *multipliers = space->multipliers;
    double sign = row == space->lead || values_of(space, tableau)[row] > 0 ? 1 : -1;
    int n = space->variables;
    EACH(r, space->rows) multipliers[r] = 0;
    if (row != space->lead && tableau->basic[row] >= n)
        multipliers[tableau->basic[row] - n] = -sign;
    EACH(j, n + 1) {
        if (tableau->free[j] >= n)
            multipliers[tableau->free[j] - n] = sign * tableau->columns[j][row];
    }
    EACH(r, space->rows) multipliers[r] *= space->scales[r];
}

// Writes the values of the inputs.
static void read_point(const Space *space, Circuit net, const Tableau *tableau, double *point) {
    const double *values = values_of(space, tableau);
    EACH(i, space->inputs) point[i] = tableau->raised[i];
    EACH(r, space->rows) {
        if (r != space->lead && tableau->basic[r] < space->inputs && values[r] > 0)
            point[tableau->basic[r]] = values[r];
    }
    EACH(i, space->inputs) {
        const Neuron *input = &net.neurons[i];
        point[i] = point[i] < 1 ? input->low + point[i] * width(input) : input->high;
    }
}

// Makes `to` a copy. `from` must not change while it is in use.
static void copy_tableau(Space *space, const Tableau *from, Tableau *to) {
    size_t n = space->variables, rows = space->rows;
    memcpy(to->columns, from->columns, (n + 2) * sizeof(double *));
    memcpy(to->limits, from->limits, rows * sizeof(double));
    memcpy(to->basic, from->basic, rows * sizeof(int));
    memcpy(to->free, from->free, (n + 1) * sizeof(int));
    memcpy(to->raised, from->raised, n + rows);
    memcpy(to->held, from->held, n + rows);
    EACH(r, space->rows) to->norms[r] = 1;
    space->work += rows;
}
