"""Queries about several networks, hidden and named tensors, products, and many `or`s."""

import itertools
import random
from fractions import Fraction
from pathlib import Path

import pytest
import z3
from onnx_cases import model
from text_mutations import assert_only_input_errors

import narrownet
from narrownet import InputError, Layer, Network, load_query, save_network, save_query
from narrownet.api.question import load_declared, pose
from narrownet.formats.vnnlib_reader import parse_vnnlib
from narrownet.model.problem import Horizon
from narrownet.passes import disjunctions

RELU = Network([Layer.dense([[1]], [0]), Layer.dense([[1]], [0], "identity")])
STEEPER = Network([Layer.dense([[1]], [0]), Layer.dense([["9/8"]], [0], "identity")])
FOLD = Network(
    [Layer.dense([[1, 1], [1, -1]], [0, 0]), Layer.dense([[1, -2], [0, 1]], [0, 0], "identity")]
)
PLANE = "".join(f"(declare-const {name} Real)" for name in ("X_0", "X_1", "Y_0", "Y_1"))
SQUARE = "(assert (<= -1 X_0 1))(assert (<= -1 X_1 1))"


def two(assertions, relation=""):
    return (
        "(vnnlib-version <2.0>)\n"
        "(declare-network f (declare-input A real []) (declare-output B real []))\n"
        f"(declare-network g {relation} (declare-input C real []) (declare-output D real []))\n"
        f"(assert (<= 0 A 1)) (assert (and {assertions}))"
    )


def in_z3(text, definitions):
    """Return z3's verdict on a query's assertions, given what the outputs are."""
    names = [name for name in ("A", "B", "C", "D", "X_0", "X_1", "Y_0", "Y_1") if name in text]
    head = "".join(f"(declare-const {name} Real)" for name in names)
    head += "(define-fun relu ((x Real)) Real (ite (< x 0) 0 x))"
    solver = z3.Solver()
    solver.from_string(f"{head}{text[text.index('(assert') :]}(assert (and {definitions}))")
    return str(solver.check())


@pytest.mark.parametrize(
    ("assertions", "free"),
    [
        ("(= A C) (>= (- D B) 0.125)", 1),
        ("(= A C) (> (- D B) 0.125)", 1),
        ("(= (* 2 C) (+ A 1)) (< (- D B) 0.125)", 1),
        ("(= (* 2 C) (+ A 1)) (<= (- D B) 0.125) (<= C 7)", 1),
        ("(<= A C) (< C A)", 1),
        ("(<= -0.25 (- C A) 0.25) (>= (- D B) 0.40625)", 2),
        ("(<= -0.25 (- C A) 0.25) (<= 0 C 1) (>= (- D B) 0.38)", 2),
        ("(<= -0.25 (- C A) 0.25) (<= 0 C 1) (>= (- D B) 0.375)", 2),
        ("(<= 1 (- C A) 0)", 2),
        ("(= C (- B 0.5)) (>= D 0.5625)", 1),
        ("(= C (- B 0.5)) (>= D 0.5) (<= C 0.4)", 1),
        ("(<= 0 (- C B) 1) (>= D 2.25)", 2),
        ("(or (= A C) (= C 2)) (> (- D B) 1)", 2),
        ("(<= A C 1) (< D B)", 2),
    ],
)
def test_two_networks_against_z3(assertions, free, tmp_path):
    query, networks = parse_vnnlib(text := two(assertions)), {"g": STEEPER, "f": RELU}
    result = narrownet.verify(query, networks, proof=tmp_path / "p")
    assert result.verdict == in_z3(text, "(= B (relu A)) (= D (* 1.125 (relu C)))")
    assert load_declared(query, networks).inputs == free
    if result.verdict == "sat":
        assert result.reached == (*RELU(result.witness[:1]), *STEEPER(result.witness[1:]))
    else:
        assert narrownet.check(tmp_path / "p", query, networks).valid


@pytest.fixture
def files(cli):
    save_network(RELU, "a.onnx")
    save_network(STEEPER, "b.json")
    Path("two.vnnlib").write_text(two("(== A C) (>= (- D B) 0.125)", "(isomorphic-to f)"))
    Path("same.vnnlib").write_text(two("(<= A C 1) (< D B)", "(equal-to f)"))
    Path("one.vnnlib").write_text("(declare-const X_0 Real)(declare-const Y_0 Real)")


def given(*networks):
    return [word for network in networks for word in ("--network", network)]


def test_the_witness_has_every_declared_tensor(cli, files):
    witness = "sat A real [] 1.0 B real [] 1.0 C real [] 1.0 D real [] 1.125"
    for networks in ["g=b.json", "f=a.onnx"], ["[('f', 'a.onnx'), ('g', 'b.json')]"]:
        assert cli("verify", "two.vnnlib", *given(*networks)).out.split() == witness.split()
    for networks in ["a.onnx"], ["f=a.onnx"], ["f=a.onnx", "g=./a.onnx"]:
        assert cli("verify", "same.vnnlib", *given(*networks)).out == "unsat\n"
    both = {"f": "a.onnx", "g": "b.json"}
    ranges = narrownet.bound("two.vnnlib", both, gap=0, report="ranges.html")
    assert ranges.outer == ((0, 1), (0, Fraction(9, 8)))
    assert narrownet.verify("two.vnnlib", both, report="witness.html").witness == (1, 1)
    save_query(load_query("same.vnnlib"), "again.vnnlib")
    assert load_query("again.vnnlib").networks == load_query("same.vnnlib").networks


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["two.vnnlib", *given("f=a.onnx")], "no network is given for 'g'"),
        (["two.vnnlib", *given("a.onnx", "b.json")], "give --network f=NET --network g=NET"),
        (["two.vnnlib", *given("f=a.onnx", "g=b.json", "h=b.json")], "'f', 'g', not 'h'"),
        (["two.vnnlib", *given("f=a.onnx", "f=b.json")], "more than one network"),
        (["two.vnnlib", *given("f=a.onnx", "g=b.json"), "--forever"], "about one step"),
        (["two.vnnlib", *given("f=a.onnx", "g=b.json"), "--proof", "b.json"], "overwrite"),
        (["same.vnnlib", *given("f=a.onnx"), "--delta", "0.1"], "about one network"),
        (["same.vnnlib", *given("f=a.onnx", "g=b.json")], "'g' is declared equal to 'f'"),
        (["one.vnnlib", *given("a.onnx", "b.json")], "about one network, not 2"),
    ],
)
def test_networks_that_do_not_match_the_declarations(cli, files, words, cause):
    assert cause in cli("verify", *words).error


def declaring(clauses, assertion="true"):
    return parse_vnnlib(f"(declare-network f {clauses})(assert {assertion})")


@pytest.fixture
def joined(tmp_path):
    """Out = relu(a) + b, with a of [1, 2, 3] and b of [1]."""
    nodes, path = ["h;1 = Relu a", "Out = Add h;1 b"], tmp_path / "joined.onnx"
    path.write_bytes(model(nodes, {"a": (1, 2, 3), "b": (1,)}, outputs=["Out"]))
    return path


@pytest.mark.parametrize(
    ("inputs", "output", "fits"),
    [
        (["1,2,3", "1"], "1,2,3", True),
        (["2,1,3", ""], "2,3", True),
        (["1", "1,2,3"], "1,2,3", False),
        (["1,3,2", "1"], "1,2,3", False),
        (["7"], "1,2,3", False),
        (["1,2,3", "1"], "6", False),
    ],
)
def test_declared_tensors_fit_one_by_one(joined, inputs, output, fits):
    clauses = "".join(f"(declare-input X{i} real [{shape}])" for i, shape in enumerate(inputs))
    query = declaring(f"{clauses}(declare-output Y real [{output}])")
    if fits:
        assert load_declared(query, joined).inputs == 7
    else:
        with pytest.raises(InputError, match="declare the same shapes, in the same order"):
            load_declared(query, joined)


def test_a_query_without_shapes_still_fits_when_saved_as_version_2(joined, tmp_path):
    query = narrownet.Query.boxes([(0, 1)] * 7, [(3, None)] * 6)
    save_query(query, tmp_path / "q.vnnlib", version="2.0")
    assert narrownet.verify(tmp_path / "q.vnnlib", joined).verdict == "unsat"


def test_hidden_tensors(joined):
    clauses = (
        "(declare-input A real [2,3])(declare-input B real [])"
        '(declare-hidden H real [2,3] "h;1")(declare-output Y real [2,3])'
    )
    fixed = "".join(f"(= A[{i},{j}] {3 * i + j - 2})" for i in range(2) for j in range(3))
    found = narrownet.verify(declaring(clauses, f"(and {fixed} (= B H[1,2]))"), joined)
    assert found.reached == (0, 0, 0, 1, 2, 3, 3, 3, 3, 4, 5, 6)
    assert narrownet.verify(declaring(clauses, "(< H[0,1] 0)"), joined).verdict == "unsat"
    with pytest.raises(InputError, match=r"'H' \[3, 2\], but the model has"):
        narrownet.verify(declaring(clauses.replace("H real [2,3]", "H real [3,2]")), joined)


def test_version_1_names_variables_after_the_tensors_in_any_order(cli, joined):
    cells = [f"0-{i}-{j}" for i in range(2) for j in range(3)]
    names = [*(f"Out_{cell}" for cell in cells), "b_0", *(f"a_{cell}" for cell in cells[::-1])]
    text = "".join(f"(declare-fun {name} () Real)" for name in names)
    text += "".join(f"(assert (= a_{cell} {k}))" for k, cell in enumerate(cells))
    Path("q.vnnlib").write_text(f"{text}(assert (= Out_0-1-0 13))")
    shown = cli("verify", "q.vnnlib", "--network", joined).out
    assert shown.startswith("sat\n((a_0-0-0 0.0)\n (a_0-0-1 1.0)\n")
    assert " (b_0 10.0)\n (Out_0-0-0 10.0)\n" in shown
    Path("q.vnnlib").write_text(text.replace("Out", "out"))
    assert "model's outputs, 'Out'" in cli("verify", "q.vnnlib", "--network", joined).error


def test_an_operator_needs_no_space_after_it():
    clauses = "(declare-input X real [2])(declare-output Y real [])"
    tight = declaring(clauses, "(or(<=(-X[0])(*2 Y))( >=X[1]-1.5)(==(+Y 1)(-X[0]X[1])))")
    spaced = "(or (<= (- X[0]) (* 2 Y)) (>= X[1] -1.5) (== (+ Y 1) (- X[0] X[1])))"
    assert tight == declaring(clauses, spaced)


FOLDED = "(= Y_0 (- (relu (+ X_0 X_1)) (* 2 (relu (- X_0 X_1))))) (= Y_1 (relu (- X_0 X_1)))"


@pytest.mark.parametrize(
    "assertion",
    [
        "(>= (* X_0 Y_0) 1.9)",
        "(>= (* X_0 Y_0) 2.1)",
        "(and (<= (+ (* X_0 X_0) (* X_1 X_1)) 0.5) (> Y_1 0.95))",
        "(or (< (* Y_1 Y_1 Y_1) -0.1) (> (* (- Y_0 1) X_1 X_1) 1.1))",
    ],
)
def test_products_against_z3(assertion):
    text = f"{PLANE}{SQUARE}(assert {assertion})"
    result = narrownet.verify(parse_vnnlib(text), FOLD, timeout=60)
    assert result.verdict == in_z3(text, FOLDED)
    assert result.verdict == "unsat" or result.reached == FOLD(result.witness)


def test_what_takes_no_products_says_so():
    disc = parse_vnnlib(f"{PLANE}{SQUARE}(assert (<= (* X_0 X_0) 0.25))")
    with pytest.raises(InputError, match="starts is not linear"):
        narrownet.bound(disc, FOLD)
    with pytest.raises(InputError, match="about one step"):
        narrownet.verify(disc, FOLD, within=3)
    target = parse_vnnlib(f"{PLANE}{SQUARE}(assert (<= (* X_0 Y_0) 0.25))")
    assert narrownet.bound(target, FOLD, gap=0).outer == ((-4, 2), (0, 2))


def random_formula(choose, depth):
    if not depth:
        a, b = choose.sample(["X_0", "X_1", "Y_0", "Y_1"], 2)
        return f"({choose.choice(['<', '<='])} (- {a} {b}) {choose.randint(-1, 1)})"
    parts = [random_formula(choose, choose.randrange(depth)) for _ in range(choose.randint(2, 3))]
    return f"({'or' if depth % 2 else 'and'} {' '.join(parts)})"


@pytest.mark.parametrize("seed", range(12))
def test_folded_disjunctions_hold_at_the_same_points(seed, monkeypatch):
    monkeypatch.setattr(disjunctions, "FEW_BRANCHES", 1)
    choose = random.Random(seed)
    text = PLANE + SQUARE + "".join(f"(assert {random_formula(choose, 3)})" for _ in range(4))
    query = parse_vnnlib(text)
    problem = pose(query, FOLD, Horizon.of()).problem
    assert problem.network.outputs > 2
    # On this grid many constraints are met with equality.
    for start in itertools.product([Fraction(k, 2) for k in range(-2, 3)], repeat=2):
        state = problem.network(start)
        assert query.holds(start, state[:2]) == any(
            all(c.holds(start) for c in case.init) and all(c.holds(state) for c in target)
            for case in problem.cases
            for target in case.targets
        )


@pytest.mark.parametrize(("edge", "verdict"), [(9, "unsat"), (1.5, "sat")])
def test_forty_ors_are_not_multiplied_out(edge, verdict):
    ors = (f"(assert (or (>= Y_0 {edge - k / 64}) (>= Y_1 {edge + k / 64})))" for k in range(40))
    assert narrownet.verify(parse_vnnlib(PLANE + SQUARE + "".join(ors)), FOLD).verdict == verdict


def test_branches_that_are_written_out_have_no_limit_of_their_own():
    query = parse_vnnlib(f"{PLANE}{SQUARE}(assert (or {'(<= Y_0 -9) ' * 100_001}))")
    assert len(pose(query, FOLD, Horizon.of()).problem.cases[0].targets) == 100_001


@pytest.mark.parametrize(
    "text",
    [
        two("(== A C) (>=(*D B)0.125)", "(equal-to f)").replace(
            "(declare-output D", '(declare-hidden H real [2] "h") (declare-output D'
        ),
        "(declare-fun a_0-0 () Real)(declare-const b_0 Real)(assert (and (< a_0-0 1) (< b_0 2)))",
    ],
    ids=["2.0", "1.0"],
)
def test_mutants(text, tmp_path):
    assert_only_input_errors(load_query, text, tmp_path / "q.vnnlib", 400)
