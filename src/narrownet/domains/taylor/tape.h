// Runs a graph on intervals, and on models.
#pragma once

#include "functions.h"

// Defines `count` values from `first` on. Each reads `width` sources; those of DENSE are shared.
typedef struct {
    int kind, first, count, width;
    const int *sources;
    const int *partials;    // where the derivatives in the sources are, laid out like those
    const double *weights;  // DENSE: nearest floats, four rows at a time, column by column
    const interval *terms;  // SPARSE: the weights
    const interval *bias;
    interval parameter;
} Node;

// The nodes after the first `primal` compute only derivatives.
typedef struct {
    int inputs, size, outputs, primal, count, kinks;
    const Node *nodes;
    const int *results;
    const uint8_t *moving;  // whether a value can change during a period
    const int *neurons;     // the number by which a proof gives a value its shape, or −1
} Tape;

// A value's rest is the sum of its slopes times its sources' rests, and something of at most `own`.
typedef struct {
    double own, slopes[2];
} Origin;

// Whether an operator became a parabola, where a checker might not choose the same by itself.
typedef enum { EITHER, CURVED, PLAIN } Shape;

// A tape with its memory. `models` and `ranges` have `size` entries for each order in time.
typedef struct {
    const Tape *tape;
    Model *models;
    interval *ranges;
    Origin *origins;
    double *adjoints;
    int *live;
    const double **rows;
    Model spare;
    bool proving;
    uint8_t *shapes, *told;  // of each value: as it was last made, and as the proof has it
} Frame;

enum { DEFINED = -1 };

static inline Four magnitudes(Four a) {
    return __builtin_elementwise_abs(a);
}

// Covers the rounding of a row's weights, products and sums.
static inline double row_slip(const Frame *f, const Node *node) {
    return (node->width + 6) * 2 * ROUNDOFF + f->proving * PROOF_SLIP;
}

static interval sparse_range(const Node *node, int i, const interval *x, bool biased) {
    interval sum = biased ? node->bias[i] : exactly(0);
    for (int j = i * node->width; j < (i + 1) * node->width; j++) {
        interval w = node->terms[j], a = x[node->sources[j]];
        if (w.low == 0 || (a.low == 0 && a.high == 0)) continue;
        sum = interval_add(sum, w.low == 1 && w.high == 1 ? a : interval_mul(w, a));
    }
    return sum;
}

static void dense_ranges(const Frame *f, const Node *node, interval *x, bool biased) {
    double slip = row_slip(f, node);
    for (int i = 0; i < node->count; i += 4) {
        const Four *w = (const Four *)node->weights + i / 4 * node->width;
        Four center = {0}, radius = {0};
        for (int j = 0; j < node->width; j++) {
            interval a = x[node->sources[j]];
            center += w[j] * (a.low / 2 + a.high / 2);
            radius += magnitudes(w[j]) * ((a.high - a.low) / 2 + slip * (fabs(a.low) + fabs(a.high)));
        }
        for (int k = 0; k < 4 && i + k < node->count; k++) {
            interval sum = around(center[k], above(radius[k]));
            x[node->first + i + k] = biased ? interval_add(sum, node->bias[i + k]) : sum;
        }
    }
}

// The range of a node's value i that is not affine.
static inline interval operator_range(const Frame *f, const Node *node, interval a, interval b) {
    if (node->kind == PRODUCT) return interval_mul(a, b);
    interval y = node->kind == ATAN2 ? interval_atan2(a, b) : function_range(node->kind, node->parameter, a);
    if (!f->proving || (node->kind < TANH && node->kind != ATAN2)) return y;
    // A checker knows these functions less well, but does know such bounds as 0 and 1.
    return (interval){greatest(y.low * (1 - copysign(PROOF_SLIP, y.low)), floor(y.low)),
                      least(y.high * (1 + copysign(PROOF_SLIP, y.high)), ceil(y.high))};
}

// Runs nodes on the first order of `ranges`. Returns DEFINED, or a node that may be undefined.
static int run_on_ranges(Frame *f, int from, int to) {
    interval *x = f->ranges;
    for (int n = from; n < to; n++) {
        const Node *node = f->tape->nodes + n;
        if (node->kind == DENSE) {
            dense_ranges(f, node, x, true);
            continue;
        }
        for (int i = 0; i < node->count; i++) {
            const int *s = node->sources + i * node->width;
            x[node->first + i] = node->kind == SPARSE
                                     ? sparse_range(node, i, x, true)
                                     : operator_range(f, node, x[s[0]], x[s[node->width - 1]]);
            if (!is_defined(x[node->first + i])) return n;
        }
    }
    return DEFINED;
}

// Leaves the sum unmeasured, and returns the share of its rest that rounding caused.
static double sparse_model(const Frame *f, const Node *node, int i, Model *x, bool biased) {
    Model *y = x + node->first + i;
    double slip = row_slip(f, node), size = biased ? magnitude(node->bias[i]) : 0;
    set_zero(y);
    if (size != 0) add_constant(y, node->bias[i].low, slip);
    for (int j = i * node->width; j < (i + 1) * node->width; j++) {
        const Model *a = x + node->sources[j];
        if (node->terms[j].low == 0) continue;
        add_scaled(y, node->terms[j].low, a, slip);
        size += fabs(node->terms[j].low) * size_of(a);
    }
    return slip * size;
}

static void dense_models(Frame *f, const Symbols *s, const Node *node, Model *x, bool biased) {
    int count = 0, length = BLOCK;
    for (int j = 0; j < node->width; j++) {
        int has = x[node->sources[j]].length;
        if (has) f->live[count++] = j;
        if (has > length) length = has;
    }
    for (int k = 0; k < count; k++) {
        Model *a = x + node->sources[f->live[k]];
        extend(a, length);
        f->rows[k] = a->c;
    }
    // Adjoints are not in use, so they hold the rests and sizes side by side.
    double slip = row_slip(f, node), *bounds = f->adjoints;
    for (int k = 0; k < count; k++) {
        const Model *a = x + node->sources[f->live[k]];
        bounds[2 * k] = a->rest, bounds[2 * k + 1] = size_of(a);
    }
    for (int i = 0; i < node->count; i += 4) {
        const double *panel = node->weights + i * node->width;
        Model *y[4];
        for (int r = 0; r < 4; r++) y[r] = i + r < node->count ? x + node->first + i + r : &f->spare;
        for (int at = 0; at < length; at += BLOCK) {
#pragma STDC FP_CONTRACT ON
            Four sums[4][2] = {0};
            for (int k = 0; k < count; k++) {
                const double *w = panel + 4 * f->live[k];
                const Four *a = (const Four *)(f->rows[k] + at);
                for (int r = 0; r < 4; r++) sums[r][0] += w[r] * a[0], sums[r][1] += w[r] * a[1];
            }
            for (int r = 0; r < 4; r++) memcpy(y[r]->c + at, sums[r], sizeof sums[r]);
        }
        Four rests = {0}, sizes = {0};
        for (int k = 0; k < count; k++) {
            Four w = magnitudes(*(const Four *)(panel + 4 * f->live[k]));
            rests += w * bounds[2 * k], sizes += w * bounds[2 * k + 1];
        }
        for (int r = 0; r < 4 && i + r < node->count; r++) {
            double bias = biased ? node->bias[i + r].low : 0, own = slip * (sizes[r] + fabs(bias));
            y[r]->c[0] += bias, y[r]->length = length, y[r]->rest = rests[r] + own;
            f->origins[node->first + i + r].own = own;
            measure(s, y[r]);
        }
    }
}

// The value of a STEP in the sample of a period.
typedef struct {
    int64_t period, value, side;
} Switch;

// Only the runs that switch as assumed are followed.
typedef struct {
    const Switch *assumed;
    int64_t count, period;
    Switch open;  // the first that could go either way; its period is −1 if there is none
    bool refuted;
} Switches;

// How the models of a tape are made.
typedef struct {
    Symbols *symbols;
    const interval *known;  // enclosures of all values, or NULL
    bool sliding;           // whether jumps get slopes
    double *looseness;      // counts, for each s, how much it had to do with what was lost
    Switches *switches;     // may be NULL
} Manner;

static void trace_linear_part(const Manner *m, const Model *x, double weight) {
    for (int i = 0; x->linear > 0 && i < m->symbols->starts; i++)
        m->looseness[i] += weight * fabs(coefficient(x, 1 + i)) / extent(x);
}

// Sets y, unmeasured, to a function of x with the given range. False if that range is no worse.
static bool function_model(const Manner *m, const Node *node, Model *y, const Model *x,
                           interval range, Origin *origin, uint8_t *shape) {
    Symbols *s = m->symbols;
    Parabola q = {.error = INFINITY};
    if (node->kind == RELU) {
        q = relu_parabola(x->range, false);
        if (has_products(s) && x->linear > extent(x) / 2) {
            Parabola curved = relu_parabola(x->range, true);
            if (parabola_loss(s, &curved, x) < q.error) q = curved;
        }
        *shape = x->linear < extent(x) / 8 ? EITHER : q.a2 != 0 ? CURVED : PLAIN;
    } else if (node->kind == STEP && m->sliding) {
        q = step_parabola(x->range);
    } else if (node->kind >= TANH) {
        q = smooth_parabola(node->kind, node->parameter, x->range, range);
        double share = 2 * parabola_loss(s, &q, x) / (range.high - range.low);
        *shape = !(0.25 < share && share < 16) ? EITHER : share <= 1 ? CURVED : PLAIN;
    }
    if (!(parabola_loss(s, &q, x) <= (range.high - range.low) / 2 && extent(x) < INFINITY)) {
        // A jump leaves no bend in the state by which to trace it to a start.
        if (range.high - range.low > 1e-6) trace_linear_part(m, x, node->kind < TANH ? 1 : 1e-3);
        return false;
    }
    origin->own = apply_parabola(s, y, &q, x, origin->slopes);
    if (node->kind < TANH && add_symbol(s, y, above(origin->own))) origin->own = 0;
    y->rest = origin->own + fabs(origin->slopes[0]) * x->rest;
    return true;
}

// Sets y to a smooth function of x.
static void smooth_model(const Manner *m, Kind kind, double p, Model *y, const Model *x) {
    Node node = {.kind = kind, .parameter = exactly(p)};
    interval range = function_range(kind, node.parameter, x->range);
    if (function_model(m, &node, y, x, range, &(Origin){0}, &(uint8_t){0}))
        measure(m->symbols, y), narrow(y, range);
    else
        set_interval(y, range);
}

// The arctangent of a ratio, after quarter turns. False on the negative axis, where the angle jumps.
static bool atan2_model(const Manner *m, Model *y, Model *spare, const Model *b, const Model *a) {
    bool turned = !(a->range.low > interval_abs(b->range).low);
    if (turned && contains(b->range, 0)) return false;
    smooth_model(m, POWER, -1, y, turned ? b : a);
    set_zero(spare);
    add_product(m->symbols, spare, turned ? -1 : 1, y, turned ? a : b);
    measure(m->symbols, spare);
    smooth_model(m, ARCTAN, 0, y, spare);
    if (turned) add_constant(y, b->range.low > 0 ? HALF_PI.low : -HALF_PI.low, SLIP);
    y->rest += SLIP * size_of(y);
    if (m->symbols->margin) {
        // A checker takes a plane, and loses as much as the gradient varies.
        interval square = interval_add(interval_square(a->range), interval_square(b->range));
        interval along = interval_div(b->range, square), across = interval_div(a->range, square);
        y->rest += (along.high - along.low) * extent(a) + (across.high - across.low) * extent(b);
    }
    return y->rest < 1;
}

static interval assumed_side(const Manner *m, int value, const Model *x, interval range) {
    Switches *s = m->switches;
    for (const Switch *a = s->assumed; a < s->assumed + s->count; a++) {
        if (a->period != s->period || a->value != value) continue;
        s->refuted |= !contains(range, a->side);
        if (range.low < range.high) trace_linear_part(m, x, 1);
        return exactly(a->side);
    }
    if (range.low < range.high && s->open.period < 0) s->open = (Switch){s->period, value};
    return range;
}

// Returns false if the value may be undefined.
static bool operator_model(Frame *f, const Manner *m, const Node *node, int i) {
    Symbols *s = m->symbols;
    const int *sources = node->sources + i * node->width;
    Model *y = f->models + node->first + i;
    const Model *a = f->models + sources[0], *b = f->models + sources[node->width - 1];
    Origin *origin = f->origins + node->first + i;
    *origin = (Origin){0};
    Parabola quick = short_tanh_parabola(node->kind, a->range);
    if (quick.error < INFINITY && extent(a) < 2 * quick.radius) {
        f->shapes[node->first + i] = EITHER;
        origin->own = apply_parabola(s, y, &quick, a, origin->slopes);
        y->rest = origin->own + fabs(origin->slopes[0]) * a->rest;
        measure(s, y);
        bool positive = node->kind == SIGMOID || a->range.low >= 0;
        narrow(y, (interval){positive ? 0 : -1, positive || a->range.high > 0});
        return true;
    }
    interval range = operator_range(f, node, a->range, b->range);
    if (!is_defined(range)) return false;
    if (node->kind == STEP && m->switches) range = assumed_side(m, node->first + i, a, range);
    if (node->kind == RELU && a->range.low >= 0) {
        copy_model(y, a);
        origin->slopes[0] = 1;
        return true;
    }
    bool modelled = range.low < range.high;
    set_zero(y);
    if (modelled && node->kind == PRODUCT) {
        *origin = (Origin){add_product(s, y, 1, a, b), {b->c[0], a->c[0]}};
    } else if (modelled && node->kind == SQUARE) {
        *origin = (Origin){add_square(s, y, 1, a), {2 * a->c[0]}};
    } else if (modelled && node->kind == ATAN2) {
        modelled = atan2_model(m, y, &f->spare, a, b);
        origin->own = y->rest;
    } else if (modelled) {
        modelled = function_model(m, node, y, a, range, origin, f->shapes + node->first + i);
    }
    if (modelled) {
        measure(s, y);
        narrow(y, range);
    } else {
        set_interval(y, range);
        if (node->kind > RELU && node->kind < TANH) name_rest(s, y);
        *origin = (Origin){y->rest};
    }
    return true;
}

// Runs nodes on the first order of `models`. Returns DEFINED, or a node that may be undefined.
static int run_on_models(Frame *f, const Manner *m, int from, int to) {
    Model *x = f->models;
    for (int n = from; n < to; n++) {
        const Node *node = f->tape->nodes + n;
        if (node->kind == DENSE) dense_models(f, m->symbols, node, x, true);
        for (int i = 0; i < node->count; i++) {
            int v = node->first + i;
            if (node->kind == SPARSE) {
                f->origins[v].own = sparse_model(f, node, i, x, true);
                measure(m->symbols, x + v);
                if (!m->known) {
                    const int *sources = node->sources + i * node->width;
                    for (int j = 0; j < node->width; j++) f->ranges[sources[j]] = x[sources[j]].range;
                    narrow(x + v, sparse_range(node, i, f->ranges, true));
                }
            } else if (node->kind != DENSE && !operator_model(f, m, node, i)) {
                return n;
            }
            if (m->known) narrow(x + v, m->known[v]);
        }
    }
    return DEFINED;
}

// Passes the adjoints of a node's values to its sources. Returns what its own rests contribute.
static double pull_back(Frame *f, const Node *node) {
    double *adjoints = f->adjoints, sum = 0;
    for (int i = 0; i < node->count; i++) {
        double adjoint = adjoints[node->first + i];
        if (adjoint == 0) continue;
        const Origin *origin = f->origins + node->first + i;
        sum += fabs(adjoint) * (origin->own + TINY);
        if (node->kind == DENSE) {
            const double *w = node->weights + (i & -4) * node->width + (i & 3);
            for (int j = 0; j < node->width; j++) adjoints[node->sources[j]] += adjoint * w[4 * j];
            continue;
        }
        for (int j = 0, at = i * node->width; j < node->width; j++, at++)
            adjoints[node->sources[at]] +=
                adjoint * (node->kind == SPARSE ? node->terms[at].low : origin->slopes[j]);
    }
    return sum;
}

// Rests add up by magnitude from layer to layer. Substituting them backward lets them cancel. The
// adjoints' rounding is a tiny share of the sum of magnitudes.
static void tighten_results(Frame *f, const Symbols *s) {
    const Tape *tape = f->tape;
    for (int o = 0; o < tape->outputs; o++) {
        Model *y = f->models + tape->results[o];
        if (!(y->rest > 1e-6 * extent(y) && y->rest > 1e-9 * size_of(y))) continue;
        memset(f->adjoints, 0, tape->size * sizeof *f->adjoints);
        f->adjoints[tape->results[o]] = 1;
        double rest = 0x1p-24 * y->rest;
        for (int n = tape->primal - 1; n >= 0; n--) rest += pull_back(f, tape->nodes + n);
        for (int v = 0; v < tape->inputs; v++) rest += fabs(f->adjoints[v]) * f->models[v].rest;
        if (!(rest < y->rest)) continue;
        interval range = y->range;
        y->rest = rest;
        measure(s, y);
        narrow(y, range);
    }
}

// Runs a tape on models. Returns DEFINED, or a node that may be undefined.
static int evaluate(Frame *f, const Manner *m, const Model *inputs) {
    for (int v = 0; v < f->tape->inputs; v++) copy_model(f->models + v, inputs + v);
    int undefined = run_on_models(f, m, 0, f->tape->primal);
    if (undefined == DEFINED) tighten_results(f, m->symbols);
    return undefined;
}

static inline Model *result(const Frame *f, int i) { return f->models + f->tape->results[i]; }
