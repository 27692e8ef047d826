"""Parses the expressions of a system file. Nothing is ever executed."""

import re
from typing import NoReturn

from narrownet.model.errors import InputError, quoted
from narrownet.model.numbers import rational
from narrownet.model.system.definition import Expression, Kind

MAX_NESTING = 64

NAME = re.compile(r"[^\W\d]\w*")
_TOKEN = re.compile(
    r"(?P<skip>\s+|#[^\n]*)|(?P<number>(?:[0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)(?:[eE][+-]?[0-9]+)?)"
    rf"|(?P<name>{NAME.pattern})|\*\*|[<>=!~]=|&&|\|\||.",
    re.DOTALL,
)
_SPELLINGS = {
    "**": "^", "&&": "and", "&": "and", "||": "or", "|": "or", "!": "not", "~": "not", "~=": "!=",
    "AND": "and", "OR": "or", "NOT": "not", "≤": "<=", "≥": ">=", "≠": "!=", "−": "-", "×": "*",
    "·": "*",
}  # fmt: skip
KEYWORDS = ("and", "or", "not", "if", "else", "AND", "OR", "NOT")

# Chains from the loosest to the tightest; `not` comes between `and` and the comparisons.
_CHAINS: tuple[tuple[Kind, tuple[str, ...]], ...] = (
    ("or", ("or",)),
    ("and", ("and",)),
    ("compare", ("<", "<=", ">", ">=", "==", "!=")),
    ("sum", ("+", "-")),
    ("product", ("*", "/", "@")),
)
_LEVELS = {sign: level for level, (_, signs) in enumerate(_CHAINS) for sign in signs}
_REMEDIES = {
    "=": "compare with ==",
    ".": "write a function without a prefix, as in sin(x)",
    "%": "write the remainder with a conditional",
    ",": "write decimals with a point, and vectors in [ ]",
}
_END = ""


def parse(text: str, place: str | None = None) -> Expression:
    """Return the tree of an expression. Precedence is Python's, with ^ for powers too."""
    parser = _Parser(text, place)
    tree = parser.expression()
    parser.expect(_END)
    return tree


class _Parser:
    def __init__(self, text: str, place: str | None) -> None:
        self.place, self.depth = place, 0
        self.matches = (m for m in _TOKEN.finditer(text) if m.lastgroup != "skip")
        self.advance()

    def advance(self) -> None:
        self.match = next(self.matches, None)
        self.token = _SPELLINGS.get(self.match[0], self.match[0]) if self.match else _END

    def take(self, token: str) -> bool:
        found = self.token == token
        if found:
            self.advance()
        return found

    def expect(self, token: str) -> None:
        if not self.take(token):
            juxtaposed = self.match and self.match.lastgroup and self.token not in KEYWORDS
            closer = repr(token) if token else "the end"
            self.fail(f"an operator such as *, or {closer}" if juxtaposed else closer)

    def fail(self, wanted: str) -> NoReturn:
        if self.match is None:
            raise InputError(f"the expression ends too soon; expected {wanted}", self.place)
        remedy = _REMEDIES.get(self.token, f"expected {wanted}")
        found = f"unexpected {quoted(self.match[0])} at character {self.match.start() + 1}"
        raise InputError(f"{found}; {remedy}", self.place)

    def deeper(self) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            cause = f"the expression nests over {MAX_NESTING} deep; name its parts in [define]"
            raise InputError(cause, self.place)

    def expression(self) -> Expression:
        self.deeper()
        tree = self.chain(0)
        if self.take("if"):
            test = self.chain(0)
            self.expect("else")
            tree = Expression("if", (test, tree, self.expression()))
        elif self.take("?"):
            then = self.expression()
            self.expect(":")
            tree = Expression("if", (tree, then, self.expression()))
        self.depth -= 1
        return tree

    def chain(self, loosest: int) -> Expression:
        """Parse operators of level `loosest` or tighter."""
        if loosest <= _LEVELS["<"] and self.take("not"):
            self.deeper()
            tree = Expression("not", (self.chain(_LEVELS["<"]),))
            self.depth -= 1
        else:
            tree = self.signed()
        while (level := _LEVELS.get(self.token, -1)) >= loosest:
            parts, signs = [tree], []
            while _LEVELS.get(self.token) == level:
                signs.append(self.token)
                self.advance()
                parts.append(self.chain(level + 1))
            tree = Expression(_CHAINS[level][0], tuple(parts), tuple(signs))
        return tree

    def signed(self) -> Expression:
        negative = False
        while self.token in ("+", "-"):
            negative ^= self.token == "-"
            self.advance()
        depth, tree = self.depth, self.atom()
        while self.token in ("(", "["):
            self.deeper()
            if self.take("("):
                tree = Expression("call", (tree, *self.items(")")))
            else:
                tree = self.subscript(tree)
        if self.take("^"):
            self.deeper()
            tree = Expression("power", (tree, self.signed()))
        self.depth = depth
        return Expression("negate", (tree,)) if negative else tree

    def subscript(self, tree: Expression) -> Expression:
        self.expect("[")
        start = Expression("number") if self.token == ":" else self.expression()
        if not self.take(":"):
            self.expect("]")
            return Expression("index", (tree, start))
        stop = () if self.token == "]" else (self.expression(),)
        self.expect("]")
        return Expression("slice", (tree, start, *stop))

    def items(self, closer: str) -> tuple[Expression, ...]:
        items = []
        while not self.take(closer):
            items.append(self.expression())
            if not self.take(","):
                self.expect(closer)
                break
        return tuple(items)

    def atom(self) -> Expression:
        token, group = self.token, self.match and self.match.lastgroup
        if self.take("("):
            tree = self.expression()
            self.expect(")")
            return tree
        if self.take("["):
            if self.token == "]":
                self.fail("a value")
            return Expression("list", self.items("]"))
        if group == "number":
            self.advance()
            return Expression("number", number=rational(token.replace("_", ""), self.place))
        if group != "name" or (token in KEYWORDS and token != "if"):
            self.fail("a number, a name or (")
        self.advance()
        if token == "if" and self.token != "(":
            self.fail("if(condition, a, b), or: a if condition else b")
        return Expression("name", name=token)
