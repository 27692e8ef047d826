"""The table of methods: what each is called, where it lives, and which problems it suits."""

import importlib
from collections.abc import Callable
from enum import Enum
from types import ModuleType
from typing import Any, NamedTuple

from narrownet.model.flow_problem import FlowProblem
from narrownet.model.operators import OPERATORS
from narrownet.model.problem import Horizon, Problem
from narrownet.verifier.shape import Shape

# A box with more has too many vertices to list.
_MOST_FREE_SIDES = 14
_MOST_STATES, _MOST_WEIGHTS = 16, 20_000
_FOLDS = 10
# The chain of a graph with more values is not made for a method that only helps.
_MANY_VALUES = 5_000
_MANY_CASES, _MANY_NODES = 128, 500
# Questions with more cases or targets are not about one program.
_FEW = 16
_NEAR_STEPS, _FAR_STEPS = 32, 10**6
_MANY_PERIODS = 10_000


class Role(Enum):
    """The seconds of a method's first turn, and of each later one. They start in this order."""

    # It leads, but soon lets in the next ones.
    STARTS = 0.15, 2.0
    # It is about as likely to win as the one that leads.
    SHARES = 1.5, 2.0
    # These two win at once, or hardly at all.
    TRIES = 0.2, 0.4
    OPENS = 0.6, 0.5
    # It is the likeliest to win.
    LEADS = 4.0, 2.0
    # It gets a small share, in case the others fail.
    HELPS = 1.0, 0.5
    # It writes no proof, in case the margin for one is all that keeps another from deciding.
    SHADOWS = 0.1, 0.1


class Method(NamedTuple):
    """A module under `verifier`, imported at its first turn. `role` is None if it does not apply.

    If it `decides`, it has `search(problem, proof)`, as search.py describes. If it `bounds`, it has
    `ranges(problem, gap, budget)`, a generator of `RangeSteps`.
    `role` is given the problem's `Shape`; if the method is for `flows`, the `FlowProblem` itself.
    If it `guesses`, only the checker can tell that it is right, and `search` also takes `confirm`.
    If it keeps a `margin` for the checker's rounding, it may decide less while it writes a proof.
    """

    name: str
    module: str
    role: Callable[[Any], Role | None]
    decides: bool = True
    bounds: bool = False
    flows: bool = False
    guesses: bool = False
    margin: bool = False

    def load(self) -> ModuleType:
        """Import the method."""
        return importlib.import_module(f"narrownet.verifier.{self.module}")


def _only_enumeration(shape: Shape) -> bool:
    if not shape.piecewise_linear:
        return False
    return shape.free + shape.noise == 0 or (shape.free <= 2 and shape.deep_and_narrow)


def _unrolls(shape: Shape) -> bool:
    return shape.piecewise_linear and not _only_enumeration(shape) and shape.relu_circuit


def _splits(shape: Shape) -> bool:
    """Whether it is one step from boxes, of a network that the ReLU kernels do not take."""
    problem = shape.problem
    if problem.horizon != Horizon(1, 1) or problem.disturbances or problem.initially:
        return False
    if not problem.states or _only_enumeration(shape) or _unrolls(shape):
        return False
    return shape.boxed and all(a.name in OPERATORS for a in problem.network.activations)


def _large(shape: Shape) -> bool:
    return shape.problem.graph.size > _MANY_VALUES


def _many_boxes(shape: Shape) -> bool:
    """Whether it is one step from so many boxes that one forward pass for each is quickest."""
    return shape.problem.horizon == Horizon(1, 1) and len(shape.problem.cases) >= _MANY_CASES


def _affine(shape: Shape) -> Role | None:
    if shape.problem.horizon == Horizon(1, 1) and _unrolls(shape):
        if _many_boxes(shape) and not shape.program:
            return Role.LEADS
        # On a plane, boxes soon leave few neurons unstable, which only the ReLU kernels exploit.
        wide = shape.free > 2 or shape.convolutional
        return Role.OPENS if _large(shape) and wide and not shape.program else None
    if not _splits(shape):
        return None
    return Role.HELPS if shape.piecewise_linear and shape.program else Role.LEADS


def _folds(shape: Shape) -> bool:
    """Whether it has width 2, and is so deep that its pieces may be too many to list."""
    return shape.planar and shape.free > 0 and shape.problem.network.depth >= _FOLDS


def _planar(shape: Shape) -> Role | None:
    if not (shape.planar and shape.free):
        return None
    return Role.LEADS if _folds(shape) or shape.one_step else Role.HELPS


def _enumeration(shape: Shape) -> Role | None:
    if not shape.piecewise_linear:
        return None
    if _folds(shape) and shape.one_step:
        return Role.HELPS
    if _only_enumeration(shape) or shape.program:
        return Role.STARTS if _regular(shape) in (Role.TRIES, Role.SHARES) else Role.LEADS
    if shape.free > _MOST_FREE_SIDES and shape.boxed:
        return None
    if (shape.one_step and _unrolls(shape)) or (_splits(shape) and _large(shape)):
        # Input splitting hands on by itself what floats cannot decide.
        return Role.OPENS if shape.narrow and shape.free <= 4 else None
    return Role.OPENS if shape.free + 2 * shape.noise <= (4 if shape.narrow else 2) else Role.HELPS


def _relu(shape: Shape) -> Role | None:
    if not _unrolls(shape):
        return None
    return (
        Role.LEADS if shape.one_step and not (shape.program or _many_boxes(shape)) else Role.HELPS
    )


def _quantised(shape: Shape) -> Role | None:
    names = {a.name for a in shape.problem.network.activations} - {"identity", "relu", "leaky_relu"}
    if not (names and names <= {"round", "floor"} and _splits(shape) and shape.free):
        return None
    few = 0 < len(shape.problem.cases) <= _FEW and len(shape.problem.graph.nodes) <= _MANY_NODES
    return Role.OPENS if few and not _large(shape) else None


def _unrolled(shape: Shape) -> Role | None:
    return Role.HELPS if shape.noise and shape.rectifiers else None


def _loops(shape: Shape) -> Role | None:
    if _splits(shape):
        # Only this method solves equations among the starts, which a witness must meet exactly.
        return Role.HELPS if shape.slanted and not _large(shape) else None
    if not shape.piecewise_linear:
        return Role.LEADS
    if _only_enumeration(shape) or ((shape.program or shape.one_step) and _unrolls(shape)):
        return None
    return Role.HELPS if shape.program else Role.LEADS


def _learning(shape: Shape) -> Role | None:
    problem = shape.problem
    if problem.horizon != Horizon(1, 1) or not shape.rectifiers:
        return None
    if sum(len(case.targets) for case in problem.cases) > _FEW:
        return None
    fits = shape.program if shape.free == 1 else shape.free > 4 and shape.counts
    return Role.LEADS if fits else None


def _regular(shape: Shape) -> Role | None:
    last, cases = shape.problem.horizon.last, shape.problem.cases
    if (last is not None and last < _NEAR_STEPS) or len(cases) > _FEW:
        return None
    if not (shape.rectifiers and shape.program):
        return None
    if last is not None and last < _FAR_STEPS:
        return Role.HELPS
    return Role.SHARES if shape.free else Role.TRIES


def _bisection(shape: Shape) -> Role | None:
    # Queries profit from preimages and invariants, which a listing of all pieces cannot use.
    role = _enumeration(shape)
    if role is Role.HELPS and shape.problem.horizon.last is not None:
        return None
    return role and Role.HELPS


def _ellipsoids(shape: Shape) -> Role | None:
    problem = shape.problem
    if problem.horizon.last is not None or not _few_states(shape) or not shape.free + shape.noise:
        return None
    if shape.deep_and_narrow:
        return None
    # An affine loop is settled at once. Otherwise a proof takes long to fail.
    return (
        Role.HELPS if any(a.name != "identity" for a in problem.network.activations) else Role.OPENS
    )


def _touching(shape: Shape) -> Role | None:
    problem = shape.problem
    if problem.horizon != Horizon(1, 1) or len(problem.cases) != 1 or problem.disturbances:
        return None
    rows = (row for target in problem.cases[0].targets for row in target)
    if not any(row.strict for row in rows) or problem.initially:
        return None
    return Role.OPENS if _few_states(shape) and shape.free and shape.around_origin else None


def _few_states(shape: Shape) -> bool:
    """Whether it is small enough for the symbolic work on certificates, and has boxes of starts."""
    problem = shape.problem
    known = all(activation.name in OPERATORS for activation in problem.network.activations)
    if not (known and problem.cases and 0 < problem.states <= _MOST_STATES and shape.boxed):
        return False
    return sum(node.size * node.sources.shape[1] for node in problem.graph.nodes) <= _MOST_WEIGHTS


def _flow(problem: FlowProblem) -> Role:
    return Role.OPENS if _legs(problem) else Role.LEADS


def _legs(problem: FlowProblem) -> Role | None:
    small = len(problem.start) <= _MOST_STATES and 1 < (problem.horizon.last or 0) <= _MANY_PERIODS
    return Role.HELPS if small and problem.disturbances and problem.reach is None else None


# Of two that give up, the advice of the earlier is passed on.
METHODS = (
    Method("planar", "planar.engine", _planar, bounds=True),
    Method("learning", "learning.search", _learning),
    Method("affine", "affine_splitting.engine", _affine, bounds=True, margin=True),
    Method("loops", "loops.engine", _loops, bounds=True, margin=True),
    Method("unrolled", "loops.unrolled", _unrolled, decides=False, bounds=True),
    Method("touching", "certificates.touching", _touching),
    Method("ellipsoids", "certificates.ellipsoids", _ellipsoids),
    Method("quantised", "quantised", _quantised),
    Method("relu", "relu_splitting.engine", _relu, bounds=True),
    Method("enumeration", "enumeration.engine", _enumeration, bounds=True),
    Method("regular", "regular.search", _regular, guesses=True),
    Method("bisection", "bisection", _bisection, decides=False, bounds=True),
    Method("flow", "flow.search", _flow, flows=True, margin=True),
    Method("legs", "flow.restarts", _legs, flows=True, margin=True),
)


def suited(
    problem: Problem | FlowProblem, wanted: Callable[[Method], bool]
) -> list[tuple[Method, Role]]:
    """Return the wanted methods that apply to a problem, in the order of their first turns."""
    shape = Shape(problem) if isinstance(problem, Problem) else problem
    able = (method for method in METHODS if method.flows == isinstance(problem, FlowProblem))
    found = [(method, role) for method in able if wanted(method) and (role := method.role(shape))]
    return sorted(found, key=lambda pair: list(Role).index(pair[1]))
