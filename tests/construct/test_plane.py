import json
import random
from fractions import Fraction
from pathlib import Path

import pytest
from random_machines import random_machine, random_start
from transfer_cases import BB2, BB4, cube_points

import narrownet
from narrownet import InputError, Machine
from narrownet.construct.decoding import Decoder
from narrownet.construct.plane.field import autonomous_field
from narrownet.construct.plane.leaky import sheared_block
from narrownet.construct.plane.shears import reversible_step
from narrownet.machines.reversible import (
    RUN,
    STOP,
    has_tag,
    is_reversible,
    reversible,
    with_tags,
    without_tags,
)
from narrownet.machines.simulator import simulate
from narrownet.model.activation import Activation
from narrownet.model.numbers import Rational
from narrownet.model.query import branches, stated_box

HALF = Rational(1, 2)
# The rows of a Butcher tableau, and then its weights.
METHODS = {
    "euler": ([[]], [1]),
    "midpoint": ([[], [HALF]], [0, 1]),
    "heun": ([[], [1]], [HALF, HALF]),
    "rk4": ([[], [HALF], [0, HALF], [0, 0, 1]], [Rational(n, 6) for n in (1, 2, 2, 1)]),
    "3/8": (
        [[], [Rational(1, 3)], [Rational(-1, 3), 1], [1, -1, 1]],
        [Rational(n, 8) for n in (1, 3, 3, 1)],
    ),
}


def reversible_table(rng):
    """A table that is reversible as it stands, and may lack a rule."""
    states, symbols = "ABC"[: rng.randint(1, 3)], "_ab"[: rng.randint(2, 3)]
    moves = {state: rng.choice("LRLRS") for state in states}
    pairs = [(state, symbol) for state in states for symbol in symbols]
    after = rng.sample(pairs, len(pairs) - rng.randint(0, 1))
    rules = {pair: (a, moves[q], q) for pair, (q, a) in zip(pairs, after, strict=False)}
    return Machine(rules, "A", "_", symbols=symbols)


def tagged_start(rng, source, subject, free=False):
    start = random_start(rng, source)
    return start, with_tags(start, subject.machine.start, "_", subject.history and not free)


def test_the_reversible_machine_follows_its_source():
    rng = random.Random(0)
    for _ in range(80):
        source, free = random_machine(rng), rng.random() < 0.3
        subject = reversible(source, free)
        machine, (start, now) = subject.machine, tagged_start(rng, source, subject, free)
        assert is_reversible(machine)
        for steps in range(1 - free, 8):
            while True:
                now, taken = simulate(machine, now, 1)
                if not taken or has_tag(now.state, RUN, STOP):
                    break
            expected, made = simulate(source, start, steps)
            reached = without_tags(now, "_")
            assert (reached.left, reached.right) == (expected.left, expected.right)
            if made < steps:
                assert subject.outcomes[now.state] == source.status(expected)
            else:
                assert reached.state == expected.state


@pytest.mark.parametrize("width", [2, 3])
def test_the_sheared_block_follows_the_machine_and_keeps_the_cube(width):
    rng = random.Random(width)
    for seed, slope in enumerate([HALF, Rational(1, 100), Rational(9, 10), Rational(3)] * 2):
        source = reversible_table(rng)
        subject = reversible(source)
        step = reversible_step(subject, width == 3)
        block = sheared_block(step, Activation("leaky_relu", slope))
        plane, now = Decoder.of(block.notes, width).layout, tagged_start(rng, source, subject)[1]
        assert block.width == width and not subject.history
        for _ in range(4):
            after, taken = simulate(subject.machine, now, 1)
            image = block(plane.encode(now))
            assert image == plane.encode(after) if taken else width == 2 or image[2] > 0
            now = after
        assert all(0 <= u <= 1 for x in cube_points(seed, 4, width) for u in block(x))


def test_the_flag_stays_zero_exactly_in_the_box_of_a_rule():
    rng = random.Random(0)
    for _ in range(6):
        subject = reversible(random_machine(rng, 2))
        plane, shears, _ = reversible_step(subject, True)
        boxes = [
            plane.box(q, *(([a], []) if q in plane.leftward else ([], [a])))
            for q, a in subject.machine.table
        ]
        for _ in range(100):
            near = [
                rng.choice(side) + Rational(rng.randint(-3, 3), 70) for side in rng.choice(boxes)
            ]
            z = [near[0] + rng.choice([0, 0, 0, 2]), near[1], 0]
            valid = any(
                all(a <= u <= b for u, (a, b) in zip(z, box, strict=False)) for box in boxes
            )
            for shear in shears:
                z[shear.moves] += shear.amount(z[shear.reads])
            assert z[2] == 0 if valid else z[2] > 0


def test_saved_fields_and_blocks_run_as_their_machine(tmp_path):
    rng, path = random.Random(1), tmp_path / "made.json"
    for i in range(24):
        machine = reversible_table(rng) if i % 4 == 3 else random_machine(rng, rng.randint(1, 3))
        word = "".join(rng.choices(machine.symbols, k=3))
        if i % 3:
            narrownet.ode(machine, autonomous=True, dimension=2 + i % 3, output=path)
        else:
            narrownet.compile_machine(machine, contractive=i % 2 == 1, output=path)
        for steps in (0, 1, 2, 6):
            ours, theirs = (narrownet.run(s, input=word, steps=steps) for s in (path, machine))
            fields = ("outcome", "steps", "tape", "nonblank")
            assert [getattr(ours, f) for f in fields] == [getattr(theirs, f) for f in fields]


@pytest.mark.parametrize(
    "words",
    [
        f"ode {BB4} --autonomous",
        f"compile {BB4} --activation leaky_relu",
        f"compile {BB4} --contractive",
        f"compile {BB2} --activation leaky_relu --width 2",
    ],
)
def test_the_champions_halt(cli, words):
    assert cli(*words.split(), "-o", "made.json").status == 0
    ran = cli("run", "made.json", "--json").json
    expected = (107, 13) if BB4 in words else (6, 4)
    assert (ran["outcome"], ran["steps"], ran["nonblank"]) == ("halt", *expected)


def integrated(field, point, method, step):
    rows, weights = METHODS[method]

    def moved(factors, slopes):
        pairs = list(zip(factors, slopes, strict=True))
        return [u + step * sum(a * k[i] for a, k in pairs) for i, u in enumerate(point)]

    for _ in range(int(field.period / step)):
        slopes = []
        for row in rows:
            slopes.append(field.network(moved(row, slopes)))
        point = moved(weights, slopes)
    return tuple(point)


@pytest.mark.parametrize("method", METHODS)
def test_fixed_steps_on_the_weights_make_exactly_one_step_of_the_machine(method):
    rng = random.Random(method)
    for flag, step in ((False, HALF), (True, Rational(1, 3) if method == "heun" else HALF)):
        source = reversible_table(rng)
        subject = reversible(source)
        field = autonomous_field(reversible_step(subject, flag), {})
        plane, now = Decoder.of(field.notes, 3 + flag).layout, tagged_start(rng, source, subject)[1]
        after = plane.encode(simulate(subject.machine, now, 1)[0])
        assert field.lap(plane.encode(now)) == after
        assert (integrated(field, plane.encode(now), method, step) == after) == (method != "euler")


def test_torchdiffeq_and_onnx_follow_the_field(cli):
    import onnxruntime
    import torch
    from torchdiffeq import odeint

    field = narrownet.ode(BB4, autonomous=True, output="field.json")
    laps = [narrownet.run(field, steps=0).point]
    for _ in range(10):
        laps.append(field.lap(laps[-1]))
    exact = torch.tensor([list(map(float, point)) for point in laps], dtype=torch.float64)
    times = torch.arange(11, dtype=torch.float64) * field.period
    path = odeint(field.torch(), exact[0], times, method="rk4", options={"step_size": 0.5})
    assert (path - exact).abs().max() < 1e-9

    assert cli("convert", "field.json", "-o", "f.onnx", "--precision", "float64").status == 0
    narrownet.ode(BB4, autonomous=True, output="direct.onnx")
    point = [Fraction(3, 2), *laps[1][1:]]
    for name in ("f.onnx", "direct.onnx"):
        (rate,) = onnxruntime.InferenceSession(name).run(None, {"X": [list(map(float, point))]})
        assert rate[0].tolist() == list(field.network(point))


def test_a_point_off_the_track_is_refused(cli):
    field = narrownet.ode(BB2, autonomous=True, output="field.json")
    assert "known exactly only" in cli("run", "field.json", "--point", "1,3,0").error
    assert "the symbols are 0, 1" in cli("run", "field.json", "--input", "2").error
    assert narrownet.run(field, point=narrownet.run(field, steps=0).point).tape == "1111"


def test_damaged_files_get_an_input_error(tmp_path):
    path = tmp_path / "field.json"
    narrownet.ode(Machine({("A", "0"): ("1", "R", "B")}, "A", "0"), autonomous=True, output=path)
    text, rng, refused = path.read_text(), random.Random(0), 0
    assert json.loads(text)["version"] == 2
    pieces = ["", "[", "{}", '"', "null", "-1", "9", "1.5", '"1/0"', ",", "[]"]
    for _ in range(300):
        at = rng.randrange(len(text))
        path.write_text(text[:at] + rng.choice(pieces) + text[at + rng.randrange(3) :])
        try:
            narrownet.run(path, steps=2, timeout=1)
        except InputError:
            refused += 1
    assert refused > 150


def test_a_field_of_version_2_keeps_running():
    ran = narrownet.run(Path(__file__).parent / "samples" / "field_v2.json")
    assert (ran.outcome, ran.steps, ran.tape) == ("halt", 1, "1")


# A 1 under the head is accepted, and a blank is rejected.
ONE_FIRST = Machine(
    {("A", "1"): ("0", "R", "Y"), ("A", "0"): ("1", "L", "N")}, "A", "0", accept=["Y"]
)


@pytest.mark.parametrize("width", [2, 3])
def test_reductions_at_these_widths(width):
    options = {"width": width, "activation": "leaky_relu"}
    yes, no = (narrownet.reduce_machine(ONE_FIRST, input=word, **options) for word in "10")
    found = narrownet.verify(yes.query, yes.network, **yes.options)
    assert (found.verdict, found.decoded["tape"]) == ("sat", "1")
    assert narrownet.verify(no.query, no.network, within=12).verdict == "unsat"


@pytest.mark.filterwarnings("ignore:this query shows hardness")
def test_free_cells_reach_the_target_only_by_an_accepted_tape():
    asked = narrownet.reduce_machine(ONE_FIRST, free=True, width=3, activation="leaky_relu")
    (branch,), accepted = branches(asked.query.formula), 0
    (x, _), (low, high), _ = stated_box(branch, 3)
    for i in range(8, 72, 2):
        point = start = (x, low + (high - low) * Rational(i, 512), 0)
        for _ in range(8):
            point = asked.network(point)
            if asked.query.formula.holds((*start, *point)):
                assert asked.decode(start)["tape"][0] == "1"
                accepted += 1
            if point[2]:
                break
    assert accepted
