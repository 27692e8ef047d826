import random
from pathlib import Path
from xml.etree import ElementTree

from random_machines import random_machine

import narrownet
from narrownet.machines.simulator import simulate


def test_pictures_are_saved_with_their_legends(cli):
    narrownet.ode("bb2", autonomous=True, output="field.json")
    for name in ("track.svg", "track.pdf"):
        assert cli("run", "field.json", "--steps", 1, "--report", name).status == 0
    for name, key in (("track.svg", "encodings"), ("track-2.svg", "a lap ends")):
        assert ElementTree.parse(name).find(".//*[@id='legend_1']") is not None
        assert key in Path(name).read_text(encoding="utf-8")
    assert b"/Count 2" in Path("track.pdf").read_bytes()


def test_listed_steps_are_those_of_the_simulator():
    rng = random.Random(0)
    for i in range(12):
        machine = random_machine(rng, 3).completed()
        field = narrownet.ode(machine, autonomous=True)
        subject = (machine, narrownet.compile_machine(machine), field)[i % 3]
        ran, now, head = (
            narrownet.run(subject, input="a_b", steps=6, trace=True),
            machine.initial("a_b"),
            0,
        )
        assert [listed.step for listed in ran.trace] == list(range(ran.steps + 1))
        for _, state, place, cells, scanned in ran.trace:
            assert (state, place) == (now.state, head)
            assert (cells[:scanned][::-1], cells[scanned:]) == (now.left, now.right or ("_",))
            if rule := machine.table.get((state, cells[scanned])):
                head += "LSR".index(rule.move) - 1
            now = simulate(machine, now, 1)[0]


def test_the_list_marks_the_scanned_cell(cli):
    lines = cli("run", "bb2", "--trace").out.splitlines()
    assert [line.split() for line in lines[3:5]] == [
        ["2", "A", "0", "[1]1"],
        ["3", "B", "-1", "[0]11"],
    ]
