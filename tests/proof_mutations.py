"""Damages proofs at random, and asks the checker about them."""

import copy
from pathlib import Path

import narrownet
from narrownet.checker.proof import check_proof
from narrownet.model.numbers import as_text, rational
from narrownet.model.proof import ProofError
from narrownet.model.proof_header import header

SAMPLES = Path(__file__).parent / "checker" / "samples"
JUNK = [None, True, -1, 0, 1, 2, 10**30, 0.5, "", "0", "-1", "1/0", "x", [], [[]], {}, "end"]


def accepted(problem, records):
    """Whether the records pass for this problem, under a header forged to fit it."""
    try:
        check_proof(problem, header(problem), iter(records))
    except ProofError:
        return False
    return True


def places(value):
    for key, inner in enumerate(value):
        yield value, key
        if isinstance(inner, list):
            yield from places(inner)


def mutated(records, rng):
    records = copy.deepcopy(records)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, kind = rng.randrange(len(records)), rng.random()
        if kind < 0.15 and len(records) > 1:
            del records[at : at + rng.choice([1, 1, 2, 5])]
            records = records or [["pieces"]]
        elif kind < 0.25:
            records.insert(at, copy.deepcopy(rng.choice(records)))
        elif kind < 0.35:
            records[at] = rng.choice([["end"], ["cite", 0], ["absurd", []], ["miss", 0, []]])
        elif spots := list(places(records[at])):
            holder, key = rng.choice(spots)
            holder[key] = altered(holder[key], rng)
    return records


def altered(value, rng):
    if rng.random() < 0.2:
        return copy.deepcopy(rng.choice(JUNK))
    if value in ("<", "<="):
        return "<" if value == "<=" else "<="
    if isinstance(value, int):
        return value + rng.choice([-1, 1])
    try:
        return as_text(rational(value) * rng.choice([-1, 0, 1, 2]) + rng.choice([-1, 0, 0, 1]))
    except (narrownet.InputError, TypeError):
        return []
