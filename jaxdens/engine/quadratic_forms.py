"""The law of ``sum_i (a_i Z_i^2 + b_i Z_i) + c``, for independent standard normal ``Z_i``."""

from typing import NamedTuple

import jax
import numpy as np

from jaxdens.engine.arrays import Array, constant, matmul, namespace
from jaxdens.engine.search import solve_increasing

_STEP = 1 / 32
_BEND = 0.4  # The tangent of the contour's angle from the vertical. It must be under one.


class QuadraticForm(NamedTuple):
    a: Array
    b: Array
    c: Array
    cross: Array = None  # Zeros, with the derivatives of the terms in ``Z_i Z_j``.

    def moved(self, sign: int, shift: Array) -> "QuadraticForm":
        """``sign * Q + shift``."""
        xp = namespace(*self, shift)
        form = jax.tree.map(lambda part: xp.asarray(sign * part), self)
        return form._replace(c=form.c + shift)

    def cumulant(self, s: Array) -> Array:
        """``log E exp(s Q)``, for real or complex ``s`` of any shape."""
        (a, b, c, cross), column = self, s[..., None]
        rest = 1 - 2 * a * column
        pulls = b * column / rest
        value = c * s + (b * column * pulls - namespace(rest).log(rest)).sum(axis=-1) / 2
        return value if cross is None else value + s * (matmul(pulls, cross) * pulls).sum(axis=-1)

    def slope(self, s: Array) -> Array:
        """The derivative of `cumulant`."""
        a, b, c, _ = self
        rest = 1 - 2 * a * s
        return c + (a / rest + b * b * s * (1 - a * s) / rest**2).sum()

    def tails(self) -> tuple[Array, Array]:
        """``P(Q < 0)`` and ``P(Q >= 0)``, each to nearly full relative accuracy."""
        below, above = self.moved(-1, 0)._above(), self._above()
        xp = namespace(below, above)
        low = xp.where(below + above > 0, below <= above, self.c >= 0)
        return xp.where(low, below, 1 - above), xp.where(low, 1 - below, above)

    def _above(self) -> Array:
        """The inverse transform of ``exp(cumulant(s)) / s``, along a hyperbola through its saddle.

        There the integrand has no cancellation. All its singularities are real, so the contour can
        lean to whichever side makes it die away, however few terms the form has.
        """
        xp, fixed = namespace(*self), jax.tree.map(constant, self._replace(cross=None))
        (a, b, c, _), info = fixed, np.finfo(self.a.dtype)
        size = abs(c) + (abs(a) + abs(b)).sum()
        size = xp.where(size == 0, 1, size)

        def place(y: Array) -> Array:
            return 1 / (2 * a.max().clip(0) + size * xp.exp(-y))

        def excess(y: Array) -> Array:
            return xp.arcsinh(fixed.slope(place(y)) * place(y) - 1)

        y = solve_increasing(excess, size, limit=-np.log(info.eps))
        found = xp.isfinite(y)
        saddle = place(xp.where(found, y, 0))
        rest = 1 - 2 * a * saddle
        width = (saddle**-2 + (2 * a * a / rest**2 + b * b / rest**3).sum()) ** -0.5
        u = np.arange(0, -2.2 * np.log(info.eps), _STEP, dtype=info.dtype)
        lean = np.array([[-_BEND], [_BEND]], info.dtype)
        s = saddle + width * (1j * np.sinh(u) + lean * (np.cosh(u) - 1))
        logs = self.cumulant(s) - fixed.cumulant(saddle) - xp.log(s / saddle)
        logs = logs + np.log(np.cosh(u) - 1j * lean * np.sinh(u))
        # Once it has died away, the contour may as well turn upright, where it stays small.
        alive = xp.cumsum(logs.real < np.log(info.eps) - 6, axis=1) == 0
        best = xp.where(alive, xp.nan_to_num(logs.real, nan=np.inf), -np.inf).clip(-50, 50)
        best = xp.exp(best).sum(axis=1).argmin()
        terms = xp.exp(xp.where(alive, logs, -np.inf)[best]).real
        total = (terms.sum() - terms[0] / 2) * _STEP * width / (np.pi * saddle)
        return xp.where(found, total * xp.exp(fixed.cumulant(saddle)), 0 * size)
