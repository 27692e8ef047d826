"""The machine readers and DIMACS: quirks, errors, limits and mutations."""

import pytest
from text_mutations import assert_only_input_errors

import narrownet
from narrownet.formats.dimacs import read_dimacs
from narrownet.formats.machine.source import parse_machine
from narrownet.machines.simulator import simulate

YAML = """\
input: 0011
blank: ' '
start state: go
synonyms:
  stop: {L: accept}
table:
  go:
    [0, +]: &flip {write: 1, R}
    1: R
    ' ': stop
  accept:
"""
SAVED = "name: flip\nsource code: |\n" + "".join(f"  {line}\n" for line in YAML.splitlines())
MORPHETT = "; flips\n0 0 1 r *\n0 * * r 0 !\n0 _ _ l halt-accept ; $INITIAL_TAPE: 0011\n"
SIMULATOR = (
    "name: flip\ninit: go\naccept: yes, ok\n\ngo,0\ngo,1,>\ngo,1 // keep\ngo, 1, >\ngo,_\nyes,_,<\n"
)
CNF = "c small\np cnf 3  2\n 1 -2\n 0 2 3 0\n%\n0\n"


def jflap(*transitions, head=""):
    body = "".join(
        f"<transition><from>7</from><to>{to}</to><read>{read}</read><write>{write}</write>"
        f"<move>{move}</move></transition>\n"
        for read, write, move, to in transitions
    )
    return (
        f'<?xml version="1.0"?>\n<structure><type>turing</type>{head}<automaton>\n'
        '<state id="7" name="go"><initial/></state><state id="2" name="yes"><final/></state>\n'
        f"{body}</automaton></structure>\n"
    )


JFLAP = jflap(("0", "1", "R", 7), ("1", "~", "R", 7), ("", "", "L", 2))
SAMPLES = [YAML, SAVED, MORPHETT, SIMULATOR, JFLAP]


def result(machine, word):
    start = machine.initial(word)
    machine = machine.reading(start)
    end, steps = simulate(machine, start, 1000)
    return machine.status(end), steps, end.tape(machine.symbols)[0]


@pytest.mark.parametrize("text", SAMPLES)
def test_each_format_is_recognised_as_windows_saves_it(text, tmp_path):
    path = tmp_path / "machine.txt"
    path.write_text("\n" + text, encoding="utf-8-sig", newline="\r\n")
    assert result(narrownet.load_machine(path), "0011") == ("accept", 5, "1111")


@pytest.mark.parametrize("text", [YAML, SAVED, MORPHETT])
def test_default_inputs(text):
    assert result(narrownet.load_machine(text), None) == ("accept", 5, "1111")


@pytest.mark.parametrize(
    "text",
    [
        "# champion\n 1rb 1lb_\n1la 1rz\n",
        "1RB 1LB  1LA 1RZ",
        "1RB1LB 1LA1RZ",
        "1RB  1LB\n\n1LA\t1RZ\n",
        "https://bbchallenge.org/1RB1LB_1LA1RZ&status=halt",
    ],
)
def test_bbchallenge_text_as_people_type_it(text):
    assert narrownet.load_machine(text) == narrownet.load_machine("BB2")


def test_morphett_priorities_and_head_mark():
    text = "* * 4 * halt\n* a 3 * halt\n* b 3 * halt\n0 c 0 r 1\n"
    text += "1 * 2 * halt\n1 b 0 * halt\n1 b 1 * halt"
    tapes = [result(parse_machine(text, "f"), word)[2] for word in ("z", "a", "ca", "cb", "c*a")]
    assert tapes == ["4", "3", "02", "01", "c3"]


def test_jflap_negation():
    machine = parse_machine(jflap(("!a", "~", "R", 7), ("", "x", "S", 2)), "f")
    assert [result(machine, word) for word in ("zy", "za")] == [
        ("accept", 3, "zyx"),
        ("reject", 1, "za"),
    ]


def test_yaml_stops_only_where_no_rule_applies():
    machine = parse_machine(
        "blank: 0\nstart state: accept\ntable: {accept: {1: R, 2: {R: q}}, q: }", "f"
    )
    assert [result(machine, word)[:2] for word in ("11", "12")] == [("accept", 2), ("reject", 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (YAML.replace("1: R", "0: R"), "f:9: .*line 8.*non-deterministic"),
        (SAVED.replace("L: accept", "L: acept"), "f:7: the state 'acept' is not declared"),
        (YAML.replace("1: R", "1: S"), "f:9: 'S' is no instruction"),
        (YAML + "x: " + "[" * 40 + "]" * 40, "f:12: .*32 levels"),
        # The scanner looks ahead, and some versions of it have a limit of their own.
        (YAML + "x: " + "[" * 100_000, "f:12: .*(32 levels|nesting depth)"),
        (YAML + "x: [" + "*flip," * 10_001 + "]", "10,000 aliases"),
        (SIMULATOR + "go,0\ngo,0,<\n", "f:11: .*line 5.*non-deterministic"),
        ("init: q\nq,0,_\nq,0,0,>,>\n", "f:2: .*multi-tape"),
        (SIMULATOR + "go,2\n", "f:11: .*second line"),
        (MORPHETT + "0 1 1 r\n", "f:5: .*no rule"),
        (MORPHETT + "0 1 1 up 0\n", "f:5: 'up' is no move"),
        (jflap(("a", "a", "R", 7), ("a", "b", "R", 7)), "f:5: .*non-deterministic"),
        (jflap(("~", "~", "R", 7), ("a", "b", "R", 7)), "non-deterministic"),
        (jflap(head="<tapes>2</tapes>"), "multi-tape"),
        (JFLAP.replace("turing", "fa"), "type is 'fa'"),
        (JFLAP.replace("?>", '?><!DOCTYPE s [<!ENTITY a "aa">]>'), "f:1: .*entities"),
        ("<a>" * 1000, "32 levels"),
        ("1RB1LB_1LA", "row B"),
        ("1RB2LB_1LA1RZ", "state A reading 1"),
        ("1RB 1LB 1LA 1RZ", "put _ between the rows"),
        (CNF, "give it to `reduce`"),
        ("", "no machine"),
    ],
    ids=lambda value: value[:20],
)
def test_errors_name_the_place_and_the_cause(text, message):
    with pytest.raises(narrownet.InputError, match=message):
        parse_machine(text, "f")


def many(pattern, count):
    return "".join(pattern.format(i, chr(0x4E00 + i % 1000)) for i in range(count))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lambda: " " * (8 * 2**20 + 1), "limit of 8 MiB"),
        (lambda: many("{0} {1} 0 r 0\n", 400), "400 states times 402 symbols"),
        (lambda: many("{0} 0 0 r 0\n", 100_001), "100,001 states is over"),
        (
            lambda: f"{YAML}  a: &a {{{many('{1}: R, ', 1000)}}}\n" + many("  {0}: *a\n", 200),
            "rules",
        ),
        (lambda: "<a>" + "<b/>" * 500_000, "500,000 elements"),
    ],
    ids=["bytes", "pairs", "states", "aliased rows", "elements"],
)
def test_limits_of_size(text, message, tmp_path):
    (tmp_path / "m").write_text(text(), encoding="utf-8")
    with pytest.raises(narrownet.InputError, match=message):
        narrownet.load_machine(tmp_path / "m")


def test_an_alias_bomb_is_never_expanded():
    levels = "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(30))
    assert parse_machine(f"a0: &a0 x\n{levels}{YAML}", "f") == parse_machine(YAML, "f")


def test_dimacs(tmp_path):
    path = tmp_path / "f.cnf"
    for text in (CNF, "P CNF 3 2\n1 -2 0 c first\n\n+2\t3"):
        path.write_text(text)
        assert read_dimacs(path) == ([[1, -2], [2, 3]], 3)
    bad = {"1 0": "f.cnf:1: .*header", "p cnf 1 1\n2 0": "f.cnf:2: variable 2"}
    bad |= {"p cnf 1 2\n1 0": "announces 2", "p cnf 1 1\n1 0\n0": "announces 1"}
    bad |= {"p cnf 1000001 0": "1,000,000 variables", " " * (4 * 2**20 + 1): "4 MiB"}
    for text, message in bad.items():
        path.write_text(text)
        with pytest.raises(narrownet.InputError, match=message):
            read_dimacs(path)


@pytest.mark.parametrize("text", [*SAMPLES, "1RB 1LB_1LA ---", CNF], ids=range(7))
def test_mutations_raise_only_input_errors(text, tmp_path):
    read = read_dimacs if text == CNF else narrownet.load_machine
    assert_only_input_errors(read, text, tmp_path / "f")
