"""Theorem 10's reduction: a question about a machine as a δ-robust query on a smooth network."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from narrownet.api.files import save_network, save_query
from narrownet.api.reduce import NETWORK_JSON, QUERY_FILE, reduce_machine
from narrownet.api.smooth import smooth
from narrownet.construct.reduction import Reduction
from narrownet.formats.files import PathLike
from narrownet.machines.machine import Machine, Word
from narrownet.model.activation import CustomActivation
from narrownet.model.network import Network
from narrownet.model.numbers import Number, Rational, as_text, count

SOURCE_JSON = "source.json"


@dataclass(frozen=True)
class SmoothReduction(Reduction):
    """A reduction that keeps its promise: an orbit comes within `delta`, or all stay 2·delta away.

    `source` is the ReLU block that `network` follows.
    """

    source: Network
    delta: Rational

    @property
    def options(self) -> Mapping[str, Any]:
        """The horizon, `delta` and `source`, as the keyword arguments of `verify`."""
        return {**super().options, "delta": self.delta, "source": self.source}


def reduce_smooth(
    machine: PathLike | Machine,
    activation: str | CustomActivation,
    *,
    within: int | str,
    input: Word | None = None,
    free: bool = False,
    beta: Number | None = None,
    slope: Number | None = None,
    output: PathLike | None = None,
) -> SmoothReduction:
    """Ask what `reduce_machine` asks, of a network of width 6 with this activation.

    δ is a quarter of the margin by which other runs miss the target. The files go into `output`.
    """
    plain = reduce_machine(machine, input=input, free=free, within=count(within, "within"))
    delta = plain.margin / 4
    made = smooth(
        plain.network,
        activation,
        steps=plain.horizon.last,
        delta=delta,
        beta=beta,
        slope=slope,
        output=None if output is None else Path(output, NETWORK_JSON),
    )
    if output is not None:
        save_network(plain.network, Path(output, SOURCE_JSON))
        condition = f"{plain.horizon} with delta {as_text(delta)}"
        comment = f"{plain.question} Yes exactly if this is sat {condition}."
        save_query(plain.query, Path(output, QUERY_FILE), comment=comment)
    margin = plain.margin - made.error_bound
    return SmoothReduction(
        plain.question, made.network, plain.query, plain.horizon, margin, plain.network, delta
    )
