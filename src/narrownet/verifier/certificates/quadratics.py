"""Quadratic candidates from the linearisation at an equilibrium. They are only suggestions."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction

import numpy as np

from narrownet.domains.affine.program import Program
from narrownet.domains.affine.simulation import Simulation
from narrownet.domains.floats import Array
from narrownet.model.certificates.quadratic import Quadratic
from narrownet.model.dynamics import Dynamics
from narrownet.model.numbers import Point, Rational
from narrownet.verifier.certificates.sampling import floats, short, values

_NEWTON_STEPS, _DOUBLINGS, _ORBIT = 40, 40, 500
_MARGINAL = 1e-8


class Linearisation:
    """Difference quotients of the dynamics, with the disturbances at their centres."""

    def __init__(self, dynamics: Dynamics) -> None:
        self.dynamics, self.program = dynamics, Program(dynamics.graph)
        self._noise = floats(dynamics.disturbances)

    @np.errstate(all="ignore")
    def at(self, point: Array) -> tuple[Array, Array, Array]:
        """Return the motion, its Jacobian, and how far each disturbance changes it."""
        size, whole = len(point), np.concatenate([point, self._noise.mean(axis=1)])
        steps = np.concatenate([2.0**-17 * (1 + np.abs(point)), np.diff(self._noise)[:, 0] / 2])
        found = values(
            self.program, whole + np.vstack([0 * steps, np.diag(steps), -np.diag(steps)])
        )
        differences = (found[1 : len(steps) + 1] - found[len(steps) + 1 :]).T / 2
        return found[0], differences[:, :size] / steps[:size], differences[:, size:]

    def orbit_end(self, point: Array) -> Array:
        """Return where many steps of a map take a point."""
        run = np.concatenate([point, np.tile(self._noise.mean(axis=1), _ORBIT)])
        return np.asarray(Simulation(self.program, run[None], len(point), _ORBIT).states[0, -1])

    def equilibrium(self, guess: Array) -> Point | None:
        """Return what Newton's method finds, as simple fractions if it is close to some."""
        point, stays = guess, np.eye(len(guess)) * (not self.dynamics.continuous)
        for _ in range(_NEWTON_STEPS):
            motion, jacobian, _ = self.at(point)
            residual = motion - stays @ point
            if not (np.isfinite(jacobian).all() and np.isfinite(residual).all()):
                return None
            if np.abs(residual).max() <= 1e-14 * (1 + np.abs(point).max()):
                return tuple(_simple(x, 1e-10 * (1 + abs(x)), 10_000) for x in point)
            point = point - np.linalg.lstsq(jacobian - stays, residual)[0]
        return None

    def quadratics(self, centre: Point, scales: Array) -> Iterator[Quadratic]:
        """Yield forms that the linearisation does not increase. `scales` are the axes' lengths."""
        _, a, b = self.at(np.array(centre, float))
        if not (np.isfinite(a).all() and np.isfinite(b).all()):
            return
        seen = set()
        for found in _matrices(a, b, scales, self.dynamics.continuous):
            size = np.abs(np.diag(found)).max()
            if np.isfinite(found).all() and size > 0:
                found = (found + found.T) / (2 * size)
                least = np.linalg.eigvalsh(found)[0]
                # What a rotation keeps must be met exactly. Otherwise a few digits do.
                if least > 1e-12 and _marginal(a, self.dynamics.continuous):
                    matrix = tuple(tuple(_simple(x, 1e-9, 30_000) for x in row) for row in found)
                elif least > 1e-12:
                    matrix = tuple(tuple(short(row, 1e-5 * least)) for row in found)
                else:
                    continue
                if matrix not in seen:
                    seen.add(matrix)
                    yield Quadratic(centre, matrix)


def _simple(value: float, tolerance: float, denominator: int) -> Rational:
    fraction = Fraction(value).limit_denominator(denominator)
    return (
        Rational(fraction)
        if abs(fraction - value) <= tolerance
        else short([value], tolerance / 1e3)[0]
    )


def _growth(a: Array, continuous: bool) -> float:
    """Return the largest exponent of growth, in units of the fastest motion for a flow."""
    eigenvalues = np.linalg.eigvals(a)
    if continuous:
        return float(eigenvalues.real.max() / max(np.abs(eigenvalues).max(), 1e-300))
    return float(np.abs(eigenvalues).max() - 1)


def _marginal(a: Array, continuous: bool) -> bool:
    return abs(_growth(a, continuous)) <= _MARGINAL


def _matrices(a: Array, b: Array, scales: Array, continuous: bool) -> list[Array]:
    identity, found = np.eye(len(a)), []
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        if _growth(a, continuous) < -_MARGINAL:
            step, noise = a, b
            if continuous:
                # The Cayley transform has the same quadratic Lyapunov functions.
                speed = np.exp(np.log(np.abs(np.linalg.eigvals(a))).mean())
                inverse = np.linalg.inv(speed * identity - a)
                step, noise = (speed * identity + a) @ inverse, inverse @ b
            radius = np.abs(np.linalg.eigvals(step)).max()
            for weights in (np.diag(scales**-2.0), identity):
                found.append(
                    _series(step.T, inverse.T @ weights @ inverse if continuous else weights)
                )
            # The ellipsoids that noise fills (Boyd et al., Linear Matrix Inequalities, 1994).
            pushes = noise @ noise.T
            spread = np.diag(scales**2)
            for share in (1e-3, 1) if pushes.any() else (1,):
                filled = pushes + spread * share * (np.trace(pushes) or 1) / np.trace(spread)
                found.append(np.linalg.inv(_series(step / max(radius, 0.01) ** 0.5, filled)))
        else:
            found.append(identity)
        # In the coordinates of its eigenvectors, the linearisation turns and shrinks.
        vectors = np.linalg.eig(a)[1]
        found.append(np.linalg.inv((vectors @ vectors.conj().T).real))
    return found


def _series(a: Array, q: Array) -> Array:
    """Return Σ aᵏ·q·aᵀᵏ, which solves the Lyapunov equation, by doubling."""
    for _ in range(_DOUBLINGS):
        q, a = q + a @ q @ a.T, a @ a
    return q
