"""δ-robust verification (Definition 9).

`sat`: a start's orbit provably comes closer than 2δ to the target. `unsat`: none comes within δ.
An engine is asked about polytopes that hold all points within 3δ/2 of the target. Their corners
reach further, so a witness that is too far away becomes a cut, and the engine is asked again.
"""

from dataclasses import dataclass, replace

from narrownet.api.cube import require_cube
from narrownet.checker.proof import confirm
from narrownet.construct.smooth.rebuild import error_bound, recognise
from narrownet.construct.smooth.source import Source, variables
from narrownet.model.activation import IDENTITY
from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.errors import InputError, warn
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import ZERO, Box, Point, Rational, centre_of, nearest_float, point_box
from narrownet.model.problem import Horizon, Problem
from narrownet.model.query import And, Constraint, Or, Polytope, Query, branches, stated_box
from narrownet.model.verdict import Sat, TimedOut, Unknown, Unsat, Verdict
from narrownet.orbit.enclosed import SHARP, enclosed_orbit, iterate_enclosed
from narrownet.verifier import portfolio
from narrownet.verifier.cube import escape
from narrownet.verifier.distance import root_above, separate, widened

# In units of δ. If an engine stalls because an orbit just touches one, the next is tried.
_RADII = (Rational(3, 2), Rational(5, 4))
# A cut is made only if it gains this much, which bounds the number of cuts.
_GAIN = Rational(17, 16)


def decide_delta(
    query: Query,
    network: Network,
    horizon: Horizon,
    delta: Rational,
    source: Network | None,
    budget: Budget,
) -> Verdict:
    """Decide whether an orbit of `network` comes near the target, in Euclidean distance.

    With a `source`, the engine works on that ReLU block, once `network` is shown to follow it.
    """
    if delta <= 0:
        raise InputError("give a distance above 0", "delta")
    problem = Problem.of(network, query, horizon)
    try:
        if source is not None:
            error = _tracking_error(network, source, problem, budget)
            slack = root_above(error * error * query.outputs)
            search = _Search(query, network, source, slack, horizon, delta, budget)
            return search.decide()
        search = _Search(query, network, network, ZERO, horizon, delta, budget)
        starts = _single_starts(problem, query.inputs)
        if starts is not None and not network.piecewise_linear and horizon.last is not None:
            return search.follow(starts, horizon.last)
        if "smooth" in network.notes and not network.piecewise_linear:
            warn("plain enclosures rarely decide a network that `smooth` made; give its source")
        return search.decide()
    except OutOfTime:
        return TimedOut()


def _tracking_error(
    network: Network, original: Network, problem: Problem, budget: Budget
) -> Rational:
    """Return a bound on how far `network` strays from its source, from the weights alone."""
    source = Source.of(original)
    found = recognise(source, network, budget)
    if found is None:
        raise InputError("`smooth` does not make this network from that source", "source")
    error = error_bound(source, *found, problem.horizon.last)
    if error is None:
        cause = f"the network is not known to follow its source {problem.horizon}"
        raise InputError(f"{cause}; ask about fewer steps, or run `smooth` for more", "source")
    require_cube(original, budget)
    size = problem.states
    identity = Network((Layer(variables(size), size, IDENTITY),))
    if escape(identity, [case.init for case in problem.cases], budget).status != "unsat":
        budget.check()
        cause = "the network follows its source only from the unit cube"
        raise InputError(f"{cause}; keep every X between 0 and 1", "source")
    return error


def _single_starts(problem: Problem, inputs: int) -> list[Point] | None:
    """Return the starts, if each case has just one."""
    boxes = [stated_box(case.init, inputs) for case in problem.cases]
    if any(box is None or any(low < high for low, high in box) for box in boxes):
        return None
    return list({tuple(low for low, _ in box): None for box in boxes if box})


@dataclass(frozen=True)
class _Search:
    """The engines see `model`, whose states are within `slack` of those of `network`."""

    query: Query
    network: Network
    model: Network
    slack: Rational
    horizon: Horizon
    delta: Rational
    budget: Budget

    def decide(self) -> Verdict:
        """Ask the engines, and cut the corners that they find."""
        for radius in dict.fromkeys(max(r * self.delta, self.delta + self.slack) for r in _RADII):
            verdict = self._refine(radius)
            if verdict.status != "unknown":
                break
        return verdict

    def follow(self, starts: list[Point], last: int) -> Verdict:
        """Decide by running the network itself from each start."""
        targets = branches(self.query.formula)
        width = min(SHARP, self.delta * SHARP)
        orbits = [enclosed_orbit(self.network, start, self.budget, width) for start in starts]
        boxes = [point_box(start) for start in starts]
        for step in range(last + 1):
            if step:
                boxes = [next(orbit, ()) for orbit in orbits]
            self.budget.monitor.update(f"step {step:,}", step / max(last, 1))
            if not all(boxes) or self.budget.spent:
                return TimedOut(safe_steps=step)
            for start, box in zip(starts, boxes, strict=True) if step in self.horizon else ():
                state, blur = _middle(box)
                squares = [separate(target, start, state)[0] for target in targets]
                if any(self._near(square, blur) for square in squares):
                    return Sat(start, step, state)
                if not all(s is None or s > (self.delta + blur) ** 2 for s in squares):
                    return Unknown(safe_steps=step, reason="the state is too large")
        return Unsat()

    def _refine(self, radius: Rational) -> Verdict:
        n, m = self.query.inputs, self.query.outputs
        targets = branches(self.query.formula)
        around = {target: [widened(c, n, radius) for c in target] for target in targets}
        while around:
            formula = Or(tuple(And(tuple(constraints)) for constraints in around.values()))
            problem = Problem.of(self.model, Query(n, m, formula), self.horizon)
            verdict = portfolio.decide(problem, self.budget, confirm=confirm)
            if not isinstance(verdict, Sat):
                return verdict
            start, reached = verdict.witness[:n], verdict.reached[:m]
            met = [t for t, cs in around.items() if And(tuple(cs)).holds((*start, *reached))]
            cuts = {target: separate(target, start, reached) for target in met}
            far = (radius * _GAIN) ** 2
            useful = {t: cut for t, (square, cut) in cuts.items() if square is None or square > far}
            hopeful = any(self._near(square, -self.slack) for square, _ in cuts.values())
            if hopeful and (state := self._replay(met, start, verdict.step, reached)):
                return replace(verdict, witness=start, reached=state)
            if not useful:
                return Unknown(reason=self._too_coarse())
            for target, cut in useful.items():
                _tighten(around, target, widened(cut, n, radius))
        return Unsat()

    def _replay(
        self, targets: list[Polytope], start: Point, step: int, reached: Point
    ) -> Point | None:
        """Return the state of the network itself, if that is provably near a target."""
        if self.model.piecewise_linear:
            state, blur = reached, self.slack
            if any(self._near(separate(t, start, state)[0], blur) for t in targets):
                return state
        width = min(SHARP, self.delta * SHARP)
        box, done = iterate_enclosed(self.network, start, step, self.budget, width)
        if done < step:
            raise OutOfTime
        state, blur = _middle(box)
        near = any(self._near(separate(target, start, state)[0], blur) for target in targets)
        return state if near else None

    def _near(self, square: Rational | None, blur: Rational) -> bool:
        """Whether a distance with this square, plus `blur`, is below 2δ."""
        room = 2 * self.delta - blur
        return square is not None and room > 0 and square < room * room

    def _too_coarse(self) -> str:
        return (
            f"the network may be {nearest_float(self.slack):.3g} from its source, which is too far "
            "for this delta; run `smooth` with a smaller one"
        )


def _tighten(around: dict[Polytope, list[Constraint]], target: Polytope, cut: Constraint) -> None:
    if cut.form.terms:
        around[target].append(cut)
    else:
        del around[target]


def _middle(box: Box) -> tuple[Point, Rational]:
    """Return the middle of a box, and a bound on the distance from it to the rest."""
    square = sum((((high - low) / 2) ** 2 for low, high in box), ZERO)
    return centre_of(box), root_above(square)
