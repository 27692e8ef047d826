import itertools
import re
from pathlib import Path

import pytest
import z3
from text_mutations import assert_only_input_errors

from narrownet import InputError, Layer, NarrownetWarning, Network, Query, load_query, save_query
from narrownet.formats.vnnlib import check_declarations, witness_lines
from narrownet.formats.vnnlib_reader import parse_vnnlib
from narrownet.formats.vnnlib_writer import vnnlib_text
from narrownet.model.numbers import Rational
from narrownet.model.query import And, Constraint, Or

SAMPLES = Path(__file__).parent / "samples"
HEAD = "(declare-const X_0 Real)(declare-const X_1 Real)(declare-const Y_0 Real)\n"
SECOND = (SAMPLES / "query_2.vnnlib").read_text()


def form_in_z3(form, variables):
    terms = [z3.RealVal(str(a)) * variables[i] for i, a in form.terms]
    return z3.Sum([z3.RealVal(str(form.constant)), *terms])


def in_z3(formula, variables):
    if isinstance(formula, Constraint):
        value = form_in_z3(formula.form, variables)
        return value < 0 if formula.strict else value <= 0
    parts = [in_z3(part, variables) for part in formula.parts]
    return z3.And(parts) if isinstance(formula, And) else z3.Or(parts)


def assert_means(query, text):
    """z3 reads `text` as SMT-LIB, and finds no point on which the query differs."""
    names = [f"X_{i}" for i in range(query.inputs)] + [f"Y_{j}" for j in range(query.outputs)]
    solver, variables = z3.Solver(), z3.Reals(names)
    for term in query.terms:
        factors = [form_in_z3(form, variables) for form in term.arguments]
        variables.append(factors[0] * factors[-1])
    solver.add(z3.And(z3.parse_smt2_string(text)) != in_z3(query.formula, variables))
    assert solver.check() == z3.unsat


@pytest.mark.parametrize(
    "assertion",
    [
        "(<= X_0 0.1)",
        "(> (/ 1 3) X_0)",
        "(< 0 X_0 X_1 1)",
        "(= X_0 (* 2 X_1 3) Y_0)",
        "(distinct Y_0 (- X_0))",
        "(>= (- X_0 X_1 1) (+ X_0 X_0 (/ Y_0 7 2)))",
        "(not (and (<= X_0 1) (or (> X_1 0) (not (>= Y_0 X_0)))))",
        "(=> (<= X_0 1) (or false (< Y_0 (* (- 2) (+ X_1 0.3)))))",
        "(and (or (<= X_0 X_0) (< X_1 X_1)) (not true))",
        "(or true (<= Y_0 0))",
        "(and (<= X_0 1) (<= X_0 -0.5) (> X_0 -7) (> X_0 -007.50) (< 1 X_1) (< 1 2) (<= X_0 1))",
        "(<= (* X_0 Y_0) (* 2 X_1 X_1 X_1 (- X_0 (/ 1 3))))",
        "(> (* (+ (* X_0 X_0) 1) (* Y_0 X_0)) (/ (* X_0 X_0 X_0 X_0) 3))",
    ],
)
def test_formulas_mean_what_z3_reads(assertion):
    text = f"{HEAD}(assert {assertion})(check-sat)"
    query = parse_vnnlib(text)
    assert_means(query, text)
    assert_means(query, vnnlib_text(query))
    assert_means(parse_vnnlib(vnnlib_text(query, "2.0")), text)


def test_public_queries_in_both_versions(data):
    for path in sorted((data / "vnncomp/acasxu/vnnlib").iterdir()):
        query = load_query(path)
        assert_means(query, path.read_text())
        assert (
            load_query(data / "vnncomp/acasxu_vnnlib2/vnnlib" / path.name).formula == query.formula
        )
        assert parse_vnnlib(vnnlib_text(query)) == query
        # The competition's reader knows only these, and no arithmetic.
        operators = set(re.findall(r"\((\S+)", vnnlib_text(query)))
        assert operators <= {"declare-const", "assert", "and", "or", "<=", ">="}


def test_the_reference_parser_reads_our_version_2(tmp_path):
    vnnlib = pytest.importorskip("vnnlib")
    save_query(load_query(SAMPLES / "query.vnnlib"), tmp_path / "a.vnnlib", version="2.0")
    assert len(vnnlib.parse_query_file(str(tmp_path / "a.vnnlib")).assertions) == 4


def test_declarations_in_any_order_and_case():
    text = "(DECLARE-CONST y_0 real)(assert(<= Y_0 1E+2))(declare-const X_0 Real)"
    assert parse_vnnlib(text) == Query.boxes([(None, None)], [(None, 100)])


def test_tensors_are_row_major_and_keep_their_names():
    text = """(vnnlib-version <2.0>) (declare-network f (declare-input A real [2,3])
        (declare-input b Real []) (declare-output Z real [1])) (assert (!= A [1, 0] b))"""
    query = parse_vnnlib(text)
    assert [part.form.terms for part in query.formula.parts[0].parts] == [
        ((3, -1), (6, 1)),
        ((3, 1), (6, -1)),
    ]
    assert parse_vnnlib(vnnlib_text(query)).input_tensors == query.input_tensors
    lines = witness_lines(query, [Rational(n, 4) for n in range(7)], [Rational(-2)])
    assert lines[:3] + lines[7:] == [
        "A real [2,3]",
        "0.0",
        "0.25",
        "b real []",
        "1.5",
        "Z real [1]",
        "-2.0",
    ]
    network = Network((Layer.dense([[1] * 7], [0]),))
    check_declarations(query, network, "f")
    with pytest.raises(InputError, match="declares the network 'f', not 'g'"):
        check_declarations(query, network, "g")


def test_a_witness_that_has_no_exact_decimal_is_warned_of():
    with pytest.warns(NarrownetWarning, match="rounded to 30 digits"):
        lines = witness_lines(Query(1, 1, Or(())), [Rational(1, 3)], [Rational(-1, 8)])
    assert lines == [f"((X_0 0.{'3' * 30})", " (Y_0 -0.125))"]


def test_float_semantics_are_refused_unless_reinterpreted():
    text = SECOND.replace("real", "float32")
    with pytest.raises(InputError, match=r"query:3: 'float32'.*--as-real"):
        parse_vnnlib(text)
    assert parse_vnnlib(text, as_real=True) == parse_vnnlib(SECOND)


def nested(operators, depth):
    opening = itertools.islice(itertools.cycle(operators), depth)
    return f"{HEAD}(assert {''.join(f'({o} (<= X_0 1) ' for o in opening)}true{')' * depth})"


def test_long_chains_of_one_connective_are_flattened():
    assert len(parse_vnnlib(nested(["and"], 1500)).formula.parts) == 1500
    assert parse_vnnlib(nested(["and", "or"], 90)).holds([0, 0], [0])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEAD + "(assert (<= X_2 1))", "query:2: 'X_2' is not declared"),
        (HEAD + "(assert (<= X_0 1)\n(assert (<= X_1 1))", "query:3: expected '\\)'"),
        (HEAD + "(assert (and (<= X_0 1)\n(assert true)", "query:2: this assertion runs into"),
        (HEAD + "(assert\n(<= X_0 1)", "query:2: the file ends"),
        (HEAD + "(assert true))", "query:2: expected '\\('"),
        (HEAD + "(assert\n(<= (/ 1 X_0) 1))", "query:3: the term is not linear"),
        (HEAD + "(assert (and (<= X_0 1)\n(<= X_7 1)))", "query:3: 'X_7' is not declared"),
        (HEAD + "(assert (<= (-1 X_0) 1))", "unknown operator '-1'"),
        (HEAD + "(check-sat)(assert true)", "an assertion follows \\(check-sat\\)"),
        (HEAD + "(exit)\n(assert true)", "query:3: an assertion follows \\(exit\\)"),
        (HEAD + "(declare-const Y_0-1 Real)", "another count of indices"),
        (HEAD + "(declare-const Z_999999999-999999999 Real)", "Z_0-0 is not declared"),
        (HEAD + "(assert (<= X_0 (/ 1 0)))", "divides by zero"),
        (HEAD + "(assert (<= X_0 0,5))", "'0,5' is not a number"),
        (HEAD + "(assert (<= X_0))", "lacks an argument"),
        (HEAD + "(assert X_0)", "where a comparison must"),
        (HEAD + "(assert (let ((a 1)) true))", "unknown operator 'let'"),
        (HEAD + "(assert (<= X_0 1e999999999))", "exponent"),
        (HEAD + f"(assert (<= X_0 (* {'1e9999 ' * 99})))", "a product has more"),
        (HEAD + f"(assert (<= {'(* 1e9999 ' * 99} X_0 {')' * 99} 0))", "a product has more"),
        (HEAD + "(declare-const X_3 Real)", "X_2 is not declared"),
        (HEAD + "(declare-const X_1 Real)", "declared twice"),
        (HEAD + "(declare-const X_2 Int)", "write a declaration as"),
        ("", "X_0 is not declared"),
        (nested(["and"], 3000), "nest deeper than"),
        (nested(["and", "or"], 200), "alternate more than"),
        (SECOND.replace("X[0,0]", "X[0,2]"), "query:6: 'X\\[0,2\\]' is no element"),
        (SECOND.replace("X[0,0]", "X[0]"), "is no element"),
        (SECOND.replace("[1, 2]", "[99999, 99999]"), "tensors may have"),
        (SECOND.replace("declare-output", "declare-hidden"), "end a hidden tensor with its name"),
        (SECOND + "(declare-network g)", "before the first assertion"),
        (SECOND.replace("<2.0>", "<3.0>"), "version '<3.0>' is unknown"),
    ],
    ids=lambda text: text[-25:],
)
def test_bad_queries_get_their_line_and_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_vnnlib(text)


@pytest.mark.parametrize("name", ["query.vnnlib", "query_2.vnnlib"])
def test_windows_files_and_mutants(name, tmp_path):
    text = (SAMPLES / name).read_text()
    typed = text.replace("(", "(\t").replace("\n", " ; a note (\r\n\r\n").replace("and", "AND")
    (tmp_path / name).write_bytes(typed.encode("utf-8-sig"))
    assert load_query(tmp_path / name) == load_query(SAMPLES / name)
    assert_only_input_errors(load_query, text, tmp_path / name)


def test_supports_answers_each_question(cli):
    answers = cli("supports", "--json").json
    assert len(answers) == 11
    for name, lines in answers.items():
        assert cli("supports", f"--{name}").out.splitlines() == lines
    assert answers["onnx-element-types"] == ["real"]
    assert {"Gemm", "Relu", "Loop"} <= set(answers["onnx-operators"])
