// Lets the tests call each function of the two headers.
#include "native/elementary.h"
#include "native/export.h"

#define UNARY(name) \
    EXPORT void call_##name(interval *x) { x[2] = interval_##name(x[0]); }
#define BINARY(name) \
    EXPORT void call_##name(interval *x) { x[2] = interval_##name(x[0], x[1]); }

UNARY(square) UNARY(sqrt) UNARY(exp) UNARY(expm1) UNARY(log) UNARY(sin) UNARY(cos) UNARY(tan)
UNARY(atan) UNARY(tanh) UNARY(sigmoid) UNARY(erf)
BINARY(add) BINARY(sub) BINARY(mul) BINARY(div) BINARY(atan2) BINARY(pow)
