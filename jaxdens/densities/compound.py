"""The laws of a next observation under a conjugate posterior."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxdens.boundary.arrays import describe
from jaxdens.boundary.random import Random
from jaxdens.densities.bounded import Exponential
from jaxdens.densities.discrete import Counts
from jaxdens.densities.family import Family, Kind
from jaxdens.engine.arrays import Array, namespace
from jaxdens.engine.special import log_beta_density, log_beta_tail


class Lomax(Family):
    """An exponential law whose rate is ``Gamma(shape, scale)``."""

    _kinds, _range = {"shape": Kind.SHAPE, "scale": Kind.SCALE}, (0, None)
    shape: Array
    scale: Array

    def __init__(self, shape: ArrayLike, scale: ArrayLike) -> None:
        self._store(shape, scale)

    @property
    def _of_log(self) -> Exponential:
        """The law of ``log(1 + X / scale)``."""
        return Exponential._unflatten((), (self.shape,))

    def _log_density(self, x: Array) -> Array:
        xp = namespace(x)
        return self._of_log._log_density(xp.log1p(x / self.scale)) - xp.log(self.scale + x)

    def _log_tail(self, x: Array, upper: bool) -> Array:
        return self._of_log._log_tail(namespace(x).log1p(x / self.scale), upper)

    def _quantile(self, q: Array) -> Array:
        return self.scale * namespace(q).expm1(self._of_log._quantile(q))

    def _draw(self, size: tuple[int, ...], random: Random) -> Array:
        return self.scale * namespace(self.scale).expm1(self._of_log._draw(size, random))

    def _moments(self) -> tuple[Array, Array]:
        xp, shape = namespace(self.shape), self.shape
        mean = xp.where(shape > 1, self.scale / (shape - 1), np.inf)
        return mean, xp.where(shape > 2, mean**2 * shape / (shape - 2), np.inf)


class GammaPoisson(Counts):
    """A Poisson law whose rate is ``Gamma(shape, rate)``: the negative binomial."""

    _kinds = {"shape": Kind.SHAPE, "rate": Kind.RATE}
    shape: Array
    rate: Array

    def __init__(self, shape: ArrayLike, rate: ArrayLike) -> None:
        self._store(shape, rate)

    def _log_density(self, x: Array) -> Array:
        p, q = self.rate / (1 + self.rate), 1 / (1 + self.rate)
        log_density = log_beta_density(self.shape, x + 1, p, q)
        return log_density + namespace(x).log(p / (self.shape + x))

    def _log_tail(self, x: Array, upper: bool) -> Array:
        a, b, p, q = self.shape, x + 1, self.rate / (1 + self.rate), 1 / (1 + self.rate)
        return log_beta_tail(b, a, q, p) if upper else log_beta_tail(a, b, p, q)

    def _draw(self, size: tuple[int, ...], random: Random) -> Array:
        return random.poisson(random.standard_gamma(self.shape, size) / self.rate, size)

    def _moments(self) -> tuple[Array, Array]:
        mean = self.shape / self.rate
        return mean, mean + mean / self.rate


class BetaBinomial(Counts):
    """The successes in ``n`` trials whose shared probability is ``Beta(a, b)``."""

    _kinds, _static = {"a": Kind.SHAPE, "b": Kind.SHAPE}, ("n",)
    n: int  # It sets the length of the table of tails.
    a: Array
    b: Array

    def __init__(self, n: int, a: ArrayLike, b: ArrayLike) -> None:
        self._set(n=n)
        self._store(a, b)

    def __repr__(self) -> str:
        return f"BetaBinomial(n={self.n}, a={describe(self.a)}, b={describe(self.b)})"

    @property
    def _support(self) -> tuple[Any, Any]:
        return 0, self.n

    def _log_density(self, x: Array) -> Array:
        # Bayes' rule holds at any probability, and loses fewest digits at the posterior mean.
        a, b, rest = self.a + x, self.b + self.n - x, self.n - x
        p, q = a / (a + b), b / (a + b)
        joint = log_beta_density(x + 1, rest + 1, p, q) + log_beta_density(self.a, self.b, p, q)
        return joint - log_beta_density(a, b, p, q) - float(np.log1p(self.n))

    def _log_tail(self, x: Array, upper: bool) -> Array:
        xp = namespace(x)
        terms = self._log_density(xp.arange(self.n + 1, dtype=x.dtype))
        totals = xp.logaddexp.accumulate(terms[::-1] if upper else terms)
        return xp.minimum(totals[(self.n - 1 - x if upper else x).astype(int)], 0)

    def _draw(self, size: tuple[int, ...], random: Random) -> Array:
        return random.binomial(self.n, random.beta(self.a, self.b, size), size)

    def _moments(self) -> tuple[Array, Array]:
        total = self.a + self.b
        mean = self.n * self.a / total
        return mean, mean * self.b / total * (total + self.n) / (total + 1)
