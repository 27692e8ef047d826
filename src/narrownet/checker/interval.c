// The checker's interval arithmetic, entry by entry on arrays.
#include "native/export.h"
#include "operators.h"

EXPORT void sums(int64_t count, const Interval *a, const Interval *b, Interval *out) {
    for (int64_t k = 0; k < count; k++)
        out[k] = defined(a[k]) && defined(b[k]) ? add(a[k], b[k]) : UNDEFINED;
}

EXPORT void derivatives(int64_t count, const Interval *a, const Interval *b, Interval *out, int op,
                        const Interval *p, int i, int j) {
    for (int64_t k = 0; k < count; k++)
        out[k] = op >= OP_GATE ? partial(op, a[k], b[k], i, j) : derivative(op, *p, a[k], i);
}
