"""A weighted average of one model at many parameter values, which is what a posterior predicts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxdens.boundary.formulas import log_mean
from jaxdens.boundary.layout import Layout
from jaxdens.boundary.pytree import Pytree
from jaxdens.boundary.random import Random
from jaxdens.densities import moments
from jaxdens.densities.base import Density, ProperDensity
from jaxdens.densities.multivariate import MultivariateNormal
from jaxdens.densities.univariate import Univariate
from jaxdens.engine.arrays import Array, namespace
from jaxdens.engine.methods import Queries

Formula = Callable[[Any, Array], Array]


class Components(Pytree):
    """A density whose ``varied`` parameters take each of many values, with these weights."""

    _leaves, _static = ("density", "varied", "weights"), ("dtype",)
    density: Any
    varied: dict[str, Array]
    weights: Array  # They sum to one.
    dtype: np.dtype[Any]

    def __init__(self, density: Any, varied: dict[str, Array], weights: Array, dtype: Any) -> None:
        self._set(density=density, varied=varied, weights=weights, dtype=dtype)

    def __repr__(self) -> str:
        count = getattr(self.weights, "shape", ("?",))[-1]
        return f"Mixture({type(self.density).__name__}, components={count})"

    def at(self, rows: Any = slice(None)) -> Any:
        """These components, as one density with arrays for parameters."""
        xp = namespace(rows, *self.varied.values())
        return self.density._with({name: xp.asarray(a)[rows] for name, a in self.varied.items()})

    def draw(self, size: tuple[int, ...], random: Random) -> Any:
        return self.at(moments.choose(self.weights, random.random(size)))

    def log_mean(self, formula: Formula, points: Array, compiled: bool = True) -> Array:
        """The log of the weighted mean of ``exp(formula(component, x))`` at each of the points."""
        parts = self.density, self.varied, self.weights
        return log_mean(_OfComponent(formula), *parts, Queries(points), compiled=compiled)


@dataclass(frozen=True)
class _OfComponent:
    formula: Formula

    def __call__(self, density: Any, params: dict[str, Array], query: Queries) -> Array:
        return self.formula(density._with(params), query.points)


def _log_density(density: Any, x: Array) -> Array:
    return density._log_density(x)


def _on_the_line(density: Univariate, x: Array) -> Array:
    return density._logpdf(x[0])


def _log_below(density: Univariate, x: Array) -> Array:
    return density._log_mass(x[..., 0], False)


def _log_above(density: Univariate, x: Array) -> Array:
    return density._log_mass(x[..., 0], True)


class _Mixed(Density):
    _leaves = ("_parts",)
    _parts: Components

    def __init__(self, parts: Components) -> None:
        self._set(_parts=parts)

    def __repr__(self) -> str:
        return repr(self._parts)

    @property
    def _layout(self) -> Layout:  # type: ignore[override]
        return self._parts.density._layout

    @property
    def _dtype(self) -> np.dtype[Any]:
        return self._parts.dtype

    @property
    def _batched(self) -> bool:
        return bool(self._parts.weights.ndim > 1)


class FunctionMixture(_Mixed):
    """Of a caller's own log density. Nothing is known of its mass, so it has no sampler."""

    def _logpdf(self, points: Array) -> Array:
        parts = self._parts
        density = parts.density._ready_for(points, parts)
        staged = Components(density, parts.varied, parts.weights, parts.dtype)
        return staged.log_mean(_log_density, points)


class NormalMixture(_Mixed, ProperDensity):
    """Of multivariate normal densities."""

    def _logpdf(self, points: Array) -> Array:
        xp, finite = namespace(points), abs(points) < np.inf
        values = self._parts.log_mean(_log_density, xp.where(finite, points, 0))
        return values + xp.where(finite, 0, -abs(points)).sum(axis=1)

    def _sample(self, n: int, random: Random) -> Array:
        chosen: MultivariateNormal = self._parts.draw((n,), random)
        return chosen.loc + (chosen._root() * random.standard_normal((n, 1, self.dim))).sum(axis=2)

    def _centres(self) -> Array:
        loc, weights = self._parts.at().loc, self._parts.weights
        return (loc + 0 * weights[:, None]).T

    def _mean(self) -> Array:
        return moments.deviations(self._centres(), self._parts.weights)[0]

    def _cov(self) -> Array:
        weights = self._parts.weights
        _, units, matrix = moments.summary(self._centres(), weights)
        within = (self._parts.at().covariance * weights[:, None, None]).sum(axis=0)
        return within + matrix * units * units[:, None]


class FamilyMixture(_Mixed, Univariate):  # type: ignore[override]
    """Of one univariate family."""

    @property
    def _discrete(self) -> bool:  # type: ignore[override]
        return self._parts.density._discrete

    @property
    def _range(self) -> tuple[Any, Any]:  # type: ignore[override]
        return self._parts.density._range

    @property
    def _support(self) -> tuple[Array, Array]:
        low, high = self._parts.at()._support
        xp = namespace(low, high)
        return low if low is None else xp.min(low), high if high is None else xp.max(high)

    def _log_density(self, x: Array) -> Array:
        return self._parts.log_mean(_on_the_line, x.reshape(-1, 1)).reshape(x.shape)

    def _log_tail(self, x: Array, upper: bool) -> Array:
        # SciPy's tails are as quick as compiled ones, which take seconds to compile.
        formula = _log_above if upper else _log_below
        logs = self._parts.log_mean(formula, x.reshape(-1, 1), compiled=False)
        return logs.reshape(x.shape).clip(max=0)

    def _draw(self, size: tuple[int, ...], random: Random) -> Array:
        return self._parts.draw(size, random)._draw(size, random)

    def _moments(self) -> tuple[Array, Array]:
        weights = self._parts.weights
        xp, (means, variances) = namespace(weights), self._parts.at()._moments()
        mean = (xp.where(weights > 0, means, 0) * weights).sum()
        spreads = variances + xp.where(xp.isinf(mean), 0, means - mean) ** 2
        return mean, (xp.where(weights > 0, spreads, 0) * weights).sum()
