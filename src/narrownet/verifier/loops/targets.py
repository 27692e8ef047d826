"""A union of polytopes, and roughly how far points are from it."""

from collections.abc import Sequence

import numpy as np

from narrownet.domains.floats import Array
from narrownet.model.affine import Affine
from narrownet.model.numbers import ONE
from narrownet.model.query import Constraint, Polytope
from narrownet.verifier.loops.starts import matrix


class Targets:
    """As an objective, a point's distance: negative inside. `read` marks their coordinates."""

    def __init__(self, polytopes: Sequence[Polytope], size: int) -> None:
        self.polytopes = polytopes
        # A row that always holds stands for a polytope with none, and one that never does for none.
        listed = [p or (Constraint(Affine((), -ONE)),) for p in polytopes]
        listed = listed or [(Constraint(Affine((), ONE)),)]
        forms = [constraint.form for polytope in listed for constraint in polytope]
        self.read = np.zeros(size, bool)
        self.read[[i for form in forms for i, _ in form.terms]] = True
        weights, constants = matrix(forms, size)
        lengths = np.linalg.norm(weights, axis=1)
        lengths = np.where((lengths > 0) & np.isfinite(lengths), lengths, 1)
        self._weights, self._constants = weights / lengths[:, None], constants / lengths
        self._edges = np.cumsum([0, *map(len, listed)])[:-1]
        self._owners = np.repeat(np.arange(len(listed)), [*map(len, listed)])

    def _rows(self, x: Array) -> Array:
        # A coordinate that is not read may have overflowed.
        rows = x[..., self.read] @ self._weights[:, self.read].T + self._constants
        return np.asarray(np.fmin(rows, np.inf))

    def values(self, x: Array) -> Array:
        """Return the distance of each state, whose coordinates run along the last axis."""
        return np.asarray(np.maximum.reduceat(self._rows(x), self._edges, axis=-1).min(axis=-1))

    def directions(self, x: Array) -> Array:
        """Return the gradient of the distance at each of a list of states."""
        rows = self._rows(x)
        nearest = np.maximum.reduceat(rows, self._edges, axis=1).argmin(axis=1)
        own = np.where(self._owners == nearest[:, None], np.fmax(rows, -1e308), -np.inf)
        return np.asarray(self._weights[own.argmax(axis=1)])
