"""Continuous families on the positive numbers or on an interval."""

import numpy as np
from numpy.typing import ArrayLike

from jaxdens.boundary.arrays import on_host
from jaxdens.boundary.checks import require
from jaxdens.boundary.random import Random
from jaxdens.densities.family import Family, Kind
from jaxdens.densities.location_scale import Normal
from jaxdens.engine.arrays import Array, is_traced, namespace, standard_promotion
from jaxdens.engine.special import (
    log1mexp,
    log_beta_density,
    log_beta_tail,
    log_exponential_tail,
    log_gamma_density,
    log_gamma_difference,
    log_gamma_tail,
    special,
)


class Exponential(Family):
    """``rate exp(-rate x)`` for ``x >= 0``."""

    _kinds, _range = {"rate": Kind.RATE}, (0, None)
    rate: Array

    def __init__(self, rate: ArrayLike = 1.0) -> None:
        self._store(rate)

    def _log_density(self, x: Array) -> Array:
        return namespace(x).log(self.rate) - self.rate * x

    def _log_tail(self, x: Array, upper: bool) -> Array:
        return -self.rate * x if upper else log1mexp(-self.rate * x)

    def _quantile(self, q: Array) -> Array:
        return -namespace(q).log1p(-q) / self.rate

    def _draw(self, size: tuple[int, ...], random: Random) -> Array:
        return random.standard_exponential(size) / self.rate

    def _moments(self) -> tuple[Array, Array]:
        return 1 / self.rate, self.rate**-2


class Gamma(Family):
    """``rate^shape x^(shape - 1) exp(-rate x) / Gamma(shape)``. SciPy's scale is ``1 / rate``."""

    _kinds, _range = {"shape": Kind.SHAPE, "rate": Kind.RATE}, (0, None)
    shape: Array
    rate: Array

    def __init__(self, shape: ArrayLike, rate: ArrayLike = 1.0) -> None:
        self._store(shape, rate)

    def _log_density(self, x: Array) -> Array:
        return log_gamma_density(self.shape, self.rate * x) + namespace(x).log(self.rate)

    def _log_tail(self, x: Array, upper: bool) -> Array:
        return log_gamma_tail(self.shape, self.rate * x, upper)

    def _quantile(self, q: Array) -> Array:
        known = namespace(q) is np
        return special().gammaincinv(self.shape, q) / self.rate if known else super()._quantile(q)

    def _draw(self, size: tuple[int, ...], random: Random) -> Array:
        return random.standard_gamma(self.shape, size) / self.rate

    def _moments(self) -> tuple[Array, Array]:
        return self.shape / self.rate, self.shape / self.rate**2


class Weibull(Family):
    """The law whose survival function is ``exp(-(x / scale)^shape)``."""

    _kinds, _range = {"shape": Kind.SHAPE, "scale": Kind.SCALE}, (0, None)
    shape: Array
    scale: Array

    def __init__(self, shape: ArrayLike, scale: ArrayLike = 1.0) -> None:
        self._store(shape, scale)

    def _log_density(self, x: Array) -> Array:
        xp = namespace(x)
        logs = xp.log(x) - xp.log(self.scale)
        rise = (self.shape - 1) * xp.where((x == 0) & (self.shape == 1), 0, logs)
        return xp.log(self.shape / self.scale) + rise - xp.exp(self.shape * logs)

    def _log_tail(self, x: Array, upper: bool) -> Array:
        return log_exponential_tail(self.shape * namespace(x).log(x / self.scale), upper)

    def _quantile(self, q: Array) -> Array:
        return self.scale * (-namespace(q).log1p(-q)) ** (1 / self.shape)

    def _draw(self, size: tuple[int, ...], random: Random) -> Array:
        return self.scale * random.standard_exponential(size) ** (1 / self.shape)

    def _moments(self) -> tuple[Array, Array]:
        xp, power = namespace(self.shape), -1 / self.shape
        mean = self.scale * xp.exp(special(power).gammaln(1 - power))
        return mean, mean**2 * xp.expm1(log_gamma_difference(power, 2) * power**2)


class LogNormal(Family):
    """The law of ``exp(Y)``, where ``Y`` is normal with mean ``mu`` and deviation ``sigma``."""

    _kinds, _range = {"mu": Kind.LOG_SCALE, "sigma": Kind.SHAPE}, (0, None)
    mu: Array
    sigma: Array

    def __init__(self, mu: ArrayLike = 0.0, sigma: ArrayLike = 1.0) -> None:
        self._store(mu, sigma)

    @property
    def _normal(self) -> Normal:
        return Normal._unflatten((), (self.mu, self.sigma))

    def _log_density(self, x: Array) -> Array:
        xp = namespace(x)
        logs = xp.log(xp.where(x == 0, 1, x))
        return xp.where(x == 0, -np.inf, self._normal._log_density(logs) - logs)

    def _log_tail(self, x: Array, upper: bool) -> Array:
        return self._normal._log_tail(namespace(x).log(x), upper)

    def _quantile(self, q: Array) -> Array:
        return namespace(q).exp(self._normal._quantile(q))

    def _draw(self, size: tuple[int, ...], random: Random) -> Array:
        return namespace(self.mu).exp(self._normal._draw(size, random))

    def _moments(self) -> tuple[Array, Array]:
        xp = namespace(self.mu)
        mean = xp.exp(self.mu + self.sigma**2 / 2)
        return mean, mean**2 * xp.expm1(self.sigma**2)


class Beta(Family):
    """``x^(a - 1) (1 - x)^(b - 1) / B(a, b)`` on the unit interval."""

    _kinds, _range = {"a": Kind.SHAPE, "b": Kind.SHAPE}, (0, 1)
    a: Array
    b: Array

    def __init__(self, a: ArrayLike, b: ArrayLike) -> None:
        self._store(a, b)

    def _log_density(self, x: Array) -> Array:
        return log_beta_density(self.a, self.b, x, 1 - x)

    def _log_tail(self, x: Array, upper: bool) -> Array:
        a, b = self.a, self.b
        return log_beta_tail(b, a, 1 - x, x) if upper else log_beta_tail(a, b, x, 1 - x)

    def _quantile(self, q: Array) -> Array:
        known = namespace(q) is np
        return special().betaincinv(self.a, self.b, q) if known else super()._quantile(q)

    def _draw(self, size: tuple[int, ...], random: Random) -> Array:
        return random.beta(self.a, self.b, size)

    def _moments(self) -> tuple[Array, Array]:
        total = self.a + self.b
        return self.a / total, self.a / total * self.b / total / (total + 1)


class Uniform(Family):
    """``1 / (high - low)`` from ``low`` to ``high``, both included."""

    _kinds = {"low": Kind.END, "high": Kind.END}
    low: Array
    high: Array

    @standard_promotion()
    def __init__(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> None:
        self._store(low, high)
        width = on_host(self.high) - on_host(self.low)
        width = require(width, width > 0, "high - low", "positive", "pass the two ends in order")
        if is_traced(width):  # A bad one has become NaN.
            self._set(high=self.high + 0 * width)

    @property
    def _support(self) -> tuple[Array, Array]:
        return self.low, self.high

    def _log_density(self, x: Array) -> Array:
        xp = namespace(x)
        return xp.where((x < self.low) | (x > self.high), -np.inf, -xp.log(self.high - self.low))

    def _log_tail(self, x: Array, upper: bool) -> Array:
        return namespace(x).log((self.high - x if upper else x - self.low) / (self.high - self.low))

    def _quantile(self, q: Array) -> Array:
        return self.low + q * (self.high - self.low)

    def _draw(self, size: tuple[int, ...], random: Random) -> Array:
        return self._quantile(random.random(size))

    def _moments(self) -> tuple[Array, Array]:
        return (self.low + self.high) / 2, (self.high - self.low) ** 2 / 12
