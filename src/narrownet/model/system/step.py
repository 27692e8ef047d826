"""One step of a system as a circuit: the defines, then the equations or their integration."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.numbers import ZERO, Rational
from narrownet.model.query import Formula
from narrownet.model.system.circuit import HALF, MAX_LEVELS, Circuit, constant, total
from narrownet.model.system.definition import (
    CLOCK,
    PHASE,
    Definition,
    Expression,
    Solver,
    Variable,
    term_place,
)
from narrownet.model.system.evaluation import BUILT_IN, MAX_STEP_OPERATIONS, Evaluator, PlacedError
from narrownet.model.system.values import Value

_MAX_MODE_ROUNDS = 16
_MODE_OPERATIONS = 100_000


class Step:
    """The circuit of one step. Its inputs are the state, the disturbances and `held` more."""

    def __init__(
        self, system: Definition, guarded: bool = False, sketch: bool = False, held: int = 0
    ) -> None:
        self.system = system
        self.circuit = Circuit(len(system.start) + len(system.disturbances) + held)
        self.evaluate = Evaluator(self.circuit, guarded, sketch)
        self.clamped: str | None = None
        for i, levels in system.modes.items():
            self.circuit.note(self.circuit.inputs[i], levels)
        if CLOCK in system.next and not system.continuous:
            coordinates = [name for variable in system.state for name in variable.names]
            self.circuit.counters.add(coordinates.index(CLOCK))
        self.evaluate.terms = system.terms
        self.evaluate.names.update(system.networks)
        self._bind(system.state + system.inputs, self.circuit.inputs)

    def following(self) -> list[Affine]:
        """Return the state after the step. Call it last: it leaves the names at a later stage."""
        system, start, forms = self.system, self.circuit.inputs, self.discrete()
        if system.solver and system.flow:
            flowing = [variable for variable in system.state if variable.name in system.flow]
            places = [i for i in range(len(system.start)) if i not in forms]
            ends = self._integrate(system.solver, flowing, [start[i] for i in places])
            forms.update(zip(places, ends, strict=True))
        return [forms[i] for i in range(len(forms))]

    def discrete(self) -> dict[int, Affine]:
        """Work out the defines, and return the values of [next] by their coordinates' positions."""
        self._define()
        return self._equations("next", self.system.next)

    def rates(self) -> dict[int, Affine]:
        """Return the values of [flow] at the names as they stand, by position."""
        self.evaluate.held = self.system.defines
        return self._equations("flow", self.system.flow)

    def unsafe(self, expression: Expression, key: str = "property.unsafe") -> Formula:
        """Return the condition on the state before the step, and on the step's inputs."""
        self.evaluate.plain = True
        self._define_for(expression)
        return self.condition(expression, key)

    def condition(self, expression: Expression, key: str) -> Formula:
        """Return a condition on the names as they stand."""
        self.evaluate.plain = True
        with self._at(key):
            condition = self.evaluate.condition(self.evaluate(expression))
        self.evaluate.plain = False
        return condition

    def scalar(self, expression: Expression, key: str) -> Affine:
        """Return the one number that an expression gives, before the step."""
        self._define_for(expression)
        with self._at(key):
            return self.evaluate.number(self.evaluate(expression))

    def term(self, name: str) -> list[Affine]:
        """Return the entries of a term, before the step."""
        self._define_for(self.system.terms[name])
        return self.entries(name)

    def entries(self, name: str) -> list[Affine]:
        """Return the entries of a term at the names as they stand."""
        value = self.value(name)
        with self._at(term_place(name)):
            return self.evaluate.numbers(value)

    def value(self, term: str) -> Value:
        """Return the value of a term at the names as they stand."""
        with self._at(term_place(term)):
            return self.evaluate(Expression("name", name=term))

    def _define_for(self, expression: Expression) -> None:
        if not self.system.read_by(expression).isdisjoint(self.system.defines):
            self._define()

    @contextlib.contextmanager
    def _at(self, key: str) -> Iterator[None]:
        try:
            with self.evaluate.at(key):
                yield
        except PlacedError as error:
            raise InputError(str(error), self.system.origin) from error
        except InputError as error:
            raise InputError(str(error), self.system.place(key)) from error
        except RecursionError as error:
            cause = "the choices nest too deeply; use one list and an index"
            raise InputError(cause, self.system.place(key)) from error
        if self.evaluate.clamped:
            self.clamped = self.clamped or key

    def _bind(
        self, variables: Sequence[Variable], forms: Sequence[Affine], phase: Rational = ZERO
    ) -> None:
        self.evaluate.known.clear()
        self.evaluate.names[PHASE] = constant(phase)
        rest = iter(forms)
        for variable in variables:
            values = tuple(next(rest) for _ in variable.box)
            self.evaluate.variables[variable.name] = values
            self.evaluate.names[variable.name] = values if variable.vector else values[0]

    def _define(self) -> None:
        # On a second pass too, a define sees only those above it: a later one may be called pi.
        self.evaluate.known.clear()
        for name in self.system.defines:
            self.evaluate.names.pop(name, None)
        for name, expression in self.system.defines.items():
            with self._at(f"define.{name}"):
                self.evaluate.names[name] = self.evaluate.compact(self.evaluate(expression))
            if name in BUILT_IN:
                self.evaluate.known.clear()  # Terms may have read its usual meaning.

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

        # A gradient is taken in variables, which must not also be those that the defines have read.
        apart = bool(self.system.differentiated)

        def slope(point: Sequence[Affine], substeps: Rational | int) -> list[Affine]:
            forms = list(map(self.circuit.fresh, point)) if apart else point
            self._bind(variables, forms, Rational(substeps) / solver.substeps)
            return list(self.rates().values())

        for substep in range(solver.substeps):
            operations, weights = self.evaluate.operations, self.evaluate.weights
            if substep:
                x = [self.circuit.named(form) for form in x]
            k = slope(x, substep)
            if solver.method == "rk4":
                k2 = slope([a + b * (h / 2) for a, b in zip(x, k, strict=True)], substep + HALF)
                k3 = slope([a + b * (h / 2) for a, b in zip(x, k2, strict=True)], substep + HALF)
                k4 = slope([a + b * h for a, b in zip(x, k3, strict=True)], substep + 1)
                k = [
                    total((a, b * 2, c * 2, d)) / 6
                    for a, b, c, d in zip(k, k2, k3, k4, strict=True)
                ]
            x = [a + b * h for a, b in zip(x, k, strict=True)]
            if self.evaluate.sketch:
                # One substep shows every mistake, and what the rest would cost.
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
    evaluated on the way, so any mistake in one is raised.
    """
    # A product with a mode is made of gates, which have lost the derivative in it.
    never = {*system.flow, *system.differentiated, CLOCK}
    owners = [variable.name for variable in system.state for _ in variable.box]
    modes = {
        i: frozenset([low])
        for i, (low, high) in enumerate(system.start)
        if low == high and owners[i] not in never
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
