// Follows the steps of a "boxes" section. boxes.py describes them, and has validated their indices.
#include "claims.h"
#include "model/steps.h"
#include "native/export.h"

enum { MAX_SPLITS = 1 << 20 };

// A constraint: its constant, plus the terms from `first` up to `end`, is at most 0, or below 0.
typedef struct {
    int64_t first, end, strict;
    Interval constant;
} Row;

typedef struct {
    int64_t coordinate;
    Interval weight;
} Term;

// A split whose second half is still to come, with the step that began the first.
typedef struct {
    int64_t kind, index, changes, edits;
    double at;
} Split;

// The problem, as `_Unrolled` in boxes.py gives it.
typedef struct {
    const Graph *graph;
    // The owners of branch.h, and the place in `graph` of all that a proof names.
    const int64_t *owners, *values, *neurons, *operators;
    // Those of the states at the horizon's `steps` steps, with `width` coordinates each.
    const int64_t *states;
    int64_t steps, width;
    // Whether every operator is defined everywhere.
    int64_t total;
} Unrolled;

typedef struct {
    Unrolled problem;
    Branch branch;
    Sum sum;
    Batch batch;
    // The case. Polytope k has the rows from starts[k] up to starts[k + 1]; the last is the starts'.
    int64_t polytopes, targets, longest;
    const int64_t *starts;
    const Row *rows;
    const Term *terms;
    // Facts: the number of live targets; the only one that this branch owes, or −1; whether the
    // operators are defined; and for each target, whether it is refuted and whether it has a part.
    int64_t live, focus, defined, *refuted, *clipped;
    // For each target, a box around the points of the branch that meet it; and room for one more.
    Interval *parts;
    // For the next cut: each row's multiplier, the values that have a push, and the squares.
    double *multipliers;
    int64_t *pushed, pushes;
    Quadratic curve;
    Split *splits;
    // The branches that are open: this one, and one for each split.
    int64_t open;
} Tree;

INLINE bool owes(const Tree *tree, int64_t k) {
    return !tree->branch.empty && !tree->refuted[k] && (tree->focus < 0 || tree->focus == k);
}

INLINE bool owes_any(const Tree *tree) {
    return tree->focus < 0 ? tree->live && !tree->branch.empty : owes(tree, tree->focus);
}

static void refute(Tree *tree, int64_t k) {
    SET(&tree->branch, tree->live, tree->live - !tree->refuted[k]);
    SET(&tree->branch, tree->refuted[k], true);
}

// Row r of target k, whose own rows come before those of the starts; NULL past the last. `values`
// is set to where its coordinates are.
static const Row *row_at(const Tree *tree, int64_t k, int64_t r, const int64_t **values) {
    const int64_t *own = tree->starts + k % tree->polytopes, *init = tree->starts + tree->polytopes;
    *values = tree->problem.states + k / tree->polytopes * tree->problem.width;
    if (r < own[1] - own[0]) return &tree->rows[own[0] + r];
    *values = tree->problem.values, r -= own[1] - own[0];
    return r < init[1] - init[0] ? &tree->rows[init[0] + r] : NULL;
}

// Refute each target of which a row fails on the ranges alone.
static void miss(Tree *tree) {
    Branch *branch = &tree->branch;
    const int64_t *values;
    const Row *row;
    if (!branch->forwarded) advance(branch, branch->graph->count);
    for (int64_t k = 0; k < tree->targets; k++)
        for (int64_t r = 0; owes(tree, k) && (row = row_at(tree, k, r, &values)); r++) {
            Interval total = row->constant;
            for (const Term *term = tree->terms + row->first; term < tree->terms + row->end; term++)
                total = add(total, mul(term->weight, range_of(branch, values[term->coordinate])));
            if (total.lo > 0 || (total.lo == 0 && row->strict)) refute(tree, k);
        }
}

// Note that the branch has no start, if the weighted sum of the starts' rows fails on the box.
static void exclude_starts(Tree *tree) {
    int64_t inputs = tree->branch.graph->inputs;
    const int64_t *init = tree->starts + tree->polytopes;
    Interval total = point(0), *weights = tree->parts + tree->targets * inputs;
    bool strict = false;
    memset(weights, 0, inputs * sizeof *weights);
    for (int64_t r = 0; r < init[1] - init[0]; r++) {
        const Row *row = &tree->rows[init[0] + r];
        double multiplier = tree->multipliers[r];
        if (!(multiplier > 0)) continue;
        total = add(total, scale(row->constant, multiplier)), strict |= row->strict;
        for (const Term *term = tree->terms + row->first; term < tree->terms + row->end; term++) {
            Interval *weight = &weights[term->coordinate];
            *weight = add(*weight, scale(term->weight, multiplier));
        }
    }
    for (int64_t i = 0; i < inputs; i++) total = add(total, mul(weights[i], tree->branch.box[i]));
    if (total.lo > 0 || (total.lo == 0 && strict)) SET(&tree->branch, tree->branch.empty, true);
}

// Put in lane 0 the weighted sum of a target's rows, which is at most 0 wherever the target is met.
static void add_rows(Tree *tree, int64_t k) {
    Sum *sum = &tree->sum;
    const int64_t *values;
    const Row *row;
    for (int64_t r = 0; (row = row_at(tree, k, r, &values)); r++) {
        double multiplier = tree->multipliers[r];
        if (!(multiplier > 0)) continue;
        add_constant(sum, 0, mul_down(multiplier, row->constant.lo));
        for (const Term *term = tree->terms + row->first; term < tree->terms + row->end; term++) {
            int64_t value = values[term->coordinate];
            Interval weight = scale(term->weight, multiplier);
            add_value(sum, 0, value, weight.lo);
            sum->loss[0] += 2 * width(weight) * size_in(range_of(&tree->branch, value));
        }
    }
}

// Narrow a target's part, each input by itself, to where a plane below that sum can be at most 0.
static void cut(Tree *tree, int64_t k, bool leaf) {
    Branch *branch = &tree->branch;
    Sum *sum = &tree->sum;
    int64_t inputs = branch->graph->inputs;
    Interval *part = tree->parts + k * inputs;
    Lanes least;
    advance(branch, branch->graph->count);
    clear(sum), add_rows(tree, k);
    if (tree->pushes) sum->top = branch->graph->count;
    if (branch->forwarded) sum->curve = begin_curve(&tree->curve, branch->pass->reserved);
    sum->leaf = leaf, substitute(sum, least), sum->leaf = false, sum->curve = NULL;
    if (least[0] > 0) return refute(tree, k);
    if (!tree->clipped[k]) memcpy(part, branch->box, inputs * sizeof *part);
    SET(branch, tree->clipped[k], true);
    for (int64_t i = 0; i < inputs; i++) {
        double slope = sum->table[i][0], room = div_up(-least[0], fabs(slope));
        Interval side = branch->box[i];
        if (slope > 0) side.hi = lesser(add_up(side.lo, room), side.hi);
        if (slope < 0) side.lo = greater(add_down(side.hi, -room), side.lo);
        if (!narrow(branch, &part[i], side)) refute(tree, k);
    }
}

static void push(Tree *tree, int64_t value, double number, bool expands) {
    if (isnan(tree->sum.pushes[value])) tree->pushed[tree->pushes++] = value;
    tree->sum.pushes[value] = number, tree->sum.expands[value] = expands;
}

static void forget_weights(Tree *tree) {
    tree->curve.squares = 0;
    memset(tree->multipliers, 0, tree->longest * sizeof(double));
    while (tree->pushes) tree->sum.pushes[tree->pushed[--tree->pushes]] = NAN;
}

// Keep the points at which an input, or past those a neuron's argument, is on one side of a number.
static void restrict_to(Tree *tree, int64_t index, bool below, double at) {
    Branch *branch = &tree->branch;
    int64_t neuron = index - branch->graph->inputs;
    Interval *side = &branch->box[neuron < 0 ? index : 0];
    if (neuron >= 0)
        side = &branch->facts[neuron_of(branch, tree->problem.neurons[neuron]).sources[0]].range;
    if (!narrow(branch, side, below ? (Interval){-INFINITY, at} : (Interval){at, INFINITY}))
        SET(branch, branch->empty, true);
}

static void require_defined(Tree *tree) {
    if (!tree->defined && !tree->branch.empty)
        tree->branch.fault = "an operator may be undefined on a box";
}

// Move a side of the box inward, past points that meet no target.
static void shrink(Tree *tree, int64_t i, bool high, double at) {
    Branch *branch = &tree->branch;
    require_defined(tree);
    for (int64_t k = 0; k < tree->targets; k++) {
        if (!owes(tree, k)) continue;
        Interval side = branch->box[i];
        Interval part = tree->clipped[k] ? tree->parts[k * branch->graph->inputs + i] : side;
        if (high ? lesser(part.hi, side.hi) > at : greater(part.lo, side.lo) < at)
            branch->fault = "a box shrinks too far";
    }
    restrict_to(tree, i, high, at);
}

static void split(Tree *tree, int64_t kind, int64_t index, double at) {
    Branch *branch = &tree->branch;
    if (tree->open == MAX_SPLITS) {
        branch->fault = "a branch of the tree is too long";
        return;
    }
    tree->splits[tree->open++] = (Split){kind, index, branch->changes, branch->edits, at};
    if (kind == STEP_FOCUS) SET(branch, tree->focus, index);
    else restrict_to(tree, index, kind == STEP_BELOW, at);
}

// Leave a branch that is shown to be safe, for the second half of the last split. Return how many
// branches are open.
EXPORT int64_t leave(Tree *tree) {
    Branch *branch = &tree->branch;
    Split last = tree->splits[--tree->open];
    tree->batch.count = 0, undo(branch, last.changes);
    if (branch->edits != last.edits) drop_pass(branch);
    if (!tree->open) forget_weights(tree);
    else if (last.kind == STEP_FOCUS) refute(tree, last.index);
    else restrict_to(tree, last.index, last.kind != STEP_BELOW, last.at);
    return tree->open;
}

static void close_branch(Tree *tree) {
    require_defined(tree);
    if (owes_any(tree)) tree->branch.fault = "a target is not refuted on a branch";
    leave(tree);
}

static void forward_whole(Tree *tree) {
    Branch *branch = &tree->branch;
    if (branch->empty) return;
    begin(branch, true);
    if (!forward(branch->pass)) branch->fault = "an operator may be undefined on a box";
    SET(branch, tree->defined, true);
}

static void take(Tree *tree, int kind, int64_t index, const uint16_t **shares, const double **numbers) {
    const int64_t *neurons = tree->problem.neurons, *operators = tree->problem.operators;
    Batch *batch = &tree->batch;
    if (batch->count && (kind < STEP_LINES || kind > STEP_BOUND)) flush(batch);
    // The proof may go on with a branch on which tighter bounds have left nothing to show.
    bool owed = owes_any(tree);
    switch (kind) {
    case STEP_BELOW:
    case STEP_ABOVE: return split(tree, kind, index, *(*numbers)++);
    case STEP_FOCUS: return split(tree, kind, index, 0);
    case STEP_CLOSE: return close_branch(tree);
    case STEP_LOW:
    case STEP_HIGH: return shrink(tree, index, kind == STEP_HIGH, *(*numbers)++);
    case STEP_FRESH: return drop_pass(&tree->branch);
    case STEP_LINES:
    case STEP_CLAIM:
    case STEP_TWIN: {
        double first = (*shares)[0] / (double)SHARES, second = (*shares)[1] / (double)SHARES;
        if (owed && kind == STEP_TWIN) claim_twin(batch, neurons[index], first, second);
        else if (owed) claim_neuron(batch, neurons[index], first, second, kind == STEP_CLAIM);
        *shares += 2;
        return;
    }
    case STEP_BOUND:
        if (owed) claim_value(batch, tree->problem.values[index]);
        return;
    case STEP_ROW: tree->multipliers[index] = *(*numbers)++; return;
    case STEP_PUSH: return push(tree, neurons[index], *(*numbers)++, false);
    case STEP_SHARE: return push(tree, operators[index], *(*shares)++ / (double)SHARES, false);
    case STEP_EXPAND: return push(tree, operators[index], *(*numbers)++, true);
    case STEP_SQUARE:
        add_square(&tree->curve, index, (*numbers)[0], (*numbers)[1]), *numbers += 2;
        return;
    case STEP_EMPTY: return exclude_starts(tree), forget_weights(tree);
    case STEP_CUT:
    case STEP_LEAF:
        if (owes(tree, index)) cut(tree, index, kind == STEP_LEAF);
        forget_weights(tree);
        if (kind == STEP_LEAF) close_branch(tree);
        return;
    case STEP_MISS:
        if (owed) miss(tree);
        return;
    case STEP_FORWARD: return forward_whole(tree);
    }
}

// Take some steps. Return how many branches are then open, or −1 if there is a `fault`.
EXPORT int64_t follow(Tree *tree, int64_t count, const uint32_t *words, const uint16_t *shares,
                      const double *numbers) {
    for (int64_t i = 0; i < count && !tree->branch.fault; i++) {
        if (!tree->open) tree->branch.fault = "steps follow the end of the tree";
        else take(tree, words[i] % KINDS, words[i] / KINDS, &shares, &numbers);
    }
    return tree->branch.fault ? -1 : tree->open;
}

EXPORT const char *fault(const Tree *tree) { return tree->branch.fault; }
EXPORT const Interval *current_box(const Tree *tree) { return tree->branch.box; }

// Begin a case, once the last has no branch open. Its arrays must outlast it, and no target has
// more than `longest` rows with those of the starts. Return false if memory is short.
EXPORT bool plant(Tree *tree, const Interval *box, double gamma, int64_t polytopes,
                  int64_t longest, const int64_t *starts, const Row *rows, const Term *terms) {
    int64_t inputs = tree->branch.graph->inputs, targets = polytopes * tree->problem.steps;
    tree->polytopes = polytopes, tree->live = tree->targets = targets, tree->longest = longest;
    tree->starts = starts, tree->rows = rows, tree->terms = terms;
    tree->focus = -1, tree->defined = tree->problem.total, tree->open = 1;
    tree->branch.gamma = gamma;
    memcpy(tree->branch.box, box, inputs * sizeof *box), drop_pass(&tree->branch);
    free(tree->refuted);
    if (!(tree->refuted = calloc(2 * (targets + 1) * (1 + inputs) + longest, 8))) return false;
    tree->clipped = tree->refuted + targets, tree->parts = (Interval *)(tree->clipped + targets);
    tree->multipliers = (double *)(tree->parts + (targets + 1) * inputs);
    return true;
}

EXPORT void destroy(Tree *tree) { close_pass(tree->branch.pass), free(tree->refuted), free(tree); }

// Return memory for the trees of a problem, or NULL. Pages that stay untouched cost nothing.
EXPORT Tree *create(const Unrolled *problem) {
    const Graph *graph = problem->graph;
    int64_t values = graph->size + 1;
    size_t each = sizeof(Lanes) + sizeof(Facts) + sizeof(Interval) + 4 * 8 + sizeof(bool);
    size_t fixed = sizeof(Tree) + MAX_CHANGES * sizeof(Change) + MAX_SPLITS * sizeof(Split);
    Tree *tree = calloc(1, fixed + values * each + sizeof(Lanes));
    if (!tree) return NULL;
    Branch *branch = &tree->branch;
    Sum *sum = &tree->sum;
    tree->problem = *problem, tree->batch.sum = sum, sum->branch = branch;
    *branch = (Branch){graph, problem->owners + 1};
    // The table starts on a cache line, and like the facts has an entry for padding.
    sum->table = (Lanes *)(((uintptr_t)(tree + 1) + 63) / 64 * 64) + 1;
    branch->facts = (Facts *)(sum->table + graph->size) + 1;
    branch->box = (Interval *)(branch->facts + graph->size);
    branch->errors = (double *)(branch->box + values), sum->pushes = branch->errors + values;
    sum->active = (int64_t *)(sum->pushes + values), tree->pushed = sum->active + values;
    tree->splits = (Split *)(tree->pushed + values);
    branch->trail = (Change *)(tree->splits + MAX_SPLITS);
    sum->expands = (bool *)(branch->trail + MAX_CHANGES);
    for (int64_t v = -1; v < graph->size; v++) branch->facts[v].range = ALL;
    for (int64_t v = 0; v < graph->size; v++) sum->pushes[v] = NAN;
    if (!(branch->pass = open_pass(graph, graph->inputs))) return destroy(tree), NULL;
    return tree;
}
