"""Writes the macro-steps of a long orbit into a proof, as leaps."""

from functools import cache

from narrownet.model.affine import Affine
from narrownet.model.facts import Facts
from narrownet.model.network import Network
from narrownet.model.numbers import Rational
from narrownet.model.proof import written_box
from narrownet.model.query import Polytope, box_constraints
from narrownet.orbit.iterate import Leap, Stepper
from narrownet.verifier.enumeration.derivation import Branch, Derivation


class Jumps:
    """Declares each leap once, and moves branches along them."""

    def __init__(self, network: Network, targets: tuple[Polytope, ...], out: Derivation) -> None:
        self.network, self.targets, self.out = network, targets, out
        self.stepper = cache(lambda watch: Stepper(network, targets if watch else (), record=True))
        self.declared: dict[Leap, tuple[int, list[Affine]]] = {}

    def take(self, branch: Branch, steps: int, watched: bool) -> int:
        """Move a bounded branch up to `steps` steps on, short of the targets if `watched`."""
        generators = branch.state(self.network.inputs).generators
        points = [tuple(Rational(v, g[0]) for v in g[1:]) for g in generators]
        orbit = self.stepper(watched).advance(points, steps, self.out.budget)
        taken = 0
        for leap in orbit.leaps:
            if watched and taken:
                # Each jump arrives at a step, and so owes the targets anew.
                self.out.settle(branch, self.targets)
            number, image = self._declare(leap)
            self.out.show(branch, [c.substitute(branch.values) for c in box_constraints(leap.box)])
            self.out.write("jump", number)
            branch.values = [form.substitute(branch.values) for form in image]
            taken += leap.steps
        return taken

    def _declare(self, top: Leap) -> tuple[int, list[Affine]]:
        # Leaps nest thousands deep, so this keeps its own stack.
        stack = [top]
        while stack:
            self.out.budget.check()
            missing = [part for part in dict.fromkeys(stack[-1].parts) if part not in self.declared]
            if missing:
                stack += missing
            elif (leap := stack.pop()) not in self.declared:
                parts = [self.declared[part][0] for part in leap.parts]
                self.out.write("leap", written_box(leap.box), parts)
                self.declared[leap] = len(self.declared), self._image(leap)
        return self.declared[top]

    def _image(self, leap: Leap) -> list[Affine]:
        facts, values = Facts(0).extend(leap.box)
        for layer in () if leap.parts else self.network.layers:
            _, values = facts.through(layer, [row.substitute(values) for row in layer.rows])
        for part in leap.parts:
            values = [form.substitute(values) for form in self.declared[part][1]]
        return values
