// Follows boxes through a loop as zonotopes, and confirms that they miss the targets.
//
// Between steps the number of symbols is reduced (Girard, HSCC 2005): the longest stay, and each
// other one joins the one most nearly parallel to it. Any such choice is sound.
#include "forms.h"
#include "native/export.h"

enum { MAX_SUMMED = 32, MERGED_COORDINATES = 128, MERGED_NUMBERS = 1 << 22 };
enum { DOUBTFUL, CLEAR, EMPTY };

// See `Follower` in zonotopes.py. The outputs of both graphs are `rows` values, and then the
// `carried` ones, which are the first inputs of the next step and begin with the `cuts`.
typedef struct {
    const Graph *entry, *step;
    int64_t parameters, kept, limit, split, rows, cuts, carried, targets, watches, first;
    // The nodes of `step` from this one on are sums of the next state's coordinates.
    int64_t tail;
    const int64_t *target_starts, *members, *watched;
    const bool *strict;
    const Interval *noise;
} Loop;

// Output `row`, times a positive factor, is part of a sum that refutes a target.
typedef struct {
    int64_t cell, step, target, row;
} Summand;

// Value i is center + terms[i·stride + k]·(symbol k) ± slack for k below `columns`, and in `range`.
typedef struct {
    double center, slack;
    Interval range;
} Value;

typedef struct {
    double length;
    int symbol;
} Ranked;

typedef struct {
    const Loop *loop;
    Value *values;
    double *terms, *scales, *guests, *lengths, *inverses, *overlaps, *growths;
    int64_t stride, columns;
    // For each symbol its column, or else −1 − its number among the guests.
    int *places;
    Ranked *ranked;
    bool *missed;
    const Summand *summands, *summands_end;
    const double *factors;
} Memory;

static int longer_first(const void *left, const void *right) {
    const Ranked *a = left, *b = right;
    return a->length != b->length ? (a->length < b->length ? 1 : -1) : a->symbol - b->symbol;
}

// Give every symbol that the results have a place, and return the number of guests.
static int choose_columns(Memory *m, const Pass *pass, const int64_t *results) {
    int kept = m->loop->kept, limit = m->loop->limit, live = 0;
    for (int64_t i = 0; i < m->loop->carried; i++) {
        const Form *form = &pass->forms[results[i]];
        m->scales[i] = form->count ? 1 / (form->radius + 0x1p-300) : 0;
        for (int k = 0; k < form->count; k++) {
            int symbol = form->symbols[k];
            double term = form->scale * form->terms[k] * m->scales[i];
            if (symbol < kept) continue;
            if (m->lengths[symbol] == 0) m->ranked[live++].symbol = symbol;
            m->lengths[symbol] += term * term + DBL_MIN;
        }
    }
    for (Ranked *r = m->ranked; r < m->ranked + live; r++)
        r->length = m->lengths[r->symbol], m->lengths[r->symbol] = 0;
    // Leaving room spares the next steps this work.
    int staying = live <= limit ? live : limit * 2 / 3;
    if (live > limit) qsort(m->ranked, live, sizeof(Ranked), longer_first);
    for (int s = 0; s < kept; s++) m->places[s] = s, m->inverses[s] = 0;
    for (int k = 0; k < live; k++) {
        m->places[m->ranked[k].symbol] = k < staying ? kept + k : staying - 1 - k;
        double length = m->ranked[k].length;
        if (k < staying) m->inverses[kept + k] = length > 0x1p-80 ? 1 / length : 0;
    }
    m->columns = kept + staying;
    return live - staying;
}

// A guest g is a·h + rest for any column h and any a. So h grows by |a|, and the rest is slack.
static void merge_guests(Memory *m, int guests) {
    int64_t n = m->loop->carried;
    memset(m->growths, 0, m->stride * sizeof(double));
    for (const double *guest = m->guests; guest < m->guests + guests * n; guest += n) {
        memset(m->overlaps, 0, m->columns * sizeof(double));
        for (int64_t i = 0; i < n; i++) {
            double weight = guest[i] * m->scales[i] * m->scales[i];
            for (int h = 0; h < m->columns; h++)
                m->overlaps[h] += weight * m->terms[i * m->stride + h];
        }
        double best = 0, before = 0, after = 0;
        int host = 0;
        for (int h = 0; h < m->columns; h++) {
            double score = m->overlaps[h] * m->overlaps[h] * m->inverses[h];
            if (score > best) best = score, host = h;
        }
        double factor = best > 0 ? m->overlaps[host] * m->inverses[host] : 0;
        for (int64_t i = 0; i < n; i++) {
            before += fabs(guest[i]) * m->scales[i];
            after += fabs(guest[i] - factor * m->terms[i * m->stride + host]) * m->scales[i];
        }
        if (!(after < before / 2)) factor = 0;
        m->growths[host] += fabs(factor);
        for (int64_t i = 0; i < n; i++)
            m->values[i].slack += fabs(guest[i] - factor * m->terms[i * m->stride + host]);
    }
    for (int64_t i = 0; i < n; i++)
        for (int h = 0; h < m->columns; h++) m->terms[i * m->stride + h] *= 1 + m->growths[h];
}

// Keep a superset of what a pass carries to the next step.
static void store(Memory *m, const Pass *pass) {
    const int64_t *results = pass->graph->results + m->loop->rows, n = m->loop->carried;
    int guests = choose_columns(m, pass, results);
    bool merges = guests && m->columns && n <= MERGED_COORDINATES && guests * n <= MERGED_NUMBERS;
    if (merges) memset(m->guests, 0, guests * n * sizeof(double));
    for (int64_t i = 0; i < n; i++) {
        const Form *form = &pass->forms[results[i]];
        double *row = memset(m->terms + i * m->stride, 0, m->columns * sizeof(double));
        m->values[i] = (Value){form->center, form->slack, pass->ranges[results[i]]};
        for (int k = 0; k < form->count; k++) {
            double term = form->scale * form->terms[k];
            int place = m->places[form->symbols[k]];
            if (place >= 0) row[place] = term;
            else if (merges) m->guests[(-1 - place) * n + i] = term;
            else m->values[i].slack += fabs(term);
        }
    }
    if (merges) merge_guests(m, guests);
    // No sum above has more terms than this, and none is greater than `size`.
    for (int64_t i = 0; i < n; i++) {
        const Form *form = &pass->forms[results[i]];
        double size = form->radius + m->values[i].slack;
        for (int h = 0; merges && h < m->columns; h++) size += fabs(m->terms[i * m->stride + h]);
        if (form->count)
            m->values[i].slack += size * rounding(merges ? guests : form->count) + TINY;
    }
}

// Begin a step. Each value's slack becomes a symbol, so that the step can cancel it.
static void load(const Memory *m, Pass *pass, const Interval *noise) {
    int64_t n = m->loop->carried;
    begin_pass(pass, m->columns + pass->graph->inputs);
    for (int64_t i = 0; i < n; i++) {
        Value x = m->values[i];
        const Form *form = &pass->forms[i];
        set_input(pass, i, x.center, m->terms + i * m->stride, 0, m->columns, x.slack, x.range);
        x.range = pass->ranges[i];
        // A form much looser than its own range only spreads its looseness.
        int own = m->columns + i;
        if (!form->count || !(form->radius + form->slack <= 2 * width(x.range)))
            set_side(pass, i, x.range, own);
        else settle(pass, i, x.range, single_sum(pass, &i, &(double){1}, 1, point(0), own));
    }
    for (int64_t i = n; i < pass->graph->inputs; i++) set_side(pass, i, *noise++, m->columns + i);
}

// Whether a row is above 0, or is at least 0 where it would have to be below.
static bool fails(const Loop *loop, const Pass *pass, int64_t row) {
    double least = pass->ranges[pass->graph->results[row]].lo;
    return least > 0 || (least == 0 && loop->strict[row]);
}

// Whether each target has a row that fails, or a sum of rows that is above 0.
static bool misses(Memory *m, Pass *pass, int64_t cell, int64_t step) {
    const Loop *loop = m->loop;
    memset(m->missed, 0, loop->targets);
    while (m->summands < m->summands_end && m->summands->cell == cell &&
           m->summands->step <= step) {
        Summand head = *m->summands;
        int64_t sources[MAX_SUMMED], count = 0;
        const double *factors = m->factors;
        for (; count < MAX_SUMMED && m->summands < m->summands_end; m->summands++, m->factors++) {
            Summand next = *m->summands;
            if (next.cell != cell || next.step != head.step || next.target != head.target) break;
            sources[count++] = pass->graph->results[next.row];
        }
        Form sum = single_sum(pass, sources, factors, count, point(0), -1);
        bool known = size_of(&sum) < LARGE && isfinite(sum.scale);
        m->missed[head.target] |= known && sum.center > add_up(sum.radius, sum.slack);
    }
    for (int64_t t = 0; t < loop->targets; t++) {
        for (int64_t k = loop->target_starts[t]; k < loop->target_starts[t + 1]; k++)
            m->missed[t] |= fails(loop, pass, loop->members[k]);
        if (!m->missed[t]) return false;
    }
    return true;
}

static int follow_cell(Memory *m, Pass *entry, Pass *later, int64_t cell, const Interval *box,
                       int64_t steps, int64_t watched_step, Interval *seen) {
    const Loop *loop = m->loop;
    int64_t fresh = loop->step->inputs - loop->carried;
    Pass *pass = entry;
    begin_pass(pass, loop->parameters);
    for (int64_t i = 0; i < loop->entry->inputs; i++)
        set_side(pass, i, i < loop->parameters ? box[i] : ALL, i < loop->parameters ? i : -1);
    for (int64_t step = 0;; step++) {
        if (!forward(pass)) return DOUBTFUL;
        // A pass narrows convex combinations last, so the sums of them are taken again.
        for (int64_t k = loop->tail; step && pass->graph->combined && k < pass->graph->count; k++)
            for (int64_t p = 0; p < pass->graph->nodes[k].rows; p++)
                affine_forward(pass, &pass->graph->nodes[k], p);
        for (int64_t k = 0; !step && k < loop->cuts; k++)
            if (fails(loop, pass, loop->rows + k)) return EMPTY;
        if (step >= loop->first && !misses(m, pass, cell, step)) return DOUBTFUL;
        for (int64_t k = 0; step == watched_step && k < loop->watches; k++)
            seen[k] = pass->ranges[pass->graph->results[loop->watched[k]]];
        if (step == steps) return CLEAR;
        store(m, pass), pass = later;
        load(m, pass, step < loop->split ? box + loop->parameters + step * fresh : loop->noise);
    }
}

// Set each cell's outcome, until one is DOUBTFUL. Return false if there is too little memory.
EXPORT bool follow(const Loop *loop, int64_t cells, const Interval *boxes, const int64_t *steps,
                   const int64_t *watched_steps, int64_t count, const Summand *summands,
                   const double *factors, Interval *seen, int64_t *outcomes) {
    int64_t n = loop->carried, stride = loop->kept + loop->limit + 1;
    int64_t reserved = stride + loop->step->inputs + loop->parameters;
    int64_t symbols = reserved + loop->entry->size + loop->step->size;
    int64_t sides = loop->parameters + loop->split * (loop->step->inputs - n);
    Pass *entry = open_pass(loop->entry, reserved), *later = open_pass(loop->step, reserved);
    Memory m = {loop, .stride = stride, .summands = summands, .summands_end = summands + count,
                .factors = factors};
    void *parts[] = {
        m.values = calloc(n + 1, sizeof(Value)),
        m.terms = malloc((n + 1) * stride * sizeof(double)),
        m.scales = calloc(n + 1, sizeof(double)),
        m.guests = malloc(MERGED_NUMBERS * sizeof(double)),
        m.lengths = calloc(symbols, sizeof(double)),
        m.inverses = calloc(stride, sizeof(double)),
        m.overlaps = calloc(stride, sizeof(double)),
        m.growths = calloc(stride, sizeof(double)),
        m.places = calloc(symbols, sizeof(int)),
        m.ranked = calloc(symbols, sizeof(Ranked)),
        m.missed = calloc(loop->targets + 1, 1),
    };
    bool enough = entry && later;
    for (size_t k = 0; k < sizeof parts / sizeof *parts; k++) enough &= parts[k] != NULL;
    for (int64_t cell = 0; enough && cell < cells; cell++) {
        while (m.summands < m.summands_end && m.summands->cell < cell) m.summands++, m.factors++;
        outcomes[cell] = follow_cell(&m, entry, later, cell, boxes + cell * sides, steps[cell],
                                     watched_steps[cell], seen + cell * loop->watches);
        if (outcomes[cell] == DOUBTFUL) break;
    }
    for (size_t k = 0; k < sizeof parts / sizeof *parts; k++) free(parts[k]);
    close_pass(entry), close_pass(later);
    return enough;
}
