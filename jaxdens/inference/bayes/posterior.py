"""The interface that every posterior shares."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxdens.boundary.arrays import fresh, is_jax, on_host, to_caller, to_jax
from jaxdens.boundary.checks import check_choice, check_level, check_size
from jaxdens.boundary.pytree import Pytree
from jaxdens.boundary.random import Random, read_seed
from jaxdens.densities import moments
from jaxdens.densities.base import Density, ProperDensity
from jaxdens.engine.arrays import Array, is_traced, namespace, widen
from jaxdens.engine.entry import Function, entry
from jaxdens.inference import reports
from jaxdens.inference.bayes import stream, summaries
from jaxdens.inference.bayes.risk import least_risk
from jaxdens.inference.bayes.stream import Batch
from jaxdens.inference.bayes.summaries import FINE, Cloud, Index
from jaxdens.inference.model import Model, Params
from jaxdens.inference.running import run, stage_beside


def quietly(function: Function) -> Function:
    """An `entry` in which zero densities and infinite moments are ordinary."""
    return entry(np.errstate(all="ignore")(function))


class Posterior(Pytree, ABC):
    """What is known of a model's parameters after some data. Print it for a summary.

    Results are dicts with an entry for each free parameter.
    """

    # A subclass's own methods work in standardised parameters, on NumPy arrays where it can.
    _model: Model  # Without its data.
    _from_jax: bool
    _title: str

    @abstractmethod
    def _cloud(self, size: int = 0) -> Cloud:
        """Weighted points. Integrals with kinks or steps ask for about ``size`` of them."""

    @abstractmethod
    def _mode(self) -> Params: ...

    @abstractmethod
    def _log_evidence(self) -> Array:
        """With the priors as they were given, and in standardised parameters."""

    @abstractmethod
    def _converged(self) -> Array: ...

    @abstractmethod
    def _count(self) -> Array: ...

    @abstractmethod
    def _updated(self, model: Model, batch: Batch) -> Self: ...

    def _moments(self, name: str) -> tuple[Array, Array]:
        """The mean and the variance of each element."""
        return self._cloud().moments(name)

    def _marginal(self, name: str, index: Index) -> Any:
        """In the data's units."""
        return summaries.smooth_draws(self._model, self._cloud(FINE), name, index)

    def _quantiles(self, name: str) -> Callable[[Array], Array]:
        """A function from ``(k, *shape)`` probabilities to values in the data's units."""
        return summaries.quantiles_of_draws(self._model, self._cloud(FINE), name)

    def _sample(self, n: int, random: Random) -> Params:
        cloud = self._cloud(FINE)
        return cloud.take(moments.choose(cloud.weights, random.random((n,))))

    def _predictive(self) -> Any:
        return summaries.mixture(self._model, self._cloud())

    def _report(self) -> None:
        """Warn of any fault that has not been reported yet."""

    @property
    @quietly
    def converged(self) -> Array:
        """Whether the method's own checks have passed. Under a trace, nothing else reports them."""
        converged = self._give(self._known._converged(), bool)
        return bool(converged) if isinstance(converged, np.bool_) else converged

    @property
    @quietly
    def log_evidence(self) -> Array:
        """``log p(data)``, with each univariate prior scaled to mass one in the allowed range."""
        host = self._host
        return self._give(host._log_evidence() + summaries.log_prior_factor(host._model))

    @quietly
    def mean(self) -> Params:
        """The posterior mean, which is the Bayes estimate under squared loss."""
        host = self._host
        return self._natural({name: host._moments(name)[0] for name in host._model.free})

    @quietly
    def std(self) -> Params:
        """The posterior standard deviation."""
        host, model = self._host, self._host._model
        widths = {name: host._moments(name)[1] ** 0.5 for name in model.free}
        return {name: self._give(widths[name] * model.frame(name).factor) for name in widths}

    @quietly
    def median(self) -> Params:
        """Each element's median, which is the Bayes estimate under absolute loss."""
        host = self._host
        halves = {name: np.full((1, *shape), 0.5) for name, shape in host._model.free.items()}
        return {name: self._give(host._quantiles(name)(q)[0]) for name, q in halves.items()}

    @quietly
    def mode(self) -> Params:
        """Where the joint density of the parameters, as they are named, is highest."""
        return self._natural(self._host._mode())

    @quietly
    def interval(
        self, level: float = 0.95, method: str = "equal-tailed"
    ) -> dict[str, tuple[Array, Array]]:
        """A credible interval ``(low, high)`` for each element.

        ``method`` is ``"equal-tailed"``, or ``"hdi"`` for the shortest, which is the region of
        highest density if the marginal has one peak.
        """
        host, share = self._host, check_level(level)
        shortest = check_choice(method, "method", ("equal-tailed", "hdi")) == "hdi"
        ends = {
            name: summaries.interval(host._quantiles(name), share, shape, shortest)
            for name, shape in host._model.free.items()
        }
        return {name: (self._give(low), self._give(high)) for name, (low, high) in ends.items()}

    @quietly
    def marginal(self, name: str, index: int | Index = ()) -> ProperDensity:
        """The density of one parameter, or of the element of an array at ``index``."""
        host, index = self._host, index if isinstance(index, tuple) else (index,)
        shape = host._model.free[check_choice(name, "name", host._model.free)]
        return self._give_density(host._marginal(name, self._check_index(name, shape, index)))

    @quietly
    def predictive(self) -> Density:
        """The density of a next observation, before any truncation.

        For a model that is a function it has `logpdf` and `pdf` only.
        """
        return self._give_density(self._host._predictive())

    @quietly
    def sample(self, n: int, seed: Any = None) -> Params:
        """``n`` draws of the parameters together, along a new first axis."""
        size, random = check_size(n, "n"), read_seed(seed)
        host = fresh(self._host) if is_traced(seed) else self._host
        return self._natural(host._sample(size, random))

    @quietly
    def estimate(self, loss: Callable[[Params, Params], Array]) -> Params:
        """The estimate of least posterior risk, for a JAX function ``loss(true_params, estimate)``.

        The loss need not be smooth or convex, but it must depend on each estimate that you read.

        Examples
        --------
        >>> import jaxdens as jd
        >>> post = jd.conjugate_posterior(jd.Poisson, [3, 5], {"rate": jd.Gamma(2, 1)})
        >>> best = post.estimate(lambda true, guess: (guess["rate"] / true["rate"] - 1) ** 2)
        >>> print(f"{best['rate']:.4f}")
        2.6667
        """
        host = self._host
        model, cloud = host._model, host._cloud(FINE).pruned(1e-12)
        rows = moments.choose(cloud.weights, np.linspace(0.002, 0.998, 63))
        medians = {name: on_host(value) for name, value in self.median().items()}
        starts = {
            name: namespace(values, medians[name]).concatenate([medians[name][None], values])
            for name, values in model.natural(cloud.take(rows)).items()
        }
        params = {name: (shape, float) for name, shape in model.form.shapes}
        staged = stage_beside(self, loss, "loss(true_params, estimate)", params, params)
        cloud = cloud.padded()
        best = run(least_risk, model, staged, model.natural(cloud.params), cloud.weights, starts)
        if not is_traced(*best.values()) and any(np.isnan(a).any() for a in best.values()):
            raise ValueError(
                "the expected loss is not finite at any estimate tried; check the loss"
            )
        return {name: self._give(best[name]) for name in model.free}

    @quietly
    def update(
        self,
        data: Any,
        *,
        counts: ArrayLike | None = None,
        right_censored: ArrayLike | None = None,
        left_censored: ArrayLike | None = None,
    ) -> Self:
        """The posterior of the old rows and these together. A single row may come alone."""
        options = {
            "counts": counts,
            "right_censored": right_censored,
            "left_censored": left_censored,
        }
        host = self._known
        model, batch = stream.read_batch(host._model, data, **options)
        if batch is None:
            return self
        updated = host._updated(model, batch)
        if not is_traced(*jax.tree.leaves(updated)):
            updated._set(_from_jax=is_jax(self) or self._from_jax or stream.from_jax(data))
        return updated

    def __repr__(self) -> str:
        leaves = jax.tree.leaves(self)
        title = f"{self._title} of {getattr(self._model.form.source, '__name__', 'a function')}"
        known = all(isinstance(leaf, np.ndarray | np.generic | jax.Array) for leaf in leaves)
        if is_traced(*leaves) or not known or self._model.case.size.ndim:
            return f"<{title}>"
        ends = self.interval()
        columns = {"mean": self.mean(), "std": self.std()}
        columns |= {
            "2.5%": {n: e[0] for n, e in ends.items()},
            "97.5%": {n: e[1] for n, e in ends.items()},
        }
        note = "" if self.converged else " (not converged)"
        lines = reports.table(columns | self._more_columns())
        return f"{title} after {self._known._count():,.8g} observations{note}\n{lines}"

    def _more_columns(self) -> dict[str, Params]:
        return {}

    @cached_property
    def _known(self) -> Self:
        """This posterior with NumPy arrays, and float64, for every leaf whose value is known."""
        if self._model.case.size.ndim:
            raise ValueError(
                "this is a batch of posteriors made by vmap; call its methods under vmap"
            )
        if not is_jax(self):
            return self

        def widened(leaf: Array) -> Array:
            leaf = on_host(leaf)
            return widen(leaf) if leaf.dtype.kind == "f" else leaf

        return jax.tree.map(widened, self)

    @property
    def _host(self) -> Self:
        self._known._report()
        return self._known

    def _check_index(self, name: str, shape: Index, index: Index) -> Index:
        fits = len(index) == len(shape) and all(
            -n <= k < n for k, n in zip(index, shape, strict=True)
        )
        if not fits:
            raise ValueError(
                f"{name} has shape {shape}, so index must pick one element, not {index}"
            )
        return tuple(k % n for k, n in zip(index, shape, strict=True))

    def _give(self, result: Array, dtype: Any = None) -> Array:
        return to_caller(result, dtype or self._model.form.dtype, self._from_jax or is_jax(self))

    def _natural(self, params: Params) -> Params:
        model = self._known._model
        values = model.natural({name: params[name] for name in model.free})
        return {name: self._give(value) for name, value in values.items()}

    def _give_density(self, density: Any) -> Any:
        return to_jax(density) if self._from_jax or is_jax(self) else density
