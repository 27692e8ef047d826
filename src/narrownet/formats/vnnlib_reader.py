"""Reads VNN-LIB 1.0 and 2.0: linear terms, exact numbers, and any nesting of and, or and not."""

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from narrownet.formats.files import PathLike, read_text
from narrownet.formats.numerals import Numerals
from narrownet.formats.vnnlib import Declaration, DeclaredQuery
from narrownet.formats.vnnlib_terms import OPERATORS, Boolean, Term, combine, inequality
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError, quoted
from narrownet.model.query import And, Formula, Or, Query

MAX_QUERY_BYTES = 32 * 2**20
MAX_PARENTHESES = 2_000
MAX_VARIABLES = 1_000_000

_ATOM = r"[^\s()\[]++(?:\s*+\[[^\[\]()]*+\])?+"
# Large files are nearly all inequalities between two atoms, so one of those is a single token.
_TOKEN = re.compile(rf"\(([<>]=?) ({_ATOM}) ({_ATOM})\)|[()]|{_ATOM}|[^\s()]+")
_COMMENT = re.compile(r";.*")
_NUMBERED = re.compile(r"([xy])_([0-9]{1,9})", re.IGNORECASE)
_DECLARED_INPUT = re.compile(r"declare-(?:const|fun)\s+x_", re.IGNORECASE)
_INDICES = re.compile(r"\s*(?:[0-9]{1,9}\s*(?:,\s*[0-9]{1,9}\s*)*)?\]")
_FLOAT_TYPE = re.compile(r"b?float[0-9]\w*|double")
_IGNORED = ("check-sat", "get-model", "get-value", "set-logic", "set-info", "set-option", "exit")
_TRUTHS = {"true": Boolean(And(())), "false": Boolean(Or(()))}


def read_vnnlib(path: PathLike, as_real: bool = False) -> Query:
    """Return the query in a file. Floating-point tensors are refused unless `as_real`."""
    return parse_vnnlib(read_text(path, MAX_QUERY_BYTES), os.fspath(path), as_real)


def parse_vnnlib(text: str, name: str = "query", as_real: bool = False) -> Query:
    """Return the query in `text`; messages call it `name`."""
    reader = _Reader(_COMMENT.sub("", text), as_real)
    try:
        return reader.query()
    except InputError as error:
        line = reader.text.count("\n", 0, reader.position) + 1
        raise InputError(str(error), f"{name}:{line}") from error


@dataclass
class _Open:
    """An application whose closing parenthesis is still to come."""

    operator: str
    position: int
    arguments: list[Term] = field(default_factory=list)


class _Reader:
    """`position` is where an error is reported."""

    def __init__(self, text: str, as_real: bool) -> None:
        self.text, self.as_real = text, as_real
        self.tokens: Iterator[re.Match[str]] = _TOKEN.finditer(text)
        self.position = self.command = 0
        self.numerals = Numerals()
        # Y is numbered after X, and version 1.0 may declare the two in any order.
        self.inputs = len(_DECLARED_INPUT.findall(text))
        self.numbered: dict[str, set[int]] = {"X": set(), "Y": set()}
        self.network: str | None = None
        self.tensors: dict[str, list[Declaration]] = {"declare-input": [], "declare-output": []}
        self.offsets: dict[str, tuple[int, Declaration]] = {}
        self.size = 0
        self.atoms: dict[str, Affine] = {}

    def query(self) -> Query:
        assertions: list[Term] = []
        for token in self.tokens:
            self.position = self.command = token.start()
            if token[0] != "(":
                raise InputError(f"expected '(' and a command, not {quoted(token[0])}")
            match self.next().lower():
                case "assert":
                    assertions.append(combine("and", [self.term()], self.numerals))
                    self.close("an assertion holds one formula; join several with `and`")
                case "declare-const" | "declare-fun":
                    self.constant()
                case "declare-network":
                    self.declare_network()
                case "vnnlib-version":
                    if not re.fullmatch(r"<?2(\.[0-9]+)*>?", version := "".join(self.words())):
                        raise InputError(f"version {quoted(version)} is unknown; write <2.0>")
                case command if command in _IGNORED:
                    self.words()
                case command:
                    raise InputError(f"unknown command {quoted(command)}; use assert or declare-…")
        whole = combine("and", [_TRUTHS["true"], *assertions], self.numerals)
        assert isinstance(whole, Boolean)
        return self.declared(whole.formula)

    def declared(self, formula: Formula) -> Query:
        if self.network is not None:
            inputs, outputs = map(tuple, self.tensors.values())
            size = sum(tensor.size for tensor in inputs)
            return DeclaredQuery(size, self.size - size, formula, self.network, inputs, outputs)
        for letter, indices in self.numbered.items():
            first_gap = next(i for i in itertools.count() if i not in indices)
            if first_gap < len(indices) or not indices:
                name = f"{letter}_{first_gap}"
                raise InputError(f"{name} is not declared; add (declare-const {name} Real)")
        if self.inputs != len(self.numbered["X"]):
            raise InputError("a declaration is inside another command; move it out")
        return Query(self.inputs, len(self.numbered["Y"]), formula)

    def next(self) -> str:
        return self.token()[0]

    def token(self) -> re.Match[str]:
        if (token := next(self.tokens, None)) is None:
            self.position = self.command
            raise InputError("the file ends before this command does; add the missing ')'")
        self.position = token.start()
        return token

    def close(self, remedy: str) -> None:
        if (token := self.next()) != ")":
            raise InputError(f"expected ')', not {quoted(token)}; {remedy}")

    def words(self) -> list[str]:
        """Return what is left of a command, without parentheses."""
        words, depth = [], 1
        while depth := depth + ((token := self.next()) == "(") - (token == ")"):
            if token.lower() in ("assert", "declare-const") or depth > MAX_PARENTHESES:
                raise InputError("a command starts inside another; add the missing ')' before it")
            if token not in "()":
                words.append(token)
        return words

    def constant(self) -> None:
        words = self.words()
        if self.network is not None:
            raise InputError("declare-const is version 1.0, declare-network 2.0; use only one")
        if len(words) != 2 or words[1].lower() != "real":
            raise InputError("write a declaration as (declare-const X_0 Real)")
        if not (name := _NUMBERED.fullmatch(words[0])):
            raise InputError(f"{quoted(words[0])}: name inputs X_0, X_1, … and outputs Y_0, Y_1, …")
        letter, index = name[1].upper(), int(name[2])
        if index in self.numbered[letter]:
            raise InputError(f"{words[0]} is declared twice; remove one")
        self.numbered[letter].add(index)

    def declare_network(self) -> None:
        if self.network is not None or any(self.numbered.values()):
            raise InputError("a query may declare only one network, and no constants beside it")
        self.network = self.next()
        while (token := self.next()) == "(":
            if (role := self.next().lower()) not in self.tensors:
                raise InputError(
                    f"{quoted(role)} is not supported; declare inputs and outputs only"
                )
            if role == "declare-input" and self.tensors["declare-output"]:
                raise InputError("declare the inputs before the outputs")
            tensor = self.tensor(" ".join(self.words()))
            self.tensors[role].append(tensor)
            self.offsets[tensor.name] = self.size, tensor
            self.size += tensor.size
            if not tensor.size or self.size > MAX_VARIABLES:
                raise InputError(f"tensors may have 1 to {MAX_VARIABLES:,} elements in all")
        if token != ")" or not all(self.tensors.values()):
            raise InputError("write (declare-network N (declare-input …) (declare-output …))")

    def tensor(self, text: str) -> Declaration:
        head, bracket, tail = text.partition("[")
        words = head.split()
        if len(words) != 2 or not bracket:
            raise InputError("write a tensor as its name, type and shape: X real [1, 5]")
        name, element_type = words[0], words[1].lower()
        if extra := tail.partition("]")[2].strip():
            raise InputError(f"remove {quoted(extra)}; tensors are matched to ONNX by position")
        if name in self.offsets:
            raise InputError(f"{quoted(name)} is declared twice; rename one")
        if element_type != "real" and not _FLOAT_TYPE.fullmatch(element_type):
            raise InputError(f"the element type {quoted(words[1])} is not supported; use real")
        if element_type != "real" and not self.as_real:
            raise InputError(
                f"{quoted(element_type)} asks for floating-point semantics, but narrownet reasons "
                "over the reals; declare `real`, or pass --as-real to reinterpret it"
            )
        return Declaration(name, element_type, _indices(tail))

    def term(self) -> Term:
        stack: list[_Open] = []
        while True:
            token, sign, left, right = self.token().group(0, 1, 2, 3)
            if token == "(":
                if len(stack) == MAX_PARENTHESES:
                    raise InputError(f"parentheses nest deeper than {MAX_PARENTHESES:,}")
                stack.append(_Open(self.operator(), self.position))
                continue
            if sign:
                value: Term = inequality(sign, self.atom(left), self.atom(right))
            elif token != ")":
                value = _TRUTHS.get(token.lower()) or self.atom(token)
            elif stack:
                done = stack.pop()
                self.position = done.position
                value = combine(done.operator, done.arguments, self.numerals)
            else:
                raise InputError("the assertion is empty")
            if not stack:
                return value
            stack[-1].arguments.append(value)

    def operator(self) -> str:
        token = self.next()
        if token.lower() == "assert":
            self.position = self.command
            raise InputError("this assertion runs into the next; add the missing ')'")
        if token.lower() not in OPERATORS:
            raise InputError(f"unknown operator {quoted(token)}; use {' '.join(OPERATORS)}")
        return token.lower()

    def atom(self, token: str) -> Affine:
        if token[0] in "0123456789+-.":
            return Affine((), self.numerals.value(token))
        if token not in self.atoms:
            self.atoms[token] = Affine.variable(self.variable(token))
        return self.atoms[token]

    def variable(self, token: str) -> int:
        name, bracket, tail = token.partition("[")
        if name.strip() in self.offsets:
            offset, tensor = self.offsets[name.strip()]
            indices, flat = _indices(tail) if bracket else (), 0
            sides = list(zip(indices, tensor.shape, strict=False))
            if len(indices) != len(tensor.shape) or any(i >= length for i, length in sides):
                raise InputError(f"{quoted(token)} is no element of a tensor of {[*tensor.shape]}")
            for index, length in sides:
                flat = flat * length + index
            return offset + flat
        match = _NUMBERED.fullmatch(token)
        if match and int(match[2]) in self.numbered[match[1].upper()]:
            return int(match[2]) + (self.inputs if match[1] in "Yy" else 0)
        raise InputError(f"{quoted(token)} is not declared; declare it before this line")


def _indices(text: str) -> tuple[int, ...]:
    """Return the numbers in `1, 5]`."""
    if len(text) > 1000 or not _INDICES.fullmatch(text.strip()):
        raise InputError(f"{quoted('[' + text)} is not a list of whole numbers such as [1, 5]")
    return tuple(map(int, re.findall(r"[0-9]+", text)))
