// Follows zonotopes through a loop until they may meet a target, and says what made them loose.
#pragma once

#include "points.h"
#include "reduction.h"

// At most this many rows are combined to keep a zonotope from a target.
enum { COMBINED_ROWS = 16, TAPE_ENTRIES = 1 << 22 };

// An operator's band at one step: its slopes, and its error per unit of each argument's width.
typedef struct {
    float slopes[2], errors[2];
} Entry;

// See `Reach` in reach.py. Arrays have an entry per cell, and those of results may be NULL.
typedef struct {
    int64_t cells, states, steps, first, kept, limit, split_steps;
    Zonotope starts, ends;
    const interval *noise, *split_noise;
    const Conditions *conditions;
    int64_t *reached, *undefined;
    bool *touching;
    double *margins, *directions, *looseness, *gradients;
    interval *tube;
    const volatile bool *stop;
    // Rows of five for `sums`: how many there is room for, and how many there are.
    double *sums;
    int64_t room, *summands;
} Task;

typedef struct {
    Pass pass;
    Points points;
    Reduction reduction;
    Simplex simplex;
    Zonotope state;
    Entry *tape;
    int64_t applied, taped;
    // The cuts' planes, those of a target's rows, and their sum.
    Plane planes[2 * COMBINED_ROWS + 1];
    int cuts;
    int64_t cut_rows[COMBINED_ROWS];
    Block *carried;
} Follower;

static void open_follower(Follower *f, const Program *program, int64_t stride) {
    Pool *pool = &f->pass.pool;
    int64_t n = greater(program->inputs, program->outputs);
    open_pass(&f->pass, program), open_points(&f->points, program, pool);
    open_reduction(&f->reduction, n, stride, pool);
    open_simplex(&f->simplex, 2 * COMBINED_ROWS, MAX_SYMBOLS, pool);
    TAKE(pool, f->state.centers, n), TAKE(pool, f->state.slacks, n), TAKE(pool, f->state.ranges, n);
    TAKE(pool, f->state.terms, n * stride), TAKE(pool, f->tape, TAPE_ENTRIES),
        TAKE(pool, f->carried, n);
    Block *slopes = take(pool, (2 * COMBINED_ROWS + 1) * (MAX_SYMBOLS / BLOCK), sizeof(Block));
    if (pool->failed) return;
    for (int r = 0; r <= 2 * COMBINED_ROWS; r++)
        f->planes[r].slopes = slopes + r * (MAX_SYMBOLS / BLOCK);
    f->state.stride = stride;
    for (int64_t i = 0; i < program->inputs; i++) f->pass.roles[i] = VARYING;
    for (int64_t i = 0; i < program->outputs; i++)
        f->pass.roles[program->results[i]] |= program->results[i] >= program->inputs;
    give_roles(&f->pass);
    for (const Node *node = program->nodes; node < program->nodes + program->count; node++)
        f->applied += node->kind == APPLY ? node->rows : 0;
}

// Set a plane below a row of conditions, over the first `symbols` symbols.
static void plane_of_row(const Pass *pass, const Conditions *conditions, int64_t row,
                         const int64_t *values, int symbols, Plane *plane) {
    int64_t from = conditions->row_starts[row], to = conditions->row_starts[row + 1];
    double constant = conditions->constants[row].low, size = fabs(constant),
           *slopes = (double *)plane->slopes;
    int all = blocks_for(pass->symbols);
    memset(slopes, 0, all * sizeof(Block));
    for (int64_t k = from; k < to; k++) {
        int64_t at = conditions->coordinates[k];
        const Form *form = &pass->forms[values ? values[at] : at];
        interval weight = conditions->weights[k];
        add_coefficients(pass, form, weight.low, plane->slopes);
        constant += weight.low * form->center - fabs(weight.low) * form->slack -
                    width(weight) * size_of(form);
        size += magnitude(weight) * size_of(form);
    }
    for (int s = symbols; s < all * BLOCK; s++) constant -= fabs(slopes[s]), slopes[s] = 0;
    int64_t terms = 3 * (to - from) + greater(all * BLOCK - symbols, 0) + 8;
    plane->constant = size < HUGE ? constant - size * terms * (2 * ROUNDOFF) - TINY : -INFINITY;
    if (!(size < HUGE)) memset(slopes, 0, all * sizeof(Block));
}

static void add_direction(const Conditions *conditions, int64_t row, double factor,
                          double *direction) {
    for (int64_t k = conditions->row_starts[row]; k < conditions->row_starts[row + 1]; k++)
        direction[conditions->coordinates[k]] += factor * conditions->weights[k].low;
}

// Note the factors that refute a target: those of `count` members of it, and then of the cuts.
// A row that does so alone is not worth noting.
static void note_sum(const Follower *f, const Task *task, int64_t cell, int64_t step,
                     int64_t target, const int64_t *members, int count, const double *factors) {
    const int64_t *ends = task->conditions->target_starts + target;
    int used = 0;
    for (int r = 0; r < count + f->cuts; r++) used += factors[r] > 0;
    for (int r = 0; used > 1 && r < count + f->cuts; r++) {
        int64_t row = (r < count ? members[r] : ends[1] + f->cut_rows[r - count]) - ends[0];
        double summand[5] = {cell, step, target, row, factors[r]};
        if (factors[r] > 0 && ++*task->summands <= task->room)
            memcpy(task->sums + 5 * (*task->summands - 1), summand, sizeof summand);
    }
}

// Whether the state, which is `values` or else the inputs, may meet a target. If so, `margin` and
// `direction` are of the sum of rows that comes nearest to keeping it from the deepest one.
static bool may_meet(Follower *f, const Task *task, int64_t cell, int64_t step,
                     const int64_t *values, double *margin, double *direction) {
    const Conditions *conditions = task->conditions;
    const Pass *pass = &f->pass;
    int blocks = blocks_for(pass->symbols), start_blocks = blocks_for(task->kept);
    bool meets = false;
    for (int64_t t = 0; t < conditions->targets; t++) {
        Plane *planes[2 * COMBINED_ROWS];
        double factors[2 * COMBINED_ROWS] = {0}, total = 0;
        int64_t rows[COMBINED_ROWS], members[COMBINED_ROWS];
        int count = 0;
        bool apart = false;
        for (int64_t k = conditions->target_starts[t];
             k < conditions->target_starts[t + 1] && !apart; k++) {
            interval range = range_of_row(pass, conditions, conditions->members[k], values);
            apart = fails_from(conditions, conditions->members[k], range.low);
            if (range.high >= 0 && count < COMBINED_ROWS)
                members[count] = k, rows[count++] = conditions->members[k];
        }
        if (apart) continue;
        for (int r = 0; r < count; r++)
            plane_of_row(pass, conditions, rows[r], values, MAX_SYMBOLS,
                         planes[r] = &f->planes[COMBINED_ROWS + r]);
        for (int r = 0; r < f->cuts; r++) {
            planes[count + r] = &f->planes[r];
            memset(f->planes[r].slopes + start_blocks, 0, (blocks - start_blocks) * sizeof(Block));
        }
        double low = !count ? -INFINITY
                            : separate(&f->simplex, planes, count + f->cuts, count, blocks, factors,
                                       NULL, &f->planes[2 * COMBINED_ROWS]);
        if (low > 0 && task->sums) note_sum(f, task, cell, step, t, members, count, factors);
        if (low > 0) continue;
        for (int r = 0; r < count; r++) total += factors[r];
        low = total > 0 ? low / total : -INFINITY;
        if (meets && !(low < *margin)) continue;
        meets = true, *margin = low;
        memset(direction, 0, greater(task->states, pass->program->outputs) * sizeof(double));
        for (int r = 0; r < count && total > 0; r++)
            add_direction(conditions, rows[r], factors[r] / total, direction);
    }
    return meets;
}

// Note the cuts over the symbols that are kept. Return false if no start meets them.
static bool note_cuts(Follower *f, const Task *task) {
    const Conditions *conditions = task->conditions;
    f->cuts = 0;
    for (int64_t row = 0; conditions && row < conditions->cuts; row++) {
        interval range = range_of_row(&f->pass, conditions, row, NULL);
        if (fails_from(conditions, row, range.low)) return false;
        if (range.high <= 0 || f->cuts == COMBINED_ROWS) continue;
        f->cut_rows[f->cuts] = row;
        plane_of_row(&f->pass, conditions, row, NULL, task->kept, &f->planes[f->cuts]);
        if (least_of_plane(&f->planes[f->cuts++], blocks_for(task->kept)) > 0) return false;
    }
    return true;
}

static void record_bands(Follower *f) {
    const Pass *pass = &f->pass;
    Entry *entry = f->tape + f->taped++ * f->applied;
    for (const Node *node = pass->program->nodes;
         node < pass->program->nodes + pass->program->count; node++)
        for (int64_t p = 0, value = node->first; node->kind == APPLY && p < node->rows;
             p++, value++) {
            const Band *band = &pass->bands[value];
            *entry = (Entry){0};
            bool known =
                pass->roles[value] == VARYING && (pass->undefined < 0 || value < pass->undefined);
            for (int k = 0; known && k < node->width; k++) {
                double error = width(band->offset) /
                               width(pass->forms[node->sources[p * node->width + k]].range);
                entry->slopes[k] = band->slopes[k];
                entry->errors[k] =
                    error < FLT_MAX && !(k && node->operator.code == GATE) ? error : 0;
                if (operator_at(node, node->sources + p * node->width)->code == SQUARE) break;
            }
            entry++;
        }
}

static const interval *noise_at(const Task *task, int64_t cell, int64_t step, int64_t count) {
    return step < task->split_steps ? task->split_noise + (cell * task->split_steps + step) * count
                                    : task->noise;
}

// Random numbers of mean 0 and variance 1, in every lane but the first.
static inline Block probes(uint64_t *random) {
    Block block = {0};
    for (int k = 1; k < BLOCK; k++) block[k] = (uniform(random) - 0.5) * 3.4641;
    return block;
}

// Looseness and gradient of the variable whose unit of change moves the adjoints by `pulled`.
static inline void note_looseness(const Task *task, int64_t at, Block pulled) {
    double slope = pulled[0];
    pulled[0] = 0;
    double looseness = sqrt(block_sum(pulled * pulled) / (BLOCK - 1)) + fabs(slope) / 1024;
    task->looseness[at] = looseness == looseness ? looseness : INFINITY,
    task->gradients[at] = slope == slope ? slope : 0;
}

// One backward pass along the bands gives each error's share of the looseness in a direction. Sent
// back with random factors, those shares come out divided among the variables that widen them.
static void explain(Follower *f, const Task *task, int64_t cell, const Zonotope *start,
                    const double *direction) {
    const Program *program = f->pass.program;
    int64_t count = program->inputs - task->states,
            at = cell * (task->kept + task->split_steps * count);
    Block *adjoints = f->points.adjoints;
    uint64_t random = 0;
    for (int64_t i = 0; i < greater(task->states, program->outputs); i++)
        f->carried[i] = (Block){direction[i]};
    for (int64_t step = f->taped - 1; step >= 0; step--) {
        clear_adjoints(&f->points);
        const Node *undefined =
            f->pass.undefined < 0 || step + 1 < f->taped ? NULL : f->pass.undefined_node;
        for (int k = 0; undefined && k < undefined->width; k++)
            adjoints[undefined->sources[(f->pass.undefined - undefined->first) * undefined->width +
                                        k]] += probes(&random);
        for (int64_t i = 0; !undefined && i < program->outputs; i++)
            adjoints[program->results[i]] += f->carried[i];
        const Entry *entries = f->tape + (step + 1) * f->applied;
        for (const Node *node = program->nodes + program->count; node-- != program->nodes;) {
            if (node->kind != APPLY) pull_back_affine(&f->points, node);
            else entries -= node->rows;
            for (int64_t p = 0; node->kind == APPLY && p < node->rows; p++)
                for (int k = 0; k < node->width; k++) {
                    Block adjoint = adjoints[node->first + p],
                          *source = &adjoints[node->sources[p * node->width + k]];
                    if (entries[p].slopes[k] != 0)
                        *source += (double)entries[p].slopes[k] * adjoint;
                    if (entries[p].errors[k] != 0 && adjoint[0] != 0)
                        *source += adjoint[0] * entries[p].errors[k] * probes(&random);
                }
        }
        memcpy(f->carried, adjoints, task->states * sizeof(Block));
        for (int64_t j = 0; step < task->split_steps && j < count; j++)
            note_looseness(task, at + task->kept + step * count + j,
                       adjoints[task->states + j] *
                           (width(noise_at(task, cell, step, count)[j]) / 2));
    }
    for (int64_t s = 0; s < task->kept; s++) {
        Block pulled = {0};
        for (int64_t i = 0; i < task->states; i++)
            if (start->terms[i * start->stride + s] != 0)
                pulled += start->terms[i * start->stride + s] * f->carried[i];
        note_looseness(task, at + s, pulled);
    }
}

static inline Zonotope zonotope_of(const Zonotope *all, int64_t cell, int64_t n) {
    return (Zonotope){all->centers + cell * n,
                      all->terms + cell * n * all->stride,
                      all->slacks + cell * n,
                      all->ranges + cell * n,
                      all->stride,
                      all->stride};
}

static void follow_cell(Follower *f, const Task *task, int64_t cell) {
    Pass *pass = &f->pass;
    const Program *program = pass->program;
    int64_t count = program->inputs - task->states, n = program->outputs, step = 0;
    Zonotope start = zonotope_of(&task->starts, cell, task->states);
    double *margin = &task->margins[cell],
           *direction = task->directions + cell * (int64_t)greater(n, task->states);
    load_state(pass, &start, task->states), f->taped = 0;
    bool empty = !note_cuts(f, task);
    bool touching = !empty && task->conditions && task->first <= 0 &&
                    may_meet(f, task, cell, 0, NULL, margin, direction);
    for (; !empty && !touching && step < task->steps; step++) {
        if (step) load_state(pass, &f->state, task->states);
        for (int64_t j = 0; j < count; j++) {
            set_interval(pass, task->states + j, noise_at(task, cell, step, count)[j],
                         pass->symbols);
            pass->symbols += pass->forms[task->states + j].own != 0;
        }
        touching = *task->stop || !forward(pass, task->stop);
        if (task->looseness && (f->taped + 1) * f->applied <= TAPE_ENTRIES) record_bands(f);
        if (touching) continue;
        for (int64_t i = 0; task->tube && i < n; i++)
            task->tube[(cell * task->steps + step) * n + i] =
                pass->forms[program->results[i]].range;
        touching = task->conditions && step + 1 >= task->first &&
                   may_meet(f, task, cell, step + 1, program->results, margin, direction);
        bool last = touching || step + 1 == task->steps;
        if (!last) store_state(pass, &f->reduction, &f->state, task->kept, task->limit);
        if (last && task->ends.centers) {
            Zonotope end = zonotope_of(&task->ends, cell, n);
            store_state(pass, &f->reduction, &end, task->kept, task->limit);
        }
    }
    task->reached[cell] = empty ? -1 : step, task->touching[cell] = touching;
    task->undefined[cell] = pass->undefined < 0 ? -1 : pass->undefined_node - program->nodes;
    if (task->looseness && !empty && (touching || !task->conditions))
        explain(f, task, cell, &start, direction);
}
