"""The samplers, the constraints' Jacobians and the diagnostics."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats

import jaxdens as jd
from jaxdens.inference.bayes.diagnostics import diagnose
from jaxdens.inference.constraints import Covariance, Interval, Simplex, WideInterval

slow = partial(pytest.param, marks=pytest.mark.slow)


def near(post, name, mean):
    """Within four Monte Carlo errors."""
    assert np.all(abs(post.mean()[name] - mean) < 4 * post.std()[name] / post.ess[name] ** 0.5)


@pytest.mark.parametrize("sampler", ["metropolis", "gibbs", slow("nuts")])
def test_eight_schools(sampler):
    options = {"constraints": {"tau": "positive"}, "sampler": sampler, "draws": 5001}
    post = jd.mcmc_posterior(*oracles.SCHOOLS, seed=0, **options)
    near(post, "mu", 4.397)
    near(post, "tau", 3.598)
    assert max(post.rhat.values()) < 1.01
    assert min(post.ess.values()) > 2000
    assert post.draws["tau"].shape == (4, 5001)
    assert post.marginal("tau").cdf(0) == 0
    again, other = (jd.mcmc_posterior(*oracles.SCHOOLS, seed=k, **options) for k in (0, 1))
    assert_array_equal(again.draws["mu"], post.draws["mu"])
    assert other.mean() != post.mean()


def school(params, row):
    effect = params["mu"] + params["tau"] * params["effects"][row[2]]
    return jd.Normal(effect, row[1]).logpdf(row[0])


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["metropolis", "nuts"])
def test_each_school_with_its_own_effect(sampler):
    _, data, prior = oracles.SCHOOLS
    prior = prior | {"effects": jd.Normal(np.zeros(8))}
    options = {"constraints": {"tau": "positive"}, "sampler": sampler, "seed": jax.random.key(0)}
    post = jd.mcmc_posterior(school, (*data, np.arange(8)), prior, **options)
    near(post, "mu", 4.397)
    near(post, "tau", 3.598)


@pytest.mark.slow
def test_gibbs_with_conditionals(rng):
    x = 1e6 + 3 * rng.normal(size=12)

    def loc(key, params):
        return x.mean() + params["scale"] / 12**0.5 * jax.random.normal(key)

    def scale(key, params):
        return (((x - params["loc"]) ** 2).sum() / jd.Gamma(6, 0.5).sample(1, seed=key)[0]) ** 0.5

    def prior(params):
        return -jnp.log(params["scale"])

    sample = partial(jd.mcmc_posterior, jd.Normal, x, prior, sampler="gibbs", seed=0)
    for conditionals in ({"loc": loc}, {"loc": loc, "scale": scale}):
        post = sample(conditionals=conditionals)
        near(post, "loc", x.mean())
        near(post, "scale", stats.gengamma(5.5, -2, scale=x.std() * 6**0.5).mean())
    assert post.ess["loc"] > 6000
    with pytest.raises(ValueError, match="must return one number"):
        sample(conditionals={"loc": lambda key, params: jnp.ones(2)})


@pytest.mark.slow
def test_a_simplex_and_a_covariance(rng):
    def category(params, x):
        return jnp.log(params["p"][x])

    options = {"init": {"p": np.ones(3) / 3}, "constraints": {"p": "simplex"}}
    arguments = category, [0, 0, 1, 0, 2], lambda params: np.log(2.0)
    post, law = jd.mcmc_posterior(*arguments, seed=0, **options), stats.dirichlet([4, 2, 2])
    near(post, "p", law.mean())
    assert_allclose(post.log_evidence, np.log(2 * 6 / 5040), atol=0.02)
    grid = jd.grid_posterior(*arguments, **options)
    assert_allclose(grid.std()["p"] ** 2, law.var(), rtol=1e-6)
    assert_allclose(grid.median()["p"], stats.beta([4, 2, 2], [4, 6, 6]).median(), atol=2e-3)

    x = rng.normal(size=(20, 2)) @ [[30, 1], [0, 0.5]]
    post = jd.mcmc_posterior(
        jd.MultivariateNormal, x, lambda params: 0.0, fixed={"loc": [0, 0]}, seed=0
    )
    near(post, "covariance", stats.invwishart(17, x.T @ x).mean())


@pytest.mark.parametrize(
    ("space", "shape"),
    [
        (Interval(None, np.float64(2)), (2,)),
        (Interval(np.float64(-1), np.float64(2)), (2,)),
        (WideInterval(np.array([-50.0, 1]), np.array([900.0, 3])), (2,)),
        (WideInterval(np.array([-50.0, 1])), (2,)),
        (Simplex(), (4,)),
        (Covariance(), (3, 3)),
    ],
)
def test_jacobians(space, shape, rng):
    def elements(u):
        value = space.constrain(u, shape)
        return value[np.tril_indices(3)] if value.ndim == 2 else value[: len(u)]

    u = rng.normal(size=space.size(shape))
    slopes = [(elements(u + step) - elements(u - step)) / 2e-6 for step in 1e-6 * np.eye(len(u))]
    assert_allclose(space.log_volume(u, shape), np.linalg.slogdet(slopes)[1], atol=1e-7)


def test_diagnostics_of_known_chains(rng):
    memories = np.array([0, 0.5, 0.9])
    draws = np.stack([signal.lfilter([1], [1, -a], rng.normal(size=(4, 20_000))) for a in memories])
    rhat, ess = diagnose(np.exp(draws))
    assert (rhat < 1.005).all()
    assert_allclose(ess, 80_000 * (1 - memories) / (1 + memories), rtol=0.1)
    first = (np.arange(4) == 0)[:, None]
    faulty = draws[0] + first, draws[0] * (1 + 3 * first), draws[0] + np.linspace(0, 2, 20_000)
    assert (diagnose(np.stack([*faulty, 0 * draws[0]]))[0] > 1.05).all()


@pytest.mark.slow
def test_chains_that_have_not_mixed(rng):
    x, prior = np.r_[rng.normal(size=20), 300 + rng.normal(size=20)], {"loc": jd.Normal(150, 500)}
    x[20:] = 300 - x[:20]
    with pytest.warns(jd.ConvergenceWarning, match="have not mixed in loc"):
        post = jd.mcmc_posterior(jd.Cauchy, x, prior, fixed={"scale": 1}, sampler="gibbs", seed=0)
    assert not post.converged


@pytest.mark.slow
def test_float32_rows_by_the_million(rng):
    x = np.float32(5 + rng.normal(size=10**6))
    options = {"prior": {"loc": jd.Normal()}, "fixed": {"scale": 1}}
    post = jd.mcmc_posterior(jd.Normal, x, draws=300, warmup=200, seed=0, **options)
    exact = jd.conjugate_posterior(jd.Normal, x, **options)
    near(post, "loc", exact.mean()["loc"])
    assert_allclose(post.std()["loc"], exact.std()["loc"], rtol=0.1)


@pytest.mark.slow
def test_under_jit_and_vmap():
    def mean(x):
        post = jd.mcmc_posterior(jd.Exponential, x, {"rate": jd.Gamma(3, 1)}, seed=0)
        return post.mean()["rate"]

    x = np.array([[1.0, 3.0], [0.5, 0.5], [1.0, -1.0]])
    means, slopes = jax.jit(jax.vmap(jax.value_and_grad(mean)))(x)
    assert_allclose(means, [1, 2.5, np.nan], rtol=0.03)
    assert np.isnan(slopes).all()


def test_bad_options():
    sample = partial(jd.mcmc_posterior, jd.Poisson, [1], {"rate": jd.Gamma(1)})
    for options, message in [
        ({"sampler": "hmc"}, "sampler must be one of"),
        ({"draws": 0}, "draws must be at least"),
        ({"draws": 10**9}, "keep fewer"),
        ({"conditionals": {"rate": max}}, "are for sampler"),
        ({"conditionals": {"mu": max}, "sampler": "gibbs"}, "name in conditionals"),
    ]:
        with pytest.raises(ValueError, match=message):
            sample(**options)
