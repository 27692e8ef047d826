"""A graph's outputs at one point, with certainty, and apart from the compiled engines."""

from collections.abc import Sequence

from narrownet.model.evaluation import exact_image
from narrownet.model.graph import Graph
from narrownet.model.numbers import Box, Rational, point_box

_BOX_BITS, _VAST = 256, 2**2000
# Stands for any output that is smaller than this, and not known to be 0.
VANISHED = Rational(-1, _VAST), Rational(1, _VAST)


def image_box(graph: Graph, point: Sequence[Rational]) -> Box | None:
    """Return a tiny box around the outputs at a point; None if they may be undefined or are vast.

    It is a single point unless an operator is irrational, or could double the length of numbers.
    """
    if all(a.piecewise_linear or a.name in ("floor", "round") for a in graph.activations):
        return point_box(exact_image(graph, point))
    from narrownet.model.enclosure import ball, ball_image, endpoints
    from narrownet.model.precision import working_precision

    with working_precision(_BOX_BITS):
        balls = ball_image(graph, list(map(ball, point)))
        # The ends of a number such as exp(−10¹²) would not fit in memory.
        if not all(abs(y) < _VAST for y in balls):
            return None
        tiny = ball(VANISHED[1])
        return tuple(VANISHED if abs(y) < tiny and not y.is_zero() else endpoints(y) for y in balls)
