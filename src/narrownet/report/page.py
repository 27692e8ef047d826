"""A page as values, and its HTML: a whole document, or a fragment for a notebook."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from narrownet.report.canvas import Drawing, svg
from narrownet.report.text import counted, visible

Tone: TypeAlias = Literal["good", "bad", "open", "plain"]

MAX_ROWS = 60
MAX_COLUMNS = 16


class Key(NamedTuple):
    """One entry of a legend."""

    text: str
    colour: str
    shape: Literal["area", "hatched", "outline", "line", "dot", "ring", "star"] = "area"


@dataclass(frozen=True)
class Picture:
    """A drawing, with what it shows and how far it can be trusted. `height` is relative."""

    title: str
    caption: str
    draw: Drawing
    keys: Sequence[Key] = ()
    height: float = 1


@dataclass(frozen=True)
class Table:
    """Text in rows, each led by its name."""

    title: str
    heading: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""

    @staticmethod
    def of(
        title: str, heading: Sequence[str], rows: Iterable[Sequence[str]], total: int, caption: str
    ) -> "Table":
        """Return the first of `total` rows, and the first columns, saying what is left out."""
        kept = [row[:MAX_COLUMNS] for _, row in zip(range(MAX_ROWS), rows, strict=False)]
        for size, shown, what in ((total, len(kept), "row"), (len(heading), MAX_COLUMNS, "column")):
            if size > shown:
                caption += f" The first {shown} of {counted(size, what)} are shown."
        return Table(title, heading[:MAX_COLUMNS], kept, caption.strip())


class Tile(NamedTuple):
    """A square of a grid. Its `mark` tells it from the others without its colour."""

    mark: str
    colour: str
    text: str


@dataclass(frozen=True)
class Grid:
    """Named rows of tiles, and a tile of each kind as the legend."""

    title: str
    caption: str
    rows: Sequence[tuple[str, Sequence[Tile]]]
    keys: Sequence[Tile]


@dataclass(frozen=True)
class Page:
    """The `answer` in a word and its `meaning` in a sentence, then the evidence."""

    title: str
    answer: str
    tone: Tone
    meaning: str
    facts: Sequence[tuple[str, str]]
    pictures: Sequence[Picture] = ()
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()
    grid: Grid | None = None

    def document(self) -> str:
        """Return a file's content. It has no script, and refers to nothing outside itself."""
        return self._rendered("document.html", "p")

    def fragment(self) -> str:
        """Return HTML to set in another page: its ids are fresh, and its styles stay inside it."""
        return self._rendered("fragment.html", f"n{secrets.token_hex(5)}")

    def _rendered(self, template: str, prefix: str) -> str:
        environment = Environment(
            loader=PackageLoader("narrownet.report"),
            autoescape=True,
            undefined=StrictUndefined,
            finalize=lambda value: value if isinstance(value, Markup) else visible(str(value)),
            trim_blocks=True,
            lstrip_blocks=True,
        )
        drawn = [
            (p, Markup(svg(p.draw, p.height, f"{prefix}-{i}-")))
            for i, p in enumerate(self.pictures)
        ]
        return environment.get_template(template).render(page=self, drawn=drawn)
