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

#include <string.h>

#include "native/lanes.h"

enum { PIVOTS_PER_VARIABLE = 6, MANY_CANDIDATES = 32 };
#define FEASIBLE 1e-13
#define LEAST_PIVOT 1e-11
// A smaller entry is what rounding left of a zero.
#define LEAST_ENTRY 1e-14
#define LEAST_SPAN 0x1p-500

typedef double Quad __attribute__((vector_size(32), aligned(8), may_alias));

// The method's state. A search that branches has one for each level of its tree.
typedef struct {
    double **columns;
    double *entries;        // room for the columns that it does not share
    double *limits, *norms; // for each row: its variable's upper end, and about its squared length
    int *basic, *free;      // the variable of each row, and of each column
    bool *raised, *held;    // for each variable: whether it is free and at 1; whether it stays at 0
} Tableau;

// Where the slope of a concave, piecewise linear function drops, and by how much.
typedef struct {
    double place, drop;
} Corner;

// A linear program: to minimise the highest of its first `objectives` rows, keeping the others at
// most 0. A row has a coefficient for each variable, and then a constant. The first variables are
// the `inputs`; the others are held back by rows, and need no long steps.
typedef struct {
    int objectives, rows, variables, inputs, lead, levels;
    double *program, *scales, *multipliers;
    double *pivot_row, *ratios;                 // for each column, in a ratio test
    int *candidates, *involved, involved_count; // columns: that may enter; that the pivot row has
    int *outside;                               // rows that are infeasible
    Corner *corners;
    Tableau *tableaux;
    int64_t work;              // in vector multiply-adds or their like
    const volatile char *stop; // or NULL
} Simplex;

// Columns are padded with zeros to a whole number of registers.
INLINE int column_size(int rows) { return (rows + 3) / 4 * 4; }

// Points an array at the next cache line from `start`, and moves that past it.
#define PLACE(start, array, count)                                                                 \
    (start = (start + 63) / 64 * 64, (array) = (void *)start, start += (count) * sizeof *(array))

// Points the arrays into the memory from `start`, and returns its end. From 0, it only measures.
static uintptr_t lay_out_simplex(Simplex *lp, size_t rows, size_t variables, uintptr_t start) {
    bool measuring = !start;
    size_t columns = variables + 2;
    PLACE(start, lp->tableaux, lp->levels), PLACE(start, lp->program, rows * columns);
    PLACE(start, lp->scales, rows), PLACE(start, lp->multipliers, rows + 1);
    PLACE(start, lp->pivot_row, columns), PLACE(start, lp->ratios, columns);
    PLACE(start, lp->candidates, columns), PLACE(start, lp->involved, columns);
    PLACE(start, lp->outside, rows), PLACE(start, lp->corners, columns);
    EACH(level, lp->levels) {
        Tableau t;
        PLACE(start, t.basic, rows), PLACE(start, t.limits, rows), PLACE(start, t.norms, rows);
        PLACE(start, t.free, columns), PLACE(start, t.columns, columns);
        PLACE(start, t.raised, rows + variables), PLACE(start, t.held, rows + variables);
        PLACE(start, t.entries, column_size(rows) * columns);
        if (!measuring) lp->tableaux[level] = t;
    }
    return start + 64;
}

INLINE const double *values_of(const Simplex *lp, const Tableau *tableau) {
    return tableau->columns[lp->variables + 1];
}

INLINE double objective(const Simplex *lp, const Tableau *tableau) {
    return values_of(lp, tableau)[lp->lead];
}

INLINE double *program_row(const Simplex *lp, int r) {
    return lp->program + (size_t)r * (lp->variables + 1);
}

// Makes column j `scale` times itself plus `factor` times another column, and returns it.
INLINE double *combine(Simplex *lp, Tableau *tableau, int j, double scale, double factor,
                       const double *other) {
    int size = column_size(lp->rows);
    const Quad *old = (const Quad *)tableau->columns[j], *added = (const Quad *)other;
    Quad *new = (Quad *)(tableau->columns[j] = tableau->entries + (size_t)j * size);
#pragma clang loop unroll_count(2)
    EACH(q, size / 4) new[q] = added[q] * factor + old[q] * scale;
    lp->work += size / 8 + 1;
    return (double *)new;
}

// Moves a free variable to the other end of its range.
static void flip(Simplex *lp, Tableau *tableau, int j) {
    bool *raised = &tableau->raised[tableau->free[j]];
    combine(lp, tableau, lp->variables + 1, 1, *raised ? -1 : 1, tableau->columns[j]);
    *raised = !*raised;
}

// Swaps a basic variable, which goes to `limit`, for a free one. `entering` has read its row.
static void pivot(Simplex *lp, Tableau *tableau, int row, int column, double limit) {
    int n = lp->variables, entering = tableau->free[column], leaving = tableau->basic[row];
    const double *chosen = tableau->columns[column], *entries = lp->pivot_row;
    double inverse = 1 / chosen[row], step = (limit - values_of(lp, tableau)[row]) * inverse;
    combine(lp, tableau, n + 1, 1, step, chosen)[row] = tableau->raised[entering] + step;
    EACH(c, lp->involved_count) {
        int j = lp->involved[c];
        double factor = -entries[j] * inverse;
        if (j == column) continue;
        combine(lp, tableau, j, 1, factor, chosen)[row] = factor;
    }
    const double *scaled = combine(lp, tableau, column, inverse, 0, chosen);
    double *restrict norms = tableau->norms, norm = norms[row];
    for (int r = 0, rows = lp->rows; r < rows; r++)
        norms[r] = __builtin_fmax(scaled[r] * scaled[r] * norm, norms[r]);
    norms[row] = greater(norm * inverse * inverse, 1), tableau->columns[column][row] = inverse;
    tableau->basic[row] = entering, tableau->free[column] = leaving;
    tableau->limits[row] = entering < n ? 1 : INFINITY;
    tableau->raised[entering] = false, tableau->raised[leaving] = limit > 0;
}

// Scales each row by its range, and returns the objective row whose least value is highest.
static int scale_rows(Simplex *lp) {
    int n = lp->variables, lead = 0;
    double highest = -2;
    EACH(r, lp->rows) {
        const double *row = program_row(lp, r);
        double least = row[n], span = LEAST_SPAN;
        EACH(i, n) least += lesser(row[i], 0), span += fabs(row[i]);
        double scale = lp->scales[r] = 1 / greater(span, -least);
        if (r < lp->objectives && least * scale > highest) lead = r, highest = least * scale;
    }
    return lead;
}

// Fills the first tableau, at the corner where the lead row is least.
static void start_simplex(Simplex *lp) {
    Tableau *tableau = lp->tableaux;
    int n = lp->variables, size = column_size(lp->rows), lead = lp->lead = scale_rows(lp);
    EACH(j, n + 2) {
        double *column = tableau->columns[j] = tableau->entries + (size_t)j * size;
        // Column n is the lead row's own room; the last one starts from the rows' constants.
        const double *posed = lp->program + (j < n ? j : n);
        double leading = j == n ? 1 : posed[(size_t)lead * (n + 1)] * lp->scales[lead];
        ((Quad *)column)[size / 4 - 1] = (Quad){0};
        EACH(r, lp->rows)
            column[r] = j == n ? 0 : -posed[(size_t)r * (n + 1)] * lp->scales[r];
        EACH(r, lp->objectives) column[r] += leading;
        column[lead] = leading;
    }
    memset(tableau->raised, false, n + lp->rows), memset(tableau->held, false, n + lp->rows);
    EACH(r, lp->rows)
        tableau->basic[r] = n + r, tableau->limits[r] = INFINITY, tableau->norms[r] = 1;
    EACH(j, n + 1) tableau->free[j] = j < n ? j : n + lead;
    EACH(j, n)
        if (tableau->columns[j][lead] < 0) flip(lp, tableau, j);
}

// Keeps the variable of a row at 0 from now on.
INLINE void hold(Tableau *tableau, int row) {
    tableau->held[tableau->basic[row]] = true, tableau->limits[row] = 0;
}

// The same for any variable of the first tableau, before its first pivot.
static void hold_at_start(Simplex *lp, int variable) {
    Tableau *tableau = lp->tableaux;
    if (variable >= lp->variables) hold(tableau, variable - lp->variables);
    else if (tableau->raised[variable]) flip(lp, tableau, variable);
    tableau->held[variable] = true;
}

// Returns the row that is furthest outside its range, or -1 if all are feasible.
static int leaving(Simplex *lp, const Tableau *tableau) {
    const double *values = values_of(lp, tableau), *limits = tableau->limits;
    int *outside = lp->outside, count = 0, row = -1;
    for (int r = 0, rows = lp->rows; r < rows; r++)
        outside[count] = r, count += greater(-values[r], values[r] - limits[r]) > FEASIBLE;
    double worst = 0;
    EACH(c, count) {
        int r = outside[c];
        double distance = greater(-values[r], values[r] - limits[r]);
        double score = r == lp->lead ? 0 : distance * distance / tableau->norms[r];
        row = score > worst ? r : row, worst = greater(score, worst);
    }
    return row;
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

// Flips at once the candidates that are sure to be passed, and drops them. Returns what is `left`.
static double flip_cheapest(Simplex *lp, Tableau *tableau, int *count, double left) {
    int kept = 0;
    EACH(c, *count) {
        int j = lp->candidates[c];
        double drop = tableau->free[j] < lp->inputs ? fabs(lp->pivot_row[j]) : left;
        lp->corners[c] = (Corner){lp->ratios[c], drop};
    }
    double place = place_of_drop(lp->corners, *count, left - FEASIBLE);
    EACH(c, *count) {
        int j = lp->candidates[c];
        if (lp->ratios[c] < place) flip(lp, tableau, j), left -= fabs(lp->pivot_row[j]);
        else lp->candidates[kept] = j, lp->ratios[kept++] = lp->ratios[c];
    }
    *count = kept;
    return left;
}

// Returns the column that moves a row by `needed` at least cost, or -1 if none can.
//
// Inputs that cost less, but cannot move it far enough, go to their other ends on the way.
static int entering(Simplex *lp, Tableau *tableau, int row, double needed) {
    double *entries = lp->pivot_row, *ratios = lp->ratios;
    int *candidates = lp->candidates, count = 0;
    int *involved = lp->involved, nonzero = 0;
    EACH(j, lp->variables + 1) {
        entries[j] = tableau->columns[j][row];
        involved[nonzero] = j, nonzero += fabs(entries[j]) > LEAST_ENTRY;
    }
    lp->involved_count = nonzero;
    EACH(c, nonzero) {
        int j = involved[c], variable = tableau->free[j];
        double sign = tableau->raised[variable] ? -1 : 1;
        double effect = sign * copysign(1, needed) * entries[j];
        // Among costs of about 0, the largest pivot wins.
        double cost = greater(sign * tableau->columns[j][lp->lead], 0) + LEAST_PIVOT;
        candidates[count] = j, ratios[count] = cost / effect;
        count += (effect > LEAST_PIVOT) & !tableau->held[variable];
    }
    lp->work += lp->variables;
    for (double left = fabs(needed); count;) {
        int best = 0;
        EACH(c, count)
            if (ratios[c] < ratios[best]) best = c;
        int j = candidates[best];
        left -= fabs(entries[j]);
        if (count == 1 || tableau->free[j] >= lp->inputs || !(left > FEASIBLE)) return j;
        flip(lp, tableau, j);
        count--, candidates[best] = candidates[count], ratios[best] = ratios[count];
        if (count > MANY_CANDIDATES) left = flip_cheapest(lp, tableau, &count, left);
    }
    return -1;
}

// Takes at most so many pivots, until the objective is least or past `enough`.
// Returns the lead row, or an infeasible one.
static int improve(Simplex *lp, Tableau *tableau, double enough, int steps) {
    while (steps-- && !(objective(lp, tableau) > enough) && !(lp->stop && *lp->stop)) {
        int row = leaving(lp, tableau);
        if (row < 0) break;
        double value = values_of(lp, tableau)[row], limit = value < 0 ? 0 : tableau->limits[row];
        int column = entering(lp, tableau, row, limit - value);
        if (column < 0) return row;
        pivot(lp, tableau, row, column, limit);
    }
    return lp->lead;
}

static int solve(Simplex *lp, Tableau *tableau, double enough) {
    return improve(lp, tableau, enough, PIVOTS_PER_VARIABLE * (lp->variables + 1));
}

// Leaves in `multipliers` those of the program's rows that give the objective, or that show a row
// to be infeasible.
static void read_multipliers(Simplex *lp, const Tableau *tableau, int row) {
    double *multipliers = lp->multipliers;
    double sign = row == lp->lead || values_of(lp, tableau)[row] > 0 ? 1 : -1;
    int n = lp->variables;
    EACH(r, lp->rows) multipliers[r] = 0;
    if (row != lp->lead && tableau->basic[row] >= n)
        multipliers[tableau->basic[row] - n] = -sign;
    EACH(j, n + 1) {
        if (tableau->free[j] >= n)
            multipliers[tableau->free[j] - n] = sign * tableau->columns[j][row];
    }
    EACH(r, lp->rows) multipliers[r] *= lp->scales[r];
}

// Writes the values of the inputs.
static void read_inputs(const Simplex *lp, const Tableau *tableau, double *point) {
    const double *values = values_of(lp, tableau);
    EACH(i, lp->inputs) point[i] = tableau->raised[i];
    EACH(r, lp->rows) {
        if (r != lp->lead && tableau->basic[r] < lp->inputs && values[r] > 0)
            point[tableau->basic[r]] = lesser(values[r], 1);
    }
}

// Makes `to` a copy. `from` must not change while it is in use.
static void copy_tableau(Simplex *lp, const Tableau *from, Tableau *to) {
    size_t n = lp->variables, rows = lp->rows;
    memcpy(to->columns, from->columns, (n + 2) * sizeof(double *));
    memcpy(to->limits, from->limits, rows * sizeof(double));
    memcpy(to->basic, from->basic, rows * sizeof(int));
    memcpy(to->free, from->free, (n + 1) * sizeof(int));
    memcpy(to->raised, from->raised, n + rows);
    memcpy(to->held, from->held, n + rows);
    EACH(r, lp->rows) to->norms[r] = 1;
    lp->work += rows;
}
