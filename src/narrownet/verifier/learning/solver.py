"""CaDiCaL on a growing list of clauses, and its refutation as the LRAT records of a proof."""

import mmap
import tempfile
from collections.abc import Generator, Iterator, Sequence
from itertools import count

from narrownet.model.proof import Sink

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
            solver.configure({"lrat": 1, "binary": 0})
            solver.prfile = tempfile.TemporaryFile()  # noqa: SIM115
            solver.prfp = pysolvers.cadical195_tracepr(solver.cadical, solver.prfile)

    def model(self, literals: int) -> Generator[None, None, set[int] | None]:
        """Return the true literals of a model. If there is none, write the proof of that."""
        for clause in self._clauses[self._given :]:
            self._given += 1
            if not clause:
                if self._proof:
                    self._proof(["lrat", [], [self._given], []])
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
            with mmap.mmap(self._solver.prfile.fileno(), 0, access=mmap.ACCESS_READ) as trace:
                yield from _write(trace, self._given, self._proof)
        return None

    def close(self) -> None:
        """Free the solver and its trace."""
        self._solver.delete()


def _write(trace: mmap.mmap, given: int, proof: Sink) -> Iterator[None]:
    """Write the learned clauses that the empty one rests on, and forget each after its last use.

    The trace's own deletions will not do: the solver brings clauses back when new ones need them.
    """
    # Where each line starts, by its clause's number. The given clauses take the other numbers.
    places, number = {}, b""
    while line := trace.readline():
        number, first, _ = line.split(b" ", 2)
        if first != b"d":
            places[number] = trace.tell() - len(line)
            if first == b"0":
                break
            yield
    needed, last_uses = {number}, []
    for number, place in reversed(places.items()):
        if number in needed:
            fresh = set(_clause_at(trace, place)[1]) - needed
            needed |= fresh
            last_uses.append((number, fresh))
            yield
    others = (name for i in count(1) if (name := b"%d" % i) not in places)
    numbers = dict(zip(others, range(1, given + 1), strict=False))
    for new, (number, forgotten) in enumerate(reversed(last_uses), given + 1):
        literals, hints = _clause_at(trace, places[number])
        renamed = list(map(numbers.__getitem__, hints))
        proof(["lrat", list(map(int, literals)), renamed, sorted(map(numbers.pop, forgotten))])
        numbers[number] = new
        yield


def _clause_at(trace: mmap.mmap, place: int) -> tuple[list[bytes], list[bytes]]:
    """Return the literals and the hints of the line "number literals 0 hints 0"."""
    trace.seek(place)
    words = trace.readline().split()
    end = words.index(b"0")
    return words[1:end], words[end + 1 : -1]
