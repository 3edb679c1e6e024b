"""The sets that parameters lie in, each the image of unconstrained coordinates.

`constrain` and `log_volume`, the log of its Jacobian, take any leading axes, in NumPy or JAX.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxdens.boundary.arrays import as_floats
from jaxdens.engine.arrays import Array, is_traced, matmul, namespace
from jaxdens.engine.special import special

Shape = tuple[int, ...]


class Interval(NamedTuple):
    """Each element between two bounds, of which ``None`` is open."""

    low: Array = None
    high: Array = None

    @property
    def bounded(self) -> bool:
        return self.low is not None or self.high is not None

    def size(self, shape: Shape) -> int:
        return math.prod(shape)

    def constrain(self, u: Array, shape: Shape) -> Array:
        return self.place(u.reshape(u.shape[:-1] + shape))

    def unconstrain(self, value: Array) -> Array:
        return self.locate(value).ravel()

    def log_volume(self, u: Array, shape: Shape) -> Array:
        return self.log_slope(u.reshape(u.shape[:-1] + shape)).reshape(u.shape).sum(axis=-1)

    def place(self, u: Array) -> Array:
        """The value at each coordinate."""
        (low, high), xp = self, namespace(u, *self)
        if high is None:
            return u if low is None else low + xp.exp(u)
        if low is None:
            return high - xp.exp(-u)
        # Measuring from the nearer bound reaches each of them exactly.
        inside = (high - low) * special(u).expit(xp.where(u > 0, -u, u))
        return xp.where(u > 0, high - inside, low + inside)

    def locate(self, value: Array) -> Array:
        """The inverse of `place`."""
        if not self.bounded:
            return value
        xp = namespace(value, *self)
        above = 0 if self.low is None else xp.log(value - self.low)
        return above - (0 if self.high is None else xp.log(self.high - value))

    def log_slope(self, u: Array) -> Array:
        """The log of the derivative of `place`."""
        (low, high), xp = self, namespace(u, *self)
        if low is None or high is None:
            return xp.zeros_like(u) if not self.bounded else u if high is None else -u
        return xp.log(high - low) + u - 2 * xp.logaddexp(0, u)

    def has_end(self, direction: Array) -> Array:
        """Whether each coordinate approaches a bound as it runs off in this direction."""
        return jnp.where(direction < 0, self.low is not None, self.high is not None)

    def meet(self, other: "Interval") -> "Interval":
        def tighter(a: Array, b: Array, name: str) -> Array:
            return b if a is None else a if b is None else getattr(namespace(a, b), name)(a, b)

        return Interval(
            tighter(self.low, other.low, "maximum"), tighter(self.high, other.high, "minimum")
        )


class WideInterval(Interval):
    """An interval whose bounds may lie far to either side of zero.

    A value measured from such a bound would lose its digits, so there ``u = 0`` stands for zero.
    """

    @property
    def wide(self) -> Array:
        return (self.low is None or self.low < -4) & (self.high is None or self.high > 4)

    def place(self, u: Array) -> Array:
        (below, above), xp = self._inverse_reaches(), namespace(u, *self)
        inner = self.wide & (abs(u) < 1)
        growth = xp.expm1(xp.where(inner, u, 0))
        outer = super().place(u + self._shift())
        return xp.where(inner, growth / (below + above * (1 + growth)), outer)

    def locate(self, value: Array) -> Array:
        (below, above), xp = self._inverse_reaches(), namespace(value, *self)
        near = xp.where(self.wide, value, 0)
        central = xp.log1p(near * below) - xp.log1p(-near * above)
        return xp.where(self.wide, central, super().locate(value))

    def log_slope(self, u: Array) -> Array:
        return super().log_slope(u + self._shift())

    def _inverse_reaches(self) -> list[Array]:
        """``1 / |bound|`` for each side, or one where the interval is not wide."""
        xp = namespace(*self)
        return [0 if end is None else 1 / xp.where(self.wide, abs(end), 1) for end in self]

    def _shift(self) -> Array:
        """The coordinate that a plain interval would give to zero."""
        ends = zip(self, self._inverse_reaches(), (-1, 1), strict=True)
        return sum(sign * namespace(end).log(r) for end, r, sign in ends if end is not None)


class Simplex(NamedTuple):
    """Positive numbers that sum to one along the last axis."""

    @property
    def bounded(self) -> bool:
        return True

    def size(self, shape: Shape) -> int:
        return math.prod(shape[:-1]) * (shape[-1] - 1)

    def constrain(self, u: Array, shape: Shape) -> Array:
        xp, logits = namespace(u), u.reshape(*u.shape[:-1], *shape[:-1], shape[-1] - 1)
        last = xp.zeros((*logits.shape[:-1], 1), u.dtype)
        return special(u).softmax(xp.concatenate([logits, last], axis=-1), axis=-1)

    def log_volume(self, u: Array, shape: Shape) -> Array:
        return namespace(u).log(self.constrain(u, shape)).reshape(*u.shape[:-1], -1).sum(axis=-1)

    def unconstrain(self, value: Array) -> Array:
        return jnp.log(value[..., :-1] / value[..., -1:]).ravel()

    def has_end(self, direction: Array) -> Array:
        return jnp.ones(direction.shape, bool)


class Covariance(NamedTuple):
    """Positive definite matrices on the last two axes.

    The coordinates are those of the Cholesky factor, with each row divided by its diagonal entry
    and that entry in logs. So only the logs depend on units.
    """

    @property
    def bounded(self) -> bool:
        return True

    def size(self, shape: Shape) -> int:
        return math.prod(shape[:-1]) * (shape[-1] + 1) // 2

    def constrain(self, u: Array, shape: Shape) -> Array:
        xp, square = namespace(u), self._square(u, shape)
        widths = xp.exp(xp.diagonal(square, axis1=-2, axis2=-1))[..., None]
        root = widths * xp.where(np.eye(shape[-1], dtype=bool), 1, xp.tril(square))
        return matmul(root, root.mT)

    def log_volume(self, u: Array, shape: Shape) -> Array:
        logs = namespace(u).diagonal(self._square(u, shape), axis1=-2, axis2=-1)
        return ((shape[-1] + 1) * logs + math.log(2)).reshape(*u.shape[:-1], -1).sum(axis=-1)

    def _square(self, u: Array, shape: Shape) -> Array:
        """The coordinates, each at its place in the lower triangle."""
        places = np.zeros(shape[-2:], int)
        places[np.tril_indices(shape[-1])] = range(self.size(shape[-2:]))
        return u.reshape(*u.shape[:-1], *shape[:-2], self.size(shape[-2:]))[..., places]

    def unconstrain(self, value: Array) -> Array:
        root, dim = jnp.linalg.cholesky(value), value.shape[-1]
        widths = jnp.diagonal(root, axis1=-2, axis2=-1)[..., None]
        square = jnp.where(np.eye(dim, dtype=bool), jnp.log(widths), root / widths)
        return square[..., *np.tril_indices(dim)].ravel()

    def has_end(self, direction: Array) -> Array:
        return jnp.zeros(direction.shape, bool)


Space = Interval | Simplex | Covariance
_NAMED: dict[str, Space] = {
    "positive": Interval(np.float64(0)),
    "simplex": Simplex(),
    "covariance": Covariance(),
}


def read_interval(pair: Any, name: str) -> Interval:
    """``(low, high)``, where ``None`` or an infinity leaves a side open."""
    if not (isinstance(pair, tuple | list) or np.ndim(pair)) or len(pair) != 2:
        raise TypeError(f"{name} must be (low, high), with None for an open side, not {pair!r}")

    def read(end: Any, far: float) -> Array:
        end = as_floats(far if end is None else end, name)
        if is_traced(end) or np.isfinite(end).all():
            return end
        if (end == far).all():
            return None
        raise ValueError(f"each end of {name} must be open or finite throughout, not {pair!r}")

    interval = Interval(read(pair[0], -np.inf), read(pair[1], np.inf))
    return check_interval(interval, f"{name} must have low < high, but is {pair!r}")


def check_interval(interval: Interval, message: str) -> Interval:
    low, high = interval
    if not (low is None or high is None or is_traced(low, high) or np.all(low < high)):
        raise ValueError(message)
    return interval


def read_constraint(constraint: Any, name: str, shape: Shape) -> Space:
    name = f"constraints[{name!r}]"
    if not isinstance(constraint, str):
        return read_interval(constraint, name)
    if constraint not in _NAMED:
        choices = ", ".join(map(repr, _NAMED))
        raise ValueError(f"{name} must be (low, high) or one of {choices}, not {constraint!r}")
    square = len(shape) >= 2 and shape[-1] == shape[-2]
    if not {"simplex": bool(shape), "covariance": square}.get(constraint, True):
        raise ValueError(f"{name} is {constraint!r}, which a parameter of shape {shape} cannot be")
    return _NAMED[constraint]


def logs_of(space: Space, shape: Shape) -> Array:
    """Which coordinates are logs. Those of a strong correlation are large, but plain numbers."""
    if isinstance(space, Covariance):
        return np.resize(np.equal(*np.tril_indices(shape[-1])), space.size(shape))
    return np.full(space.size(shape), space.bounded)


def keep_digits(space: Space, natural: Space) -> Space:
    """A standardised set, with coordinates that resolve values near zero if its own might not."""
    if not (isinstance(space, Interval) and space.bounded):
        return space
    wide = WideInterval(*space)
    if is_traced(*space):  # Standardising hides the bounds, though most are a plain zero.
        return wide if is_traced(*natural) or any(map(np.any, natural)) else space
    return wide if np.any(wide.wide) else space


def contains(space: Space, value: Array) -> bool:
    """Whether a known value lies in the set, its bounds included."""
    if isinstance(space, Interval):
        low, high = (
            far if end is None else end for end, far in zip(space, (-np.inf, np.inf), strict=True)
        )
        return is_traced(low, high) or bool(np.all((low <= value) & (value <= high)))
    if isinstance(space, Simplex):
        return bool((value >= 0).all() and np.allclose(value.sum(axis=-1), 1, atol=1e-3))
    diagonal = np.diagonal(value, axis1=-2, axis2=-1)
    if not (diagonal > 0).all():
        return False
    scaled = value / (diagonal[..., None] * diagonal[..., None, :]) ** 0.5
    return np.allclose(scaled, scaled.mT, atol=1e-5) and bool(
        (np.linalg.eigvalsh(scaled) > 0).all()
    )
