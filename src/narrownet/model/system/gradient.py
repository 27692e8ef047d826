"""Derivatives of a circuit's values, as further neurons: reverse-mode automatic differentiation."""

from collections import defaultdict
from collections.abc import Sequence
from heapq import heappop, heappush

from narrownet.model.activation import Activation
from narrownet.model.affine import Affine
from narrownet.model.numbers import ZERO, Rational
from narrownet.model.system.circuit import Circuit, at_most_zero, constant, total


def gradient(circuit: Circuit, value: Affine, variables: Sequence[int], place: str) -> list[Affine]:
    """Return the derivative of `value` in each variable, with the others among them held.

    At a kink or a jump it is the derivative of the piece that the point belongs to.
    """

    def call(name: str, *arguments: Affine, parameter: Rational = ZERO) -> Affine:
        if name == "product":
            return circuit.multiply(*arguments)
        if name == "gate":
            return circuit.keep(at_most_zero(-arguments[0]), arguments[1])
        return circuit.neuron(Activation(name, parameter, place=place), *arguments)

    varying = set(variables)
    for index, (_, arguments) in circuit.neurons.items():
        if any(i in varying for form in arguments for i, _ in form.terms):
            varying.add(index)
    shares: dict[int, list[Affine]] = defaultdict(list)
    waiting: list[int] = []
    found = dict.fromkeys(variables, Affine())

    def spread(form: Affine, adjoint: Affine) -> None:
        for i, weight in form.terms:
            if i in varying:
                if i not in shares:
                    heappush(waiting, -i)
                shares[i].append(adjoint * weight)

    spread(value, constant(1))
    while waiting:
        index = -heappop(waiting)
        adjoint = total(shares[index])
        if index in found:
            found[index] = adjoint
            continue
        activation, arguments = circuit.neurons[index]
        result = Affine.variable(index)
        partials = activation.operator.partials(call, activation.parameter, result, *arguments)
        for argument, partial in zip(arguments, partials, strict=True):
            spread(argument, circuit.named(circuit.multiply(partial, adjoint)))
    return [found[i] for i in variables]
