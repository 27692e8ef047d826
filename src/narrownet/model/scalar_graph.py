"""Builds a graph one neuron at a time, from affine forms."""

from collections.abc import Sequence
from dataclasses import dataclass

from narrownet.model.activation import IDENTITY, Activation
from narrownet.model.affine import Affine
from narrownet.model.network import Layer, Network


@dataclass(frozen=True)
class _Neuron:
    activation: Activation
    arguments: tuple[Affine, ...]


class ScalarGraph:
    """Collects neurons over affine forms of the inputs and of earlier neurons."""

    def __init__(self, inputs: int) -> None:
        self.inputs = tuple(Affine.variable(i) for i in range(inputs))
        self._variables: dict[_Neuron, int] = {}

    def neuron(self, activation: Activation, *arguments: Affine) -> Affine:
        """Return activation(*arguments) as a variable. Equal neurons are shared.

        An identity neuron names a long form, so that one value is carried in place of its terms.
        """
        if activation.exact and not any(argument.terms for argument in arguments):
            return Affine((), activation(*(argument.constant for argument in arguments)))
        fresh = len(self.inputs) + len(self._variables)
        return Affine.variable(self._variables.setdefault(_Neuron(activation, arguments), fresh))

    def apply(self, network: Network, arguments: Sequence[Affine]) -> list[Affine]:
        """Return the outputs of `network` on `arguments`."""
        values = list(arguments)
        for layer in network.layers:
            z = [row.substitute(values) for row in layer.rows]
            arity = layer.activation.arity
            values = [
                self.neuron(layer.activation, *z[arity * i : arity * (i + 1)])
                for i in range(layer.bends)
            ] + z[layer.size - layer.carry :]
        return values

    def network(self, outputs: Sequence[Affine]) -> Network:
        """Return a network that computes `outputs`, without the neurons that they do not use."""
        stages = self._stages(outputs)
        last_use = {i: len(stages) for form in outputs for i, _ in form.terms}
        for depth, stage in reversed(list(enumerate(stages))):
            for neuron in stage.values():
                for form in neuron.arguments:
                    for i, _ in form.terms:
                        last_use.setdefault(i, depth)

        layers = []
        held = dict(enumerate(self.inputs))
        for depth, stage in enumerate(stages):
            carried = [i for i in held if last_use.get(i, 0) > depth]
            rows = [form.substitute(held) for n in stage.values() for form in n.arguments]
            activation = next(iter(stage.values())).activation
            rows += [held[i] for i in carried]
            layers.append(Layer(rows, len(held), activation, len(carried)))
            held = {i: Affine.variable(slot) for slot, i in enumerate([*stage, *carried])}
        layers.append(Layer([form.substitute(held) for form in outputs], len(held), IDENTITY))
        return Network(tuple(layers))

    def _stages(self, outputs: Sequence[Affine]) -> list[dict[int, _Neuron]]:
        """Group the neurons in use by activation, each in the earliest stage that can hold it."""
        used = {i for form in outputs for i, _ in form.terms}
        for neuron, variable in reversed(self._variables.items()):
            if variable in used:
                used.update(i for form in neuron.arguments for i, _ in form.terms)
        activations: list[Activation] = []
        stages: list[dict[int, _Neuron]] = []
        ready = dict.fromkeys(range(len(self.inputs)), 0)
        for neuron, variable in self._variables.items():
            if variable in used:
                depth = max((ready[i] for f in neuron.arguments for i, _ in f.terms), default=0)
                while depth < len(stages) and activations[depth] != neuron.activation:
                    depth += 1
                if depth == len(stages):
                    activations.append(neuron.activation)
                    stages.append({})
                stages[depth][variable] = neuron
                ready[variable] = depth + 1
        return stages
