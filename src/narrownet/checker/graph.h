// A graph (model/graph.py), as graph.py lays it out. An array over its values has an entry at −1
// too, which padding reads as 0.
#pragma once

#include "operators.h"

enum { DENSE, SPARSE, APPLY };

// Each of `rows` rows of `width` sources gives `height` values, which is 1 unless it is dense.
typedef struct {
    int64_t kind, first, rows, width, height;
    const int64_t *sources;
    // Finite floats, laid out as in the model, and again as (source, value) for each matrix.
    // `doubts` is like `weights`, and bounds how far each is from the exact one; NULL if none is.
    const double *weights, *columns, *doubts;
    const Interval *bias;
    int64_t op;
    Interval parameter;
} Node;

typedef struct {
    int64_t inputs, outputs, size, count;
    const Node *nodes;
    const int64_t *results;
    // `combined` rows of values (y, z, a, b) with y = z·a + (1 − z)·b.
    const int64_t (*combinations)[4];
    int64_t combined;
    // The most sources or values of one row.
    int64_t widest;
} Graph;

// The row of a node's weights and biases that makes value i from row p of its sources.
INLINE int64_t row_of(const Node *node, int64_t p, int64_t i) {
    return node->kind == DENSE ? i : p;
}

// The operator of one value, and the values that it reads. One of a single argument reads it twice.
typedef struct {
    int op;
    Interval parameter;
    int64_t sources[2];
} Neuron;

// A product of a value with itself is a square.
INLINE Neuron neuron_at(const Node *node, int64_t p) {
    int64_t x = node->sources[p * node->width], z = node->sources[(p + 1) * node->width - 1];
    int op = node->op == OP_PRODUCT && x == z ? OP_SQUARE : node->op;
    return (Neuron){op, node->parameter, {x, z}};
}
