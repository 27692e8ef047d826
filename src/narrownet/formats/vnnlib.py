"""What a VNN-LIB file declares beside its formula, and witnesses in each version's format."""

import decimal
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from narrownet.model.affine import Affine
from narrownet.model.errors import InputError, quoted, warn
from narrownet.model.network import Network
from narrownet.model.numbers import Rational, as_decimal
from narrownet.model.query import Query
from narrownet.model.signature import Tensor

_SHOWN_DIGITS = 30


@dataclass(frozen=True)
class Declaration(Tensor):
    """A tensor of VNN-LIB 2.0. A hidden one has its name in the ONNX graph as `node`."""

    element_type: str = "real"
    node: str | None = None


@dataclass(frozen=True)
class DeclaredNetwork:
    """A network of VNN-LIB 2.0. It may be `equal-to` or `isomorphic-to` an earlier `original`."""

    name: str
    inputs: tuple[Declaration, ...]
    outputs: tuple[Declaration, ...]
    hidden: tuple[Declaration, ...] = ()
    relation: str = ""
    original: str = ""

    @property
    def computed(self) -> tuple[Declaration, ...]:
        """The tensors that count as its outputs in a query."""
        return *self.hidden, *self.outputs

    @property
    def sizes(self) -> tuple[int, int]:
        """How many inputs and outputs it adds to a query."""
        return sum(t.size for t in self.inputs), sum(t.size for t in self.computed)


@dataclass(frozen=True)
class DeclaredQuery(Query):
    """A query of VNN-LIB 2.0. X joins the inputs of all its networks, and Y what they compute."""

    networks: tuple[DeclaredNetwork, ...] = field(compare=False)

    @property
    def network_name(self) -> str:
        """The name of the first network."""
        return self.networks[0].name

    @property
    def input_tensors(self) -> tuple[Declaration, ...]:
        """The tensors of X."""
        return tuple(tensor for network in self.networks for tensor in network.inputs)

    @property
    def output_tensors(self) -> tuple[Declaration, ...]:
        """The tensors of Y."""
        return tuple(tensor for network in self.networks for tensor in network.computed)


@dataclass(frozen=True)
class NamedQuery(Query):
    """A query of VNN-LIB 1.0 with variables such as `image_0-3`, named after `tensors`.

    Only the model says which are inputs. Until `fitted`, all but the last are taken to be.
    """

    tensors: tuple[Tensor, ...] = field(compare=False)


def elements(tensor: Tensor) -> Iterator[tuple[str, ...]]:
    """Yield the indices of each element, row-major."""
    return itertools.product(*(map(str, range(length)) for length in tensor.shape))


def constant_names(query: Query) -> list[str]:
    """Return the name of each variable in version 1.0."""
    if isinstance(query, NamedQuery):
        return [f"{t.name}_{'-'.join(index)}" for t in query.tensors for index in elements(t)]
    return [f"X_{i}" for i in range(query.inputs)] + [f"Y_{j}" for j in range(query.outputs)]


def check_declarations(query: Query, network: Network, name: str | None = None) -> None:
    """Raise `InputError` unless `network`, given under `name` if any, is the one declared."""
    if isinstance(query, DeclaredQuery):
        if name not in (None, query.network_name):
            declared = quoted(query.network_name)
            raise InputError(f"the query declares the network {declared}, not {quoted(name)}")
        check_network(query.networks[0], network)
    else:
        query = fitted(query, network)
        _check_sizes("the query", query.inputs, query.outputs, network)


def check_network(declared: DeclaredNetwork, network: Network) -> None:
    """Raise `InputError` unless each declared input and output fits the model's own."""
    outputs = sum(tensor.size for tensor in declared.outputs)
    _check_sizes(f"for {quoted(declared.name)}, the query", declared.sizes[0], outputs, network)
    if network.signature and declared != flat_network(network.inputs, network.outputs):
        _check_tensors("input", declared.inputs, network.signature.inputs)
        _check_tensors("output", declared.outputs, network.signature.outputs)


def check_hidden(declared: Declaration, network: Network) -> None:
    """Raise `InputError` unless a hidden tensor fits the network that ends at it."""
    whole = (Tensor(declared.node or "", (network.outputs,)),)
    _check_tensors("tensor", [declared], network.signature.outputs if network.signature else whole)


def flat_network(inputs: int, outputs: int) -> DeclaredNetwork:
    """Return how a query without shapes is written in version 2.0. It fits a model of any shape."""
    return DeclaredNetwork("N", (Declaration("X", (1, inputs)),), (Declaration("Y", (1, outputs)),))


def _check_sizes(who: str, inputs: int, outputs: int, network: Network) -> None:
    if (inputs, outputs) != (network.inputs, network.outputs):
        raise InputError(
            f"{who} declares {inputs} inputs and {outputs} outputs, but the "
            f"network has {network.inputs} and {network.outputs}; check that they go together"
        )


def _check_tensors(role: str, declared: Sequence[Tensor], actual: Sequence[Tensor]) -> None:
    def lengths(tensors: Sequence[Tensor]) -> list[list[int]]:
        return [[length for length in tensor.shape if length != 1] for tensor in tensors]

    def shown(tensors: Sequence[Tensor]) -> str:
        return ", ".join(f"{quoted(tensor.name)} {[*tensor.shape]}" for tensor in tensors[:8])

    if lengths(declared) != lengths(actual):
        raise InputError(
            f"the query declares the {role}{'s' * (len(declared) > 1)} {shown(declared)}, but the "
            f"model has {shown(actual)}; declare the same shapes, in the same order"
        )


def fitted(query: Query, network: Network) -> Query:
    """Return a query with named tensors in the model's order. X and Y may name a whole side."""
    if not isinstance(query, NamedQuery):
        return query
    left = {tensor.name: tensor for tensor in query.tensors}
    sides: list[list[Tensor]] = []
    signature = network.signature
    for role, letter, size, own in (
        ("input", "X", network.inputs, signature.inputs if signature else ()),
        ("output", "Y", network.outputs, signature.outputs if signature else ()),
    ):
        if own and all(tensor.name in left for tensor in own):
            side = [left.pop(tensor.name) for tensor in own]
        elif letter in left:
            side, own = [left.pop(letter)], own if len(own) == 1 else ()
        else:
            names = ", ".join(quoted(tensor.name) for tensor in own) or f"{letter}_0, {letter}_1, …"
            raise InputError(f"the query does not declare the model's {role}s, {names}")
        for declared, actual in zip(side, own, strict=False):
            # A single index counts row-major.
            if len(declared.shape) > 1 or declared.size != actual.size:
                _check_tensors(role, [declared], [actual])
        if not own and len(side[0].shape) > 1 and max(side[0].shape) != size:
            raise InputError(f"the model has no {role} of shape {[*side[0].shape]}; use one index")
        sides.append(side)
    if left:
        raise InputError(f"the model has no input or output {quoted(min(left))}; remove it")
    inputs, outputs = (sum(tensor.size for tensor in side) for side in sides)
    order = NamedQuery(inputs, outputs, query.formula, (*sides[0], *sides[1]))
    position = {name: Affine.variable(i) for i, name in enumerate(constant_names(order))}
    moved = query.substitute(inputs, outputs, [position[name] for name in constant_names(query)])
    return NamedQuery(inputs, outputs, moved.formula, order.tensors, terms=moved.terms)


def witness_lines(
    query: Query, start: Sequence[Rational], reached: Sequence[Rational]
) -> list[str]:
    """Return the lines that follow `sat`. Decimals are exact where they end."""
    if any(as_decimal(value) is None for value in start):
        warn(f"the witness is rounded to {_SHOWN_DIGITS} digits; `verify --json` gives it exactly")
    x, y = map(_decimal, start[: query.inputs]), map(_decimal, reached[: query.outputs])
    if isinstance(query, DeclaredQuery):
        lines = []
        for network in query.networks:
            for tensors, values in (network.inputs, x), (network.computed, y):
                for tensor in tensors:
                    shape = ",".join(map(str, tensor.shape))
                    lines.append(f"{tensor.name} {tensor.element_type} [{shape}]")
                    lines += itertools.islice(values, tensor.size)
        return lines
    named = zip(constant_names(query), (*x, *y), strict=True)
    pairs = "\n ".join(f"({name} {value})" for name, value in named)
    return f"({pairs})".splitlines()


def _decimal(value: Rational) -> str:
    if exact := as_decimal(value):
        return exact
    context = decimal.Context(_SHOWN_DIGITS, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)
    top, bottom = (decimal.Decimal(str(n)) for n in (value.numerator, value.denominator))
    text = f"{context.divide(top, bottom):f}"
    return text if "." in text else f"{text}.0"
