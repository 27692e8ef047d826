"""Lowers a system to a problem, and maps the engines' answers back to the user's terms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from narrownet.model.activation import IDENTITY
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError, warn
from narrownet.model.memory import collector_paused
from narrownet.model.network import GraphNetwork, Layer, Network
from narrownet.model.numbers import (
    ZERO,
    Point,
    as_decimal_or_ratio,
    centre_of,
)
from narrownet.model.problem import Case, Horizon, Problem, Region
from narrownet.model.query import Polytope, box_constraints
from narrownet.model.system.circuit import SHORT_BITS, Circuit, bits, constant
from narrownet.model.system.definition import PHASE, WATCHED, Definition, Expression
from narrownet.model.system.monitors import with_goal
from narrownet.model.system.step import Step, with_modes
from narrownet.model.system.targets import observe, region_of, targets_of
from narrownet.model.system.trace import Trace, follow
from narrownet.model.system.values import PI
from narrownet.model.verdict import AtStep, Ranges, Sat, TimedOut, Unknown, Verdict

MAX_TRACE_STEPS = 10_000


@dataclass(frozen=True)
class Lowered:
    """A system as a problem. `horizon`, `names` and `input_names` are in the user's terms.

    Where the unsafe set is not linear in the state, the problem's state goes on after the user's
    with the values that it reads. Those are a step late, and so is the problem's horizon: `delay`.
    Terms that are watched come last in the same way, as the coordinates named in `watched`.
    """

    problem: Problem
    horizon: Horizon
    names: tuple[str, ...]
    input_names: tuple[str, ...]
    description: str
    delay: int
    watched: tuple[str, ...]
    has_horizon: bool
    feed_forward: bool = False

    def shown(self, ranges: Ranges) -> Ranges:
        """Return an engine's ranges for the user's coordinates, or else for the watched terms."""
        part = slice(-len(self.watched), None) if self.watched else slice(len(self.names))
        inner, outer = (box and box[part] for box in (ranges.inner, ranges.outer))
        tube = tuple(box[part] for box in ranges.tube[self.delay :])
        return replace(
            ranges, inner=inner, outer=outer, tube=tube, reason=self._in_steps(ranges.reason)
        )

    def _in_steps(self, reason: str) -> str:
        """Return a reason with the problem's steps counted as the user's."""
        if isinstance(reason, AtStep):
            return reason.wording.format(max(reason.step - self.delay, 0))
        return reason

    def explain(self, verdict: Verdict) -> tuple[Verdict, Trace | None]:
        """Return an engine's verdict in the user's terms and, after `sat`, the whole trace.

        There is an input for each step taken, and one more if the unsafe set was observed, since it
        may read the last step's. A trace without inputs stops at `MAX_TRACE_STEPS`.
        """
        if isinstance(verdict, Unknown | TimedOut):
            verdict = replace(
                verdict,
                reason=self._in_steps(verdict.reason),
                safe_steps=max(verdict.safe_steps - self.delay, 0),
            )
        if not isinstance(verdict, Sat):
            return verdict, None
        size, step = len(self.names), verdict.step - self.delay
        inputs = verdict.disturbances or ((),) * min(step, MAX_TRACE_STEPS)
        states, error = follow(self.problem.network, verdict.witness, inputs[:step])
        trace = Trace(tuple(state[:size] for state in states), verdict.disturbances, error)
        late = trace.states[step] if step < len(states) else ()
        reached = late if self.delay else verdict.reached[:size]
        return replace(verdict, witness=trace.states[0], step=step, reached=reached), trace


@collector_paused()
def lower(system: Definition, horizon: Horizon, with_property: bool = True) -> Lowered:
    """Return the problem that a system poses. Without its property, there are no targets.

    In place of the property, the problem may observe the terms that the system watches.
    """
    check_property(system, with_property)
    goal = with_property and system.reach is not None
    if goal:
        system = with_modes(with_goal(system, horizon))
    states = len(system.start)
    for guarded in (True, False):
        step = Step(system, guarded)
        entries = {name.removeprefix(WATCHED): step.term(name) for name in system.watched}
        observed = [form for forms in entries.values() for form in forms]
        targets: list[Polytope] = []
        if with_property and system.unsafe:
            observed, targets = targets_of(step.circuit, step.unsafe(system.unsafe), states)
            if not observed and _may_be_undefined(step, system.unsafe):
                # Only a further step shows that the condition has a value at the last state.
                observed, targets = observe(targets, states, late=True)
                observed = observed or [Affine()]
        network = _network(step.circuit, step.following() + observed, states)
        # Guards spare enumeration its splits, but loosen the bounds of a non-linear system.
        if network.piecewise_linear or not step.evaluate.used_guard:
            break
    if with_property and not targets and not goal:
        warn(f"{system.place('property.unsafe')}: the unsafe set is empty, so nothing can reach it")
    if step.clamped:
        place = system.place(step.clamped)
        warn(
            f"{place}: an index may miss its list, which counts from 0; the nearest entry is taken"
        )

    delay = int(bool(observed))
    box = box_constraints(system.start + ((ZERO, ZERO),) * len(observed))
    region = initial_region(system)
    linear = region is not None and not region.graph.nodes and not len(region.graph.outputs)
    parts = region.polytopes if region and linear else ((),)
    problem = Problem(
        network,
        tuple(Case(box + part, tuple(targets)) for part in parts),
        Horizon(horizon.first + delay, None if horizon.last is None else horizon.last + delay),
        system.disturbances,
        None if linear else region,
    )
    shown = watched_names(entries)
    description = describe(system, step.evaluate.used_pi)
    return Lowered(
        problem,
        horizon,
        system.names,
        system.input_names,
        description,
        delay,
        shown,
        system.horizon is not None,
    )


def _may_be_undefined(step: Step, unsafe: Expression) -> bool:
    """Whether the unsafe set, which `step` has just worked out, applies a partial function."""

    def applies_one(circuit: Circuit) -> bool:
        return any(activation.undefined for activation, _ in circuit.neurons.values())

    if not applies_one(step.circuit):
        return False
    alone = Step(step.system.for_reading(unsafe))
    alone.unsafe(unsafe)
    return applies_one(alone.circuit)


def check_property(system: Definition, needed: bool) -> None:
    """Refuse a system that needs a property and has none, and warn of what is likely a mistake."""
    if needed and system.unsafe is None and system.reach is None:
        cause = 'there is nothing to verify; add one, such as unsafe = "x > 1", or use bound'
        raise InputError(cause, system.place("property.unsafe"))
    for variable in system.state:
        if any(low > high for low, high in variable.box):
            place = system.place(f"state.{variable.name}")
            warn(f"{place}: the initial set is empty, since a low end is above its high end")
    if system.solver and (system.solver.method, system.solver.substeps) == ("euler", 1):
        return  # The flow is read at the start of the period alone.
    conditions = filter(None, (system.unsafe, system.reach)) if system.continuous else ()
    used = system.read_by(*system.flow.values(), *conditions)
    for name in (name for name in system.defines if name in used):
        read = system.read_by(system.defines[name], through_defines=True)
        if read & {*system.flow, PHASE} and read.isdisjoint(system.networks):
            warn(
                f"{system.place(f'define.{name}')}: a define is frozen at the start of each "
                "period, like a controller's output; to follow the state, move it to [terms]"
            )


def initial_region(system: Definition) -> Region | None:
    """Return the set of the user's coordinates that `initially` describes, if it is given."""
    if system.initially is None:
        return None
    key, read = "property.initially", system.read_by(system.initially, through_defines=True)
    if not read.isdisjoint({PHASE, *(variable.name for variable in system.inputs)}):
        raise InputError("it describes starts; leave out inputs and the time", system.place(key))
    step = Step(system.for_reading(system.initially))
    region = region_of(step.circuit, step.unsafe(system.initially, key), len(system.names))
    if not region.polytopes:
        warn(f"{system.place(key)}: no point satisfies it, so there is no start")
    return region


def _network(circuit: Circuit, outputs: Sequence[Affine], states: int) -> Network:
    """Return the step. The outputs beyond `states` are further state, which it does not read."""
    ignored = [None] * (len(outputs) - states)
    inputs = [*range(states), *ignored, *range(states, len(circuit.inputs))]
    chain = partial(_layers, circuit, outputs, states)
    return GraphNetwork(circuit.graph(outputs, inputs), chain)


def _layers(circuit: Circuit, outputs: Sequence[Affine], states: int) -> tuple[Layer, ...]:
    """Return the step as the chain that version 1 proofs are about."""
    network, added = circuit.network(outputs), len(outputs) - states
    moved = [Affine.variable(i + added * (i >= states)) for i in range(network.inputs)]
    return _folded(_reading(network, moved, network.inputs + added)).layers


def watched_names(entries: Mapping[str, Sequence[Affine]]) -> tuple[str, ...]:
    """Return a name for each entry of some expressions."""
    return tuple(
        name if len(forms) == 1 else f"{name}[{i}]" if name.isidentifier() else f"({name})[{i}]"
        for name, forms in entries.items()
        for i in range(len(forms))
    )


def started_at(system: Definition, point: Point | None) -> Definition:
    """Return the system with one start: `point`, or else the centre of the initial box."""
    start = centre_of(system.start)
    if point is not None:
        if len(point) != len(system.names):
            raise InputError(f"the point has {len(point)} coordinates, not {len(system.names)}")
        start = point + start[len(point) :]
    # Modes are found from the start, so a start outside the box needs a lowering of its own.
    rest = iter(start)
    state = [replace(v, box=tuple((x, x) for x in islice(rest, len(v.box)))) for v in system.state]
    return with_modes(replace(system, state=tuple(state), initially=None))


def undisturbed(system: Definition, point: Point | None) -> tuple[Network, Point, Lowered]:
    """Return the step with every input at the centre of its range, as a block, and its start.

    The start is `point`, or else the centre of the initial box.
    """
    started = started_at(system, point)
    start = centre_of(started.start)
    lowered = lower(started, system.horizon or Horizon(1, 1), with_property=False)
    inputs = [
        *map(Affine.variable, range(len(start))),
        *map(constant, centre_of(system.disturbances)),
    ]
    return _reading(lowered.problem.network, inputs, len(start)), start, lowered


def _reading(network: Network, forms: Sequence[Affine], inputs: int) -> Network:
    """Return the network that reads `forms` of that many new inputs."""
    if len(forms) == inputs:
        return network
    first = network.layers[0]
    rows = [row.substitute(forms) for row in first.rows]
    return Network((Layer(rows, inputs, first.activation, first.carry), *network.layers[1:]))


def _folded(network: Network) -> Network:
    """Merge each affine layer into the next, where the rows stay sparse and short."""
    layers: list[Layer] = []
    for layer in network.layers:
        while layers and layers[-1].activation == IDENTITY and _folds(layers[-1].rows, layer.rows):
            before = layers.pop()
            rows = [row.substitute(before.rows) for row in layer.rows]
            layer = Layer(rows, before.inputs, layer.activation, layer.carry)
        layers.append(layer)
    return Network(tuple(layers))


def _folds(before: Sequence[Affine], after: Sequence[Affine]) -> bool:
    supports = [{i for i, _ in row.terms} for row in before]
    merged = sum(len(set().union(*(supports[i] for i, _ in row.terms))) for row in after)
    if merged > 1.25 * sum(len(row.terms) for row in (*before, *after)):
        return False
    return max(map(bits, before), default=0) + max(map(bits, after)) <= SHORT_BITS


def describe(system: Definition, used_pi: bool) -> str:
    """Return what a verdict on the system is about."""
    text = "the discrete-time system of [next], checked at each step"
    if system.continuous:
        text = f"the true flow at all times, with period {as_decimal_or_ratio(system.period)}"
    elif system.flow and (solver := system.solver):
        method = "RK4" if solver.method == "rk4" else "forward Euler"
        text = (
            f"the discrete system that {method} makes of [flow], with period "
            f"{as_decimal_or_ratio(solver.period)} and {solver.substeps} substep"
            f"{'s' * (solver.substeps != 1)}, checked at multiples of the period only"
        )
    return text + f"; pi stands for {as_decimal_or_ratio(PI)}" * used_pi
