// The entry points that descent.py calls, for margins that are computed from Python.
#include "descent.h"
#include "native/export.h"

EXPORT void draw_all(Descent *d) { draw(d, 0); }

EXPORT void perturb_all(Descent *d) { EACH(k, d->count) perturb(d, k); }

EXPORT bool step(Descent *d, const double *margins, const double *gradients) {
    hear(d, margins);
    return move(d, gradients);
}
