// One thread's search of one circuit: a stack of open boxes, and the best point seen.
#pragma once

#include "domains/linear/circuit.h"

// A path is a leading 1 and then one bit for each split, in an int64.
enum { MAX_DEPTH = 62, MAX_FRAMES = MAX_DEPTH + 2 };

// A frame with more targets than this is never divided into parts.
enum { MAX_KEPT_TARGETS = 127, MAX_PARTS = MAX_UNSTABLE + 1 + MAX_KEPT_TARGETS };

enum { OFF, ON, EITHER };

// Bounds on a neuron's pre-activation over a whole box, and the phase that a part of it has.
typedef struct {
    int origin, phase;
    double low, high;
} Fact;

// A part of a box: its points that have some phases, and may reach one target (any, if that is 0).
typedef struct {
    int name; // of that target
    int target, count;
    Fact facts[MAX_UNSTABLE];
} Known;

// An open box on the stack.
typedef struct {
    Circuit net;
    int free; // the first term that nothing on the stack uses
    int wait; // splits to go before phases are tried again
    int64_t path;
    double margin; // the best sample of its parent
    double floor;  // no point of it has a lower margin
} Frame;

typedef struct {
    Space space;
    Circuit whole; // as it was given; each call starts from a copy
    int terms;

    Neuron *stack, *stack_end;
    Frame frames[MAX_FRAMES];
    int height;

    Lanes margins, *values; // of a point in each lane: its margin, and each neuron's value
    double *point;          // where the last linear program is least
    double *best, margin;   // the best point so far
    double demand;          // a witness needs a margin below −demand
    bool shallow;           // as in `Orders`
    uint64_t seed;

    Side *part, *hull, *anchor; // boxes: what is left for one target, and for all; see `Anchor`
    double *scores;             // how much each input costs the lines, for each unit of its width
    int *unstable, *basic_row;  // in a tree of phases: each unstable neuron, each variable's row
    int level;                  // of the tree's current node
    double tightening;          // the sign of the neuron that is its one row, if it is one
    const Known *known;         // of the box that the call began with
    Known *parts;               // into which the top frame was divided
    int part_count;
} Explorer;

INLINE Frame *top_frame(Explorer *explorer) { return &explorer->frames[explorer->height - 1]; }

INLINE bool found_witness(const Explorer *explorer) { return explorer->margin < -explorer->demand; }
