"""Lowers a system with no equations, which is about the points of its box, to one step.

The step hands a point on, followed by the values that the property or `bound` reads there.
"""

from narrownet.model.errors import InputError, warn
from narrownet.model.network import GraphNetwork
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.query import Polytope, box_constraints
from narrownet.model.system.definition import WATCHED, Definition, Expression
from narrownet.model.system.lowering import Lowered, check_property, initial_region, watched_names
from narrownet.model.system.step import Step
from narrownet.model.system.targets import targets_of

ABOUT = "the points of [state], with no equations"


def lower(system: Definition, with_property: bool = True) -> Lowered:
    """Return the problem of the property, or else of the terms that the system watches."""
    check_property(system, with_property)
    if not with_property and not system.watched:
        cause = 'a system with no equations has only expressions to bound; name one, as "net(x)"'
        raise InputError(cause, "of")
    region, step = initial_region(system), Step(system)
    linear = region is not None and not region.graph.nodes and not len(region.graph.outputs)
    entries = {name.removeprefix(WATCHED): step.term(name) for name in system.watched}
    observed = [form for forms in entries.values() for form in forms]
    targets: list[Polytope] = []
    parts = region.polytopes if region and linear else ((),)
    if with_property and system.unsafe:
        unsafe = system.unsafe
        if system.initially and not linear:
            # As part of the target it leaves the starts a box, which the fast searches need.
            unsafe, region = Expression("and", (system.initially, unsafe), ("and",)), None
        observed, targets = targets_of(step.circuit, step.unsafe(unsafe), len(system.start))
        if not targets:
            warn(f"{system.place('property.unsafe')}: the unsafe set is empty")
    circuit, box = step.circuit, box_constraints(system.start)
    outputs = [*circuit.inputs, *observed]
    network = GraphNetwork(circuit.graph(outputs), lambda: circuit.network(outputs).layers)
    cases = tuple(Case(box + part, tuple(targets)) for part in parts)
    problem = Problem(network, cases, Horizon(1, 1), (), None if linear else region)
    about = ABOUT + "; pi stands for 3.141592653589793" * step.evaluate.used_pi
    shown = watched_names(entries)
    return Lowered(problem, Horizon(0, 0), system.names, (), about, 1, shown, True, True)
