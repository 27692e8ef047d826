// One validated step of the flow (Nedialkov, Jackson and Corliss, Validated solutions of initial
// value problems for ordinary differential equations, 1999).
//
// Where the field is smooth, a Taylor series in time with Lagrange's remainder. Across kinks and
// jumps, and under disturbances that vary, a midpoint rule that needs no derivatives.
#pragma once

#include "run.h"

// Lengths are powers of two or what is left of the period, so that offsets are exact.
#define SHORTEST_STEP 0x1p-40

typedef enum { TAKEN, TOO_LONG, NOT_SMOOTH, OUTSIDE_DOMAIN } Attempt;

static inline interval swept(interval from, double length, interval rate) {
    return interval_add(from, interval_mul((interval){0, length}, rate));
}

// The error that each coordinate may take on per period. It shrinks with the set.
static void set_tolerances(const Run *run, double share, double h, double *tolerances) {
    int states = run->system->states;
    double widest = 0, largest = 0, periods = greatest(run->io->last, 4);
    share *= run->io->coarseness / least(periods, 1000);
    for (int i = 0; i < states; i++) {
        interval rate = run->scratch[i];
        double width = extent(run->now + i) + h * (rate.high - rate.low) / 2;
        double size = size_of(run->now + i) + h * magnitude(run->segment.rates[i]);
        tolerances[i] = share * width + 1e-12 * size;
        widest = greatest(widest, width), largest = greatest(largest, size);
    }
    for (int i = 0; i < states; i++) tolerances[i] += (share * widest + 1e-12 * largest) / 100 + 1e6 * TINY;
    tolerances[states] = INFINITY;
}

// Runs the field on a box of the state and the time.
static Attempt field_on_box(Run *run, const interval *box, int nodes) {
    Frame *f = &run->field;
    for (int v = 0; v < run->variables; v++) f->ranges[v] = v < run->dynamic ? box[v] : run->now[v].range;
    return run_on_ranges(f, 0, nodes) != DEFINED || meets_kink(f) ? NOT_SMOOTH : TAKEN;
}

// Finds a box that no solution leaves during the step: one that Picard's operator maps inside.
static Attempt find_box(Run *run, double h) {
    Frame *f = &run->field;
    const int *results = f->tape->results;
    interval *box = run->segment.box, *rates = run->segment.rates;
    for (int i = 0; i < run->dynamic; i++) rates[i] = run->scratch[i];
    for (int round = 0; round < 6; round++) {
        for (int i = 0; i < run->dynamic; i++) {
            interval from = run->now[i].range;
            double more = h * magnitude(rates[i]) / 8 + 8 * ROUNDOFF * magnitude(from) + TINY;
            box[i] = from;
            if (f->tape->moving[i]) box[i] = interval_add(swept(from, h, rates[i]), around(0, more));
        }
        if (field_on_box(run, box, f->tape->primal) != TAKEN) return NOT_SMOOTH;
        bool inside = true;
        for (int i = 0; i < run->dynamic; i++) {
            interval image = swept(run->now[i].range, h, rates[i] = f->ranges[results[i]]);
            inside &= !f->tape->moving[i] || (box[i].low < image.low && image.high < box[i].high);
            box[i] = image;
        }
        if (inside) return field_on_box(run, box, f->tape->count);
    }
    return TOO_LONG;
}

// Returns the least order whose remainder is small enough, or 0.
static int choose_order(Run *run, double h, int highest) {
    Frame *f = &run->field;
    int size = f->tape->size;
    double *tolerances = run->segment.slack, power = 1;
    set_tolerances(run, 2e-3, h, tolerances);
    for (int k = 1; k <= highest + 1; k++, power *= h) {
        interval *x = f->ranges + k * size;
        bool small = k > 1;
        for (int v = 0; v < run->variables; v++) {
            x[v] = exactly(0);
            if (v >= run->dynamic) continue;
            x[v] = interval_div(x[f->tape->results[v] - size], exactly(k));
            small &= (x[v].high - x[v].low) / 2 * power <= tolerances[v];
        }
        if (small) return k - 1;
        if (k <= highest) range_coefficients(f, k);
    }
    return 0;
}

// `scratch` has the rates at the start.
static Attempt taylor_step(Run *run, double h) {
    Attempt found = find_box(run, h);
    if (found != TAKEN) return found;
    int highest = run->io->single ? MAX_ORDER : SET_ORDER, order = choose_order(run, h, highest);
    if (!order) return TOO_LONG;

    Frame *f = &run->field;
    const Tape *tape = f->tape;
    Segment *segment = &run->segment;
    Manner manner = manner_of(run);
    manner.known = f->ranges;
    for (int v = 0; v < run->variables; v++) copy_model(f->models + v, run->now + v);
    if (run_on_models(f, &manner, 0, order > 1 ? tape->count : tape->primal) != DEFINED)
        return NOT_SMOOTH;
    for (int k = 1; k <= order; k++) {
        Model *x = segment->terms[k] = f->models + k * tape->size;
        for (int v = 0; v < run->variables; v++) {
            set_zero(x + v);
            if (v >= run->dynamic) continue;
            add_scaled(x + v, 1.0 / k, x + tape->results[v] - tape->size, 4 * ROUNDOFF);
            measure(&run->symbols, x + v);
        }
        if (k < order) model_coefficients(f, &run->symbols, k, k + 1 < order ? tape->count : tape->primal);
    }
    for (int i = 0; i < run->dynamic; i++) {
        set_interval(run->tail + i, f->ranges[(order + 1) * tape->size + i]);
        segment->rates[i] = f->ranges[tape->results[i]];
        segment->slack[i] = 0;
    }
    segment->terms[order + 1] = run->tail, segment->order = order + 1, segment->length = h;

    for (int i = 0; i < run->dynamic; i++) {
        Model *y = run->next + i;
        set_zero(y);
        double powers[MAX_ORDER + 2] = {1};
        for (int k = 1; k <= segment->order; k++) powers[k] = powers[k - 1] * h;
        // Term k is rounded k times in its power, and in the k + 2 operations that follow.
        for (int k = segment->order; k >= 0; k--)
            add_scaled(y, powers[k], segment->terms[k] + i, (2 * k + 2) * ROUNDOFF);
    }
    if (order < highest - 1 && h == run->step && ++run->steady >= 0) run->step = least(2 * h, 1);
    return TAKEN;
}

// Sets `guess` to the part of each rate that is constant in time: that in the first symbols.
static void guess_rates(Run *run, int constants) {
    for (int i = 0; i < run->dynamic; i++) {
        Model *g = run->guess + i;
        copy_model(g, result(&run->field, i));
        if (g->length > padded(constants)) g->length = padded(constants);
        for (int j = constants; j < g->length; j++) g->c[j] = 0;
        g->rest = 0;
        measure(&run->symbols, g);
    }
}

// Sets `later` to now + t·guess ± slack, for all t of the step. With u = 2t/h − 1, the next symbols
// are u, and u times each guess's scaled distance from its center. All of them average to 0.
static void sweep(Run *run, double h) {
    Symbols *s = &run->symbols;
    int time = s->used++;
    for (int i = 0; i < run->dynamic; i++) {
        Model *x = run->later + i;
        const Model *g = run->guess + i;
        if (!run->field.tape->moving[i]) {
            copy_model(x, run->now + i);
            continue;
        }
        set_zero(x);
        add_scaled(x, 1, run->now + i, 4 * ROUNDOFF);
        add_scaled(x, h / 2, g, 8 * ROUNDOFF);
        add_reserved_symbol(s, x, above(h / 2 * extent(g)));
        x->c[time] = h / 2 * g->c[0];
        x->rest += run->segment.slack[i];
        measure(s, x);
    }
    int clock = run->system->states;
    narrow(run->later + clock, swept(run->now[clock].range, h, exactly(1)));
}

// Suppose that the solutions stay in `sweep`'s models. If integrating the field on those gives a
// smaller slack, none can be the first to leave. `floor` is the noise of the field at the start.
static Attempt midpoint_step(Run *run, double h, double floor, bool forced) {
    Symbols *s = &run->symbols;
    Segment *segment = &run->segment;
    Frame *f = &run->field;
    Manner manner = manner_of(run);
    manner.sliding = true;
    int constants = s->used, first_noise = 0;
    double allowed = 0, noise = 0;
    for (int i = 0; i < run->dynamic; i++) run->scratch[i] = segment->rates[i] = exactly(0);
    set_tolerances(run, 5e-2, 0, segment->slack);
    for (int i = 0; i < run->system->states; i++) allowed += segment->slack[i];
    allowed += floor * (1 + run->io->coarseness / 4);
    for (int i = 0; i < run->dynamic; i++) segment->slack[i] = 0;

    for (int round = 0, inside = false; !inside; round++) {
        s->used = constants;
        sweep(run, h);
        first_noise = s->used;
        set_constants(run, run->later);
        int undefined = evaluate(f, &manner, run->later);
        if (undefined != DEFINED) return out_of_domain(run, IN_FIELD, undefined), OUTSIDE_DOMAIN;
        if (round == 0) guess_rates(run, constants);
        noise = 0, inside = true;
        for (int i = 0; i < run->dynamic; i++) {
            if (!f->tape->moving[i]) continue;
            const Model *rate = result(f, i), *g = run->guess + i;
            double off = noise_of(rate, first_noise);
            noise += off;
            for (int j = 0; j < first_noise; j++) {
                double gap = fabs(coefficient(rate, j) - coefficient(g, j));
                // The integral of a symbol that is linear in t with mean 0 is at most h/4.
                off += j < constants ? gap : gap / 4;
            }
            double needed = above(h * off), *slack = segment->slack + i;
            inside &= needed < *slack;
            if (!(needed * 1.1 < *slack)) *slack = needed * 1.4;
            run->scratch[i].high = needed;
        }
        if (!(noise <= allowed || (forced && noise < INFINITY)) || round == 6) return TOO_LONG;
    }

    for (int i = 0; i < run->dynamic; i++) {
        Model *rate = result(f, i), *y = run->next + i;
        segment->rates[i] = rate->range;
        segment->slack[i] = f->tape->moving[i] ? run->scratch[i].high : 0;
        segment->box[i] = intersection(run->later[i].range, swept(run->now[i].range, h, rate->range));
        // A symbol that changes in time is replaced by its mean, which is again in [−1, 1].
        set_zero(y);
        add_scaled(y, h, rate, 4 * ROUNDOFF);
        add_scaled(y, 1, run->now + i, 2 * ROUNDOFF);
        for (int j = constants; j < first_noise && j < y->length; j++) y->c[j] = 0;
    }
    segment->terms[1] = run->guess, segment->order = 1, segment->length = h;
    if (h == run->short_step && noise - floor <= (allowed - floor) / 2) run->short_step = least(2 * h, 1);
    return TAKEN;
}

static Status rough_step(Run *run, double left) {
    Symbols *s = &run->symbols;
    Manner manner = manner_of(run);
    manner.sliding = true;
    int constants = s->used;
    // A solution that slides along a jump would never get on with the shortest steps.
    double finest = run->io->single && run->short_steps++ < 256 ? 0x1p-26
                                                                : 0x1p-10 * run->io->coarseness;
    while (run->short_step < finest) run->short_step *= 2;
    for (;; run->short_step /= 2) {
        double h = least(run->short_step, left), floor = 0;
        s->used = constants;
        for (int i = 0; i < run->dynamic; i++) copy_model(run->later + i, run->now + i);
        set_constants(run, run->later);
        int undefined = evaluate(&run->field, &manner, run->later);
        if (undefined != DEFINED) return out_of_domain(run, IN_FIELD, undefined);
        for (int i = 0; i < run->dynamic; i++) floor += noise_of(result(&run->field, i), constants);
        guess_rates(run, constants);
        s->used = constants;
        Attempt attempt = midpoint_step(run, h, floor, h <= finest);
        if (attempt == TAKEN) return RUNNING;
        if (h < (attempt == TOO_LONG ? SHORTEST_STEP : finest / 64))
            return attempt == TOO_LONG ? LOST : OUT_OF_DOMAIN;
    }
}

// Whether a step of this length moves the set by less than its width.
static bool within_own_width(const Run *run, double h) {
    double moved = 0, width = 0;
    for (int i = 0; i < run->system->states; i++)
        if (run->field.tape->moving[i])
            moved += h * magnitude(run->scratch[i]), width += 2 * extent(run->now + i);
    return moved <= width;
}

// Sets `segment` and `next` for a step of at most `left`.
static Status take_step(Run *run, double left) {
    Frame *f = &run->field;
    Segment *segment = &run->segment;
    int used = run->symbols.used;
    for (int i = 0; i < run->dynamic; i++) segment->box[i] = run->now[i].range;
    Attempt attempt = TOO_LONG;
    for (int v = run->dynamic; v < run->variables; v++)
        if (is_varying(run, v) && f->tape->moving[v]) attempt = NOT_SMOOTH;
    if (attempt != NOT_SMOOTH && field_on_box(run, segment->box, f->tape->primal) == TAKEN) {
        for (int i = 0; i < run->dynamic; i++) run->scratch[i] = f->ranges[f->tape->results[i]];
        for (double h = least(run->step, left); (attempt = taylor_step(run, h)) != TAKEN;) {
            run->symbols.used = used;
            if (h < SHORTEST_STEP) return LOST;
            // Derivatives may also be unbounded at the edge of a domain, as those of a root are.
            if (h < 0x1p-25 && (attempt == NOT_SMOOTH || run->system->partial)) break;
            if (attempt == NOT_SMOOTH && f->tape->kinks && within_own_width(run, h)) break;
            while (run->step >= h) run->step /= 2;
            h = run->step;
            run->steady = attempt == TOO_LONG ? -4 : 0;
        }
    }
    if (attempt != TAKEN) {
        Status status = rough_step(run, left);
        if (status != RUNNING) return run->symbols.used = used, status;
    }
    for (int i = 0; i < run->dynamic; i++) {
        Model *y = run->next + i;
        if (!f->tape->moving[i]) {
            copy_model(y, run->now + i);
            continue;
        }
        measure(&run->symbols, y);
        narrow(y, interval_add(run->now[i].range, interval_scale(segment->rates[i], segment->length)));
        if (!(size_of(y) < INFINITY)) return LOST;
    }
    note_shapes(run, f);
    note(run, attempt == TAKEN ? segment->order - 1 : MIDPOINT, segment->length);
    return RUNNING;
}

// Sets `later` to the variables at all times between two offsets into the step.
static void set_later(Run *run, double from, double to) {
    const Segment *segment = &run->segment;
    Symbols *s = &run->symbols;
    interval times = {from, to};
    double middle = midpoint(times), radius = radius_about(times, middle);
    int time = s->used;
    s->used += radius > 0;
    for (int i = 0; i < run->dynamic; i++) {
        Model *x = run->later + i;
        if (to == 0 || !run->field.tape->moving[i]) {
            copy_model(x, run->now + i);
            continue;
        }
        set_zero(x);
        // How far t^k may be from middle^k, and from its tangent there.
        double power = 1, change = 0, bend = 0, slope = 0, tangent = 0;
        for (int k = 0; k <= segment->order; k++) {
            const Model *term = segment->terms[k] + i;
            add_scaled(x, power, term, SLIP);
            slope += tangent * term->c[0];
            x->rest += (bend + SLIP * change) * fabs(term->c[0]) + change * extent(term);
            bend = bend * middle + change * radius;
            change = change * (middle + radius) + radius * power;
            tangent = (k + 1) * radius * power;
            power *= middle;
        }
        x->rest += segment->slack[i];
        extend(x, padded(s->used));
        if (radius > 0) x->c[time] = slope;
        measure(s, x);
        narrow(x, segment->box[i]);
        narrow(x, interval_add(run->now[i].range, interval_mul(times, segment->rates[i])));
    }
    set_constants(run, run->later);
}
