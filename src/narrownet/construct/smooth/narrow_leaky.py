"""A register program in leaky ReLU at its own width, equal to it on the cube (Theorem A).

A register program bends one scratch neuron in each layer and carries the others, as a machine's
block and a formula's network do. That form is recognised from the weights alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from narrownet.construct.leaky_gadgets import LeakyProgram
from narrownet.construct.smooth.source import Source, variables
from narrownet.model.activation import Activation
from narrownet.model.affine import Affine
from narrownet.model.intervals import bent_range, cube, form_range
from narrownet.model.linear import LinearProgram
from narrownet.model.matrices import coefficient, in_terms_of, replaced
from narrownet.model.network import Layer
from narrownet.model.numbers import ZERO, Rational
from narrownet.model.query import Constraint

SCRATCH = 2


class _NoProgramError(Exception):
    """The layers are not of the form that the gadgets can follow."""


@dataclass(frozen=True)
class _Gadget:
    """scratch ← ReLU(each of `bends` in turn), and then register i ← results[i].

    The first bend does not read the scratch, and the scratch's own result is 0.
    """

    bends: list[Affine]
    results: list[Affine]


def narrow_leaky_layers(source: Source, activation: Activation) -> list[Layer] | None:
    """Return the layers, or None if the source is no register program or the slope is unfit."""
    sizes = {layer.size for layer in source.hidden}
    if sizes not in ({3}, {4}) or activation.parameter <= 0 or activation.parameter == 1:
        return None
    (width,) = sizes
    if any(layer.carry for layer in source.hidden) or len(source.output) > width:
        return None
    first = _without_scratch(source.hidden[0].rows)
    negative = [i for i, form in enumerate(first) if form_range(form, cube(source.size))[0] < 0]
    p = LeakyProgram(source.size, activation)
    p.assign(first)
    try:
        for gadget in _gadgets(source, width):
            negative = _rectify(p, gadget, negative)
            _follow(p, gadget)
            negative = [i for i in range(width) if _may_be_negative(gadget, i, negative)]
    except _NoProgramError:
        return None
    return p.finish(variables(len(source.output)))


def _without_scratch(rows: Sequence[Affine]) -> list[Affine]:
    return [Affine() if i == SCRATCH else row for i, row in enumerate(rows)]


def _gadgets(source: Source, width: int) -> Iterator[_Gadget]:
    """Cut the layers wherever the scratch is loaded afresh from the registers that are carried."""
    bends: list[Affine] = []
    for layer in source.hidden:
        carried = _without_scratch(layer.rows)
        load = in_terms_of(layer.rows[SCRATCH], carried)
        if load is not None:
            if bends:
                yield _Gadget(bends, carried)
            bends = [load]
        elif bends and carried == _without_scratch(variables(width)):
            bends.append(layer.rows[SCRATCH])
        else:
            raise _NoProgramError
    results = [*source.output, *[Affine()] * (width - len(source.output))]
    if results[SCRATCH] != Affine():
        raise _NoProgramError
    yield _Gadget(bends, results)


def _rectify(p: LeakyProgram, gadget: _Gadget, negative: list[int]) -> list[int]:
    """r += ReLU(−r), as ReLU does to a register that it carries. Return those left negative.

    The source's first bend sees r as it was, so that must make no difference to it.
    """
    first, left = gadget.bends[0], []
    for i in negative:
        if not any(coefficient(form, i) for form in (*gadget.bends[1:], *gadget.results)):
            left.append(i)
            continue
        weight = coefficient(first, i)
        if weight and not (weight > 0 >= first.constant and len(first.terms) == 1):
            raise _NoProgramError
        results = _without_scratch(variables(len(gadget.results)))
        results[i] += Affine.variable(SCRATCH)
        _follow(p, _Gadget([-Affine.variable(i)], results))
    return left


def _follow(p: LeakyProgram, gadget: _Gadget) -> None:
    """Add one layer for each bend."""
    forms = [replaced(form, SCRATCH, Affine()) for form in gadget.results]
    weights = [coefficient(form, SCRATCH) for form in gadget.results]
    pairs = list(zip(forms, weights, strict=True))
    p.load(SCRATCH, gadget.bends[0])
    match gadget.bends:
        case [u]:
            p.assign(gadget.results, [bent_range(*pair, u, tuple(p.box)) for pair in pairs])
        case [_, w]:
            p.spend(SCRATCH, w, forms, weights)
        case [_, w, Affine(((index, k),), c)] if index == SCRATCH and k < 0 < c:
            before = tuple((ZERO, c) if i == SCRATCH else ends for i, ends in enumerate(p.box))
            # ReLU(c + k·ReLU(w)) = c + k·ReLU(w) − k·ReLU(w + c/k), and σ(w) serves for the last w.
            p.spend(SCRATCH, w, [f + v * c for f, v in pairs], [v * k for v in weights])
            late = Affine.variable(SCRATCH) + c / k
            p.spend(SCRATCH, late, variables(len(forms)), [-v * k for v in weights])
            p.box = [form_range(form, before) for form in gadget.results]
        case _:
            raise _NoProgramError
    p.assign(_without_scratch(variables(len(forms))))


def _may_be_negative(gadget: _Gadget, register: int, negative: list[int]) -> bool:
    """Whether a result can be below 0 if only the registers `negative` were: an LP for each piece.

    Intervals cannot tell, since a gate takes from a register only when that is large.
    """
    result, width = gadget.results[register], len(gadget.results)
    weights: list[Rational] = [result.constant, *(weight for _, weight in result.terms)]
    if min(weights) >= ZERO:
        return False
    signs = [-Affine.variable(i) for i in range(width) if i not in (SCRATCH, *negative)]
    for pattern in product((False, True), repeat=len(gadget.bends)):
        scratch, walls = Affine(), list(signs)
        for bend, on in zip(gadget.bends, pattern, strict=True):
            argument = replaced(bend, SCRATCH, scratch)
            walls.append(-argument if on else argument)
            scratch = argument if on else Affine()
        piece = LinearProgram(map(Constraint, walls), width)
        value = replaced(result, SCRATCH, scratch)
        if piece.feasible() and ((lowest := piece.maximiser(-value)) is None or value(lowest) < 0):
            return True
    return False
