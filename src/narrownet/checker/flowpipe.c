// Follows the runs from one box of starts, by the moves of a proof. `flow.py` states the rule.
//
// Time counts in periods. The variables are the state, the time, the disturbances and the held
// values. They are the first values of a tape, which `series.py` lays out.
#include "native/export.h"
#include "merging.h"

// Beside the operators: a sum of terms, and a derivative that is 0 unless its operand may jump.
enum { SUM = -1, STEADY = -2 };
// The moves. One of 1 to MOST_ORDER is a Taylor step, and SHAPE − k gives a neuron the shape k.
enum { SHAPE = -4, SAMPLE = -3, GOAL = -2, PASS = -1, MIDPOINT = 0, MOST_ORDER = 7 };
// In the order of `flow._OUTCOMES`.
enum { MORE, DONE, ILLEGAL, OUT_OF_DOMAIN, NO_STEP, TOUCHING, UNREACHED };

// In a sum, weight·a·b. An operator has one term: its parameter and its operands.
typedef struct {
    Interval weight;
    int32_t a, b;
} Term;

// It computes the values in [from, to). A set is a union of polytopes, each an intersection of
// sides: a result at most 0, or below 0 if strict. `ends` has where each polytope's sides end.
typedef struct {
    int64_t from, to, count, polytopes;
    const int64_t *results, *strict, *ends;
} Program;

typedef struct {
    int64_t states, disturbances, variables;
    int64_t rows;  // the variables, and then the next values of the coordinates that do not flow
    int64_t first, last, origin, kept, spare;
    int64_t has_unsafe, has_reach, partial, size, neurons;
    const int64_t *kinds, *offsets;  // of each value, and of its terms
    const Term *terms;
    const int64_t *operators;  // the value that each neuron's shape is for
    const int64_t *series;  // [k][i]: Taylor coefficient k + 1 of coordinate i, the time included
    const int64_t *orders;  // [k]: where the values end that those need
    const int64_t *flowing, *varying;
    const Interval *ranges;  // of the disturbances
    Program sample, field, unsafe, reach, initially, entry;
    Symbols symbols;
} System;

typedef struct {
    System f;
    Model *values, *now, *next, *powers;  // `powers` has a row of coefficients for each power of t
    char *shapes;  // of each value
    double *work, *slack;
    Interval *rates;  // With those three: the step under way, if `order` is not 0.
    int64_t order, period, assumptions;
    const int64_t (*assumed)[3];  // a period, a gate in its sample, and the gate's side
    double offset, length, passed;
    bool sampled, reached, refuted;
} Pipe;

// The two values after the variables are 0 and 1.
#define ZERO (p->f.variables)
#define ONE (p->f.variables + 1)
#define TERMS(v) (const Term *t = p->f.terms + p->f.offsets[v]; t < p->f.terms + p->f.offsets[v + 1]; t++)

// A long sum is bounded by midpoints and radii, which is quicker but never exact.
static Interval range_of(const Pipe *p, int64_t v) {
    const Model *x = p->values;
    const Term *only = p->f.terms + p->f.offsets[v];
    int64_t kind = p->f.kinds[v], count = p->f.offsets[v + 1] - p->f.offsets[v];
    Interval sum = point(0);
    if (kind >= 0) return image(kind, only->weight, x[only->a].range, x[only->b].range);
    if (kind == STEADY)
        return add_up(x[only->a].range.hi, -x[only->a].range.lo) <= only->weight.lo ? sum : UNDEFINED;
    double centre = 0, reach = 0, mass = 0;
    for TERMS(v) {
        Interval a = x[t->a].range, w = t->weight;
        if (t->b != ONE) a = t->a == t->b ? square(a) : mul(a, x[t->b].range);
        if (count <= 32) {
            sum = add(sum, mul(w, a));
            continue;
        }
        double most = fabs(a.lo) + fabs(a.hi);
        centre += w.lo * (a.lo + a.hi), mass += fabs(w.lo) * most;
        reach += fabs(w.lo) * (a.hi - a.lo) + 2 * (w.hi - w.lo) * most;
    }
    reach = safely(reach / 2 + (count + 4) * 0x1p-53 * mass);
    return count <= 32 ? sum : mass < LARGE ? plus(between(-reach, reach), centre / 2) : ALL;
}

// Bounds the values in [from, to) by intervals alone. Returns whether all are defined.
static bool bound(Pipe *p, int64_t from, int64_t to) {
    for (int64_t v = from; v < to; v++)
        if (!defined(p->values[v].range = range_of(p, v))) return false;
    return true;
}

static void model(Pipe *p, int64_t v, Interval range, bool sliding) {
    Symbols *s = &p->f.symbols;
    const Term *only = p->f.terms + p->f.offsets[v];
    Model *x = p->values, *y = x + v;
    int64_t kind = p->f.kinds[v];
    bool rough = kind == OP_RELU || kind == OP_GATE || kind == OP_FLOOR || kind == OP_ROUND;
    if (range.lo == range.hi) return flatten(y, range);
    clear(y);
    if (kind == SUM) {
        for TERMS(v) {
            const Model *a = x + t->a, *b = x + t->b;
            if (t->b == ONE) add_multiple(y, t->weight.lo, a);
            else add_product(s, y, t->weight.lo, a, b);
            y->own += (t->weight.hi - t->weight.lo) * a->size * b->size;
        }
    } else if (kind == OP_ATAN2) {
        add_plane(y, kind, x + only->a, x + only->b);
    } else {
        Parabola q = parabola(s, kind, only->weight, x + only->a, p->shapes[v], sliding);
        if (!(loss(s, &q, x + only->a) <= (range.hi - range.lo) * (p->shapes[v] == CURVED ? 2 : 0.5))) {
            flatten(y, range);
            return rough ? name_rest(s, y, p->f.spare) : (void)0;
        }
        add_parabola(s, y, &q, x + only->a);
        y->own += q.error;
        if (rough && q.error > 0) {
            double error = safely(y->own);
            y->own = 0, put(y, new_symbol(s, p->f.spare), error);
        }
    }
    finish(s, y, range);
}

// What a model leaves out is its operands' times slopes, plus at most `own`. Substituting that
// backward lets rests cancel. Rounding in the factors is a tiny share of the rest as it was.
static void tighten(Pipe *p, int64_t from, int64_t result) {
    Model *x = p->values, *y = x + result;
    if (!(y->rest > 1e-7 * spread(y) && y->rest < LARGE) || result < from) return;
    double *factors = p->work, rest = 0x1p-24 * y->rest;
    memset(factors, 0, (ONE + 1) * sizeof *factors);
    memset(factors + from, 0, (result - from) * sizeof *factors);
    factors[result] = 1;
    for (int64_t v = result; v >= from; v--) {
        double f = factors[v];
        rest += fabs(f) * x[v].own;
        if (f == 0 || x[v].flat) continue;
        for TERMS(v) {
            bool sum = p->f.kinds[v] == SUM;
            factors[t->a] += f * (sum ? t->weight.lo * x[t->b].c[0] : x[v].slopes[0]);
            if (t->b != ONE) factors[t->b] += f * (sum ? t->weight.lo * x[t->a].c[0] : x[v].slopes[1]);
        }
    }
    for (int64_t v = 0; v < ZERO; v++) rest += factors[v] == 0 ? 0 : fabs(factors[v]) * x[v].rest;
    double own = y->own;
    if (rest < y->rest) y->rest = rest, y->own = 0, finish(&p->f.symbols, y, y->range), y->own = own;
}

// Makes models of a program's values, up to `to`. Returns whether all are defined.
static bool evaluate(Pipe *p, const Program *program, int64_t to, bool sliding) {
    for (int64_t v = program->from; v < to; v++) {
        Interval range = range_of(p, v);
        if (!defined(range)) return false;
        for (int64_t k = 0; program == &p->f.sample && p->f.kinds[v] == OP_GATE && k < p->assumptions; k++) {
            if (p->assumed[k][0] != p->period || p->assumed[k][1] != v) continue;
            if ((p->refuted = !holds(range, p->assumed[k][2]))) return true;
            range = point(p->assumed[k][2]);
        }
        model(p, v, range, sliding);
    }
    for (int64_t o = 0; o < program->count; o++) tighten(p, program->from, program->results[o]);
    return true;
}

INLINE Model *result(Pipe *p, const Program *program, int64_t o) {
    return p->values + program->results[o];
}

// Whether the results are evidently in a set, or else evidently outside it.
static bool lies(Pipe *p, const Program *set, bool within) {
    for (int64_t k = 0, o = 0; k < set->polytopes; k++) {
        bool all = true, none = false;
        for (; o < set->ends[k]; o++) {
            Interval g = result(p, set, o)->range;
            all &= set->strict[o] ? g.hi < 0 : g.hi <= 0;
            none |= set->strict[o] ? g.lo >= 0 : g.lo > 0;
        }
        if (within ? all : !none) return within;
    }
    return !within;
}

// Sets the tape's variables to those at the start of the step. Unless that is `sampled`, a
// disturbance that varies may be anywhere in its range.
static void load(Pipe *p, bool sampled) {
    for (int64_t v = 0; v < ZERO; v++) copy(p->values + v, p->now + v);
    for (int64_t i = 0; i < p->f.disturbances && !sampled; i++) {
        Model *w = p->values + p->f.states + 1 + i;
        if (p->f.varying[i]) flatten(w, p->f.ranges[i]), name_rest(&p->f.symbols, w, 0);
    }
}

#define MOVING(i) (int64_t i = 0; i <= p->f.states; i++) if (p->f.flowing[i])
#define POWER(k, i) (p->powers + (k) * (p->f.states + 1) + (i))

INLINE Interval swept(const Pipe *p, int64_t i, double from, double to) {
    return add(p->now[i].range, mul(between(from, to), p->rates[i]));
}

// Sets the tape's variables to those at all times between two offsets into the step. With
// t = m + r·u for a new symbol u, t^k is m^k + tangent·u to within `change` − tangent.
static void sweep(Pipe *p, double from, double to) {
    double m = midpoint(between(from, to)), r = radius(between(from, to), m);
    int64_t u = r > 0 ? new_symbol(&p->f.symbols, 0) : 0;
    load(p, false);
    if (to == 0) return;
    for MOVING(i) {
        Model *y = p->values + i;
        double power = 1, far = 1, tangent = 0, slope = 0;
        clear(y);
        for (int64_t k = 0; k <= p->order; k++) {
            const Model *a = k ? POWER(k, i) : p->now + i;
            double change = fabs(far - power);
            add_multiple(y, power, a);
            slope += tangent * a->c[0];
            y->own += fabs(change - tangent) * fabs(a->c[0]) + change * spread(a) + 0x1p-46 * far * a->size;
            tangent = (k + 1) * r * power, power *= m, far *= m + r;
        }
        put(y, u, slope);
        y->own += p->slack[i];
        finish(&p->f.symbols, y, swept(p, i, from, to));
    }
}

// A Taylor series with Lagrange's remainder (Nedialkov, Jackson and Corliss, Validated solutions of
// initial value problems for ordinary differential equations, 1999). No run leaves a box that holds,
// away from its sides, all that the rates on it can reach.
static bool taylor_step(Pipe *p, int64_t order, double h) {
    const Program *field = &p->f.field;
    const int64_t *series = p->f.series, n = p->f.states + 1;
    int64_t used = p->f.symbols.used;
    Model *x = p->values;
    load(p, false);
    for (int round = 0, found = 0; found < 2; round++) {
        if (round > 12 || !bound(p, field->from, field->to)) return false;
        bool holding = round > 0;
        for MOVING(i) {
            p->rates[i] = result(p, field, i)->range;
            Interval image = swept(p, i, 0, h);
            holding &= x[i].range.lo < image.lo && image.hi < x[i].range.hi;
        }
        found += found || holding;
        for MOVING(i) {
            double more = h * magnitude(p->rates[i]) / 8 + 0x1p-50 * magnitude(p->now[i].range) + SMALL;
            x[i].range = add(swept(p, i, 0, h), found ? point(0) : between(-more, more));
        }
    }
    if (!bound(p, field->from, p->f.orders[order])) return false;
    for MOVING(i) {
        p->rates[i] = result(p, field, i)->range, p->slack[i] = 0;
        flatten(POWER(order + 1, i), x[series[order * n + i]].range);
    }
    p->f.symbols.used = used;
    load(p, false);
    if (!evaluate(p, field, p->f.orders[order - 1], false)) return false;
    for MOVING(i) for (int64_t k = 0; k < order; k++) copy(POWER(k + 1, i), x + series[k * n + i]);
    p->order = order + 1;
    sweep(p, h, h);
    for MOVING(i) copy(p->next + i, x + i);
    return true;
}

// A step that needs no derivatives. Suppose that every run stays within `slack` of now + t·g, where
// g does not change in time. If the rates on that set integrate to less, none is the first to leave.
//
// With u = 2t/h − 1, t·g = h/2·(g + u·g₀ + u·(g − g₀)). The last two get symbols that are linear in
// t with mean 0, so their integrals are at most h/4 and end at 0. Any later symbol may change in
// time at will, and stands for its mean at the end.
static bool midpoint_step(Pipe *p, double h) {
    const Program *field = &p->f.field;
    Symbols *s = &p->f.symbols;
    int64_t constant = s->used, linear = 0;
    for MOVING(i) flatten(POWER(1, i), point(0)), p->slack[i] = 0, p->rates[i] = ALL;
    p->rates[p->f.states] = point(1);
    // Two rounds find g. Once the slack is confirmed, a last one makes use of it.
    for (int round = 0, found = 0; found < 2; round++) {
        s->used = constant;
        int64_t u = new_symbol(s, 0), own = s->used;
        if (round > 16 || !u || (linear = s->used += p->f.states + 1) >= s->capacity) return false;
        load(p, false);
        if (round) for MOVING(i) {
            Model *y = p->values + i, *g = POWER(1, i);
            clear(y);
            add_multiple(y, 1, p->now + i);
            add_multiple(y, h / 2, g);
            put(y, u, h / 2 * g->c[0]), put(y, own + i, safely(h / 2 * spread(g)));
            y->own += p->slack[i];
            finish(s, y, swept(p, i, 0, h));
        }
        if (!evaluate(p, field, field->to, true)) return false;
        bool holding = round > 1;
        for MOVING(i) {
            Model *rate = result(p, field, i), *g = POWER(1, i);
            if (round < 2) {
                clear(g);
                memcpy(g->c, rate->c, (g->length = constant) * sizeof *g->c);
                finish(s, g, ALL);
            }
            double off = rate->rest + norm(rate->c, constant, linear) / 4 + norm(rate->c, linear, s->used);
            for (int64_t j = 0; j < constant; j++) off += fabs(rate->c[j] - g->c[j]);
            holding &= (p->work[i] = safely(h * off)) < p->slack[i] && g->size < LARGE;
        }
        found += found || holding;
        for MOVING(i) {
            if (found) p->slack[i] = lesser(p->slack[i], p->work[i]);
            else if (round && !(1.1 * p->work[i] < p->slack[i])) p->slack[i] = 1.4 * p->work[i];
        }
    }
    for MOVING(i) {
        Model *y = p->next + i;
        clear(y);
        add_multiple(y, h, result(p, field, i));
        memset(y->c + constant, 0, (linear - constant) * sizeof *y->c);
        add_multiple(y, 1, p->now + i);
        p->rates[i] = result(p, field, i)->range;
        finish(s, y, swept(p, i, h, h));
    }
    return p->order = 1;
}

// Sets the time, keeps the symbols few, and gives one to each rest.
static void tidy(Pipe *p) {
    Symbols *s = &p->f.symbols;
    flatten(p->now + p->f.states, plus(point(p->period), p->offset));
    if (s->used - s->first_error > p->f.kept) reduce(s, p->now, p->f.rows, p->f.kept * 3 / 4, p->work);
    for (Model *y = p->now; y < p->now + p->f.rows; y++) {
        if ((y->range.hi - y->range.lo) / 2 < y->rest) flatten(y, y->range);
        if (y->rest > 1e-4 * y->other) name_rest(s, y, 0);
    }
}

static int begin_period(Pipe *p) {
    const Program *sample = &p->f.sample;
    int64_t held = p->f.states + 1 + p->f.disturbances;
    for (int64_t v = p->f.states + 1; v < p->f.rows; v++)
        flatten(p->now + v, v < held ? p->f.ranges[v - p->f.states - 1] : point(0));
    tidy(p);
    load(p, true);
    if (!evaluate(p, sample, sample->to, false)) return OUT_OF_DOMAIN;
    if (p->refuted) return DONE;
    for (int64_t o = 0; o < sample->count; o++) copy(p->now + held + o, result(p, sample, o));
    tidy(p);
    // The horizon's last instant is a step of no length.
    p->order = p->period == p->f.last, p->length = p->passed = 0, p->sampled = true;
    return MORE;
}

// Evaluates a set's program between two offsets into the step. Its symbols are free afterwards.
static bool look(Pipe *p, const Program *set, double from, double to) {
    int64_t used = p->f.symbols.used;
    sweep(p, from, to);
    bool is_defined = evaluate(p, set, set->to, false);
    return p->f.symbols.used = used, is_defined;
}

static int pass(Pipe *p, double to) {
    const System *f = &p->f;
    if (p->period >= f->first && f->has_unsafe) {
        if (!look(p, &f->unsafe, p->passed, to)) return OUT_OF_DOMAIN;
        if (!lies(p, &f->unsafe, false)) return TOUCHING;
    }
    if (p->period >= f->first && f->has_reach && f->partial && !look(p, &f->reach, p->passed, to))
        return OUT_OF_DOMAIN;
    if ((p->passed = to) < p->length) return MORE;
    if (p->period == f->last) return p->reached || !f->has_reach ? DONE : UNREACHED;
    for MOVING(i) copy(p->now + i, p->next + i);
    p->order = 0;
    if ((p->offset += p->length) < 1) return tidy(p), MORE;
    for (int64_t i = 0, waiting = f->variables; i < f->states; i++)
        if (!f->flowing[i]) copy(p->now + i, p->now + waiting++);
    p->period++, p->offset = 0, p->sampled = false;
    return MORE;
}

static int move(Pipe *p, int kind, double t) {
    if (SHAPE - PLAIN <= kind && kind <= SHAPE) {
        if (!(0 <= t && t < p->f.neurons && t == floor(t))) return ILLEGAL;
        return p->shapes[p->f.operators[(int64_t)t]] = SHAPE - kind, MORE;
    }
    if (!p->sampled) return kind == SAMPLE ? begin_period(p) : ILLEGAL;
    if (kind == PASS) return p->order && p->passed <= t && t <= p->length ? pass(p, t) : ILLEGAL;
    if (kind == GOAL) {
        // At the end of a period the held values change, so that instant belongs to the next.
        bool during = t == 0 || (0 < t && t < p->length);
        if (!p->order || !during || !p->f.has_reach || p->period < p->f.first) return ILLEGAL;
        if (!look(p, &p->f.reach, t, t)) return OUT_OF_DOMAIN;
        if (!(p->reached = lies(p, &p->f.reach, true))) return UNREACHED;
        return p->f.has_unsafe || p->f.partial ? MORE : DONE;
    }
    // Offsets are multiples of 2^-52, and so are summed exactly.
    if (p->order || kind < 0 || kind > MOST_ORDER) return ILLEGAL;
    if (!(0 < t && t <= 1 - p->offset && t * 0x1p52 == floor(t * 0x1p52))) return ILLEGAL;
    p->length = t, p->passed = 0;
    return (kind == MIDPOINT ? midpoint_step(p, t) : taylor_step(p, kind, t)) ? MORE : NO_STEP;
}

EXPORT int follow(Pipe *p, const int8_t *kinds, const double *times, int64_t count) {
    int outcome = MORE;
    for (int64_t k = 0; k < count && outcome == MORE; k++) outcome = move(p, kinds[k], times[k]);
    return outcome;
}

// Starts on a box. `free` lists the coordinates that are the symbols s.
EXPORT int begin(Pipe *p, const Interval *box, const int64_t *free, const int64_t (*assumed)[3],
                 int64_t assumptions) {
    const System *f = &p->f;
    p->assumed = assumed, p->assumptions = assumptions;
    p->period = f->origin, p->offset = 0, p->sampled = p->reached = p->refuted = false;
    memset(p->shapes, EITHER, f->size);
    p->f.symbols.used = f->symbols.first_error;
    for (int64_t v = 0; v < f->rows; v++) flatten(p->now + v, v < f->states ? box[v] : ALL);
    for (int64_t k = 0; k < f->symbols.starts; k++) {
        Model *x = p->now + free[k];
        if (!(x->size < LARGE)) continue;
        put(x, 1 + k, x->rest);
        x->linear = x->rest, x->rest = x->own = x->other = 0;
    }
    load(p, true);
    if (!evaluate(p, &f->initially, f->initially.to, false)) return OUT_OF_DOMAIN;
    if (lies(p, &f->initially, false)) return DONE;
    p->f.symbols.used = f->symbols.first_error;
    if (!evaluate(p, &f->entry, f->entry.to, false)) return OUT_OF_DOMAIN;
    for (int64_t i = 0; i < f->entry.count; i++) copy(p->now + i, result(p, &f->entry, i));
    return MORE;
}

// Returns a pipe in one block of memory, or NULL if that would have more than `limit` bytes.
EXPORT Pipe *create(const System *f, int64_t limit) {
    int64_t capacity = f->symbols.capacity, models = f->size + f->rows * (MOST_ORDER + 4);
    int64_t work = f->size + (f->rows + 3) * (f->rows + capacity);
    int64_t numbers = models * capacity + work + 3 * f->rows;
    int64_t bytes = sizeof(Pipe) + models * sizeof(Model) + numbers * sizeof(double) + f->size;
    Pipe *p = bytes <= limit ? calloc(bytes, 1) : NULL;
    if (!p) return NULL;
    p->f = *f, p->values = (Model *)(p + 1);
    p->now = p->values + f->size, p->next = p->now + f->rows, p->powers = p->next + f->rows;
    double *c = (double *)(p->values + models);
    for (int64_t k = 0; k < models; k++, c += capacity) p->values[k].c = c;
    p->work = c, p->slack = c + work, p->rates = (Interval *)(p->slack + f->rows);
    p->shapes = (char *)(p->rates + f->rows);
    flatten(p->values + ZERO, point(0)), flatten(p->values + ONE, point(1));
    return p;
}

EXPORT void destroy(Pipe *p) { free(p); }
