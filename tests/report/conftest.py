import sys

import pytest

import narrownet
from narrownet import Layer, Network, Query, System

MARKUP = '</text></svg><script>x=1</script><b id="a" $\\frac{$ &amp; {{7*7}} \x1b 日本'


@pytest.fixture(scope="session")
def markup():
    """A name that would break out of HTML, SVG, mathtext or a template unless kept as text."""
    return MARKUP


@pytest.fixture(scope="session")
def audited(tmp_path_factory):
    """An audit of a tool that always says unsat: one right, one wrong and one crash."""
    folder = tmp_path_factory.mktemp("suite")
    narrownet.save_network(Network([Layer.dense([[1]], [0])]), folder / "net.onnx")
    rows = ["onnx,vnnlib,verdict,family"]
    for name, low, verdict in (("far", 2, "unsat"), ("near", 0, "sat"), ("crash", 2, "unsat")):
        narrownet.save_query(Query.boxes([(0, 1)], [(low, None)]), folder / f"{name}.vnnlib")
        rows.append(f"net.onnx,{name}.vnnlib,{verdict},<i>{name}</i>")
    (folder / "expected.csv").write_text("\n".join(rows))
    script = "import sys; assert 'crash' not in sys.argv[1]; print('unsat')"
    return folder, narrownet.audit(folder, [sys.executable, "-c", script, "{vnnlib}", "{onnx}"])


@pytest.fixture(scope="session")
def results(audited):
    """One result of each kind."""
    spiral = System(
        state={"x": [0.9, 1.1], "y": [-0.1, 0.1]},
        next={"x": "0.9*x - 0.3*y", "y": "0.3*x + 0.9*max(y, -0.2)"},
        property={"unsafe": "x < -0.5", "within": 20},
    )
    rules = {(MARKUP, "0"): (MARKUP, "R", "$b$"), ("$b$", "0"): (MARKUP, "L", "end")}
    return {
        "run": narrownet.run("bb4", floats=True),
        "markup": narrownet.run(narrownet.Machine(rules, MARKUP, "0")),
        "verdict": narrownet.verify(spiral, jobs=1),
        "bound": narrownet.bound(spiral, jobs=1),
        "audit": audited[1],
    }


@pytest.fixture(scope="session")
def pages(results, tmp_path_factory):
    """The file of each of those."""
    folder = tmp_path_factory.mktemp("pages")
    for name, result in results.items():
        title = MARKUP if name == "markup" else name
        narrownet.write_report(result, folder / f"{name}.html", title=title)
    return {name: folder / f"{name}.html" for name in results}
