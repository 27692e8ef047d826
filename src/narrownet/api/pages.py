"""What the page of each kind of result says. `report` draws the pictures."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest

from narrownet.api.bounds_table import bounds_table
from narrownet.api.certificate_page import certificate_page
from narrownet.api.certification import Certification
from narrownet.api.question import Question, pose
from narrownet.api.results import Bounds, Run, Verification
from narrownet.api.survey.feed_forward import bounds_pictures, verdict_pictures
from narrownet.api.survey.gather import reach_pictures
from narrownet.challenge.audit.outcome import GRADES, Audit
from narrownet.model.budget import Budget
from narrownet.model.errors import InputError, NarrownetWarning
from narrownet.model.network import Network
from narrownet.model.numbers import Point, approximately
from narrownet.model.problem import Horizon
from narrownet.model.verdict import Sat
from narrownet.report import audit
from narrownet.report.axis import precisely
from narrownet.report.page import MAX_COLUMNS, Page, Picture, Table, Tone
from narrownet.report.reach.scene import Scene
from narrownet.report.run.pictures import diagrams, encoding_of, run_pictures
from narrownet.report.run.series import errors
from narrownet.report.run.track import track_pictures
from narrownet.report.text import counted, number, visible, whole

_STOPS = {
    "cycle": " The point has come back to where it was.",
    "size": " The point had grown to the size limit.",
    "timeout": " The time ran out.",
    "interrupted": " The run was interrupted.",
}
_TONES: dict[str | None, Tone] = {
    "unsat": "good",
    "accept": "good",
    "sat": "bad",
    "reject": "bad",
    "unknown": "open",
    "timed-out": "open",
    "running": "open",
}
_LONGEST_TAPE = 90


def page_of(result: object, title: str | None, budget: Budget, plane: Sequence[str] = ()) -> Page:
    """Return a result's page. The pictures' own computations end with `budget`."""
    with precisely():
        if isinstance(result, Run | Verification | Bounds) and result._flow:
            from narrownet.api.flow_pages import flow_page

            return flow_page(result, result._flow, title, plane, budget)
        if plane:
            raise InputError("only the page of a true flow takes one; leave this out", "plane")
        match result:
            case Run():
                return _run(result, title or "A run", budget)
            case Verification(_question=Question() as question):
                return _verdict(result, question, title or "A verdict", budget)
            case Bounds(_question=Question() as question):
                return _bounds(result, question, title or "Bounds", budget)
            case Verification() | Bounds():
                return Page(title or "No answer", "timed-out", "open", result.reason, ())
            case Certification():
                return certificate_page(result, title or "A certificate")
            case Audit():
                return _audit(result, title or "An audit")
    cause = f"a {type(result).__name__} has no page; give what run, verify, bound or audit returned"
    raise InputError(cause, "result")


def _known(*facts: tuple[str, str | None]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in facts if value]


def _shape(network: Network) -> str:
    return f"{network.inputs} → {network.outputs}, width {network.width}, depth {network.depth:,}"


def _run(run: Run, title: str, budget: Budget) -> Page:
    size = max(len(run.start), len(run.point))
    names = run.names or [f"x{i + 1}" for i in range(size)]
    notes: list[str] = []
    if run.flow:
        pictures = track_pictures(run.flow, run.start, run.iterations, budget)
    else:
        pictures, notes = run_pictures(run.network, run.start, run.iterations, names, budget)
    if run.floats:
        pictures.append(errors(run.floats))
    if _simulates(run):
        notes.append(
            "The pictures show the two-symbol machine that the block runs. The state and the tape "
            "above are those of the machine that it simulates."
        )
    if run.fault:
        notes.append(f"The start is no encoding: {run.fault}.")
    if run.flag:
        notes.append(f"Step {whole(run.flag.step)} raised the flag to {number(run.flag.value)}.")
    facts = _known(
        ("network", _shape(run.network)),
        ("state", run.state),
        ("nonblank cells", None if run.nonblank is None else f"{run.nonblank:,}"),
        ("comes back after", counted(run.period, "step") if run.period else None),
        ("tape", run.tape and visible(run.tape, _LONGEST_TAPE)),
        ("about", run.description),
    )
    points = zip_longest(names, map(number, run.start), map(number, run.point), fillvalue="")
    caption = "The end is the middle of a rigorous enclosure." if run.enclosure else ""
    table = Table.of("The point", ["", "start", "end"], points, size, caption)
    meaning = f"after {counted(run.steps, 'step')}, computed from the weights."
    meaning += _STOPS.get(run.stopped, "")
    answer = run.outcome or ("done" if run.stopped in ("steps", "cycle") else "stopped")
    return Page(
        title, answer, _TONES.get(run.outcome, "plain"), meaning, facts, pictures, [table], notes
    )


def _simulates(run: Run) -> bool:
    """Whether the run was read through a further code, as with `binary` and `universal`."""
    code = encoding_of(run.network)
    if code is None or run.tape is None or run.enclosure or len(code.symbols) != 2:
        return False
    reached = code.decode(run.point)
    return (reached.state, reached.tape(code.symbols)[0]) != (run.state, run.tape)


def _start_names(question: Question) -> list[str]:
    if wiring := question.wiring:
        offset = [len(wiring.inputs[i].terms) > 1 for i in wiring.free]
        return [f"{'offset of ' * o}X_{i}" for i, o in zip(wiring.free, offset, strict=True)]
    return [f"X_{i}" for i in range(question.query.inputs)] if question.query else []


def _scene(question: Question, verdict: Sat | None = None, found: Bounds | None = None) -> Scene:
    once = question.horizon == Horizon(1, 1)
    delay = question.system.delay if question.system else 0
    ranges = (found.inner, found.outer, found.tube) if found else (None, None, ())
    starts = _start_names(question) if once else ()
    return Scene(question.problem, question.names, starts, delay, verdict, *ranges)


def _facts(result: Verification | Bounds, question: Question) -> list[tuple[str, str]]:
    return _known(
        ("horizon", visible(result.horizon, 80)),
        ("time", f"{result.seconds:.3g} s"),
        ("network", _shape(question.network) if question.network else None),
        ("about", result.system),
    )


def _verdict(result: Verification, question: Question, title: str, budget: Budget) -> Page:
    verdict = None
    if result.witness is not None and result.step is not None:
        start, reached = result.witness, result.reached or ()
        start = question.wiring.joint(start, reached) if question.wiring else start
        verdict = Sat(start, result.step, reached, result.inputs)
    tapes: list[Picture] = []
    if question.network and result.witness and result.step and result.step > 1:
        tapes, _ = diagrams(
            question.network, result.witness, result.step, budget.slice(budget.left / 2)
        )
    drawn = None
    if question.feed_forward:
        names = _start_names(question) or question.names
        drawn = verdict_pictures(question, names, verdict.witness if verdict else None)
    pictures, notes = drawn or [], list[str]()
    # With one or two inputs, the sets themselves can be drawn too.
    if not question.feed_forward or (question.query and (not drawn or question.query.inputs <= 2)):
        sets, notes = reach_pictures(_scene(question, verdict), budget)
        pictures += sets
    pictures += [replace(tape, caption=f"The witness's run. {tape.caption}") for tape in tapes]
    if result.verdict == "sat":
        meaning = f"A start meets the target at step {whole(result.step or 0)}."
    elif result.verdict == "unsat":
        when = visible(result.horizon, 80).replace("for ever", "at any step")
        meaning = f"No start meets the target {when}."
    else:
        meaning = "No witness was found, and no proof."
        if result.safe_steps > question.horizon.first:
            meaning += f" The target is not met through step {whole(result.safe_steps - 1)}."
    decoded = [
        (f"witness {name}", " ".join(map(str, value)) if isinstance(value, list) else str(value))
        for name, value in result.decoded.items()
    ]
    facts = _facts(result, question)
    facts += _known(("proof", result.proof), ("reason", result.reason), *decoded)
    tables = _witness(result, question)
    return Page(
        title, result.verdict, _TONES[result.verdict], meaning, facts, pictures, tables, notes
    )


def _witness(result: Verification, question: Question) -> list[Table]:
    if result.witness is None:
        return []
    caption = "Values after ≈ are rounded; --json gives the start exactly."
    if question.system:
        steps: Iterable[tuple[Point, Point]] = zip_longest(
            result.trace, result.inputs, fillvalue=()
        )
        rows = (
            [str(step), *map(number, (*state, *chosen)[:MAX_COLUMNS])]
            for step, (state, chosen) in enumerate(steps)
        )
        heading = ["step", *question.names, *question.system.input_names]
        if result.trace_error:
            caption += f" No state is off by more than {approximately(result.trace_error, 1)}."
        return [Table.of("The witness trace", heading, rows, len(result.trace), caption)]
    points = (result.witness, result.reached or ())
    pairs = zip_longest(*(map(number, point) for point in points), fillvalue="")
    rows = ([str(i), *pair] for i, pair in enumerate(pairs))
    heading = ["i", "X_i, the start", f"Y_i, at step {whole(result.step or 0)}"]
    return [Table.of("The witness", heading, rows, max(map(len, points)), caption)]


def _bounds(result: Bounds, question: Question, title: str, budget: Budget) -> Page:
    of_state = result if result.names == question.names else None
    if question.feed_forward:
        pictures, notes = bounds_pictures(result), list[str]()
    else:
        scene = _scene(_with_target(result, question), found=of_state)
        pictures, notes = reach_pictures(scene, budget)
    table = bounds_table(result)
    meaning = (
        f"The range of each coordinate {visible(result.horizon, 80)}, from inside and outside."
    )
    facts = _facts(result, question) + _known(("reason", result.reason))
    if result.reason:
        return Page(title, "gap open", "open", meaning, facts, pictures, [table], notes)
    return Page(title, "bounded", "plain", meaning, facts, pictures, [table], notes)


def _with_target(result: Bounds, question: Question) -> Question:
    """A bound leaves a system's unsafe set out of its question, but the pictures show it."""
    if result._system is None:
        return question
    try:
        with warnings.catch_warnings(action="ignore", category=NarrownetWarning):
            return pose(result._system, None, question.horizon)
    except InputError:  # it has none
        return question


def _audit(result: Audit, title: str) -> Page:
    entries = [
        audit.Entry(f"{i.onnx} {i.vnnlib}", f"{i.family}", i.track, o.grade, o.wrong, o.seconds)
        for o in result.outcomes
        for i in [o.instance]
    ]
    tallies = [
        [f"{family or 'instances'} ({track})", *(str(n or "·") for n in part.counts.values())]
        for track, tracked in result.tracks.items()
        for family, part in tracked.families.items()
    ]
    tables = [Table.of("By family", ["", *GRADES], tallies, len(tallies), "")] * bool(tallies)
    faults = [
        [o.grade, o.instance.onnx, o.instance.vnnlib, o.instance.verdict, visible(o.detail, 300)]
        for o in sorted(result.outcomes, key=lambda o: not o.wrong)
        if o.wrong or o.grade == "crash"
    ]
    if faults:
        heading = ["", "network", "query", "the true answer", "detail"]
        tables.insert(0, Table.of("Wrong answers and crashes", heading, faults, len(faults), ""))
    facts = [("tool", result.tool), *(("bug report", str(r.folder)) for r in result.reports)]
    stopped = f"The audit was stopped with {counted(result.remaining, 'instance')} to go."
    return Page(
        title,
        f"{result.wrong:,} wrong",
        "bad" if result.wrong else "good" if result.correct else "open",
        f"{result.correct:,} correct and {result.undecided:,} undecided, of "
        f"{counted(len(entries), 'instance')}.",
        facts,
        [audit.solved(entries)] if entries else [],
        tables,
        [stopped] * bool(result.remaining),
        audit.outcomes(entries) if entries else None,
    )
