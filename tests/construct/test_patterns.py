"""Questions about patterns, against Python's `re` and the direct simulator."""

import itertools
import random
import re

import pytest
from programs import PARITY, SCANNER
from random_machines import random_machine

import narrownet
from narrownet import InputError, Machine
from narrownet.machines.pattern import Automaton, parse
from narrownet.machines.simulator import simulate

pytestmark = pytest.mark.filterwarnings("ignore:no rule reads")


def random_pattern(rng, letters, depth=3):
    if not depth or rng.random() < 0.2:
        return rng.choice([*letters, *letters, ".", f"[{letters[-1]}_]", f"[^{letters[0]}]"])
    a, b = (random_pattern(rng, letters, depth - 1) for _ in "ab")
    count = rng.choice(["*", "+", "?", "{2}", "{0,2}", "{1,}"])
    return rng.choice([a + b, a + b, f"(?:{a}|{b})", f"({a}|)", f"({a}){count}"])


def words(letters, most):
    return ["".join(w) for n in range(most + 1) for w in itertools.product(letters, repeat=n)]


def matches(automaton, word):
    state = 0
    for symbol in word:
        if (state := automaton.moves[state].get(symbol)) is None:
            return False
    return state in automaton.accepting


def test_automata_match_what_python_matches():
    rng, machine = random.Random(1), Machine({}, "A", "_", symbols="ab")
    for pattern in [
        "",
        "^a*$",
        "a$|^b",
        "[a-b]_",
        *(random_pattern(rng, "ab") for _ in range(200)),
    ]:
        automaton = Automaton.of(parse(pattern, machine, machine.symbols))
        for word in words("_ab", 4):
            assert matches(automaton, word) == bool(re.fullmatch(pattern, word)), (pattern, word)


def test_symbols_that_are_marks_or_words():
    marks = Machine({}, "A", " ", symbols="+$-1")
    automaton = Automaton.of(parse(r"1+\+[1-]_$", marks, marks.symbols))
    assert matches(automaton, "11+- $") and not matches(automaton, "11+- ")
    named = Machine({}, "A", "blank", symbols=["x", "x1", "1"])
    automaton = Automaton.of(parse("x1+ (x 1|_)", named, named.symbols))
    assert matches(automaton, ["x1", "x1", "x", "1"]) and matches(automaton, ["x1", "blank"])
    assert not matches(automaton, ["x", "1", "blank"])


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ({"pattern": "[a-c]"}, "sat"),
        ({"pattern": "[a-a]"}, "unsat"),
        ({"pattern": "[^a-c]", "alphabet": "abc_"}, "unsat"),
        ({"pattern": "[a-c]", "tape": "[c-z]"}, "sat"),
        ({"pattern": "[a-c]", "tape": "[d-z]|a"}, "unsat"),
    ],
)
def test_a_range_holds_letters_that_only_a_wildcard_reads(options, verdict):
    rules = {("q", "a"): None, ("q", "_"): None, ("q", None): (None, "S", "yes")}
    asked = narrownet.reduce_machine(Machine(rules, "q", "_", accept=["yes"]), **options)
    result = narrownet.verify(asked.query, asked.network, forever=True, timeout=600, jobs=1)
    assert result.verdict == verdict


def succeeds(machine, word, steps, state=None, tape=None):
    """Whether the simulator gets there within so many steps."""
    at = machine.initial(word)
    for _ in range(steps):
        if at.state != state:
            at = simulate(machine.reading(at), at, 1)[0]
    goal = "halt" if machine.accept is None else "accept"
    arrived = at.state == state if state else machine.reading(at).status(at) == goal
    text = "_" * 12 + at.tape(machine.symbols)[0] + "_" * 12
    return arrived and (tape is None or bool(re.fullmatch(f"_*(?:{tape})_*", text)))


def test_bounded_questions_agree_with_the_simulator():
    """In 3 steps a machine reads 4 cells, so a few short words stand for all."""
    rng, seen = random.Random(2), []
    for _ in range(30):
        machine, pattern = random_machine(rng, 3), random_pattern(rng, "ab", 2)
        known = rng.choice(["", "", "a", "_b"])
        state = rng.choice([None, rng.choice(machine.states)])
        asked = narrownet.reduce_machine(
            machine, input=known, pattern=pattern, state=state, within=3
        )
        result = narrownet.verify(asked.query, asked.network, **asked.options)
        starts = {(known + w + "____")[:4] for w in words("_ab", 6) if re.fullmatch(pattern, w)}
        expected = any(succeeds(machine, word, 3, state) for word in starts)
        seen.append(result.verdict)
        assert result.verdict == ("sat" if expected else "unsat"), (machine.rules, pattern)
        if expected:
            word = result.decoded["tape"]
            assert re.fullmatch(f"{known}(?:{pattern})_*", word + "_" * 9)
            assert succeeds(machine, word, 3, state) and result.decoded["state"] == "A"
    assert min(seen.count("sat"), seen.count("unsat")) > 5


def test_tapes_at_the_end_agree_with_the_simulator():
    rng, seen = random.Random(3), []
    while len(seen) < 12:
        machine, tape = random_machine(rng, 3), random_pattern(rng, "ab", 1) + ".*"
        inputs, state = rng.sample(words("_ab", 3), rng.randint(1, 2)), rng.choice([None, "A"])
        if any(simulate(machine, machine.initial(word), 30)[1] == 30 for word in inputs):
            continue
        given = {"pattern": "|".join(inputs)} if inputs[1:] else {"input": inputs[0]}
        asked = narrownet.reduce_machine(machine, state=state, tape=tape, **given)
        result = narrownet.verify(asked.query, asked.network, forever=True, timeout=600)
        good = {w.rstrip("_") for w in inputs if succeeds(machine, w, 30, state, tape)}
        seen.append(result.verdict)
        assert result.verdict == ("sat" if good else "unsat"), (machine.rules, inputs, tape)
        assert not good or result.decoded["tape"] in good
    assert min(seen.count("sat"), seen.count("unsat")) > 1


@pytest.mark.parametrize(
    ("machine", "options", "tape"),
    [
        (SCANNER, {"free": True}, None),
        (SCANNER, {"alphabet": "01"}, None),
        (PARITY, {"pattern": "0*1(0*10*1)*0*"}, None),
        (PARITY, {"pattern": "0*1(0*10*1)*0*", "digits": "paper"}, None),
        (PARITY, {"pattern": "(11)*1|0{12}1{6}"}, "0" * 12 + "1" * 6),
        (PARITY, {"pattern": "0*", "state": "odd"}, None),
        (PARITY, {"pattern": "0001+0", "state": "odd"}, "0001+0"),
        (PARITY, {"alphabet": "01", "tape": "0*10*"}, None),
        (PARITY, {"input": "11", "tape": "_11_"}, "11"),
        (PARITY, {"free": True, "tape": "1010"}, "_*1010"),
    ],
)
def test_inputs_of_every_length(machine, options, tape):
    asked = narrownet.reduce_machine(machine, **options)
    result = narrownet.verify(asked.query, asked.network, forever=True, timeout=600)
    assert result.verdict == ("unsat" if tape is None else "sat")
    assert tape is None or re.fullmatch(tape, result.decoded["tape"])


def test_an_adders_witness_is_an_input(data, tmp_path):
    adder = data / "machines" / "turingmachine_io" / "binaryAdd.yaml"
    narrownet.reduce_machine(adder, pattern=r"[01]+\+[01]+", output=tmp_path)
    result = narrownet.verify(tmp_path / "query.vnnlib", tmp_path / "network.json", forever=True)
    assert re.fullmatch(r"[01]+\+[01]+", result.decoded["tape"])
    assert narrownet.run(adder, input=result.decoded["tape"]).stopped == "halted"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pattern": "(01"}, r"pattern: character 4: a \( is not closed"),
        ({"pattern": "01)"}, "character 3: this . closes nothing"),
        ({"pattern": "[01"}, "is not closed"),
        ({"pattern": "1++1"}, r"character 3: this \+ has nothing to repeat"),
        ({"pattern": "1{3,2}"}, "write a count"),
        ({"pattern": r"\d"}, "list symbols"),
        ({"pattern": "[1-0]"}, "no range"),
        ({"pattern": "[0-\uffff]"}, "use a narrower range"),
        ({"pattern": "[^01_]"}, "matches no word"),
        ({"pattern": "(" * 99 + ")" * 99}, "nest over 50"),
        ({"pattern": "((1{999}){999}){999}"}, "use lower counts"),
        ({"pattern": ".*1.{20}"}, "simpler pattern"),
        ({"pattern": "([\u0100-\u01ff]?){990}"}, "steps to read"),
        ({"tape": "2"}, "tape: '2' is never on the tape"),
        ({"tape": "1", "within": 5}, "within: checking the tape"),
        ({"state": "Odd"}, "state: 'Odd' is not a state; use one of even, odd"),
        ({"alphabet": "1", "width": 3}, "need width 4"),
    ],
)
def test_bad_questions_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        narrownet.reduce_machine(PARITY, **options)
