"""A mean and a covariance that take in more rows without the old ones."""

from typing import Any, Self

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxdens.boundary.arrays import describe, fresh, is_jax, on_host, subtract, to_caller, to_jax
from jaxdens.boundary.checks import check_size
from jaxdens.boundary.layout import Layout
from jaxdens.boundary.pytree import Pytree
from jaxdens.boundary.samples import Sample, read_more, read_sample
from jaxdens.densities import moments
from jaxdens.densities.location_scale import Normal
from jaxdens.densities.multivariate import MultivariateNormal
from jaxdens.engine.arrays import Array, constant, namespace
from jaxdens.engine.entry import entry


class Moments(Pytree):
    """The count, mean and covariance of all the rows seen so far.

    Parameters
    ----------
    data : (n,) or (n, d) array
    counts : (n,) array, optional
        How often each row occurred.
    ddof : int
        The covariance is divided by ``count - ddof``. Zero gives the maximum likelihood estimate.

    Examples
    --------
    >>> Moments([1.0, 2.0]).update([6.0])
    Moments(count=3, mean=3, covariance=[[4.66667]])
    """

    _leaves = ("_count", "_origin", "_offset", "_spread")
    _static = ("_layout", "_dtype", "ddof")
    _count: Array
    _origin: Array  # An early row. The mean is kept as an offset from it, with more digits.
    _offset: Array
    _spread: Array  # The covariance with divisor `count`.
    _layout: Layout
    _dtype: np.dtype[Any]
    ddof: int

    @entry
    def __init__(self, data: ArrayLike, *, counts: ArrayLike | None = None, ddof: int = 0) -> None:
        sample = read_sample(data, None, counts, light=True)
        xp, points = namespace(sample.points, sample.shares), sample.points
        origin = constant(xp.asarray(points)[sample.shares.argmax()])
        origin = origin if xp is not np else origin.astype(np.float64)
        count, offset, spread = _summarise(sample, origin)
        self._set_leaves(count, origin, offset, spread, like=data)
        self._set(_layout=sample.layout, _dtype=points.dtype, ddof=check_size(ddof, "ddof"))

    @entry
    def update(self, data: ArrayLike, *, counts: ArrayLike | None = None) -> Self:
        """The moments of the old rows and these together. A single row may come alone."""
        sample = read_more(self._layout, data, None, counts, light=True)
        if sample is None:
            return self
        before, origin, offset, spread = fresh(jax.tree.map(on_host, self._flatten()[0]))
        added, new_offset, new_spread = _summarise(sample, origin)
        count, shift = before + added, new_offset - offset
        old, new = before / count, added / count
        spread = old * spread + new * new_spread + old * new * shift * shift[:, None]
        leaves = count, origin, offset + new * shift, spread
        return self._unflatten(self._flatten()[1], to_jax(leaves) if is_jax(self) else leaves)

    @property
    def count(self) -> Array:
        """The number of rows."""
        return self._count if is_jax(self) else int(self._count)

    @property
    def mean(self) -> Array:
        """The mean, with shape ``(d,)``, or a number for data of shape ``(n,)``."""
        return to_caller(self._layout.write(self._origin + self._offset), self._dtype, is_jax(self))

    @property
    @entry
    def covariance(self) -> Array:
        """The ``(d, d)`` covariance matrix, which is NaN until ``count`` exceeds ``ddof``."""
        count = self._count[..., None, None]
        divisor = namespace(count).where(count > self.ddof, count - self.ddof, np.nan)
        return to_caller(self._spread * (count / divisor), self._dtype, is_jax(self))

    def normal(self) -> Normal | MultivariateNormal:
        """The normal density with these moments: a `Normal` for data of shape ``(n,)``."""
        if self._layout.flat:
            return Normal(self.mean, self.covariance[0, 0] ** 0.5)
        density = MultivariateNormal(self.mean, self.covariance)
        density._set(_layout=self._layout)
        return density

    def __repr__(self) -> str:
        if not hasattr(self._count, "shape"):  # JAX prints trees whose leaves are placeholders.
            return "Moments()"
        parts = (
            f"{name}={describe(getattr(self, name))}" for name in ("count", "mean", "covariance")
        )
        return f"Moments({', '.join(parts)})"


def _summarise(sample: Sample, origin: Array) -> tuple[Array, Array, Array]:
    """The count, the mean less the origin, and the covariance with that count as divisor."""
    columns = subtract(sample.points, origin).T
    mean, units, matrix = moments.summary(columns, sample.shares)
    count = namespace(matrix).asarray(sample.size, matrix.dtype).round()
    return count, mean, matrix * units * units[:, None]
