// A vector of LANES doubles. The compiler maps it to the widest registers that the build allows.
//
// The arithmetic operators act on each lane, and take a double for either operand; v[i] is a lane.
// a * b + c may or may not be fused, so a rounding argument has to hold either way.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

enum { LANES = 16 };

// Any array of doubles may be read as vectors. It is fastest if it starts on a cache line.
typedef double Lanes __attribute__((vector_size(8 * LANES), aligned(8), may_alias));
// What a comparison of vectors gives: all bits set in the lanes where it holds, and none elsewhere.
typedef int64_t Mask __attribute__((vector_size(8 * LANES), aligned(8), may_alias));

#define INLINE static inline __attribute__((always_inline, unused))
#define EACH(i, count) for (int i = 0; i < (count); i++)

// x in every lane.
INLINE Lanes spread(double x) { return x - (Lanes){0}; }

INLINE Lanes choose(Mask mask, Lanes then, Lanes otherwise) {
    return (Lanes)((mask & (Mask)then) | (~mask & (Mask)otherwise));
}

INLINE Lanes absolute(Lanes a) { return (Lanes)((Mask)a & INT64_MAX); }

// Like `lesser` and `greater` below, these return b where either is NaN.
INLINE Lanes minimum(Lanes a, Lanes b) { return choose(a < b, a, b); }
INLINE Lanes maximum(Lanes a, Lanes b) { return choose(a > b, a, b); }

INLINE bool any(Mask mask) { return __builtin_reduce_or(mask) != 0; }

// NaN is not zero.
INLINE bool all_zero(Lanes a) { return (__builtin_reduce_or((Mask)a) & INT64_MAX) == 0; }

INLINE double lesser(double a, double b) { return a < b ? a : b; }
INLINE double greater(double a, double b) { return a > b ? a : b; }
