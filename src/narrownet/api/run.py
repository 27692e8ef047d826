"""Running a machine, a network, a system or a field."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from narrownet.api import results
from narrownet.api.report import notebook_html, reported
from narrownet.api.results import FlagRise, Stop
from narrownet.construct.decoding import Decoder, Follower, Mover
from narrownet.construct.encoding import FLAG_MARGIN, Encoding
from narrownet.construct.listing import MAX_LISTED, listed_steps
from narrownet.formats.files import PathLike, kind
from narrownet.machines.machine import Configuration, Machine, Word
from narrownet.model.affine import Affine
from narrownet.model.autonomous_field import AutonomousField
from narrownet.model.budget import Budget, Monitor
from narrownet.model.errors import InputError, warn
from narrownet.model.network import Network
from narrownet.model.numbers import ONE, Number, Point, Rational, centre_of, count, rational
from narrownet.model.query import Constraint, Polytope
from narrownet.orbit.cycles import tightened
from narrownet.orbit.iterate import Orbit, Stepper, iterate
from narrownet.orbit.laps import Laps

if TYPE_CHECKING:
    from narrownet.api.files import NetworkSource
    from narrownet.api.system import System
    from narrownet.construct.launch import Launch
    from narrownet.model.field import Field
    from narrownet.orbit.floats import Divergence

# Without an encoding to say what a point means, an inexact run is wrong at this relative error.
_TOLERANCE = Rational(1, 100)
_NO_TRACE = "only a machine, or an exact block or field that starts on a word, has steps to list"
_NO_MACHINE = "this option is for machines; a network starts at a point"


class Run(results.Run):
    __doc__ = results.Run.__doc__

    def _repr_html_(self) -> str:
        return notebook_html(self)


@reported
def run(
    subject: "NetworkSource | Machine | System | Field | AutonomousField",
    *,
    input: Word | None = None,
    steps: int | str | None = None,
    point: str | Sequence[Number] | None = None,
    universal: bool = False,
    binary: bool = False,
    digits: str | None = None,
    floats: bool = False,
    trace: bool = False,
    timeout: float | None = None,
    report: PathLike | None = None,
    plane: Sequence[str] = (),
    monitor: Monitor | None = None,
) -> Run:
    """Iterate a machine's block, a network, a system or a field, from the weights alone.

    A machine starts on `input` and runs until it halts, for `steps` steps at most; `binary`
    recodes it in two symbols first, and `universal` runs it on the one fixed block. So does a
    block or a field made from a machine, unless a `point` is given. The others take exactly `steps`
    steps from `point`. `floats` adds runs in float32, in float64 and from a nudged start.
    `trace` lists the first 1,000 steps of a machine, each with its state, head and cells.
    At `timeout` seconds the result is the point reached so far.
    """
    budget = Budget.of(timeout, monitor=monitor)
    limit = None if steps is None else count(steps, "steps")
    start = None if point is None else _read_point(point)
    if trace and start is not None:
        raise InputError(_NO_TRACE, "trace")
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
        if trace:
            result = _traced(
                result, Decoder(launch.encoding, None), launch.translation.start, budget
            )
    else:
        options = {"universal": universal, "binary": binary, "digits": digits}
        for name, value in options.items():
            if value not in (None, False):
                raise InputError(_NO_MACHINE, name)
        if input is not None and start is not None:
            raise InputError(f"{_NO_MACHINE} or on a word, not both", "input")
        result = _run_other(subject, start, input, limit, budget)
        if trace:
            decoder = Decoder.of((result.flow or result.network).notes, len(result.start))
            if decoder is None or not result.network.exact:
                raise InputError(_NO_TRACE, "trace")
            result = _traced(result, decoder, decoder.initial(input), budget)
    return replace(result, floats=_compare_floats(result, budget)) if floats else result


def _traced(result: Run, decoder: Decoder, start: Configuration, budget: Budget) -> Run:
    mover = partial(Laps, result.flow) if result.flow else partial(Stepper, result.network)
    if result.steps > MAX_LISTED:
        warn(f"only the first {MAX_LISTED:,} steps are listed")
    steps = listed_steps(decoder, Follower(decoder, mover), start, result.steps, budget)
    return replace(result, trace=tuple(steps))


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
    return _result(orbit, network, start, budget)


def _result(orbit: Orbit, network: Network, start: Point, budget: Budget) -> Run:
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


def _run_other(
    subject: Any, start: Point | None, word: Word | None, limit: int | None, budget: Budget
) -> Run:
    from narrownet.api.files import load_network
    from narrownet.api.ode import is_field, load_field
    from narrownet.api.system import horizon_of, is_system, load_system, true_flow, undisturbed

    if is_system(subject):
        if word is not None:
            raise InputError(_NO_MACHINE, "input")
        system = load_system(subject)
        if limit is None and (horizon := horizon_of(system)):
            limit = horizon.last
        if definition := true_flow(system):
            from narrownet.api.flow import run_fields

            return Run(**run_fields(definition, start, limit, budget))
        network, start, lowered = undisturbed(system, start)
        result = _run_network(network, start, limit, budget)
        size, box = len(lowered.names), result.enclosure
        result = replace(result, point=result.point[:size], enclosure=box and box[:size])
        return replace(result, names=lowered.names, description=lowered.description)
    if not is_field(subject):
        network = load_network(subject)
    elif isinstance(loaded := load_field(subject), AutonomousField):
        return replace(_run_flow(loaded, start, word, limit, budget), flow=loaded)
    else:
        network = loaded.period_map(loaded.states if start is None else len(start))
    if start is not None:
        return _run_network(network, start, limit, budget)
    decoder = _starting_decoder(network.notes, network.inputs, word)
    if not network.exact:
        return _run_network(network, decoder.encode(decoder.initial(word)), limit, budget)
    return _run_word(network, partial(Stepper, network), decoder, word, limit, budget)


def _starting_decoder(notes: Mapping[str, Any], size: int, word: Word | None) -> Decoder:
    decoder = Decoder.of(notes, size)
    if decoder and decoder.origin:
        return decoder
    if word is not None:
        raise InputError(f"{_NO_MACHINE}, which `compile` prints", "input")
    raise InputError("give the point to start from, such as 1/3,1/2,0,0", "point")


def _run_word(
    network: Network,
    mover: Callable[[Sequence[Polytope]], Mover],
    decoder: Decoder,
    word: Word | None,
    limit: int | None,
    budget: Budget,
) -> Run:
    """Run a saved block or field as its machine, counting that machine's steps."""
    start = decoder.encode(decoder.initial(word))
    orbit, steps = Follower(decoder, mover).follow(start, limit, budget)
    if orbit.period and isinstance(stepper := mover(decoder.stops), Stepper):
        orbit = tightened(stepper, start, orbit, budget)
        steps = orbit.steps
    result = replace(_result(orbit, network, start, budget), steps=steps)
    return _decoded(result, decoder, orbit.point)


def _run_flow(
    flow: AutonomousField, start: Point | None, word: Word | None, limit: int | None, budget: Budget
) -> Run:
    if start is None:
        starter = _starting_decoder(flow.notes, flow.dimension, word)
        return _run_word(flow.network, partial(Laps, flow), starter, word, limit, budget)
    if len(start) != flow.dimension:
        raise InputError(f"the field takes {flow.dimension} coordinates, not {len(start)}", "point")
    decoder = Decoder.of(flow.notes, flow.dimension)
    laps = Laps(flow, decoder.stops if decoder and limit is None else ())
    result = _result(laps.advance([start], limit, budget), flow.network, start, budget)
    return _decoded(result, decoder, result.point) if decoder else result


def _run_network(network: Network, start: Point, limit: int | None, budget: Budget) -> Run:
    if len(start) != network.inputs:
        raise InputError(
            f"the network takes {network.inputs} coordinates, not {len(start)}", "point"
        )
    if limit != 1:
        network.require_block()
    elif network.inputs != network.outputs and network.exact:
        return Run(1, network(start), "steps", network, start, 1)
    if network.exact and (decoder := Decoder.of(network.notes, network.inputs)):
        return _run_compiled(network, decoder, start, limit, budget)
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
    middle = centre_of(box)
    stopped = "steps" if done == limit else _out_of_time(budget)
    result = Run(done, middle, stopped, network, start, done)
    if "encoding" in network.notes and (nearest := nearest_encoding(network, box)):
        result = _decoded(result, Decoder(Encoding.of(network), None), nearest)
    return replace(result, enclosure=box)


def _run_compiled(
    network: Network, decoder: Decoder, start: Point, limit: int | None, budget: Budget
) -> Run:
    """Run a block whose notes say how to read a point; with no limit, until its machine stops."""
    result = _run_exact(network, start, limit, budget, decoder.stops if limit is None else ())
    if isinstance(code := decoder.layout, Encoding) and not decoder.scaled:
        result = replace(result, fault=code.fault(start))
        if result.fault and code.width == 4 and result.point[3] > start[3]:
            result = replace(result, flag=_flag_rise(network, code, start, result.steps, budget))
    return _decoded(result, decoder, result.point)


def _flag_rise(
    network: Network, code: Encoding, start: Point, steps: int, budget: Budget
) -> FlagRise | None:
    raised = Constraint(start[3] - Affine.variable(3), strict=True)
    rise = iterate(network, start, steps, budget, [(raised,)])
    before = iterate(network, start, max(rise.steps - 1, 0), budget)
    if not rise.met or before.end != "steps":
        return None
    return FlagRise(rise.steps, rise.point[3], code.fault(before.point) or "")


def _decoded(result: Run, decoder: Decoder, point: Point) -> Run:
    try:
        outcome, reached = decoder.read(point)
    except InputError:
        return result
    tape, nonblank = reached.tape(decoder.symbols)
    return replace(result, outcome=outcome, state=reached.state, tape=tape, nonblank=nonblank)


def _compare_floats(result: Run, budget: Budget) -> "tuple[Divergence, ...]":
    from narrownet.orbit.floats import NUDGE_BITS, compare_inexact

    network = result.network
    if result._flow or not network.exact or network.inputs != network.outputs or result.flow:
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
