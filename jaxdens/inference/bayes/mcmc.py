"""The posterior as draws from Markov chains."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from jaxdens.boundary.checks import check_choice, check_size
from jaxdens.boundary.random import read_seed
from jaxdens.boundary.warnings import warn
from jaxdens.engine.arrays import Array, constant, is_traced, matmul, namespace
from jaxdens.engine.search import solve_increasing
from jaxdens.engine.special import LOG_ROOT_TWO_PI
from jaxdens.inference import matching
from jaxdens.inference.bayes import chains as running
from jaxdens.inference.bayes import samplers, stream
from jaxdens.inference.bayes.diagnostics import diagnose
from jaxdens.inference.bayes.peaks import find_mode, scatter
from jaxdens.inference.bayes.posterior import Posterior, quietly
from jaxdens.inference.bayes.stream import Batch, History
from jaxdens.inference.bayes.summaries import Cloud
from jaxdens.inference.constraints import Space
from jaxdens.inference.model import Model, Params
from jaxdens.inference.parameters import read_dict
from jaxdens.inference.running import run, stage_beside

MOST_NUMBERS = 2**28  # Chains times draws times unknowns.
_MOST_RHAT, _LEAST_ESS, _MOST_DIVERGED = 1.05, 100, 0.005


@quietly
def mcmc_posterior(
    model: Any,
    data: Any,
    prior: Any,
    *,
    sampler: str = "metropolis",
    draws: int = 2000,
    chains: int = 4,
    warmup: int = 1000,
    thin: int | None = None,
    conditionals: Mapping[str, Callable[[Array, Params], Array]] | None = None,
    seed: Any = None,
    fixed: Mapping[str, ArrayLike] | None = None,
    **options: Any,
) -> "MCMCPosterior":
    """The posterior by Markov chain Monte Carlo, for any number of parameters.

    Chains that have not mixed give a `ConvergenceWarning`. The arguments not listed here are
    `grid_posterior`'s.

    Parameters
    ----------
    sampler : {"metropolis", "gibbs", "nuts"}
        Adaptive Metropolis-Hastings, which is quickest up to about ten numbers; Gibbs sampling; or
        the No-U-Turn sampler, which needs the ``mcmc`` extra.
    draws, chains, warmup : int
        Draws kept from each chain, the chains, and the draws that first tune them.
    thin : int, optional
        Steps for each draw. The default is one, or for Metropolis half the free numbers.
    conditionals : dict of functions, optional
        For Gibbs: ``draw(key, params)`` gives a draw of the parameter that it is listed under,
        given the data and the others. Those not listed take Metropolis steps.
    seed : int, NumPy Generator or JAX key, optional

    Examples
    --------
    >>> import jaxdens as jd
    >>> post = jd.mcmc_posterior(jd.Poisson, [3, 5], {"rate": jd.Gamma(4, 1)}, seed=0)
    >>> print(f"{post.mean()['rate']:.1f}, R-hat {post.rhat['rate']:.2f}")
    4.0, R-hat 1.00
    """
    check_choice(sampler, "sampler", ("metropolis", "gibbs", "nuts"))
    opened, history = stream.open_model(model, data, prior, fixed=fixed, **options)
    thin = max(1, opened.unknowns // 2 * (sampler == "metropolis")) if thin is None else thin
    sizes = {"draws": (draws, 4), "warmup": (warmup, 20), "chains": (chains, 1), "thin": (thin, 1)}
    for name, (size, least) in sizes.items():
        if check_size(size, name) < least:
            raise ValueError(f"{name} must be at least {least}, not {size}")
    if chains * (draws + warmup) * opened.unknowns > MOST_NUMBERS:
        raise ValueError(
            f"the draws would be over {MOST_NUMBERS:,} numbers; keep fewer, with thin="
        )
    uniforms = read_seed(seed).random((2,))
    key = namespace(uniforms).floor(uniforms * 2**31).astype(np.uint32)

    given = read_dict(conditionals, "conditionals")
    if given and sampler != "gibbs":
        raise ValueError('conditionals are for sampler="gibbs"')
    params = {name: (shape, float) for name, shape in opened.form.shapes}
    staged = {
        name: stage_beside(
            (opened, history, key),
            _Conditional(function),
            f"conditionals[{name!r}]",
            ((2,), np.uint32),
            params,
            shape=opened.free[check_choice(name, "a name in conditionals", opened.free)],
        )
        for name, function in given.items()
    }
    method: samplers.Sampler = samplers.Metropolis(thin)
    if sampler != "metropolis":
        method = (
            samplers.Gibbs(thin, staged) if sampler == "gibbs" else samplers.NoUTurn(thin, warmup)
        )
    settings = running.Settings(draws, warmup, chains)
    return MCMCPosterior(opened, history, method, settings, key, stream.from_jax(data))


class _Conditional(NamedTuple):
    """The caller's function, of a key's data."""

    function: Callable[[Array, Params], Array]

    def __call__(self, key: Array, params: Params) -> Array:
        return self.function(jax.random.wrap_key_data(key, impl="threefry2x32"), params)


class MCMCPosterior(Posterior):
    """See `mcmc_posterior`."""

    _leaves = "_model", "_history", "_spaces", "_sampler", "_seed", "_u", "_checks"
    _static = "_settings", "_from_jax"
    _title = "MCMC posterior"
    _history: History
    _spaces: dict[str, Space]
    _sampler: samplers.Sampler
    _seed: Array
    _u: Array
    _checks: tuple[Params, Params, Array, Array]  # R-hat, effective size, divergences, precision.
    _settings: running.Settings

    def __init__(
        self,
        model: Model,
        history: History,
        sampler: samplers.Sampler,
        settings: running.Settings,
        seed: Array,
        from_jax: bool,
        hint: Params | None = None,
    ) -> None:
        whole = matching.confine(stream.with_history(model, history, tight=True))
        u, diverged = running.sample(whole, sampler, settings, seed, hint)
        self._set(_model=model, _history=history, _spaces=whole.case.spaces, _sampler=sampler)
        self._set(_seed=seed, _u=u, _settings=settings, _from_jax=from_jax)
        xp, rhat, ess = namespace(u), {}, {}
        for name, values in self._cloud().params.items():
            columns = constant(values).reshape(*u.shape[:2], -1).transpose(2, 0, 1)
            rhat[name], ess[name] = (a.reshape(values.shape[1:]) for a in diagnose(columns))
        # An accept test needs the log posterior to within a small fraction of one.
        precise = (self._count() * np.finfo(u.dtype).eps < 0.01) & xp.isfinite(u).all()
        low, high = self._chart.limits(u.dtype).T
        precise &= ((u < low + 3) | (u > high - 3)).mean(axis=(0, 1)).max() < 0.002
        self._set(_checks=(rhat, ess, diverged, precise))
        if not is_traced(u) and not self._converged():
            warn(self._fault())

    @property
    def rhat(self) -> Params:
        """Rank-normalised split R-hat for each element. It is near one if the chains agree."""
        return {name: self._give(self._checks[0][name]) for name in self._model.free}

    @property
    def ess(self) -> Params:
        """How many independent draws the chains are worth, for the bulk of each element's law."""
        return {name: self._give(self._checks[1][name]) for name in self._model.free}

    @property
    def divergences(self) -> Array:
        """How many steps of NUTS diverged after the warm-up."""
        return self._give(self._checks[2], int)

    @property
    @quietly
    def draws(self) -> Params:
        """The draws in order, with the shape ``(chains, draws, ...)``."""
        return self._natural(self._known._chart.constrain(self._known._u))

    @property
    def _chart(self) -> Model:
        return self._model.with_case(spaces=self._spaces)

    def _more_columns(self) -> dict[str, Params]:
        return {"rhat": self.rhat, "ess": self.ess}

    def _count(self) -> Array:
        return stream.count(*self._history)

    def _cloud(self, size: int = 0) -> Cloud:
        return Cloud.at(self._chart, self._u.reshape(-1, self._u.shape[-1]))

    def _mixed(self, name: str) -> Array:
        rhat, ess = (part[name] for part in self._checks[:2])
        return (rhat.max() < _MOST_RHAT) & (ess.min() >= _LEAST_ESS)

    def _converged(self) -> Array:
        good = self._checks[3] & (self._checks[2] <= _MOST_DIVERGED * self._u[..., 0].size)
        for name in self._model.free:
            good = good & self._mixed(name)
        return good

    def _fault(self) -> str:
        rhat, ess, diverged, precise = self._checks
        if not np.isfinite(self._u).all():
            return "some draws are not finite; check that each conditional stays within its bounds"
        for name in (name for name in self._model.free if not self._mixed(name)):
            return (
                f"the chains have not mixed in {name} (R-hat {rhat[name].max():.2f}, effective "
                f"size {ess[name].min():.0f}); draw more, try another sampler, or reparametrise"
            )
        if not precise:
            return "the posterior is improper, or nearer a bound than floats can be; firm the prior"
        return f"{diverged} steps diverged, so part of the posterior is missed; reparametrise"

    def _centre(self) -> Params:
        return self._chart.constrain(namespace(self._u).median(self._u[0], axis=0))

    def _mode(self) -> Params:
        return find_mode(self._model, self._history, self._centre())

    def _updated(self, model: Model, batch: Batch) -> Self:
        if getattr(self._sampler, "conditionals", None):
            raise TypeError("the conditionals hold the old data; call mcmc_posterior with all rows")
        parts = self._sampler, self._settings, self._seed + np.uint32(1), self._from_jax
        return type(self)(model, stream.append(self._history, batch), *parts, self._centre())

    def _log_evidence(self) -> Array:
        whole = stream.with_history(self._chart, self._history, tight=True)
        return run(_bridge, whole, self._u, self._seed)


def _bridge(model: Model, u: Array, seed: Array) -> Array:
    """The log of the posterior's mass, by Meng and Wong's optimal bridge to a normal law.

    The first half of each chain fits that law and the second meets it, since one set for both
    would bias the result.
    """
    half, dim = u.shape[1] // 2, u.shape[2]
    fitted, own = u[:, :half].reshape(-1, dim), u[:, -half:].reshape(-1, dim)
    centre = fitted.mean(axis=0)
    root = jnp.linalg.cholesky(matmul((fitted - centre).T, fitted - centre) / len(fitted))
    fresh = jax.random.normal(
        jax.random.wrap_key_data(~seed, impl="threefry2x32"), own.shape, u.dtype
    )
    white = jnp.concatenate([jnp.linalg.solve(root, (own - centre).T).T, fresh])
    heights = lax.map(
        model.log_posterior, scatter(centre, root, white), batch_size=model.together(16)
    )
    ratios = heights + (white * white).sum(axis=1) / 2 + jnp.log(jnp.diagonal(root)).sum()
    middle = jnp.median(ratios[: len(own)])

    def excess(shift: Array) -> Array:
        return 0.5 - jax.nn.sigmoid(ratios - middle - shift).mean()

    return middle + solve_increasing(excess, middle, limit=1e4) + dim * LOG_ROOT_TWO_PI
