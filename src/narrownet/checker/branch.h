// What is known on one branch of a tree of boxes: a set of starts, which lies in a box.
//
// Facts hold until the branch ends, so each change to one goes on a trail that can be undone. The
// forward pass holds on the branch that made it, and is dropped when the tree leaves that branch.
#pragma once

#include "forms.h"

enum { MAX_CHANGES = 1 << 24 };

// Of one value. Only `range` is of use unless it is the output of a neuron, leak·z + bend·relu(z).
typedef struct {
    Interval range;
    // The slopes of the lines below and above relu(z). Any are sound.
    double under, over;
    // Whether it is 0 on the whole branch.
    int64_t off;
    // An earlier neuron with the argument z′, or 0: relu(z − z′) ≤ twin_slope·(z − z′) + twin_lift.
    int64_t twin;
    double twin_slope, twin_lift;
} Facts;

typedef struct {
    void *place;
    int64_t before;
} Change;

typedef struct {
    const Graph *graph;
    // For each value, 1 + the number of its node; 0 for an input, and for padding.
    const int64_t *owners;
    // The share of a sum's terms that covers all rounding in it twice over; see substitution.h.
    double gamma;
    Interval *box;
    Facts *facts;
    // Whether the branch is known to have no point.
    int64_t empty;
    Change *trail;
    int64_t changes;

    Pass *pass;
    // For each affine value, what covers the rounding in replacing it by its terms.
    double *errors;
    // The nodes that have both a pass and errors, or −1; and a count that grows whenever they do.
    int64_t known, edits;
    // Whether the pass is whole, with a symbol and a band for every operator.
    bool forwarded;
    // Why the proof is rejected, if it is.
    const char *fault;
} Branch;

// Set a fact of eight bytes.
#define SET(branch, place, value) change(branch, &(place), &(__typeof__(place)){value})

INLINE void change(Branch *branch, void *place, const void *value) {
    if (!memcmp(place, value, 8)) return;
    if (branch->changes == MAX_CHANGES) {
        branch->fault = "a branch of the tree is too long";
        return;
    }
    Change *entry = &branch->trail[branch->changes++];
    entry->place = place, memcpy(&entry->before, place, 8), memcpy(place, value, 8);
}

static void undo(Branch *branch, int64_t changes) {
    while (branch->changes > changes) {
        Change *entry = &branch->trail[--branch->changes];
        memcpy(entry->place, &entry->before, 8);
    }
}

// Keep only what lies in `within`, of which an end that is NaN says nothing. Return if any is left.
static bool narrow(Branch *branch, Interval *side, Interval within) {
    if (within.lo > side->lo) SET(branch, side->lo, within.lo);
    if (within.hi < side->hi) SET(branch, side->hi, within.hi);
    return side->lo <= side->hi;
}

// The range of a value that the pass has reached.
INLINE Interval range_of(Branch *branch, int64_t value) {
    Interval passed = branch->pass->ranges[value], fact = branch->facts[value].range;
    Interval both = {greater(fact.lo, passed.lo), lesser(fact.hi, passed.hi)};
    if (both.lo > both.hi) return SET(branch, branch->empty, true), passed;
    return both;
}

// A bound on the magnitude. It is infinite from LARGE on, so that TINY covers all underflow.
INLINE double size_in(Interval x) {
    return x.lo > -LARGE && x.hi < LARGE ? greater(-x.lo, x.hi) : INFINITY;
}

// Whether a whole pass has left a value without symbols, so that its range says all there is.
INLINE bool is_fixed(const Branch *branch, int64_t value) {
    return branch->forwarded && !branch->pass->forms[value].count;
}

INLINE bool is_rectifier(const Node *node) {
    return node->kind == APPLY && (node->op == OP_RELU || node->op == OP_LEAKY_RELU);
}

INLINE Neuron neuron_of(const Branch *branch, int64_t value) {
    const Node *node = &branch->graph->nodes[branch->owners[value] - 1];
    return neuron_at(node, value - node->first);
}

INLINE void drop_pass(Branch *branch) { branch->known = -1, branch->forwarded = false; }

// Begin a pass on the box. Each side that is wider than rounding gets the next symbol.
static void begin(Branch *branch, bool whole) {
    Pass *pass = branch->pass;
    int symbols = 0;
    begin_pass(pass, 0);
    pass->complete &= whole, pass->keeps_forms = !whole;
    for (int64_t i = 0; i < branch->graph->inputs; i++) {
        Interval side = branch->box[i];
        bool wide = width(side) > 0x1p-50 * magnitude(side) + (whole ? 0x1p-300 : 0);
        set_side(pass, i, side, wide ? symbols++ : -1);
    }
    pass->reserved = symbols;
    branch->known = 0, branch->forwarded = whole, branch->edits++;
}

// A neuron passes on the slope of its upper line times its argument's form. Its error is no symbol,
// which keeps a pass about as cheap as one substitution (Wang et al., Neurify, 2018).
static void rectify(Branch *branch, const Node *node, int64_t p) {
    Neuron f = neuron_at(node, p);
    Interval z = range_of(branch, f.sources[0]);
    double leak = f.parameter.lo, over = branch->facts[node->first + p].over;
    double slopes[2] = {leak + (1 - leak) * over, 0};
    Interval offset = bounded(z) ? offset_of(&f, slopes[0], z) : ALL;
    Form form = single_sum(branch->pass, f.sources, slopes, 2, offset, -1);
    settle(branch->pass, node->first + p, image(f.op, f.parameter, z, z), form);
}

// Set the errors of the values that row p of an affine node's sources gives.
static void set_errors(Branch *branch, const Node *node, int64_t p) {
    double *errors = branch->errors + node->first + p * node->height, gamma = branch->gamma;
    int64_t row = row_of(node, p, 0), fixed = 0;
    while (fixed < node->height && is_fixed(branch, node->first + p * node->height + fixed))
        fixed++;
    if (fixed == node->height) return;
    for (int64_t i = 0; i < node->height; i++) {
        Interval bias = node->bias[row + i];
        errors[i] = gamma * size_in(bias) + 2 * width(bias) + TINY;
    }
    for (int64_t j = 0; j < node->width; j++) {
        double size = size_in(range_of(branch, node->sources[p * node->width + j]));
        const double *column = node->columns + row * node->width + j * node->height;
        for (int64_t i = 0; i < node->height && size != 0; i++)
            errors[i] += column[i] != 0 ? gamma * (fabs(column[i]) * size) : 0;
        for (int64_t i = 0; i < node->height && node->doubts; i++) {
            double doubt = node->doubts[(row + i) * node->width + j];
            errors[i] += doubt != 0 ? 2 * doubt * size : 0;
        }
    }
}

// Make the first so many nodes known.
static void advance(Branch *branch, int64_t nodes) {
    if (branch->known < 0) begin(branch, false);
    for (; branch->known < nodes; branch->known++, branch->edits++) {
        const Node *node = &branch->graph->nodes[branch->known];
        for (int64_t p = 0; p < node->rows; p++) {
            if (node->kind != APPLY) set_errors(branch, node, p);
            if (branch->forwarded) continue;
            if (node->kind != APPLY) affine_forward(branch->pass, node, p);
            else if (is_rectifier(node)) rectify(branch, node, p);
            else if (!apply_forward(branch->pass, node, p))
                branch->fault = "an operator may be undefined on a box";
        }
    }
}
