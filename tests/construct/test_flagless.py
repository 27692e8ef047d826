import random
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from pysat.solvers import Solver
from random_machines import random_machine, random_start
from transfer_cases import BB2

import narrownet
from narrownet import Configuration, InputError, Machine
from narrownet.construct.flagless.block import flagless_block, gap_boxes, moves
from narrownet.construct.plane.encoding import Plane
from narrownet.construct.plane.shears import shears_of
from narrownet.construct.reduction import MachineQuestion
from narrownet.construct.variants import point_reduction
from narrownet.machines.simulator import quickest_input, simulate
from narrownet.machines.sweeping import DONE, sweeping
from narrownet.model.numbers import Rational


def answer(reduction):
    return narrownet.verify(reduction.query, reduction.network, **reduction.options)


def random_clauses(rng):
    variables = rng.randint(1, 5)
    return [
        [v * rng.choice((1, -1)) for v in rng.choices(range(1, variables + 1), k=rng.randint(1, 4))]
        for _ in range(rng.randint(0, 4 * variables))
    ]


@pytest.mark.parametrize(
    ("options", "width", "count"),
    [({"width": 3}, 3, 30), ({"activation": "leaky_relu"}, 4, 6), ({"contractive": True}, 5, 6)],
)
def test_formulas_agree_with_python_sat(options, width, count):
    rng, verdicts = random.Random(0), set()
    for clauses in [[[]], *(random_clauses(rng) for _ in range(count))]:
        reduction = narrownet.reduce_formula(clauses, **options)
        found = answer(reduction)
        with Solver(bootstrap_with=[c for c in clauses if c]) as solver:
            assert found.verdict == ("sat" if solver.solve() and all(clauses) else "unsat")
        assert reduction.network.width == width
        if found.witness:
            assert all(set(c) & set(found.decoded["assignment"]) for c in clauses)
        elif reduction.margin:
            wider = narrownet.Query.boxes([(0, 1)], [(None, "0.999")])
            assert narrownet.verify(wider, reduction.network).verdict == "unsat"
        verdicts.add(found.verdict)
    assert len(verdicts) == 2


@pytest.mark.filterwarnings("ignore:no rule reads")
@pytest.mark.parametrize(
    ("options", "count", "most"),
    [({"width": 3}, 40, 4), ({"activation": "leaky_relu"}, 6, 3), ({"contractive": True}, 8, 1)],
)
def test_machines_agree_with_the_simulator(options, count, most):
    rng, verdicts = random.Random(5), set()
    for _ in range(count):
        machine = random_machine(rng, rng.randint(1, 3))
        machine = replace(machine, accept=rng.choice([None, None, machine.states[::2]]))
        word, steps = (
            "".join(rng.choices(machine.symbols, k=rng.randint(0, 2))),
            rng.randint(0, most),
        )
        free = rng.random() < 0.7
        reduction = narrownet.reduce_machine(
            machine, input=word, free=free, within=steps, **options
        )
        known = machine.initial(word + "_" * (0 if free else steps + 1))
        found = answer(reduction)
        assert found.verdict == ("sat" if quickest_input(machine, known, steps) else "unsat")
        if found.witness and "tape then repeats" not in found.decoded:
            reached, _ = simulate(machine, machine.initial(found.decoded["tape"]), steps)
            assert machine.status(reached) == ("halt" if machine.accept is None else "accept")
        verdicts.add(found.verdict)
    assert len(verdicts) == 2


def test_the_ring_holds_both_sides_of_the_tape():
    """The champion goes two cells left and one right, and halts on blanks after 6 steps."""
    verdicts = [
        answer(narrownet.reduce_machine(BB2, input="000000", free=True, within=t, width=3)).verdict
        for t in (5, 6)
    ]
    assert verdicts == ["unsat", "sat"]


def test_the_sweeping_machine_keeps_exact_time():
    rng, succeeded = random.Random(2), 0
    for _ in range(120):
        source = random_machine(rng).completed()
        start, goals = random_start(rng, source), {q for q in source.halting if q != "N"}
        subject = sweeping(source, start, goals)
        machine, (reached, steps) = subject.machine, simulate(source, start, 6)
        entries = {(rule.state, rule.move) for rule in machine.table.values()}
        assert len(entries) == len(dict(entries))
        assert len(machine.table) == len(machine.states) * len(machine.symbols)
        if reached.state in goals:
            assert simulate(machine, subject.start, subject.steps(steps))[0] == Configuration(DONE)
            succeeded += 1
        else:
            now = subject.start
            for _ in range(subject.steps(6)):
                now = simulate(machine, now, 1)[0]
                assert now.state != DONE
    assert succeeded > 20


def total_table(rng):
    moves = {state: rng.choice("LRS") for state in "AB"}
    rules = {
        (state, read): (rng.choice("_a"), moves[following], following)
        for state in "AB"
        for read in "_a"
        for following in [rng.choice("AB")]
    }
    machine = Machine(rules, "A", "_")
    block = flagless_block(machine, Plane.of_machine(machine, dict.fromkeys("AB", "running")))
    return machine, block, Plane.of_notes(block.notes["plane"], 2)


def test_an_invalid_point_never_becomes_valid():
    """The shears are one to one, so undoing them leaves only the rewrite's preimages to find."""
    rng = random.Random(3)
    for _ in range(6):
        machine, block, plane = total_table(rng)
        shears = shears_of(list(moves(machine, plane)))

        def undone(*z, shears=shears):
            z = list(z)
            for shear in reversed(shears):
                z[shear.moves] -= shear.amount(z[shear.reads])
            return z

        for gap in gap_boxes(plane):
            assert all(undone(x, y)[1] > 2 * len(machine.states) for x, y in product(*gap))
        now = random_start(rng, machine)
        for _ in range(4):
            now, before = simulate(machine, now, 1)[0], now
            assert block(plane.encode(before)) == plane.encode(now)
            x, y = undone(*replace(plane, frame=Plane.frame).encode(now))
            preimages = []
            for state, symbol in machine.table:
                low = plane.box(state, (), [symbol])[1][0]
                # On a widened cell the rewrite is a translation by a whole number of cells.
                point = plane.point(x, low + (y - low) % Rational(1, 2))
                if block(point) == plane.encode(now):
                    preimages.append(plane.decode(point))
            assert plane.decode(plane.encode(before)) in preimages
            assert all(simulate(machine, point, 1)[0] == now for point in preimages)
        for _ in range(6):
            # An even digit, a few cells out on one side.
            cells, bad = rng.choices("_a", k=rng.randint(1, 3)), Rational(5, 8)
            halves = [plane.code.half(cells, bad), plane.code.half(cells)]
            rng.shuffle(halves)
            point = plane.point(*halves)
            for _ in range(5):
                point = block(point)
                with pytest.raises(InputError, match="no encoding"):
                    plane.decode(point)


def test_a_box_of_full_dimension_reaches_a_single_point():
    machine = Machine({("A", "_"): ("_", "R", "Y")}, "A", "_", accept=["Y"])
    for within, met in ((1, True), (0, False)):
        reduction = point_reduction(
            MachineQuestion.of(machine, machine.initial(""), True, within, False)
        )
        sides = [c.form for c in reduction.query.formula.parts]
        corner = [max(-f.constant for f in sides if f.terms == ((i, 1),)) for i in range(2)]
        start = [(u, u) for u in corner]
        target = [(-f.constant,) * 2 for i in (2, 3) for f in sides if f.terms == ((i, 1),)]
        query = narrownet.Query.boxes(start, target)
        found = narrownet.verify(query, reduction.network, **reduction.options)
        assert (found.verdict == "sat") == met
        assert not met or (found.step, found.decoded) == (reduction.horizon.last, {"tape": ""})


def test_contractive_layers_have_norm_at_most_one_half():
    rng = random.Random(4)
    for _ in range(4):
        machine = random_machine(rng)
        plain, block = (narrownet.compile_machine(machine, contractive=c) for c in (False, True))
        assert max(np.linalg.norm(layer.floats[0], 2) for layer in block.layers) <= 0.5
        assert not any(row.constant for layer in block.layers for row in layer.rows)
        x = tuple(Rational(rng.randrange(98), 97) for _ in range(4))
        *scaled, scale = block(block((*x, 1)))
        assert tuple(u / scale for u in scaled) == plain(plain(x))
