"""Grades one run of a tool. Nothing is called wrong that the files do not show to be wrong."""

import signal
from typing import Literal, TypeAlias

from narrownet.challenge.audit import answers
from narrownet.challenge.audit.outcome import Grade, Outcome
from narrownet.challenge.audit.process import Limits
from narrownet.challenge.audit.tool import Reply, Tool
from narrownet.challenge.evidence import holds_exactly, holds_in_floats
from narrownet.challenge.runtime import Runtime
from narrownet.challenge.suite import Instance
from narrownet.formats.onnx_reader import read_onnx
from narrownet.formats.vnnlib_reader import read_vnnlib
from narrownet.model.budget import Monitor
from narrownet.model.errors import InputError
from narrownet.model.numbers import Point, Rational
from narrownet.model.query import Query, branches, stated_box

# How far outside the input box the competition lets a witness lie without a penalty.
INPUT_TOLERANCE = Rational(1, 10_000)
# The exit status of the `timeout` command.
_TIMED_OUT = 124

Finding: TypeAlias = Literal["floats", "reals", "strays", "fails"]


def examine(instance: Instance, tool: Tool, limits: Limits, monitor: Monitor) -> Outcome:
    """Run the tool on one instance and grade it."""
    return graded(instance, tool.ask(instance, limits, monitor))


def graded(instance: Instance, reply: Reply) -> Outcome:
    """Return the grade that a reply earns."""
    seconds = reply.ending.seconds
    if failure := _failure(reply):
        return Outcome(instance, failure[0], seconds, failure[1])
    if reply.said == "sat":
        return _examine_sat(instance, reply)
    if instance.verdict == "sat":
        return Outcome(instance, "wrong unsat", seconds, _evidence(instance))
    return Outcome(instance, "right", seconds)


def _failure(reply: Reply) -> tuple[Grade, str] | None:
    """Return why the run has no verdict that counts. As in the competition, it must exit with 0."""
    ending = reply.ending
    if ending.exceeded == "time":
        return "time-out", "ended at the limit"
    if ending.exceeded:
        return "crash", f"over the limit on {ending.exceeded}"
    if ending.status == _TIMED_OUT or (reply.said == "timeout" and not ending.status):
        return "time-out", "gave up by itself"
    if ending.status > 0:
        cause = f"exit status {ending.status}"
    elif ending.status < 0:
        cause = signal.strsignal(-ending.status) or f"signal {-ending.status}"
    elif reply.said in (None, "error"):
        cause = "said error" if reply.said else "no verdict"
    else:
        return ("unknown", "") if reply.said == "unknown" else None
    if reply.said in ("sat", "unsat"):
        cause += f" after saying {reply.said}"
    return "crash", f"{cause}: {reply.complaint}" if reply.complaint else cause


def _examine_sat(instance: Instance, reply: Reply) -> Outcome:
    point = None

    def outcome(if_sat: Grade, detail: str) -> Outcome:
        if instance.verdict == "sat":
            return Outcome(instance, if_sat, reply.ending.seconds, detail, point)
        detail = "; ".join(filter(None, (detail, _evidence(instance))))
        return Outcome(instance, "wrong sat", reply.ending.seconds, detail, point)

    if not answers.has_witness(reply.text):
        return outcome("right", "no witness given")
    query = read_vnnlib(instance.query_file, as_real=True)
    try:
        point = answers.witness(reply.text, query.inputs)
    except InputError as error:
        return outcome("bad witness", f"the witness cannot be read: {error}")
    try:
        finding = _replay(instance, query, point)
    except InputError as error:
        return outcome("right", f"the witness was not replayed: {error}")
    if finding == "fails":
        return outcome("bad witness", "the witness does not meet the query")
    if finding == "strays":
        return outcome("unknown", "the witness works only just outside the input box")
    where = "in ONNX Runtime" if finding == "floats" else "over the reals only"
    if instance.verdict == "unsat":
        detail = f"expected unsat, but the witness holds {where}"
        return Outcome(instance, "unknown", reply.ending.seconds, detail, point)
    return outcome("right", f"the witness holds {where}")


def _replay(instance: Instance, query: Query, point: Point) -> Finding:
    """Replay the point and, since printing rounds, the points of the input boxes next to it."""
    candidates = dict.fromkeys([point, *_clipped(query, point)])
    runtime = Runtime(instance.network_file)
    if any(holds_in_floats(runtime, query, x) for x in candidates):
        return "floats"
    network = read_onnx(instance.network_file)
    if any(holds_exactly(network, query, x) for x in candidates):
        return "reals"
    cast = runtime.cast(point)
    reached = runtime(cast) if cast else None
    return "strays" if reached and any(query.holds(x, reached) for x in candidates) else "fails"


def _clipped(query: Query, point: Point) -> list[Point]:
    boxes = {stated_box(branch, query.inputs): None for branch in branches(query.formula)}
    nearest = (
        tuple(min(max(x, low), high) for x, (low, high) in zip(point, box, strict=True))
        for box in boxes
        if box
    )
    return [
        near
        for near in nearest
        if all(abs(a - b) <= INPUT_TOLERANCE for a, b in zip(near, point, strict=True))
    ]


def _evidence(instance: Instance) -> str:
    return f"see {instance.evidence}" if instance.evidence else ""
