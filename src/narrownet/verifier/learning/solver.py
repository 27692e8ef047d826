"""CaDiCaL on a growing list of clauses, and its refutation as the LRAT records of a proof."""

import tempfile
from collections.abc import Generator, Sequence

from narrownet.model.proof import Sink
from narrownet.verifier.learning import lrat

# The solver pauses after this many, which take up to some tenths of a second.
_CONFLICTS = 2000


class Solver:
    """Solves `clauses`, which may grow between calls."""

    def __init__(self, clauses: Sequence[list[int]], proof: Sink | None) -> None:
        import pysolvers
        from pysat.solvers import Cadical195

        self._clauses, self._given, self._proof = clauses, 0, proof
        self._solver = solver = Cadical195()
        if proof:
            # This is what `with_proof` does, but too early for options, and so only for DRUP.
            solver.configure({"lrat": 1, "binary": 1})
            solver.prfile = tempfile.TemporaryFile()  # noqa: SIM115
            solver.prfp = pysolvers.cadical195_tracepr(solver.cadical, solver.prfile)

    def model(self, literals: int) -> Generator[None, None, set[int] | None]:
        """Return the true literals of a model. If there is none, write the proof of that."""
        for clause in self._clauses[self._given :]:
            self._given += 1
            if not clause:
                if self._proof:
                    self._proof(lrat.at_once(self._given))
                return None
            self._solver.add_clause(clause)
            yield
        satisfiable = None
        while satisfiable is None:
            self._solver.conf_budget(_CONFLICTS)
            satisfiable = self._solver.solve_limited()
            yield
        if satisfiable:
            # The solver leaves out literals that no clause has named.
            true = set(self._solver.get_model() or ())
            return {i if i in true else -i for i in range(1, literals + 1)}
        if self._proof:
            import pysolvers

            pysolvers.flushpr(self._solver.prfp)
            for record in lrat.records(self._solver.prfile, self._given):
                self._proof(record)
                yield
        return None

    def close(self) -> None:
        """Free the solver and its trace."""
        self._solver.delete()
