"""The entry points of the bounding engine for piecewise-linear networks."""

from functools import partial

from narrownet.model.budget import Budget
from narrownet.model.numbers import Rational
from narrownet.model.problem import Case, Problem
from narrownet.model.query import stated_box
from narrownet.verifier.search import RangeSteps, Steps, finish, finish_ranges, stepwise
from narrownet.verifier.transcript import Transcript

# Limits on the unrolled network, which keep a thread's memory to a few hundred megabytes.
MAX_LAYERS = 5_000
MAX_NEURONS = 100_000
MAX_WEIGHTS = 30_000_000


def accepts(problem: Problem) -> bool:
    """Whether the network unrolls to ReLUs within the limits, and each Init states a box."""
    layers, horizon, steps = problem.network.layers, problem.horizon, problem.horizon.last
    if steps is None or problem.disturbances or not problem.states:
        return False
    if steps * len(layers) > MAX_LAYERS:
        return False
    rows = max(map(_listed_rows, problem.cases), default=0)
    neurons = steps * sum(layer.size for layer in layers) + (steps - horizon.first + 1) * rows
    weights = steps * sum(layer.size * layer.inputs for layer in layers)
    return (
        all(layer.activation.name in ("identity", "relu", "leaky_relu") for layer in layers)
        and neurons <= MAX_NEURONS
        and max(weights, (neurons + problem.states) * problem.states) <= MAX_WEIGHTS
        and all(stated_box(case.init, problem.states) for case in problem.cases)
    )


def _listed_rows(case: Case) -> int:
    slanted = sum(len(constraint.form.terms) != 1 for constraint in case.init)
    return sum(len(target) + slanted + 1 for target in case.targets)


@stepwise
def search(problem: Problem, budget: Budget, proof: Transcript | None) -> Steps:
    """Decide a problem that `accepts` takes."""
    # Importing the kernels takes most of a second, which `accepts` should not cost.
    from narrownet.verifier.bounding.relu.decision import decide_cases

    return decide_cases(problem, budget, proof)


def ranges(problem: Problem, gap: Rational, budget: Budget) -> RangeSteps:
    """Find the range of each coordinate over the horizon, to within `gap`."""
    from narrownet.verifier.bounding.relu import extremes

    return extremes.ranges(problem, gap, budget)


decide = partial(finish, search)
bound = partial(finish_ranges, ranges)
