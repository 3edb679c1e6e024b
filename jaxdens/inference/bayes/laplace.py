"""Laplace's approximation: a normal law at the peak of the unconstrained coordinates' density."""

from collections.abc import Mapping
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from jaxdens.boundary import calls
from jaxdens.boundary.random import Random
from jaxdens.boundary.warnings import warn
from jaxdens.densities import Normal
from jaxdens.engine.arrays import Array, is_traced, namespace
from jaxdens.engine.special import special
from jaxdens.inference import matching
from jaxdens.inference.bayes import stream, summaries
from jaxdens.inference.bayes.marginal import Marginal
from jaxdens.inference.bayes.peaks import Peaks, find_mode, find_peaks, scatter
from jaxdens.inference.bayes.posterior import Posterior, quietly
from jaxdens.inference.bayes.stream import Batch, History
from jaxdens.inference.bayes.summaries import Cloud, Index, Quantiles
from jaxdens.inference.constraints import Interval, Space
from jaxdens.inference.model import Model, Params
from jaxdens.inference.running import run

_MOST_ELSEWHERE = 0.01  # The mass of another peak, relative to the first.
_Z = np.linspace(-16, 16, 257)


@quietly
def laplace_posterior(
    model: Any,
    data: Any,
    prior: Any,
    *,
    fixed: Mapping[str, ArrayLike] | None = None,
    **options: Any,
) -> "LaplacePosterior":
    """The normal approximation to a posterior, which is good when the data are many.

    A bounded parameter is normal in its log or logit, so no mass falls outside its bounds. A
    posterior with no one smooth, bell-shaped peak gives a `ConvergenceWarning`. The arguments
    are `grid_posterior`'s.

    Examples
    --------
    >>> import jaxdens as jd
    >>> post = jd.laplace_posterior(jd.Normal, [3.0], {"loc": jd.Normal(0, 1)}, fixed={"scale": 1})
    >>> post.marginal("loc")
    Normal(loc=1.5, scale=0.707107)
    """
    opened, history = stream.open_model(model, data, prior, fixed=fixed, **options)
    return LaplacePosterior(opened, history, stream.from_jax(data))


class LaplacePosterior(Posterior):
    """See `laplace_posterior`."""

    _leaves, _static = ("_model", "_history", "_spaces", "_peak", "_fits"), ("_from_jax",)
    _title = "Laplace posterior"
    _history: History
    _spaces: dict[str, Space]
    _peak: Peaks
    _fits: Array

    def __init__(self, model: Model, history: History, from_jax: bool, hint: Any = None) -> None:
        whole = matching.confine(stream.with_history(model, history))
        peaks = find_peaks(whole, hint)
        alone = peaks.log_mass[1] < peaks.log_mass[0] + np.log(_MOST_ELSEWHERE)
        self._set(_model=model, _history=history, _spaces=whole.case.spaces, _from_jax=from_jax)
        peak = calls.take(peaks, 0)
        self._set(_peak=peak, _fits=alone & run(_is_bell_shaped, whole, peak))
        if not is_traced(self._fits) and not self._converged():
            fault = "a very lopsided peak" if alone else "several peaks"
            fault = fault if peak.regular else "no smooth peak"
            warn(f"the posterior has {fault}, so no normal law fits it; use a grid or MCMC")

    @property
    def _chart(self) -> Model:
        return self._model.with_case(spaces=self._spaces)

    def _updated(self, model: Model, batch: Batch) -> Self:
        history = stream.append(self._history, batch)
        return type(self)(model, history, self._from_jax, self._chart.constrain(self._peak.u))

    def _count(self) -> Array:
        return stream.count(*self._history)

    def _converged(self) -> Array:
        return self._peak.regular & self._fits

    def _log_evidence(self) -> Array:
        return self._peak.log_mass

    def _mode(self) -> Params:
        return find_mode(self._model, self._history, self._chart.constrain(self._peak.u))

    def _cloud(self, size: int = 0) -> Cloud:
        white, weights = summaries.normal_points(len(self._peak.u))
        return Cloud.at(self._chart, scatter(self._peak.u, self._peak.root, white), weights)

    def _sample(self, n: int, random: Random) -> Params:
        white = random.standard_normal((n, len(self._peak.u)))
        return self._chart.constrain(scatter(self._peak.u, self._peak.root, white))

    def _law(self, name: str) -> tuple[Array, Array]:
        """The mean and the standard deviation of each element's coordinate."""
        place, shape = self._model.slices[name], self._model.free[name]
        widths = (self._peak.root[place] ** 2).sum(axis=1) ** 0.5
        return self._peak.u[place].reshape(shape), widths.reshape(shape)

    def _moments(self, name: str) -> tuple[Array, Array]:
        space = self._spaces[name]
        if not isinstance(space, Interval):
            return super()._moments(name)
        (centre, width), weights = self._law(name), Normal().pdf(_Z)
        values = space.place(centre + width * _Z.reshape(-1, *[1] * centre.ndim))
        return Cloud({name: values}, weights / weights.sum()).moments(name)

    def _quantiles(self, name: str) -> Quantiles:
        space, frame = self._spaces[name], self._model.frame(name)
        if not isinstance(space, Interval):
            return super()._quantiles(name)
        centre, width = self._law(name)
        return lambda q: frame.restore(space.place(centre + width * special(q).ndtri(q)))

    def _marginal(self, name: str, index: Index) -> Any:
        model = self._model
        if not isinstance(self._spaces[name], Interval):
            return super()._marginal(name, index)
        parts = self._law(name), self._moments(name), self._spaces[name], model.frame(name)
        (centre, width), (mean, variance), space, frame = summaries.element(parts, index)
        if not space.bounded:
            return Normal(self._give(frame.restore(centre)), self._give(width * frame.factor))
        known = frame.restore(mean), variance * frame.factor**2
        density = namespace(centre).exp(-(_Z**2) / 2)
        return Marginal(centre + width * _Z, density, space, space, frame, model.form.dtype, known)


def _is_bell_shaped(model: Model, peak: Peaks) -> Array:
    """Whether the log density falls by anything like two, two standard deviations out."""
    steps = 2 * jnp.concatenate([0 * peak.u[None], peak.root.T, -peak.root.T])
    heights = lax.map(model.log_posterior, peak.u + steps, batch_size=model.together(16))
    falls = heights[0] - heights[1:]
    return ((falls > 0.25) & (falls < 16)).all()
