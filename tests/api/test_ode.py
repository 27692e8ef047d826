import json
import random
from fractions import Fraction
from pathlib import Path

import pytest
from gmpy2 import mpq
from transfer_cases import BB2, BB4, cube_points, random_block, tent

import narrownet
from narrownet import InputError, Query
from narrownet.api.ode import load_field

schemes = pytest.mark.parametrize("scheme", ["euler", "splitting"])


def integrator(path):
    """One period of the scheme, step by step from the file, as the manual states it."""
    document = json.loads(Path(path).read_text())
    h, slope = mpq(1, document["period"]), mpq(document.get("slope", 0))
    phases = [
        (phase, [[mpq(w) for w in row] for row in phase["weights"]], list(map(mpq, phase["bias"])))
        for phase in document["phases"]
    ]

    def period(z):
        z = list(map(mpq, z))
        for phase, weights, bias in phases:
            u = [sum(map(mpq.__mul__, row, z)) + b for row, b in zip(weights, bias, strict=True)]
            if document["scheme"] == "euler":
                z[phase["target"]] += h * (phase["sign"] * max(u[0], 0) / h)
            else:
                z = [x + (a - x) for x, a in zip(z, u, strict=True)]
                z = [x + ((x if x >= 0 else slope * x) - x) for x in z]
        return z

    return period


@schemes
def test_both_schemes_follow_the_four_state_champion(cli, scheme):
    block = narrownet.compile_machine(BB4)
    narrownet.save_network(block, "bb4.json")
    made = cli("ode", "bb4.json", "-o", "field.json", "--scheme", scheme, "--json").json
    assert made["dimension"] == 5
    assert made["period"] == len(json.loads(Path("field.json").read_text())["phases"])
    period = integrator("field.json")
    x = (mpq(1, 3), mpq(1, 3), 0, 0)
    z = [*x, 0]
    for _ in range(107):
        x, z = block(x), period(z)
        assert z == [*x, 0]
    ran = cli("run", "field.json", "--point", "1/3,1/3,0,0", "--steps", 107, "--json").json
    assert (list(map(mpq, ran["point"]))[:4], ran["nonblank"]) == (list(x), 13)
    ran = cli("run", "field.json", "--point", "1/3,1/3,0,0,0", "--steps", 107, "--json").json
    assert list(map(mpq, ran["point"])) == z


@schemes
def test_random_blocks_and_their_period_maps(tmp_path, scheme):
    path = tmp_path / "field.json"
    for seed in range(30):
        size = 4 - seed % 4 // 3
        block = random_block(seed, size, 3, clamped=scheme == "splitting")
        field = narrownet.ode(block, scheme=scheme, output=path)
        assert load_field(path) == field
        period, own, whole = integrator(path), field.period_map(size), field.period_map(5)
        for x in cube_points(seed, 3, size):
            x = [7 * a - 3 for a in x] if scheme == "euler" else x
            padding = [0] * (5 - size)
            assert period(x + padding) == [*block(x), *padding]
            assert own(x) == block(x)
            z = x + [Fraction(-2, 7)] * (5 - size)
            assert list(whole(z)) == period(z)


def test_the_period_map_of_an_edited_field(tmp_path):
    path = tmp_path / "field.json"
    narrownet.ode(random_block(4, clamped=False), output=path)
    document, choose = json.loads(path.read_text()), random.Random(0)
    for _ in range(10):
        phase = choose.choice(document["phases"])
        phase["weights"][0][choose.randrange(5)] = choose.choice(["1", "-1", "0"])
        phase["sign"] = choose.choice([1, -1])
        path.write_text(json.dumps(document))
        for z in cube_points(0, 4, 5):
            assert list(load_field(path).period_map()(z)) == integrator(path)(z)
    document["phases"][-1] = {"target": 4, "sign": 1, "weights": [["0"] * 5], "bias": ["1"]}
    path.write_text(json.dumps(document))
    with pytest.raises(InputError, match="spare coordinates"):
        load_field(path).period_map(4)


@schemes
@pytest.mark.parametrize("spare", [0, 1])
def test_fields_are_verified_at_every_kind_of_horizon(cli, scheme, spare):
    start = [("1/3", "1/3")] * 2 + [(0, 0)] * (2 + spare)
    halted = [(None, None), ("13/16", "14/16"), (None, None), *[(None, 0)] * (1 + spare)]
    narrownet.save_query(Query.boxes(start, halted), "halts.vnnlib")

    def verify(*horizon):
        return cli("verify", "halts.vnnlib", "--network", "field.json", *horizon, "--json").json

    narrownet.ode(narrownet.compile_machine(BB2), scheme=scheme, output="field.json")
    assert [verify("--steps", k)["verdict"] for k in (5, 6)] == ["unsat", "sat"]
    assert verify("--within", 5)["verdict"] == "unsat"
    assert verify("--within", "2^64")["step"] == verify("--forever")["step"] == 6
    cycler = narrownet.compile_machine("0RB1RZ_0LA1RZ")
    narrownet.ode(cycler, scheme=scheme, output="field.json")
    assert verify("--forever")["verdict"] == "unsat"


@schemes
def test_torchdiffeq_agrees_bit_for_bit(scheme):
    import torch
    from torchdiffeq import odeint

    block = narrownet.compile_machine(BB4, digits="dyadic")
    field = narrownet.ode(block, scheme=scheme)
    x, periods = (1, mpq(22, 64), 0, 0), 20
    path = odeint(
        field.torch(),
        torch.tensor([*map(float, x), 0], dtype=torch.float64),
        torch.arange(periods + 1, dtype=torch.float64) * field.duration,
        method="euler",
        options={"step_size": float(field.step_size)},
    )
    for z in path[1:].tolist():
        x = block(x)
        assert z == [*x, 0]
    assert x[3] == 0


def test_only_splitting_needs_the_cube(cli):
    narrownet.save_network(narrownet.Network((narrownet.Layer.dense([[2]], [0]),)), "twice.json")
    assert cli("ode", "twice.json", "-o", "field.json").status == 0
    assert cli("run", "field.json", "--point", 3, "--steps", 10, "--json").json["point"] == ["3072"]
    assert "unit cube" in cli("ode", "twice.json", "-o", "x.json", "--scheme", "splitting").error
    assert "neither euler" in cli("ode", "twice.json", "-o", "x.json", "--scheme", "rk4").error


@schemes
def test_damaged_files_get_an_input_error(tmp_path, scheme):
    path = tmp_path / "field.json"
    narrownet.ode(tent(), scheme=scheme, output=path)
    text, choose, refused = path.read_text(), random.Random(0), 0
    pieces = ["", "[", "]", "{}", '"', "null", "true", "-1", "9", "1.5", '"1/0"', ",", "[]"]
    for _ in range(400):
        at = choose.randrange(len(text))
        path.write_text(text[:at] + choose.choice(pieces) + text[at + choose.randrange(4) :])
        try:
            load_field(path).period_map()
        except InputError:
            refused += 1
    assert refused > 200


@pytest.mark.parametrize("name", ["field", "tent.ode", "FIELD.JSON.GZ"])
def test_a_field_file_may_have_any_name(cli, name):
    narrownet.ode(tent(), output=name)
    ran = cli("run", name, "--point", "1/8,0,0,0", "--steps", 2, "--json").json
    assert ran["point"] == ["1/2", "1", "1", "1/3"]


def test_a_field_takes_neither_a_networks_name_nor_its_place(cli):
    narrownet.save_network(tent(), "tent.json")
    assert "end in .json" in cli("ode", "tent.json", "-o", "field.onnx").error
    assert "overwrite" in cli("ode", "tent.json", "-o", "tent.json").error
    assert narrownet.load_network("tent.json") == tent()
