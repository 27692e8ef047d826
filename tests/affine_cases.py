"""Every operator in mpmath, and random graphs of them."""

import mpmath
import numpy as np
from mpmath import mpf

from narrownet.model.activation import Activation
from narrownet.model.graph import PADDING, Apply, Builder, Dense, Sparse
from narrownet.model.numbers import Rational
from narrownet.model.operators import OPERATORS


def real(x):
    x = Rational(x)
    return mpf(int(x.numerator)) / int(x.denominator)


FUNCTIONS = {
    **{
        name: lambda p, x, name=name: getattr(mpmath, name)(x)
        for name in ("tanh", "sigmoid", "sin", "cos", "exp", "erf", "sqrt", "log", "tan", "floor")
    },
    "identity": lambda p, x: x,
    "relu": lambda p, x: max(x, mpf(0)),
    "leaky_relu": lambda p, x: x if x >= 0 else p * x,
    "gate": lambda p, t, v: v if t >= 0 else mpf(0),
    "square": lambda p, x: x * x,
    "product": lambda p, a, b: a * b,
    "arctan": lambda p, x: mpmath.atan(x),
    "gaussian": lambda p, x: mpmath.exp(-x * x),
    "softplus": lambda p, x: mpmath.log1p(mpmath.exp(x)),
    "gelu": lambda p, x: x * mpmath.ncdf(x),
    "swish": lambda p, x: x * mpmath.sigmoid(p * x),
    "elu": lambda p, x: x if x >= 0 else p * mpmath.expm1(x),
    "reciprocal": lambda p, x: 1 / x,
    "power": lambda p, x: x**p,
    "round": lambda p, x: mpmath.nint(x),
    "atan2": lambda p, b, a: mpmath.atan2(b, a) if a or b else mpf(1) / 0,
    "normalize": lambda p, a, s: a / mpmath.sqrt(a * a + max(s, 0)),
}
PARAMETERS = {
    "leaky_relu": ["1/100", "-1", "3/2"],
    "swish": ["1", "-7/3", "0"],
    "elu": ["1", "5/3", "-1/2"],
    "power": ["3", "4", "-2", "-3", "1/3", "5/2", "-1/2", "1", "0"],
}
ACTIVATIONS = [
    Activation(name, Rational(p)) for name in OPERATORS for p in PARAMETERS.get(name, ["0"])
]


def image(graph, point):
    """The outputs in mpmath, or None where the graph is undefined."""
    values = [*map(mpf, point)]
    for node in graph.nodes:
        for i, sources in enumerate(node.sources.tolist()):
            x = [mpf(0) if s == PADDING else values[s] for s in sources]
            if isinstance(node, Apply):
                try:
                    y = FUNCTIONS[node.activation.name](real(node.activation.parameter), *x)
                except ZeroDivisionError:
                    return None
                if not isinstance(y, mpf) or not mpmath.isfinite(y):
                    return None
                values.append(y)
                continue
            for row in range(len(node.bias)) if isinstance(node, Dense) else [i]:
                values.append(mpmath.fdot(map(real, node.weights[row]), x) + real(node.bias[row]))
    return [values[i] for i in graph.outputs]


def single(activation):
    builder = Builder(activation.arity)
    return builder.graph(builder.apply(activation, *np.arange(activation.arity)[:, None]))


def random_graph(rng, inputs, outputs, depth=4, activations=ACTIVATIONS):
    """Convolutions with padding, sparse rows of rationals, and operators, on any earlier values."""
    builder = Builder(inputs)

    def earlier(*shape):
        return builder.size - 1 - rng.integers(min(builder.size, 24), size=shape)

    for _ in range(depth):
        height, width = rng.integers(1, 9, 2)
        sources = np.where(rng.random((2, width)) < 0.1, PADDING, earlier(2, width))
        weights = rng.normal(size=(height, width)) * (rng.random((height, width)) < 0.8) / 2
        builder.add(Dense(builder.size, sources, weights, rng.normal(size=height)))
        activation = activations[rng.integers(len(activations))]
        arguments = earlier(activation.arity, 4)
        if activation.undefined and rng.random() < 0.8:
            bounded = builder.apply(Activation("sigmoid"), arguments[0])
            arguments = [bounded, *arguments[1:]]
        builder.apply(activation, *arguments)
        tenths = np.vectorize(lambda k: Rational(int(k), 10), [object])
        weights, bias = (
            tenths(rng.integers(-9, 10, (outputs, 3))),
            tenths(rng.integers(-9, 9, outputs)),
        )
        last = builder.add(Sparse(builder.size, earlier(outputs, 3), weights, bias))
    return builder.graph(last)


def samples(rng, box, count):
    """Corners and inner points."""
    shares = rng.random((count, len(box)))
    shares[::2] = shares[::2].round()
    return np.clip(box[:, 0] * (1 - shares) + box[:, 1] * shares, box[:, 0], box[:, 1])
