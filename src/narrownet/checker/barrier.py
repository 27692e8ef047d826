"""Checks that runs enter, and never leave, a safe set: the points of a box at which B ≤ 0.

A section starts with ["barrier", function, box, step]. The function is [operators, form]. Each
operator [name, parameter, form, …], which is not the identity, defines the next variable after the
state's. A form is [constant, terms]. `model/certificates/barrier.py` states the conditions.
"""

from dataclasses import replace
from typing import Any

from narrownet.checker.conditions import box, check_cases, check_condition
from narrownet.checker.terms import Section, constraint, index, number, require
from narrownet.model.activation import Activation
from narrownet.model.affine import Affine
from narrownet.model.certificates import barrier
from narrownet.model.certificates.conditions import PLACE, chain_rule_fails
from narrownet.model.dynamics import Dynamics, Safety
from narrownet.model.flow_problem import FlowProblem
from narrownet.model.graph import Graph
from narrownet.model.numbers import Box
from narrownet.model.problem import Case, Problem
from narrownet.model.proof import Record, Records
from narrownet.model.query import stated_box
from narrownet.model.system.circuit import Circuit

_LAST_ENTRY, _MOST_OPERATORS, _MOST_CARRIED = 2**20, 2**16, 2**22


def check(problem: Problem, case: Case, first: Record, records: Records, section: Section) -> None:
    """Read the rest of the section, or raise `ProofError`."""
    start = stated_box(case.init, problem.states)
    fits = start is not None and problem.horizon.last is None
    require(fits, "this rule is for a loop from a box, for ever")
    dynamics, safety = barrier.autonomous(problem, start or (), case.targets)
    _, function, sides, step = first
    alone = replace(problem, cases=(case,))
    found = read_function(function, dynamics.states), box(sides, dynamics.states)
    check_invariant(dynamics, safety, *found, step, alone, records, section)


def check_invariant(
    dynamics: Dynamics,
    safety: Safety,
    function: Graph,
    sides: Box,
    step: Any,
    problem: Problem | FlowProblem | None,
    records: Records,
    section: Section,
) -> None:
    """Read that the set is invariant and safe, and that the runs of `problem` are safe until it.

    With no problem, the set must hold the starts.
    """
    require(not (cause := chain_rule_fails(dynamics, function)), cause)
    if not index(step, _LAST_ENTRY if problem else 1):
        pairs = zip(safety.start, sides, strict=True)
        require(all(c <= a and b <= d for (a, b), (c, d) in pairs), "a start is outside the box")
        check_condition(barrier.holds_starts(function, safety), records, section)
    for face in range(2 * len(sides)):
        check_condition(barrier.keeps_within(dynamics, function, sides, face), records, section)
    check_condition(barrier.misses(dynamics, function, sides, safety.unsafe), records, section)
    check_condition(barrier.never_crossed(dynamics, function, sides), records, section)
    if problem is None:
        return
    entered = barrier.entered(problem, function, sides, step) if step else None
    for question in filter(None, (entered, barrier.until(problem, safety, step))):
        if isinstance(question, FlowProblem):
            from narrownet.checker import flow

            flow.check(question, records)
        else:
            check_cases(question, section)


def read_function(written: Any, size: int) -> Graph:
    """Return a function of `size` coordinates."""
    circuit, (operators, output) = Circuit(size), written
    require(len(operators) <= _MOST_OPERATORS, "the function is too large to check")

    def form(written: Any) -> Affine:
        return constraint(["<=", *written], size + len(circuit.neurons)).form

    for made, (name, parameter, *arguments) in enumerate(operators, 1):
        activation = Activation(name, number(parameter), place=PLACE)
        # Forms that are named and put into one another grow far longer than their text.
        require(name != "identity", "an operator does nothing")
        fits = not activation.parameter or activation.operator.parameter is not None
        require(fits and activation.arity == len(arguments), "an operator has the wrong arguments")
        circuit.neuron(activation, *map(form, arguments))
        require(len(circuit.neurons) == made, "an operator is constant, or repeats another")
    graph = circuit.graph([form(output)])
    # A chain of layers may carry each value through all of them.
    require(len(graph.nodes) * len(operators) <= _MOST_CARRIED, "the function is too deep to check")
    return graph
