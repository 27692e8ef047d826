// Looks for witnesses in plain floats, eight points at a time. It proves nothing.
#pragma once

#include "domains/affine/points.h"

enum { DESCENT_STEPS = 12 };

// The points wait in `batch`, a block for each input. `best` has the least margin so far.
typedef struct {
    Points points;
    const Conditions *conditions;
    Block *batch, *kept, *gradient;
    int waiting;
    double *best, margin;
    uint64_t random;
} Sampler;

static void open_sampler(Sampler *s, const Program *program, Pool *pool) {
    open_points(&s->points, program, pool);
    TAKE(pool, s->batch, program->inputs), TAKE(pool, s->kept, program->inputs);
    TAKE(pool, s->gradient, program->inputs);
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

// Fill the rest of the batch with corners of a box and points inside it.
static void scatter(Sampler *s, const interval *sides) {
    for (; s->waiting < BLOCK; s->waiting++)
        for (int64_t i = 0; i < s->points.program->inputs; i++) {
            double share = s->waiting & 1 ? uniform(&s->random) < 0.5 : uniform(&s->random);
            double x = sides[i].low * (1 - share) + sides[i].high * share;
            s->batch[i][s->waiting] = clip(x, sides[i].low, sides[i].high);
        }
}

// From `best` and from random points, take signed gradient steps that shorten where they fail.
static void descend_in(Sampler *s, const interval *sides, const volatile bool *stop) {
    const Conditions *conditions = s->conditions;
    int64_t inputs = s->points.program->inputs, rows[BLOCK];
    for (int64_t i = 0; i < inputs; i++)
        s->batch[i][0] = s->best[i] = clip(s->best[i], sides[i].low, sides[i].high);
    s->waiting = 1, scatter(s, sides), s->waiting = 0;
    Block least = INFINITY - (Block){0}, strides = 0.5 - (Block){0};
    for (int step = 0; !*stop; step++) {
        Block margins = score(s, rows);
        if (step == DESCENT_STEPS) return;
        clear_adjoints(&s->points);
        for (int k = 0; k < BLOCK; k++)
            for (int64_t row = rows[k], m = row < 0 ? 0 : conditions->row_starts[row];
                 m < conditions->row_starts[row + 1]; m++)
                s->points.adjoints[value_read(s, row, m)][k] += conditions->weights[m].low;
        pull_back(&s->points);
        for (int k = 0; k < BLOCK; k++) {
            bool better = margins[k] < least[k] || !step;
            if (better) least[k] = margins[k];
            else strides[k] /= 3;
            for (int64_t i = 0; i < inputs; i++) {
                if (better)
                    s->kept[i][k] = s->batch[i][k], s->gradient[i][k] = s->points.adjoints[i][k];
                double sign = (s->gradient[i][k] > 0) - (s->gradient[i][k] < 0);
                s->batch[i][k] = clip(s->kept[i][k] - sign * strides[k] * width(sides[i]),
                                      sides[i].low, sides[i].high);
            }
        }
    }
}
