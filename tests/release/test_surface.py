"""Programs and scripts written against release 0.1.0 keep working.

`surface.json` lists that release's parameters and flags. It only ever grows, at a release.
"""

import argparse
import inspect
import json
from fractions import Fraction
from pathlib import Path

import pytest

import narrownet
from narrownet import Layer, Network, Query
from narrownet.cli.main import _parser

RELEASED = json.loads((Path(__file__).parent / "surface.json").read_text(encoding="utf-8"))
TENT = [Layer.dense([[1], [1]], [0, "-1/2"]), Layer.dense([["3/2", -3]], [0], "identity")]


def parameters(name):
    """Each parameter as `name`, `name=default`, or after a `*` if it is only a keyword."""
    subject = narrownet
    for part in name.split("."):
        subject = getattr(subject, part)
    found = []
    for p in inspect.signature(subject).parameters.values():
        plain = p.default is None or isinstance(p.default, bool | int | float | str | tuple)
        default = "" if p.default is p.empty else f"={p.default!r}" if plain else "=..."
        found.append("*" * (p.kind == p.KEYWORD_ONLY) + p.name + default)
    return found


def flags(command):
    """Whether each flag of a command, such as `challenge make`, takes a value."""
    parser = _parser(command.partition(" ")[0])
    for word in command.split():
        (choice,) = [a for a in parser._actions if isinstance(a, argparse._SubParsersAction)]
        parser = choice.choices[word]
    return {flag: a.nargs != 0 for a in parser._actions for flag in a.option_strings}


def test_every_name_is_exported():
    assert set(RELEASED["names"]) <= set(narrownet.__all__)


@pytest.mark.parametrize("name", RELEASED["parameters"])
def test_calls_keep_their_meaning(name):
    then, now = RELEASED["parameters"][name].split(), parameters(name)
    defaults = {p.lstrip("*").partition("=")[0]: p.partition("=")[2] for p in now}
    for i, parameter in enumerate(then):
        label, _, default = parameter.partition("=")
        assert label.startswith("*") or now[i].partition("=")[0] == label
        new = defaults.pop(label.lstrip("*"))
        # None may stand for a default that is worked out later.
        assert not default or new in (default, "None") or (default == "..." and new)
    assert all(defaults.values()), "a new parameter needs a default"


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_flags_are_kept(command):
    now = flags(command)
    for flag in RELEASED["flags"][command].split():
        assert now[flag.removesuffix("=")] == flag.endswith("=")


def test_machines(tmp_path):
    rules = {("scan", "1"): ("1", "R", "scan"), ("scan", "_"): ("1", "S", "yes")}
    machine = narrownet.Machine(rules, start="scan", blank="_", accept=["yes"])
    run = narrownet.run(machine, input="11")
    assert (run.outcome, run.state, run.tape, run.nonblank) == ("accept", "yes", "111", 3)
    assert run.steps == 3 and run.stopped is not None and len(run.point) == 4
    block = narrownet.compile_machine(narrownet.load_machine("bb2"), width=4)
    assert (block.inputs, block.outputs, block.width) == (4, 4, 4) and block.depth > 1
    encoding, start = narrownet.Encoding.of(block), narrownet.Configuration("A")
    assert encoding.decode(block(encoding.encode(start))).state == "B"
    assert encoding.fault([Fraction(1, 7)] * 4) and not encoding.fault(encoding.encode(start))
    code = narrownet.block_code("bb2x3")
    assert len(code.machine.symbols) == 2 and code.decode(code.encode(start)).state == "A"
    assert narrownet.compile_universal().width == 4
    assert narrownet.demo() is not None
    narrownet.write_report(run, tmp_path / "run.html", title="Three ones", timeout=1)
    assert "Three ones" in (tmp_path / "run.html").read_text(encoding="utf-8")


def test_reductions():
    halting = narrownet.reduce_machine("bb2", input="", free=False, within=6)
    found = narrownet.verify(halting.query, halting.network, **halting.options)
    assert (found.verdict, found.step) == ("sat", 6) and halting.margin > 0
    formula = narrownet.reduce_formula([[1], [-2]])
    found = narrownet.verify(formula.query, formula.network, **formula.options)
    assert formula.query.holds(found.witness, found.reached)
    assert formula.decode(found.witness) == found.decoded == {"assignment": [1, -2]}


def test_questions(tmp_path):
    tent, proof = Network(TENT), tmp_path / "tent.proof"
    query = Query.boxes(init=[("1/4", "5/8")], target=[("4/5", None)])
    safe = narrownet.verify(query, tent, forever=True, proof=proof, monitor=narrownet.Monitor())
    assert (safe.verdict, safe.proof, safe.reason) == ("unsat", str(proof), "")
    assert safe.seconds > 0 and safe.safe_steps >= 0
    checked = narrownet.check(proof, query, tent, within="2^64")
    assert checked.valid and "for ever" in checked.claim
    assert narrownet.check(proof, query, tent.unroll(2)).reason
    ranges = narrownet.bound(query, tent, steps=2, gap=0)
    assert ranges.inner == ranges.outer == ((Fraction(3, 8), Fraction(3, 4)),)
    assert ranges.names == ("Y_0",) and not ranges.reason and len(ranges.tube) == 3
    system = narrownet.System(
        state={"x": 0},
        inputs={"w": [0, 1]},
        next={"x": "x + w"},
        property={"unsafe": "x >= 2", "within": 2},
    )
    found = narrownet.verify(narrownet.load_system(system))
    assert found.trace == ((0,), (1,), (2,)) and found.inputs[:2] == ((1,), (1,))
    with pytest.raises(narrownet.InputError):
        narrownet.verify(query, tent, steps=1, forever=True)


def test_files(tmp_path):
    third = Network([Layer.dense([["1/3"]], [0], activation="relu")])
    with pytest.warns(narrownet.NarrownetWarning):
        saved = narrownet.save_network(third, tmp_path / "a.onnx")
    assert saved.changed == 1 and 0 < saved.largest < 1e-7
    assert narrownet.convert(tmp_path / "a.onnx", tmp_path / "a.json").changed == 0
    assert narrownet.load_network(tmp_path / "a.json")([3]) == saved.network([3])
    query = Query.boxes([(0, 1)], [(1, None)])
    narrownet.save_query(query, tmp_path / "a.vnnlib", version="1.0", comment="one")
    assert narrownet.load_query(tmp_path / "a.vnnlib") == query
    (tmp_path / "list.csv").write_text("a.json,a.vnnlib,60\n")
    done = narrownet.batch(tmp_path / "list.csv", tmp_path / "out.csv")
    assert (done.counts, done.resumed, done.remaining) == ({"unsat": 1}, 0, 0)
    (row,) = done.rows
    assert (row.onnx, row.vnnlib, row.verdict) == ("a.json", "a.vnnlib", "unsat")
    assert row.seconds == done.seconds


def test_transfers(tmp_path):
    square = narrownet.CustomActivation(lambda x: x * x, center=1, radius=1, second=2, third=0)
    made = narrownet.smooth(Network(TENT), square, steps=1, delta="1e-3")
    assert made.error_bound <= Fraction(1, 1000)
    assert (made.width, made.depth) == (made.network.width, made.network.depth)
    reduction = narrownet.reduce_smooth("1RZ1RZ", "softplus", within=1)
    assert reduction.delta > 0 and reduction.source.width == 4
    narrownet.ode(Network(TENT), scheme="euler", output=tmp_path / "field.json")
    field = narrownet.load_field(tmp_path / "field.json")
    assert field.dimension == 5 and field.period >= field.step_size > 0 and callable(field.torch)


def test_challenges(tmp_path):
    suite = narrownet.make_challenge(tmp_path, seed=1, families=["leaky"], jobs=1)
    assert suite.folder == tmp_path and len(suite.instances) == 4
    audit = narrownet.audit(suite.folder, "echo unsat {onnx} {vnnlib}")
    assert (audit.correct, audit.wrong, audit.undecided, len(audit.outcomes)) == (2, 2, 0, 4)
    assert audit.tracks["float32"].wrong == audit.families["leaky"].wrong == 2


@pytest.mark.parametrize("words", RELEASED["json"])
def test_json_keeps_its_keys(cli, words):
    narrownet.reduce_machine("bb2", output=".")
    narrownet.save_network(Network(TENT), "tent.json")
    narrownet.verify("query.vnnlib", "network.json", proof="p")
    Path("list.csv").write_text("network.json,query.vnnlib\n")
    assert set(RELEASED["json"][words].split()) <= set(cli(*words.split(), "--json").json)
