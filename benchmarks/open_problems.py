"""Times the constructions of docs/open-problems.md as whole commands, beside the plain ones."""

import json
import random
import tempfile
import time
from pathlib import Path

from common import NARROWNET, run_command, table

import narrownet
from narrownet import Layer, Network, Query
from narrownet.model.budget import Budget
from narrownet.model.problem import Horizon, Problem
from narrownet.model.query import Or
from narrownet.verifier.enumeration import engine as enumeration
from narrownet.verifier.search import finish

BUILDS = (
    "compile bb4",
    "compile bb4 --activation leaky_relu",
    "compile bb4 --activation leaky_relu --width 3",
    "compile bb4 --activation leaky_relu --width 2",
    "compile bb4 --contractive",
    "ode bb4 --autonomous",
    "ode bb4 --autonomous --dimension 4",
)
LISTING_SECONDS = 3
MET = Query.boxes([(0, 1)], [("1/4", "1/4")])
# One side alone would be ruled out by pulling its halfspace back.
SIDES = [Query.boxes([(0, 1)], [side]).formula for side in (("1.001", None), (None, "-0.001"))]
MISSED = Query(1, 1, Or(tuple(SIDES)))


def champions(folder):
    path = folder / "made.json"
    for words in BUILDS:
        built = run_command([*NARROWNET, *words.split(), "-o", path])
        done = run_command([*NARROWNET, "run", path, "--json"])
        ran = json.loads(done.output)
        iterations = ran.get("iterations", ran["steps"])
        yield words, ran["outcome"], ran["nonblank"], iterations, built.seconds, done.seconds


def runge_kutta():
    """Yield how far torchdiffeq follows the exact laps in float64."""
    import torch
    from torchdiffeq import odeint

    for name, machine, laps in (("bb4", "bb4", 60), ("reversible as it is", "1RB0RB_1LA0LA", 10)):
        field = narrownet.ode(machine, autonomous=True)
        exact = [narrownet.run(field, steps=0).point]
        for _ in range(laps):
            exact.append(field.lap(exact[-1]))
        truth = torch.tensor([list(map(float, point)) for point in exact], dtype=torch.float64)
        times, started = torch.arange(laps + 1.0).double() * field.period, time.perf_counter()
        path = odeint(field.torch(), truth[0], times, method="rk4", options={"step_size": 0.5})
        errors = (path - truth).abs().amax(1).tolist()
        good = next((lap - 1 for lap, error in enumerate(errors) if error > 1e-6), laps)
        steps = max(t for t in range(12) if narrownet.run(field, steps=t).iterations <= good)
        yield name, errors[10], f"{good} of {laps}", steps, time.perf_counter() - started


def folds(count, uneven):
    """Tent maps in a row. Uneven ones have their peaks at random places."""
    rng, layers, before = random.Random(0), [], [1]
    for _ in range(count):
        peak = rng.choice([0.25, 0.5, 0.75]) if uneven else 0.5
        layers.append(Layer.dense([before, before], [0, -peak]))
        before = [f"4/{4 * peak:.0f}", f"-16/{16 * peak * (1 - peak):.0f}"]
    return Network((*layers, Layer.dense([before], [0], "identity")))


def width_two(folder):
    network, query = folder / "folds.json", folder / "folds.vnnlib"
    for count, uneven in (
        (10, False),
        (100, False),
        (1000, False),
        (10_000, False),
        (10_000, True),
    ):
        narrownet.save_network(made := folds(count, uneven), network)
        cells = []
        for asked in (MET, MISSED):
            narrownet.save_query(asked, query)
            done = run_command([*NARROWNET, "verify", query, "--network", network, "--json"])
            cells += json.loads(done.output)["verdict"], done.seconds
        problem, started = Problem.of(made, MISSED, Horizon(1, 1)), time.perf_counter()
        listed = finish(enumeration.search, problem, Budget.of(LISTING_SECONDS))
        yield count, uneven, *cells, f"{listed.status}, {time.perf_counter() - started:.2g} s"


def main():
    with tempfile.TemporaryDirectory() as name:
        header = ["built by", "outcome", "ones", "iterations", "build s", "run s"]
        table(header, champions(Path(name)))
        header = ["RK4, h = 1/2", "error at lap 10", "laps within 1e-6", "source steps", "s"]
        table(header, runge_kutta())
        header = ["folds", "uneven", "met", "s", "missed", "s", "missed, by listing pieces"]
        table(header, width_two(Path(name)))


if __name__ == "__main__":
    main()
