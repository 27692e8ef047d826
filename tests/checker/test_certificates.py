"""Proofs of barriers, Lyapunov functions and targets that touch."""

import json
import random
from functools import partial

import mpmath as mp
import pytest
from proof_mutations import SAMPLES, accepted, mutated

from narrownet import InputError, System, certify, check, verify
from narrownet.api.system import lower, with_certificate
from narrownet.checker import expansion as checker
from narrownet.cli.main import main
from narrownet.formats.expression import parse
from narrownet.model.activation import IDENTITY
from narrownet.model.affine import Affine
from narrownet.model.certificates.conditions import hashed
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import Rational
from narrownet.model.precision import working_precision
from narrownet.model.problem import Horizon, Problem
from narrownet.model.proof import ProofError
from narrownet.model.proof_header import header
from narrownet.model.query import Query
from narrownet.model.system.autonomous import dynamics_of
from narrownet.model.system.step import Step
from narrownet.verifier import methods
from narrownet.verifier.certificates import barrier, local
from narrownet.verifier.certificates import expansion as engine

TURN = {"x": "0.6*x - 0.8*y", "y": "0.8*x + 0.6*y"}
NEAR = {"x": [0.9, 1], "y": [0, 0.1]}
PERIOD = {"solver": {"period": 1}}


def box(radius, names="xy"):
    return {name: [-radius, radius] for name in names}


def loop(state, unsafe, initially=None, **tables):
    starts = {"initially": initially} if initially else {}
    return System(state=state, property={"unsafe": unsafe, "within": "forever"} | starts, **tables)


def barred(function, unsafe="x > 1.5", state=None, **tables):
    return loop(state or box(0.5), unsafe, certificate={"barrier": function}, **tables)


def stable(function, state, certificate=(), **tables):
    return System(state=state, certificate={"lyapunov": function, **dict(certificate)}, **tables)


def touching(unsafe):
    still = {"x": "x", "y": "y"}
    return System(state=box(1), next=still, property={"unsafe": unsafe, "steps": 0})


def slope(factor):
    return touching(f"abs(tanh(x)/2 + y/4) + abs(y/2) > {factor} * (abs(x) + abs(y))")


@pytest.fixture(autouse=True)
def _only_these_rules(monkeypatch):
    """Let no other method win the questions that are meant for a certificate."""
    ours = {"touching", "ellipsoids"}

    def role(method):
        def chosen(shape):
            forever = shape.problem.horizon.last is None
            return None if forever and method.name not in ours else method.role(shape)

        return chosen

    patched = tuple(m if m.flows else m._replace(role=role(m)) for m in methods.METHODS)
    monkeypatch.setattr(methods, "METHODS", patched)


def proof_of(decide, system, path, jobs=1):
    assert decide(system, proof=path, timeout=120, jobs=jobs).proof == str(path)
    return [json.loads(line) for line in path.read_text().splitlines()[:-1]]


def checked(system, records, path):
    """Check the records under a header that is forged to fit the system."""
    (_, _, about), *rest = records
    if about.get("certificate"):
        dynamics = dynamics_of(with_certificate(system)._definition)
        head = header(hashed(dynamics, Horizon(0, None)))
        head[2]["certificate"] = True
    else:
        head = header(lower(system).problem)
    path.write_text("".join(json.dumps(record) + "\n" for record in [head, *rest, ["qed"]]))
    return check(path, system)


GROWING = {name: f"(1 + 1e-15) * ({e})" for name, e in TURN.items()}
NOISY = {"next": {k: f"0.8*({e}) + w" for k, e in TURN.items()}, "inputs": {"w": [-0.01, 0.01]}}
LEAKY = {"x": "x/2 + relu(y)/4", "y": "y/2"}
CUBIC = {"x": "-x + x^3"}
DAMPED = {"flow": {"x": "y - x", "y": "-x - y"}, **PERIOD}
# What writes the proof, a system of which it holds, and a neighbour of which its claim is false.
PAIRS = {
    "rotation": (verify, loop(NEAR, "x > 1.01", next=TURN), loop(NEAR, "x > 1.01", next=GROWING)),
    "observed": (verify, loop(NEAR, "x*y > 0.6", next=TURN), loop(NEAR, "x*y > 0.5", next=TURN)),
    "entered": (verify, loop(NEAR, "x < -0.55", **NOISY), loop(NEAR, "x < -0.45", **NOISY)),
    "cases": (
        verify,
        loop(box(1), "x > 1.6", "x > 0.5 or y < 0", next=TURN),
        loop(box(1), "x > 1.4", "x > 0.5 or y < 0", next=TURN),
    ),
    "flow": (
        verify,
        loop(NEAR, "x < -1.01", flow={"x": "y", "y": "-x"}, **PERIOD),
        loop(NEAR, "x < -1", flow={"x": "y", "y": "-x"}, **PERIOD),
    ),
    "flow entered": (verify, loop(NEAR, "y < -0.4", **DAMPED), loop(NEAR, "y < -0.3", **DAMPED)),
    "energy": (
        verify,
        *(
            loop(
                box(0.5),
                f"x > {edge}",
                flow={"x": "y", "y": "-sin(x) - y/10"},
                certificate={"lyapunov": "1 - cos(x) + y^2/2"},
            )
            for edge in (0.75, 0.6)
        ),
    ),
    "open barrier": (
        verify,
        barred("1 - x", next=LEAKY),
        barred("1 - x", next=LEAKY | {"y": "y + 1"}),
    ),
    "starts touch": (
        certify,
        *(
            barred("x^2 + y^2 - 1", "x > 1.01", box(2), initially=s, flow={"x": "y", "y": "-x"})
            for s in ("x^2 + y^2 <= 1", "x^2 + y^2 <= 1.1")
        ),
    ),
    "touching": (verify, slope(0.76), slope(0.74)),
    "matrix": (
        certify,
        stable("x^2", box(2, "x"), flow=CUBIC),
        stable("x^2", box(2, "x"), flow={"x": "-x + 1.1*x^3"}),
    ),
    "rate": (certify, *(stable("x^2", box(2, "x"), {"rate": r}, flow=CUBIC) for r in (1, 1.1))),
    "kinks": (
        certify,
        stable("abs(x) + abs(y)", box(1), flow={"x": "y/2 - x", "y": "-y"}),
        stable("abs(x) + abs(y)", box(1), flow={"x": "1.1*y - x", "y": "-y"}),
    ),
    "root": (
        certify,
        stable("norm([x, y])", box(1), next={"x": "sin(y)/2", "y": "x/2"}),
        stable("norm([x, y])", box(1), next={"x": "sin(y)/2", "y": "x*1.1"}),
    ),
    "hole": (
        certify,
        *(
            stable("x^2", box(1, "x"), next={"x": "x/2 + w"}, inputs={"w": [0, w]})
            for w in (0.1, 0.2)
        ),
    ),
    "found": (
        certify,
        *(
            System(state={"x": [0.5, 4]}, flow={"x": f"{c} - log(x)"}, certificate={})
            for c in (0, 1e-9)
        ),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_proof_holds_of_its_system_and_not_of_a_neighbour(name, tmp_path):
    (decide, system, neighbour), path, rng = PAIRS[name], tmp_path / "proof", random.Random(0)
    records = proof_of(decide, system, path, jobs=1 + (name == "rotation"))
    assert records[1][0] in ("barrier", "lyapunov", "touching")
    assert (result := check(path, system)).valid, result.reason
    assert checked(system, records, path).valid
    assert not checked(neighbour, records, path).valid
    assert not checked(system, records[:-1], path).valid
    for _ in range(8):
        # The records of these rules are few among those of the nested sections.
        damaged = [records[0], *mutated(records[1:4], rng), *records[4:]]
        assert not checked(neighbour, damaged, path).valid


@pytest.mark.parametrize(
    ("name", "line", "place", "value", "reason"),
    [
        ("rotation", 1, 2, [["-1/2", "2"], ["-2", "2"]], ""),
        ("rotation", 1, 2, [["0", "1/2"], ["-2", "2"]], "a start is outside the box"),
        ("rotation", 1, 1, [[["relu", "3", ["0", [[0, "1"]]]]], ["0", []]], "wrong arguments"),
        ("entered", 1, 3, 0, ""),
        ("flow entered", 1, 3, 0, ""),
        ("open barrier", 1, 1, 1, ""),
        ("touching", 1, 3, "1", ""),
        ("touching", 1, 2, ["-1", "1", "0"], "negative"),
        ("touching", 1, 1, ["1/100", "0", "0"], ""),
        ("touching", 2, 3, "0", "do not dominate"),
        ("matrix", 1, 3, "4", "beyond the level"),
        ("matrix", 1, 4, "2", ""),
        ("matrix", 1, 7, "9/10", "do not dominate"),
        ("matrix", 1, 7, "1", "not inside the box"),
        ("matrix", 1, 1, [["1"]], "another function"),
        ("matrix", 2, 3, "5", "sum of the squares"),
        ("matrix", 2, 4, [["-1", "0", [[0, "1"]]]], "negative"),
        ("hole", 1, 8, "1/10", "the hole is wider"),
        ("hole", 1, 8, "0", ""),
        pytest.param("hole", 1, 8, "9" * 5_000, "too long", id="long"),
        ("found", 1, 1, [["-1"]], "matrix"),
    ],
)
def test_an_altered_proof_is_rejected(name, line, place, value, reason, tmp_path):
    (decide, system, _), path = PAIRS[name], tmp_path / "proof"
    records = proof_of(decide, system, path)
    records[line][place] = value
    result = checked(system, records, path)
    assert not result.valid and reason in result.reason


def test_a_coordinate_that_the_step_does_not_read_counts_at_step_0(tmp_path):
    rows = [Affine.of(enumerate(map(Rational, r))) for r in (("3/5", "-4/5"), ("4/5", "3/5"), "10")]
    network, path = Network((Layer(rows, 3, IDENTITY),)), tmp_path / "proof"
    safe, unsafe = (
        Query.boxes([(0, 1), (0, 1), (0, top)], [(None, None), (None, None), (2, None)])
        for top in (1, 2)
    )
    records = proof_of(partial(verify, network=network, forever=True), safe, path)
    assert records[1][0] == "barrier" and check(path, safe, network, forever=True).valid
    assert not accepted(Problem.of(network, unsafe, Horizon(0, None)), records[1:])


def test_a_function_of_vast_constants_is_rejected_quickly(tmp_path):
    system, path = barred("1 - x", next={"x": "x/2", "y": "1/3"}), tmp_path / "proof"
    records = proof_of(certify, system, path)
    records[1][1] = [
        [["square", "0", ["0", [[k, "1"]]]] for k in range(1, 60)],
        ["-1", [[60, "1"]]],
    ]
    assert not checked(system, records, path).valid


def variable(i, weight="1", constant="0"):
    return [constant, [[i, weight]]]


@pytest.mark.parametrize(
    ("operators", "reason"),
    [
        ([["identity", "0", variable(k, "3")] for k in range(9)], "does nothing"),
        ([["relu", "0", variable(k)] for k in range(2_100)], "too deep"),
        ([[]] * 70_000, "too large"),
    ],
)
def test_a_function_that_would_outgrow_its_text_is_rejected(operators, reason, tmp_path):
    system = loop(box(1, "x"), "x > 2", next={"x": "x/2"})
    first = ["barrier", [operators, variable(len(operators))], [["-1", "1"]], 0]
    records = [[None, None, {"certificate": True}], first]
    assert reason in checked(system, records, tmp_path / "proof").reason


def test_an_expansion_counts_the_length_of_its_numbers(monkeypatch):
    monkeypatch.setattr(checker, "_ALL_BITS", 2**22)
    step = Step(System(state=box(1, "abcdefgh"), next={n: n for n in "abcdefgh"})._definition)
    square = step.scalar(parse("(a + b + c + d + e + f + g + h)^2", "f"), "f")

    def expanded(radius, weight):
        expansion = checker.Expansion((Rational(0),) * 8, (Rational(radius),) * 8, Rational(1), 2)
        return expansion.of(step.circuit, square * weight, [["product", "0", "0"]])

    assert len(expanded(1, 1).polynomial) == 36
    for radius, weight in (Rational(1, 2**50_000), 1), (1, 2**150_000):
        with pytest.raises(ProofError, match="too long"):
            expanded(radius, weight)


def test_a_certificate_does_not_pass_for_a_property_that_it_leaves_open(tmp_path):
    path, halving = tmp_path / "proof", {"state": box(0.5, "x"), "next": {"x": "x/2"}}
    for certificate, claimed, silent in (
        ({"barrier": "x^2 - 1"}, {"unsafe": "x > 2", "reach": "x > 1"}, "goal"),
        ({"lyapunov": "x^2"}, {"unsafe": "x > 0"}, "property"),
    ):
        system = System(property=claimed | {"within": 5}, certificate=certificate, **halving)
        assert verify(system, jobs=1).verdict == "sat"
        proof_of(certify, system, path)
        claim = check(path, system, certificate=True).claim
        assert claim.startswith("certified") and claim.endswith(f"says nothing of the {silent}")
        assert f"says nothing of the {silent}" in check(path, system).reason
        assert f"says nothing of the {silent}" in check(path, system, within=5).reason


def test_a_claim_has_its_numbers_exactly(tmp_path):
    at, path = f"{10**30 + 1}/{3 * 10**30}", tmp_path / "proof"
    system = stable(f"(x - {at})^2", {"x": [0, 1]}, {"at": [at]}, next={"x": f"(x + {at})/2"})
    proof_of(certify, system, path)
    assert f"tend to [{at}]" in check(path, system).claim


@pytest.mark.parametrize(
    ("module", "name", "fault", "decide", "system"),
    [
        (local, "squares", lambda matrix: [], verify, PAIRS["rotation"][2]),
        (
            barrier,
            "chain_rule_fails",
            lambda *_: "",
            certify,
            barred("-1 if x < 1 else 1", "x > 1.5", flow={"x": "2 - x", "y": "-y"}),
        ),
        (
            local,
            "_dominated",
            lambda s, m, reach: reach,
            verify,
            touching("x^3 * exp(-200*x^2) * 40 > x^2 + y^2"),
        ),
        (
            engine,
            "derivative",
            lambda a, x, k, true=engine.derivative: true(a, x, k) * 0.99,
            certify,
            stable("x^2", box(1, "x"), next={"x": "1.001*tanh(x)"}),
        ),
    ],
)
def test_a_fault_in_the_search_is_caught(
    module, name, fault, decide, system, monkeypatch, tmp_path
):
    monkeypatch.setattr(module, name, fault)
    proof_of(decide, system, tmp_path / "proof")
    assert not check(tmp_path / "proof", system).valid


def random_expression(rng, depth):
    """Return text for a system file, and the same function in mpmath."""
    if not depth:
        a, b, c = (rng.choice([0, 0, 1, -1, 0.5, 0.25, 2]) for _ in range(3))
        return f"({a or 1}*x + {b}*y + {c})", lambda x, y: (a or 1) * x + b * y + c
    (s, f), (t, g) = (random_expression(rng, rng.randrange(depth)) for _ in range(2))
    text, combine = rng.choice(
        [
            (f"({s} - {t})", lambda u, v: u - v),
            (f"({s} * {t})", lambda u, v: u * v),
            (f"({s} / (3 + {t}^2))", lambda u, v: u / (3 + v * v)),
            (f"norm([{s}, {t}])", mp.hypot),
            (f"({s} if {t} >= 0 else 1)", lambda u, v: u if v >= 0 else 1),
            (f"(abs({s}) + {t})", lambda u, v: abs(u) + v),
            (f"leaky_relu({s}, 0.25)", lambda u, v: max(u, u / 4)),
            (f"(tanh({s}) * cos({t}))", lambda u, v: mp.tanh(u) * mp.cos(v)),
            (
                f"(elu({s}) - gelu({t}))",
                lambda u, v: (u if u > 0 else mp.expm1(u)) - v * mp.ncdf(v),
            ),
        ]
    )
    return text, lambda x, y: combine(f(x, y), g(x, y))


def test_expansions_enclose_their_functions_and_are_no_looser_than_the_search():
    rng, zero, expanded = random.Random(0), Rational(0), 0
    rays = (zero, zero), (Rational(1), Rational(2)), Rational(1, 16)

    def exact(value):
        return mp.mpf(int(value.numerator)) / int(value.denominator)

    for _ in range(80):
        (text, function), order = random_expression(rng, 3), rng.choice([2, 4])
        step = Step(System(state=box(1), next={"x": "x", "y": "y"})._definition)
        form = step.scalar(parse(text, "f"), "f")
        try:
            with working_precision(96):
                found = (search := engine.Expansion(*rays, order)).of(step.circuit, form)
        except engine.NoExpansionError:
            continue
        expansion, expanded = checker.Expansion(*rays, order), expanded + 1
        model = expansion.of(step.circuit, form, search.choices)
        assert model.polynomial == found.polynomial, text
        for ours, theirs in zip(model.errors, found.errors, strict=True):
            assert float(ours) <= float(theirs.upper()) * (1 + 2**-31), text
        # Any other choices must be refused, or be paid for.
        try:
            other = checker.Expansion(*rays, order)
            choices = mutated(search.choices, rng) if search.choices else []
            expansion, model = other, other.of(step.circuit, form, choices)
        except (ProofError, StopIteration, TypeError, ValueError):
            pass
        terms = [expansion.form({m: a}) for m, a in model.polynomial.items()]
        with mp.workprec(200):
            for _ in range(6):
                d, t = [mp.mpf(rng.uniform(-1, 1)) for _ in "xy"], mp.mpf(rng.random()) ** 3 / 16

                def at(form, d=d):
                    return exact(form.constant) + sum(exact(a) * d[i] for i, a in form.terms)

                for activation, arguments in expansion.directions.neurons.values():
                    u, v = at(arguments[0]), at(arguments[-1])
                    known = {"relu": max(u, 0), "sqrt": mp.sqrt(abs(u)), "gate": v * (u >= 0)}
                    d.append(known.get(activation.name, u * v))
                pairs = zip(model.polynomial, terms, strict=True)
                rest = function(t * d[0], 2 * t * d[1])
                rest -= sum(at(term) * t ** expansion._degree(m) for m, term in pairs)
                error = sum(exact(e) * t**k for k, e in enumerate(model.errors)) + 1e-50
                low, high = map(exact, expansion._range(model.constant))
                assert low - error <= rest <= high + error, text
    assert expanded > 60


def test_the_commands(tmp_path, capsys):
    path, proof = tmp_path / "system.toml", str(tmp_path / "proof")
    path.write_text('[state]\nx = [-2, 2]\n[flow]\nx = "-x + x^3"\n')
    assert main(["certify", str(path), "--json", "--proof", proof]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["proof"] == proof and main(["check", proof, str(path)]) == 0
    said = capsys.readouterr().out
    assert said.startswith("valid\ncertified:") and found["function"] in said
    assert f"level {found['level']} " in said and "box [-2, 2]" in said and "hole 0," in said
    assert main(["check", proof, str(path), "--forever"]) == 1
    assert "says nothing of the property" in capsys.readouterr().out
    with pytest.raises(InputError, match="overwrite"):
        certify(path, proof=path)


def test_nothing_is_written_without_a_certificate(tmp_path):
    result = certify(PAIRS["kinks"][2], proof=tmp_path / "proof", jobs=1)
    assert not result.certified and result.proof is None and not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("table", "x", "cause"),
    [
        ("next", "sqrt(y + 0.7)/10 - x/2", "the argument of a square root may be negative"),
        ("flow", "-x - x/(y - 0.7)^2", "a divisor may be 0"),
    ],
)
def test_a_field_that_may_be_undefined_is_named(table, x, cause):
    system = barred("x^2 + y^2 - 1", **{table: {"x": x, "y": "-y/2"}})
    result = certify(system, timeout=120, jobs=1)
    assert not result.certified and f"{table}.x: {cause}" in result.reason


@pytest.mark.parametrize("rule", ["barrier", "lyapunov", "touching"])
def test_stored_proofs(rule):
    folder = SAMPLES / "v2" / rule
    assert check(folder / "proof.jsonl", folder / "system.toml").valid


@pytest.mark.parametrize("name", ["loops/relu_lyapunov.toml", "reported/rotation_unsat.toml"])
def test_public_rows(data, name, tmp_path):
    proof_of(verify, data / name, tmp_path / "proof")
    assert check(tmp_path / "proof", data / name).valid
