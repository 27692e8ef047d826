"""Turns a condition over a circuit into polytopes."""

from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.numbers import ONE, Rational
from narrownet.model.problem import Region
from narrownet.model.query import And, Constraint, Formula, Or, Polytope, box_constraints, branches
from narrownet.model.system.circuit import Circuit, at_most_zero, direction, join

# Past these, observing a value costs the engines less than the targets that would replace it.
_MAX_ELIMINATIONS = 200
_MAX_CONSTRAINTS = 10_000
# Emptiness only saves work and earns a warning, so the search for it may give up.
_MAX_COMBINATIONS = 20_000

_RANGES: dict[str, tuple[int | None, int | None]] = {
    **dict.fromkeys(("relu", "square", "exp", "softplus"), (0, None)),
    **dict.fromkeys(("sin", "cos", "tanh"), (-1, 1)),
    **dict.fromkeys(("sigmoid", "gaussian"), (0, 1)),
}


class _TooManyError(Exception):
    """No small number of linear cases says the same."""


def targets_of(
    circuit: Circuit, condition: Formula, states: int, late: bool = True
) -> tuple[list[Affine], list[Polytope]]:
    """Return the values to observe as further state, if any are needed, and the targets.

    If those come a step `late`, so must all that the targets read.
    """
    if (linear := _linear_targets(circuit, condition, states)) is not None:
        return [], _possible(circuit, linear)
    try:
        targets = _few_branches(condition)
    except _TooManyError:
        # Let the network work out the whole condition.
        targets = branches(circuit.compare(1 - circuit.indicator(condition), False))
    return observe(_possible(circuit, targets), states, late)


def region_of(circuit: Circuit, condition: Formula, size: int | None = None) -> Region:
    """Return the set of the circuit's inputs, or of the first `size`, where a condition holds."""
    size = len(circuit.inputs) if size is None else size
    observed, polytopes = targets_of(circuit, condition, size, late=False)
    return Region(circuit.graph(observed, range(size)), tuple(polytopes))


def _few_branches(formula: Formula) -> list[Polytope]:
    try:
        targets = branches(formula)
    except InputError as error:
        raise _TooManyError from error
    if sum(map(len, targets)) > _MAX_CONSTRAINTS:
        raise _TooManyError
    return targets


def _linear_targets(circuit: Circuit, condition: Formula, states: int) -> list[Polytope] | None:
    """Return the condition as polytopes of the state alone, if a few cases do that."""
    left = _MAX_ELIMINATIONS

    def expand(formula: Formula) -> Formula:
        nonlocal left
        if not isinstance(formula, Constraint):
            return join(type(formula), [expand(part) for part in formula.parts])
        if formula.form.terms[-1][0] < states:
            return formula
        if (left := left - 1) < 0:
            raise _TooManyError
        return expand(_without_last_neuron(circuit, formula))

    try:
        return _few_branches(expand(condition))
    except _TooManyError:
        return None


def _without_last_neuron(circuit: Circuit, constraint: Constraint) -> Formula:
    *terms, (variable, weight) = constraint.form.terms
    if variable not in circuit.neurons:
        raise _TooManyError
    activation, arguments = circuit.neurons[variable]
    rest, value = Affine(tuple(terms), constraint.form.constant), arguments[-1] * weight
    on = at_most_zero(rest + value, constraint.strict)
    off = at_most_zero(rest + value * activation.parameter, constraint.strict)
    match activation.name:
        case "identity":
            return on
        case "relu" | "leaky_relu":
            # A convex term is the greater of its two lines, and a concave one the lesser.
            return join(And if weight * (1 - activation.parameter) > 0 else Or, (on, off))
        case "gate":
            is_open = at_most_zero(-arguments[0])
            return join(Or, (join(And, (is_open, on)), join(And, (is_open.negated(), off))))
    raise _TooManyError


def observe(
    targets: list[Polytope], states: int, late: bool
) -> tuple[list[Affine], list[Polytope]]:
    """Return the values that the targets read, and the targets over those as further state."""
    slots: dict[Affine, int] = {}

    def renamed(constraint: Constraint) -> Constraint:
        if not late and constraint.form.terms[-1][0] < states:
            return constraint
        terms, scale = direction(constraint.form)
        slot = slots.setdefault(Affine(terms) * abs(scale), states + len(slots))
        sign = ONE if scale > 0 else -ONE
        return Constraint(Affine(((slot, sign),), constraint.form.constant), constraint.strict)

    observed = [tuple(map(renamed, target)) for target in targets]
    return list(slots), observed


def _possible(circuit: Circuit, targets: list[Polytope]) -> list[Polytope]:
    """Return the targets without repeats, and without those that are provably empty."""
    allowance = _MAX_COMBINATIONS // max(len(targets), 1)
    kept = []
    for target in dict.fromkeys(tuple(dict.fromkeys(target)) for target in targets):
        facts = list(target)
        for i in {i for c in target for i, _ in c.form.terms if i in circuit.neurons}:
            facts += box_constraints([_RANGES.get(circuit.neurons[i][0].name, (None, None))], i)
        if not _contradictory(facts, allowance):
            kept.append(target)
    return kept


def _contradictory(constraints: list[Constraint], allowance: int) -> bool:
    """Whether Fourier-Motzkin elimination finds a contradiction within its allowance."""
    while constraints:
        variable = max(c.form.terms[-1][0] for c in constraints)
        sides: dict[bool, list[tuple[Affine, bool]]] = {True: [], False: []}
        rest = []
        for c in constraints:
            last: tuple[int, Rational] = c.form.terms[-1]
            if last[0] == variable:
                sides[last[1] > 0].append((c.form / abs(last[1]), c.strict))
            else:
                rest.append(c)
        if (allowance := allowance - 1 - len(sides[True]) * len(sides[False])) < 0:
            return False
        sums = [Constraint(a + b, s or t) for a, s in sides[True] for b, t in sides[False]]
        if any(not c.form.terms and not c.holds(()) for c in sums):
            return True
        constraints = rest + [c for c in sums if c.form.terms]
    return False
