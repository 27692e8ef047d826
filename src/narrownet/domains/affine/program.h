// A graph (model/graph.py) and linear conditions on it, as program.py and conditions.py lay them
// out.
#pragma once

#include "blocks.h"
#include "native/random.h"

// A magnitude of HUGE or more counts as unbounded. TINY is far above any sum of underflows, even
// after each is multiplied by HUGE.
#undef HUGE
#define HUGE 0x1p300
#define TINY 0x1p-300

enum { DENSE, SPARSE, APPLY };

// Each of `rows` rows of sources gives `height` values, which is 1 unless the node is dense.
// Weights are the nearest floats; `inexact` marks those that were rounded, and is NULL if none was.
typedef struct {
    int64_t kind, first, rows, width, height;
    const int64_t *sources;
    const double *weights;
    const bool *inexact;
    const interval *bias;
    // A dense node's weights again, as (panel, column, row of the panel); and each row's 1-norm.
    const double *panels, *norms;
    // Whether some weight is beyond 2^±600, so that its products may underflow or overflow.
    int64_t extreme;
    // Whether the operator has a domain to leave.
    int64_t partial;
    Operator operator;
} Node;

typedef struct {
    int64_t inputs, outputs, size, count;
    const Node *nodes;
    const int64_t *results;
    // `combined` rows of values (y, z, a, b) with y = z·a + (1 − z)·b.
    const int64_t (*combinations)[4];
    int64_t combined;
    // The most sources or values in one row, and the multiplications of one evaluation.
    int64_t widest, products;
    // At least twice the relative error of a row's sum, and of any sum in a backward pass.
    double row_error, pass_error;
    // See `Program` in program.py.
    double margin;
} Program;

// Rows of the form Σ weights·coordinates + constant. A row *holds* if it is below 0, or is 0 and
// not strict. The first `cuts` rows hold at every start; the others are about the state reached.
// A target is met where all of its members hold.
typedef struct {
    int64_t rows, cuts, targets;
    const int64_t *row_starts, *coordinates;
    const interval *weights, *constants;
    const bool *strict;
    const int64_t *target_starts, *members;
} Conditions;

// Whether a row fails wherever it is at least `low`.
static inline bool fails_from(const Conditions *conditions, int64_t row, double low) {
    return low > 0 || (low == 0 && conditions->strict[row]);
}

// out[i·gap] = weights[i] · column, for each row i of a dense node's weights.
static void multiply(const Node *node, Column column, Block *out, size_t gap) {
    for (int64_t i = 0; i < node->height; i += PANEL) {
        const double *panel = node->panels + i * node->width;
        WITH_ROWS(node->height - i, multiply_rows(rows, panel, PANEL, column, out + i * gap, gap));
    }
}
