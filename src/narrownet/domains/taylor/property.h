// Compares the runs with the sets of the property, and records the ranges of watched values.
#pragma once

#include "step.h"

typedef enum { OUTSIDE, UNSURE, INSIDE } Place;

// Where the results lie. `depth` is about how far outside, and `side` the result that says so.
typedef struct {
    Place place;
    double depth;
    int side;
} Finding;

// Reads the results' enclosures from the frame's `ranges`.
static Finding locate(const Region *region, const Frame *f) {
    Finding best = {OUTSIDE, INFINITY, -1};
    for (int p = 0, at = 0; p < region->polytopes; p++) {
        Finding worst = {INSIDE, -INFINITY, -1};
        for (; at < region->ends[p]; at++) {
            int side = region->sides[at] / 2;
            interval g = f->ranges[f->tape->results[side]];
            bool strict = region->sides[at] % 2;
            Place place = (strict ? g.high < 0 : g.high <= 0) ? INSIDE
                          : (strict ? g.low >= 0 : g.low > 0) ? OUTSIDE
                                                              : UNSURE;
            if (place < worst.place) worst.place = place;
            if (g.low > worst.depth) worst.depth = g.low, worst.side = side;
        }
        if (worst.place > best.place) best.place = worst.place;
        if (worst.depth < best.depth) best.depth = worst.depth, best.side = worst.side;
    }
    return best;
}

// Locates the whole step by intervals alone, which is quick.
static Finding locate_box(Run *run, const Region *region, Frame *f) {
    for (int v = 0; v < run->variables; v++)
        f->ranges[v] = v < run->dynamic     ? run->segment.box[v]
                       : is_varying(run, v) ? disturbance_box(run, v)
                                            : run->now[v].range;
    bool defined = run_on_ranges(f, 0, f->tape->primal) == DEFINED;
    return defined ? locate(region, f) : (Finding){UNSURE, INFINITY, -1};
}

// Runs a tape on the variables between two offsets into the step.
static int evaluate_between(Run *run, Frame *f, double from, double to) {
    int used = run->symbols.used;
    Manner manner = manner_of(run);
    set_later(run, from, to);
    int undefined = evaluate(f, &manner, run->later);
    run->symbols.used = used;
    return undefined;
}

static Finding locate_models(const Region *region, Frame *f) {
    for (int o = 0; o < f->tape->outputs; o++) f->ranges[f->tape->results[o]] = result(f, o)->range;
    return locate(region, f);
}

// The search of one step for a time at which the runs are in a region.
typedef struct {
    const Region *region;
    Frame *frame;
    int left;       // evaluations
    int undefined;  // as of the last one
    double unsure, inside;  // the first offset that is not cleared, and one at which all are inside
} Scan;

static Finding look(Run *run, Scan *scan, double from, double to) {
    scan->left--;
    scan->undefined = evaluate_between(run, scan->frame, from, to);
    if (scan->undefined != DEFINED) return (Finding){UNSURE, INFINITY, -1};
    return locate_models(scan->region, scan->frame);
}

// Bisects time. Where a set of starts is not outside at some instant, that cannot clear it.
static Place bisect(Run *run, Scan *scan, double from, double to) {
    double middle = from + (to - from) / 2;
    Place place = look(run, scan, from, to).place;
    if (place == OUTSIDE) note_shapes(run, scan->frame);
    if (place == OUTSIDE && to < run->segment.length) note(run, PASS, to);
    if (place == OUTSIDE) return OUTSIDE;
    Place instant = from == to ? place : look(run, scan, middle, middle).place;
    bool last = to - from <= run->segment.length * 0x1p-32 || scan->left < 0;
    if (instant == INSIDE || last || (instant == UNSURE && !run->io->single)) {
        scan->unsure = least(scan->unsure, from), scan->inside = middle;
        return instant == INSIDE ? INSIDE : UNSURE;
    }
    Place before = bisect(run, scan, from, middle);
    if (before == INSIDE || (before == UNSURE && !run->io->single)) return before;
    Place after = bisect(run, scan, middle, to);
    return after > before ? after : before;
}

// Looks at evenly spread instants, and returns the finding that is deepest inside.
static Finding sample_instants(Run *run, Scan *scan, int count) {
    Finding best = {OUTSIDE, INFINITY, -1};
    for (int j = 0; j < count && (j == 0 || run->segment.length > 0); j++) {
        double at = run->segment.length * j / count;
        Finding found = look(run, scan, at, at);
        if (found.place > best.place || (found.place == best.place && found.depth < best.depth))
            best = found, scan->inside = at;
    }
    return best;
}

// Notes which way the starts should move for a result to fall (sign −1) or to rise (+1).
static void point_towards(const Run *run, const Model *g, double sign, double *direction) {
    for (int i = 0; i < run->symbols.starts; i++) direction[i] = sign * coefficient(g, 1 + i);
}

static Status check_unsafe(Run *run) {
    Exchange *io = run->io;
    Scan scan = {&run->system->unsafe, &run->unsafe, io->single ? 400 : 100, DEFINED, INFINITY, 0};
    Finding found = locate_box(run, scan.region, scan.frame);
    Place place = found.place;
    // A witness should be well inside, so that other integrators agree with it.
    if (io->single) found = sample_instants(run, &scan, place == OUTSIDE ? 1 : 8);
    io->margin = least(io->margin, found.depth);
    if (place == OUTSIDE) return RUNNING;
    place = io->single && found.place == INSIDE ? INSIDE : bisect(run, &scan, 0, run->segment.length);
    if (place == OUTSIDE) return RUNNING;
    if (place == INSIDE && io->single) {
        set_later(run, scan.inside, scan.inside);
        for (int i = 0; i < run->system->states; i++) io->state[i] = run->later[i].range;
        io->offset += scan.inside;
        return MET;
    }
    found = look(run, &scan, scan.inside, scan.inside);
    if (found.side >= 0) {
        const Model *g = result(scan.frame, found.side);
        point_towards(run, g, -1, io->direction);
        io->promising = g->c[0] - g->linear <= 0;
    }
    Status status = scan.undefined == DEFINED ? TOUCHING : out_of_domain(run, IN_UNSAFE, scan.undefined);
    // A single run that grazes the set may yet enter it.
    if (io->single && status == TOUCHING) {
        if (!run->grazes) run->graze_period = io->period, run->graze_offset = io->offset + scan.unsure;
        if (++run->grazes < 64) return RUNNING;
    }
    io->offset += scan.unsure;
    return status;
}

static Status check_reach(Run *run) {
    Exchange *io = run->io;
    Scan scan = {&run->system->reach, &run->reach, 400, DEFINED, INFINITY, 0};
    Finding found = locate_box(run, scan.region, scan.frame);
    if (found.side < 0 && run->system->partial) {
        look(run, &scan, 0, run->segment.length);
        if (scan.undefined != DEFINED) return out_of_domain(run, IN_REACH, scan.undefined);
    }
    if (run->reached) return RUNNING;
    bool near = found.place != OUTSIDE;
    found = sample_instants(run, &scan, near ? 8 * least(1 / io->coarseness, 64) : 1);
    if (found.place == INSIDE && run->reach.proving) {
        look(run, &scan, scan.inside, scan.inside);
        note_shapes(run, &run->reach);
        note(run, GOAL, scan.inside);
    }
    if (found.side >= 0 && found.depth < run->nearest) {
        run->nearest = found.depth;
        look(run, &scan, scan.inside, scan.inside);
        point_towards(run, result(scan.frame, found.side), 1, run->away);
    }
    if (near && found.place != INSIDE && io->single)
        found.place = bisect(run, &scan, 0, run->segment.length);
    run->reached = found.place == INSIDE;
    run->may_reach |= found.place != OUTSIDE;
    return RUNNING;
}

static inline void widen(Extent *extent, interval range, bool instant) {
    extent->outer = hull(extent->outer, range);
    if (instant) extent->inner = hull(extent->inner, (interval){range.high, range.low});
}

// Adds the watched values between two offsets to a row of extents, and to the horizon's.
static Status record(Run *run, Extent *row, double from, double to) {
    Exchange *io = run->io;
    Frame *f = &run->watched;
    int undefined = evaluate_between(run, f, from, to);
    if (undefined != DEFINED) return out_of_domain(run, IN_WATCHED, undefined);
    for (int o = 0; o < f->tape->outputs; o++) {
        const Model *y = result(f, o);
        if (row) widen(row + o, y->range, from == to);
        if (io->period < io->first) continue;
        double *extremes = io->extremes + 2 * o * run->system->starts;
        if (y->range.low < io->overall[o].outer.low) point_towards(run, y, -1, extremes);
        if (y->range.high > io->overall[o].outer.high)
            point_towards(run, y, 1, extremes + run->system->starts);
        widen(io->overall + o, y->range, from == to);
    }
    return RUNNING;
}

// Records the step in pieces, which end where the slices do. A single run also notes its instants.
static Status record_step(Run *run) {
    Exchange *io = run->io;
    int outputs = run->watched.tape->outputs;
    double length = run->segment.length, piece = greatest(length, 0x1p-8) * io->coarseness / 4;
    if (length == 0) {
        int64_t row = (io->period + io->stride - 1) / io->stride * io->slices;
        return record(run, io->instants + row * outputs, 0, 0);
    }
    Status status = RUNNING;
    for (double from = 0, to; from < length && status == RUNNING; from = to) {
        int slice = (int)((io->offset + from) * io->slices);
        int64_t at = (io->period / io->stride * io->slices + slice) * outputs;
        bool begins = (io->offset + from) * io->slices == slice && io->period % io->stride == 0;
        to = least(least(from + piece, length), (slice + 1.0) / io->slices - io->offset);
        if (begins || io->single) status = record(run, begins ? io->instants + at : NULL, from, from);
        if (status == RUNNING) status = record(run, io->stretches + at, from, to);
    }
    return status;
}

// Examines the current segment, which may be a single instant.
static Status examine(Run *run) {
    const System *system = run->system;
    bool counts = run->io->period >= run->io->first;
    Status status = system->watched ? record_step(run) : RUNNING;
    if (status == RUNNING && counts && system->unsafe.tape) status = check_unsafe(run);
    if (status == RUNNING && counts && system->reach.tape) status = check_reach(run);
    note(run, PASS, run->segment.length);
    return status;
}
