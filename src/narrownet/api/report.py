"""Results as pages with pictures."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeAlias, TypeVar

from narrownet.formats.files import PathLike, kind, write_file
from narrownet.model.budget import Budget
from narrownet.model.errors import InputError

if TYPE_CHECKING:
    from narrownet.api.certification import Certification
    from narrownet.api.results import Bounds, Run, Verification
    from narrownet.challenge.audit.outcome import Audit

Result: TypeAlias = "Run | Verification | Bounds | Certification | Audit"

SECONDS = 30.0
_PAGES = (".html", ".htm")

_Options = ParamSpec("_Options")
_Result = TypeVar("_Result", bound=Result)


def write_report(
    result: Result,
    path: PathLike,
    *,
    title: str | None = None,
    timeout: float | None = SECONDS,
    plane: Sequence[str] = (),
) -> None:
    """Write the result of `run`, `verify`, `bound`, `certify` or `audit` as one offline HTML page.

    The pictures replay orbits and enclose sets afresh, for `timeout` seconds at most; the page says
    what that left out. For a true flow, `plane` names two coordinates to draw against each other.
    A `.pdf` has only the pictures, each with its legend on a page. Of `NAME.svg`, the second and
    later ones go to `NAME-2.svg` and so on.
    """
    from narrownet.api.pages import page_of

    check_destination(path)
    page = page_of(result, title, Budget.of(timeout), plane)
    if kind(path) in _PAGES:
        write_file(path, page.document())
        return
    from narrownet.report.figure_file import pdf_file, svg_file

    if not page.pictures:
        raise InputError("this result has no picture; write it as .html", os.fspath(path))
    if kind(path) == ".pdf":
        write_file(path, pdf_file(page.pictures))
        return
    first = Path(path)
    for i, picture in enumerate(page.pictures, 1):
        write_file(first if i == 1 else first.with_stem(f"{first.stem}-{i}"), svg_file(picture))


def reported(work: Callable[_Options, _Result]) -> Callable[_Options, _Result]:
    """Carry out the keywords `report` and `plane`: check the path first, write the page last."""

    @functools.wraps(work)
    def reporting(*arguments: _Options.args, **options: _Options.kwargs) -> _Result:
        given: dict[str, Any] = dict(options)
        if (path := given.get("report")) is None:
            return work(*arguments, **options)
        check_destination(path)
        result = work(*arguments, **options)
        if not (given.get("monitor") and given["monitor"].stopped):
            write_report(result, path, plane=given.get("plane", ()))
        return result

    return reporting


def notebook_html(result: Result) -> str:
    """Return the same page as a fragment, for `_repr_html_`."""
    from narrownet.api.pages import page_of

    return page_of(result, None, Budget.of(SECONDS)).fragment()


def check_destination(path: PathLike) -> None:
    """Raise `InputError` unless a page could be written there. Nothing is left on disk."""
    import tempfile

    target, place = Path(path), os.fspath(path)
    if kind(path) not in (*_PAGES, ".pdf", ".svg"):
        raise InputError(
            "give the report a name that ends in .html, or in .pdf or .svg for pictures alone",
            place,
        )
    try:
        if target.is_dir():
            raise InputError("this is a folder; name a file", place)
        folder = next(parent for parent in target.absolute().parents if parent.exists())
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write the file: {error.strerror}", place) from error
