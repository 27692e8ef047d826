"""The two kinds of evidence: a witness that replays, and a proof that checks."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from narrownet.challenge.runtime import Runtime
from narrownet.checker.proof import check_proof
from narrownet.formats.proof_file import reading_proof, write_proof
from narrownet.formats.vnnlib import witness_lines
from narrownet.model.budget import Budget
from narrownet.model.network import Network
from narrownet.model.numbers import Point, Rational, centre_of, nearest_float
from narrownet.model.problem import Horizon, Problem
from narrownet.model.proof import Sink
from narrownet.model.query import Query
from narrownet.model.verdict import Unsat, Verdict
from narrownet.orbit.enclosed import iterate_enclosed
from narrownet.verifier.witness import replay

Decide: TypeAlias = Callable[[Problem, Budget, Sink], Verdict]


def holds_in_floats(runtime: Runtime, query: Query, start: Point) -> bool:
    """Whether the output that ONNX Runtime computes meets the query, with no tolerance."""
    cast = runtime.cast(start)
    reached = runtime(cast) if cast else None
    if cast is None or reached is None or len(reached) != query.outputs:
        return False
    # An input pinned to 0.1 is met by no float, so the start may count as it was given.
    return query.holds(cast, reached) or query.holds(start, reached)


def holds_exactly(network: Network, query: Query, start: Point) -> bool:
    """Whether the start provably meets the query over the reals."""
    return replay(Problem.of(network, query, Horizon(1, 1)), start, 1) is not None


def witness_text(network: Network, query: Query, start: Point) -> str:
    """Return a competition's result file that says `sat`, with the output to 17 digits or so."""
    plain = Query(query.inputs, query.outputs, query.formula)
    reached = [Rational(nearest_float(y)) for y in _image(network, start)]
    return "\n".join(["sat", *witness_lines(plain, start, reached), ""])


def _image(network: Network, start: Point) -> Point:
    if network.exact:
        return network(start)
    box, _ = iterate_enclosed(network, start, 1, Budget())
    return centre_of(box)


def prove(network: Network, query: Query, path: Path, budget: Budget, decide: Decide) -> bool:
    """Whether `decide` writes a proof of unsat to `path` in time, and the checker accepts it."""
    problem = Problem.of(network, query, Horizon(1, 1))
    verdict = write_proof(problem, path, lambda sink: decide(problem, budget, sink))
    if verdict != Unsat():
        return False
    with reading_proof(path) as records:
        check_proof(problem, next(records), records)
    return True
