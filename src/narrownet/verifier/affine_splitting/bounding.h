// Bounds one box against a case's targets, and shrinks it to the part that may still meet one
// (Zhou et al., Clip-and-Verify, 2025).
#pragma once

#include "domains/affine/substitution.h"
#include "domains/steps.h"

// At most GROUP rows of a target, and GROUP cuts, are combined. SLOTS rows' bounds are remembered.
enum { GROUP = 16, SLOTS = 4 * GROUP, MOST_TUNING = 16 };
#define SHARED_BLAME 0.25

// plane + curve, which is convex, is below a row; and `tangent` is below that.
typedef struct {
    int64_t row;
    Plane plane, tangent;
    Quadratic curve;
    double *losses;
    Choices choices;
} RowBound;

typedef struct {
    Pass pass;
    Backward back;
    Simplex simplex;
    const Conditions *conditions;
    const volatile bool *stop;
    // Whether bounds are of second order.
    bool curved;
    RowBound *bounds, sum;
    int bounded;
    // The part of the cube of symbols that may meet the target in hand, and any target so far.
    interval *part, *parts;
    // Where the last bound is least.
    double *point;
    // The steps of a proof, the target in hand, and where its steps begin.
    Log log;
    int64_t target;
    Mark begun;
    // The checker's symbol for each of the first free inputs; −1 for one that has become thin.
    int symbols[LANES];
} Bounder;

static void open_bounder(Bounder *b, const Program *program) {
    Pool *pool = &b->pass.pool;
    int blocks = blocks_for(program->inputs + LANES);
    open_pass(&b->pass, program), open_backward(&b->back, &b->pass);
    open_simplex(&b->simplex, 2 * GROUP, blocks * BLOCK, pool);
    TAKE(pool, b->bounds, SLOTS), TAKE(pool, b->point, blocks * BLOCK);
    TAKE(pool, b->part, program->inputs), TAKE(pool, b->parts, program->inputs);
    Block *slopes = take(pool, 2 * (SLOTS + 1) * blocks, sizeof(Block));
    int64_t symbols = lesser(program->size, MAX_SYMBOLS) + 2 * BLOCK;
    double *losses = take(pool, (SLOTS + 1) * symbols, sizeof(double));
    Choice *choices = take(pool, program->margin ? (SLOTS + 1) * program->size : 0, sizeof(Choice));
    b->log.on = program->margin;
    for (int slot = 0; slot <= SLOTS && !pool->failed; slot++) {
        RowBound *bound = slot < SLOTS ? &b->bounds[slot] : &b->sum;
        bound->plane.slopes = slopes + 2 * slot * blocks,
        bound->tangent.slopes = bound->plane.slopes + blocks;
        bound->losses = losses + slot * symbols;
        if (b->log.on) bound->choices.list = choices + slot * program->size;
    }
}

// An interval of so few floats is not worth a symbol or a split.
static inline bool is_thin(interval side) {
    return !(width(side) > 0x1p-50 * magnitude(side) + TINY);
}

// The most terms and constants in the rows of one target, or in the cuts.
static int64_t most_terms(const Conditions *conditions) {
    const int64_t *starts = conditions->row_starts;
    int64_t most = starts[conditions->cuts] + conditions->cuts;
    for (int64_t t = 0; t < conditions->targets; t++) {
        int64_t terms = 0;
        for (int64_t m = conditions->target_starts[t]; m < conditions->target_starts[t + 1]; m++)
            terms += 1 + starts[conditions->members[m] + 1] - starts[conditions->members[m]];
        most = greater(terms, most);
    }
    return most;
}

// Get ready for a box and its parts.
static void prepare(Bounder *b, const Conditions *conditions, const interval *sides,
                    const volatile bool *stop) {
    Pass *pass = &b->pass;
    const Program *program = pass->program;
    Backward *back = &b->back;
    b->conditions = conditions, b->stop = stop, back->free = 0;
    // The checker allows for rounding in sums of all those terms, and a proof must allow for more.
    if (b->log.on) back->error = 2 * program->pass_error + most_terms(conditions) * 0x1p-49;
    memset(pass->roles, UNUSED, program->size);
    for (int64_t k = conditions->row_starts[conditions->cuts];
         k < conditions->row_starts[conditions->rows]; k++)
        pass->roles[program->results[conditions->coordinates[k]]] = FIXED;
    for (int64_t i = 0; i < program->inputs; i++) {
        bool free = !is_thin(sides[i]) && back->free < MAX_SYMBOLS / 2;
        pass->roles[i] = free ? VARYING : FIXED;
        if (free) back->inputs[back->free++] = i;
        else set_interval(pass, i, sides[i], -1);
    }
    give_roles(pass);
    b->curved = false;
    for (const Node *node = program->nodes; node < program->nodes + program->count; node++)
        b->curved |= node->kind == APPLY && back->free <= LANES &&
                     (node->operator.code == PRODUCT || is_smooth(&node->operator));
    back->blocks = blocks_for(greater(back->free, LANES));
}

// Bound all values over a box. Return false as `forward` does.
static bool bound_values(Bounder *b, const interval *sides) {
    Backward *back = &b->back;
    begin_pass(&b->pass, blocks_for(back->free) * BLOCK);
    for (int k = 0; k < back->free; k++)
        set_interval(&b->pass, back->inputs[k], sides[back->inputs[k]], k);
    for (int k = 0, next = 0; k < back->free && k < LANES; k++)
        b->symbols[k] = is_thin(sides[back->inputs[k]]) ? -1 : next++;
    b->bounded = 0, back->work = 0;
    return forward(&b->pass, b->stop);
}

static void bound_sum(Bounder *b, const int64_t *rows, const double *factors, int count,
                      RowBound *bound) {
    int64_t nodes = 0;
    begin_sum(&b->back);
    for (int r = 0; r < count; r++) {
        if (!(factors[r] > 0)) continue;
        add_condition(&b->back, b->conditions, rows[r], factors[r]);
        if (rows[r] >= b->conditions->cuts) nodes = b->pass.program->count;
    }
    bound->curve.used = false, b->back.losses = bound->losses;
    b->back.choices = b->log.on ? &bound->choices : NULL;
    substitute(&b->back, nodes, &bound->plane, b->curved ? &bound->curve : NULL);
}

static RowBound *bound_of_row(Bounder *b, int64_t row) {
    for (int slot = 0; slot < b->bounded; slot++)
        if (b->bounds[slot].row == row) return &b->bounds[slot];
    RowBound *bound = &b->bounds[b->bounded++];
    bound->row = row, bound_sum(b, &row, (double[]){1}, 1, bound);
    return bound;
}

// A plane below a bound, which touches it at `point`.
static Plane *plane_below(const Bounder *b, RowBound *bound) {
    if (!bound->curve.used) return &bound->plane;
    tangent_at(&bound->plane, &bound->curve, b->back.free, (Lanes *)b->point, &bound->tangent);
    return &bound->tangent;
}

// Shrink `part` to where a plane may be at most 0. Return whether anything is left, and set
// `shrunk` if it is less than before.
static bool clip_to(Bounder *b, const Plane *plane, bool *shrunk) {
    double room = -least_of_plane(plane, b->back.blocks);
    bool left = room >= 0;
    for (int k = 0; k < b->back.free && left; k++) {
        double slope = ((double *)plane->slopes)[k];
        if (!(room < 2 * fabs(slope))) continue;
        double end = room / fabs(slope) - 1 + 8 * ROUNDOFF;
        *shrunk |= slope > 0 ? end < b->part[k].high : -end > b->part[k].low;
        if (slope > 0) b->part[k].high = lesser(end, b->part[k].high);
        else b->part[k].low = greater(-end, b->part[k].low);
        left = b->part[k].low <= b->part[k].high;
    }
    return left;
}

// Σ factors[r]·rows[r].
typedef struct {
    const int64_t *rows;
    const double *factors;
    int count;
} RowSum;

// A proof numbers the rows of the target in hand, and then the cuts.
static void note_rows(Bounder *b, RowSum sum) {
    const int64_t *starts = b->conditions->target_starts + (b->target < 0 ? 0 : b->target);
    int64_t own = b->target < 0 ? 0 : starts[1] - starts[0];
    for (int r = 0; r < sum.count; r++) {
        int64_t place = sum.rows[r] < b->conditions->cuts ? own + sum.rows[r] : 0;
        while (place < own && b->conditions->members[starts[0] + place] != sum.rows[r]) place++;
        if (sum.factors[r] > 0) note_with(&b->log, STEP_ROW, place, sum.factors[r]);
    }
}

// Note how a bound was made, with the point at which its tangent touches it.
static void note_cut(Bounder *b, RowSum sum, const RowBound *bound, const double *point) {
    Log *log = &b->log;
    note_rows(b, sum);
    if (b->target < 0) return note(log, STEP_EMPTY, 0);
    for (int64_t k = 0; k < bound->choices.count; k++) {
        Choice choice = bound->choices.list[k];
        if (choice.expanded) note_with(log, STEP_EXPAND, choice.operator, choice.number);
        else note(log, STEP_SHARE, choice.operator), note_share(log, choice.number * SHARES);
    }
    for (int round = 0; bound->curve.used && round < b->back.free; round++) {
        int k = bound->curve.order[round];
        if (b->symbols[k] < 0 || !(bound->curve.pivots[round] > TINY)) continue;
        note_with(log, STEP_SQUARE, b->symbols[k], bound->curve.pivots[round]);
        note_number(log, point[k]);
    }
    note(log, STEP_CUT, b->target);
}

// Clip `part` to a plane that touches the bound of a sum at `point`, and return whether anything is
// left. A proof gets the cuts that matter.
static bool cut_by(Bounder *b, RowSum sum, const RowBound *bound, const Plane *plane,
                   const double *point) {
    bool shrunk = false;
    if (least_of_plane(plane, b->back.blocks) > 0) {
        if (b->log.on) b->log.mark = b->begun, note_cut(b, sum, bound, point);
        return false;
    }
    // Only a target has a part in a proof.
    if (b->log.on && b->target < 0) return true;
    bool left = clip_to(b, plane, &shrunk);
    if (b->log.on && shrunk) note_cut(b, sum, bound, point);
    return left;
}

// Find factors for several rows from their own bounds, of which the first `soft` are not cuts.
// Return false if that shows that they never all hold.
static bool weigh_rows(Bounder *b, const int64_t *rows, int count, int soft, double *factors) {
    RowBound *bounds[count];
    Plane *planes[count];
    Quadratic *curves[count];
    bool curved = false, shrunk = false;
    static const double one = 1, middle[LANES];
    if (b->bounded + count > SLOTS) b->bounded = 0;
    for (int r = 0; r < count; r++) {
        bounds[r] = bound_of_row(b, rows[r]);
        planes[r] = &bounds[r]->plane, curves[r] = &bounds[r]->curve, curved |= curves[r]->used;
        if (least_of_plane(planes[r], b->back.blocks) > 0)
            return cut_by(b, (RowSum){rows + r, &one, 1}, bounds[r], planes[r], middle);
    }
    if (curved) balance(planes, curves, factors, count, b->back.free, (Lanes *)b->point);
    for (int r = 0; r < count; r++) {
        planes[r] = plane_below(b, bounds[r]);
        if (!cut_by(b, (RowSum){rows + r, &one, 1}, bounds[r], planes[r], b->point)) return false;
    }
    b->back.work += 400 * count;
    separate(&b->simplex, planes, count, soft, b->back.blocks, factors, curved ? NULL : b->point,
             &b->sum.plane);
    // A proof has no sum of planes. The plane of the sum, which comes next, is about as good.
    return b->log.on || clip_to(b, &b->sum.plane, &shrunk);
}

// Return a bound from below on Σ factors·rows, or ∞ if nothing is left of `part`. Where passes back
// are cheap beside the pass forward, the lines are tuned for it.
static double bound_below(Bounder *b, const int64_t *rows, const double *factors, int count) {
    Backward *back = &b->back;
    double best = -INFINITY, began = back->work, step = 0.5;
    for (int round = 0;; round++, step *= 0.75) {
        bound_sum(b, rows, factors, count, &b->sum);
        const double *slopes = (double *)b->sum.plane.slopes;
        if (b->sum.curve.used) {
            if (count == 1) *(Lanes *)b->point = (Lanes){0};
            descend_quadratic((Lanes *)slopes, &b->sum.curve, back->free, (Lanes *)b->point, 4);
            polish(&b->sum.plane, &b->sum.curve, back->free, (Lanes *)b->point);
        } else if (count == 1 || round) {
            for (int k = 0; k < back->free; k++) b->point[k] = (slopes[k] < 0) - (slopes[k] > 0);
        }
        Plane *plane = plane_below(b, &b->sum);
        if (!cut_by(b, (RowSum){rows, factors, count}, &b->sum, plane, b->point)) return INFINITY;
        best = greater(least_of_plane(plane, back->blocks), best);
        double each = (back->work - began) / (2 * round + 1);
        if (round == MOST_TUNING || best == -INFINITY || *b->stop ||
            each * (2 * round + 6) > b->pass.work)
            return best;
        tune(back, b->point, step);
    }
}

// A row that the sum hardly weighs may only seem to hold, for being loose. So it shares the blame.
static void share_losses(Bounder *b, const int64_t *rows, const double *factors, int count) {
    double sizes[count], total = 0;
    for (int r = 0; r < count; r++) {
        const RowBound *bound = bound_of_row(b, rows[r]);
        sizes[r] = norm_of(bound->plane.slopes, b->back.blocks) + TINY;
        for (int s = 0; s < b->pass.symbols; s++) sizes[r] += bound->losses[s];
        total += factors[r] * sizes[r];
    }
    for (int r = 0; r < count; r++) {
        const double *losses = bound_of_row(b, rows[r])->losses;
        double share = SHARED_BLAME * total / (count * sizes[r]);
        for (int s = 0; s < b->pass.symbols; s++) b->sum.losses[s] += share * losses[s];
    }
}

// What is known of a target that a box may meet: no point has a margin below `floor`. It is
// `touching` if only rounding keeps the bound from clearing it. The losses of the bound are in
// `sum`.
typedef struct {
    double floor;
    bool touching;
} Contact;

// Return whether the box may meet a target where these cuts hold, and leave that part in `part`.
// Target −1 is met everywhere.
static bool may_meet(Bounder *b, int64_t target, const int64_t *cuts, int cut_count,
                     Contact *contact) {
    const Conditions *conditions = b->conditions;
    int64_t rows[2 * GROUP];
    double factors[2 * GROUP] = {1}, depths[GROUP], total = 0;
    int count = 0;
    *contact = (Contact){-INFINITY, false}, b->target = target, b->begun = b->log.mark;
    for (int64_t m = target < 0 ? 0 : conditions->target_starts[target];
         m < conditions->target_starts[target + 1]; m++) {
        interval range =
            range_of_row(&b->pass, conditions, conditions->members[m], b->pass.program->results);
        if (fails_from(conditions, conditions->members[m], range.low)) return false;
        contact->floor = greater(range.low, contact->floor);
        // Of many rows, those are kept that fail on most of their range.
        double depth = is_bounded(range) ? range.high / (width(range) + TINY) : 0;
        int slot = count < GROUP ? count : 0;
        for (int r = 1; count == GROUP && r < GROUP; r++)
            slot = depths[r] < depths[slot] ? r : slot;
        if ((range.high < 0 && count) || (count == GROUP && depth <= depths[slot])) continue;
        if (count == 1 && depths[0] < 0) slot = count = 0;
        rows[slot] = conditions->members[m], depths[slot] = depth, count += count < GROUP;
    }
    for (int k = 0; k < b->back.free; k++) b->part[k] = (interval){-1, 1};
    memset(b->point, 0, b->back.blocks * sizeof(Block));
    memcpy(rows + count, cuts, cut_count * sizeof *cuts);
    int soft = count ? count : cut_count, all = count + cut_count;
    b->back.tuned = false;
    if (all > 1 && !weigh_rows(b, rows, all, soft, factors)) return false;
    double low = bound_below(b, rows, factors, all);
    if (low > 0) return false;
    if (count > 1) share_losses(b, rows, factors, count);
    for (int r = 0; r < count; r++) total += factors[r];
    if (total > 0) contact->floor = greater(low / total * (1 + 64 * ROUNDOFF), contact->floor);
    contact->touching = total > 0 && b->back.bulk < HUGE &&
                        -low <= 4 * (b->back.bulk * b->back.error + TINY);
    return true;
}
