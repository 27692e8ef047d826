"""The table of inner and outer ranges, for the pages of discrete systems and of true flows."""

from narrownet.api.results import Bounds
from narrownet.model.numbers import Box
from narrownet.report.page import Table
from narrownet.report.text import interval


def bounds_table(result: Bounds) -> Table:
    """Return a row for each name."""

    def texts(box: Box | None, outward: bool) -> list[str]:
        return [interval(ends, outward) for ends in box] if box else ["unknown"] * len(result.names)

    rows = zip(result.names, texts(result.inner, False), texts(result.outer, True), strict=False)
    caption = "Inner ends are rounded inward, and outer ends outward."
    return Table.of("The bounds", ["", "inner", "outer"], rows, len(result.names), caption)
