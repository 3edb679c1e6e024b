"""What the univariate families share: checked parameters, tails, quantiles and broadcasting."""

from abc import abstractmethod
from collections.abc import Callable
from enum import Enum
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxdens.boundary.arrays import as_floats, describe, fresh, keep, to_caller
from jaxdens.boundary.checks import require
from jaxdens.boundary.random import Random, read_seed
from jaxdens.boundary.samples import Layout
from jaxdens.densities.base import ProperDensity
from jaxdens.engine.arrays import Array, is_traced, namespace, standard_promotion
from jaxdens.engine.search import solve_increasing
from jaxdens.engine.special import log1mexp, special


class Kind(Enum):
    """A parameter's range, and the power of the data's unit that it carries."""

    LOCATION = "a location", None, None, 1
    END = "an end of the support", None, None, 1
    LOG_SCALE = "the log of a scale", None, None, 0
    REAL = "a number", None, None, 0
    SCALE = "a scale", 0, None, 1
    RATE = "a rate", 0, None, -1
    SHAPE = "a shape", 0, None, 0
    MEAN_COUNT = "a mean count", 0, None, 0
    TRIALS = "a number of trials", 0, None, 0
    PROBABILITY = "a probability", 0, 1, 0
    COVARIANCE = "a covariance matrix", None, None, 2

    def __init__(self, role: str, low: int | None, high: int | None, power: int) -> None:
        self.role, self.low, self.high, self.power = role, low, high, power

    def allows(self, value: Array) -> Array:
        return self._rule(value)[0]

    def check(self, value: Array, name: str) -> Array:
        good, problem = self._rule(value)
        return require(value, good, name, problem, f"it is {self.role}")

    def _rule(self, value: Array) -> tuple[Array, str]:
        finite = abs(value) < np.inf
        if self is Kind.PROBABILITY:
            return (value >= 0) & (value <= 1), "between 0 and 1"
        if self is Kind.TRIALS:
            return finite & (value >= 0) & (value == value.round()), "a whole number"
        if self is Kind.MEAN_COUNT:
            return finite & (value >= 0), "finite and not negative"
        return (
            (finite & (value > 0), "finite and positive") if self.low == 0 else (finite, "finite")
        )


class Family(ProperDensity):
    """A parametric density in one dimension. Its parameters broadcast against the points.

    A subclass lists its parameters' `_kinds` and its `_range`, and writes formulas that need hold
    only within that range. They receive NumPy arrays alone, or JAX arrays alone.
    """

    _kinds: ClassVar[dict[str, Kind]] = {}
    _range: ClassVar[tuple[int | None, int | None]] = (None, None)
    _discrete: ClassVar[bool] = False
    _layout = Layout(1, flat=True)

    def __init_subclass__(cls) -> None:
        cls._leaves = tuple(cls._kinds)
        super().__init_subclass__()

    @standard_promotion()
    def _store(self, *values: ArrayLike) -> None:
        for (name, kind), value in zip(self._kinds.items(), values, strict=True):
            self._set(**{name: keep(kind.check(as_floats(value, name), name), like=value)})
        np.broadcast_shapes(*(leaf.shape for leaf in jax.tree.leaves(self)))

    @abstractmethod
    def _log_density(self, x: Array) -> Array: ...

    @abstractmethod
    def _log_tail(self, x: Array, upper: bool) -> Array:
        """``log P(X > x)`` if ``upper``, else ``log P(X <= x)``."""

    @abstractmethod
    def _draw(self, size: tuple[int, ...], random: Random) -> Array: ...

    @abstractmethod
    def _moments(self) -> tuple[Array, Array]:
        """The mean and the variance."""

    def cdf(self, x: ArrayLike) -> Array:
        """``P(X <= x)``."""
        return self._evaluate(lambda host, x: namespace(x).exp(host._log_mass(x, False)), x)

    def sf(self, x: ArrayLike) -> Array:
        """``P(X > x)``, which keeps its digits where ``1 - cdf(x)`` has none."""
        return self._evaluate(lambda host, x: namespace(x).exp(host._log_mass(x, True)), x)

    def logcdf(self, x: ArrayLike) -> Array:
        """The log of `cdf`."""
        return self._evaluate(partial(Family._log_mass, upper=False), x)

    def logsf(self, x: ArrayLike) -> Array:
        """The log of `sf`."""
        return self._evaluate(partial(Family._log_mass, upper=True), x)

    def ppf(self, q: ArrayLike) -> Array:
        """The least ``x`` of the support with ``cdf(x) >= q``."""
        return self._evaluate(Family._ppf, q, "q")

    def __repr__(self) -> str:
        parts = (f"{name}={describe(getattr(self, name))}" for name in self._kinds)
        return f"{type(self).__name__}({', '.join(parts)})"

    @property
    def _dtype(self) -> np.dtype[Any]:
        return np.result_type(*(leaf.dtype for leaf in jax.tree.leaves(self)))

    @property
    def _support(self) -> tuple[Array, Array]:
        return self._range

    @standard_promotion()
    def _evaluate(self, function: Callable[[Self, Array], Array], x: Any, name: str = "x") -> Array:
        host, points = self._beside(as_floats(x, name))
        with np.errstate(all="ignore"):
            return to_caller(function(host, points), self._dtype, isinstance(x, jax.Array))

    def _beside(self, *arrays: Array) -> Any:
        """This density and the arrays: all in NumPy's float64, or all JAX's if any is traced."""
        leaves, tree = jax.tree.flatten((self._host, *arrays))
        if is_traced(*leaves):
            dtype = jnp.result_type(*leaves)
            return jax.tree.unflatten(tree, [jnp.asarray(leaf, dtype) for leaf in fresh(leaves)])
        return jax.tree.unflatten(tree, [np.asarray(leaf, np.float64) for leaf in leaves])

    def _ends(self) -> tuple[Array, Array]:
        low, high = self._support
        return -np.inf if low is None else low, np.inf if high is None else high

    def _within(
        self, x: Array, inside: Array, formula: Callable[[Array], Array], rest: Any
    ) -> Array:
        """``formula(x)`` where ``inside``, NaN for a NaN point or parameter, and else ``rest``."""
        xp = namespace(x)
        if xp is np and inside.all():
            return formula(x)
        rest = rest + xp.where(xp.isnan(x), np.nan, 0 * sum(jax.tree.leaves(self)))
        low, high = self._support
        safe = 0 if self._discrete else 1 if high is None else (low + high) / 2
        return xp.where(inside, formula(xp.where(inside, x, safe)), rest)

    def _logpdf(self, points: Array) -> Array:
        low, high = self._ends()
        inside = (points >= low) & (points <= high) & (abs(points) < np.inf)
        inside = inside & (points == points.round()) if self._discrete else inside
        return self._within(points, inside, self._log_density, -np.inf)

    def _log_mass(self, x: Array, upper: bool) -> Array:
        """`_log_tail`, for any ``x``."""
        xp, (low, high) = namespace(x), self._ends()
        x = xp.floor(x) if self._discrete else x
        past_low = x >= low if self._discrete else x > low
        rest = xp.where(past_low == upper, -np.inf, 0)
        return self._within(x, past_low & (x < high), partial(self._log_tail, upper=upper), rest)

    def _log_between(self, low: Array, high: Array) -> Array:
        """``log P(low < X <= high)``, where ``None`` is an open end."""
        if low is None or high is None:
            return self._log_mass(high if low is None else low, upper=high is None)
        below, above = ([self._log_mass(x, side) for x in (high, low)] for side in (False, True))
        xp, left = namespace(*below), below[0] < above[1]  # The smaller tails keep their digits.
        larger, smaller = xp.where(left, below[0], above[1]), xp.where(left, below[1], above[0])
        return larger + log1mexp(smaller - larger)

    def _ppf(self, q: Array) -> Array:
        xp, (low, high) = namespace(q), self._ends()
        if xp is np:
            require(q, ~((q < 0) | (q > 1)), "q", "between 0 and 1", "pass probabilities")
        inside = (q > 0) & (q < 1)
        ends = xp.where(q == 0, low, xp.where(q == 1, high, np.nan))
        return xp.where(inside, self._quantile(xp.where(inside, q, 0.5)), ends)

    def _quantile(self, q: Array) -> Array:
        """The inverse cdf by a search, in a coordinate that spans the range evenly."""
        xp, (low, high) = namespace(q), self._range
        place = xp.sinh if low is None else xp.exp if high is None else special(q).expit

        def excess(t: Array) -> Array:
            below, above = (self._log_mass(place(t), upper) for upper in (False, True))
            return xp.where(q < 0.5, below - xp.log(q), xp.log1p(-q) - above)

        return place(solve_increasing(excess, q + sum(jax.tree.leaves(self)), limit=1e4))

    def _sample(self, n: int, random: Random) -> Array:
        if isinstance(random, np.random.Generator) and is_traced(*jax.tree.leaves(self)):
            random = read_seed(jax.random.key(random.integers(2**31)))
        host, _ = self._beside(random.random(()))  # A traced key makes the whole draw traced.
        return host._draw((n, *np.shape(sum(jax.tree.leaves(host)))), random)[..., None]

    def _moment(self, order: int) -> Array:
        (host,) = self._beside()
        with np.errstate(all="ignore"):
            return host._moments()[order] + 0 * sum(jax.tree.leaves(host))

    def _mean(self) -> Array:
        return self._moment(0)[..., None]

    def _cov(self) -> Array:
        return self._moment(1)[..., None, None]
