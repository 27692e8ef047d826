"""What a neuron does to its pre-activations."""

from dataclasses import dataclass

from narrownet.model.errors import InputError, quoted
from narrownet.model.numbers import ONE, ZERO, Rational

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
