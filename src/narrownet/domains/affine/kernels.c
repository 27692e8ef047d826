// The entry points of program.py, reach.py and simulation.py.
#include "native/export.h"
#include "reach.h"

// The code of the operator with this name, or −1.
EXPORT int operator_code(const char *name) {
#define MATCH(code, text) \
    if (!strcmp(name, #text)) return code;
    OPERATORS(MATCH)
    return -1;
}

EXPORT void destroy(Follower *follower) {
    release(&follower->pass.pool);
    free(follower);
}

// Memory for one thread, whose zonotopes have rows of `stride` terms. NULL if there is too little.
EXPORT Follower *create(const Program *program, int64_t stride) {
    Follower *follower = calloc(1, sizeof *follower);
    if (follower) open_follower(follower, program, stride);
    if (follower && follower->pass.pool.failed) destroy(follower), follower = NULL;
    return follower;
}

EXPORT void follow(Follower *follower, const Task *task) {
    for (int64_t cell = 0; cell < task->cells && !*task->stop; cell++)
        follow_cell(follower, task, cell);
}

// `count` orbits. A point has a start and then the disturbances of each step; `states` gets the
// results of each step. If `gradients` is not NULL, `states` is read instead, and each orbit gets
// the gradient of directions[orbit] · its state at step ends[orbit], which is from 1 to `steps`.
typedef struct {
    int64_t count, size, steps;
    const double *points;
    double *states;
    const int64_t *ends;
    const double *directions;
    double *gradients;
    const volatile bool *stop;
} Orbits;

static inline int64_t point_length(const Program *program, const Orbits *orbits) {
    return orbits->size + orbits->steps * (program->inputs - orbits->size);
}

// Evaluate one step of the eight orbits from `first` on.
static Block take_step(Points *points, const Orbits *orbits, int64_t first, int64_t step) {
    const Program *program = points->program;
    int64_t fresh = program->inputs - orbits->size;
    for (int k = 0; k < BLOCK; k++) {
        int64_t orbit = first + k < orbits->count ? first + k : first;
        const double *point = orbits->points + orbit * point_length(program, orbits);
        const double *state =
            step ? orbits->states + (orbit * orbits->steps + step - 1) * program->outputs : point;
        for (int64_t i = 0; i < program->inputs; i++)
            points->values[i][k] = i < orbits->size ? state[i] : point[i + step * fresh];
    }
    return evaluate(points);
}

static void run_orbits(Points *points, const Orbits *orbits, int64_t first, int lanes) {
    const Program *program = points->program;
    Block undefined = {0};
    for (int64_t step = 0; step < orbits->steps && !*orbits->stop; step++) {
        undefined += take_step(points, orbits, first, step);
        for (int k = 0; k < lanes; k++)
            for (int64_t i = 0; i < program->outputs; i++)
                orbits->states[((first + k) * orbits->steps + step) * program->outputs + i] =
                    points->values[program->results[i]][k] + undefined[k];
    }
}

static void differentiate_orbits(Points *points, Block *carried, const Orbits *orbits,
                                 int64_t first, int lanes) {
    const Program *program = points->program;
    int64_t fresh = program->inputs - orbits->size, last = 0;
    for (int k = 0; k < lanes; k++) last = greater(orbits->ends[first + k], last);
    memset(carried, 0, program->outputs * sizeof(Block));
    for (int64_t step = last - 1; step >= 0 && !*orbits->stop; step--) {
        take_step(points, orbits, first, step), clear_adjoints(points);
        for (int64_t i = 0; i < program->outputs; i++) {
            for (int k = 0; k < lanes; k++)
                if (orbits->ends[first + k] == step + 1)
                    carried[i][k] = orbits->directions[(first + k) * program->outputs + i];
            points->adjoints[program->results[i]] += carried[i];
        }
        pull_back(points);
        memcpy(carried, points->adjoints, orbits->size * sizeof(Block));
        for (int k = 0; k < lanes; k++) {
            double *gradient = orbits->gradients + (first + k) * point_length(program, orbits);
            for (int64_t i = step ? orbits->size : 0;
                 i < program->inputs && step < orbits->ends[first + k]; i++)
                gradient[i < orbits->size ? i : i + step * fresh] = points->adjoints[i][k];
        }
    }
}

EXPORT void simulate(Follower *follower, const Orbits *orbits) {
    for (int64_t first = 0; first < orbits->count; first += BLOCK) {
        int lanes = lesser(orbits->count - first, BLOCK);
        if (orbits->gradients)
            differentiate_orbits(&follower->points, follower->carried, orbits, first, lanes);
        else run_orbits(&follower->points, orbits, first, lanes);
    }
}
