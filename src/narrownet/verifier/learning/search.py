"""Lazy SMT over neurons' phases (Nieuwenhuis, Oliveras and Tinelli, 2006), with CaDiCaL.

The solver proposes a cell for each variable. The arithmetic turns that into a start or refuses it
with lemmas, and the solver learns from its conflicts. This decides any one-step question about a
box, but is quick only where the target leaves the inputs little more than a choice of digits.
"""

from collections.abc import Generator, Sequence
from contextlib import closing

from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.errors import SoundnessError
from narrownet.model.numbers import Box, Interval, Point
from narrownet.model.problem import Problem
from narrownet.model.proof import Record, Sink
from narrownet.model.query import Constraint, contradictory, stated_box, stated_ends
from narrownet.model.verdict import Unknown, Unsat
from narrownet.verifier.curves import Circuit
from narrownet.verifier.learning import lrat
from narrownet.verifier.learning.cells import Cells, narrowed
from narrownet.verifier.learning.encoding import Encoding
from narrownet.verifier.learning.solver import Solver
from narrownet.verifier.learning.theory import Theory
from narrownet.verifier.search import Steps, stepwise
from narrownet.verifier.transcript import Transcript
from narrownet.verifier.witness import replay

# Past this depth, phases of sums have explanations too long to learn from.
_SHALLOW_LAYERS = 4


@stepwise
def search(problem: Problem, budget: Budget, proof: Transcript | None) -> Steps:
    """Decide a problem at step 1, or give way at once if it holds no formula."""
    return decide(problem, choosy=True, proof=proof)


def decide(problem: Problem, choosy: bool, proof: Sink | None = None) -> Steps:
    """Decide a problem at step 1, target by target."""
    for case in problem.cases:
        box = stated_box(case.init, problem.states)
        if box is None:
            return Unknown()
        if proof:
            proof(["clauses"])
        if contradictory(case.init):
            continue
        circuit = Circuit(box)
        outputs = circuit.inputs
        for depth, layer in enumerate(problem.network.layers):
            known = len(circuit.atoms)
            outputs = circuit.apply(layer, outputs)
            if choosy and depth >= _SHALLOW_LAYERS and _bends_a_sum(circuit, known):
                return Unknown()
            yield None
        starts = [constraint.substitute(circuit.inputs) for constraint in case.init]
        for target in case.targets:
            ends = [constraint.substitute(outputs) for constraint in target]
            constraints = [_on_variable(circuit, constraint) for constraint in starts + ends]
            answer = yield from _solve(circuit, box, constraints, choosy, proof)
            if isinstance(answer, Unknown):
                return answer
            if answer is not None:
                if verdict := replay(problem, answer, 1):
                    return verdict
                raise SoundnessError("the witness of clause learning does not replay")
    return Unsat()


def _bends_a_sum(circuit: Circuit, first_atom: int) -> bool:
    atoms = circuit.atoms[first_atom:]
    return any(kink is not None and len(circuit.parents[v]) > 1 for v, kink in atoms)


def _on_variable(circuit: Circuit, constraint: Constraint) -> Constraint:
    """Return a constraint on atoms as one on a single variable, or on none."""
    form = constraint.form
    if not form.terms:
        return constraint
    scale, variable = circuit.variable(form)
    return Constraint(Affine(((variable, scale),), form.constant), constraint.strict)


def _solve(
    circuit: Circuit, box: Box, constraints: Sequence[Constraint], choosy: bool, proof: Sink | None
) -> Generator[None, None, Point | Unknown | None]:
    """Return a start that meets the constraints, None if there is none, or give way."""
    bounds = _bounds(circuit, constraints)
    for number, constraint in enumerate(constraints):
        easiest = {v: Affine((), bounds[v][weight < 0]) for v, weight in constraint.form.terms}
        if not constraint.substitute(easiest).holds(()):
            _refute(proof, [], [[number, "1"]])
            return None
    cells = yield from narrowed(circuit, bounds, proof)
    for variable, own in cells.items():
        if not own:
            _refute(proof, [[variable, "1"]], [])
            return None
    if choosy and not _discrete(cells, box):
        return Unknown()
    encoding = Encoding(circuit, cells, proof)
    theory = Theory(encoding, constraints, box)
    for variable in sorted(cells):
        encoding.add(variable)
        theory.prepare(variable)
        yield
    with closing(Solver(encoding.clauses, proof)) as solver:
        while (model := (yield from solver.model(encoding.literals))) is not None:
            if (start := (yield from theory.start(model))) is not None:
                return start
    return None


def _refute(proof: Sink | None, definitions: Record, constraints: Record) -> None:
    """End a refutation with its first clause, an empty lemma."""
    if proof:
        proof(["lemma", [], definitions, constraints])
        proof(lrat.at_once(1))


def _bounds(circuit: Circuit, constraints: Sequence[Constraint]) -> dict[int, Interval]:
    lows, highs = stated_ends(constraints)
    bounds = {}
    for variable in lows | highs:
        low, high = circuit.ranges[variable]
        bounds[variable] = max(low, lows.get(variable, low)), min(high, highs.get(variable, high))
    return bounds


def _discrete(cells: Cells, box: Box) -> bool:
    """Whether the target leaves at least half of the free inputs at most ¾ of their range."""
    free = {i: high - low for i, (low, high) in enumerate(box) if low < high}
    left = {i: sum(high - low for low, high in cells[i]) for i in free}
    return 2 * sum(4 * left[i] <= 3 * width for i, width in free.items()) >= len(free)
