"""Builds a graph one neuron at a time, from affine forms."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from narrownet.model.activation import IDENTITY, Activation
from narrownet.model.affine import Affine
from narrownet.model.network import Layer, Network

if TYPE_CHECKING:
    from narrownet.model.graph import Graph


@dataclass(frozen=True)
class _Neuron:
    activation: Activation
    arguments: tuple[Affine, ...]
    # Neurons that differ only in this are not shared.
    mark: int = 0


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

    def fresh(self, form: Affine) -> Affine:
        """Return a form as a variable that stands for nothing else."""
        variable = len(self.inputs) + len(self._variables)
        self._variables[_Neuron(IDENTITY, (form,), variable + 1)] = variable
        return Affine.variable(variable)

    def apply(self, network: Network, arguments: Sequence[Affine]) -> list[Affine]:
        """Return the outputs of `network` on `arguments`."""
        values = list(arguments)
        for layer in network.layers:
            # Past the first layer, the values are mostly distinct variables.
            names = {i: value.terms[0][0] for i, value in enumerate(values) if value.terms}
            plain = len(set(names.values())) == len(values)
            plain = plain and values == [*map(Affine.variable, names.values())]
            z = [_renamed(row, names) if plain else row.substitute(values) for row in layer.rows]
            arity = layer.activation.arity
            values = [
                self.neuron(layer.activation, *z[arity * i : arity * (i + 1)])
                for i in range(layer.bends)
            ] + z[layer.size - layer.carry :]
        return values

    def graph(self, outputs: Sequence[Affine], inputs: Sequence[int | None] | None = None) -> Graph:
        """Return a graph that computes `outputs`.

        `inputs` lists those of ours that it takes, with None for one that it ignores; by default
        it takes all. Unused neurons are left out, unless their arguments may leave their domain.
        """
        import numpy as np

        from narrownet.model.graph import Builder

        taken = range(len(self.inputs)) if inputs is None else inputs
        partial = [v for neuron, v in self._variables.items() if neuron.activation.undefined]
        used = self._used([*partial, *(i for form in outputs for i, _ in form.terms)])
        depths = dict.fromkeys(range(len(self.inputs)), 0)
        groups: dict[tuple[int, Activation, str], dict[int, _Neuron]] = {}
        for neuron, variable in self._variables.items():
            if variable in used:
                read = (depths[i] for form in neuron.arguments for i, _ in form.terms)
                depths[variable] = 1 + max(read, default=0)
                key = depths[variable], neuron.activation, neuron.activation.place
                groups.setdefault(key, {})[variable] = neuron
        builder = Builder(len(taken))
        values = np.zeros(len(self.inputs) + len(self._variables), np.int64)
        for place, index in enumerate(taken):
            if index is not None:
                values[index] = place
        for (_, activation, _), group in sorted(groups.items(), key=lambda item: item[0][0]):
            columns = zip(*(neuron.arguments for neuron in group.values()), strict=True)
            z = [builder.forms(column, values) for column in columns]
            values[list(group)] = z[0] if activation == IDENTITY else builder.apply(activation, *z)
        results = builder.forms(outputs, values)
        return builder.whole_graph(results)

    def network(self, outputs: Sequence[Affine]) -> Network:
        """Return a chain that computes `outputs`, without the neurons that they do not use."""
        stages = self._stages(outputs)
        last_use = {i: len(stages) for form in outputs for i, _ in form.terms}
        for depth, stage in reversed(list(enumerate(stages))):
            for neuron in stage.values():
                for form in neuron.arguments:
                    for i, _ in form.terms:
                        last_use.setdefault(i, depth)

        layers = []
        held = {i: i for i in range(len(self.inputs))}
        for depth, stage in enumerate(stages):
            carried = [i for i in held if last_use.get(i, 0) > depth]
            rows = [_renamed(form, held) for n in stage.values() for form in n.arguments]
            activation = next(iter(stage.values())).activation
            rows += [Affine.variable(held[i]) for i in carried]
            layers.append(Layer(rows, len(held), activation, len(carried)))
            held = {i: slot for slot, i in enumerate([*stage, *carried])}
        layers.append(Layer([_renamed(form, held) for form in outputs], len(held), IDENTITY))
        return Network(tuple(layers))

    def _used(self, roots: Iterable[int]) -> set[int]:
        """Return the variables that these are computed from, and themselves."""
        used = set(roots)
        for neuron, variable in reversed(self._variables.items()):
            if variable in used:
                used.update(i for form in neuron.arguments for i, _ in form.terms)
        return used

    def _stages(self, outputs: Sequence[Affine]) -> list[dict[int, _Neuron]]:
        """Group the neurons in use by activation, each in the earliest stage that can hold it."""
        used = self._used(i for form in outputs for i, _ in form.terms)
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


def _renamed(form: Affine, names: Mapping[int, int]) -> Affine:
    """Return a form on other variables, of which no two may be the same."""
    return Affine(tuple(sorted([(names[i], weight) for i, weight in form.terms])), form.constant)
