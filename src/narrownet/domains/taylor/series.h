// Taylor coefficients in time of every value of a tape, by automatic differentiation (Griewank and
// Walther, Evaluating Derivatives, 2008, chapter 13).
//
// Coefficient k follows from the inputs' and from all lower ones: if y′ = Σ d·x′ over the sources x,
// then k·y[k] = Σ j·x[j]·d[k − j]. The first order of `ranges` must enclose the values for the
// whole step, and tells on which side of its kink each is.
#pragma once

#include "tape.h"

// Whether a value may pass a kink or a jump within the first order of `ranges`.
static bool meets_kink(const Frame *f) {
    const Tape *tape = f->tape;
    for (const Node *node = tape->nodes; node < tape->nodes + tape->primal; node++) {
        if (node->kind < ATAN2 || node->kind > ROUND) continue;
        for (int i = 0; i < node->count; i++) {
            if (!tape->moving[node->first + i]) continue;
            interval x = f->ranges[node->sources[i * node->width]], y = f->ranges[node->first + i];
            bool meets = node->kind == RELU    ? x.low < 0 && (x.high > 0 || (f->proving && x.high == 0))
                         : node->kind == ATAN2 ? y.low < -3 && y.high > 3
                                               : y.low < y.high;
            if (meets) return true;
        }
    }
    return false;
}

static interval range_coefficient(const Frame *f, const Node *node, int i, int k) {
    int size = f->tape->size;
    const int *sources = node->sources + i * node->width;
    const interval *a = f->ranges + sources[0], *b = f->ranges + sources[node->width - 1];
    interval sum = exactly(0);
    switch (node->kind) {
        case SPARSE: return sparse_range(node, i, f->ranges + k * size, false);
        case RELU: return a->low >= 0 ? a[k * size] : sum;
        case STEP:
        case FLOOR:
        case ROUND: return sum;
        case PRODUCT:
            for (int j = 0; j <= k; j++)
                sum = interval_add(sum, interval_mul(a[j * size], b[(k - j) * size]));
            return sum;
        case SQUARE:
            for (int j = 0; 2 * j < k; j++)
                sum = interval_add(sum, interval_mul(a[j * size], a[(k - j) * size]));
            sum = interval_add(sum, sum);
            return k % 2 ? sum : interval_add(sum, interval_square(a[k / 2 * size]));
        default:
            for (int s = 0; s < node->width; s++) {
                const interval *x = f->ranges + sources[s];
                const interval *d = f->ranges + node->partials[i * node->width + s];
                for (int j = 1; j <= k; j++) {
                    interval term = interval_mul(x[j * size], d[(k - j) * size]);
                    sum = interval_add(sum, interval_scale(term, j));
                }
            }
            return interval_div(sum, exactly(k));
    }
}

// Sets order k ≥ 1 of `ranges`, given the inputs'.
static void range_coefficients(Frame *f, int k) {
    const Tape *tape = f->tape;
    interval *x = f->ranges + k * tape->size;
    for (const Node *node = tape->nodes; node < tape->nodes + tape->count; node++) {
        if (node->kind == DENSE) dense_ranges(f, node, x, false);
        for (int i = 0, v = node->first; i < node->count; i++, v++) {
            if (!tape->moving[v])
                x[v] = exactly(0);
            else if (node->kind != DENSE)
                x[v] = range_coefficient(f, node, i, k);
        }
    }
}

static void model_coefficient(Frame *f, const Symbols *s, const Node *node, int i, int k) {
    int size = f->tape->size;
    const int *sources = node->sources + i * node->width;
    const Model *a = f->models + sources[0], *b = f->models + sources[node->width - 1];
    Model *y = f->models + k * size + node->first + i;
    switch (node->kind) {
        case SPARSE: sparse_model(f, node, i, f->models + k * size, false); break;
        case RELU:
            if (f->ranges[sources[0]].low >= 0) copy_model(y, a + k * size);
            return;
        case STEP:
        case FLOOR:
        case ROUND: return;
        case PRODUCT:
            for (int j = 0; j <= k; j++) add_product(s, y, 1, a + j * size, b + (k - j) * size);
            break;
        case SQUARE:
            for (int j = 0; 2 * j < k; j++) add_product(s, y, 2, a + j * size, a + (k - j) * size);
            if (k % 2 == 0) add_square(s, y, 1, a + k / 2 * size);
            break;
        default:
            for (int at = 0; at < node->width; at++) {
                const Model *x = f->models + sources[at];
                const Model *d = f->models + node->partials[i * node->width + at];
                for (int j = 1; j <= k; j++)
                    add_product(s, y, (double)j / k, x + j * size, d + (k - j) * size);
            }
    }
    measure(s, y);
}

// Sets order k ≥ 1 of `models` for the first `count` nodes, given the inputs'.
static void model_coefficients(Frame *f, const Symbols *s, int k, int count) {
    const Tape *tape = f->tape;
    Model *x = f->models + k * tape->size;
    for (const Node *node = tape->nodes; node < tape->nodes + count; node++) {
        if (node->kind == DENSE) dense_models(f, s, node, x, false);
        for (int i = 0, v = node->first; i < node->count; i++, v++) {
            if (node->kind != DENSE || !tape->moving[v]) set_zero(x + v);
            if (node->kind != DENSE && tape->moving[v]) model_coefficient(f, s, node, i, k);
        }
    }
}
