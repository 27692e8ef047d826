"""Gives a parsed expression its value, as neurons of a circuit."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise

from narrownet.model.affine import Affine
from narrownet.model.errors import InputError, quoted
from narrownet.model.network import Network
from narrownet.model.query import And, Constraint, Formula, Or
from narrownet.model.system.circuit import FALSE, HALF, TRUE, Circuit, constant, join, total
from narrownet.model.system.definition import Expression, term_place
from narrownet.model.system.gradient import gradient
from narrownet.model.system.values import (
    FUNCTIONS,
    MAX_RANK,
    PI,
    Algebra,
    Choice,
    Value,
    require_arity,
)

# For the expressions as written, and for a step with all of its substeps.
MAX_OPERATIONS = 400_000
MAX_STEP_OPERATIONS = 5_000_000
MAX_WEIGHTS = 5_000_000

_LONG_FORM = 12
_LONG_CONDITION = 64
# In a long `and` or `or`, a part is guarded by only this many before it.
_GUARDS = 8

_CONDITIONALS = ("if", "where", "ite", "ifelse")
_CONSTANTS: dict[str, Value] = {
    "pi": constant(PI), "true": TRUE, "True": TRUE, "false": FALSE, "False": FALSE,
}  # fmt: skip
BUILT_IN = frozenset((*_CONSTANTS, *_CONDITIONALS, *FUNCTIONS))


class PlacedError(InputError):
    """A mistake in a term. It names the term, and not the equation that uses it."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return the remedy for an unknown word: the nearest known one, or a list of them."""
    names = {name.lower(): name for name in known if not name.startswith("#")}
    if near := difflib.get_close_matches(word.lower()[:40], names, 1):
        return f"did you mean {quoted(names[near[0]])}?"
    listed = ", ".join(list(names.values())[:12]) + ", ..." * (len(names) > 12)
    return f"use one of {listed}" if names else "declare it first"


class Evaluator(Algebra):
    """Evaluates expressions over `names`, and over `terms`, which are worked out at each use.

    With `guarded` set, a network in a branch that is not taken is all zeros, so that the exact
    engine does not split on it. With `sketch` set, its outputs are bare variables: that is enough
    to find mistakes and modes, and takes no time.
    """

    def __init__(self, circuit: Circuit, guarded: bool = False, sketch: bool = False) -> None:
        super().__init__(circuit, MAX_OPERATIONS if sketch else 2 * MAX_STEP_OPERATIONS)
        self.names: dict[str, Value] = {}
        # What each variable of [state] and [inputs] stands for.
        self.variables: dict[str, tuple[Affine, ...]] = {}
        self.terms: Mapping[str, Expression] = {}
        # The values of terms at the names as they stand.
        self.known: dict[tuple[str, Formula, Formula, bool], Value] = {}
        self.held: Container[str] = ()
        self._begun: set[str] = set()
        self.guarded, self.sketch = guarded, sketch
        self.used_pi = self.used_guard = self.clamped = False
        self.weights = 0
        self._guard: Formula = TRUE
        self._calls: dict[tuple[int, tuple[Affine, ...], Formula], Value] = {}
        self._switched: set[tuple[Affine, Formula]] = set()  # Each is 0 where its guard fails.

    def __call__(self, node: Expression) -> Value:
        """Return the value of an expression."""
        self.spend(1)
        parts = node.parts
        match node.kind:
            case "number":
                return constant(node.number)
            case "name":
                return self._look_up(node.name)
            case "call":
                return self._call(parts[0], parts[1:])
            case "index":
                return self._index(*parts)
            case "if":
                return self._branch(*parts)
            case "and" | "or":
                return self._connect(And if node.kind == "and" else Or, parts)
        return self._combine(node, [self(part) for part in parts])

    def weigh(self, weights: int) -> None:
        """Count the weights that a step applies."""
        self.weights += weights
        if self.weights > MAX_WEIGHTS:
            raise InputError(
                f"one step applies over {MAX_WEIGHTS:,} weights; use smaller networks, or fewer "
                "calls or substeps"
            )

    def _combine(self, node: Expression, values: list[Value]) -> Value:
        match node.kind:
            case "list":
                self.spend(sum(len(value) for value in values if isinstance(value, tuple)))
                if 1 + max(map(_rank, values)) > MAX_RANK:
                    raise InputError("lists nest deeper than a matrix; flatten them")
                return tuple(values)
            case "slice":
                return self._slice(*values)
            case "negate":
                return self.each(Affine.__neg__, *values)
            case "power":
                return self.power(*values)
            case "not":
                return self.condition(values[0]).negated()
            case "compare":
                return self.each(partial(self._chain, node.signs), *values)
            case "sum":
                return self.each(partial(_signed_sum, ("+", *node.signs)), *values)
        result = values[0]
        for sign, value in zip(node.signs, values[1:], strict=True):
            self.spend(10)
            operation = self.circuit.multiply if sign == "*" else self.partial.divide
            result = (self.matmul if sign == "@" else partial(self.each, operation))(result, value)
        return result

    def _connect(self, kind: type[And] | type[Or], parts: Sequence[Expression]) -> Formula:
        """As in Python, a part has to be defined only where those before it settle nothing."""
        values: list[Value] = []
        comparisons: list[Formula] = []
        for part in parts:
            before = join(kind, comparisons[-_GUARDS:])
            with self._only_where(before if kind is And else before.negated()):
                values.append(value := self(part))
            if isinstance(value, Constraint | And | Or):
                comparisons.append(value)
        return join(kind, map(self.condition, values))

    @contextmanager
    def _only_where(self, condition: Formula) -> Iterator[None]:
        outer = self.partial
        self.partial = replace(outer, guard=join(And, (outer.guard, condition)))
        yield
        self.partial = outer

    @contextmanager
    def at(self, place: str) -> Iterator[None]:
        """Name the key that is being evaluated, for messages."""
        outer, self.partial = self.partial, replace(self.partial, place=place)
        yield
        self.partial = outer

    def compact(self, value: Value) -> Value:
        """Return a long value in a short form, since a name may be used many times."""
        self.spend(1)
        if isinstance(value, tuple):
            return tuple(map(self.compact, value))
        if isinstance(value, Affine) and len(value.terms) > _LONG_FORM:
            made = value.terms[-1][0] >= len(self.circuit.inputs)
            return self.circuit.named(value) if made else value
        if isinstance(value, And | Or) and _size(value) > _LONG_CONDITION:
            return self.circuit.compare(HALF - self.circuit.indicator(value), False)
        return value

    def _term(self, name: str) -> Value:
        key = name, self._guard, self.partial.guard, self.plain
        if key not in self.known:
            if name in self._begun:
                raise InputError(f"{quoted(name)} is defined by itself; break the circle")
            self._begun.add(name)
            place = term_place(name)
            try:
                with self.at(place):
                    self.known[key] = self.compact(self(self.terms[name]))
            except PlacedError:
                raise
            except InputError as error:
                raise PlacedError(str(error), place) from error
            self._begun.remove(name)
        return self.known[key]

    def _gradient(self, function: Expression, at: Expression) -> Value:
        if function.name in self.held:
            raise InputError(f"{function.name} is held, so its gradient is 0; move it to [terms]")
        value, point = self.number(self(function)), self(at)
        forms = self.numbers(point)
        # Any other value may be shared with an equal part of the function, or be read as a mode.
        if len({*forms}.intersection(chain(*self.variables.values()))) < len(forms):
            raise InputError("grad takes a variable of [state] or [inputs], or a list of them")
        variables = [form.terms[0][0] for form in forms]
        self.spend(10 * len(forms))
        if self.sketch:
            slopes = [Affine.variable(-self.operations + i) for i in range(len(forms))]
        else:
            slopes = gradient(self.circuit, value, variables, self.partial.place)
        return tuple(slopes) if isinstance(point, tuple) else slopes[0]

    def _chain(self, signs: Sequence[str], *forms: Affine) -> Formula:
        links = zip(signs, pairwise(forms), strict=True)
        return join(And, [self.compare(sign, a, b) for sign, (a, b) in links])

    def _look_up(self, name: str) -> Value:
        if name in self.names:
            return self.names[name]
        if name in self.terms:
            return self._term(name)
        if name in _CONSTANTS:
            self.used_pi |= name == "pi"
            return _CONSTANTS[name]
        if name in FUNCTIONS:
            raise InputError(f"{name} is a function; call it, as in {name}(x)")
        remedy = suggestion(name, (*self.names, *self.terms))
        raise InputError(f"unknown name {quoted(name)} (a define sees those above it); {remedy}")

    def _call(self, callee: Expression, arguments: Sequence[Expression]) -> Value:
        name = callee.name
        if callee.kind == "name" and not _callable(self.names.get(name)):
            if name in _CONDITIONALS:
                require_arity(name, 3, len(arguments))
                return self._branch(*arguments)
            if name == "grad":
                require_arity(name, 2, len(arguments))
                return self._gradient(*arguments)
            if name in FUNCTIONS:
                return self.call(name, [self(argument) for argument in arguments])
            if name not in self.names and name not in self.terms:
                networks = [key for key, value in self.names.items() if _callable(value)]
                remedy = suggestion(name, (*networks, *FUNCTIONS))
                raise InputError(f"{quoted(name)} is no function and not in [networks]; {remedy}")
        values = tuple(self.numbers(tuple(map(self, arguments))))
        return self._apply(
            self(callee), values, f"network {quoted(name)}" if name else "the network"
        )

    def _apply(self, network: Value, arguments: tuple[Affine, ...], name: str) -> Value:
        if isinstance(network, Choice):
            calls = [partial(self._apply, option, arguments, name) for option in network.options]
            return self._select(network.index, calls)
        if not isinstance(network, Network):
            remedy = "pick one, as in nets[0](x)" if _callable(network) else "write * to multiply"
            raise InputError(f"what is called here is not one network; {remedy}")
        require_arity(name, network.inputs, len(arguments))
        # A network that runs anyway is better shared than guarded.
        shared = (id(network), arguments, TRUE) in self._calls
        switched = self.guarded and network.piecewise_linear and network.depth and not shared
        key = id(network), arguments, self._guard if switched else TRUE
        if key not in self._calls:
            self.weigh(sum(layer.size * layer.inputs for layer in network.layers))
            self._calls[key] = self._outputs(network, arguments, key[2])
        return self._calls[key]

    def _outputs(self, network: Network, arguments: tuple[Affine, ...], guard: Formula) -> Value:
        self.spend(network.outputs)
        if self.sketch and any(form.terms for form in arguments):
            return tuple(Affine.variable(-self.operations + i) for i in range(network.outputs))
        if guard != TRUE:
            self.used_guard = True
            outputs = self.circuit.apply_where(guard, network, arguments)
            self._switched.update((form, guard) for form in outputs)
            return tuple(outputs)
        outputs = self.circuit.apply(network, arguments)
        narrows = network.outputs < network.layers[-1].inputs
        return tuple(map(self.circuit.named, outputs) if narrows else outputs)

    def _under(self, condition: Formula, branch: Callable[[], Value]) -> Value:
        outer, self._guard = self._guard, join(And, (self._guard, condition))
        with self._only_where(condition):
            value = branch()
        self._guard = outer
        return value

    def _branch(self, test: Expression, then: Expression, otherwise: Expression) -> Value:
        tested = self(test)
        if isinstance(tested, tuple) and len(tested) > 1:
            return self.each(self._choose_entry, tested, self(then), self(otherwise))
        condition = self.condition(tested)
        a = self._under(condition, partial(self, then))
        b = self._under(condition.negated(), partial(self, otherwise))
        if _callable(a) and _callable(b):
            return Choice(self.number(condition), (b, a))
        self.spend(30)
        return self.each(partial(self.circuit.choose, condition), a, b)

    def _choose_entry(self, test: Affine, then: Affine, otherwise: Affine) -> Affine:
        return self.circuit.choose(self.condition(test), then, otherwise)

    def _index(self, listed: Expression, position: Expression) -> Value:
        index = self.number(self(position))
        if index.terms and listed.kind == "list":
            return self._select(index, [partial(self, part) for part in listed.parts])
        entries = _entries(self(listed))
        if index.terms:
            return self._select(
                index, [partial(entries.__getitem__, k) for k in range(len(entries))]
            )
        k = self.whole(index, "an index")
        if not -len(entries) <= k < len(entries):
            cause = f"index {quoted(index.constant)} is outside {len(entries)} values"
            raise InputError(f"{cause}; count from 0 to {len(entries) - 1}")
        return entries[k]

    def _slice(self, listed: Value, *ends: Value) -> Value:
        start, *stop = (self.whole(end, "the end of a slice") for end in ends)
        entries = _entries(listed)
        if not (part := entries[start : stop[0] if stop else None]):
            raise InputError(f"the slice takes none of the {len(entries)} values; widen it")
        return part

    def _select(self, index: Affine, branches: Sequence[Callable[[], Value]]) -> Value:
        self.spend(50 * len(branches))
        levels = self.circuit.levels(index) or frozenset()
        self.clamped |= any(v.denominator != 1 or not 0 <= v < len(branches) for v in levels)
        edges = [self.circuit.compare(k + HALF - index, False) for k in range(len(branches) - 1)]
        cases = [join(And, (a, b.negated())) for a, b in pairwise([TRUE, *edges, FALSE])]
        options = tuple(map(self._under, cases, branches))
        if all(map(_callable, options)):
            return Choice(index, options)
        guards = [join(And, (self._guard, case)) for case in cases]

        def entry(*forms: Affine) -> Affine:
            if self._switched and self._switched.issuperset(zip(forms, guards, strict=True)):
                return self.circuit.named(total(forms))
            return self.circuit.select(index, forms)

        return self.each(entry, *options)


def _signed_sum(signs: Sequence[str], *forms: Affine) -> Affine:
    return total(form if sign == "+" else -form for sign, form in zip(signs, forms, strict=True))


def _entries(value: Value) -> tuple[Value, ...]:
    if not isinstance(value, tuple):
        remedy = "call the network first" if _callable(value) else "remove the index"
        raise InputError(f"what is indexed here is not a vector; {remedy}")
    return value


def _callable(value: Value | None) -> bool:
    return isinstance(value[0] if isinstance(value, tuple) else value, Network | Choice)


def _size(formula: Formula) -> int:
    return 1 + sum(map(_size, formula.parts)) if isinstance(formula, And | Or) else 1


def _rank(value: Value) -> int:
    return 1 + max(map(_rank, value)) if isinstance(value, tuple) else 0
