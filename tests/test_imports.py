"""No module needs itself, even through an import inside a function."""

import subprocess
import sys
from graphlib import TopologicalSorter

import grimp


def test_no_imports_run_in_circles():
    graph = grimp.build_graph("narrownet", exclude_type_checking_imports=True, cache_dir=None)
    needs = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(needs).static_order())
    assert order.index("narrownet.model.problem") < order.index("narrownet.api.verify")


def test_a_query_about_a_network_loads_no_reader_of_systems():
    script = (
        "import sys, narrownet as n;"
        "n.verify(n.Query.boxes([(0, 1)], [(2, 3)]), n.Network([n.Layer.dense([[1]], [0])]));"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "narrownet.verifier.portfolio" in loaded
    assert not {"narrownet.formats.system_file", "narrownet.model.system"} & set(loaded)
