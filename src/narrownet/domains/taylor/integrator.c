// Follows a box of starts, or one start, through the periods of a sampled system.
#include "native/export.h"
#include "property.h"

enum { MAX_KINK_SYMBOLS = 192 };

// Hands out the run's memory. Before there is any, it only counts.
static void *take(Run *run, size_t count, size_t size) {
    void *part = run->memory ? run->memory + run->taken : NULL;
    run->taken += (count * size + 63) & ~(size_t)63;
    return part;
}
#define TAKE(type, count) (type *)take(run, count, sizeof(type))

static Model *take_models(Run *run, size_t count) {
    Model *models = TAKE(Model, count);
    double *c = TAKE(double, count * run->symbols.capacity);
    for (size_t i = 0; models && i < count; i++) models[i].c = c + i * run->symbols.capacity;
    return models;
}

static Frame take_frame(Run *run, const Tape *tape, size_t orders) {
    if (!tape) return (Frame){0};
    size_t widest = tape->size;
    for (int n = 0; n < tape->count; n++)
        if (tape->nodes[n].width > widest) widest = tape->nodes[n].width;
    return (Frame){
        .tape = tape,
        .models = take_models(run, orders * tape->size),
        .ranges = TAKE(interval, (orders + 1) * tape->size),
        .origins = TAKE(Origin, tape->size),
        .adjoints = TAKE(double, 2 * widest),
        .live = TAKE(int, widest),
        .rows = TAKE(const double *, widest),
        .shapes = TAKE(uint8_t, tape->size),
        .told = TAKE(uint8_t, tape->size),
        .spare = {.c = TAKE(double, run->symbols.capacity)},
    };
}

static void lay_out(Run *run) {
    const System *system = run->system;
    size_t capacity = run->symbols.capacity, rows = run->rows;
    run->taken = 0;
    run->sample = take_frame(run, system->sample, 1);
    run->field = take_frame(run, system->field, MAX_ORDER + 1);
    run->unsafe = take_frame(run, system->unsafe.tape, 1);
    run->reach = take_frame(run, system->reach.tape, 1);
    run->initially = take_frame(run, system->initially.tape, 1);
    run->watched = take_frame(run, system->watched, 1);
    run->entry = take_frame(run, system->entry, 1);
    run->reducer = (Reducer){
        TAKE(double, rows * capacity), TAKE(double, rows * rows), TAKE(double, rows),
        TAKE(double, capacity), TAKE(Model *, rows), TAKE(Candidate, capacity), TAKE(bool, capacity),
    };
    run->segment.slack = TAKE(double, rows);
    run->segment.box = TAKE(interval, rows), run->segment.rates = TAKE(interval, rows);
    run->scratch = TAKE(interval, rows), run->away = TAKE(double, rows);
    Model **lists[] = {&run->now, &run->later, &run->next, &run->guess, &run->tail};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) *lists[i] = take_models(run, rows);
    run->segment.terms[0] = run->now;
}

EXPORT int kept_symbols(const Run *run) {
    bool fine = run->system->disturbances && run->io->coarseness <= 0x1p-3;
    return run->io->single ? 2 * run->system->states : 4 * run->system->states + (fine ? 48 : 8);
}

// Returns NULL if it would take more than `limit` bytes.
EXPORT Run *create(const System *system, Exchange *io, size_t limit) {
    Run *run = calloc(1, sizeof *run);
    if (!run) return NULL;
    run->system = system, run->io = io, run->dynamic = system->states + 1;
    run->variables = run->dynamic + system->disturbances + system->held;
    run->rows = run->variables + system->sample->outputs - system->held;
    reset_symbols(&run->symbols, system->starts);
    int kinks = least(greatest(system->sample->kinks, system->field->kinks), MAX_KINK_SYMBOLS);
    run->symbols.limit = run->symbols.used + 8 * system->states + 3 * run->rows + kinks + 104;
    run->symbols.capacity = padded(run->symbols.limit + run->dynamic + 2);
    lay_out(run);
    if (run->taken > limit || !(run->allocated = calloc(run->taken + 64, 1))) return free(run), NULL;
    run->memory = run->allocated + (-(uintptr_t)run->allocated & 63);
    lay_out(run);
    return run;
}

EXPORT void destroy(Run *run) {
    free(run->moves);
    free(run->allocated);
    free(run);
}

// The number at some shares of the range of a coordinate of the start, or of a disturbance.
static interval at_shares(const System *system, int i, interval shares) {
    if (shares.low == 1) return system->highs[i];
    interval x = interval_add(system->lows[i], interval_mul(shares, system->widths[i]));
    return intersection(x, hull(system->lows[i], system->highs[i]));
}

static Status check_start(Run *run) {
    const Region *region = &run->system->initially;
    if (!region->tape) return RUNNING;
    int used = run->symbols.used;
    Manner manner = manner_of(run);
    int undefined = evaluate(&run->initially, &manner, run->now);
    run->symbols.used = used;
    if (undefined != DEFINED) return out_of_domain(run, IN_INITIALLY, undefined);
    Finding found = locate_models(region, &run->initially);
    if (found.place == UNSURE && found.side >= 0)
        trace_linear_part(&manner, result(&run->initially, found.side), 1);
    return found.place == OUTSIDE || (found.place == UNSURE && run->io->single) ? EXCLUDED : RUNNING;
}

// Starts a run as `io` says.
EXPORT int begin(Run *run) {
    const System *system = run->system;
    Exchange *io = run->io;
    reset_symbols(&run->symbols, io->single ? 0 : system->starts);
    run->symbols.margin = io->margin_to_prove, io->moved = 0;
    Frame *frames[] = {&run->sample, &run->field, &run->unsafe, &run->reach, &run->initially};
    for (size_t i = 0; i < sizeof frames / sizeof *frames; i++) {
        Frame *f = frames[i];
        f->proving = f->tape && io->margin_to_prove > 0;
        if (f->proving) memset(f->shapes, EITHER, f->tape->size), memset(f->told, EITHER, f->tape->size);
    }
    for (int i = 0; i < system->states; i++) set_interval(run->now + i, at_shares(system, i, exactly(0)));
    for (int k = 0; k < system->starts; k++) {
        Model *x = run->now + system->free[k];
        set_interval(x, at_shares(system, system->free[k], io->cell[k]));
        io->direction[k] = io->looseness[k] = run->away[k] = 0;
        if (!io->single) name_start(x, k);
    }
    io->period = system->origin, io->offset = 0, io->margin = INFINITY, io->promising = false;
    io->switches.open.period = -1, io->switches.refuted = false;
    run->step = 1, run->short_step = 0x1p-4, run->steady = run->grazes = 0;
    run->scale = 0, run->nearest = INFINITY;
    for (int i = 0; i < system->states; i++)
        run->scale = greatest(run->scale, magnitude(hull(system->lows[i], system->highs[i])));
    run->sampled = run->reached = run->may_reach = false;
    Status status = check_start(run);
    if (system->entry) {
        Manner manner = manner_of(run);
        if (evaluate(&run->entry, &manner, run->now) != DEFINED) return LOST;
        for (int i = 0; i < system->states; i++) copy_model(run->now + i, result(&run->entry, i));
    }
    return status;
}

// Gives the rests of the first models symbols, after making room if there are over `most`.
static void tidy(Run *run, int count, int most) {
    Symbols *s = &run->symbols;
    if (s->used - s->first_error > most) reduce(&run->reducer, s, run->now, count, kept_symbols(run));
    for (int v = 0; v < count; v++) {
        Model *x = run->now + v;
        // An interval is better where it has no rounding error, as for a counter.
        if ((x->range.high - x->range.low) / 2 < x->rest) set_interval(x, x->range);
        if (v != run->system->states && x->rest > x->errors * run->io->coarseness / 128) name_rest(s, x);
    }
}

static Status start_period(Run *run) {
    const System *system = run->system;
    Exchange *io = run->io;
    tidy(run, system->states, kept_symbols(run));
    set_interval(run->now + system->states, exactly(io->period));
    int64_t row = io->period < io->choices ? io->period : io->choices - 1;
    for (int i = 0; i < system->disturbances; i++) {
        Model *w = run->now + run->dynamic + i;
        interval shares = io->single ? exactly(io->chosen[row * system->disturbances + i]) : (interval){0, 1};
        set_interval(w, at_shares(system, system->states + i, shares));
        if (!io->single) name_rest(&run->symbols, w);
    }
    Manner manner = manner_of(run);
    manner.switches = &io->switches, io->switches.period = io->period;
    int undefined = evaluate(&run->sample, &manner, run->now);
    note_shapes(run, &run->sample);
    note(run, SAMPLE, 0);
    if (io->switches.refuted) return EXCLUDED;
    if (undefined != DEFINED) return out_of_domain(run, IN_SAMPLE, undefined);
    for (int o = 0; o < system->sample->outputs; o++)
        copy_model(run->now + system->sample->inputs + o, result(&run->sample, o));
    tidy(run, run->rows, 2 * kept_symbols(run));
    run->sampled = true, run->short_steps = 0;
    return RUNNING;
}

// Halving a coordinate helps most where the state bends most along it.
static void add_looseness(Run *run) {
    int starts = run->symbols.starts;
    for (const Model *x = run->now; x < run->now + run->system->states; x++) {
        if (x->linear == 0) continue;
        double *looseness = run->io->looseness, scale = 1 / extent(x);
        bool curved = has_products(&run->symbols);
        for (int i = 0, at = 1 + starts; i < starts; i++) {
            looseness[i] += fabs(coefficient(x, 1 + i)) * scale * (curved ? 1e-4 : 1);
            for (int j = 0; curved && j <= i; j++) {
                double share = fabs(coefficient(x, at++)) * scale * (j == i ? 2 : 1);
                looseness[i] += share, looseness[j] += share;
            }
        }
    }
}

// Whether the errors have begun to feed on themselves, so that going on would only take long.
static bool diverges(Run *run) {
    double errors = 0, size = 0, linear = 0;
    bool growing = !run->system->disturbances;
    for (int i = 0; i < run->system->states; i++) {
        const Model *y = run->next + i;
        growing |= y->rest - run->now[i].rest > run->segment.length * extent(y) / 4;
        errors = greatest(errors, y->errors), linear = greatest(linear, y->linear);
        size = greatest(size, fabs(y->c[0]) + y->linear);
    }
    if (!growing) size += errors;
    if (!growing || errors <= linear || errors < size / 8) run->scale = greatest(run->scale, size);
    return run->symbols.starts && errors * run->io->coarseness > 4 * run->scale;
}

static void finish_step(Run *run) {
    const System *system = run->system;
    Exchange *io = run->io;
    for (int i = 0; i < run->dynamic; i++) copy_model(run->now + i, run->next + i);
    io->offset += run->segment.length;
    if (io->offset < 1) {
        set_interval(run->now + system->states, interval_add(exactly(io->period), exactly(io->offset)));
        tidy(run, run->rows, 2 * kept_symbols(run));
        return;
    }
    for (int i = 0, waiting = run->variables; i < system->states; i++)
        if (!system->flowing[i]) copy_model(run->now + i, run->now + waiting++);
    add_looseness(run);
    io->period++, io->offset = 0, run->sampled = false;
}

static Status last_instant(Run *run) {
    Exchange *io = run->io;
    run->segment.length = 0;
    for (int i = 0; i < run->dynamic; i++) run->segment.box[i] = run->now[i].range;
    Status status = examine(run);
    if (status != RUNNING) return status;
    if (!run->system->reach.tape || run->reached) return SAFE;
    for (int i = 0; i < run->system->states; i++) io->state[i] = run->now[i].range;
    memcpy(io->direction, run->away, run->symbols.starts * sizeof *run->away);
    io->promising = true;
    return io->single && !run->may_reach ? MISSED : UNREACHED;
}

static Status step(Run *run) {
    const System *system = run->system;
    Exchange *io = run->io;
    Status status = run->sampled ? RUNNING : start_period(run);
    if (status != RUNNING) return status;
    if (io->period == io->last) return last_instant(run);
    if ((status = take_step(run, 1 - io->offset)) != RUNNING) {
        // The step's first instant may still be a witness.
        if (!io->single || io->period < io->first || !system->unsafe.tape) return status;
        run->segment.length = 0;
        for (int i = 0; i < run->dynamic; i++) run->segment.box[i] = run->now[i].range;
        return check_unsafe(run) == MET ? MET : status;
    }
    if (diverges(run)) return LOST;
    if ((status = examine(run)) != RUNNING) return status;
    if (run->reached && !system->unsafe.tape && !system->watched && !system->partial) return SAFE;
    finish_step(run);
    return RUNNING;
}

// Takes up to so many steps.
EXPORT int advance(Run *run, int steps) {
    Exchange *io = run->io;
    Status status = RUNNING;
    while (status == RUNNING && steps-- > 0) status = step(run);
    if (status == RUNNING || status == MET || status == MISSED) return status;
    if (run->system->reach.tape) io->margin = least(io->margin, -run->nearest);
    if (!run->grazes) return status;
    io->period = run->graze_period, io->offset = run->graze_offset;
    return TOUCHING;
}
