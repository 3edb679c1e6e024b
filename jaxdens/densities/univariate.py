"""What densities in one dimension share: tails, quantiles, and a support that may have ends."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxdens.boundary.arrays import as_floats, fresh, to_caller
from jaxdens.boundary.checks import check_probabilities
from jaxdens.boundary.layout import Layout
from jaxdens.boundary.random import Random, read_seed
from jaxdens.densities.base import ProperDensity
from jaxdens.engine.arrays import Array, constant, is_traced, namespace
from jaxdens.engine.entry import entry
from jaxdens.engine.search import bracket_root, solve_increasing
from jaxdens.engine.special import log1mexp, special


class Univariate(ProperDensity):
    """A density on the line, or a law on the whole numbers."""

    # A subclass states its range, and writes formulas that need hold only within it. They receive
    # NumPy arrays alone, or JAX arrays alone.
    _range: ClassVar[tuple[int | None, int | None]] = (None, None)
    _discrete: ClassVar[bool] = False
    _layout = Layout(1, flat=True)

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
        return self._evaluate(lambda host, x: host._mass(x, False), x)

    def sf(self, x: ArrayLike) -> Array:
        """``P(X > x)``, which keeps its digits where ``1 - cdf(x)`` has none."""
        return self._evaluate(lambda host, x: host._mass(x, True), x)

    def logcdf(self, x: ArrayLike) -> Array:
        """The log of `cdf`."""
        return self._evaluate(partial(Univariate._log_mass, upper=False), x)

    def logsf(self, x: ArrayLike) -> Array:
        """The log of `sf`."""
        return self._evaluate(partial(Univariate._log_mass, upper=True), x)

    def ppf(self, q: ArrayLike) -> Array:
        """The least ``x`` of the support with ``cdf(x) >= q``."""
        return self._evaluate(Univariate._ppf, q, "q")

    @property
    def _zeros(self) -> Array:
        """A zero for each density that this stands for, and NaN for one that is not valid."""
        return np.float32(0)

    @property
    def _support(self) -> tuple[Array, Array]:
        return self._range

    @entry
    def _evaluate(self, function: Callable[[Self, Array], Array], x: Any, name: str = "x") -> Array:
        values = self._at(function, as_floats(x, name))
        with np.errstate(all="ignore"):
            return to_caller(values, self._dtype, isinstance(x, jax.Array))

    def _at(self, function: Callable[[Self, Array], Array], points: Array) -> Array:
        with np.errstate(all="ignore"):
            return function(*self._beside(points))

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
        rest = rest + xp.where(xp.isnan(x), np.nan, self._zeros)
        low, high = self._support
        safe = 0 if self._discrete else 1 if low is None or high is None else (low + high) / 2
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

    def _mass(self, x: Array, upper: bool) -> Array:
        return namespace(x).exp(self._log_mass(x, upper))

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
            check_probabilities(q)
        inside = (q > 0) & (q < 1)
        ends = xp.where(q == 0, low, xp.where(q == 1, high, np.nan))
        return xp.where(inside, self._quantile(xp.where(inside, q, 0.5)), ends)

    def _quantile(self, q: Array) -> Array:
        """The inverse cdf by a search, in a coordinate that spans the range evenly."""
        if self._discrete:
            return self._count_quantile(q)
        xp, (low, high) = namespace(q), self._range
        place = xp.sinh if low is None else xp.exp if high is None else special(q).expit

        def excess(t: Array) -> Array:
            below, above = (self._log_mass(place(t), upper) for upper in (False, True))
            return xp.where(q < 0.5, below - xp.log(q), xp.log1p(-q) - above)

        return place(solve_increasing(excess, q + self._zeros, limit=1e4))

    def _count_quantile(self, q: Array) -> Array:
        xp, fixed = namespace(q), jax.tree.map(constant, self)
        mean, variance = fixed._moments()
        level = constant(q) * (1 - 16 * np.finfo(q.dtype).eps)  # The cdf has rounding errors.

        def excess(offset: Array) -> Array:
            return xp.exp(fixed._log_mass(mean + offset, False)) - level

        ends = bracket_root(excess, 1 + variance**0.5 + 0 * level, width=0.9, limit=1e30)
        return xp.floor(mean + ends.high)

    def _sample(self, n: int, random: Random) -> Array:
        if isinstance(random, np.random.Generator) and is_traced(*jax.tree.leaves(self)):
            random = read_seed(jax.random.key(random.integers(2**31)))
        host, _ = self._beside(random.random(()))  # A traced key makes the whole draw traced.
        return host._draw((n, *np.shape(host._zeros)), random)[..., None]

    def _moment(self, order: int) -> Array:
        (host,) = self._beside()
        with np.errstate(all="ignore"):
            return host._moments()[order] + host._zeros

    def _mean(self) -> Array:
        return self._moment(0)[..., None]

    def _cov(self) -> Array:
        return self._moment(1)[..., None, None]
