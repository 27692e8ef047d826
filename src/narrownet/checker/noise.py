"""Checks a "noise" section: one step of a graph that rounds, with each rounding's error left free.

Its first record is ["noise", scales, depths], packed, with an entry of each for every ReLU. A
section follows, about the graph and the case that model/noise.py makes with them.
"""

import numpy as np

from narrownet.checker.terms import Section, require, unpacked
from narrownet.model.network import GraphNetwork
from narrownet.model.noise import ROUNDINGS, applying, noisy_case, noisy_graph
from narrownet.model.problem import Case, Horizon, Problem
from narrownet.model.proof import ProofError, Record, Records
from narrownet.model.steps import RECTIFIERS


def check(problem: Problem, case: Case, first: Record, records: Records, section: Section) -> None:
    """Read the rest of the section, or raise `ProofError`."""
    graph, one_step = problem.graph, problem.horizon == Horizon(1, 1) and not problem.disturbances
    rounds = any(node.size for node in applying(graph, ROUNDINGS))
    require(one_step and rounds, "this rule is for one step of a graph that rounds")
    _, written_scales, written_depths = first
    neurons = sum(node.size for node in applying(graph, RECTIFIERS))
    scales, depths = (
        unpacked(written_scales, "f8", neurons),
        unpacked(written_depths, "u4", neurons),
    )
    require(bool(((scales > 0) & (scales < np.inf)).all()), "a scale is not a positive number")
    require(bool((depths <= 2 * len(graph.nodes)).all()), "a ReLU is put too deep")
    network = GraphNetwork(noisy_graph(graph, scales, depths.astype(np.int64)), _no_chain)
    noisy = noisy_case(graph, case)
    section(Problem(network, (noisy,), problem.horizon), noisy)


def _no_chain() -> tuple[()]:
    raise ProofError("a graph with noise has no chain")
