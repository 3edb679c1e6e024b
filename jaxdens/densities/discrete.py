"""Families on the whole numbers. Their ``pdf`` is the probability of each."""

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from jaxdens.boundary.random import Random
from jaxdens.densities.family import Family, Kind
from jaxdens.engine.arrays import Array, namespace
from jaxdens.engine.special import (
    log_beta_density,
    log_beta_tail,
    log_gamma_density,
    log_gamma_tail,
)


class Counts(Family):
    """A law on 0, 1, 2 and so on."""

    _range: ClassVar[tuple[int | None, int | None]] = 0, None
    _discrete = True


class Poisson(Counts):
    """``rate^k exp(-rate) / k!``."""

    _kinds = {"rate": Kind.MEAN_COUNT}
    rate: Array

    def __init__(self, rate: ArrayLike) -> None:
        self._store(rate)

    def _log_density(self, x: Array) -> Array:
        return log_gamma_density(x + 1, self.rate)

    def _log_tail(self, x: Array, upper: bool) -> Array:
        xp, never = namespace(x), self.rate == 0
        tail = log_gamma_tail(x + 1, xp.where(never, 1, self.rate), not upper)
        return xp.where(never, -np.inf if upper else 0, tail)

    def _draw(self, size: tuple[int, ...], random: Random) -> Array:
        return random.poisson(self.rate, size)

    def _moments(self) -> tuple[Array, Array]:
        return self.rate, self.rate


class Trials(Counts):
    """The number of successes in ``n`` trials that each succeed with probability ``p``."""

    n: Array
    p: Array

    @property
    def _support(self) -> tuple[Array, Array]:
        return 0, self.n

    def _log_tail(self, x: Array, upper: bool) -> Array:
        xp, sure = namespace(x), (self.p == 0) | (self.p == 1)
        p, a, b = xp.where(sure, 0.5, self.p), x + 1, self.n - x
        tail = log_beta_tail(a, b, p, 1 - p) if upper else log_beta_tail(b, a, 1 - p, p)
        return xp.where(sure, xp.where((self.p == 1) == upper, 0, -np.inf), tail)

    def _draw(self, size: tuple[int, ...], random: Random) -> Array:
        trials = np.int64(self.n) if namespace(self.n) is np else self.n
        return random.binomial(trials, self.p, size)

    def _moments(self) -> tuple[Array, Array]:
        return self.n * self.p, self.n * self.p * (1 - self.p)


class Binomial(Trials):
    """``C(n, k) p^k (1 - p)^(n - k)``. A fit needs ``fixed={"n": ...}``."""

    _kinds = {"n": Kind.TRIALS, "p": Kind.PROBABILITY}

    def __init__(self, n: ArrayLike, p: ArrayLike) -> None:
        self._store(n, p)

    def _log_density(self, x: Array) -> Array:
        log_density = log_beta_density(x + 1, self.n - x + 1, self.p, 1 - self.p)
        return log_density - namespace(x).log1p(self.n)


class Bernoulli(Trials):
    """One with probability ``p``, and otherwise zero."""

    _kinds, _range, n = {"p": Kind.PROBABILITY}, (0, 1), 1

    def __init__(self, p: ArrayLike) -> None:
        self._store(p)

    def _log_density(self, x: Array) -> Array:
        xp = namespace(x)
        return xp.log(xp.where(x == 1, self.p, 1)) + xp.log1p(-xp.where(x == 1, 0, self.p))
