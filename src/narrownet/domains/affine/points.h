// Evaluates a graph, and its gradients, on eight points at once in plain floats. It proves nothing.
#pragma once

#include "program.h"

// `values` and `adjoints` have an entry at −1 too, which padding reads.
typedef struct {
    const Program *program;
    Block *values, *adjoints, *packed;
    int *index;
} Points;

static void open_points(Points *points, const Program *program, Pool *pool) {
    points->program = program;
    TAKE(pool, points->values, program->size + 1), TAKE(pool, points->adjoints, program->size + 1);
    TAKE(pool, points->packed, program->widest), TAKE(pool, points->index, program->widest);
    if (!pool->failed) points->values++, points->adjoints++;
}

// The nonzero ones of blocks[places[j]], or of blocks[j] if `places` is NULL.
static inline Column packed(Points *points, const Block *blocks, const int64_t *places,
                            int64_t count) {
    int live = 0;
    for (int64_t j = 0; j < count; j++) {
        points->index[live] = j, points->packed[live] = blocks[places ? places[j] : j];
        live += !is_zero(points->packed[live]);
    }
    return (Column){points->index, points->packed, live};
}

// Compute all values from the inputs'. Return a block that is NaN where the graph is undefined,
// and 0 elsewhere.
static Block evaluate(Points *points) {
    Block *values = points->values, undefined = {0};
    for (int64_t n = 0; n < points->program->count; n++) {
        const Node *node = &points->program->nodes[n];
        for (int64_t p = 0; p < node->rows; p++) {
            const int64_t *sources = node->sources + p * node->width;
            Block *out = values + node->first + p * node->height;
            if (node->kind == DENSE) {
                multiply(node, packed(points, values, sources, node->width), out, 1);
                for (int64_t i = 0; i < node->height; i++) out[i] += node->bias[i].low;
                continue;
            }
            if (node->kind == SPARSE) {
                const double *weights = node->weights + p * node->width;
                Block sum = {0};
                for (int64_t j = 0; j < node->width; j++)
                    if (weights[j] != 0) sum += weights[j] * values[sources[j]];
                *out = sum + node->bias[p].low;
                continue;
            }
            Block x = values[sources[0]], z = values[sources[node->width - 1]];
            if (node->operator.code == RELU) *out = (Block)((BlockBits)x & ~(x < 0));
            else if (node->operator.code == PRODUCT) *out = x * z;
            else
                for (int k = 0; k < BLOCK; k++)
                    (*out)[k] = approximate(&node->operator, x[k], z[k]).value;
            if (node->partial) undefined += (Block)((BlockBits)*out & (*out != *out));
        }
    }
    return undefined;
}

// Add to the adjoints of an affine node's sources what its values' adjoints pass back.
static void pull_back_affine(Points *points, const Node *node) {
    Block *adjoints = points->adjoints, sums[PANEL];
    for (int64_t p = 0; p < node->rows; p++) {
        const int64_t *sources = node->sources + p * node->width;
        Column column =
            packed(points, adjoints + node->first + p * node->height, NULL, node->height);
        for (int64_t j = 0; column.count && node->kind == SPARSE && j < node->width; j++)
            if (node->weights[p * node->width + j] != 0)
                adjoints[sources[j]] += node->weights[p * node->width + j] * column.blocks[0];
        for (int64_t j = 0; column.count && node->kind == DENSE && j < node->width; j += PANEL) {
            WITH_ROWS(node->width - j,
                      multiply_rows(rows, node->weights + j, node->width, column, sums, 1));
            for (int r = 0; r < PANEL && j + r < node->width; r++)
                adjoints[sources[j + r]] += sums[r];
        }
    }
}

static inline void clear_adjoints(Points *points) {
    memset(points->adjoints, 0, points->program->size * sizeof(Block));
}

// After `evaluate`, turn the adjoints of the results into those of the inputs.
static void pull_back(Points *points) {
    Block *values = points->values, *adjoints = points->adjoints;
    for (int64_t n = points->program->count - 1; n >= 0; n--) {
        const Node *node = &points->program->nodes[n];
        if (node->kind != APPLY) pull_back_affine(points, node);
        for (int64_t p = 0; node->kind == APPLY && p < node->rows; p++) {
            const int64_t *sources = node->sources + p * node->width;
            int64_t first = sources[0], second = sources[node->width - 1];
            Block adjoint = adjoints[node->first + p], x = values[first], z = values[second];
            if (node->operator.code == RELU) {
                adjoints[first] += (Block)((BlockBits)adjoint & ~(x < 0));
                continue;
            }
            for (int k = 0; k < BLOCK; k++) {
                if (adjoint[k] == 0) continue;
                Tangent tangent = approximate(&node->operator, x[k], z[k]);
                adjoints[first][k] += adjoint[k] * tangent.slopes[0];
                adjoints[second][k] += adjoint[k] * tangent.slopes[1];
            }
        }
    }
}
