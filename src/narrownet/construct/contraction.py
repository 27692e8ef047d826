"""A ReLU network with layers of spectral norm at most ½, by a change of scale (Theorem H)."""

from narrownet.construct.smooth.dyadic import power_above
from narrownet.model.affine import Affine
from narrownet.model.errors import InputError
from narrownet.model.network import Layer, Network
from narrownet.model.numbers import ZERO, Point


def homogeneous(form: Affine, scale: int) -> Affine:
    """Return the form with its constant multiplied by x[scale]."""
    return Affine(form.terms) + Affine.variable(scale) * form.constant


def contractive(network: Network) -> Network:
    """Return a network that takes c·(x, 1) to c′·(N(x), 1), for every c > 0 and some c′ > 0.

    ReLU commutes with positive factors, and a matrix's norm is at most the sum of its magnitudes.
    """

    def scaled(layer: Layer) -> Layer:
        rows = [homogeneous(row, layer.inputs) for row in layer.rows]
        rows.append(Affine.variable(layer.inputs))
        divisor = power_above(2 * sum((abs(w) for row in rows for _, w in row.terms), ZERO))
        return Layer([row / divisor for row in rows], layer.inputs + 1, layer.activation)

    distinct = {layer: scaled(layer) for layer in set(network.layers)}
    return Network(
        tuple(distinct[layer] for layer in network.layers), {"cone": dict(network.notes)}
    )


def unscaled(point: Point) -> Point:
    """Return the x for which a point is c·(x, 1)."""
    if point[-1] <= 0:
        raise InputError(
            "the point is no encoding: its last coordinate, the scale, is not positive"
        )
    return tuple(x / point[-1] for x in point[:-1])
