"""What a neuron does to its pre-activations."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from narrownet.model.errors import InputError, quoted
from narrownet.model.numbers import ZERO, Number, Rational, rational
from narrownet.model.operators import ACTIVATIONS, OPERATORS, Operator

if TYPE_CHECKING:
    from flint import arb

NAMES = tuple(ACTIVATIONS)
TRANSCENDENTAL = tuple(name for name, row in ACTIVATIONS.items() if not row.exact)
DEFAULT_PARAMETERS = {
    name: row.parameter for name, row in OPERATORS.items() if row.parameter is not None
}


class UndefinedError(InputError):
    """An operator was applied to numbers outside its domain."""


@dataclass(frozen=True)
class Activation:
    """An operator of the table with its parameter, which is 0 if it has none.

    `place` says where the user wrote it. It serves messages only.
    """

    name: str
    parameter: Rational = ZERO
    place: str = field(default="", compare=False, kw_only=True)

    @staticmethod
    def named(
        name: str,
        parameter: Rational | None = None,
        place: str | None = None,
        known: Collection[str] = NAMES,
    ) -> "Activation":
        """Return the activation that a user names, with its default parameter."""
        key = name.strip().lower().replace("-", "_")
        if key not in known:
            raise InputError(f"unknown activation {quoted(name)}; use {', '.join(known)}", place)
        if parameter is not None and key not in DEFAULT_PARAMETERS:
            raise InputError(f"{key} takes no parameter; remove it", place)
        default = DEFAULT_PARAMETERS.get(key, ZERO)
        return Activation(key, default if parameter is None else parameter)

    @property
    def operator(self) -> Operator:
        """Its row of the table."""
        return OPERATORS[self.name]

    @property
    def arity(self) -> int:
        """How many pre-activations one neuron reads."""
        return self.operator.arity

    @property
    def piecewise_linear(self) -> bool:
        """Whether exact enumeration can split on it."""
        return self.operator.piecewise_linear

    @property
    def exact(self) -> bool:
        """Whether it takes rationals to rationals, so that it can be called."""
        return self.operator.exact is not None

    @property
    def undefined(self) -> str:
        """What to tell the user if its arguments may leave its domain; empty if they cannot."""
        whole = self.name == "power" and self.parameter >= 0 and self.parameter.denominator == 1
        cause = "" if whole else self.operator.undefined
        return f"{self.place}: {cause}" if cause and self.place else cause

    def __call__(self, *arguments: Rational) -> Rational:
        exact = self.operator.exact
        if exact is None:
            cause = f"{self.name} has no exact rational value; run the network to enclose it"
            raise InputError(cause)
        try:
            return exact(self.parameter, *arguments)
        except ZeroDivisionError:
            raise UndefinedError("a divisor is 0", self.place or None) from None


IDENTITY = Activation("identity")
RELU = Activation("relu")
GATE = Activation("gate")
PRODUCT = Activation("product")
SQUARE = Activation("square")


@dataclass(frozen=True, init=False)
class CustomActivation(Activation):
    """An activation σ of the user's own, for `smooth`.

    `function` takes a python-flint ball (`arb`) and returns a ball that holds its values there.
    Within `radius` of `center`, σ must be three times differentiable with |σ″| ≤ `second` and
    |σ‴| ≤ `third`; at `center`, neither σ′ nor σ″ may vanish. Every error bound rests on these.
    """

    function: "Callable[[arb], arb]" = field(init=False)
    center: Rational = field(init=False)
    radius: Rational = field(init=False)
    second: Rational = field(init=False)
    third: Rational = field(init=False)

    def __init__(
        self,
        function: "Callable[[arb], arb]",
        *,
        center: Number,
        second: Number,
        third: Number,
        radius: Number = 1,
    ) -> None:
        super().__init__("custom")
        numbers = {"center": center, "radius": radius, "second": second, "third": third}
        vars(self).update({k: rational(v, k) for k, v in numbers.items()}, function=function)
        if not callable(function):
            raise InputError("give a function from balls to balls, such as lambda x: x * x.tanh()")
        if self.radius <= 0 or self.second <= 0 or self.third < 0:
            raise InputError("radius and second must be positive, and third not negative")

    @property
    def operator(self) -> Operator:
        """A smooth function of one argument, with no derivative among the operators."""
        return Operator(lambda *_: ())
