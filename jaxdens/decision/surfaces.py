"""The surface between two normal classes."""

from typing import Any

import numpy as np

from jaxdens.boundary.arrays import describe
from jaxdens.boundary.pytree import Pytree
from jaxdens.decision.normals import Normals
from jaxdens.engine.arrays import Array, is_traced, matmul, namespace
from jaxdens.engine.quadratic_forms import QuadraticForm

_CLOSE = 1e-9  # Relative differences that are put down to rounding.


class Boundary(Pytree):
    """The points where ``x @ quadratic @ x + linear @ x + constant`` is zero.

    That is positive where the first class is preferred to the second.

    Attributes
    ----------
    quadratic : (d, d) array
    linear : (d,) array
    constant : float
    normal, point : (d,) arrays, or None unless it is a hyperplane
        ``linear``, and where the hyperplane meets the line through the two means.
    """

    _leaves = "quadratic", "linear", "constant", "normal", "point", "_form"
    quadratic: Array
    linear: Array
    constant: Array
    normal: Array
    point: Array
    _form: QuadraticForm  # The same function, in coordinates where it has no cross terms.

    def __init__(
        self, normals: Normals, first: int, second: int, log_odds: Array, give: Any
    ) -> None:
        means, inverses = normals.means, [normals.root(k)[1] for k in (first, second)]
        xp, (a, b, c, _) = namespace(*normals, log_odds), normals.log_ratio(first, second)
        ours, theirs = (matmul(inverse.T, inverse) for inverse in inverses)
        quadratic, gap = (theirs - ours) / 2, means[first] - means[second]
        # About the first mean, the function is `c + log_odds + slope @ y + y @ quadratic @ y`.
        slope, height, origin = matmul(theirs, gap), c + log_odds, means[first]
        linear = slope - 2 * matmul(quadratic, origin)
        constant = height - matmul(slope, origin) + matmul(origin, matmul(quadratic, origin))
        flat = len(normals.roots) == 1 or (xp is np and (abs(a) < _CLOSE).all())
        self._set(quadratic=give(quadratic), linear=give(linear), constant=give(constant))
        self._set(_form=QuadraticForm(a, b, height), normal=self.linear if flat else None)
        self._set(point=give(origin - gap * height / matmul(slope, gap)) if flat else None)

    @property
    def kind(self) -> str:
        """``"hyperplane"``, ``"quadric"``, or ``"empty"`` if one class is preferred everywhere.

        In two dimensions a quadric is a ``"circle"``, ``"ellipse"``, ``"parabola"``,
        ``"hyperbola"`` or ``"pair of lines"``, and in one it is a ``"pair of points"``.
        """
        if is_traced(*self._form):
            raise TypeError(
                "a boundary's kind is hidden by a trace; return the boundary and ask then"
            )
        a, b, c = map(np.asarray, self._form[:3])
        close = max(_CLOSE, 64 * float(np.finfo(a.dtype).eps))
        curved = abs(a) > close
        tilted = (abs(b[~curved]) > close * (1 + abs(b).max())).any()
        if not np.isfinite(c) or not (curved.any() or tilted):
            return "empty"
        if not curved.any():
            return "hyperplane"
        shifts, signs = b[curved] ** 2 / (4 * a[curved]), set(np.sign(a[curved]))
        level = c - shifts.sum()
        level = 0 if abs(level) < close * (abs(c) + abs(shifts).sum() + 1) else np.sign(level)
        if not tilted and len(signs) == 1 and -level not in signs:
            return "empty"
        if len(a) != 2:
            return "quadric" if len(a) > 2 else "pair of points"
        if tilted:
            return "parabola"
        if not curved.all() or not level:
            return "pair of lines"
        (p, q), (_, r) = np.asarray(self.quadratic)
        is_round = abs(p - r) + abs(q) < max(close, 64 * np.finfo(p.dtype).eps) * abs(p)
        return "hyperbola" if len(signs) == 2 else "circle" if is_round else "ellipse"

    def __repr__(self) -> str:
        parts = (f"{name}={describe(getattr(self, name))}" for name in self._leaves[:3])
        return f"Boundary({', '.join(parts)})"
