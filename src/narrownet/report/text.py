"""Users' text and long numbers, made fit for a page."""

from narrownet.model.numbers import Interval, Rational, approximately, as_text, rational

LONGEST_TEXT = 2000
_LONGEST_COUNT = 10**20
_SHORT_BITS = 64


def visible(text: str, longest: int = LONGEST_TEXT) -> str:
    """Return `text` with control characters spelled out, and its middle left out if it is long."""
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[-((longest - 1) // 2) :]}"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def whole(count: int) -> str:
    """Return `47,176,870`, or ten digits of a far longer count."""
    return f"{count:,}" if count < _LONGEST_COUNT else f"≈ {approximately(Rational(count))}"


def counted(count: int, thing: str) -> str:
    """Return `1 step` or `107 steps`."""
    return f"{whole(count)} {thing}{'s' * (count != 1)}"


def number(value: Rational) -> str:
    """Return a short number exactly, and ten digits of any other after `≈`."""
    near = approximately(value)
    if max(value.numerator.bit_length(), value.denominator.bit_length()) <= _SHORT_BITS:
        if rational(near) == value:
            return near
        if len(as_text(value)) <= len(near):
            return as_text(value)
    return f"≈ {near}"


def interval(ends: Interval, outward: bool) -> str:
    """Return an interval in decimals, rounded so that it stays an outer or an inner bound."""
    direction = 1 if outward else -1
    low, high = approximately(ends[0], -direction), approximately(ends[1], direction)
    if not outward and ends[1] - ends[0] <= abs(ends[0]) / 10**8:
        return number(ends[0])
    return f"[{low}, {high}]"
