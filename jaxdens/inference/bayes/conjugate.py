"""Posteriors that have the form of their prior."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxdens import densities as families
from jaxdens.boundary.arrays import fresh, on_host
from jaxdens.boundary.random import Random
from jaxdens.densities import Beta, Gamma, MultivariateNormal, Normal, compound
from jaxdens.densities.univariate import Univariate
from jaxdens.engine.arrays import Array, add_with_carry, constant, is_traced, matmul, namespace
from jaxdens.inference.bayes import stream, summaries
from jaxdens.inference.bayes.posterior import Posterior, quietly
from jaxdens.inference.bayes.stream import Batch
from jaxdens.inference.bayes.summaries import Cloud, Index, Quantiles
from jaxdens.inference.model import Model, Params


class _Sums(NamedTuple):
    """All that the rows have said. Their values are counted from the first, which keeps digits."""

    count: Array
    total: Array
    evidence: Array


def _normal_mean(law: Normal, scale: Array, n: Array, mean: Array) -> Params:
    xp = namespace(mean, scale, law.scale)
    spread = xp.hypot(law.scale, scale / n**0.5)
    gain, rest = (law.scale / spread) ** 2, scale / n**0.5 / spread
    # Stepping from the nearer end keeps the digits, whichever of prior and data is the firmer.
    loc = xp.where(gain < 0.5, law.loc + gain * (mean - law.loc), mean + rest**2 * (law.loc - mean))
    return {"loc": loc, "scale": law.scale * rest}


def _mean_vector(law: MultivariateNormal, fixed: Params, n: Array, mean: Array) -> Params:
    xp, noise = namespace(mean, fixed["covariance"], law.covariance), fixed["covariance"] / n
    units = xp.diagonal(law.covariance + noise) ** 0.5
    total = (law.covariance + noise) / units / units[:, None]
    gain = (xp.linalg.solve(total, law.covariance / units[:, None]) / units[:, None]).T
    matrix = matmul(gain, noise)
    return {"loc": law.loc + matmul(gain, mean - law.loc), "covariance": matrix / 2 + matrix.T / 2}


def _trials(law: Beta, fixed: Params, n: Array, mean: Array) -> Params:
    return {"a": law.a + n * mean, "b": law.b + n * (fixed.get("n", 1) - mean)}


def _beta_binomial(law: Beta, fixed: Params) -> compound.BetaBinomial:
    if is_traced(fixed["n"]):
        raise TypeError("a binomial's predictive needs a known n; call predictive() outside jit")
    return compound.BetaBinomial(int(fixed["n"]), law.a, law.b)


def _widened(law: Normal, scale: Array) -> Array:
    return namespace(law.scale, scale).hypot(law.scale, scale)


class _Pair(NamedTuple):
    name: str
    law: type
    learn: Callable[[Any, Params, Array, Array], Params]  # From the rows' count and mean.
    predict: Callable[[Any, Params], Any]


_PAIRS: dict[Any, _Pair] = {
    Normal: _Pair(
        "loc",
        Normal,
        lambda law, fixed, n, mean: _normal_mean(law, fixed["scale"], n, mean),
        lambda law, fixed: Normal(law.loc, _widened(law, fixed["scale"])),
    ),
    families.LogNormal: _Pair(
        "mu",
        Normal,
        lambda law, fixed, n, mean: _normal_mean(law, fixed["sigma"], n, mean),
        lambda law, fixed: families.LogNormal(law.loc, _widened(law, fixed["sigma"])),
    ),
    MultivariateNormal: _Pair(
        "loc",
        MultivariateNormal,
        _mean_vector,
        lambda law, fixed: law._with({"covariance": law.covariance + fixed["covariance"]}),
    ),
    families.Bernoulli: _Pair(
        "p", Beta, _trials, lambda law, _: families.Bernoulli(law.a / (law.a + law.b))
    ),
    families.Binomial: _Pair("p", Beta, _trials, _beta_binomial),
    families.Poisson: _Pair(
        "rate",
        Gamma,
        lambda law, _, n, mean: {"shape": law.shape + n * mean, "rate": law.rate + n},
        lambda law, _: compound.GammaPoisson(law.shape, law.rate),
    ),
    families.Exponential: _Pair(
        "rate",
        Gamma,
        lambda law, _, n, mean: {"shape": law.shape + n, "rate": law.rate + n * mean},
        lambda law, _: compound.Lomax(law.shape, law.rate),
    ),
}


@quietly
def conjugate_posterior(
    family: Any,
    data: ArrayLike | None,
    prior: Mapping[str, Any],
    *,
    fixed: Mapping[str, ArrayLike] | None = None,
    counts: ArrayLike | None = None,
) -> "ConjugatePosterior":
    """The exact posterior of one parameter. ``data=None`` gives the prior.

    ====================== ========= ====================== ==============
    family                 parameter prior                  fixed
    ====================== ========= ====================== ==============
    `Normal`               loc       `Normal`               scale
    `LogNormal`            mu        `Normal`               sigma
    `MultivariateNormal`   loc       `MultivariateNormal`   covariance
    `Bernoulli`            p         `Beta`
    `Binomial`             p         `Beta`                 n
    `Poisson`              rate      `Gamma`
    `Exponential`          rate      `Gamma`
    ====================== ========= ====================== ==============

    Examples
    --------
    >>> import jaxdens as jd
    >>> jd.conjugate_posterior(jd.Bernoulli, [1, 1, 0], {"p": jd.Beta(1, 1)}).marginal("p")
    Beta(a=3, b=2)
    """
    if not isinstance(family, type) or family not in _PAIRS:
        names = ", ".join(known.__name__ for known in _PAIRS)
        raise TypeError(f"family must be one of {names}, not {family!r}; use grid_posterior")
    model, _ = stream.open_model(family, None, prior, fixed=fixed)
    pair = _PAIRS[family]
    law = model.priors.get(pair.name)
    if list(model.free) != [pair.name] or type(law) is not pair.law:
        raise ValueError(
            f"{family.__name__} is conjugate with a {pair.law.__name__} prior on {pair.name} and "
            "every other parameter fixed; for anything else, use grid_posterior"
        )
    if getattr(data, "dtype", None) == np.float32:
        model = model.replace(form=model.form._replace(dtype=np.dtype(np.float32)))
    return ConjugatePosterior(model).update(data, counts=counts)


class ConjugatePosterior(Posterior):
    """See `conjugate_posterior`. Its data and parameters are not standardised."""

    _leaves, _static = ("_model", "_law", "_origin", "_sums", "_lost"), ("_from_jax",)
    _title = "Conjugate posterior"
    _law: Any
    _origin: Array
    _sums: _Sums
    _lost: _Sums  # What rounding has dropped from them.

    def __init__(self, model: Model) -> None:
        priors = jax.tree.map(lambda leaf: on_host(leaf) * np.float64(1), model.priors)
        (law,), origin = priors.values(), np.zeros(model.case.frame.offset.shape)
        sums = _Sums(np.zeros(()), origin, np.zeros(()))
        self._set(_model=model.replace(priors=priors), _law=law, _origin=origin, _from_jax=False)
        self._set(_sums=sums, _lost=sums)

    @property
    def _pair(self) -> _Pair:
        return _PAIRS[self._model.family]

    def _updated(self, model: Model, batch: Batch) -> Self:
        if batch.keys() != {"exact"}:
            raise ValueError("censored rows have no conjugate posterior; use grid_posterior")
        parts = batch["exact"], model.case.fixed, model.priors[self._pair.name], self._sums
        xp = jnp if is_traced(*jax.tree.leaves(parts)) else np
        (x, mass), fixed, prior, sums = jax.tree.map(
            xp.asarray, parts if xp is np else fresh(parts)
        )
        values = xp.log(x) if model.family is families.LogNormal else x
        origin = xp.where(sums.count > 0, self._origin, constant(values[mass.argmax()]))
        origin = origin if self._pair.name in ("loc", "mu") else 0 * origin
        count, count_lost = add_with_carry(sums.count, self._lost.count, mass.sum())
        total, total_lost = add_with_carry(
            sums.total, self._lost.total, matmul(mass, values - origin)
        )
        law = prior._with(self._pair.learn(prior, fixed, count, origin + total / count))
        law = jax.tree.map(
            lambda leaf: leaf + 0 * total.sum(), law
        )  # Bad traced rows spoil it all.
        model = model if xp is np else self._model  # A scan needs the same structure back.
        if isinstance(law, MultivariateNormal):
            law._set(_layout=model.form.layout)

        # Bayes' rule gives the evidence at any value of the parameter.
        at = law.mean()
        gain = matmul(mass, model.density(fixed | {self._pair.name: at}).logpdf(x))
        gain += self._law.logpdf(at) - law.logpdf(at)
        evidence, evidence_lost = add_with_carry(sums.evidence, self._lost.evidence, gain)
        changes = {"_law": law, "_origin": origin, "_model": model}
        sums, lost = _Sums(count, total, evidence), _Sums(count_lost, total_lost, evidence_lost)
        return self._with(changes | {"_sums": sums, "_lost": lost})

    def _count(self) -> Array:
        return self._sums.count

    def _converged(self) -> Array:
        return abs(self._sums.evidence) < np.inf

    def _log_evidence(self) -> Array:
        return self._sums.evidence

    def _elements(self) -> Any:
        """A univariate family with an entry for each element."""
        law = self._law
        if isinstance(law, MultivariateNormal):
            return Normal(law.loc, namespace(law.covariance).diagonal(law.covariance) ** 0.5)
        return law

    def _moments(self, name: str) -> tuple[Array, Array]:
        return self._elements().mean(), self._elements().var()

    def _quantiles(self, name: str) -> Quantiles:
        return self._elements().ppf

    def _check_index(self, name: str, shape: Index, index: Index) -> Index:
        """No index is needed for the whole of a mean vector."""
        return super()._check_index(name, shape, index) if index else index

    def _marginal(self, name: str, index: Index) -> Any:
        return self._typed(summaries.element(self._elements(), index) if index else self._law)

    def _predictive(self) -> Any:
        return self._typed(self._pair.predict(self._law, self._model.case.fixed))

    def _typed(self, density: Any) -> Any:
        return jax.tree.map(lambda leaf: self._give(leaf), density)

    def _sample(self, n: int, random: Random) -> Params:
        return {self._pair.name: self._law._layout.write(self._law._sample(n, random))}

    def _mode(self) -> Params:
        law = self._law
        xp = namespace(*jax.tree.leaves(law))
        if isinstance(law, Gamma):
            return {"rate": xp.maximum(law.shape - 1, 0) / law.rate}
        if isinstance(law, Beta):
            peaked = (law.a > 1) & (law.b > 1)
            inner = (law.a - 1) / xp.where(peaked, law.a + law.b - 2, 1)
            flat = (law.a == 1) & (law.b == 1)
            return {"p": xp.where(peaked, inner, xp.where(flat, 0.5, law.a > law.b))}
        return {self._pair.name: law.loc}

    def _cloud(self, size: int = 0) -> Cloud:
        law = self._law
        if isinstance(law, Univariate):
            # Probabilities that crowd towards both ends serve the tails as well as the middle.
            z = np.linspace(-7, 7, 2**15)
            z = z if not is_traced(*jax.tree.leaves(law)) else z * 5 / 7
            weights = Normal().pdf(z)
            return Cloud({self._pair.name: law.ppf(Normal().cdf(z))}, weights / weights.sum())
        white, weights = summaries.normal_points(law.dim)
        return Cloud({"loc": law.loc + matmul(white, law._root().T)}, weights)
