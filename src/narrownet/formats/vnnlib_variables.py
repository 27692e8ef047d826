"""Numbers the variables that a VNN-LIB file declares: the inputs first, then the outputs."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from narrownet.formats.vnnlib import Declaration, DeclaredNetwork, DeclaredQuery, NamedQuery
from narrownet.model.errors import InputError, quoted
from narrownet.model.query import Formula, Query, Term
from narrownet.model.signature import Tensor

MAX_VARIABLES = 1_000_000
MAX_NETWORKS, MAX_TENSORS = 100, 10_000

_CONSTANT = re.compile(r"(.+)_([0-9]{1,9}(?:-[0-9]{1,9}){0,31})")
_INDICES = re.compile(r"\s*(?:[0-9]{1,9}\s*(?:,\s*[0-9]{1,9}\s*)*)?\]")
_FLOAT_TYPE = re.compile(r"b?float[0-9]\w*|double")
_QUOTED = re.compile(r'"([^"]+)"')
_RELATIONS = ("equal-to", "isomorphic-to")
_ROLES = ("declare-input", "declare-hidden", "declare-output")

Element = tuple[str, tuple[int, ...]]


class Constants:
    """Version 1.0's variables. They come in any order, so `names` has all of the file's."""

    def __init__(self, names: Iterable[str]) -> None:
        self.elements = {name: _element(name) for name in names}
        found: dict[str, list[tuple[int, ...]]] = {}
        for name, indices in filter(None, self.elements.values()):
            found.setdefault(name, []).append(indices)
        # A count of indices that varies is refused where it is declared.
        shapes = {
            name: tuple(max(axis) + 1 for axis in zip(*indices, strict=False))
            for name, indices in found.items()
        }
        order = sorted(shapes, key=lambda name: (name == "Y") - (name == "X"))
        self.tensors = [Tensor(name, shapes[name]) for name in order]
        self.offsets, self.size = _offsets(self.tensors)
        self.declared: set[Element] = set()

    def declare(self, name: str) -> None:
        """Take note of a declaration."""
        if not (element := self.elements.get(name)) or element[0] not in self.offsets:
            raise InputError(f"{quoted(name)}: name inputs X_0, X_1, … and outputs Y_0, Y_1, …")
        if len(element[1]) != len(self.offsets[element[0]][1].shape):
            raise InputError(
                f"{quoted(name)} has another count of indices than the rest of its tensor"
            )
        if element in self.declared:
            raise InputError(f"{name} is declared twice; remove one")
        self.declared.add(element)

    def variable(self, token: str) -> int:
        """Return the number of a variable."""
        element = self.elements.get(token) or _element(token)
        if not element or element not in self.declared:
            raise _undeclared(token)
        (offset, tensor), indices = self.offsets[element[0]], element[1]
        return (
            offset + indices[0] if len(indices) == 1 else _position(token, offset, tensor, indices)
        )

    def query(self, formula: Formula, terms: tuple[Term, ...]) -> Query:
        """Return the query, if no element of a tensor is missing."""
        if len(self.tensors) < 2:
            name = "Y_0" if "X" in self.offsets else "X_0"
            raise InputError(f"{name} is not declared; add (declare-const {name} Real)")
        if len(self.declared) != self.size:
            for tensor in self.tensors:
                # An index may be far larger than the file.
                axes = (range(min(length, len(self.declared) + 1)) for length in tensor.shape)
                for indices in itertools.product(*axes):
                    if (tensor.name, indices) not in self.declared:
                        name = f"{tensor.name}_{'-'.join(map(str, indices))}"
                        raise InputError(f"{name} is not declared; add (declare-const {name} Real)")
        outputs = self.tensors[-1].size
        if [(tensor.name, len(tensor.shape)) for tensor in self.tensors] == [("X", 1), ("Y", 1)]:
            return Query(self.size - outputs, outputs, formula, terms=terms)
        return NamedQuery(self.size - outputs, outputs, formula, tuple(self.tensors), terms=terms)


class Tensors:
    """Version 2.0's variables, which are numbered once all networks are declared."""

    def __init__(self, as_real: bool) -> None:
        self.as_real = as_real
        self.networks: dict[str, DeclaredNetwork] = {}
        self.names: set[str] = set()
        self.size = 0

    def declare(self, name: str, clauses: Iterable[Sequence[str]]) -> None:
        """Add a network, given the words of each clause of its declaration."""
        if "offsets" in vars(self):
            raise InputError("declare every network before the first assertion")
        if name in self.networks:
            raise InputError(f"the network {quoted(name)} is declared twice; rename one")
        if len(self.networks) == MAX_NETWORKS:
            raise InputError(f"a query may declare {MAX_NETWORKS} networks at most")
        tensors: dict[str, list[Declaration]] = {role: [] for role in _ROLES}
        relation = original = ""
        for words in clauses:
            role, text = "".join(words[:1]).lower(), " ".join(words[1:])
            if role in _RELATIONS and not relation:
                relation, original = role, text
            elif role not in _ROLES:
                known = f"{', '.join(_ROLES)}, and once {' or '.join(_RELATIONS)}"
                raise InputError(f"{quoted(role)} is not supported here; use {known}")
            elif any(tensors[later] for later in _ROLES[_ROLES.index(role) + 1 :]):
                raise InputError("declare the inputs before the outputs, and hidden ones between")
            else:
                tensors[role].append(self._tensor(text, hidden=role == "declare-hidden"))
        inputs, hidden, outputs = map(tuple, tensors.values())
        if not inputs or not outputs:
            raise InputError("write (declare-network N (declare-input …) (declare-output …))")
        if relation and (original not in self.networks or self.networks[original].relation):
            cause = f"`{relation}` must name an earlier network that is related to none"
            raise InputError(f"{cause}, not {quoted(original)}")
        self.networks[name] = DeclaredNetwork(name, inputs, outputs, hidden, relation, original)

    def _tensor(self, text: str, hidden: bool) -> Declaration:
        if len(self.names) == MAX_TENSORS:
            raise InputError(f"a query may declare {MAX_TENSORS:,} tensors at most")
        head, bracket, tail = text.partition("[")
        words = head.split()
        if len(words) != 2 or not bracket:
            raise InputError("write a tensor as its name, type and shape: X real [1, 5]")
        name, element_type = words[0], words[1].lower()
        shape, bracket, extra = map(str.strip, tail.partition("]"))
        node = _QUOTED.fullmatch(extra)
        if hidden and not node:
            raise InputError('end a hidden tensor with its name in ONNX: Z real [1, 5] "relu_1"')
        if extra and not hidden:
            raise InputError(f"remove {quoted(extra)}; tensors are matched to ONNX by position")
        if name in self.names:
            raise InputError(f"{quoted(name)} is declared twice; rename one")
        if element_type != "real" and not _FLOAT_TYPE.fullmatch(element_type):
            raise InputError(f"the element type {quoted(words[1])} is not supported; use real")
        if element_type != "real" and not self.as_real:
            raise InputError(
                f"{quoted(element_type)} asks for floating-point semantics, but narrownet reasons "
                "over the reals; declare `real`, or pass --as-real to reinterpret it"
            )
        lengths = _indices(shape + bracket)
        self.names.add(name)
        self.size += math.prod(lengths)
        if not all(lengths) or self.size > MAX_VARIABLES:
            raise InputError(f"tensors may have 1 to {MAX_VARIABLES:,} elements in all")
        return Declaration(name, lengths, element_type, node[1] if node else None)

    @cached_property
    def offsets(self) -> dict[str, tuple[int, Tensor]]:
        """Each tensor with the number of its first element, by name."""
        networks = self.networks.values()
        inputs = [tensor for network in networks for tensor in network.inputs]
        return _offsets(inputs + [tensor for n in networks for tensor in n.computed])[0]

    def variable(self, token: str) -> int:
        """Return the number of a variable."""
        name, bracket, tail = token.partition("[")
        if name.strip() not in self.offsets:
            raise _undeclared(token)
        return _position(token, *self.offsets[name.strip()], _indices(tail) if bracket else ())

    def query(self, formula: Formula, terms: tuple[Term, ...]) -> Query:
        """Return the query."""
        networks = tuple(self.networks.values())
        inputs = sum(network.sizes[0] for network in networks)
        return DeclaredQuery(inputs, self.size - inputs, formula, networks, terms=terms)


def _element(token: str) -> Element | None:
    if not (match := _CONSTANT.fullmatch(token)):
        return None
    name = match[1].upper() if match[1] in ("x", "y") else match[1]
    return name, tuple(map(int, match[2].split("-"))) if "-" in token else (int(match[2]),)


def _offsets(tensors: Sequence[Tensor]) -> tuple[dict[str, tuple[int, Tensor]], int]:
    firsts = [0, *itertools.accumulate(tensor.size for tensor in tensors)]
    return {t.name: (first, t) for first, t in zip(firsts, tensors, strict=False)}, firsts[-1]


def _position(token: str, offset: int, tensor: Tensor, indices: Sequence[int]) -> int:
    sides, flat = list(zip(indices, tensor.shape, strict=False)), 0
    if len(indices) != len(tensor.shape) or any(i >= length for i, length in sides):
        raise InputError(f"{quoted(token)} is no element of a tensor of {[*tensor.shape]}")
    for index, length in sides:
        flat = flat * length + index
    return offset + flat


def _undeclared(token: str) -> InputError:
    return InputError(f"{quoted(token)} is not declared; declare it before this line")


def _indices(text: str) -> tuple[int, ...]:
    """Return the numbers in `1, 5]`."""
    if len(text) > 1000 or not _INDICES.fullmatch(text.strip()):
        raise InputError(f"{quoted('[' + text)} is not a list of whole numbers such as [1, 5]")
    return tuple(map(int, re.findall(r"[0-9]+", text)))
