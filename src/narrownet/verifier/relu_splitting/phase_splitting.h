// Refutes a target on a box by branching on the phases of its unstable neurons (Ehlers, "Planet",
// 2017; Bunel et al., "Branch and bound for piecewise linear neural network verification", 2020).
//
// With many inputs, halving a box changes little, while a phase makes one neuron exact. Each node
// is the target's linear program with some variables held at 0, solved from its parent's tableau.
#pragma once

#include "domains/linear/programs.h"
#include "margins.h"

#define LEAF_MARGIN 1e-7
#define VIOLATED 1e-9

// A neuron is off if its output is held at 0, and on if the room between that and z is.
INLINE int variable_of(const Space *space, int j, int phase) {
    return phase == ON ? space->lp.variables + space->lp.objectives + 2 * j : space->inputs + j;
}

// Whether `multipliers` rigorously refute target k under the phases that a tableau holds.
//
// They give each unstable neuron a push a. The sum of the rows and of each a·z is linear in the
// inputs and the neurons' outputs; what is left, c·relu(z) − a·z, is least at an end or at 0.
static bool refutes(Explorer *explorer, Circuit net, int k, const Tableau *tableau) {
    Space *space = &explorer->space;
    const Neuron *target = &net.neurons[k];
    double *multipliers = space->lp.multipliers, constant = 0, error = 0;
    int unstable = space->lp.variables - space->inputs;
    clear(space, k);
    EACH(r, target->count) {
        const Neuron *row = &net.neurons[sources_of(space, target)[r]];
        if (multipliers[r] > 0) add(space, row, 0, multipliers[r]);
    }
    EACH(j, unstable) {
        const Neuron *neuron = &net.neurons[explorer->unstable[j]];
        int r = target->count + 2 * j;
        multipliers[r] -= multipliers[r + 1] * neuron->over;
        if (multipliers[r] != 0) add(space, neuron, 0, multipliers[r]);
    }
    substitute(space, net, k, false);
    EACH(j, unstable) {
        const Neuron *neuron = &net.neurons[explorer->unstable[j]];
        int r = target->count + 2 * j;
        double push = multipliers[r], factor = space->table[explorer->unstable[j]][0], least = 0;
        if (!tableau->held[variable_of(space, j, OFF)])
            least = lesser((factor - push) * neuron->high, least);
        if (!tableau->held[variable_of(space, j, ON)]) least = lesser(-push * neuron->low, least);
        constant += least;
        error += space->gamma * (fabs(factor) * neuron->high + fabs(push) * width(neuron));
    }
    space->constant += constant, space->error += error;
    conclude(space, net);
    return space->least[0] > 0;
}

static void note_leaf(Explorer *explorer, Circuit net, int k) {
    Space *space = &explorer->space;
    const double *multipliers = space->lp.multipliers;
    // The row of a neuron that is being tightened comes just before its target.
    if (!explorer->tightening) note_rows(space, &net.neurons[k]);
    else note_push(space, &net.neurons[k - 1], explorer->tightening * greater(multipliers[0], 0));
    EACH(j, space->lp.variables - space->inputs) {
        const Neuron *neuron = &net.neurons[explorer->unstable[j]];
        double push = multipliers[space->lp.objectives + 2 * j];
        if (push != 0 || neuron->under == neuron->over) note_push(space, neuron, push);
    }
    note(&space->log, STEP_LEAF, net.neurons[k].name);
}

// The two children of a node: the unstable neuron, the row to hold for each phase, and which is
// first.
typedef struct {
    int j, rows[2], first;
} Branching;

// Chooses a neuron of which one phase is likely to end soon, as it is far from the optimum and the
// upper line is dear. The other phase comes first. `j` is -1 if every neuron is exact at the
// optimum.
static Branching choose_neuron(Explorer *explorer, Circuit net, const Tableau *tableau) {
    Space *space = &explorer->space;
    const double *values = values_of(&space->lp, tableau);
    int *rows = explorer->basic_row;
    double best = 0;
    Branching chosen = {.j = -1};
    EACH(j, space->lp.variables + 1) rows[tableau->free[j]] = -1;
    EACH(r, space->lp.rows)
        if (r != space->lp.lead) rows[tableau->basic[r]] = r;
    read_multipliers(&space->lp, tableau, space->lp.lead);
    EACH(j, space->lp.variables - space->inputs) {
        int output = variable_of(space, j, OFF), room = variable_of(space, j, ON);
        if (rows[output] < 0 || rows[room] < 0 || tableau->held[output] || tableau->held[room])
            continue;
        if (!(lesser(values[rows[output]], values[rows[room]]) > VIOLATED)) continue;
        int own = room - space->lp.variables;
        double off = values[rows[output]] * HEADROOM * net.neurons[explorer->unstable[j]].high;
        double on = values[rows[room]] / space->lp.scales[own];
        double price = greater(space->lp.multipliers[own + 1], 0) + VIOLATED;
        double score = price / sqrt(sqrt(price)) * (greater(off, on) - 0.4 * lesser(off, on));
        if (score > best) {
            chosen = (Branching){j, {[OFF] = rows[output], [ON] = rows[room]}, on < off ? ON : OFF};
            best = score;
        }
    }
    return chosen;
}

// Poses target k at the root of a tree, with the phases that the box is known to have.
static void plant(Explorer *explorer, Circuit net, int k, int unstable, const Known *known) {
    Space *space = &explorer->space;
    linearise(space, net, unstable);
    for (int i = 0, j = 0; j < unstable; i++)
        if (net.neurons[i].kind == UNSTABLE) explorer->unstable[j++] = i;
    pose_triangles(space, net, &net.neurons[k], unstable);
    start_simplex(&space->lp);
    for (int i = 0, j = 0; known && i < known->count; i++) {
        Fact fact = known->facts[i];
        while (j < unstable - 1 && net.neurons[explorer->unstable[j]].origin < fact.origin) j++;
        if (fact.phase != EITHER && net.neurons[explorer->unstable[j]].origin == fact.origin)
            hold_at_start(&space->lp, variable_of(space, j, fact.phase));
    }
    explorer->level = 0;
}

// How a search of a tree ends. Unless it is REFUTED, the tableaux up to `level` are the open nodes.
typedef enum { REFUTED, TOO_MANY_NODES, TOO_DEEP, NO_PROGRESS } Ending;

// Searches the tree that was planted for target k, for at most so many nodes.
//
// The first dive takes the harder side each time, and so foretells the tree. It may go to `depth`.
static Ending split_phases(Explorer *explorer, Circuit net, int k, int nodes, double depth) {
    Space *space = &explorer->space;
    EACH(node, nodes) {
        int level = explorer->level;
        Tableau *tableau = &space->lp.tableaux[level];
        int row = solve(&space->lp, tableau, LEAF_MARGIN);
        if (row != space->lp.lead || objective(&space->lp, tableau) > 0) {
            read_multipliers(&space->lp, tableau, row);
            if (refutes(explorer, net, k, tableau)) {
                if (space->log.on) note_leaf(explorer, net, k);
                if (level == 0) return REFUTED;
                if (level > depth) return TOO_DEEP;
                explorer->level--, depth = INFINITY;
                continue;
            }
        }
        read_point(space, net, tableau, explorer->point);
        sample(explorer, net);
        Branching branching = choose_neuron(explorer, net, tableau);
        if (branching.j < 0 || level + 1 == space->lp.levels || found_witness(explorer) ||
            *space->stop)
            return NO_PROGRESS;
        int index = space->inputs + net.neurons[explorer->unstable[branching.j]].name;
        note_with(&space->log, branching.first == ON ? STEP_ABOVE : STEP_BELOW, index, 0);
        copy_tableau(&space->lp, tableau, tableau + 1);
        hold(tableau, branching.rows[!branching.first]);
        hold(tableau + 1, branching.rows[branching.first]);
        explorer->level++;
    }
    return TOO_MANY_NODES;
}
