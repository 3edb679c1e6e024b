"""Each family's parameters from the data's moments, and where a search for them starts."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxdens import densities as families
from jaxdens.densities.base import ProperDensity
from jaxdens.densities.moments import choose
from jaxdens.engine.arrays import Array, is_traced, matmul, namespace
from jaxdens.engine.search import solve_increasing
from jaxdens.engine.special import expm1_ratio, log_gamma_difference
from jaxdens.inference.constraints import Interval, Shape
from jaxdens.inference.model import Model, Params

_GUMBEL_WIDTH = 6**0.5 / math.pi  # The scale of Gumbel's law at unit variance.


class Sample(NamedTuple):
    """Standardised points and their shares of the mass."""

    x: Array
    shares: Array
    fixed: Params

    @property
    def mean(self) -> Array:
        return matmul(self.shares, self.x)

    @property
    def variance(self) -> Array:
        return self.central(2)

    @property
    def deviation(self) -> Array:
        return self.variance**0.5

    @property
    def logs(self) -> "Sample":
        return self._replace(x=jnp.log(jnp.where(self.x > 0, self.x, 1)))

    def central(self, order: int) -> Array:
        return matmul(self.shares, (self.x - self.mean) ** order)


def _sample(model: Model) -> Sample:
    """Censored rows count as if they were exact."""
    groups = model.case.groups.values()
    x, mass = (jnp.concatenate(parts) for parts in zip(*(rows[:2] for rows in groups), strict=True))
    return Sample(x, mass / mass.sum(), model.case.fixed)


def _lognormal(s: Sample) -> tuple[Array, ...]:
    variance = jnp.log1p(s.variance / s.mean**2)
    return jnp.log(s.mean) - variance / 2, variance**0.5


def _beta(s: Sample) -> tuple[Array, ...]:
    total = s.mean * (1 - s.mean) / s.variance - 1
    return s.mean * total, (1 - s.mean) * total


def _student(s: Sample) -> tuple[Array, ...]:
    excess = s.central(4) / s.variance**2 - 3
    df = jnp.where(excess > 0, 4 + 6 / excess, np.nan)
    return df, s.mean, s.deviation * (1 - 2 / df) ** 0.5


def _weibull(s: Sample) -> tuple[Array, ...]:
    def excess(t: Array) -> Array:  # With shape exp(-t), this matches variance / mean^2.
        found = 2 * t + jnp.log(log_gamma_difference(-jnp.exp(t), 2))
        return found - jnp.log(jnp.log1p(s.variance / s.mean**2))

    shape = jnp.exp(-solve_increasing(excess, s.mean, limit=64))
    return shape, s.mean / families.Weibull(shape).mean()


def _extreme(s: Sample) -> tuple[Array, ...]:
    def shape_at(t: Array) -> Array:  # Past a third, the skewness is infinite.
        return -jnp.expm1(-t) / 3

    def excess(t: Array) -> Array:
        shape = shape_at(t)
        b, c = (log_gamma_difference(shape, order) for order in (2, 3))
        spread = b * expm1_ratio(b * shape**2)
        third = jnp.exp(3 * b * shape**2) * c * expm1_ratio(c * shape**3)
        third += shape * spread**2 * (spread * shape**2 + 3)
        return third / spread**1.5 - s.central(3) / s.variance**1.5

    standard = families.GEV(shape_at(solve_increasing(excess, s.mean, limit=16)))
    scale = s.deviation / standard.var() ** 0.5
    return standard.shape, s.mean - scale * standard.mean(), scale


def _multivariate(s: Sample) -> tuple[Array, ...]:
    offsets = s.x - s.mean
    return s.mean, matmul(offsets.T * s.shares, offsets)


def _weibull_start(s: Sample) -> tuple[Array, ...]:
    shape = s.fixed.get("shape", 1 / (_GUMBEL_WIDTH * s.logs.deviation))
    return shape, jnp.exp(s.logs.mean + np.euler_gamma / shape)


def _extreme_start(s: Sample) -> tuple[Array, ...]:
    """Gumbel's law, or one of the fixed shape, wide enough to hold every point with ease."""
    shape, loc = s.fixed.get("shape", 0.0), s.fixed.get("loc", 0.0)
    reach = jnp.maximum(-2 * shape * (s.x - loc), (loc - s.x) / 8).max()
    return shape, loc, jnp.maximum(0.5, reach)


def _uniform_start(s: Sample) -> tuple[Array, ...]:
    margin = np.finfo(s.x.dtype).eps ** 0.5 * (1 + abs(s.mean))
    return s.x.min() - margin, s.x.max() + margin


_Rule = Callable[[Sample], tuple[Array, ...]]

MOMENTS: dict[Any, _Rule] = {
    families.Normal: lambda s: (s.mean, s.deviation),
    families.LogNormal: _lognormal,
    families.Exponential: lambda s: (1 / s.mean,),
    families.Uniform: lambda s: (s.mean - 3**0.5 * s.deviation, s.mean + 3**0.5 * s.deviation),
    families.Gamma: lambda s: (s.mean**2 / s.variance, s.mean / s.variance),
    families.Weibull: _weibull,
    families.Beta: _beta,
    families.StudentT: _student,
    families.Laplace: lambda s: (s.mean, s.deviation / 2**0.5),
    families.Logistic: lambda s: (s.mean, s.deviation * 3**0.5 / math.pi),
    families.GEV: _extreme,
    families.Bernoulli: lambda s: (s.mean,),
    families.Binomial: lambda s: (s.fixed["n"], s.mean / s.fixed["n"]),
    families.Poisson: lambda s: (s.mean,),
    families.MultivariateNormal: _multivariate,
}

# Where moments mislead or are slow to match. Standardised data have quartiles near -1/2 and 1/2.
_STARTS: dict[Any, _Rule] = MOMENTS | {
    families.LogNormal: lambda s: (s.logs.mean, s.logs.deviation),
    families.Uniform: _uniform_start,
    families.Weibull: _weibull_start,
    families.StudentT: lambda s: (4.0, 0.0, 0.8),
    families.Laplace: lambda s: (0.0, matmul(s.shares, abs(s.x))),
    families.Cauchy: lambda s: (0.0, 0.7),
    families.GEV: _extreme_start,
}


def by_moments(model: Model) -> Params:
    return _apply(MOMENTS, model)


def first_guesses(model: Model) -> list[Params]:
    if not (model.family and model.case.groups):
        return []
    guess = _apply(_STARTS, model)
    heavy = model.family in (families.Cauchy, families.StudentT)
    if not (heavy and "loc" in model.free and model.case.fixed):
        return [guess]
    # Held to a narrow scale or few degrees of freedom, these have a peak at each cluster of points.
    x, shares, _ = _sample(model)
    points = x[choose(shares, (jnp.arange(256, dtype=x.dtype) + 0.5) / 256)]
    scores = model.density(guess | {"loc": points[::4, None]})._log_density(points).sum(axis=1)
    return [guess, guess | {"loc": points[::4][scores.argmax()]}]


def draw_prior(prior: Any, n: int, shape: Shape, random: np.random.Generator) -> Array:
    """``(n, *shape)`` values of one parameter. NaN where the prior has no sampler."""
    if not isinstance(prior, ProperDensity):
        return np.full((n, *shape), np.nan)
    own = np.shape(prior.mean())
    outer = shape[: len(shape) - len(own)]
    draws = prior.sample(n * math.prod(outer), seed=random).reshape(n, *outer, *own)
    draws = draws if is_traced(draws) else np.asarray(draws, np.float64)
    return namespace(draws).broadcast_to(draws, (n, *shape))


def widen_support(model: Model, params: Params, scale_is_held: Array) -> Params:
    """`GEV` parameters near these whose support holds the data: with more scale, or no shape."""
    shape = jnp.where(scale_is_held, 0, params["shape"])
    reach = _extreme_start(_sample(model)._replace(fixed=params))[2]
    return params | {"shape": shape, "scale": jnp.maximum(params["scale"], reach)}


def _apply(rules: dict[Any, _Rule], model: Model) -> Params:
    values = (jnp.asarray(v, model.case.size.dtype) for v in rules[model.family](_sample(model)))
    return dict(zip(model.family._kinds, values, strict=True)) | model.case.fixed


def confine(model: Model) -> Model:
    """The model, with a uniform law's ends constrained to hold the data."""
    if model.family is not families.Uniform or not model.case.groups:
        return model
    spaces = dict(model.case.spaces)
    for name, side, censored in [("low", -1, "above"), ("high", 1, "below")]:
        groups = [rows for group, rows in model.case.groups.items() if group != censored]
        xp = namespace(*(part for rows in groups for part in rows[:2]))
        seen = xp.concatenate([xp.where(r.mass > 0, side * r.data, -np.inf) for r in groups])
        end = side * seen.max()
        if name in spaces:
            spaces[name] = Interval(*(end, None)[::side]).meet(Interval(*spaces[name]))
    return model.with_case(spaces=spaces)
