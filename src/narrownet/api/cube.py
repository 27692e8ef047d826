"""Establishing that a source block maps the unit cube into itself."""

from narrownet.model.budget import Budget, OutOfTime
from narrownet.model.errors import InputError
from narrownet.model.network import Network
from narrownet.model.numbers import as_text
from narrownet.verifier.cube import leaves_cube


def require_cube(network: Network, budget: Budget) -> None:
    """Raise `InputError` if a point leaves the cube, and `OutOfTime` if that is not settled."""
    verdict = leaves_cube(network, budget)
    if verdict.status == "sat":
        before, after = (", ".join(map(as_text, x)) for x in (verdict.witness, verdict.reached))
        raise InputError(
            f"the block does not keep the unit cube: it takes ({before}) to ({after}); "
            "rescale it, or clamp each output u to ReLU(u) - ReLU(u - 1)"
        )
    if verdict.status != "unsat":
        raise OutOfTime


def establish_cube(network: Network, budget: Budget) -> None:
    """Raise `InputError` unless the block is shown, within the budget, to keep the cube."""
    try:
        require_cube(network, budget)
    except OutOfTime:
        cause = "stopped before it was settled whether the block keeps the unit cube"
        raise InputError(f"{cause}; allow more time, or end the block with clamps") from None
