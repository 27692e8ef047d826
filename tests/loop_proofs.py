"""Loops, and their proofs by one chosen way of proving."""

import base64
import copy
import random
from contextlib import ExitStack
from unittest import mock

import numpy as np
from proof_mutations import SAMPLES, accepted, mutated, places

from narrownet import System
from narrownet.api.system import lower
from narrownet.model.budget import Budget
from narrownet.model.proof import packed
from narrownet.model.verdict import Unsat
from narrownet.verifier.loops import engine, search
from narrownet.verifier.search import finish

WAYS = ("_split", "_induce", "_cover", "_follow", "_unroll")
OPERATORS = {
    "tanh(z)": np.tanh,
    "relu(z)": lambda z: np.maximum(z, 0),
    "sin(z)": np.sin,
    "z*cos(z)": lambda z: z * np.cos(z),
    "clip(z, -0.3, 0.3)": lambda z: z.clip(-0.3, 0.3),
    "z/(1 + z^2)": lambda z: z / (1 + z * z),
}


def posed(unsafe, within="forever", first=0, initially=None, **tables):
    window = {"unsafe": unsafe, "within": within, "from": first}
    return lower(
        System(**tables, property=window | ({"initially": initially} if initially else {}))
    ).problem


def random_loop(seed, size, steps):
    """Return the tables of a disturbed loop, and sampled states (step, orbit, coordinate)."""
    rng = np.random.default_rng(seed)
    a = (np.linalg.qr(rng.normal(size=(size, size)))[0] * 0.6).round(2)
    w, v = rng.normal(size=(4, size)).round(2), (rng.normal(size=(size, 4)) / 16).round(2)
    text, operator = list(OPERATORS.items())[seed % len(OPERATORS)]
    tables = {
        "state": {"x": {"center": 0.5, "radius": 0.25, "size": size}},
        "inputs": {"w": [-1 / 32, 1 / 32]},
        "define": {"A": a, "W": w, "V": v, "z": "W @ x"},
        "next": {"x": f"A @ x + V @ ({text}) + w"},
    }
    x = [rng.choice([0.25, 0.75], (200, size))]
    for _ in range(steps):
        x.append(x[-1] @ a.T + operator(x[-1] @ w.T) @ v.T + rng.choice([-1, 1], (200, 1)) / 32)
    return tables, np.array(x)


def written(problem, *ways, blind=False, jobs=1):
    """Return the records of an `unsat` by only these ways; if `blind`, with no `sat`."""
    records = []
    with ExitStack() as patches:
        for way in {*WAYS, "_sample"} - {*ways}:
            patches.enter_context(mock.patch.object(search._OneCase, way, lambda *_: iter(())))
        for module in ("witnesses", "single_orbit", "search") * blind:
            name = f"narrownet.verifier.loops.{module}.replay"
            patches.enter_context(mock.patch(name, lambda *_: None))
        assert finish(engine.search, problem, Budget.of(100, jobs), records.append) == Unsat()
    return records


def names(records):
    return {record[0] for record in records}


def is_sat(problem):
    return finish(engine.search, problem, Budget.of(100)).status == "sat"


def floats(text):
    return np.frombuffer(base64.b64decode(text)).copy()


def changed(records, name, place, change):
    """Return the records with one entry changed in each of those that have this name."""
    records = copy.deepcopy(records)
    assert name in names(records)
    for record in records:
        if record[0] == name:
            record[place] = change(record[place])
    return records


def no_mutation_passes(problem, records, count=60):
    """Whether neither these records nor any damaged copy are accepted for a `sat` problem."""
    rng = random.Random(0)

    def damaged():
        if rng.random() < 0.5:
            return mutated(records, rng)
        result = copy.deepcopy(records)
        spots = [(r, k) for r, k in places(result) if isinstance(r[k], str) and len(r[k]) % 4 == 0]
        for holder, key in spots:
            if len(holder[key]) > 11 and not holder[key].isdigit() and rng.random() < 0.2:
                numbers = floats(holder[key])
                numbers[rng.randrange(len(numbers))] = rng.choice(
                    [0, -1, 9, np.inf, -np.inf, np.nan]
                )
                holder[key] = packed(numbers)
        return result

    assert is_sat(problem)
    return not any(accepted(problem, r) for r in (records, *(damaged() for _ in range(count))))


def sample_checks(cli, rule):
    """Whether the stored proof uses the rule, and both it and a new one are valid."""
    system, stored = SAMPLES / "v2" / rule / "system.toml", SAMPLES / "v2" / rule / "proof.jsonl"
    assert f'["{rule}"' in stored.read_text()
    assert cli("verify", system, "--proof", "p").out.startswith("unsat")
    return all(cli("check", proof, system).out.startswith("valid") for proof in ("p", stored))
