// Trims a trace in binary LRAT to the learned clauses that the empty one rests on.
//
// A learned clause is 'a', its number, its literals, 0, its hints, 0. The given clauses take the
// numbers in between. The trace's deletions, 'd' and numbers up to a 0, are passed over, since the
// solver brings clauses back when new ones need them. A clause is forgotten after its last use.

#include <stdint.h>

#include "native/export.h"

typedef struct {
    // Where a learned clause's literals start in the trace; 0 for a given one.
    int64_t place;
    // The last needed clause that has this one as a hint, and this one's number in the proof.
    int32_t last_use, number;
} Clause;

typedef struct {
    const uint8_t *bytes;
    // Zeros, with `room` for more clauses than there can be.
    Clause *clauses;
    int64_t size, room, given;
    // The numbers of the empty clause and of the last one written, and the most bytes of one.
    int64_t empty, written, longest;
} Trace;

// Seven bits to a byte, the lowest first, and the sign in the lowest of all.
static int32_t read_number(const uint8_t **at) {
    uint32_t value = 0;
    for (int shift = 0;; shift += 7) {
        uint8_t byte = *(*at)++;
        value |= (uint32_t)(byte & 127) << shift;
        if (byte < 128) return value & 1 ? -(int32_t)(value >> 1) : (int32_t)(value >> 1);
    }
}

static const uint8_t *past_zero(const uint8_t *at) {
    while (*at++) {}
    return at;
}

// Numbers the clauses that the empty one needs. Returns 0 if the trace is damaged.
EXPORT int trim(Trace *trace) {
    Clause *clauses = trace->clauses;
    const uint8_t *at = trace->bytes;
    while (at < trace->bytes + trace->size && !trace->empty) {
        const uint8_t *start = at;
        if (*at++ == 'a') {
            int32_t number = read_number(&at);
            if (number < 1 || number >= trace->room) return 0;
            clauses[number].place = at - trace->bytes;
            if (!*at) trace->empty = clauses[number].last_use = number;
            at = past_zero(at);
        }
        at = past_zero(at);
        if (at - start > trace->longest) trace->longest = at - start;
    }
    for (int32_t i = (int32_t)trace->empty, hint; i > 0; i--) {
        if (!clauses[i].place || !clauses[i].last_use) continue;
        for (at = past_zero(trace->bytes + clauses[i].place); (hint = read_number(&at));) {
            if (hint < 1 || hint >= i) return 0;
            if (!clauses[hint].last_use) clauses[hint].last_use = i;
        }
    }
    int32_t given = 0, learned = (int32_t)trace->given;
    for (int64_t i = 1; i <= trace->empty; i++)
        clauses[i].number = !clauses[i].place ? ++given : clauses[i].last_use ? ++learned : 0;
    return trace->empty > 0;
}

// Writes the next clauses, each as its literals, its hints and the clauses to forget, with a 0
// after each list. Returns the count of words, which is less than `enough` + 2·longest.
EXPORT int64_t write_clauses(Trace *trace, int32_t *words, int64_t enough) {
    const Clause *clauses = trace->clauses;
    int64_t count = 0;
    while (count < enough && trace->written < trace->empty) {
        int64_t i = ++trace->written;
        if (!clauses[i].place || !clauses[i].last_use) continue;
        const uint8_t *at = trace->bytes + clauses[i].place;
        while ((words[count++] = read_number(&at))) {}
        const uint8_t *hints = at;
        while ((words[count++] = clauses[read_number(&at)].number)) {}
        for (int32_t hint; (hint = read_number(&hints));)
            if (clauses[hint].last_use == i) words[count++] = clauses[hint].number;
        words[count++] = 0;
    }
    return count;
}
