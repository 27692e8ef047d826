// Splits a box depth first, as explorer.py asks.
#include "bounding.h"
#include "native/export.h"
#include "margins.h"

enum { PAUSED, FOUND, STUCK, TIED };
// A path has a leading 1 and a bit for each split. The first TRACKED targets have a bit in
// `cleared`.
enum { FRAMES = 64, TRACKED = 62 };

// See OpenBox. Its sides are kept beside it.
typedef struct {
    int64_t path;
    double margin, floor;
    int64_t cleared;
} Frame;

// See Orders and Progress. `whole` is the case's box, and `depth` counts the splits to this one.
// `exact` says whether an exact method takes the ties.
typedef struct {
    const Conditions *conditions;
    const interval *whole;
    const volatile bool *stop;
    Frame *frames;
    interval *sides;
    double *best, quota, demand;
    int64_t ties, seed, depth, exact, status, height, boxes, undefined;
    double work, margin;
} Call;

typedef struct {
    Bounder bounder;
    Sampler sampler;
    // For the target that is furthest from being cleared: each symbol's loss, and the likeliest
    // point.
    double *losses, *point;
} Explorer;

EXPORT void destroy(Explorer *e) {
    release(&e->bounder.pass.pool), free_log(&e->bounder.log);
    free(e);
}

// Memory for one thread; NULL if there is too little.
EXPORT Explorer *create(const Program *program, int64_t unused) {
    Explorer *e = calloc(1, sizeof *e);
    if (!e) return NULL;
    Pool *pool = &e->bounder.pass.pool;
    open_bounder(&e->bounder, program), open_sampler(&e->sampler, program, pool);
    TAKE(pool, e->losses, program->size + 2 * BLOCK), TAKE(pool, e->point, program->inputs);
    if (pool->failed) destroy(e), e = NULL;
    return e;
}

// The steps of the last call of `explore`.
EXPORT const Log *log_of(const Explorer *e) { return &e->bounder.log; }

static void begin_sampling(Sampler *s, const Call *call) {
    s->conditions = call->conditions, s->best = call->best, s->margin = INFINITY;
    s->random = call->seed, s->waiting = 0;
}

EXPORT void descend(Explorer *e, Call *call) {
    begin_sampling(&e->sampler, call);
    descend_in(&e->sampler, call->sides, call->stop);
    call->margin = e->sampler.margin;
}

typedef enum { CLEARED, OPEN, TOUCHING, UNDEFINED_IN_BOX, STOPPED } Outcome;

// List the cuts that may fail in the box, and return how many. If one fails all over it, list that
// alone and return −1.
static int open_cuts(const Bounder *b, int64_t *cuts, uint64_t *random) {
    int count = 0;
    for (int64_t row = 0, seen = 0; row < b->conditions->cuts; row++) {
        interval range = range_of_row(&b->pass, b->conditions, row, NULL);
        if (fails_from(b->conditions, row, range.low)) return cuts[0] = row, -1;
        if (range.high <= 0) continue;
        // Of many, each has its chance in some box.
        int64_t slot = seen++ < GROUP ? count++ : (int64_t)(uniform(random) * seen);
        if (slot < GROUP) cuts[slot] = row;
    }
    return count;
}

// Take note of the bound that was just found, as the one that the split should improve.
static void note_contact(Explorer *e) {
    const Bounder *b = &e->bounder;
    memcpy(e->losses, b->sum.losses, b->pass.symbols * sizeof(double));
    for (int k = 0; k < b->back.free; k++) {
        const Form *form = &b->pass.forms[b->back.inputs[k]];
        e->point[b->back.inputs[k]] = form->center + form->own * b->point[k];
        e->losses[k] += fabs(((double *)b->sum.plane.slopes)[k]) * 0x1p-10;
    }
}

static void note_undefined(Explorer *e) {
    const Pass *pass = &e->bounder.pass;
    const Node *node = pass->undefined_node;
    memset(e->losses, 0, pass->symbols * sizeof(double));
    for (int k = 0; k < node->width; k++)
        charge(pass, &pass->forms[node->sources[(pass->undefined - node->first) * node->width + k]],
               1, e->losses);
    trace_to_inputs(pass, e->losses, pass->undefined);
}

// Bound a box and shrink it. Unless it is cleared, `losses` then says which inputs to split.
static Outcome examine(Explorer *e, Frame *frame, interval *sides) {
    Bounder *b = &e->bounder;
    const Pass *pass = &b->pass;
    int64_t cuts[GROUP];
    for (int64_t i = 0; i < pass->program->inputs; i++) e->point[i] = midpoint(sides[i]);
    bool defined = bound_values(b, sides);
    int cut_count = open_cuts(b, cuts, &e->sampler.random);
    Contact contact, deepest = {INFINITY};
    Log *log = &b->log;
    Mark begun = log->mark;
    if (cut_count < 0)
        return note_with(log, STEP_ROW, cuts[0], 1), note(log, STEP_EMPTY, 0), CLEARED;
    if (!defined && pass->undefined < 0) return STOPPED;
    if (!defined) {
        if (cut_count > 1 && !may_meet(b, -1, cuts, cut_count, &contact)) return CLEARED;
        return note_undefined(e), UNDEFINED_IN_BOX;
    }
    note(log, STEP_FORWARD, 0), note(log, STEP_MISS, 0);
    bool open = false, gained = false;
    double floor = INFINITY;
    for (int64_t t = 0; t < b->conditions->targets; t++) {
        int64_t bit = t < TRACKED ? (int64_t)1 << t : 0;
        if (*b->stop) return STOPPED;
        if (frame->cleared & bit) continue;
        if (!may_meet(b, t, cuts, cut_count, &contact)) {
            frame->cleared |= bit, gained = true;
            continue;
        }
        for (int k = 0; k < b->back.free; k++)
            b->parts[k] = open ? hull(b->parts[k], b->part[k]) : b->part[k];
        floor = lesser(contact.floor, floor);
        if (!open || (contact.touching == deepest.touching ? contact.floor < deepest.floor
                                                           : deepest.touching))
            deepest = contact, note_contact(e);
        open = true;
    }
    if (!open) return CLEARED;
    frame->floor = greater(floor, frame->floor);
    trace_to_inputs(pass, e->losses, pass->program->size);
    for (int k = 0; k < b->back.free; k++) {
        interval *side = &sides[b->back.inputs[k]], part = b->parts[k];
        const Form *form = &pass->forms[b->back.inputs[k]];
        if (width(part) == 2 || form->own == 0) continue;
        interval shrunk = plus(interval_scale(part, form->own), form->center);
        shrunk = (interval){clip(shrunk.low, side->low, side->high),
                            clip(shrunk.high, side->low, side->high)};
        if (shrunk.low > side->low) note_with(log, STEP_LOW, b->back.inputs[k], shrunk.low);
        if (shrunk.high < side->high) note_with(log, STEP_HIGH, b->back.inputs[k], shrunk.high);
        *side = shrunk, e->losses[k] *= width(part) / 2, gained = true;
    }
    if (!gained) log->mark = begun;
    return deepest.touching ? TOUCHING : OPEN;
}

// The input to split, or −1 if floats can do no more. A box that touches a target is left whole for
// an exact method. If there is none, it is narrowed down to a point that may be an exact witness.
static int64_t choose_input(const Explorer *e, const Call *call, const interval *sides,
                            bool touching) {
    if (touching && call->exact) return -1;
    const Backward *back = &e->bounder.back;
    int64_t best = -1;
    double most = 0, total = 0;
    for (int k = 0; k < back->free; k++) total += e->losses[k];
    for (int k = 0; k < back->free; k++) {
        int64_t i = back->inputs[k];
        double share = width(sides[i]) / width(call->whole[i]);
        double score = !touching && total > 0 && total < INFINITY ? e->losses[k] / total : share;
        // An input that is hardly to blame is not split for want of a better one.
        if (score > greater(most, 0x1p-30) && share > (touching ? 0x1p-26 : 0x1p-60) &&
            !is_thin(sides[i]))
            most = score, best = i;
    }
    return best;
}

// Replace the top box by its halves, with the one that holds the likeliest point on top.
static void split(Explorer *e, Call *call, int64_t input) {
    int64_t n = e->bounder.pass.program->inputs;
    Frame *frames = call->frames + call->height++ - 1;
    interval *under = call->sides + (call->height - 2) * n, *over = under + n;
    double middle = midpoint(under[input]);
    bool upper = e->point[input] > middle;
    note_with(&e->bounder.log, upper ? STEP_ABOVE : STEP_BELOW, input, middle);
    memcpy(over, under, n * sizeof *over), frames[1] = frames[0];
    (upper ? under : over)[input].high = (upper ? over : under)[input].low = middle;
    frames[0].path = 2 * frames[0].path + !upper, frames[1].path = 2 * frames[1].path + upper;
}

// Queue the likeliest point of a box. Score it `now`, or when that is cheap beside bounding, along
// with random ones. Return the least margin, if any was found.
static double sample(Explorer *e, Call *call, const interval *sides, bool now) {
    Sampler *s = &e->sampler;
    const Program *program = s->points.program;
    double cost = 2.0 * program->products + 40.0 * program->size;
    for (int64_t i = 0; i < program->inputs; i++)
        s->batch[i][s->waiting] = clip(e->point[i], sides[i].low, sides[i].high);
    if (++s->waiting < BLOCK && !now && 4 * cost > e->bounder.pass.work) return INFINITY;
    call->work += cost, scatter(s, sides);
    return flush(s);
}

// Whether to give up on a box in which an operator may be undefined. Once some point is known to
// be, there will be no `unsat`, and splitting only serves to find a witness beside it.
static bool hopeless(Explorer *e, Call *call, const Frame *frame, const interval *sides) {
    if (call->depth + 63 - __builtin_clzll(frame->path) < 8 + 2 * e->bounder.back.free)
        return false;
    if (call->ties) return true;
    Points *points = &e->sampler.points;
    for (int64_t i = 0; i < points->program->inputs; i++)
        points->values[i] = midpoint(sides[i]) - (Block){0};
    int64_t cuts[GROUP];
    return isnan(evaluate(points)[0]) && open_cuts(&e->bounder, cuts, &e->sampler.random) == 0;
}

EXPORT void explore(Explorer *e, Call *call) {
    Bounder *b = &e->bounder;
    Sampler *s = &e->sampler;
    int64_t n = b->pass.program->inputs;
    prepare(b, call->conditions, call->sides, call->stop), begin_sampling(s, call);
    for (int64_t i = 0; i < n; i++) s->best[i] = e->point[i] = midpoint(call->sides[i]);
    call->height = 1, call->undefined = -1, b->log.mark = (Mark){0};
    // A few points cost less than a first bound, and often do.
    if (!call->depth && call->frames->margin == INFINITY)
        call->frames->margin = sample(e, call, call->sides, true);
    while (call->height && (call->work < call->quota || !call->boxes) &&
           !(s->margin < -call->demand) && !*call->stop) {
        Frame *frame = &call->frames[call->height - 1];
        interval *sides = call->sides + (call->height - 1) * n;
        if (frame->path >> (FRAMES - 2)) break;
        Outcome outcome = examine(e, frame, sides);
        call->boxes++, call->work += b->pass.work + b->back.work + 1000;
        if (outcome == STOPPED) break;
        if (outcome == CLEARED) {
            call->height--, note(&b->log, STEP_CLOSE, 0);
            continue;
        }
        int64_t input = choose_input(e, call, sides, outcome == TOUCHING);
        if (outcome == UNDEFINED_IN_BOX && hopeless(e, call, frame, sides)) input = -1;
        double margin = sample(e, call, sides, input < 0);
        if (margin < INFINITY) frame->margin = margin;
        if (input < 0) {
            call->status = TIED;
            if (outcome == UNDEFINED_IN_BOX)
                call->undefined = b->pass.undefined_node - b->pass.program->nodes;
            break;
        }
        split(e, call, input);
    }
    flush(s);
    call->margin = s->margin;
    if (call->status == PAUSED && s->margin < -call->demand) call->status = FOUND;
}
