"""Reductions: questions about machines and formulas as a network and a query."""

import os
from collections.abc import Iterable, Mapping, Sequence
from operator import index
from pathlib import Path
from typing import Any

from narrownet.api.compile import exact_precision, load_machine, refusing_bad_machines, start_on
from narrownet.api.files import save_network, save_query
from narrownet.construct.patterns import Patterns
from narrownet.construct.reduction import Reduction, decode_witness
from narrownet.construct.variants import Variant, formula_to, reduce_to
from narrownet.formats.dimacs import MAX_VARIABLES, read_dimacs
from narrownet.formats.files import PathLike
from narrownet.machines.machine import Machine, Word
from narrownet.model.errors import InputError
from narrownet.model.network import Network
from narrownet.model.numbers import Number, count

NETWORK_JSON, NETWORK_ONNX, QUERY_FILE = "network.json", "network.onnx", "query.vnnlib"


@refusing_bad_machines()
def reduce_machine(
    machine: PathLike | Machine,
    *,
    input: Word | None = None,
    free: bool = False,
    pattern: str | None = None,
    alphabet: Word | None = None,
    state: str | None = None,
    tape: str | None = None,
    within: int | str | None = None,
    unroll: bool = False,
    digits: str = "dyadic",
    width: int = 4,
    activation: str = "relu",
    slope: Number | None = None,
    contractive: bool = False,
    output: PathLike | None = None,
) -> Reduction:
    """Ask whether a machine accepts `input`, or halts on it if it has no notion of acceptance.

    `free` leaves the cells after `input` free, and then the file's default input is not used.
    So do `pattern`, a regular expression that those cells match, and `alphabet`, their symbols.
    `state` asks whether that state is entered, and `tape` for a match of the tape at the end.
    `within` bounds the machine's steps, and `unroll` makes that a feed-forward query. The files go
    into the folder `output`. The other options are those of `compile_machine`.
    """
    variant = Variant.of(width, activation, slope, contractive)
    loaded = load_machine(machine)
    patterns = Patterns(pattern, alphabet, state, tape)
    start = start_on(loaded, "" if (free or patterns.limits_input) and input is None else input)
    steps = None if within is None else count(within, "within")
    asked = patterns.question(loaded, start, free, steps, unroll)
    return _saved(reduce_to(variant, asked, unroll, digits), output)


def reduce_formula(
    formula: PathLike | Iterable[Iterable[int]],
    *,
    width: int = 4,
    activation: str = "relu",
    slope: Number | None = None,
    contractive: bool = False,
    output: PathLike | None = None,
) -> Reduction:
    """Ask whether a CNF formula is satisfiable: a DIMACS file, or clauses such as [[1, -2], [2]].

    The files go into the folder `output`. The other options are those of `compile_machine`.
    """
    variant = Variant.of(width, activation, slope, contractive)
    if isinstance(formula, str | os.PathLike):
        return _saved(formula_to(variant, *read_dimacs(formula)), output)
    try:
        clauses = [list(map(index, clause)) for clause in formula]
    except TypeError as error:
        raise InputError("give clauses as lists of whole numbers", "formula") from error
    variables = {abs(literal) for clause in clauses for literal in clause}
    if 0 in variables or max(variables, default=0) > MAX_VARIABLES:
        raise InputError(f"number the variables from 1 to {MAX_VARIABLES:,}", "formula")
    return _saved(formula_to(variant, clauses, max(variables, default=0)), output)


def _saved(reduction: Reduction, output: PathLike | None) -> Reduction:
    if output is not None:
        folder, network = Path(output), reduction.network
        save_network(network, folder / NETWORK_JSON)
        save_network(network, folder / NETWORK_ONNX, precision=exact_precision(network))
        comment = f"{reduction.question} Yes exactly if this is sat {reduction.horizon}."
        save_query(reduction.query, folder / QUERY_FILE, comment=comment)
    return reduction


def read_witness(network: Network, witness: Sequence[Number]) -> Mapping[str, Any] | None:
    """Return the tape or the assignment that a start stands for, if the network's notes tell."""
    try:
        return decode_witness(network, witness)
    except InputError:
        return None
