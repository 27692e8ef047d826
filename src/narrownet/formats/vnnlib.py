"""What a VNN-LIB file declares beside its formula, and witnesses in each version's format."""

import decimal
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from narrownet.model.errors import InputError, quoted, warn
from narrownet.model.network import Network
from narrownet.model.numbers import Rational, as_decimal
from narrownet.model.query import Query

_SHOWN_DIGITS = 30


@dataclass(frozen=True)
class Declaration:
    """A tensor of VNN-LIB 2.0. Its elements are numbered row-major."""

    name: str
    element_type: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)


@dataclass(frozen=True)
class DeclaredQuery(Query):
    """A query of VNN-LIB 2.0, with the names that its witness and `--network NAME=FILE` use."""

    network_name: str = field(compare=False)
    input_tensors: tuple[Declaration, ...] = field(compare=False)
    output_tensors: tuple[Declaration, ...] = field(compare=False)


def check_declarations(query: Query, network: Network, name: str | None = None) -> None:
    """Raise `InputError` unless `network`, given under `name` if any, is the one declared."""
    if isinstance(query, DeclaredQuery) and name not in (None, query.network_name):
        declared = quoted(query.network_name)
        raise InputError(f"the query declares the network {declared}, not {quoted(name)}")
    if (query.inputs, query.outputs) != (network.inputs, network.outputs):
        raise InputError(
            f"the query declares {query.inputs} inputs and {query.outputs} outputs, but the "
            f"network has {network.inputs} and {network.outputs}; check that they go together"
        )


def witness_lines(
    query: Query, start: Sequence[Rational], reached: Sequence[Rational]
) -> list[str]:
    """Return the lines that follow `sat`. Decimals are exact where they end."""
    if any(as_decimal(value) is None for value in start):
        warn(f"the witness is rounded to {_SHOWN_DIGITS} digits; `verify --json` gives it exactly")
    values = map(_decimal, (*start[: query.inputs], *reached[: query.outputs]))
    if isinstance(query, DeclaredQuery):
        lines = []
        for tensor in (*query.input_tensors, *query.output_tensors):
            lines.append(
                f"{tensor.name} {tensor.element_type} [{','.join(map(str, tensor.shape))}]"
            )
            lines += [next(values) for _ in range(tensor.size)]
        return lines
    names = [f"X_{i}" for i in range(query.inputs)] + [f"Y_{j}" for j in range(query.outputs)]
    pairs = "\n ".join(f"({name} {value})" for name, value in zip(names, values, strict=True))
    return f"({pairs})".splitlines()


def _decimal(value: Rational) -> str:
    if exact := as_decimal(value):
        return exact
    context = decimal.Context(_SHOWN_DIGITS, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)
    top, bottom = (decimal.Decimal(str(n)) for n in (value.numerator, value.denominator))
    text = f"{context.divide(top, bottom):f}"
    return text if "." in text else f"{text}.0"
