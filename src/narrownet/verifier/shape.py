"""Cheap facts about a problem, by which the portfolio chooses. Each is worked out when asked."""

from dataclasses import dataclass
from functools import cached_property

from narrownet.model.network import GraphNetwork
from narrownet.model.problem import Problem
from narrownet.model.query import stated_box

# Relaxations say nothing once a network is this many times deeper than it is wide.
_DEEP = 5
_NARROW = 8
_FEW_ENDS = 64
_SAMPLED_LAYERS = 32
_SHALLOW_NODES, _MOST_WEIGHTS = 12, 500_000


@dataclass(frozen=True)
class Shape:
    """The sizes and kinds of a problem's parts. Nothing here reads a network's notes."""

    problem: Problem

    @cached_property
    def piecewise_linear(self) -> bool:
        """Whether exact arithmetic on polytopes applies."""
        return self.problem.network.piecewise_linear and self.problem.initially is None

    @cached_property
    def rectifiers(self) -> bool:
        """Whether its only operators are ReLUs, leaky or not, and nothing disturbs it."""
        names = {activation.name for activation in self.problem.network.activations}
        plain = names <= {"identity", "relu", "leaky_relu"} and not self.problem.disturbances
        return plain and self.piecewise_linear

    @cached_property
    def free(self) -> int:
        """The most coordinates of a start that one case leaves free."""
        size = self.problem.states
        boxes = (stated_box(case.init, size) for case in self.problem.cases)
        return max(
            (size if box is None else sum(a < b for a, b in box) for box in boxes), default=0
        )

    @cached_property
    def convolutional(self) -> bool:
        """Whether some matrix is applied at several positions."""
        from narrownet.model.graph import Dense

        return any(isinstance(n, Dense) and len(n.sources) > 1 for n in self.problem.graph.nodes)

    @cached_property
    def noise(self) -> int:
        """How many disturbances vary."""
        return sum(low < high for low, high in self.problem.disturbances)

    @property
    def one_step(self) -> bool:
        """Whether the network is applied at most once."""
        return self.problem.horizon.last in (0, 1)

    @cached_property
    def boxed(self) -> bool:
        """Whether each case bounds every coordinate of its starts."""
        return all(stated_box(case.init, self.problem.states) for case in self.problem.cases)

    @cached_property
    def around_origin(self) -> bool:
        """Whether each case is a box with 0 strictly inside the range of every free coordinate."""
        boxes = (stated_box(case.init, self.problem.states) for case in self.problem.cases)
        return all(box and all(a == b or a < 0 < b for a, b in box) for box in boxes)

    @cached_property
    def relu_circuit(self) -> bool:
        """Whether the compiled search of ReLU circuits takes it."""
        from narrownet.verifier.relu_splitting.limits import accepts

        return accepts(self.problem)

    @cached_property
    def slanted(self) -> bool:
        """Whether a constraint on the starts reads several coordinates."""
        return any(len(c.form.terms) > 1 for case in self.problem.cases for c in case.init)

    def no_wider_than(self, width: int) -> bool:
        """Whether no layer of the chain has more neurons. A large graph's chain is not made."""
        network = self.problem.network
        if isinstance(network, GraphNetwork) and max(network.inputs, network.outputs) > _FEW_ENDS:
            return False
        return not self._graph_is_wider_than(width) and network.width <= width

    def _graph_is_wider_than(self, width: int) -> bool:
        network = self.problem.network
        if not isinstance(network, GraphNetwork):
            return False
        from narrownet.model.graph import Apply

        return any(node.size > width for node in network.graph.nodes if isinstance(node, Apply))

    @cached_property
    def narrow(self) -> bool:
        """Whether no layer has more than a few neurons."""
        return self.no_wider_than(_NARROW)

    @cached_property
    def planar(self) -> bool:
        """Whether it is ReLU of width 2, with any inputs and outputs but no disturbance."""
        network = self.problem.network
        names = {activation.name for activation in network.activations} - {"identity"}
        if names != {"relu"} or self.problem.disturbances or not self.piecewise_linear:
            return False
        if self._graph_is_wider_than(2):
            return False
        return 0 < max((layer.size for layer in network.layers if layer.bends), default=0) <= 2

    @cached_property
    def deep_and_narrow(self) -> bool:
        """Whether the network is so deep for its width that relaxations say nothing."""
        network = self.problem.network
        narrow = self.narrow and network.width > 0 and not self.problem.disturbances
        return narrow and network.depth >= _DEEP * network.width

    @cached_property
    def program(self) -> bool:
        """Whether it is deep, narrow and sparse, as a program written in neurons is."""
        if not self.deep_and_narrow:
            return False
        layers = self.problem.network.layers[:_SAMPLED_LAYERS]
        used = sum(len(row.terms) for layer in layers for row in layer.rows)
        return used <= 0.9 * sum(layer.size * layer.inputs for layer in layers)

    @cached_property
    def counts(self) -> bool:
        """Whether it is shallow, and its first neurons weigh their inputs alike, as clauses do."""
        import numpy as np

        from narrownet.model.graph import Apply

        nodes = self.problem.graph.nodes
        if not 0 < len(nodes) <= _SHALLOW_NODES or isinstance(nodes[0], Apply):
            return False
        matrices = [node for node in nodes if not isinstance(node, Apply)]
        if sum(node.size * node.weights.shape[1] for node in matrices) > 10 * _MOST_WEIGHTS:
            return False
        sizes = np.abs(nodes[0].weights)
        used = sizes != 0
        alike = (~used | (sizes == sizes.max(axis=1, initial=0)[:, None])).all(axis=1)
        return bool(2 * alike.sum() > len(alike) and used.sum() <= _MOST_WEIGHTS)
