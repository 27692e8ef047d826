"""When a sublevel set of a Lyapunov function V is a region of attraction.

Let S be the points of a box with V ≤ level. Outside a small inner box, on S the function is above
V(at) and falls, and no run leaves the box. Inside, the terms of lowest degree show the same. Where
they cannot, the inner box is a *hole*: it lies in S, and no step from it leaves S. Every run from S
then stays in S and enters the hole. See Khalil, Nonlinear Systems, 2002, ch. 4.
"""

from collections.abc import Iterator

from narrownet.model.certificates.conditions import (
    Condition,
    Violation,
    change,
    faces,
    inline,
    may_jump,
    outside,
    shell,
)
from narrownet.model.dynamics import Dynamics
from narrownet.model.graph import Graph
from narrownet.model.numbers import Box, Point, Rational
from narrownet.model.query import Constraint
from narrownet.model.system.circuit import Circuit, constant

HOLE_LEAKS = "the sublevel set is too small for the hole"
_NOT_POSITIVE = "the function is not above its value at the equilibrium"
_NOT_FALLING = "the function does not fall fast enough"
_NEARLY_LEAST = "the function comes too close to its value at the equilibrium"
_LEAVES = "the sublevel set, or a step from it, leaves the box"

LEAST_HEIGHT = Rational(1, 2**332)
# With no rate, the function must still fall at this one. Without a margin, a run could creep up to
# a jump or a kink and stay there.
_LEAST_RATE = Rational(1, 2**40)


class Descent:
    """The conditions on one function, provided that the chain rule holds.

    Its `height` is V − V(at). The forms `near` must be negative in the inner box, except at `at`.
    """

    def __init__(self, dynamics: Dynamics, function: Graph, at: Point, rate: Rational) -> None:
        self.dynamics, self.function, self.at = dynamics, function, at
        self.change = change(dynamics, function)
        floor = inline(self.change.circuit, function, list(map(constant, at)))[0]
        self.height = self.change.value - floor
        self.excess = self.change.rise + self.height * (rate or _LEAST_RATE)
        self.near = -self.height, self.change.rise + self.height * rate

    def falls(self, beyond: Rational, box: Box, inner: Box, stays: bool = False) -> Condition:
        """Return that V is above V(at), and falls up to the level `beyond`, outside `inner`.

        If it `stays`, no step from there leaves the box.
        """
        within = Constraint(self.change.value - beyond)
        violations = [(_NOT_POSITIVE, (Constraint(self.height),))]
        if may_jump(self.function):
            # Beside a jump, a positive height may tend to 0, and runs may follow it there.
            violations.append((_NEARLY_LEAST, (Constraint(self.height - LEAST_HEIGHT),)))
        rises: Violation = _NOT_FALLING, (within, Constraint(-self.excess, strict=True))
        leaves = [(_LEAVES, (within, way)) for way in outside(self.change.motion, box)] * stays
        boxes = [part + self.dynamics.disturbances for part in shell(inner, box)]
        return Condition(self.change.circuit, boxes, [*violations, rises, *leaves])

    def conditions(
        self, level: Rational, beyond: Rational, box: Box, inner: Box, hole: bool
    ) -> Iterator[Condition]:
        """Yield all but those on `near`. `inner` must lie in the interior of the box.

        `beyond` must be above the level, since the chain rule at a kink rests on the pieces beside.
        """
        dynamics, noise = self.dynamics, self.dynamics.disturbances
        # This circuit has no gradient, which may be undefined at the equilibrium.
        circuit = Circuit(dynamics.graph.inputs)
        (value,) = inline(circuit, self.function, circuit.inputs[: len(box)])
        motion = inline(circuit, dynamics.graph, circuit.inputs)
        within = Constraint(value - beyond)
        near: list[Violation] = [(HOLE_LEAKS, (Constraint(level - value),))] * hole
        if dynamics.continuous:
            yield Condition(circuit, [face + noise for face in faces(box)], [(_LEAVES, (within,))])
        else:
            near += [(_LEAVES, (within, way)) for way in outside(motion, box)]
            (following,) = inline(circuit, self.function, motion)
            near += [(HOLE_LEAKS, (Constraint(level - following),))] * hole
        yield Condition(circuit, [inner + noise], near)
        yield self.falls(beyond, box, inner, stays=not dynamics.continuous)
