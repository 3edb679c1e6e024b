"""Families on the real line, each a shifted and scaled standard law."""

import math
from abc import abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from jaxdens.boundary.random import Random
from jaxdens.densities.family import Family, Kind
from jaxdens.densities.univariate import Univariate
from jaxdens.engine.arrays import Array, namespace
from jaxdens.engine.special import (
    LOG_ROOT_TWO_PI,
    expm1_ratio,
    log1mexp,
    log1p_ratio,
    log_beta_tail,
    log_exponential_tail,
    log_gamma_difference,
    piecewise,
    special,
    stirling_error,
)

_LOG_2 = math.log(2)


class LocationScale(Family):
    """The law of ``loc + scale * Z``. A subclass writes that of ``Z``."""

    _kinds = {"loc": Kind.LOCATION, "scale": Kind.SCALE}
    loc: Array
    scale: Array

    def __init__(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0) -> None:
        self._store(loc, scale)

    @abstractmethod
    def _log_standard(self, z: Array) -> Array: ...

    @abstractmethod
    def _standard_tail(self, z: Array, upper: bool) -> Array: ...

    @abstractmethod
    def _standard_quantile(self, q: Array) -> Array: ...

    @abstractmethod
    def _standard_moments(self) -> tuple[Array, Array]: ...

    def _standard_draw(self, size: tuple[int, ...], random: Random) -> Array:
        uniforms = random.random(size)
        return self._standard_quantile(uniforms.clip(np.finfo(uniforms.dtype).eps / 4))

    def _log_density(self, x: Array) -> Array:
        return self._log_standard((x - self.loc) * (1 / self.scale)) - namespace(x).log(self.scale)

    def _log_tail(self, x: Array, upper: bool) -> Array:
        return self._standard_tail((x - self.loc) / self.scale, upper)

    def _quantile(self, q: Array) -> Array:
        return self.loc + self.scale * self._standard_quantile(q)

    def _draw(self, size: tuple[int, ...], random: Random) -> Array:
        return self.loc + self.scale * self._standard_draw(size, random)

    def _moments(self) -> tuple[Array, Array]:
        mean, variance = self._standard_moments()
        return self.loc + self.scale * mean, self.scale**2 * variance


class Normal(LocationScale):
    """``exp(-z^2 / 2) / (scale sqrt(2 pi))``, with ``z = (x - loc) / scale``.

    Examples
    --------
    >>> Normal(10, 2).cdf([10, 12]).round(4)
    array([0.5   , 0.8413])
    """

    def _log_standard(self, z: Array) -> Array:
        return -0.5 * z * z - LOG_ROOT_TWO_PI

    def _standard_tail(self, z: Array, upper: bool) -> Array:
        return special(z).log_ndtr(-z if upper else z)

    def _mass(self, x: Array, upper: bool) -> Array:
        if namespace(x) is not np:
            return super()._mass(x, upper)
        return special().ndtr((x - self.loc) / (-self.scale if upper else self.scale))

    def _standard_quantile(self, q: Array) -> Array:
        return special(q).ndtri(q)

    def _standard_draw(self, size: tuple[int, ...], random: Random) -> Array:
        return random.standard_normal(size)

    def _standard_moments(self) -> tuple[Array, Array]:
        return 0, 1


class Laplace(LocationScale):
    """``exp(-|z|) / (2 scale)``, with ``z = (x - loc) / scale``."""

    def _log_standard(self, z: Array) -> Array:
        return -abs(z) - _LOG_2

    def _standard_tail(self, z: Array, upper: bool) -> Array:
        z = -z if upper else z
        return piecewise(z < 0, z, lambda z: z - _LOG_2, lambda z: log1mexp(-z - _LOG_2), 0)

    def _standard_quantile(self, q: Array) -> Array:
        xp = namespace(q)
        return xp.where(q < 0.5, xp.log(2 * q), -xp.log(2 - 2 * q))

    def _standard_moments(self) -> tuple[Array, Array]:
        return 0, 2


class Logistic(LocationScale):
    """The law whose cdf is ``1 / (1 + exp(-z))``, with ``z = (x - loc) / scale``."""

    def _log_standard(self, z: Array) -> Array:
        xp, size = namespace(z), abs(z)
        return -size - 2 * xp.log1p(xp.exp(-size))

    def _standard_tail(self, z: Array, upper: bool) -> Array:
        return -namespace(z).logaddexp(0, z if upper else -z)

    def _standard_quantile(self, q: Array) -> Array:
        return special(q).logit(q)

    def _standard_moments(self) -> tuple[Array, Array]:
        return 0, math.pi**2 / 3


class Cauchy(LocationScale):
    """``1 / (pi scale (1 + z^2))``, with ``z = (x - loc) / scale``. Its moments are NaN."""

    def _log_standard(self, z: Array) -> Array:
        return -_log1p_square(z) - math.log(math.pi)

    def _standard_tail(self, z: Array, upper: bool) -> Array:
        xp = namespace(z)
        return xp.log(xp.arctan2(1, z if upper else -z) / math.pi)

    def _standard_quantile(self, q: Array) -> Array:
        xp = namespace(q)
        side = xp.where(q < 0.5, q, 1 - q)
        return xp.sin(math.pi * (q - 0.5)) / xp.sin(math.pi * side)

    def _standard_moments(self) -> tuple[Array, Array]:
        return np.nan, np.nan


class StudentT(LocationScale):
    """Proportional to ``(1 + z^2 / df)^(-(df + 1) / 2)``, with ``z = (x - loc) / scale``."""

    _kinds = {"df": Kind.SHAPE, **LocationScale._kinds}
    df: Array

    def __init__(self, df: ArrayLike, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0) -> None:
        self._store(df, loc, scale)

    def _log_peak(self) -> Array:
        half = self.df / 2
        errors = stirling_error(half + 0.5) - stirling_error(half)
        return half * namespace(half).log1p(0.5 / half) - 0.5 + errors - LOG_ROOT_TWO_PI

    def _log_standard(self, z: Array) -> Array:
        return self._log_peak() - (self.df + 1) / 2 * _log1p_square(z * self.df**-0.5)

    def _standard_tail(self, z: Array, upper: bool) -> Array:
        xp, df, z = namespace(z), self.df, -z if upper else z
        if xp is np:
            return np.log(special().stdtr(df, z))

        def central(z: Array) -> Array:  # The beta form has no derivative at zero.
            return xp.log(0.5 + xp.exp(self._log_peak()) * (z - (1 + 1 / df) / 6 * z**3))

        def outer(z: Array) -> Array:
            tail = log_beta_tail(df / 2, 0.5, df / (df + z * z), z * z / (df + z * z)) - _LOG_2
            return xp.where(z < 0, tail, log1mexp(tail))

        edge = np.finfo(z.dtype).eps ** 0.25
        return piecewise(abs(z) < edge, z, central, outer, edge)

    def _standard_quantile(self, q: Array) -> Array:
        if namespace(q) is np:
            return special().stdtrit(self.df, q)
        return Univariate._quantile(StudentT(self.df)._beside(q)[0], q)

    def _standard_draw(self, size: tuple[int, ...], random: Random) -> Array:
        half = self.df / 2
        return random.standard_normal(size) * (half / random.standard_gamma(half, size)) ** 0.5

    def _standard_moments(self) -> tuple[Array, Array]:
        xp, df = namespace(self.df), self.df
        mean = xp.where(df > 1, 0, np.nan)
        return mean, mean + xp.where(df > 2, df / (df - 2), np.inf)


class GEV(LocationScale):
    """The extreme value law with cdf ``exp(-(1 + shape z)^(-1 / shape))``.

    Here ``z = (x - loc) / scale``. A positive shape has a heavy upper tail, and zero is Gumbel's
    law. SciPy's ``c`` is ``-shape``.
    """

    _kinds = {"shape": Kind.REAL, **LocationScale._kinds}
    shape: Array

    def __init__(self, shape: ArrayLike, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0) -> None:
        self._store(shape, loc, scale)

    def _ends(self) -> tuple[Array, Array]:
        xp = namespace(self.shape)
        end = self.loc - self.scale / xp.where(self.shape == 0, 1, self.shape)
        return xp.where(self.shape > 0, end, -np.inf), xp.where(self.shape < 0, end, np.inf)

    def _gumbel(self, z: Array) -> tuple[Array, Array]:
        """Whether ``z`` is outside the support, and else the Gumbel variate with its cdf."""
        outside = self.shape * z <= -1
        z = namespace(z).where(outside, 0, z)
        return outside, z * log1p_ratio(self.shape * z)

    def _log_standard(self, z: Array) -> Array:
        xp, (outside, y) = namespace(z), self._gumbel(z)
        return xp.where(outside, -np.inf, -(1 + self.shape) * y - xp.exp(-y))

    def _standard_tail(self, z: Array, upper: bool) -> Array:
        xp, (outside, y) = namespace(z), self._gumbel(z)
        tail = log_exponential_tail(-y, not upper)
        return xp.where(outside, xp.where((z > 0) == upper, -np.inf, 0), tail)

    def _standard_quantile(self, q: Array) -> Array:
        xp = namespace(q)
        y = -xp.log(-xp.log(q))
        return y * expm1_ratio(self.shape * y)

    def _standard_moments(self) -> tuple[Array, Array]:
        xp, shape = namespace(self.shape), self.shape
        first, second = (log_gamma_difference(shape, order) for order in (1, 2))
        variance = xp.exp(2 * first * shape) * second * expm1_ratio(second * shape**2)
        mean = first * expm1_ratio(first * shape)
        return xp.where(shape < 1, mean, np.inf), xp.where(shape < 0.5, variance, np.inf)


def _log1p_square(z: Array) -> Array:
    """``log(1 + z^2)``, whose square may overflow."""
    xp, large = namespace(z), float(np.finfo(z.dtype).max) ** 0.25
    if xp is np and (abs(z) < large).all():
        return np.log1p(z * z)
    far = abs(z) > large
    return xp.log1p(xp.where(far, abs(z), z * z)) * xp.where(far, 2, 1)
