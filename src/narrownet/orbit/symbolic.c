// The affine map of a deep, narrow ReLU block at one point, exactly or not at all.
//
// Each neuron is a form in the inputs, with float coefficients of which none was rounded. The point
// is known only between adjacent floats, and serves only to settle signs.

#include <stdbool.h>
#include <stdint.h>

#include "native/export.h"
#include "native/interval.h"

#define WIDTH 8
// Far above the relative error of the few roundings in a neuron's `value`, and any underflow.
#define TOLERANCE 0x1p-44
#define TINY 0x1p-900

typedef struct {
    // The constant comes after the inputs' coefficients.
    double form[WIDTH + 1];
    // About its value at the point, and the sum of the sizes of that value's terms.
    double value, size;
} Neuron;

typedef struct {
    // For each layer its rows, and how many of them are ReLUs. For each row, its terms.
    const int32_t *sizes, *bends, *terms, *sources;
    const double *weights, *biases;
    int64_t layers, inputs;
} Block;

static const Neuron OFF = {{0}, 0, 0};

static inline bool add_exactly(double *sum, double weight, double coefficient) {
    double product = mul_up(weight, coefficient), total = add_up(*sum, product);
    bool exact = product == mul_down(weight, coefficient) && total == add_down(*sum, product);
    *sum = total;
    return exact;
}

// Sets `to` to a row over the neurons `from`, rectified if it `bends`. False if floats cannot.
static inline bool apply_row(Neuron *to, const Neuron *from, const int32_t *sources,
                             const double *weights, int terms, double bias, bool bends, int inputs,
                             const interval *point) {
    double value = bias, size = fabs(bias);
    for (int t = 0; t < terms; t++) {
        value += weights[t] * from[sources[t]].value;
        size += fabs(weights[t]) * from[sources[t]].size;
    }
    double doubt = TOLERANCE * size + TINY;
    *to = OFF;
    if (bends && value < -doubt) return true;
    to->form[inputs] = bias;
    for (int t = 0; t < terms; t++) {
        const double *form = from[sources[t]].form;
        for (int j = 0; j <= inputs; j++)
            if (form[j] != 0 && !add_exactly(&to->form[j], weights[t], form[j])) return false;
    }
    if (bends && !(value > doubt)) {
        interval range = exactly(to->form[inputs]);
        for (int j = 0; j < inputs; j++)
            if (to->form[j] != 0)
                range = interval_add(range, interval_mul(exactly(to->form[j]), point[j]));
        if (range.high <= 0) {
            *to = OFF;
            return true;
        }
        if (!(range.low >= 0)) return false;
    }
    to->value = to->form[inputs];
    to->size = fabs(to->value);
    for (int j = 0; j < inputs; j++) {
        double term = to->form[j] * point[j].low;
        to->value += term;
        to->size += fabs(term);
    }
    return true;
}

// Writes inputs + 1 coefficients for each output. Returns 0 if a sign or a coefficient is in doubt.
EXPORT int affine_map(const Block *block, const interval *point, double *map) {
    int inputs = (int)block->inputs;
    Neuron first[WIDTH], second[WIDTH], *from = first, *to = second;
    for (int j = 0; j < inputs; j++) {
        from[j] = OFF;
        from[j].form[j] = point[j].low != 0 || point[j].high != 0;
        from[j].value = point[j].low;
        from[j].size = fabs(point[j].low);
    }
    const int32_t *terms = block->terms, *sources = block->sources;
    const double *weights = block->weights, *biases = block->biases;
    for (int64_t layer = 0; layer < block->layers; layer++) {
        int rectified = layer ? block->bends[layer - 1] : 0;
        for (int i = 0; i < block->sizes[layer]; i++) {
            int count = *terms++;
            double bias = *biases++;
            if (count == 1 && *weights == 1 && bias == 0 && *sources < rectified)
                to[i] = from[*sources];
            else if (!apply_row(&to[i], from, sources, weights, count, bias,
                                i < block->bends[layer], inputs, point))
                return 0;
            sources += count;
            weights += count;
        }
        Neuron *other = from;
        from = to;
        to = other;
    }
    for (int i = 0; i < inputs; i++)
        for (int j = 0; j <= inputs; j++) *map++ = from[i].form[j];
    return 1;
}
