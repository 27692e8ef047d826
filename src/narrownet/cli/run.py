"""`narrownet run`."""

from __future__ import annotations

import math
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from typing import TYPE_CHECKING

import narrownet
from narrownet.cli import reporting
from narrownet.cli.options import add_json, add_report, add_timeout
from narrownet.cli.terminal import say, say_json, tell, watching

if TYPE_CHECKING:
    from narrownet.api.run import Run
    from narrownet.construct.listing import Step
    from narrownet.model.numbers import Rational
    from narrownet.orbit.floats import Divergence

EXAMPLE = """
narrownet run bb5                                   # 47,176,870 steps, from the weights
narrownet run 1RB1LB_1LA1RZ --input 11 --steps 4
narrownet run bb4 --floats                          # where float32 and float64 go wrong
narrownet run block.json --point 1/3,1/2,0,0 --steps 2^64
narrownet run loop.toml --steps 20
"""

# Text for people is shortened past this many characters; --json never is.
_LONGEST_TAPE, _LONGEST_NUMBER = 400, 72
_UNFINISHED = {
    "timeout": "the time ran out",
    "interrupted": "interrupted",
    "size": "the point has grown to the size limit",
}


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    parser.add_argument(
        "subject",
        metavar="MACHINE|NET|SYSTEM",
        help="bbchallenge text, a name such as bb4, or a machine, network, field or system file",
    )
    parser.add_argument("--input", metavar="WORD", help="the machine's input")
    parser.add_argument("--point", metavar="X1,X2,...", help="where a network or a system starts")
    parser.add_argument("--steps", metavar="N", help="how many steps; for a machine, at most")
    parser.add_argument("--universal", action="store_true", help="run on the one fixed block")
    parser.add_argument("--binary", action="store_true", help="recode in two symbols first")
    parser.add_argument("--digits", choices=("paper", "dyadic"), help="the tape's encoding")
    parser.add_argument(
        "--floats", action="store_true", help="show where floats and a nudged start go wrong"
    )
    parser.add_argument(
        "--trace", action="store_true", help="list each step's state, head and tape"
    )
    add_timeout(parser)
    add_report(parser, plane=True)
    add_json(parser)


def execute(args: Namespace) -> None:
    """Run, and print what was reached."""
    reporting.check(args)
    with watching() as monitor:
        result = narrownet.run(
            args.subject,
            input=args.input,
            steps=args.steps,
            point=args.point,
            universal=args.universal,
            binary=args.binary,
            digits=args.digits,
            floats=args.floats,
            trace=args.trace,
            timeout=args.timeout,
            monitor=monitor,
        )
    if result.description:
        tell(f"running {result.description}")
    if result.stopped in _UNFINISHED:
        hint = "; with --steps it is higher" * (result.stopped == "size" and args.steps is None)
        tell(f"stopped after {_steps(result.steps)}: {_UNFINISHED[result.stopped]}{hint}")
    if result.reason:
        tell(f"stopped after {_steps(result.steps)}: {result.reason}")
    if args.json:
        say_json(_as_json(result))
    else:
        _print(result, with_point=args.point is not None or result.outcome is None)
    reporting.write(args, result, args.subject, monitor)


def _as_json(result: Run) -> dict[str, object]:
    names = "outcome steps stopped state tape nonblank period point enclosure fault"
    values = {name: getattr(result, name) for name in names.split()}
    values["iterations"] = result.iterations if result.iterations != result.steps else None
    values["trace"] = [step._asdict() for step in result.trace] or None
    values["names"] = result.names or None
    values |= {name: getattr(result, name) or None for name in ("times", "trajectory", "reason")}
    values["flag"] = result.flag and asdict(result.flag)
    values["floats"] = {
        run.name: {
            "wrong_at": run.wrong_at,
            "errors": [e if e < math.inf else None for e in run.errors],
        }
        for run in result.floats
    } or None
    return {name: value for name, value in values.items() if value is not None}


def _steps(count: int) -> str:
    return f"{count:,} step{'s' * (count != 1)}"


def _list(trace: tuple[Step, ...]) -> None:
    rows = [("step", "state", "head", "tape")]
    gap = " " * any(len(cell) > 1 for step in trace for cell in step.cells)
    for step, state, head, cells, scanned in trace:
        tape = gap.join(f"[{cell}]" if i == scanned else cell for i, cell in enumerate(cells))
        rows.append((str(step), state, "?" if head is None else str(head), tape))
    widest = max(len(row[1]) for row in rows)
    for row in rows:
        say("{:>4}  {:{widest}}  {:>4}  {}".format(*row, widest=widest))


def _print(result: Run, with_point: bool) -> None:
    if result.trace:
        _list(result.trace)
    say(f"{result.outcome + ' after' if result.outcome else 'after'} {_steps(result.steps)}")
    if result.iterations > result.steps + 1:
        say(f"{'laps' if result.flow else 'iterations'}: {result.iterations:,}")
    if result.tape is not None:
        say(f"state: {result.state}")
        say(f"tape: {_shortened(result.tape)}")
        say(f"nonblank: {result.nonblank:,}")
    if with_point:
        for i, value in enumerate(result.point):
            radius = result.enclosure[i][1] - value if result.enclosure else None
            say(f"{result.names[i] if result.names else f'x{i + 1}'} {_number(value, radius)}")
    if result.period and result.outcome in (None, "running"):
        never = ", so the machine never halts" if result.outcome else ""
        say(f"the point comes back after {_steps(result.period)}{never}")
    if result.fault:
        say(f"the start is no encoding: {result.fault}")
    if flag := result.flag:
        say(f"step {flag.step:,} raised the flag: x4 {_number(flag.value)}, as {flag.cause}")
    for run in result.floats:
        say(_divergence(run))


def _shortened(text: str) -> str:
    if len(text) <= _LONGEST_TAPE:
        return text
    return f"{text[:32]}...{text[-32:]} ({len(text):,} characters; --json has them all)"


def _number(value: Rational, radius: Rational | None = None) -> str:
    from gmpy2 import mpfr

    from narrownet.model.numbers import as_text

    # Unlike a float, an mpfr has room for any exponent.
    rounded = f"{mpfr(value, 64):.15g}"
    if radius:
        return f"≈ {rounded} (enclosed to ±{mpfr(radius):.1e})"
    exact = as_text(value)
    if len(exact) > _LONGEST_NUMBER:
        return f"≈ {rounded} (--json has the exact value, in {len(exact):,} characters)"
    return f"= {exact}" + (f" ≈ {rounded}" if len(exact) > 12 and "/" in exact else "")


def _divergence(run: Divergence) -> str:
    first, last = run.errors[0], run.errors[-1]
    name = run.name
    error = f"the error is {last:.1e}"
    if name == "nudged":
        name = f"exact, from a start off by {first:.1e}"
        if 0 < last < math.inf:
            error = f"the error has changed by a factor of 4^{math.log(last / first, 4):.1f}"
    if run.wrong_at is None:
        return f"{name}: still right after {_steps(len(run.errors) - 1)}; {error}"
    return f"{name}: wrong at step {run.wrong_at:,}; {error}"
