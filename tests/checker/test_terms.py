"""A short record cannot fill the memory with copies of one long number."""

import numpy as np
import pytest
from loop_proofs import posed

from narrownet import System
from narrownet.api.system import true_flow
from narrownet.checker import flow, terms
from narrownet.checker.proof import check_proof
from narrownet.model.proof import ProofError, packed
from narrownet.model.proof_header import header
from narrownet.model.system.continuous import lower_flow

LONG, COPIES = "9" * 1_000, 100
AT_LEAST_0 = ["<=", "0", [[0, "-1"]]]


@pytest.fixture(autouse=True)
def little_room(monkeypatch):
    monkeypatch.setattr(terms, "MAX_PRODUCT_BITS", 2**17)


def objection(size, *records):
    state = {"x": {"center": 0, "radius": 1, "size": size}}
    problem = posed("x[0] > 2", 3, 1, state=state, next={"x": "x"})
    with pytest.raises(ProofError) as caught:
        check_proof(problem, header(problem), iter(records))
    return str(caught.value)


@pytest.mark.parametrize("copies", [1, COPIES])
def test_cuts_of_a_cell_that_read_a_solved_coordinate(copies):
    equal = [["cut", ["<=", f"-{LONG}", [[0, "1"]]]], ["cut", ["<=", LONG, [[0, "-1"]]]]]
    cells = ["cells", [[0, LONG, []]], [AT_LEAST_0] * copies, packed(np.array([-1.0, 1])), 0, 0]
    assert ("long products" if copies > 1 else "cut short") in objection(2, *equal, cells)


@pytest.mark.parametrize("size", [2, COPIES])
def test_a_multiplier_of_a_fact_with_many_terms(size):
    cut = ["cut", ["<=", "0", [[i, "1"] for i in range(size)]]]
    found = objection(size, cut, ["empty", [[2 * size, LONG]]])
    assert ("long products" if size > 2 else "refute nothing") in found


@pytest.mark.parametrize(("rows", "cuts"), [(1, 1), (1, COPIES), (COPIES, 1)])
def test_the_maps_and_cuts_of_a_restart(rows, cuts):
    tables = {"state": {"x": [0, 1]}, "flow": {"x": "-x"}, "solver": {"period": 1}}
    system = true_flow(System(**tables, property={"unsafe": "x > 2", "steps": 3}))
    along, entry = [["0", [[0, LONG]]]], [["0", [[0, "1"]]]] * rows
    restart = ["restart", 1, along, entry, [["0", "1"]], [AT_LEAST_0] * cuts]
    with pytest.raises(ProofError, match="long products" if rows * cuts > 1 else "not inverse"):
        flow.check(lower_flow(system, system.horizon), iter([restart]))
