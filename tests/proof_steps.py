"""Takes the steps of "boxes" sections apart, puts them together, and damages them."""

from typing import NamedTuple

import numpy as np

from narrownet.checker.terms import unpacked
from narrownet.model.steps import KINDS, TYPES, Kind, taken, written_steps

TAKES = {kind: taken(np.array([kind])) for kind in Kind}


class Step(NamedTuple):
    kind: Kind
    at: int = 0
    numbers: tuple = ()
    shares: tuple = ()


def steps_of(records):
    steps = []
    for _, *written in (record for record in records if record[0] == "steps"):
        words, shares, numbers = (iter(a.tolist()) for a in map(unpacked, written, TYPES))
        for word in words:
            i, j = TAKES[word % KINDS]
            taken_shares = tuple(next(shares) for _ in range(i))
            taken_numbers = tuple(next(numbers) for _ in range(j))
            steps.append(Step(Kind(word % KINDS), word // KINDS, taken_numbers, taken_shares))
    return steps


def kinds(records):
    found = [unpacked(record[1], "u4") % KINDS for record in records if record[0] == "steps"]
    return {Kind(kind) for words in found for kind in np.unique(words)}


def section(*steps):
    words = [step.at * KINDS + step.kind for step in steps]
    shares = [share for step in steps for share in step.shares]
    numbers = [number for step in steps for number in step.numbers]
    return [["boxes"], *written_steps(np.array(words), shares, numbers)]


def damaged(steps, rng):
    """Return steps that are still well formed, with a few dropped, repeated or changed."""
    steps = list(steps)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at, how = rng.randrange(len(steps)), rng.randrange(6)
        step = steps[at]
        if how == 0 and len(steps) > 5:
            del steps[at : at + rng.choice([1, 1, 5])]
        elif how == 1:
            steps.insert(at, rng.choice(steps))
        elif how == 2:
            alike = [kind for kind in Kind if TAKES[kind] == TAKES[step.kind]]
            steps[at] = step._replace(kind=rng.choice(alike))
        elif how == 3:
            steps[at] = step._replace(at=abs(step.at + rng.choice([-1, 1, 7])))
        else:
            factor = rng.choice([0, -1, 0.5, 1.001, 1e-300, 1e300])
            numbers = tuple(number * factor for number in step.numbers)
            shares = tuple(rng.choice([0, 2**15, rng.randrange(2**16)]) for _ in step.shares)
            steps[at] = step._replace(numbers=numbers, shares=shares)
    return steps
