"""The rule for boxes that cover each step, as grids and widening write it."""

import numpy as np
import pytest
from loop_proofs import (
    changed,
    floats,
    is_sat,
    names,
    no_mutation_passes,
    posed,
    random_loop,
    sample_checks,
    written,
)
from proof_mutations import accepted

from narrownet.model.proof import packed
from narrownet.verifier.loops import grids

LOGISTIC = {"state": {"x": [0.2, 0.8]}, "next": {"x": "3.9*x*(1 - x)"}}
CLOCK = {"state": {"x": 0, "t": 0}, "next": {"x": "cos(t)", "t": "t + 1"}}
SQUARES = {"state": {"x": [2, 3]}, "next": {"x": "x*x"}}
SLIDE = {"state": {"x": [0, 1], "y": 0}, "next": {"x": "x", "y": "1 - x + sin(x)/100"}}
MIXING = {
    "state": {"h": 0, "p": [0.1, 0.3]},
    "inputs": {"w": [-9, 9]},
    "define": {"z": "sigmoid(h + w)"},
    "next": {"h": "z*h + (1 - z)*tanh(w + p)", "p": "p"},
}


@pytest.mark.parametrize("seed", range(12))
def test_random_loops_have_proofs_that_fit_no_nearer_target(seed):
    first, within = [(1, 8), (5, 5), (3, "forever")][seed % 3]
    tables, x = random_loop(seed, 2, 60 if within == "forever" else within)
    top = x[first:, :, 0].max()
    safe, unsafe = (posed(f"x[0] > {top + gap}", within, first, **tables) for gap in (0.05, -0.01))
    records = written(safe, "_cover", jobs=1 + seed % 2)
    assert "grid" in names(records)
    assert accepted(safe, records) and not accepted(unsafe, records)


@pytest.mark.parametrize(
    ("tables", "safe", "unsafe", "first", "way"),
    [
        (LOGISTIC, "x > 0.98", "x > 0.97", 0, "_cover"),
        (SLIDE, "x > 0.51 and y > 0.51", "x > 0.49 and y > 0.49", 1, "_cover"),
        (CLOCK, "x > 1", "x >= 1", 0, "_induce"),
        (CLOCK, "x > 1", "x > 0.9", 16, "_induce"),
        (SQUARES, "x < 4", "x <= 4", 1, "_induce"),
        (MIXING, "h < -1", "h < -0.9", 0, "_induce"),
    ],
)
def test_a_proof_is_no_proof_of_a_neighbour_that_is_sat(tables, safe, unsafe, first, way):
    problem = posed(safe, first=first, **tables)
    records = written(problem, way)
    assert "grid" in names(records) and accepted(problem, records)
    assert no_mutation_passes(posed(unsafe, first=first, **tables), records, 30)
    assert not accepted(problem, records[:-1])


def test_the_boxes_must_cover_every_image():
    problem = posed("x > 0.98", first=1, **LOGISTIC)
    records = written(problem, "_cover")
    for name, place, change in [
        ("boxes", 2, lambda boxes: packed(floats(boxes).reshape(-1, 2) - np.array([0, 1e-6]))),
        ("boxes", 2, lambda boxes: packed(floats(boxes).reshape(-1, 2) + np.array([1e-6, 0]))),
        ("grid", 2, lambda tiles: []),
        ("grid", 2, lambda tiles: [[0, 1.0, -0.01, 100]]),
        ("grid", 3, lambda gathered: 0),
        ("grid", 3, lambda gathered: 2),
    ]:
        assert not accepted(problem, changed(records, name, place, change)), (name, place)


def test_a_box_whose_image_was_not_checked_does_not_stay():
    """Steps 1 and 2 do not count, and the orbit is in the target at every odd step."""
    problem = posed("x > 0.5", first=3, state={"x": 0}, next={"x": "1 - x"})
    steps = [
        record for x in (0, 1) for record in (["boxes", 1, packed([x, x]), ["", ""]], ["step"])
    ]
    assert not accepted(problem, [["grid", [0], [[0, 0.5, 1.0, 1]], 3], *steps, ["step"]])


def test_a_finite_horizon_is_covered_to_its_last_step():
    def counting(within):
        return posed("x > 6.5", within, 1, state={"x": [0, 0.1]}, next={"x": "x + 1 + sin(x)/99"})

    records = written(counting(6), "_cover")
    assert accepted(counting(6), records)
    assert not accepted(counting(7), records) and not accepted(counting(7), [*records, ["step"]])


def test_step_zero_gets_a_section_of_its_own_when_only_a_region_keeps_it_safe():
    state, following = {"x": [0.2, 0.8], "y": [0, 1]}, LOGISTIC["next"] | {"y": "0"}
    problem = posed("x > 0.98 or y > 0.5", initially="y*y < 0.2", state=state, next=following)
    records = written(problem, "_split", "_cover")
    assert {"start", "outside", "grid"} <= names(records) and accepted(problem, records)


def test_a_fault_in_the_engines_rounding_is_caught(monkeypatch):
    problem, in_units = posed("x < 0.1", first=1, **LOGISTIC), grids.FloatGrid._in_units
    assert is_sat(problem)

    def short(grid, boxes, spare=0):
        return in_units(grid, np.minimum(boxes, 0.96), spare)

    monkeypatch.setattr(grids.FloatGrid, "_in_units", short)
    assert not accepted(problem, written(problem, "_cover"))


def test_the_command_writes_and_checks_and_the_stored_proof_still_checks(cli):
    assert sample_checks(cli, "grid")
