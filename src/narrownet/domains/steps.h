// Collects the steps of a "boxes" section (model/steps.py) while a kernel searches.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#include "model/steps.h"

// How much of each array is in use. Assigning an earlier one takes steps back.
typedef struct {
    int64_t words, shares, numbers;
} Mark;

// As `Log` in steps.py. One that is not `on` takes no notes.
typedef struct {
    uint32_t *words;
    uint16_t *shares;
    double *numbers;
    Mark mark, room;
    bool on, out_of_memory;
} Log;

// Returns an array with room for one more entry; or the same, after switching the log off.
static void *grown(Log *log, void *array, int64_t *room, size_t size) {
    void *larger = realloc(array, (2 * *room + 1024) * size);
    if (!larger) return log->on = false, log->out_of_memory = true, array;
    return *room = 2 * *room + 1024, larger;
}

#define APPEND(log, array, value)                                                                  \
    if (log->on && log->mark.array == log->room.array)                                             \
        log->array = grown(log, log->array, &log->room.array, sizeof *log->array);                 \
    if (log->on) log->array[log->mark.array++] = value

static inline void note(Log *log, int kind, uint32_t index) {
    APPEND(log, words, index * KINDS + kind);
}

static inline void note_share(Log *log, int share) { APPEND(log, shares, share); }
static inline void note_number(Log *log, double number) { APPEND(log, numbers, number); }

// A step that takes one number.
static inline void note_with(Log *log, int kind, uint32_t index, double number) {
    note(log, kind, index), note_number(log, number);
}

static void free_log(Log *log) { free(log->words), free(log->shares), free(log->numbers); }

#undef APPEND
