// The compiled loop of shifts.py.
//
// A *lane* is a number in fixed point: a signed word, its head, and below that a stack of further
// bits, as 32-bit limbs with the lowest first. The lowest bit on a stack is always 1, so a lane
// equals its head exactly when its stack is empty.
//
// Nothing wraps: shifts.py admits a row only if its bounds, and their images, are within ±2^60.
#include <stdbool.h>
#include <stdint.h>

#include "native/export.h"

// What a row says of one lane: within [low, high], it becomes (lane − base)·2^shift + image.
typedef struct {
    int64_t low, high, shift, base, image;
} Move;

// Rows form a tree under row 0, in which a child continues its parent. 0 also means "none".
// `likely` is the row that last came after this one, and `next` has single steps that did.
enum { NEXT = 8 };
typedef struct {
    int64_t steps, child, sibling, likely, next[NEXT];
} Links;

typedef struct {
    const Move *moves; // for each row, one for each lane
    Links *links;
    int64_t *heads, *depths;
    uint32_t *stacks; // for each lane, so many limbs
    int64_t lanes, limbs;
} State;

// A move shifts in at most two parts, each of less than a limb.
enum { PART = 31 };

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t ones(int64_t count) { return ((int64_t)1 << count) - 1; }

static inline bool fits(State state, int64_t row) {
    const Move *moves = state.moves + row * state.lanes;
    bool inside = true;
#pragma clang loop vectorize(disable) unroll(disable)
    for (int64_t lane = 0; lane < state.lanes; lane++) {
        int64_t head = state.heads[lane];
        inside &= (moves[lane].low <= head) & (head + (state.depths[lane] > 0) <= moves[lane].high);
    }
    return inside;
}

// Returns the row of the one step that can follow row `last`, or 0.
static inline int64_t single_step(State state, int64_t last) {
    int64_t *next = state.links[last].next, column = 0;
    for (; column < NEXT && next[column]; column++)
        if (fits(state, next[column])) return next[column];
    int64_t row = state.links[0].child;
    while (row && !fits(state, row)) row = state.links[row].sibling;
    if (row) next[least(column, NEXT - 1)] = row;
    return row;
}

// Returns the longest continuation of a row that fits, and takes at most so many steps.
static inline int64_t longest(State state, int64_t row, int64_t steps) {
    for (int64_t longer = state.links[row].child; longer;) {
        if (state.links[longer].steps <= steps && fits(state, longer))
            row = longer, longer = state.links[longer].child;
        else longer = state.links[longer].sibling;
    }
    return row;
}

static inline void apply(State state, int64_t lane, Move move) {
    uint32_t *stack = state.stacks + lane * state.limbs;
    int64_t head = state.heads[lane] - move.base, depth = state.depths[lane], shift = move.shift;
    while (shift > 0) {
        int64_t part = least(shift, PART), count = least(part, depth);
        depth -= count, shift -= part;
        uint64_t bits =
            (stack[depth >> 5] | (uint64_t)stack[(depth >> 5) + 1] << 32) >> (depth & 31);
        head = ((uint64_t)head << part) + ((bits & ones(count)) << (part - count));
    }
    while (shift < 0) {
        int64_t count = least(-shift, PART);
        uint64_t bits = head & ones(count);
        head >>= count, shift += count;
        while (depth == 0 && count && !(bits & 1)) bits >>= 1, count--;
        bits = bits << (depth & 31) | (stack[depth >> 5] & ones(depth & 31));
        stack[depth >> 5] = bits, stack[(depth >> 5) + 1] = bits >> 32;
        depth += count;
    }
    state.heads[lane] = head + move.image, state.depths[lane] = depth;
}

// Takes at most `limit` steps in `moves` moves, for which the stacks must have room.
//
// Returns the steps taken. rows[0] is the last row applied; rows[1] becomes the row that is next,
// or 0 if none fits.
EXPORT int64_t advance(const State *given, int64_t *rows, int64_t limit, int64_t moves) {
    State state = *given;
    int64_t done = 0, last = rows[0], row;
    for (;; moves--) {
        row = state.links[last].likely;
        if (!row || state.links[row].steps > limit - done || !fits(state, row))
            row = done < limit ? single_step(state, last) : 0;
        if (!row) break;
        row = longest(state, row, limit - done);
        if (!moves) break;
        for (int64_t lane = 0; lane < state.lanes; lane++)
            apply(state, lane, state.moves[row * state.lanes + lane]);
        done += state.links[row].steps;
        state.links[last].likely = row, last = row;
    }
    rows[0] = last, rows[1] = row;
    return done;
}
