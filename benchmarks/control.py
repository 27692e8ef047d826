"""The public control cases: verdicts, enclosures and times, beside two baselines.

Neither baseline is a published tool. "Sampling" runs 200 random orbits under ONNX Runtime: it can
find a violation or an inner hull, but proves nothing. "Intervals" propagates one box through each
layer and step. Every enclosure must contain the sampled hull in its case's description.
`--lirpa` names a Python that can import auto_LiRPA, for partitioned CROWN on the double integrator.

    python benchmarks/control.py [--quick] [--no-peers] [--lirpa PYTHON] [CASE ...]
"""

import argparse
import math
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from common import DATA, run_command, table

import narrownet
from narrownet.api.system import lower
from narrownet.model.enclosure import image, span
from narrownet.model.numbers import rational
from narrownet.model.query import stated_box

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
import control_cases as cases
import control_sampling as sampling
from control_cases import ENCLOSURES, HULLS, VERDICTS

SAMPLES = 200


def load(case, options):
    with tempfile.TemporaryDirectory() as folder:
        return cases.load(getattr(cases, case)(DATA, **options), Path(folder))


def timed(work, *arguments, **options):
    started = time.perf_counter()
    return work(*arguments, **options), time.perf_counter() - started


def sampled_orbits(case, options, problem, steps):
    """Yield the states of the sampled orbits at each step."""
    rng, step = np.random.default_rng(0), getattr(sampling, case)(DATA, **options)
    x = sampling.sample(rng, stated_box(problem.cases[0].init, problem.states), SAMPLES)
    yield x
    for _ in range(steps):
        x = step(x, sampling.sample(rng, problem.disturbances, SAMPLES))
        yield x


def interval_tube(problem, steps):
    """Yield the balls of interval propagation at each step."""
    balls = [span(*ends) for ends in stated_box(problem.cases[0].init, problem.states)]
    yield balls
    for _ in range(steps):
        balls = image(problem.network, balls + [span(*ends) for ends in problem.disturbances])
        yield balls


def baseline_verdicts(case, options, system):
    """Return what sampling and intervals conclude, over 100 steps at most."""
    problem = lower(system).problem
    horizon, (question,) = problem.horizon, problem.cases
    steps = horizon.last or 100

    def violated():
        return any(
            all(constraint.holds(point) for constraint in target)
            for t, states in enumerate(sampled_orbits(case, options, problem, steps))
            if t in horizon
            for point in (tuple(map(rational, row)) for row in states)
            for target in question.targets
        )

    def misses(balls, form):
        return sum(span(a, a) * balls[i] for i, a in form.terms) > -span(*[form.constant] * 2)

    def proved():
        return horizon.last is not None and all(
            any(misses(balls, constraint.form) for constraint in target)
            for t, balls in enumerate(interval_tube(problem, steps))
            if t in horizon
            for target in question.targets
        )

    (found, sampled), (safe, propagated) = timed(violated), timed(proved)
    return (
        f"{'sat' if found else 'none found'}, {sampled:.2g} s",
        f"{'unsat' if safe else 'unknown'}, {propagated:.2g} s" if horizon.last else "cannot ask",
    )


def verdict_row(name, peers):
    case, options, expected, aim = VERDICTS[name]
    system, reading = timed(load, case, options)
    result, seconds = timed(narrownet.verify, system, timeout=max(2 * aim, 10))
    assert result.verdict in (expected, "unknown", "timed-out"), f"{name}: wrong verdict"
    solving, evidence = result.seconds, ""
    if result.verdict == "sat":
        assert len(result.trace) == result.step + 1
        evidence = f"trace of {result.step} steps"
    elif result.verdict == "unsat" and case in ("double_integrator", "vcas"):
        with tempfile.TemporaryDirectory() as folder:
            proof = Path(folder, "proof")
            _, proving = timed(narrownet.verify, system, proof=proof, timeout=60)
            checked, checking = timed(narrownet.check, proof, system)
        assert checked.valid, f"{name}: {checked.reason}"
        evidence = f"proof in {proving:.2g} s, checked in {checking:.2g} s"
        solving = proving + checking if case == "double_integrator" else solving
    met = "yes" if result.verdict == expected and solving < aim else "no"
    baselines = baseline_verdicts(case, options, system) if peers else ("", "")
    return name, result.verdict, evidence, result.seconds, reading + seconds, aim, met, *baselines


def excess(outer, inner):
    """Return how much wider the widest coordinate is than its inner width, as a fraction."""
    return max(float(a / b - 1) for a, b in zip(outer, inner, strict=True) if b)


def enclosure_row(name, peers):
    case, options, steps, gap, aim = ENCLOSURES[name]
    system = load(case, options)
    result = narrownet.bound(system, steps=steps, gap=gap, timeout=60)
    if result.outer is None or result.inner is None:
        return name, steps, "no enclosure", "", result.seconds, "", "no", "", ""
    ends = list(map(rational, HULLS[name].split()))
    for (low, high), least, most in zip(result.outer, ends[::2], ends[1::2], strict=False):
        assert low <= least and most <= high, f"{name}: the enclosure misses the sampled hull"
    outer, inner = ([high - low for low, high in box] for box in (result.outer, result.inner))
    if case == "double_integrator":
        loss = excess([math.prod(outer)], [math.prod(inner)])
    else:
        loss = excess(outer, inner)
    goal = met = sampled = propagated = ""
    if aim:
        goal = f"{aim[0]:g} in {aim[1]} s"
        met = "yes" if loss <= aim[0] and result.seconds < aim[1] else "no"
    if peers:
        problem = lower(system, with_property=False).problem
        orbits, seconds = timed(list, sampled_orbits(case, options, problem, steps))
        sampled = f"{excess(np.ptp(orbits[-1], axis=0), map(float, inner)):.2g}, {seconds:.2g} s"
        tube, seconds = timed(list, interval_tube(problem, steps))
        widths = [2 * float(ball.rad()) for ball in tube[-1]]
        propagated = f"{excess(widths, map(float, inner)):.2g}, {seconds:.2g} s"
    return name, steps, "yes", loss, result.seconds, goal, met, sampled, propagated


def crown_rows(python):
    ours = narrownet.bound(load("double_integrator", {}), steps=20, gap=0)
    area = math.prod(high - low for low, high in ours.inner)
    outer = math.prod(high - low for low, high in ours.outer)
    yield "narrownet", "exact", excess([outer], [area]), ours.seconds
    script = Path(__file__).with_name("control_lirpa.py")
    done = run_command([python, script, DATA / "control/double_integrator/controller.onnx"], 120)
    assert "RESULT" in done.output, f"{python} could not run {script.name}"
    seconds, *widths = map(float, done.output.rpartition("RESULT")[2].split())
    yield "CROWN, 16 x 16 cells", "float64", excess([math.prod(widths)], [float(area)]), seconds


def rnn_row(steps, points):
    systems = {point: load("small_rnn", {"point": point, "steps": steps}) for point in points}
    results = {point: narrownet.verify(system, timeout=20) for point, system in systems.items()}
    known = set(cases.RNN_COUNTEREXAMPLES[steps])
    sat, unsat = ({p for p in points if results[p].verdict == v} for v in ("sat", "unsat"))
    assert not unsat & known, f"small_rnn: unsat at points {unsat & known}, T = {steps}"
    cell, readout = (
        sampling.small_rnn(DATA),
        sampling.runtime(DATA / "control/small_rnn/readout.onnx"),
    )
    for point in sat:
        h = np.zeros((1, 2))
        for x in np.array(results[point].inputs, dtype=float):
            h = cell(h, x[None])
        assert readout(h).argmax() != cases.rnn_class(DATA, point, steps), "a trace does not replay"
    times = [result.seconds for result in results.values()]
    undecided = len(points) - len(sat) - len(unsat)
    met = "yes" if not undecided and max(times) < 2 else "no"
    further = ", ".join(map(str, sorted(sat - known)))
    return steps, len(sat), len(unsat), undecided, further, sum(times) / len(times), max(times), met


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="CASE", help="run rows that start with this")
    parser.add_argument("--quick", action="store_true", help="fewer enclosures and RNN points")
    parser.add_argument("--no-peers", action="store_true", help="leave out the baselines")
    parser.add_argument("--lirpa", metavar="PYTHON", help="also run partitioned CROWN")
    args = parser.parse_args()

    def chosen(name):
        return name.startswith(tuple(args.names) or "")

    # Compiled kernels are loaded once for each process, and not as part of any one question.
    narrownet.bound(load("pendulum", {}), steps=2, gap=1)
    table(
        ("question", "verdict", "evidence", "solving (s)", "with reading and lowering (s)",
         "aim (s)", "met", "sampling", "intervals"),
        map(partial(verdict_row, peers=not args.no_peers), filter(chosen, VERDICTS)),
    )  # fmt: skip
    names = [n for n in ENCLOSURES if chosen(n) and (ENCLOSURES[n][-1] or not args.quick)]
    table(
        ("enclosure", "step", "holds the hull", "excess", "solving (s)", "aim", "met", "sampling",
         "intervals"),
        map(partial(enclosure_row, peers=not args.no_peers), names),
    )  # fmt: skip
    print("\nExcess: outer over inner width, less 1, at worst (double_integrator: of the area).")
    if args.lirpa:
        header = ("double_integrator at step 20", "arithmetic", "excess area", "solving (s)")
        table(header, crown_rows(args.lirpa))
    if chosen("small_rnn"):
        points = range(1, 6 if args.quick else 26)
        table(
            ("small_rnn, T", "sat", "unsat", "undecided", "sat beyond the list", "mean (s)",
             "slowest (s)", "each under 2 s"),
            (rnn_row(steps, points) for steps in cases.RNN_COUNTEREXAMPLES),
        )  # fmt: skip


if __name__ == "__main__":
    main()
