"""What a neuron does to its pre-activations."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from narrownet.model.errors import InputError, quoted
from narrownet.model.numbers import ONE, ZERO, Number, Rational, rational

if TYPE_CHECKING:
    from flint import arb

PIECEWISE_LINEAR = ("identity", "relu", "leaky_relu", "gate")
TRANSCENDENTAL = (
    *("tanh", "sigmoid", "arctan", "gaussian", "softplus", "gelu", "swish", "elu"),
    *("sin", "cos", "exp"),
)
NAMES = (*PIECEWISE_LINEAR, "square", "product", *TRANSCENDENTAL)

# The slope of leaky ReLU below zero, Swish's beta and ELU's alpha.
DEFAULT_PARAMETERS = {"leaky_relu": Rational(1, 100), "swish": ONE, "elu": ONE}


@dataclass(frozen=True)
class Activation:
    """A named function of one pre-activation, or of two.

    The two-argument ones serve plants: product(a, b) = a·b, and gate(c, v) = v where c ≥ 0,
    else 0. `parameter` is 0 for an activation that has none.
    """

    name: str
    parameter: Rational = ZERO

    @staticmethod
    def named(
        name: str, parameter: Rational | None = None, place: str | None = None
    ) -> "Activation":
        """Return the activation that a user names, with its default parameter."""
        key = name.strip().lower().replace("-", "_")
        if key not in NAMES:
            raise InputError(f"unknown activation {quoted(name)}; use {', '.join(NAMES)}", place)
        if parameter is not None and key not in DEFAULT_PARAMETERS:
            raise InputError(f"{key} takes no parameter; remove it", place)
        default = DEFAULT_PARAMETERS.get(key, ZERO)
        return Activation(key, default if parameter is None else parameter)

    @property
    def arity(self) -> int:
        """How many pre-activations one neuron reads."""
        return 2 if self.name in ("product", "gate") else 1

    @property
    def piecewise_linear(self) -> bool:
        """Whether the exact engine can split on it."""
        return self.name in PIECEWISE_LINEAR

    @property
    def exact(self) -> bool:
        """Whether it takes rationals to rationals, so that it can be called."""
        return self.piecewise_linear or self.name in ("square", "product")

    def __call__(self, u: Rational, v: Rational = ZERO) -> Rational:
        match self.name:
            case "relu" | "leaky_relu":
                return u if u >= 0 else u * self.parameter
            case "identity":
                return u
            case "gate":
                return v if u >= 0 else ZERO
            case "square":
                return u * u
            case "product":
                return u * v
        raise InputError(f"{self.name} has no exact rational value; run the network to enclose it")


IDENTITY = Activation("identity")
RELU = Activation("relu")
GATE = Activation("gate")
PRODUCT = Activation("product")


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
