// Affine forms with intervals, and their sums.
//
// A form is center + Σ coefficient·symbol ± slack, where each symbol ranges over [−1, 1] and is
// shared by all forms. Coefficients are kept in blocks of eight symbols, and blocks of zeros are
// left out. A multiple of another form shares its blocks.
//
// Rounding. A sum of k products errs by at most about k·ROUNDOFF of the sum of their magnitudes, in
// any order. Each form is therefore summed with `row_error` of its size added to its slack, and
// with the ends of its interval moved out by that share of themselves. An end at 0 stays there.
#pragma once

#include "program.h"

enum { MAX_SYMBOLS = 1 << 18, MAX_BLOCKS = 3 << 20 };

typedef struct {
    // What it adds to a sum with weight 1: the center, the slack, and bounds on −value and value.
    Quad summand;
    interval range;
    // `radius` bounds the sum of the coefficients' magnitudes. A slack of ∞ says nothing.
    double center, slack, radius;
    // The coefficients are `scale` times `count` blocks, and `own` for one more symbol, if not 0.
    double scale, own;
    int symbol, count, first_block, first_id;
} Form;

typedef enum { UNUSED, FIXED, VARYING } __attribute__((packed)) Role;

// One thread's memory for passes through a program. Arrays over the values have an entry at −1 too,
// which padding reads.
typedef struct {
    Pool pool;
    const Program *program;
    Form *forms;
    Band *bands;
    Role *roles;
    // Whether the fixed values have been bounded since the roles were given.
    bool warm;
    // The blocks of this pass, and the number of each: block b has symbols 8b to 8b + 7.
    Block *blocks;
    int *ids, used_blocks, used_ids, capacity, symbols;
    // For each block number, 1 + its place in the sum that is being formed, or 0.
    int *places, *tally;
    int *index;
    Quad *summands, *sums;
    // The first value whose operator may be undefined, or −1; and its node.
    int64_t undefined;
    const Node *undefined_node;
    // About how many vector operations the pass took.
    double work;
} Pass;

static void open_pass(Pass *pass, const Program *program) {
    Pool *pool = &pass->pool;
    size_t values = program->size + 1;
    pass->program = program;
    pass->capacity = lesser(MAX_BLOCKS, 4.0 * values * (blocks_for(values) + 160));
    pass->capacity += 2 * program->inputs;
    TAKE(pool, pass->forms, values), TAKE(pool, pass->bands, values),
        TAKE(pool, pass->roles, values);
    TAKE(pool, pass->blocks, pass->capacity), TAKE(pool, pass->ids, pass->capacity);
    TAKE(pool, pass->places, MAX_SYMBOLS / BLOCK), TAKE(pool, pass->tally, MAX_SYMBOLS / BLOCK + 1);
    TAKE(pool, pass->index, program->widest), TAKE(pool, pass->summands, program->widest);
    TAKE(pool, pass->sums, program->widest + PANEL);
    if (!pool->failed) pass->forms++, pass->bands++, pass->roles++;
}

// Forget all forms. Symbols below `reserved` are the caller's.
static inline void begin_pass(Pass *pass, int reserved) {
    pass->used_blocks = pass->used_ids = 0, pass->symbols = reserved;
    pass->undefined = -1, pass->work = 0;
}

static inline bool has_symbols(const Form *form) { return form->count || form->own != 0; }
static inline double size_of(const Form *f) { return fabs(f->center) + f->radius + f->slack; }

static inline bool has_room(const Pass *pass, int64_t blocks) {
    return greater(pass->used_blocks, pass->used_ids) + blocks <= pass->capacity;
}

// A bound from above, moved out so that it may enter a rounded sum.
static inline double summable(double end, double share) {
    double size = fabs(end);
    if (__builtin_expect((size < HUGE) & ((size >= TINY) | (size == 0)), 1))
        return end + share * size;
    return size < TINY ? (end > 0 ? 2 * TINY : 0) : end > 0 ? INFINITY : -HUGE / 2;
}

// Let a form and its interval tighten each other, and prepare it to be summed.
INLINE void finish(const Pass *pass, Form *form) {
    double size = size_of(form), share = pass->program->row_error;
    interval range = form->range;
    if (size < HUGE) {
        double reach = form->radius + form->slack + size * (4 * ROUNDOFF);
        range.low = greater(form->center - reach, range.low);
        range.high = lesser(form->center + reach, range.high);
        form->range = range;
    }
    if (!(size < HUGE && 2 * form->slack < width(range))) {
        bool bounded = magnitude(range) < HUGE / 2;
        form->center = bounded ? midpoint(range) : 0;
        form->slack = bounded ? fabs(radius_about(range, form->center)) : INFINITY;
        form->radius = form->own = form->count = 0;
        size = size_of(form);
    }
    form->summand = (Quad){form->center, form->slack + share * size, summable(-range.low, share),
                           summable(range.high, share)};
}

INLINE Quad negated(Quad summand) {
    return __builtin_shufflevector(summand, summand, 0, 1, 3, 2) * (Quad){-1, 1, 1, 1};
}

// A bound on a sum of magnitudes in `count` blocks, from its rounded value.
static inline double norm_bound(double sum, int count) {
    return sum * (1 + (2 * count + 16) * ROUNDOFF) + TINY;
}

// Copy a form's coefficients into a row of zeros, times `weight`, or add them to what is there.
static inline void add_coefficients(const Pass *pass, const Form *form, double weight, Block *row) {
    const Block *blocks = pass->blocks + form->first_block;
    const int *ids = pass->ids + form->first_id;
    for (int k = 0; k < form->count; k++) row[ids[k]] += weight * form->scale * blocks[k];
    if (form->own != 0) ((double *)row)[form->symbol] += weight * form->own;
}

INLINE void add_block(Pass *pass, Form *sum, int id, Block block) {
    int place = pass->places[id];
    if (place) {
        pass->blocks[sum->first_block + place - 1] += block;
    } else {
        pass->blocks[sum->first_block + sum->count] = block;
        pass->ids[sum->first_id + sum->count] = id;
        pass->places[id] = ++sum->count;
    }
}

INLINE Block in_lane(int lane, double x) {
    static const int64_t window[2 * BLOCK] = {[BLOCK - 1] = -1};
    return (Block)(*(const BlockBits *)(window + BLOCK - 1 - lane) & (BlockBits)(x - (Block){0}));
}

// Give `sum` the coefficients of Σ weights[j]·forms[sources[j]]. With `spare`, leave it room for a
// symbol of its own. If memory is short, they all go to its slack.
INLINE void sum_coefficients(Pass *pass, Form *sum, const int64_t *sources, const double *weights,
                             int64_t count, bool spare) {
    int64_t live = 0, last = 0, most = 0;
    for (int64_t j = 0; j < count; j++) {
        const Form *form = &pass->forms[sources[j]];
        if (weights[j] != 0 && has_symbols(form)) live++, last = j, most += form->count + 1;
    }
    sum->radius = sum->own = sum->count = 0, sum->scale = 1;
    if (!live) return;
    const Form *only = &pass->forms[sources[last]];
    if (live == 1 && !(spare && only->own != 0)) {
        sum->first_block = only->first_block, sum->first_id = only->first_id;
        sum->count = only->count, sum->symbol = only->symbol;
        sum->scale = weights[last] * only->scale, sum->own = weights[last] * only->own;
        sum->radius = norm_bound(fabs(weights[last]) * only->radius, 0);
        return;
    }
    bool room = has_room(pass, lesser(most, blocks_for(pass->symbols)));
    sum->first_block = pass->used_blocks, sum->first_id = pass->used_ids;
    for (int64_t j = 0; j <= last; j++) {
        const Form *form = &pass->forms[sources[j]];
        if (weights[j] == 0) continue;
        if (!room) {
            sum->slack = add_up(sum->slack, mul_up(fabs(weights[j]), form->radius));
            continue;
        }
        const Block *blocks = pass->blocks + form->first_block;
        const int *ids = pass->ids + form->first_id;
        double factor = weights[j] * form->scale;
        for (int k = 0, n = form->count; k < n; k++)
            add_block(pass, sum, ids[k], factor * blocks[k]);
        if (form->own != 0)
            add_block(pass, sum, (unsigned)form->symbol / BLOCK,
                      in_lane((unsigned)form->symbol % BLOCK, weights[j] * form->own));
    }
    for (int k = 0; k < sum->count; k++) pass->places[pass->ids[sum->first_id + k]] = 0;
    pass->used_blocks += sum->count, pass->used_ids += sum->count, pass->work += 4 * most;
    sum->radius = norm_bound(norm_of(pass->blocks + sum->first_block, sum->count), sum->count);
}

// Turn a form's slack into a new symbol, so that later sums can cancel it. It must have none yet.
static inline void name_slack(Pass *pass, Form *form) {
    if (pass->symbols >= MAX_SYMBOLS || !(form->slack < HUGE)) return;
    form->symbol = pass->symbols++, form->own = form->slack, form->slack = 0;
    form->radius = (form->radius + form->own) * (1 + 4 * ROUNDOFF);
}

// Let a value range over an interval: as this symbol, or as none if that is negative.
static inline void set_interval(Pass *pass, int64_t value, interval range, int symbol) {
    Form *form = &pass->forms[value];
    *form = (Form){.range = range, .slack = INFINITY, .scale = 1};
    if (symbol >= 0 && symbol < MAX_SYMBOLS && magnitude(range) < HUGE / 2) {
        form->center = midpoint(range), form->slack = 0, form->symbol = symbol;
        form->radius = form->own = radius_about(range, form->center);
    }
    finish(pass, form);
}
