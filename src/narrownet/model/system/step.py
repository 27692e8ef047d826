"""One step of a system as a circuit: the defines, then the equations or their integration."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.query import And, Formula, Or
from narrownet.model.system.circuit import HALF, MAX_LEVELS, Circuit, total
from narrownet.model.system.definition import Definition, Expression, Solver, Variable
from narrownet.model.system.evaluation import MAX_STEP_OPERATIONS, Evaluator
from narrownet.model.system.values import Value

_MAX_MODE_ROUNDS = 16
_MODE_OPERATIONS = 100_000
_LONG_FORM = 12
_LONG_CONDITION = 64


class Step:
    """The circuit of one step. Its inputs are the state and then the disturbances."""

    def __init__(self, system: Definition, guarded: bool = False, sketch: bool = False) -> None:
        self.system = system
        self.circuit = Circuit(len(system.start) + len(system.disturbances))
        self.evaluate = Evaluator(self.circuit, guarded, sketch)
        self.clamped: str | None = None
        for i, levels in system.modes.items():
            self.circuit.note(self.circuit.inputs[i], levels)
        self.evaluate.names.update(system.networks)
        self._bind(system.state + system.inputs, self.circuit.inputs)

    def following(self) -> list[Affine]:
        """Return the state after the step. Call it last: it leaves the names at a later stage."""
        self._define()
        system, start = self.system, list(self.circuit.inputs)
        forms = self._equations("next", system.next)
        if system.solver:
            flowing = [variable for variable in system.state if variable.name in system.flow]
            places = [i for i in range(len(system.start)) if i not in forms]
            ends = self._integrate(system.solver, flowing, [start[i] for i in places])
            forms.update(zip(places, ends, strict=True))
        return [forms[i] for i in range(len(forms))]

    def unsafe(self, expression: Expression) -> Formula:
        """Return the condition on the state before the step, and on the step's inputs."""
        self.evaluate.plain = True
        if expression.mentions(self.system.defines):
            self._define()
        with self._at("property.unsafe"):
            condition = self.evaluate.condition(self.evaluate(expression))
        self.evaluate.plain = False
        return condition

    @contextlib.contextmanager
    def _at(self, key: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(str(error), self.system.place(key)) from error
        except RecursionError as error:
            cause = "the choices nest too deeply; use one list and an index"
            raise InputError(cause, self.system.place(key)) from error
        if self.evaluate.clamped:
            self.clamped = self.clamped or key

    def _bind(self, variables: Sequence[Variable], forms: Sequence[Affine]) -> None:
        rest = iter(forms)
        for variable in variables:
            values = tuple(next(rest) for _ in variable.box)
            self.evaluate.names[variable.name] = values if variable.vector else values[0]

    def _define(self) -> None:
        # On a second pass too, a define sees only those above it: a later one may be called pi.
        for name in self.system.defines:
            self.evaluate.names.pop(name, None)
        for name, expression in self.system.defines.items():
            with self._at(f"define.{name}"):
                self.evaluate.names[name] = self._compact(self.evaluate(expression))

    def _compact(self, value: Value) -> Value:
        """Return a long value in a short form, since a define may be used many times."""
        self.evaluate.spend(1)
        if isinstance(value, tuple):
            return tuple(map(self._compact, value))
        if isinstance(value, Affine) and len(value.terms) > _LONG_FORM:
            made = value.terms[-1][0] >= len(self.circuit.inputs)
            return self.circuit.named(value) if made else value
        if isinstance(value, And | Or) and _size(value) > _LONG_CONDITION:
            return self.circuit.compare(HALF - self.circuit.indicator(value), False)
        return value

    def _equations(self, table: str, equations: Mapping[str, Expression]) -> dict[int, Affine]:
        """Return the value of each equation of a table, by the position of its coordinate."""
        forms: dict[int, Affine] = {}
        position = 0
        for variable in self.system.state:
            if variable.name in equations:
                with self._at(f"{table}.{variable.name}"):
                    values = self.evaluate.numbers(self.evaluate(equations[variable.name]))
                    if len(values) != len(variable.box):
                        raise InputError(
                            f"this gives {len(values)} value{'s' * (len(values) != 1)}, but "
                            f"{variable.name} has {len(variable.box)}; index it, as in [0], or "
                            "list one for each"
                        )
                forms.update(enumerate(values, position))
            position += len(variable.box)
        return forms

    def _integrate(
        self, solver: Solver, variables: Sequence[Variable], x: list[Affine]
    ) -> list[Affine]:
        h = solver.period / solver.substeps

        def slope(point: Sequence[Affine]) -> list[Affine]:
            self._bind(variables, point)
            return list(self._equations("flow", self.system.flow).values())

        for substep in range(solver.substeps):
            operations, weights = self.evaluate.operations, self.evaluate.weights
            if substep:
                x = [self.circuit.named(form) for form in x]
            k = slope(x)
            if solver.method == "rk4":
                k2 = slope([a + b * (h / 2) for a, b in zip(x, k, strict=True)])
                k3 = slope([a + b * (h / 2) for a, b in zip(x, k2, strict=True)])
                k4 = slope([a + b * h for a, b in zip(x, k3, strict=True)])
                k = [
                    total((a, b * 2, c * 2, d)) / 6
                    for a, b, c, d in zip(k, k2, k3, k4, strict=True)
                ]
            x = [a + b * h for a, b in zip(x, k, strict=True)]
            if self.evaluate.sketch:
                # One substep shows every slip, and what the rest would cost.
                cost = solver.substeps * (self.evaluate.operations - operations)
                if cost > MAX_STEP_OPERATIONS:
                    cause = f"one step takes over {MAX_STEP_OPERATIONS:,} operations; use fewer"
                    raise InputError(cause, self.system.place("solver.substeps"))
                with self._at("solver.substeps"):
                    self.evaluate.weigh((solver.substeps - 1) * (self.evaluate.weights - weights))
                break
        return x


def with_modes(system: Definition) -> Definition:
    """Return the system with the coordinates that provably keep to a few levels for ever.

    The levels hold the start, and a step from within them stays within them. Every equation is
    evaluated on the way, so any slip in one is raised.
    """
    flowing = [variable.name in system.flow for variable in system.state for _ in variable.box]
    modes = {
        i: frozenset([low])
        for i, (low, high) in enumerate(system.start)
        if low == high and not flowing[i]
    }
    rounds = operations = 0
    while True:
        step = Step(replace(system, modes=modes), sketch=True)
        following = step.following()
        rounds, operations = rounds + 1, operations + step.evaluate.operations
        grown = {}
        for i, levels in modes.items():
            reached = step.circuit.levels(following[i])
            counts = following[i].terms == step.circuit.inputs[i].terms and following[i].constant
            if reached is not None and not counts:
                patient = rounds < _MAX_MODE_ROUNDS and len(levels | reached) <= MAX_LEVELS
                if patient or reached <= levels:
                    grown[i] = levels | reached
        if grown == modes:
            return step.system
        modes = grown if operations < _MODE_OPERATIONS else {}


def _size(formula: Formula) -> int:
    return 1 + sum(map(_size, formula.parts)) if isinstance(formula, And | Or) else 1
