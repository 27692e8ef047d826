"""Lazy SMT over neurons' phases (Nieuwenhuis, Oliveras and Tinelli, 2006), with CaDiCaL.

The solver proposes a cell for each variable. The arithmetic turns that into a start or refuses it
with lemmas, and the solver learns from its conflicts. This decides any one-step question about a
box, but is quick only where the target leaves the inputs little more than a choice of digits.
"""

from collections.abc import Generator, Sequence

from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.errors import SoundnessError
from narrownet.model.numbers import Box, Interval, Point
from narrownet.model.problem import Problem
from narrownet.model.query import Constraint, contradictory, stated_box, stated_ends
from narrownet.model.verdict import Unknown, Unsat
from narrownet.verifier.curves import Circuit
from narrownet.verifier.learning.cells import Cells, narrowed
from narrownet.verifier.learning.encoding import Encoding
from narrownet.verifier.learning.evidence import Refutation
from narrownet.verifier.learning.theory import Theory
from narrownet.verifier.search import Steps, stepwise
from narrownet.verifier.transcript import Transcript
from narrownet.verifier.witness import replay

# The solver pauses after this many, which take up to some tenths of a second.
_CONFLICTS = 2000
# Past this depth, phases of sums have explanations too long to learn from.
_SHALLOW_LAYERS = 4


@stepwise
def search(problem: Problem, budget: Budget, proof: Transcript | None) -> Steps:
    """Decide a problem at step 1, or give way at once if it holds no formula."""
    return decide(problem, choosy=True)


def decide(problem: Problem, choosy: bool) -> Steps:
    """Decide a problem at step 1. The evidence is a `Refutation` for each case and target."""
    refutations = []
    for case in problem.cases:
        box = stated_box(case.init, problem.states)
        if box is None:
            return Unknown()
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
            answer = yield from _solve(circuit, box, constraints, choosy)
            if answer is None:
                return Unknown()
            if not isinstance(answer, Refutation):
                if verdict := replay(problem, answer, 1):
                    return verdict
                raise SoundnessError("the witness of clause learning does not replay")
            refutations.append(answer)
    return Unsat(evidence=tuple(refutations))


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
    circuit: Circuit, box: Box, constraints: Sequence[Constraint], choosy: bool
) -> Generator[None, None, Point | Refutation | None]:
    """Return a start that meets the constraints, or why there is none; None to give way."""
    if not all(c.holds(()) for c in constraints if not c.form.terms):
        return Refutation(circuit.parents, constraints, {})
    cells = yield from narrowed(circuit, _bounds(circuit, constraints))
    if not all(cells.values()):
        return Refutation(circuit.parents, constraints, cells)
    if choosy and not _discrete(cells, box):
        return None
    encoding = Encoding(circuit, cells)
    theory = Theory(encoding, constraints, box)
    for variable in sorted(cells):
        encoding.add(variable)
        theory.prepare(variable)
        yield
    start = yield from _models(encoding, theory)
    if start is not None:
        return start
    return Refutation(circuit.parents, constraints, cells, encoding.meanings, encoding.clauses)


def _bounds(circuit: Circuit, constraints: Sequence[Constraint]) -> dict[int, Interval]:
    lows, highs = stated_ends(constraints)
    bounds = {}
    for variable in lows | highs:
        low, high = circuit.ranges[variable]
        bounds[variable] = max(low, lows.get(variable, low)), min(high, highs.get(variable, high))
    for constraint in constraints:
        if constraint.strict and constraint.form.terms:
            ((variable, weight),) = constraint.form.terms
            easiest = bounds[variable][weight < 0]
            if weight * easiest + constraint.form.constant >= 0:
                bounds[variable] = easiest + 1, easiest
    return bounds


def _discrete(cells: Cells, box: Box) -> bool:
    """Whether the target leaves at least half of the free inputs at most ¾ of their range."""
    free = {i: high - low for i, (low, high) in enumerate(box) if low < high}
    left = {i: sum(high - low for low, high in cells[i]) for i in free}
    return 2 * sum(4 * left[i] <= 3 * width for i, width in free.items()) >= len(free)


def _models(encoding: Encoding, theory: Theory) -> Generator[None, None, Point | None]:
    """Return the start of the first model that has one."""
    from pysat.solvers import Cadical195

    given = 0
    with Cadical195() as solver:
        while True:
            for clause in encoding.clauses[given:]:
                solver.add_clause(clause.literals)
                yield
            given = len(encoding.clauses)
            solver.conf_budget(_CONFLICTS)
            satisfiable = solver.solve_limited()
            yield
            if satisfiable is False:
                return None
            if satisfiable:
                # The solver leaves out literals that no clause has named.
                true = set(solver.get_model() or ())
                model = {i if i in true else -i for i in range(1, len(encoding.meanings) + 1)}
                if (start := (yield from theory.start(model))) is not None:
                    return start
