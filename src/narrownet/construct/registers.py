"""Register programs: networks in which each hidden layer bends one scratch register."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from narrownet.model.activation import IDENTITY
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.network import Layer, Network

_T = TypeVar("_T")
_Registers: TypeAlias = tuple[Affine, Affine, Affine]


class Program:
    """Builds a network on the registers x, y, scratch and, at width 4, flag.

    Each register is an affine form of the last layer's neurons, so assigning to one costs no layer:
    it folds into the next layer's weights. A form is good only until the next `bend`.
    """

    def __init__(self, width: int, inputs: int | None = None, budget: Budget | None = None) -> None:
        self._budget = budget or Budget()
        self.width = width
        self._inputs = inputs or width
        self._neurons = [Affine.variable(i) for i in range(4)]
        self._layers: list[Layer] = []
        self.x, self.y, _, self.flag = self._neurons
        self._forms: dict[Affine, Affine] = {}
        self._made: dict[Hashable, tuple[_Registers, list[Layer], _Registers]] = {}

    def bend(self, form: Affine) -> Affine:
        """Add a hidden layer, and return its scratch neuron ReLU(form).

        The other registers pass through ReLU too, which keeps them if they are not negative.
        """
        self._layers.append(Layer((self.x, self.y, form, self.flag)[: self.width], self._inputs))
        if len(self._layers) % 4096 == 0:
            self._budget.check()
        self._inputs = self.width
        self.x, self.y, scratch, self.flag = self._neurons
        return scratch

    def reuse(self, gadget: Callable[["Program", _T], None], argument: _T) -> None:
        """Apply a gadget. Where it meets the same registers again, its layers are shared."""
        before = self.x, self.y, self.flag
        key = gadget, argument, self._inputs, id(self.x), id(self.y), id(self.flag)
        if key in self._made:
            _, layers, (self.x, self.y, self.flag) = self._made[key]
            self._layers += layers
            self._inputs = self.width if layers else self._inputs
            return
        first = len(self._layers)
        gadget(self, argument)
        x, y, flag = (self._forms.setdefault(form, form) for form in (self.x, self.y, self.flag))
        self.x, self.y, self.flag = x, y, flag
        # Keeping the forms alive keeps their ids from being used again.
        self._made[key] = before, self._layers[first:], (x, y, flag)

    def finish(self, outputs: Sequence[Affine], notes: Mapping[str, Any]) -> Network:
        """Return the network that ends in `outputs`."""
        return Network((*self._layers, Layer(outputs, self.width, IDENTITY)), notes)
