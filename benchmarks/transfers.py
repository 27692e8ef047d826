"""Sizes and times of the smooth and ODE transfers, for the 2-state busy beaver champion.

`--quick` leaves out the runs of the Gaussian and sine networks.
"""

import sys
import time

from common import table

import narrownet

MACHINE = "1RB1LB_1LA1RZ"
START = "1/3,1/3,0,0"
CHAINED = ("gaussian", "sin")
NAMES = ("tanh", "sigmoid", "arctan", "softplus", "gelu", "swish", "elu", "leaky_relu", *CHAINED)
# (K, log₂(1/δ)): first K doubles, and then log(1/δ) grows fourfold.
SETTINGS = [(1, 20), (2, 20), (4, 20), (8, 20), (16, 20), (1, 80), (1, 320), (1, 1280)]


def timed(function, *args, **options):
    started = time.process_time()
    return function(*args, **options), time.process_time() - started


def weight_bits(network):
    """The longest numerator or denominator of a weight or a bias."""
    rows = [row for layer in set(network.layers) for row in layer.rows]
    numbers = [x for row in rows for x in (row.constant, *(a for _, a in row.terms))]
    return max(max(x.numerator.bit_length(), x.denominator.bit_length()) for x in numbers)


def growth(source, names):
    for steps, bits in SETTINGS:
        made = [narrownet.smooth(source, name, steps=steps, delta=f"1/{2**bits}") for name in names]
        assert all(m.error_bound * 2**bits <= 1 and m.width <= 6 for m in made)
        yield steps, bits, *(f"{m.depth:,} / {weight_bits(m.network):,}" for m in made)


def champion(source):
    for name in NAMES:
        made, building = timed(narrownet.smooth, source, name, steps=6, delta=2**-20)
        running = "-"
        if name not in CHAINED or "--quick" not in sys.argv:
            run, running = timed(narrownet.run, made.network, point=START, steps=6)
            assert (run.outcome, run.tape) == ("halt", "1111")
        instance = narrownet.reduce_smooth(MACHINE, name, within=6)
        result, deciding = timed(
            narrownet.verify, instance.query, instance.network, **instance.options
        )
        assert (result.verdict, result.step) == ("sat", 6)
        yield name, made.width, made.depth, weight_bits(made.network), building, running, deciding


def fields():
    source = narrownet.compile_machine("bb4")
    for scheme in ("euler", "splitting"):
        field, building = timed(narrownet.ode, source, scheme=scheme)
        run, running = timed(narrownet.run, field, point=START, steps=107)
        assert run.point == narrownet.run(source, point=START, steps=107).point
        yield scheme, field.period, building, running


def main():
    source = narrownet.compile_machine(MACHINE)
    print("Depth / longest weight in bits, against the steps K and the error δ:")
    names = ("softplus", "tanh", *CHAINED)
    table(("K", "log₂(1/δ)", *names), growth(source, names))
    print("\nK = 6 and δ = 2⁻²⁰, in CPU seconds:")
    header = ("activation", "width", "depth", "weight bits", "build", "run", "verify --delta")
    table(header, champion(source))
    print("\nThe 4-state champion as a field, in CPU seconds:")
    table(("scheme", "period", "build", "run 107 periods"), fields())


if __name__ == "__main__":
    main()
