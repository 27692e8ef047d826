// Depth-first input splitting from one box, for a quota of work (Wang et al., "ReluVal", 2018).
#pragma once

#include "domains/linear/folding.h"
#include "targets.h"

// As `Status` in input_splitting/domain.py.
typedef enum { PAUSED, FOUND, STUCK, TIED } Status;

// Boxes spent below one with few unstable neurons before that one counts as a tie.
enum { PATIENCE = 20000 };
// Folding pays once one neuron in this many is stable.
enum { FOLD_AT = 5 };

// Returns the input to split, or -1 if no split would make `hull` smaller.
static int choose_axis(const Explorer *explorer) {
    int axis = -1;
    double best = 0;
    EACH(i, explorer->space.inputs) {
        Side side = explorer->hull[i];
        double score = explorer->scores[i] * (side.high - side.low);
        double middle = (side.low + side.high) / 2;
        if (score > best && side.low < middle && middle < side.high) axis = i, best = score;
    }
    return axis;
}

// Replaces the top frame by the two halves of `hull`, the one that holds `point` on top.
static void split(Explorer *explorer, int axis) {
    Space *space = &explorer->space;
    Frame *below = top_frame(explorer), *above = below + 1;
    Circuit net = below->net;
    const Side *hull = explorer->hull;
    double middle = (hull[axis].low + hull[axis].high) / 2;
    EACH(i, space->inputs) {
        if (hull[i].low > net.neurons[i].low) note_with(&space->log, STEP_LOW, i, hull[i].low);
        if (hull[i].high < net.neurons[i].high) note_with(&space->log, STEP_HIGH, i, hull[i].high);
        net.neurons[i].low = hull[i].low, net.neurons[i].high = hull[i].high;
    }

    drop_unused_rows(space, net);
    if ((count_kind(net, LINEAR) + count_kind(net, ZERO)) * FOLD_AT >= net.size) {
        Neuron *folded = net.neurons + net.size;
        int size = fold(space, net, folded, &below->free);
        if (size) memcpy(net.neurons, folded, size * sizeof(Neuron)), below->net.size = size;
    }
    below->wait--;
    *above = *below;
    above->net.neurons += below->net.size;
    memcpy(above->net.neurons, below->net.neurons, below->net.size * sizeof(Neuron));
    bool upper = explorer->point[axis] > middle;
    note_with(&space->log, upper ? STEP_ABOVE : STEP_BELOW, axis, middle);
    above->path = 2 * below->path + upper, below->path = 2 * below->path + !upper;
    (upper ? below : above)->net.neurons[axis].high = middle;
    (upper ? above : below)->net.neurons[axis].low = middle;
    explorer->height++;
}

// The first box on the current path that has few unstable neurons. At a tie anywhere below it, that
// box goes to exact enumeration in place of all its descendants.
typedef struct {
    int height; // 0 means that there is none
    Mark logged;
    int64_t path, boxes;
} Anchor;

static void return_to(Explorer *explorer, Anchor anchor) {
    explorer->height = anchor.height, explorer->space.log.mark = anchor.logged;
    Frame *frame = top_frame(explorer);
    frame->path = anchor.path, frame->floor = -INFINITY;
    EACH(i, explorer->space.inputs) {
        frame->net.neurons[i].low = explorer->anchor[i].low;
        frame->net.neurons[i].high = explorer->anchor[i].high;
    }
}

// Works off the stack, until it is empty or there is something to report. Counts the `boxes`.
static Status split_inputs(Explorer *explorer, int64_t quota, int few, int64_t *boxes) {
    Space *space = &explorer->space;
    Anchor anchor = {0};
    while (explorer->height) {
        Frame *frame = top_frame(explorer);
        Circuit net = frame->net;
        Mark logged = space->log.mark;
        int axis = -1;
        int64_t work = work_done(space);
        if (explorer->height < anchor.height) anchor.height = 0;
        bool full =
            frame->path >> (MAX_DEPTH - 1) || explorer->stack_end - net.neurons < 2 * net.size;
        if (!anchor.height && (full || work > quota)) break;
        ++*boxes;
        if (!full && tighten(space, net)) {
            int unstable = count_kind(net, UNSTABLE);
            Findings found = examine(explorer, net, unstable, work_done(space) - work);
            if (explorer->part_count) {
                frame->margin = found.margin;
                break;
            }
            if (!found.targets) {
                explorer->height--, note(&space->log, STEP_CLOSE, 0);
                continue;
            }
            frame->margin = found.margin, frame->floor = greater(found.floor, frame->floor);
            if (found_witness(explorer)) {
                space->log.mark = logged;
                return FOUND;
            }
            if (!anchor.height && unstable <= few) {
                anchor = (Anchor){explorer->height, logged, frame->path, *boxes};
                EACH(i, space->inputs) {
                    explorer->anchor[i] = (Side){net.neurons[i].low, net.neurons[i].high};
                }
            }
            if (found.helps && !(anchor.height && *boxes > anchor.boxes + PATIENCE))
                axis = choose_axis(explorer);
        }
        if (axis >= 0) {
            split(explorer, axis);
            continue;
        }
        space->log.mark = logged;
        if (*space->stop) break;
        if (!anchor.height) return STUCK;
        return_to(explorer, anchor);
        return TIED;
    }
    return PAUSED;
}
