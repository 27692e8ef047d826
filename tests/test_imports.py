"""No module needs itself, even through an import inside a function."""

from graphlib import TopologicalSorter

import grimp


def test_no_imports_run_in_circles():
    graph = grimp.build_graph("narrownet", exclude_type_checking_imports=True, cache_dir=None)
    needs = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(needs).static_order())
    assert order.index("narrownet.model.problem") < order.index("narrownet.api.verify")
