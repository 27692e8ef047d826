"""Reads VNN-LIB 1.0 and 2.0: polynomials, exact numbers, and any nesting of and, or and not."""

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from narrownet.formats.files import PathLike, read_text
from narrownet.formats.numerals import SHORT_DECIMAL
from narrownet.formats.vnnlib_terms import (
    OPERATORS,
    Arithmetic,
    Boolean,
    Value,
    inequality,
)
from narrownet.formats.vnnlib_variables import MAX_VARIABLES, Constants, Tensors
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError, quoted
from narrownet.model.memory import collector_paused
from narrownet.model.numbers import ONE, Rational
from narrownet.model.query import And, Constraint, Or, Query

MAX_QUERY_BYTES = 32 * 2**20
MAX_PARENTHESES = 2_000

_STRING = r'"[^"\n]*+"'
_ATOM = r"[^\s()\[]++(?:\s*+\[[^\[\]()]*+\])?+"
_WORD = r"[-\w.,\[\]+]++"
_SIMPLE = rf"\([<>]=? {_WORD} {_WORD}\)"
# Large files are nearly all inequalities between two words, so one of those is a single token, and
# so is an `and` of nothing else.
_TOKEN = re.compile(rf"(\(and(?:\s*+{_SIMPLE})++\s*+\)|{_SIMPLE})|[()]|{_STRING}|{_ATOM}|[^\s()]+")
# The two commands that most lines are, which need no tokens.
_USUAL = re.compile(
    rf"\s*+(?:\(assert \(([<>]=? {_WORD} {_WORD})\)\)|\(declare-const ({_WORD}) Real\))"
)
_COMMENT = re.compile(r";.*")
_STRING_OR_COMMENT = re.compile(r'("[^"\n]*+")|;.*')
_CONSTANT = re.compile(r"-(?i:(?<=declare-)(?:const|fun))\s+([^\s()]+)")
# The grammar needs no space after an operator. Before a digit, a minus is the number's own.
_LEADING_SIGN = re.compile(r"[<>=!]=|=>|[<>=+*/]|-(?![0-9.])")
_IGNORED = ("get-model", "get-value", "set-logic", "set-info", "set-option")
_TRUTHS = {"true": Boolean(And(())), "false": Boolean(Or(()))}

# For a text such as `<= X_0`: its terms, whether it bounds from above, and if strictly.
_Bound = tuple[tuple[tuple[int, Rational], ...], bool, bool]


def read_vnnlib(path: PathLike, as_real: bool = False) -> Query:
    """Return the query in a file. Floating-point tensors are refused unless `as_real`."""
    return parse_vnnlib(read_text(path, MAX_QUERY_BYTES), os.fspath(path), as_real)


def parse_vnnlib(text: str, name: str = "query", as_real: bool = False) -> Query:
    """Return the query in `text`; messages call it `name`."""
    text = _STRING_OR_COMMENT.sub(r"\1", text) if '"' in text else _COMMENT.sub("", text)
    reader = _Reader(text, as_real)
    try:
        with collector_paused():
            return reader.query()
    except InputError as error:
        line = reader.text.count("\n", 0, reader.position) + 1
        raise InputError(str(error), f"{name}:{line}") from error


@dataclass
class _Open:
    """An application whose closing parenthesis is still to come."""

    operator: str
    position: int
    arguments: list[Value] = field(default_factory=list)


class _Reader:
    """`position` is where an error is reported."""

    def __init__(self, text: str, as_real: bool) -> None:
        self.text = text
        self.tokens: Iterator[re.Match[str]] = _TOKEN.finditer(text)
        self.position = self.command = 0
        self.constants, self.tensors = Constants(()), Tensors(as_real)
        self.arithmetic = Arithmetic(lambda: self.variables.size)
        self.atoms: dict[str, Affine] = {}
        self.inequalities: dict[str, Constraint] = {}
        self.bounds: dict[str, _Bound] = {}
        self.latest = ""

    @property
    def variables(self) -> Constants | Tensors:
        return self.tensors if self.tensors.networks else self.constants

    def query(self) -> Query:
        names = [m[1] for m in itertools.islice(_CONSTANT.finditer(self.text), MAX_VARIABLES + 1)]
        if len(names) > MAX_VARIABLES:
            raise InputError(f"there are more than {MAX_VARIABLES:,} variables")
        self.constants = Constants(names)
        assertions, ended = [_TRUTHS["true"]], ""
        while token := next(self.tokens, None):
            if not ended and self.usual(token.start(), assertions):
                continue
            self.position = self.command = token.start()
            if token[0] != "(":
                raise InputError(f"expected '(' and a command, not {quoted(token[0])}")
            match self.next().lower():
                case "assert" if ended:
                    raise InputError(f"an assertion follows ({ended}); move it up, or remove it")
                case "assert":
                    assertions.append(Boolean.required(self.term()))
                    self.close("an assertion holds one formula; join several with `and`")
                case "declare-const" | "declare-fun":
                    self.constant()
                case "declare-network":
                    if self.constants.declared:
                        raise _mixed_versions()
                    self.tensors.declare(self.next(), self.clauses())
                case "vnnlib-version":
                    if not re.fullmatch(r"<?2(\.[0-9]+)*>?", version := "".join(self.words())):
                        raise InputError(f"version {quoted(version)} is unknown; write <2.0>")
                case "check-sat" | "exit" as command:
                    ended = command
                    self.words()
                case command if command in _IGNORED:
                    self.words()
                case command:
                    raise InputError(f"unknown command {quoted(command)}; use assert or declare-…")
        whole = Boolean.required(self.arithmetic.combine("and", assertions))
        return self.variables.query(whole.formula, tuple(self.arithmetic.products))

    def usual(self, start: int, assertions: list[Boolean]) -> bool:
        """Read the plain bounds and declarations from `start` on; return whether there were any."""
        end, bounds = start, []
        while found := _USUAL.match(self.text, end):
            self.position, end = found.end() - 1, found.end()
            if text := found[1]:
                bounds.append(self.inequalities.get(text) or self.inequality(text))
            elif self.tensors.networks:
                raise _mixed_versions()
            else:
                self.constants.declare(found[2])
        if bounds:
            assertions.append(Boolean(And(tuple(bounds)), 1))
        if end > start:
            self.tokens = _TOKEN.finditer(self.text, end)
        return end > start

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

    def clauses(self) -> Iterator[list[str]]:
        while (token := self.next()) == "(":
            yield self.words()
        if token != ")":
            raise InputError("write (declare-network N (declare-input …) (declare-output …))")

    def constant(self) -> None:
        words = self.words()
        if self.tensors.networks:
            raise _mixed_versions()
        if len(words) != 2 or words[1].lower() != "real":
            raise InputError("write a declaration as (declare-const X_0 Real)")
        self.constants.declare(words[0])

    def term(self) -> Value:
        stack: list[_Open] = []
        while True:
            token, simple = self.token().group(0, 1)
            if simple:
                value: Value = self.simple(simple)
            elif token == "(":
                if len(stack) == MAX_PARENTHESES:
                    raise InputError(f"parentheses nest deeper than {MAX_PARENTHESES:,}")
                stack.append(_Open(self.operator(), self.position))
                continue
            elif token != ")":
                value = _TRUTHS.get(token.lower()) or self.atom(token)
            elif stack:
                done = stack.pop()
                self.position = done.position
                value = self.arithmetic.combine(done.operator, done.arguments)
            else:
                raise InputError("the assertion is empty")
            if not stack:
                return value
            stack[-1].arguments.append(value)

    def simple(self, token: str) -> Boolean:
        """Return an inequality between words, or an `and` of such. Equal texts share a value."""
        texts = token.split("(")[1 + (token[1] == "a") :]
        known = self.inequalities.get
        try:
            parts = [known(text) or self.inequality(text) for text in texts]
        except InputError:
            self.position += max(token.find(self.latest), 0)
            raise
        return Boolean(And(tuple(parts)), 1) if len(parts) > 1 else Boolean(parts[0])

    def inequality(self, text: str) -> Constraint:
        self.latest = text
        head, _, right = text.partition(")")[0].rpartition(" ")
        if SHORT_DECIMAL.fullmatch(right) and (bound := self.bounds.get(head) or self.bound(head)):
            terms, upper, strict = bound
            edge = Rational(right)
            made = self.inequalities[text] = Constraint(
                Affine(terms, -edge if upper else edge), strict
            )
            return made
        sign, left = head.split(" ")
        numerals = self.arithmetic.numerals
        before = numerals.expansion
        made = inequality(sign, self.atom(left), self.atom(right))
        if numerals.expansion == before:
            self.inequalities[text] = made
        return made

    def bound(self, head: str) -> _Bound | None:
        sign, name = head.split(" ")
        if not (terms := self.atom(name).terms):
            return None
        upper = sign[0] == "<"
        self.bounds[head] = terms if upper else ((terms[0][0], -ONE),), upper, "=" not in sign
        return self.bounds[head]

    def operator(self) -> str:
        token = self.next().lower()
        if token == "assert":
            self.position = self.command
            raise InputError("this assertion runs into the next; add the missing ')'")
        if token in OPERATORS:
            return token
        if not (sign := _LEADING_SIGN.match(token)):
            raise InputError(f"unknown operator {quoted(token)}; use {' '.join(OPERATORS)}")
        self.tokens = _TOKEN.finditer(self.text, self.position + sign.end())
        return sign[0]

    def atom(self, token: str) -> Affine:
        if known := self.atoms.get(token):
            return known
        if token[0] in "0123456789+-." and "_" not in token:
            return Affine((), self.arithmetic.numerals.value(token))
        self.atoms[token] = Affine.variable(self.variables.variable(token))
        return self.atoms[token]


def _mixed_versions() -> InputError:
    return InputError("declare-const is version 1.0, declare-network 2.0; use only one")
