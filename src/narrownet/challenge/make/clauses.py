"""Pairs of CNF formulas that differ in one literal, of which just one is satisfiable."""

from collections import Counter
from collections.abc import Sequence
from random import Random
from typing import TypeAlias

# Literals are numbered as in DIMACS: 3 is the third variable, and -3 its negation.
Clause: TypeAlias = tuple[int, ...]
Clauses: TypeAlias = tuple[Clause, ...]


def solve(
    clauses: Sequence[Clause], lemmas: list[Clause] | None = None, decided: Clause = ()
) -> frozenset[int] | None:
    """Return literals that satisfy every clause, or None if there are none (DPLL).

    `lemmas` gets the negation of each sequence of decisions that fails.
    """
    if not clauses:
        return frozenset()
    shortest = min(map(len, clauses))
    if shortest == 0:
        return None
    counts = Counter(abs(lit) for clause in clauses if len(clause) == shortest for lit in clause)
    variable = counts.most_common(1)[0][0]
    for literal in (variable, -variable):
        rest = [
            clause if -literal not in clause else tuple(x for x in clause if x != -literal)
            for clause in clauses
            if literal not in clause
        ]
        path = decided if shortest == 1 else (*decided, literal)
        if (model := solve(rest, lemmas, path)) is not None:
            return model | {literal}
        if lemmas is not None and shortest > 1:
            lemmas.append(tuple(-x for x in path))
    return None


def refutes(clauses: Sequence[Clause], lemmas: Sequence[Clause]) -> bool:
    """Whether each lemma follows by unit propagation, and the last is empty: a DRAT proof."""
    known = list(clauses)
    for lemma in lemmas:
        if not _conflicts(known, {-literal for literal in lemma}):
            return False
        known.append(lemma)
    return known[-1] == ()


def _conflicts(clauses: Sequence[Clause], true: set[int]) -> bool:
    before = -1
    while len(true) > before:
        before = len(true)
        for clause in filter(true.isdisjoint, clauses):
            match [literal for literal in clause if -literal not in true]:
                case []:
                    return True
                case [unit]:
                    true.add(unit)
    return False


def dimacs_lines(clauses: Sequence[Clause]) -> str:
    """Return clauses as DIMACS and DRAT files write them."""
    return "".join(" ".join(map(str, (*clause, 0))) + "\n" for clause in clauses)


def random_twins(
    random: Random, variables: int, clauses: int, length: int
) -> tuple[Clauses, Clauses]:
    """Return a satisfiable and an unsatisfiable formula with `length` literals a clause.

    Random clauses are kept while they leave a solution. The last one is drawn to exclude all that
    are left, so with any one of its signs flipped it admits them all.
    """

    def clause() -> Clause:
        chosen = sorted(random.sample(range(1, variables + 1), length))
        return tuple(variable * random.choice((1, -1)) for variable in chosen)

    while True:
        kept: list[Clause] = []
        model: frozenset[int] = frozenset()
        while len(kept) < clauses - 1:
            more = list(dict.fromkeys([*kept, clause()]))
            if (found := solve(more) if model.isdisjoint(more[-1]) else model) is not None:
                kept, model = more, found
        forced = [lit for lit in sorted(model) if solve([*kept, (-lit,)]) is None]
        if len(forced) >= length:
            last = tuple(sorted((-lit for lit in random.sample(forced, length)), key=abs))
            twins = _twins(random, kept, last)
            if len(set(twins[0])) == clauses:
                return twins


def needle_twins(random: Random, variables: int, forced: int) -> tuple[Clauses, Clauses]:
    """Return twins whose satisfiable one fixes `forced` variables, at least 2, and no others.

    The first variable is fixed by a unit clause. It then either satisfies the one clause of each
    other variable, or forces that variable. So the shape does not depend on `forced`.
    """
    secret = [variable * random.choice((1, -1)) for variable in range(1, variables + 1)]
    fixed = {1, *random.sample(range(2, variables), forced - 2)}
    first = secret[0]
    kept = [(-first if i in fixed else first, secret[i]) for i in range(1, variables)]
    return _twins(random, [(first,), *kept], (-first, -secret[1]))


def _twins(random: Random, kept: list[Clause], last: Clause) -> tuple[Clauses, Clauses]:
    at, place = random.randrange(len(last)), random.randrange(len(kept) + 1)
    flipped = (*last[:at], -last[at], *last[at + 1 :])
    return (*kept[:place], flipped, *kept[place:]), (*kept[:place], last, *kept[place:])
