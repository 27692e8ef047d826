"""The discrete systems of ../shared/data/loops and ../shared/data/reported."""

import pytest

import narrownet

ANSWERS = {
    "loops/squares": ("unsat", None),
    "loops/start_on_target": ("sat", 0),
    "loops/sine_clock": ("unsat", None),
    "loops/noisy_counter": ("sat", 3000),
    "loops/tora_disturbed": ("unsat", None),
    "loops/under_coords10000": ("unsat", None),
    **{f"reported/{name}_sat": ("sat", 1) for name in ("sqrt", "tan_log", "division")},
    **{f"reported/{name}_unsat": ("unsat", None) for name in ("sqrt", "tan_log", "division")},
}


@pytest.mark.parametrize("name", ANSWERS)
def test_the_known_answer(name, data):
    result = narrownet.verify(data / f"{name}.toml", timeout=120)
    assert (result.verdict, result.step) == ANSWERS[name]


def test_a_pole_names_its_equation(data):
    result = narrownet.verify(data / "reported/pole.toml", timeout=120)
    assert result.verdict == "unknown" and "next.x" in result.reason
