"""Running a machine, a network, a system or a field."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, cast

from narrownet.api.report import reported
from narrownet.construct.encoding import FLAG_MARGIN, Encoding
from narrownet.formats.files import PathLike, kind
from narrownet.machines.machine import Machine, Outcome, Word, spelled, trimmed
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget, Monitor
from narrownet.model.errors import InputError, warn
from narrownet.model.network import Network
from narrownet.model.numbers import ONE, Box, Number, Point, Rational, count, rational
from narrownet.model.query import Constraint, Polytope
from narrownet.orbit.cycles import tightened
from narrownet.orbit.iterate import Stepper, iterate

if TYPE_CHECKING:
    from narrownet.api.files import NetworkSource
    from narrownet.api.system import System
    from narrownet.construct.launch import Launch
    from narrownet.model.field import Field
    from narrownet.orbit.floats import Divergence

Stop: TypeAlias = Literal["halted", "steps", "cycle", "size", "timeout", "interrupted"]

# Without an encoding to say what a point means, an inexact run is wrong at this relative error.
_TOLERANCE = Rational(1, 100)


@dataclass(frozen=True)
class FlagRise:
    """The first step after which the flag is above its start, its value then, and the cause."""

    step: int
    value: Rational
    cause: str


@dataclass(frozen=True)
class Run:
    """The point after `steps` steps, and what it stands for.

    `stopped` says why the run went no further. `outcome`, `state`, `tape` and `nonblank` are None
    unless the point encodes a configuration. `fault` says why the start encodes none. Where the
    result cannot be exact, `enclosure` holds it and `point` is the middle. The point is the
    `iterations`-th image of `start` under `network`.
    """

    steps: int
    point: Point = field(repr=False)
    stopped: Stop
    network: Network = field(repr=False)
    start: Point = field(repr=False)
    iterations: int = field(repr=False)
    outcome: Outcome | None = None
    state: str | None = None
    tape: str | None = field(default=None, repr=False)
    nonblank: int | None = None
    period: int | None = None
    fault: str | None = None
    flag: FlagRise | None = None
    enclosure: Box | None = field(default=None, repr=False)
    floats: "tuple[Divergence, ...]" = field(default=(), repr=False)
    names: tuple[str, ...] = ()
    description: str = ""

    def _repr_html_(self) -> str:
        from narrownet.api.report import notebook_html

        return notebook_html(self)


@reported
def run(
    subject: "NetworkSource | Machine | System | Field",
    *,
    input: Word | None = None,
    steps: int | str | None = None,
    point: str | Sequence[Number] | None = None,
    universal: bool = False,
    binary: bool = False,
    digits: str | None = None,
    floats: bool = False,
    timeout: float | None = None,
    report: PathLike | None = None,
    monitor: Monitor | None = None,
) -> Run:
    """Iterate a machine's block, a network, a system or a field, from the weights alone.

    A machine starts on `input` and runs until it halts, for `steps` steps at most; `binary`
    recodes it in two symbols first, and `universal` runs it on the one fixed block. The others
    take exactly `steps` steps from `point`. `floats` adds runs in float32, in float64 and from a
    nudged start. At `timeout` seconds the result is the point reached so far.
    """
    budget = Budget.of(timeout, monitor=monitor)
    limit = None if steps is None else count(steps, "steps")
    start = None if point is None else _read_point(point)
    if _is_machine(subject):
        if start is not None:
            raise InputError(
                "a machine starts on an input; compile it to run from a point", "point"
            )
        from narrownet.api.compile import prepare_run

        machine = cast("PathLike | Machine", subject)
        launch = prepare_run(
            machine,
            input,
            universal=universal,
            binary=binary,
            digits=digits or "paper",
            budget=budget,
        )
        result = _run_machine(launch, limit, budget)
    else:
        options = {"input": input, "universal": universal, "binary": binary, "digits": digits}
        for name, value in options.items():
            if value not in (None, False):
                cause = "this option is for machines; a network starts at a point"
                raise InputError(cause + ", which `compile` prints" * (name == "input"), name)
        result = _run_other(subject, start, limit, budget)
    return replace(result, floats=_compare_floats(result, budget)) if floats else result


def _read_point(point: str | Sequence[Number]) -> Point:
    if isinstance(point, str):
        text = point.strip().strip("()[]")
        point = text.split("," if "," in text else None)
    return tuple(rational(x, f"point[{i}]") for i, x in enumerate(point))


def _is_machine(subject: object) -> bool:
    if not isinstance(subject, str | os.PathLike):
        return isinstance(subject, Machine)
    if kind(subject) in (".json", ".onnx", ".nnet", ".toml"):
        return False
    if not os.path.isfile(subject):
        return True
    from narrownet.api.ode import is_field

    return not is_field(subject)


def _out_of_time(budget: Budget) -> Stop:
    return "interrupted" if budget.monitor.stopped else "timeout"


def _run_exact(
    network: Network,
    start: Point,
    limit: int | None,
    budget: Budget,
    stops: Sequence[Polytope] = (),
) -> Run:
    stepper = Stepper(network, stops)
    orbit = tightened(stepper, start, stepper.advance([start], limit, budget), budget)
    ends: dict[str, Stop] = {"target": "halted", "steps": "steps", "cycle": "cycle", "size": "size"}
    stopped = ends.get(orbit.end) or _out_of_time(budget)
    return Run(orbit.steps, orbit.point, stopped, network, start, orbit.steps, period=orbit.period)


def _run_machine(launch: "Launch", limit: int | None, budget: Budget) -> Run:
    result = _run_exact(launch.block, launch.start, limit, budget, launch.targets)
    budget.monitor.update("decoding the tape")
    reading = launch.read(result.point, result.iterations)
    return replace(
        result,
        steps=reading.steps,
        stopped=result.stopped if reading.outcome == "running" else "halted",
        outcome=reading.outcome,
        state=reading.configuration.state,
        tape=reading.tape,
        nonblank=reading.nonblank,
    )


def _run_other(subject: Any, start: Point | None, limit: int | None, budget: Budget) -> Run:
    from narrownet.api.files import load_network
    from narrownet.api.ode import is_field, load_field
    from narrownet.api.system import horizon_of, is_system, load_system, undisturbed

    if is_system(subject):
        system = load_system(subject)
        network, start, lowered = undisturbed(system, start)
        if limit is None and (horizon := horizon_of(system)):
            limit = horizon.last
        result = _run_network(network, start, limit, budget)
        size, box = len(lowered.names), result.enclosure
        result = replace(result, point=result.point[:size], enclosure=box and box[:size])
        return replace(result, names=lowered.names, description=lowered.description)
    if start is None:
        raise InputError("give the point to start from, such as 1/3,1/2,0,0", "point")
    if is_field(subject):
        return _run_network(load_field(subject).period_map(len(start)), start, limit, budget)
    return _run_network(load_network(subject), start, limit, budget)


def _run_network(network: Network, start: Point, limit: int | None, budget: Budget) -> Run:
    if len(start) != network.inputs:
        raise InputError(
            f"the network takes {network.inputs} coordinates, not {len(start)}", "point"
        )
    if limit != 1:
        network.require_block()
    elif network.inputs != network.outputs and network.exact:
        return Run(1, network(start), "steps", network, start, 1)
    if network.exact and "encoding" in network.notes:
        return _run_compiled(network, start, limit, budget)
    if limit is None:
        raise InputError("give the number of steps to take, such as 100 or 2^64", "steps")
    if network.exact:
        return _run_exact(network, start, limit, budget)
    return _run_smooth(network, start, limit, budget)


def _run_smooth(network: Network, start: Point, limit: int, budget: Budget) -> Run:
    from narrownet.construct.smooth.record import Record, nearest_encoding, run_width
    from narrownet.orbit.enclosed import iterate_enclosed

    if (record := Record.of(network)) and limit > record.steps:
        warn(f"the network is known to follow its source only up to step {record.steps}")
    box, done = iterate_enclosed(network, start, limit, budget, run_width(network))
    middle = tuple((low + high) / 2 for low, high in box)
    stopped = "steps" if done == limit else _out_of_time(budget)
    result = Run(done, middle, stopped, network, start, done)
    if "encoding" in network.notes and (nearest := nearest_encoding(network, box)):
        result = _decoded(result, Encoding.of(network), nearest)
    return replace(result, enclosure=box)


def _run_compiled(network: Network, start: Point, limit: int | None, budget: Budget) -> Run:
    """Run a block whose notes say how to read a point; with no limit, until its machine stops."""
    code = Encoding.of(network)
    result = _run_exact(network, start, limit, budget, code.stops if limit is None else ())
    result = replace(result, fault=code.fault(start))
    if result.fault and code.width == 4 and result.point[3] > start[3]:
        result = replace(result, flag=_flag_rise(network, code, start, result.steps, budget))
    return _decoded(result, code, result.point)


def _flag_rise(
    network: Network, code: Encoding, start: Point, steps: int, budget: Budget
) -> FlagRise | None:
    raised = Constraint(start[3] - Affine.variable(3), strict=True)
    rise = iterate(network, start, steps, budget, [(raised,)])
    before = iterate(network, start, max(rise.steps - 1, 0), budget)
    if not rise.met or before.end != "steps":
        return None
    return FlagRise(rise.steps, rise.point[3], code.fault(before.point) or "")


def _decoded(result: Run, code: Encoding, point: Point) -> Run:
    try:
        reached = code.decode(point)
    except InputError:
        return result
    blank = code.symbols[0]
    cells = trimmed(trimmed(reached.right[::-1] + reached.left, blank)[::-1], blank)
    return replace(
        result,
        outcome=code.outcomes[code.states.index(reached.state)],
        state=reached.state,
        tape=spelled(cells, code.symbols),
        nonblank=len(cells) - cells.count(blank),
    )


def _compare_floats(result: Run, budget: Budget) -> "tuple[Divergence, ...]":
    from narrownet.orbit.floats import NUDGE_BITS, compare_inexact

    network = result.network
    if not network.exact or network.inputs != network.outputs:
        raise InputError("only a block that runs exactly can be compared with floats", "floats")
    code = Encoding.of(network) if "encoding" in network.notes else None

    def agree(truth: Point, other: Point) -> bool:
        if code is None:
            pairs = zip(truth, other, strict=True)
            return all(abs(x - y) <= _TOLERANCE * max(abs(x), ONE) for x, y in pairs)
        # The cell [c, c + 1], with c odd, of the state and the symbol under the head; the nearest.
        cells = {(2 * code.base * code.scale * point[1] - 1) // 4 for point in (truth, other)}
        flags = zip(truth[3:], other[3:], strict=True)
        return len(cells) == 1 and all(abs(x - y) <= FLAG_MARGIN for x, y in flags)

    # Downward, since a blank tail of dyadic digits is 1, the top of its range.
    moved = 2 if code else len(result.start)
    nudge = Rational(1, 2**NUDGE_BITS)
    nudged = tuple(x - nudge * (i < moved) for i, x in enumerate(result.start))
    return compare_inexact(network, result.start, nudged, result.iterations, agree, budget)
