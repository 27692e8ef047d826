"""Rewrites a graph in the few operators that the integrator knows, and adds their derivatives."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from narrownet.model.activation import Activation
from narrownet.model.affine import Affine
from narrownet.model.graph import PADDING, Apply, Builder, Graph, Ids, Sparse, exact_array
from narrownet.model.numbers import ONE, ZERO, Rational

# 1 where its argument is at least 0, and else 0.
STEP = "step"
_WITHOUT_PARTIALS = ("product", "square", "relu", STEP, "floor", "round")
_1, _HALF = Affine((), ONE), Rational(1, 2)


@dataclass(frozen=True)
class Rewritten:
    """A graph whose nodes after the first `primal` compute only derivatives.

    `partials[n]` has the derivatives of node n, laid out like its sources. `undefined[n]` is what
    to say if its arguments leave its domain. `moving` tells which values can change in a period.
    For each neuron, `operators` has the last function that it is made of, or else `PADDING`.
    """

    graph: Graph
    primal: int
    partials: dict[int, Ids]
    undefined: dict[int, str]
    moving: NDArray[np.bool_]
    operators: Ids


class _Rewriter:
    """Treats a whole node at once: variable i of a form stands for the values `columns[i]`."""

    def __init__(self, builder: Builder, written: Apply, sources: Ids) -> None:
        self.builder, self.written = builder, written
        self.columns: list[Ids] = list(sources.T)
        self.results: dict[tuple[str, Rational, tuple[Affine, ...]], Affine] = {}
        self.nodes: list[tuple[int, Activation, tuple[Affine, ...], Affine]] = []

    def ids(self, form: Affine) -> Ids:
        """Return the values of a form."""
        if not form.constant and len(form.terms) == 1 and form.terms[0][1] == 1:
            return self.columns[form.terms[0][0]]
        terms, rows = form.terms or ((0, ZERO),), len(self.columns[0])
        sources = np.stack([self.columns[i] for i, _ in terms], -1)
        weights = np.tile(exact_array([weight for _, weight in terms]), (rows, 1))
        bias = exact_array([form.constant]).repeat(rows)
        return self.builder.add(Sparse(self.builder.size, sources, weights, bias))

    def __call__(self, name: str, *arguments: Affine, parameter: Rational = ZERO) -> Affine:
        key = name, parameter, arguments
        if key not in self.results:
            composed = self._composed(name, parameter, *arguments)
            self.results[key] = composed or self._primitive(Activation(name, parameter), arguments)
        return self.results[key]

    def _primitive(self, activation: Activation, arguments: tuple[Affine, ...]) -> Affine:
        self.columns.append(self.builder.apply(activation, *map(self.ids, arguments)))
        value = Affine.variable(len(self.columns) - 1)
        self.nodes.append((len(self.builder.nodes) - 1, activation, arguments, value))
        return value

    def _composed(self, name: str, p: Rational, x: Affine, y: Affine = _1) -> Affine | None:
        f = self
        match name:
            case "identity":
                return x
            case "leaky_relu":
                return x * p + f("relu", x) * (1 - p)
            case "gate":
                return f("product", f(STEP, x), y) if y.terms else f(STEP, x) * y.constant
            case "gaussian":
                return f("exp", -f("square", x))
            case "gelu":
                return f("product", x, (1 + f("erf", f("product", f("sqrt", _1 / 2), x))) / 2)
            case "swish":
                return f("product", x, f("sigmoid", x * p))
            case "elu":
                return f("relu", x) + (f("exp", -f("relu", -x)) - 1) * p
            case "tan":
                return f("product", f("sin", x), f("reciprocal", f("cos", x)))
            case "normalize":
                return f("product", x, f("power", f("square", x) + f("relu", y), parameter=-_HALF))
            case "reciprocal":
                return f("power", x, parameter=-ONE)
            case "sqrt":
                return f("power", x, parameter=_HALF)
            case "power" if p in (0, 1, 2):
                return _1 if p == 0 else x if p == 1 else f("square", x)
        return None

    def last_function(self) -> Ids:
        """Return the values of the last of its nodes that is no product."""
        values = [y for _, a, _, y in self.nodes if a.name not in ("product", "square")]
        return self.ids(values[-1]) if values else np.full(self.written.size, PADDING)

    def partials(self) -> Iterator[tuple[int, Ids]]:
        """Add the derivatives of its nodes, and of the nodes that those need in turn."""
        for index, activation, arguments, y in self.nodes:
            name, p = activation.name, activation.parameter
            if name in _WITHOUT_PARTIALS:
                continue
            if name == "power" and not (p > 0 and p.denominator == 1):
                # Lowering the exponent would never end.
                inverse = self("reciprocal", *arguments)
                forms = ((self("square", y) if p == -1 else self("product", y, inverse)) * p,)
                yield index, np.stack([*map(self.ids, forms)], -1)
            else:
                found = activation.operator.partials(self, p, y, *arguments)
                yield index, np.stack([*map(self.ids, found)], -1)


def rewritten(graph: Graph, moving: NDArray[np.bool_] | None = None) -> Rewritten:
    """Return the graph in primitives; with the inputs that are `moving`, with derivatives too.

    Its first value after the inputs is 0, and takes the place of padding.
    """
    builder = Builder(graph.inputs)
    moved = np.append(np.arange(graph.size), PADDING)
    moved[PADDING] = builder.add(
        Sparse(builder.size, np.zeros((1, 1), np.int64), np.zeros((1, 1)), np.zeros(1))
    )[0]
    rewriters = []
    for node in graph.nodes:
        if isinstance(node, Apply):
            rewriter = _Rewriter(builder, node, moved[node.sources])
            arguments = map(Affine.variable, range(node.activation.arity))
            value = rewriter(node.activation.name, *arguments, parameter=node.activation.parameter)
            ids = rewriter.ids(value)
            rewriters.append(rewriter)
        else:
            ids = builder.add(replace(node, first=builder.size, sources=moved[node.sources]))
        moved[node.first : node.first + node.size] = ids
    primal, partials = len(builder.nodes), dict[int, Ids]()
    undefined = {n[0]: r.written.activation.undefined for r in rewriters for n in r.nodes}
    operators = np.concatenate([np.arange(0), *(r.last_function() for r in rewriters)])
    if moving is not None:
        changes = _moving(builder, moving)
        for rewriter in rewriters:
            if any(changes[column].any() for column in rewriter.columns):
                partials.update(rewriter.partials())
    return Rewritten(
        builder.whole_graph(moved[graph.outputs]),
        primal,
        partials,
        undefined,
        np.zeros(builder.size, bool) if moving is None else _moving(builder, moving),
        operators,
    )


def _moving(builder: Builder, inputs: NDArray[np.bool_]) -> NDArray[np.bool_]:
    moving = np.zeros(builder.size, bool)
    moving[: builder.inputs] = inputs
    for node in builder.nodes:
        read = moving[node.sources]
        if isinstance(node, Apply):
            found = read.any(axis=1)
        elif isinstance(node, Sparse):
            found = (read & (node.weights != 0)).any(axis=1)
        else:
            found = read.astype(float) @ (node.weights != 0).T.astype(float) > 0
        moving[node.first : node.first + node.size] = found.ravel()
    return moving
