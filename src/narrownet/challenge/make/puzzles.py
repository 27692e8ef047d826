"""Twin instances, one sat and one unsat, whose answers come from a machine or a formula."""

from dataclasses import dataclass, replace
from random import Random
from typing import TypeAlias

from narrownet.challenge.make.clauses import (
    Clause,
    Clauses,
    dimacs_lines,
    needle_twins,
    random_twins,
    refutes,
    solve,
)
from narrownet.challenge.make.timers import Table, draw_timer
from narrownet.construct.encoding import Encoding
from narrownet.construct.reduction import machine_reduction
from narrownet.construct.smooth.leaky import leaky_layers
from narrownet.construct.smooth.rebuild import gain_for, rebuild
from narrownet.construct.smooth.source import Source
from narrownet.construct.variants import Variant, formula_to
from narrownet.machines.machine import Configuration, Machine
from narrownet.machines.simulator import quickest_input
from narrownet.model.activation import IDENTITY, Activation
from narrownet.model.budget import Budget
from narrownet.model.errors import SoundnessError
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import Point, Rational
from narrownet.model.query import Query

HALF = Rational(1, 2)
# No assignment lies below ¼, where nearly all the floats of [0, 1] do.
ASSIGNMENTS = [(Rational(1, 4), 1)]
# Random formulas are hardest near this ratio.
CLAUSES_PER_VARIABLE = 4.26
MARGIN_VARIABLES = 3
# With this slope, the weights that undo it stay dyadic.
LEAKY_SLOPE = HALF
PLAIN, WIDTH_3 = Variant(), Variant(3)
NARROW_LEAKY = Variant(4, Activation("leaky_relu", LEAKY_SLOPE))


@dataclass(frozen=True)
class Puzzle:
    """A query that is sat exactly if there is a `witness`, and the machine or formula behind it.

    The answer stands if each bound on the output moves by less than `margin`. An unsatisfiable
    formula has a checked `refutation`, in DRAT.
    """

    network: Network
    query: Query
    witness: Point | None
    margin: Rational
    source: str
    source_ending: str
    refutation: str = ""


Twins: TypeAlias = tuple[Puzzle, Puzzle]


def timer(random: Random, states: int, steps: int) -> Twins:
    """Can a random machine halt in `steps` steps, on some right half of the tape?"""
    return _one_step_apart(draw_timer(random, states - 2, steps), (), steps, free=True)


def lock(random: Random, cells: int, free: int) -> Twins:
    """Can a machine read its secret word in time? All but the last `free` cells are given."""
    secret = [random.randrange(2) for _ in range(cells)]
    table = [
        (random.randrange(2), 1, state + 1 if read == wanted else random.randrange(state + 1))
        for state, wanted in enumerate(secret)
        for read in (0, 1)
    ]
    return _one_step_apart(table, tuple(map(str, secret[: cells - free])), cells, free > 0)


def _one_step_apart(table: Table, word: tuple[str, ...], steps: int, free: bool) -> Twins:
    """Give a machine a state that waits one step, and start one twin there.

    Both are unrolled `steps` times and start in their first state, so their files are equally
    long and their queries are the same.
    """
    waiting = len(table) // 2

    def twin(start: int) -> Puzzle:
        names = [*map(str, range(waiting + 1))]
        names[0], names[start] = names[start], names[0]
        targets = [*names[:waiting], "halt"]
        rules: dict[tuple[str, str | None], tuple[str, str, str]] = {
            (names[i // 2], str(i % 2)): (str(write), "R" if move > 0 else "L", targets[state])
            for i, (write, move, state) in enumerate(table)
        }
        rules |= {(names[waiting], read): (read, "S", names[0]) for read in "01"}
        machine = Machine(rules, "0", "0", states=[*sorted(names, key=int), "halt"])
        return _machine_puzzle(machine, Configuration("0", (), word), steps, free)

    return twin(0), twin(waiting)


def _machine_puzzle(machine: Machine, start: Configuration, steps: int, free: bool) -> Puzzle:
    reduction = machine_reduction(machine, start, free=free, within=steps, unroll=True)
    code = Encoding.of(reduction.network)
    # Where no cell is free, the blanks that the run could reach are spelled out.
    known = start if free else replace(start, right=start.right + ("0",) * (steps + 1))
    witness = None
    if found := quickest_input(machine, known, steps):
        left, _, *rest = witness = code.encode(start)
        if free:
            # The middle of the interval of tapes that begin with these cells.
            tape = code.half(start.right + found[0], HALF)
            witness = (left, (code.prefix[start.state] + tape) / code.scale, *rest)
    rules = "".join(
        f"{state} {read} {rule.write} {rule.move.lower().replace('s', '*')} {rule.state}\n"
        for (state, read), rule in machine.table.items()
    )
    tape_text = "".join(start.right) + (" and then any cells" if free else "")
    source = f"; Does it halt within {steps} steps on {tape_text.strip()}?\n{rules}"
    return Puzzle(reduction.network, reduction.query, witness, reduction.margin / 2, source, ".tm")


def formula(random: Random, variables: int, kind: Variant = PLAIN) -> Twins:
    """Is a random formula satisfiable? A clause has three literals, or two of three variables."""
    length, count = (3, round(CLAUSES_PER_VARIABLE * variables)) if variables > 3 else (2, 5)
    return _formula_twins(random_twins(random, variables, count, length), variables, kind)


def needle(random: Random, variables: int, forced: int) -> Twins:
    """Is a formula satisfiable whose solutions, if any, agree on `forced` variables?"""
    return _formula_twins(needle_twins(random, variables, forced), variables)


def _formula_twins(pair: tuple[Clauses, Clauses], variables: int, kind: Variant = PLAIN) -> Twins:
    return _formula_puzzle(pair[0], variables, kind), _formula_puzzle(pair[1], variables, kind)


def _formula_puzzle(clauses: Clauses, variables: int, kind: Variant) -> Puzzle:
    reduction = formula_to(kind, clauses, variables)
    witness, refutation = None, ""
    lemmas: list[Clause] = []
    if (model := solve(clauses, lemmas)) is None:
        if not refutes(clauses, [*lemmas, ()]):
            raise SoundnessError("the solver's proof fails")
        refutation = dimacs_lines([*lemmas, ()])
    else:
        x = HALF
        for variable in reversed(reduction.network.notes["formula"]["order"]):
            x = (4 - x if variable in model else 1 + x) / 4
        witness = (x,)
    source = f"p cnf {variables} {len(clauses)}\n{dimacs_lines(clauses)}"
    query = Query.boxes(ASSIGNMENTS, [(None, HALF)])
    return Puzzle(reduction.network, query, witness, reduction.margin, source, ".cnf", refutation)


def narrow_margin(random: Random, bits: int) -> Twins:
    """A small formula whose output is scaled so that it misses or meets the target by 2^-bits."""
    margin = HALF**bits

    def scaled(puzzle: Puzzle) -> Puzzle:
        *hidden, last = puzzle.network.layers
        # Beside 1, the margin is as small for a relative tolerance as for an absolute one.
        output = Layer([row * (2 * margin) + 1 for row in last.rows], last.inputs, IDENTITY)
        query = Query.boxes(ASSIGNMENTS, [(None, 1 + margin)])
        return replace(puzzle, network=Network((*hidden, output)), query=query, margin=margin)

    sat, unsat = formula(random, MARGIN_VARIABLES)
    return scaled(sat), scaled(unsat)


def variant(random: Random, variables: int, name: str) -> Twins:
    """A formula with another activation: leaky ReLU at width 5, or smooth to half the margin."""
    activation = Activation.named(name, LEAKY_SLOPE if name == "leaky_relu" else None)

    def rebuilt(puzzle: Puzzle) -> Puzzle:
        source = Source.of(puzzle.network)
        if activation.piecewise_linear:
            return replace(puzzle, network=Network(tuple(leaky_layers(source, activation))))
        margin = puzzle.margin / 2
        bits = gain_for(source, activation, 1, margin)
        network = Network(rebuild(source, activation, bits, Budget()))
        return replace(puzzle, network=network, margin=margin)

    sat, unsat = formula(random, variables)
    return rebuilt(sat), rebuilt(unsat)
