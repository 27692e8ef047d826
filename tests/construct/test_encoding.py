import json
import random
from dataclasses import replace

import pytest

import narrownet
from narrownet.construct.encoding import Encoding
from narrownet.machines.machine import Configuration
from narrownet.model.numbers import Rational

BLOCK = narrownet.compile_machine("bb2")
CODE = Encoding.of(BLOCK)


def test_points_have_the_digits_of_the_paper():
    # State B is 13 in base 4; the right half is 3 1 1 ..., and the left half 1 3 1 1 ...
    point = CODE.encode(Configuration("B", ("0", "1"), ("1",)))
    assert point == (Rational(11, 24), (7 + Rational(5, 6)) / 16, 0, 0)


@pytest.mark.parametrize("digits", ["paper", "dyadic"])
@pytest.mark.parametrize("size", [2, 3, 16, 40])
def test_long_tapes_come_back(digits, size):
    symbols = tuple(map(str, range(size)))
    code = Encoding(("A",), ("running",), symbols, digits)
    half = (*random.Random(size).choices(symbols, k=30_000), "1")
    assert code.decode(code.encode(Configuration("A", half, half[9:]))) == Configuration(
        "A", half, half[9:]
    )


@pytest.mark.parametrize(
    ("point", "fault"),
    [
        (["1/3", "1/3", 0, 0], None),
        ([1, "1/3", 0, 0], None),
        (["5/8", "1/3", 0, 0], "1 left of the head, in x1, has the base-4 digit 2"),
        (["1/4", "1/3", 0, 0], "2 left of the head, in x1, has the base-4 digit 0"),
        (["1/3", "45/128", 0, 0], "under the head, in x2, has the base-4 digit 2"),
        (["1/3", "1/7", 0, 0], "prefix of no state"),
        (["1/3", 1, 0, 0], "prefix of no state"),
        (["1/3", "1/3", 0, "1/9"], "the flag"),
        ([2, "1/3", 0, 0], "x1 lies outside"),
    ],
)
def test_faults_say_where_and_why(point, fault):
    assert CODE.fault(point) is None if fault is None else fault in CODE.fault(point)


def test_an_endless_tape_is_valid_but_no_configuration():
    with pytest.raises(narrownet.InputError, match="infinitely many"):
        CODE.decode(["7/15", "1/3", 0, 0])


def test_notes_survive_json_and_damage_is_refused():
    notes = json.loads(json.dumps(BLOCK.notes))
    assert Encoding.of(replace(BLOCK, notes=notes)) == CODE
    for key in notes["encoding"]:
        for junk in (None, [], [[]], "x", 7):
            with pytest.raises(narrownet.InputError):
                Encoding.of(replace(BLOCK, notes={"encoding": {**notes["encoding"], key: junk}}))
