"""Pages of every kind of result, from Python and from the command line."""

import html
import re
import sys

import matplotlib
import pytest

import narrownet
from narrownet import Encoding, InputError, Layer, Network, Query, System
from narrownet.model.affine import Affine
from narrownet.model.query import And, Constraint, Or, box_constraints

BB2 = "1RB1LB_1LA1RZ"
HALVING = Network([Layer.dense([["1/2", 0], [0, 1]], [0, 0])])
SUMMING = Network([Layer.dense([[1, 1], [1, -1]], [0, 0]), Layer.dense([[1, 1]], [0], "identity")])
SQUARE, FAR = [(0, 1), (0, 1)], [(3, None), (None, None)]
V = [Affine.variable(i) for i in range(4)]


def titles(page):
    return [html.unescape(title) for title in re.findall("<h2>(.*?)</h2>", page)]


def block(**options):
    network = narrownet.compile_machine(BB2, **options)
    return network, Encoding.of(network).encode(narrownet.load_machine(BB2).initial())


def run_block(change=lambda network: network, **options):
    network, start = block(**options)
    return narrownet.run(change(network), point=start, steps=6)


def smoothed(network):
    return narrownet.smooth(network, activation="tanh", steps=6, delta="1e-3").network


def run_linear(weights, point, steps):
    network = Network([Layer.dense(weights, [0] * len(weights), "identity")])
    return narrownet.run(network, point=point, steps=steps)


def verify(init, target, network=HALVING, **options):
    return narrownet.verify(Query.boxes(init, target), network, jobs=1, **options)


def verify_formula(*parts, **options):
    return narrownet.verify(Query(2, 2, And(parts)), HALVING, jobs=1, **options)


def system(start, following, unsafe=None, within=10):
    wanted = unsafe and {"unsafe": unsafe, "within": within}
    return System(state={"x": start}, next={"x": following}, property=wanted)


DIAGRAM, REGISTERS = "Space-time diagram", "The registers through one step"
CASES = {
    "no step": (lambda: narrownet.run(BB2, steps=0), DIAGRAM),
    "universal": (
        lambda: narrownet.run(BB2, universal=True, steps=50),
        "machine that it simulates",
    ),
    "width 3": (lambda: run_block(width=3), DIAGRAM, REGISTERS, "has no flag"),
    "smooth": (lambda: run_block(smoothed), DIAGRAM, "nearest encoding"),
    "field": (lambda: run_block(narrownet.ode), DIAGRAM),
    "endless tape": (
        lambda: narrownet.run(block()[0], point="1,1/3,0,0", steps=5),
        "repeats for ever",
    ),
    "no encoding": (
        lambda: narrownet.run(block()[0], point="0.6,1/3,0,0", steps=5),
        "raised the flag",
    ),
    "huge": (
        lambda: run_linear([[2, 0], [0, "1/2"]], "1,1", 5000),
        "log₁₀ |x1|",
        "1.412467032e+1505",
    ),
    "2^70 steps": (lambda: run_linear([[0, -1], [1, 0]], "1,0", "2^70"), "step (× 1e21)"),
    "no block": (lambda: narrownet.run(SUMMING, point="1,2", steps=1), "The point"),
    "system run": (lambda: narrownet.run(system(1, "sin(x)"), steps=20), "The coordinates"),
    "one pass, sat": (
        lambda: verify(SQUARE, [(1, None)], SUMMING),
        "The starts",
        "exact pieces",
        "witness",
    ),
    "one pass, one start": (lambda: verify([(1, 1), (0, 0)], [(3, None)], SUMMING), "The ranges"),
    "step 0": (lambda: verify(SQUARE, SQUARE, steps=0), "at step 0", "initial set"),
    "for ever": (lambda: verify(SQUARE, FAR, forever=True), "at any step", "first 50 steps only"),
    "one start": (lambda: verify([(1, 1), (0, 0)], FAR, within=500), "the only orbit"),
    "empty": (lambda: verify([(1, 0), (0, 1)], FAR), "no start to draw"),
    "unbounded": (
        lambda: verify([(0, None), (None, None)], FAR, steps=3),
        "is unbounded",
        "witness trace",
    ),
    "timed out": (lambda: verify(SQUARE, FAR, within=5, timeout=0), "timed-out", "The tube"),
    "X tied to Y": (
        lambda: verify_formula(*box_constraints(SQUARE), Constraint(V[2] - V[0] + V[1]), steps=2),
        "witness trace",
    ),
    "two initial sets": (
        lambda: verify_formula(
            Or((And(box_constraints(SQUARE)), And(box_constraints([(2, 3), (2, 3)])))),
            Constraint(V[0] + V[1] - 5),
            Constraint(9 - V[2]),
            within=3,
        ),
        "exact pieces",
    ),
    "tiny": (lambda: narrownet.verify(system(["1e-400", "2e-400"], "2*x", "x > 1")), "(× 1e-397)"),
    "overflow": (
        lambda: narrownet.verify(system([2, 3], "x*x", "x < 0", 30), timeout=2),
        "The tube",
    ),
    "no property": (
        lambda: narrownet.bound(system([0, 1], "x/2"), steps=5),
        "The ranges",
        "[0, 0.03125]",
    ),
    "fixed points": (
        lambda: narrownet.bound(system([0, 3], "x/2 + 1"), fixed_points=True),
        "fixed points",
    ),
    "no bound": (lambda: narrownet.bound(system([0, 1], "sin(x)"), steps=5, timeout=0), "gap open"),
}


@pytest.mark.filterwarnings("error", "ignore::narrownet.NarrownetWarning")
@pytest.mark.parametrize("case", CASES)
def test_every_kind_of_result_has_a_sensible_page(case, tmp_path):
    make, *expected = CASES[case]
    narrownet.write_report(make(), tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert [text for text in expected if text not in html.unescape(page)] == []
    assert not re.search(r"[ >]-?(nan|inf|None)[ <]", page)


def test_the_pictures_of_each_kind(pages):
    found = {name: titles(path.read_text(encoding="utf-8")) for name, path in pages.items()}
    assert found["run"][:4] == [
        DIAGRAM,
        "The orbit over the Cantor set",
        "The flag across the square",
        REGISTERS,
    ]
    assert {"The state space", "The tube", "The witness trace"} <= set(found["verdict"])
    assert {"The state space", "The tube", "The ranges", "Distance from the target"} <= set(
        found["bound"]
    )
    assert found["audit"][:3] == ["Solved against time", "Outcomes", "Wrong answers and crashes"]


def test_an_audit_has_a_tile_for_each_outcome(pages):
    tiles = re.findall(
        r'title="net.onnx (\w+).vnnlib: ([\w ]+),', pages["audit"].read_text("utf-8")
    )
    assert tiles == [("far", "right"), ("near", "wrong unsat"), ("crash", "crash")]


def test_a_page_refers_to_nothing_outside_itself(pages):
    for path in pages.values():
        page = path.read_text(encoding="utf-8")
        targets = re.findall(r'(?:href="|src="|url\()([^")]{0,5})', page)
        assert all(target.startswith(("#", "data:")) for target in targets)
        assert "<script" not in page and "@import" not in page and "://" not in page


def test_47_million_steps_fit_in_a_small_page(cli, tmp_path):
    assert cli("run", "bb5", "--json", "--report", "bb5.html").json["steps"] == 47_176_870
    assert (tmp_path / "bb5.html").stat().st_size < 2_000_000
    assert f"{DIAGRAM}: the whole run" in titles((tmp_path / "bb5.html").read_text("utf-8"))


@pytest.mark.parametrize("name", ["run", "verdict", "bound"])
def test_with_no_time_for_pictures_the_page_still_has_the_answer(results, name, tmp_path):
    narrownet.write_report(results[name], tmp_path / "page.html", timeout=0)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert re.search("<strong>(halt|sat|bounded)</strong>", page) and '"nn-note"' in page


def test_the_users_matplotlib_settings_neither_matter_nor_change(results, pages, tmp_path):
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        narrownet.write_report(results["audit"], tmp_path / "page.html", title="audit")
        assert matplotlib.rcParams["text.usetex"]
    assert (tmp_path / "page.html").read_bytes() == pages["audit"].read_bytes()


def commands(audited, tmp_path):
    (tmp_path / "s.toml").write_text(
        '[state]\nx = [0, 1]\n[next]\nx = "x/2"\n[property]\nunsafe = "x > 2"\nwithin = 3\n'
    )
    tool = f"{sys.executable} -c print('unknown') {{onnx}} {{vnnlib}}"
    return {
        "run": ["run", BB2],
        "verify": ["verify", "s.toml"],
        "bound": ["bound", "s.toml"],
        "audit": ["challenge", "audit", audited[0], "--tool", tool],
    }


@pytest.mark.parametrize("name", ["run", "verify", "bound", "audit"])
def test_the_flag_writes_a_page_and_leaves_the_output_alone(cli, audited, tmp_path, name):
    words = commands(audited, tmp_path)[name]
    plain, reported = cli(*words), cli(*words, "--report", "new/page.HTML")
    assert (reported.status, reported.out) == (0, plain.out)
    assert "<svg" in (tmp_path / "new" / "page.HTML").read_text("utf-8")


@pytest.mark.parametrize("name", ["run", "verify", "bound", "audit"])
@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("s.toml", "ends in .html"),
        ("s.toml/a.html", "cannot write"),
        ("d.html", "a folder"),
        ("n" * 300 + ".html", "cannot write"),
    ],
    ids=["an input", "under a file", "a folder", "too long"],
)
def test_a_bad_path_is_refused_before_the_work(
    cli, audited, tmp_path, monkeypatch, name, path, cause
):
    words = commands(audited, tmp_path)[name]
    (tmp_path / "d.html").mkdir()
    monkeypatch.setitem(vars(narrownet), name, lambda *_, **__: pytest.fail("the work began"))
    assert cause in cli(*words, "--report", path).error
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["d.html", "s.toml"]


def test_an_interrupted_drawing_keeps_the_old_page(cli, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    (tmp_path / "page.html").write_text("old")
    monkeypatch.setattr("narrownet.report.page.svg", interrupt)
    outcome = cli("run", BB2, "--report", "page.html")
    assert outcome.status == 130 and outcome.out.startswith("halt after 6 steps")
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]


def test_other_values_have_no_page(tmp_path):
    with pytest.raises(InputError, match="a Network has no page"):
        narrownet.write_report(HALVING, tmp_path / "page.html")
