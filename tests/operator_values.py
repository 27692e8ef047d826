"""Each operator in mpmath, as a function of its parameter and its arguments."""

import mpmath as mp

FUNCTIONS = {
    "identity": lambda p, x: x,
    "relu": lambda p, x: max(x, 0),
    "leaky_relu": lambda p, x: x if x >= 0 else p * x,
    "elu": lambda p, x: x if x >= 0 else p * mp.expm1(x),
    "floor": lambda p, x: mp.floor(x),
    "round": lambda p, x: mp.nint(x),
    "square": lambda p, x: x * x,
    "reciprocal": lambda p, x: 1 / x,
    "power": lambda p, x: x**p,
    "sigmoid": lambda p, x: mp.sigmoid(x),
    "softplus": lambda p, x: mp.log1p(mp.exp(x)),
    "arctan": lambda p, x: mp.atan(x),
    "gaussian": lambda p, x: mp.exp(-x * x),
    "gelu": lambda p, x: x * mp.ncdf(x),
    "swish": lambda p, x: x * mp.sigmoid(p * x),
    "gate": lambda p, t, v: v if t >= 0 else 0,
    "product": lambda p, a, b: a * b,
    "atan2": lambda p, a, b: mp.atan2(a, b),
    "normalize": lambda p, a, s: a / mp.sqrt(a * a + max(s, 0)),
} | {
    name: lambda p, x, name=name: getattr(mp, name)(x)
    for name in ("sqrt", "log", "sin", "cos", "tan", "exp", "tanh", "erf")
}
