"""What the page of a certificate says."""

from functools import partial

from narrownet.api.certification import Certification, facts
from narrownet.domains.affine.program import Program
from narrownet.model.numbers import centre_of
from narrownet.report.level_set import level_picture
from narrownet.report.page import Page
from narrownet.verifier.certificates import sampling


def certificate_page(result: Certification, title: str) -> Page:
    """Return the page, with the level set if there is a function to draw."""
    system, function, pictures = result._definition, result._function, []
    if system and function:
        start, failing = system.start[: len(result.names)], result.witness or result.limit
        box = result.box or start
        if result.witness:
            pairs = zip(result.witness, box, strict=True)
            box = tuple((min(x, low), max(x, high)) for x, (low, high) in pairs)
        box = tuple((low, high) if low < high else (low - 1, high + 1) for low, high in box)
        through = result.witness or result.at or centre_of(start)
        proved = None if result.level is None else (result.level, result._sign)
        values = partial(sampling.values, Program(function))
        pictures = [level_picture(values, result.names, box, through, proved, result.hole, failing)]
    if not result.certified:
        meaning = f"It is not proved: {result.reason}."
    elif result.at is None:
        meaning = "The barrier keeps every run out of the unsafe set for ever."
    else:
        end = "enters the hole" if result.hole else "tends to the equilibrium"
        meaning = f"Every run from the sublevel set stays in it, and {end}."
    answer = "certified" if result.certified else "not certified"
    known = [*facts(result), ("about", result.system)]
    return Page(
        title,
        answer,
        "good" if result.certified else "bad" if result.witness else "open",
        meaning,
        known,
        pictures,
    )
