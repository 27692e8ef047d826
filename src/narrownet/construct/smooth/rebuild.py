"""The block with one activation throughout. Its weights depend on the source and on K alone.

Each source layer is imitated to within 2/K, so every iterate is within 2A/K on the whole cube.
"""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

from narrownet.construct.smooth.arithmetic import Arithmetic
from narrownet.construct.smooth.dyadic import log_above, power_above, power_below
from narrownet.construct.smooth.gates import Link, gate
from narrownet.construct.smooth.leaky import leaky_layers
from narrownet.construct.smooth.narrow_leaky import narrow_leaky_layers
from narrownet.construct.smooth.source import REGISTERS, Source, variables
from narrownet.model.activation import IDENTITY, Activation
from narrownet.model.affine import Affine
from narrownet.model.budget import Budget
from narrownet.model.errors import InputError
from narrownet.model.network import MAX_LAYERS, Layer, Network
from narrownet.model.numbers import ONE, ZERO, Rational

RELU_LIKE = ("softplus", "gelu", "swish", "elu")
GATED = ("tanh", "sigmoid", "arctan")
CHAINED = ("gaussian", "sin")
ACTIVATIONS = (*GATED, *RELU_LIKE, *CHAINED, "leaky_relu")

# The most bits of K: where the depth does not grow with it, and where it does.
MAX_GAIN_BITS = 1_000_000
MAX_CHAINED_GAIN_BITS = 5_000
# Beyond this error, values could leave the range for which the gadgets are sized.
MAX_ERROR = Rational(1, 2)


def gain_for(source: Source, activation: Activation, steps: int, error: Rational) -> int:
    """Return log₂K for which `steps` iterations err by at most `error`."""
    most = _most_bits(activation)
    try:
        bits = log_above(2 * source.amplification(steps) / min(error, MAX_ERROR))
    except OverflowError:
        bits = most + 1
    if bits > most:
        raise InputError(
            f"with {activation.name}, that many steps at that delta need a gain above 2^{most:,}; "
            "ask for fewer steps or a larger delta, or use leaky_relu, which is exact"
        )
    return bits


def error_bound(
    source: Source, activation: Activation, bits: int, steps: int | None
) -> Rational | None:
    """Return how far any coordinate may be off within `steps` steps, or None if unknown."""
    if activation.name == "leaky_relu":
        return ZERO
    if steps is None:
        return None
    try:
        error = 2 * source.amplification(steps) / Rational(2) ** bits
    except OverflowError:
        return None
    return error if error <= MAX_ERROR else None


def rebuild(source: Source, activation: Activation, bits: int, budget: Budget) -> tuple[Layer, ...]:
    """Return the layers for K = 2^bits, or raise `OutOfTime`."""
    if activation.name == "leaky_relu":
        return tuple(narrow_leaky_layers(source, activation) or leaky_layers(source, activation))
    if activation.name in RELU_LIKE:
        return tuple(_sharpened(source, activation, _sharpness(activation, bits)))
    arithmetic = _arithmetic(source, activation, bits)
    links = gate(arithmetic, Rational(2) ** bits, budget)
    return tuple(_gated(source, arithmetic, links, budget))


def recognise(source: Source, network: Network, budget: Budget) -> tuple[Activation, int] | None:
    """Return the activation and log₂K from which `rebuild` makes exactly these weights, if any."""
    activation = network.layers[0].activation
    first = _largest_weight(network.layers[0].rows)
    candidates = range(_most_bits(activation) + 1)
    if activation.name in ("leaky_relu", "identity"):
        activation, bits = Activation("leaky_relu", activation.parameter), 0
        if tuple(leaky_layers(source, activation)) == network.layers:
            return activation, bits
    elif activation.name in RELU_LIKE:
        unit = _largest_weight(_entry(source)) * abs(_sharpness(activation, 0))
        bits = log_above(first / unit) if first else 0
    elif activation.name in (*GATED, *CHAINED, "custom"):
        bits = bisect_left(
            candidates, True, key=lambda n: _arithmetic(source, activation, n).scale <= first
        )
    else:
        return None
    if bits in candidates and rebuild(source, activation, bits, budget) == network.layers:
        return activation, bits
    return None


def _most_bits(activation: Activation) -> int:
    return MAX_CHAINED_GAIN_BITS if activation.name in (*CHAINED, "custom") else MAX_GAIN_BITS


def _largest_weight(rows: Sequence[Affine]) -> Rational:
    return max((abs(weight) for row in rows for _, weight in row.terms), default=ZERO)


def _entry(source: Source) -> Sequence[Affine]:
    """The first rows that a ReLU-like network scales: the inputs, if the source's do not show K."""
    rows = source.hidden[0].rows if source.hidden else ()
    return rows if _largest_weight(rows) else variables(source.size)


def _sharpness(activation: Activation, bits: int) -> Rational:
    """Return s for which σ(s·u)/s is within 1/K of ReLU(u)."""
    gain, parameter = Rational(2) ** bits, activation.parameter
    if activation.name != "swish":
        return gain * power_above(max(ONE, abs(parameter)))
    if not parameter:
        raise InputError("with beta 0, Swish is linear; choose another beta", "beta")
    return gain / power_below(abs(parameter)) * (1 if parameter > 0 else -1)


def _sharpened(source: Source, activation: Activation, sharpness: Rational) -> list[Layer]:
    """Replace each neuron by σ(s·u)/s. A row that skips ReLU is lifted by R, and lowered again."""
    hidden = list(source.hidden)
    if not hidden or _entry(source) != hidden[0].rows:
        hidden.insert(0, Layer(variables(source.size), source.size, IDENTITY))
    layers = []
    registers = variables(source.size)
    for layer in hidden:
        lifts = [ZERO] * layer.bends + [source.reach] * layer.carry
        rows = [
            row.substitute(registers) + lift for row, lift in zip(layer.rows, lifts, strict=True)
        ]
        layers.append(Layer([row * sharpness for row in rows], layer.inputs, activation))
        registers = [Affine.variable(i) / sharpness - lift for i, lift in enumerate(lifts)]
    output = [row.substitute(registers) for row in source.output]
    return [*layers, Layer(output, len(registers), IDENTITY)]


def _arithmetic(source: Source, activation: Activation, bits: int) -> Arithmetic:
    """Return gadgets so fine that all the layers for four bends add at most 1/K to a register."""
    n = bits + log_above(source.reach)
    return Arithmetic(activation, source.reach, power_below(1 / (64 * n * Rational(2) ** n)))


def _gated(
    source: Source, arithmetic: Arithmetic, links: Sequence[Link], budget: Budget
) -> list[Layer]:
    """Replace each bend by a gate g beside the carried registers, and then by the product u·g."""
    depth = (len(links) + 1) * sum(len(stage.bends) for stage in source.stages)
    if depth + 2 > MAX_LAYERS:
        raise InputError(f"the network would have {depth:,} layers; the limit is {MAX_LAYERS:,}")
    activation = arithmetic.activation
    neurons = variables(REGISTERS)
    carried = [arithmetic.carried(neuron) for neuron in neurons]
    if activation.name == "gaussian":
        # Its carry has long weights. Left to σ alone, registers need none until the gate is done.
        through, held = arithmetic.repeated_gaussian(len(links)), neurons
    else:
        through, held = arithmetic, [arithmetic.carry(register) for register in carried]

    def beside(rows: Sequence[Affine], link: Link, t: Affine, inputs: int) -> Layer:
        budget.check()
        return Layer([*rows, *(u.substitute([t]) for u in link.arguments)], inputs, activation)

    def result(link: Link, size: int) -> Affine:
        return link.result.substitute(variables(size + 2)[size:])

    # Past its first layer a gate is the same for every bend, so those layers are made once.
    tails = {
        size: [
            beside(held[:size], link, result(before, size), size + len(before.arguments))
            for before, link in pairwise(links)
        ]
        for size in {stage.layer.size for stage in source.stages}
    }
    layers = [Layer([*map(arithmetic.carry, neurons[: source.size])], source.size, activation)]
    registers = carried[: source.size]
    for stage in source.stages:
        size = stage.layer.size
        registers = stage.settle([row.substitute(registers) for row in stage.layer.rows])
        for i in stage.bends:
            rows = [*map(through.carry, registers)]
            layers += [beside(rows, links[0], registers[i], layers[-1].outputs), *tails[size]]
            registers = [*map(through.carried, neurons[:size])]
            u, g = registers[i], result(links[-1], size)
            rows = [*map(arithmetic.carry, registers), *map(arithmetic.factor, (g, u + g))]
            rows[i] = arithmetic.factor(u)
            layers.append(Layer(rows, layers[-1].outputs, activation))
            registers = carried[:size]
            registers[i] = arithmetic.product(*map(Affine.variable, (i, size, size + 1)))
    output = [row.substitute(registers) for row in source.output]
    return [*layers, Layer(output, layers[-1].outputs, IDENTITY)]
