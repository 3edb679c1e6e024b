"""Summaries that any posterior takes from weighted points or from its quantiles."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxdens.boundary import calls
from jaxdens.densities import mixtures, moments
from jaxdens.densities.family import Family
from jaxdens.densities.kde.estimate import KDE
from jaxdens.densities.univariate import Univariate
from jaxdens.engine.arrays import (
    Array,
    constant,
    fold,
    is_traced,
    namespace,
    pad_rows,
    repeat_last,
    slope_only,
)
from jaxdens.engine.special import special
from jaxdens.inference.bayes import stream
from jaxdens.inference.bayes.marginal import Marginal
from jaxdens.inference.constraints import Covariance, Interval, Simplex
from jaxdens.inference.model import Model, Params

FINE = 2**18  # Points for an integral that has kinks or steps.

Index = tuple[int, ...]
Quantiles = Callable[[Array], Array]


class Cloud(NamedTuple):
    """Standardised values of the free parameters, with weights that sum to one."""

    params: Params
    weights: Array
    even: bool = False

    @classmethod
    def at(cls, model: Model, u: Array, masses: Array = None) -> "Cloud":
        params, even = model.constrain(u), masses is None
        weights = np.full(len(u), 1 / len(u)) if even else masses / masses.sum()
        return cls({name: params[name] for name in model.free}, weights, even)

    def take(self, rows: Array) -> Params:
        return {name: namespace(a, rows).asarray(a)[rows] for name, a in self.params.items()}

    def moments(self, name: str) -> tuple[Array, Array]:
        values = self.params[name]
        mean, offsets = moments.deviations(values.reshape(len(values), -1).T, self.weights)
        variance = (offsets**2 * self.weights).sum(axis=1)
        return mean.reshape(values.shape[1:]), variance.reshape(values.shape[1:])

    def draws(self, name: str) -> Array:
        """Values of equal weight."""
        if self.even:
            return self.params[name]
        return self.take(moments.choose(self.weights, (np.arange(2**17) + 0.5) / 2**17))[name]

    def pruned(self, mass: float) -> "Cloud":
        """Without points that have at most this ``mass`` between them, if they are known."""
        if is_traced(self.weights) or self.even:
            return self
        kept = ~(self.weights <= mass / len(self.weights))
        return Cloud(self.take(kept), self.weights[kept] / self.weights[kept].sum())

    def padded(self) -> "Cloud":
        """To one of a few lengths."""
        length = calls.bucket(len(self.weights), 2**19)
        return Cloud(repeat_last(self.params, length), pad_rows(self.weights, length))


def element(tree: Any, index: Index) -> Any:
    """One element's part of a parameter's space or frame."""
    return jax.tree.map(lambda leaf: leaf[index] if np.ndim(leaf) else leaf, tree)


def normal_points(dim: int) -> tuple[Array, Array]:
    """Evenly spread points and weights for the standard normal law, with its mean and covariance.

    They are drawn too wide and weighted back, which serves the tails far better in few dimensions.
    """
    count, width = 2 ** max(13, (4 * dim).bit_length()), (1 + 3 / dim) ** 0.5
    # The powers of this root give a sequence of low discrepancy in any dimension.
    root = reduce(lambda x, _: (1 + x) ** (1 / (dim + 1)), range(64), 2.0)
    steps = np.r_[1 / count, root ** -np.arange(1.0, dim)] if dim < 9 else None
    if steps is None:
        white = np.random.default_rng(0).standard_normal((count, dim))
    else:
        white = special().ndtri(((np.arange(count)[:, None] + 0.25) * steps) % 1)
    white = width * np.concatenate([white, -white])
    weights = special().softmax((white**2).sum(axis=1) * (width**-2 - 1) / 2)
    return white @ np.linalg.inv(np.linalg.cholesky((white.T * weights) @ white)).T, weights


def smooth_draws(model: Model, cloud: Cloud, name: str, index: Index) -> Marginal:
    space = model.case.spaces[name]
    if isinstance(space, Simplex):
        space = Interval(np.zeros(()), np.ones(()))
    elif isinstance(space, Covariance):
        space = Interval(np.zeros(()) if index[-1] == index[-2] else None)
    bounds, frame = element((space, model.frame(name)), index)
    return Marginal.of_draws(cloud.draws(name)[:, *index], bounds, frame, model.form.dtype)


def quantiles_of_draws(model: Model, cloud: Cloud, name: str) -> Quantiles:
    draws = cloud.draws(name)
    ordered = namespace(draws).sort(draws, axis=0)

    def quantiles(q: Array) -> Array:
        xp, places = namespace(q, ordered), q * (len(ordered) - 1)
        rows = xp.floor(places).astype(int).clip(0, len(ordered) - 2)
        below, above = (xp.take_along_axis(ordered, rows + k, axis=0) for k in (0, 1))
        return model.frame(name).restore(below + (above - below) * (places - rows))

    return quantiles


def quantiles_of_each(marginal: Callable[[Index], Any], shape: Index) -> Quantiles:
    densities = {index: marginal(index) for index in np.ndindex(shape)}

    def quantiles(q: Array) -> Array:
        parts = [density._at(Univariate._ppf, q[:, *index]) for index, density in densities.items()]
        return namespace(*parts).stack(parts, axis=1).reshape(q.shape)

    return quantiles


def interval(quantiles: Quantiles, level: Array, shape: Index, shortest: bool) -> Array:
    """``(2, *shape)`` ends."""

    def ends(below: Array) -> Array:
        q = namespace(below, level).concatenate([below, below + level]).clip(0, 1)
        return quantiles(q).reshape(2, *below.shape)

    def lengths(below: Array) -> Array:
        low, high = ends(below)
        return high - low

    spare = 1 - level
    below = spare / 2 * np.ones((1, *shape))
    offsets = np.linspace(-1, 1, 129).reshape(-1, *[1] * len(shape))

    def zoom(below: Array, scale: Array) -> Array:
        tried = namespace(below).clip(below + constant(spare) * scale * offsets, 0, constant(spare))
        best = constant(lengths(tried)).argmin(axis=0)[None]
        return namespace(tried).take_along_axis(tried, best, axis=0)

    if shortest:
        low = ends(below)[0]  # Only to learn whether the quantiles are traced.
        below = constant(below + namespace(low).zeros_like(low))
        below = fold(zoom, below, 0.5 / 64 ** np.arange(4, dtype=below.dtype))
    if shortest and is_traced(below):
        # A Newton step has the derivative of the best place, though its value is not needed.
        xp, inside = namespace(below), (below > 0) & (below < spare)
        step = constant(xp.where(inside, xp.minimum(below, spare - below), spare) / 10)
        middle = xp.where(inside, below, constant(spare) / 2)
        left, centre, right = lengths(xp.concatenate([middle - step, middle, middle + step]))
        move = step * (left - right) / constant(2 * abs(left - 2 * centre + right) + 1e-30)
        move = xp.where(inside, move, spare * (below > 0))
        below = below + slope_only(move)
    return ends(below)[:, 0]


def mixture(model: Model, cloud: Cloud) -> Any:
    """The model's density, averaged over the cloud."""
    if not (model.family or "logpdf" in model.functions):
        model, _ = stream.read_batch(model, np.zeros(1))
    cloud = cloud.pruned(1e-30)
    varied = model.natural(cloud.params)
    first = {name: values[0] for name, values in varied.items()}
    density = model.density(model.natural(model.case.fixed) | first)
    parts = mixtures.Components(density, varied, cloud.weights, model.form.dtype)
    if not model.family:
        return mixtures.FunctionMixture(parts)
    return (mixtures.FamilyMixture if issubclass(model.family, Family) else mixtures.NormalMixture)(
        parts
    )


def log_prior_factor(model: Model) -> Array:
    """What turns the priors as given into a density of the standardised, allowed parameters."""
    total: Array = 0
    for name, shape in model.free.items():
        space, frame, prior = model.case.spaces[name], model.frame(name), model.priors.get(name)
        logs = namespace(frame.factor).log(frame.factor) + np.zeros(shape)
        total += (namespace(logs).tril(logs) if isinstance(space, Covariance) else logs).sum()
        if isinstance(prior, Univariate) and isinstance(space, Interval) and space.bounded:
            prior, bounds = prior._beside(Interval(*jax.tree.map(frame.restore, space)))
            total -= prior._log_between(*bounds).sum()
        elif isinstance(prior, KDE) and isinstance(space, Interval) and space.bounded:
            mass = prior.integrate(*jax.tree.map(frame.restore, space))
            total -= namespace(mass).log(mass).sum()
    return total
