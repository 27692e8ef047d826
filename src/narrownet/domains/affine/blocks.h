// Vectors of eight doubles, and the product of a matrix with a column of them.
#pragma once

#include <stddef.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "relaxation.h"

// From here on a product and a sum may be fused. Every bound on rounding holds either way.
#pragma STDC FP_CONTRACT ON

// A PANEL of rows times one block fills the registers.
enum { BLOCK = 8, PANEL = 6 };

typedef double Block __attribute__((vector_size(8 * BLOCK), aligned(8), may_alias));
typedef int64_t BlockBits __attribute__((vector_size(8 * BLOCK), aligned(8), may_alias));
typedef double Quad __attribute__((vector_size(32), aligned(8), may_alias));
typedef int64_t QuadBits __attribute__((vector_size(32), aligned(8), may_alias));

INLINE int blocks_for(int64_t count) { return (count + BLOCK - 1) / BLOCK; }
INLINE Block block_abs(Block a) { return (Block)((BlockBits)a & INT64_MAX); }
INLINE bool is_zero(Block a) { return !(__builtin_reduce_or((BlockBits)a) & INT64_MAX); }

INLINE double block_sum(Block a) {
    Quad half =
        __builtin_shufflevector(a, a, 0, 1, 2, 3) + __builtin_shufflevector(a, a, 4, 5, 6, 7);
    return (half[0] + half[2]) + (half[1] + half[3]);
}

INLINE double norm_of(const Block *blocks, int count) {
    Block sum = {0};
    for (int k = 0; k < count; k++) sum += block_abs(blocks[k]);
    return block_sum(sum);
}

static inline double dot(const double *a, const double *b, int64_t n) {
    Block sums = {0};
    int64_t j = 0;
    for (; j + BLOCK <= n; j += BLOCK) sums += *(const Block *)(a + j) * *(const Block *)(b + j);
    double sum = block_sum(sums);
    for (; j < n; j++) sum += a[j] * b[j];
    return sum;
}

// Runs a statement with `rows`, from 1 to PANEL, as a constant.
// clang-format off
#define WITH_ROWS(count, statement)                                    \
    switch (count) {                                                   \
    case 1: { enum { rows = 1 }; statement; } break;                   \
    case 2: { enum { rows = 2 }; statement; } break;                   \
    case 3: { enum { rows = 3 }; statement; } break;                   \
    case 4: { enum { rows = 4 }; statement; } break;                   \
    case 5: { enum { rows = 5 }; statement; } break;                   \
    default: { enum { rows = PANEL }; statement; }                     \
    }
// clang-format on

// A column of blocks without its zeros: entry index[k] is blocks[k].
typedef struct {
    const int *index;
    const Block *blocks;
    int count;
} Column;

// out[r·gap] = Σ_j weights[j·stride + r] · column[j], for each r below `rows`.
INLINE void multiply_rows(int rows, const double *weights, size_t stride, Column column, Block *out,
                          size_t gap) {
    Block sums[PANEL] = {0};
    for (int k = 0; k < column.count; k++) {
        const double *w = weights + column.index[k] * stride;
        Block x = column.blocks[k];
#pragma unroll
        for (int r = 0; r < rows; r++) sums[r] += w[r] * x;
    }
#pragma unroll
    for (int r = 0; r < rows; r++) out[r * gap] = sums[r];
}

// Memory that is freed all at once. After a failure it hands out nothing more.
typedef struct {
    void *parts[64];
    size_t sizes[64];
    int count;
    bool failed;
} Pool;

// Zeroed memory, straight from the system, so that pages that are never touched cost nothing.
static void *take(Pool *pool, size_t count, size_t size) {
    size_t bytes = count * size + 64 * 64;
    int flags = MAP_PRIVATE | MAP_ANON | MAP_NORESERVE;
    char *part = pool->failed || pool->count == 64
                     ? MAP_FAILED
                     : mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (part == MAP_FAILED) return pool->failed = true, NULL;
    pool->parts[pool->count] = part, pool->sizes[pool->count] = bytes;
    // Arrays start on different cache lines of their pages, or they would evict each other.
    return part + 64 * pool->count++;
}

#define TAKE(pool, array, count) ((array) = take(pool, count, sizeof *(array)))

static void release(Pool *pool) {
    while (pool->count--) munmap(pool->parts[pool->count], pool->sizes[pool->count]);
}
