// A graph's margin and its gradient, at eight points at a time, for falsification.
// It proves nothing.
#pragma once

#include "domains/affine/points.h"
#include "verifier/falsification/descent.h"

enum { DESCENT_STEPS = 12 };

// The points wait in `batch`, a block for each input. `best` has the least margin so far.
typedef struct {
    Points points;
    const Conditions *conditions;
    Block *batch, *kept, *drift;
    int waiting;
    double *best, margin;
    uint64_t random;
} Sampler;

static void open_sampler(Sampler *s, const Program *program, Pool *pool) {
    open_points(&s->points, program, pool);
    TAKE(pool, s->batch, program->inputs), TAKE(pool, s->kept, program->inputs);
    TAKE(pool, s->drift, program->inputs);
}

static inline int64_t value_read(const Sampler *s, int64_t row, int64_t k) {
    int64_t at = s->conditions->coordinates[k];
    return row < s->conditions->cuts ? at : s->points.program->results[at];
}

// Where a row is above `highest`, raise that and note the row. A cut counts only where it fails.
static void raise_to_row(const Sampler *s, int64_t row, Block *highest, int64_t *rows) {
    const Conditions *conditions = s->conditions;
    Block sum = conditions->constants[row].low - (Block){0};
    for (int64_t k = conditions->row_starts[row]; k < conditions->row_starts[row + 1]; k++)
        sum += conditions->weights[k].low * s->points.values[value_read(s, row, k)];
    for (int k = 0; k < BLOCK; k++)
        if (!(sum[k] <= (*highest)[k]) && (row >= conditions->cuts || sum[k] > 0))
            (*highest)[k] = sum[k] == sum[k] ? sum[k] : INFINITY, rows[k] = row;
}

// Return the margins of the batch, ∞ where the graph is undefined, and set the row that decides
// each.
static Block score(Sampler *s, int64_t rows[BLOCK]) {
    const Conditions *conditions = s->conditions;
    int64_t inputs = s->points.program->inputs;
    memcpy(s->points.values, s->batch, inputs * sizeof(Block));
    Block undefined = evaluate(&s->points), margins = INFINITY - (Block){0};
    for (int k = 0; k < BLOCK; k++) rows[k] = -1;
    for (int64_t t = 0; t < conditions->targets; t++) {
        Block highest = -HUGE - (Block){0};
        int64_t own[BLOCK] = {-1, -1, -1, -1, -1, -1, -1, -1};
        for (int64_t m = conditions->target_starts[t]; m < conditions->target_starts[t + 1]; m++)
            raise_to_row(s, conditions->members[m], &highest, own);
        for (int k = 0; k < BLOCK; k++)
            if (highest[k] < margins[k] && undefined[k] == 0)
                margins[k] = highest[k], rows[k] = own[k];
    }
    for (int64_t row = 0; row < conditions->cuts; row++) raise_to_row(s, row, &margins, rows);
    for (int k = 0; k < BLOCK; k++) {
        // A point on a target's edge is worth one exact replay.
        double margin = margins[k] == 0 ? -DBL_TRUE_MIN : margins[k];
        if (!(margin < s->margin)) continue;
        s->margin = margin;
        for (int64_t i = 0; i < inputs; i++) s->best[i] = s->batch[i][k];
    }
    return margins;
}

// Score the points that wait, and return the least of their margins.
static double flush(Sampler *s) {
    if (!s->waiting) return INFINITY;
    for (int64_t i = 0; i < s->points.program->inputs; i++)
        for (int k = s->waiting; k < BLOCK; k++) s->batch[i][k] = s->batch[i][0];
    int64_t rows[BLOCK];
    s->waiting = 0;
    Block margins = score(s, rows);
    return __builtin_reduce_min(margins);
}

static Descent descent_in(Sampler *s, const interval *sides) {
    int64_t n = s->points.program->inputs;
    return (Descent){BLOCK, n, n, 0, (const double *)sides, (double *)s->batch, (double *)s->kept,
                     (double *)s->drift, .random = s->random};
}

// Fill the rest of the batch with random points of a box.
static void scatter(Sampler *s, const interval *sides) {
    Descent descent = descent_in(s, sides);
    draw(&descent, s->waiting);
    s->waiting = BLOCK, s->random = descent.random;
}

static const double *score_batch(void *context, double *margins, bool with_gradients) {
    Sampler *s = context;
    const Conditions *conditions = s->conditions;
    int64_t rows[BLOCK];
    *(Block *)margins = score(s, rows);
    if (!with_gradients) return NULL;
    clear_adjoints(&s->points);
    for (int k = 0; k < BLOCK; k++)
        for (int64_t row = rows[k], m = row < 0 ? 0 : conditions->row_starts[row];
             m < conditions->row_starts[row + 1]; m++)
            s->points.adjoints[value_read(s, row, m)][k] += conditions->weights[m].low;
    pull_back(&s->points);
    return (double *)s->points.adjoints;
}

// Improve `best`, within a box.
static void descend_in(Sampler *s, const interval *sides, const volatile bool *stop) {
    Descent descent = descent_in(s, sides);
    EACH(i, descent.size) s->best[i] = within(&descent, i, s->best[i]);
    falsify(descent, s->best, 0, DESCENT_STEPS, score_batch, s, (const volatile char *)stop);
}
