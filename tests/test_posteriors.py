"""What every posterior promises, and the conjugate and Laplace ones against closed forms."""

import pickle
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, stats

import jaxdens as jd

COUNTS, PRIOR = np.array([3.0, 5, 0, 2]), {"rate": jd.Gamma(2, 1)}
EXACT = stats.gamma(12, scale=1 / 5)
# Each method, and its error in standard deviations.
METHODS = {
    "conjugate": (jd.conjugate_posterior, 1e-6),
    "placed": (jd.grid_posterior, 1e-5),
    "uneven": (partial(jd.grid_posterior, grid={"rate": np.geomspace(0.05, 15, 150)}), 1e-5),
    "laplace": (jd.laplace_posterior, 0.5),
    "metropolis": (partial(jd.mcmc_posterior, draws=20_000, seed=0), 0.05),
}


@cache
def built(name):
    return METHODS[name][0](jd.Poisson, COUNTS, PRIOR)


@pytest.fixture(params=METHODS)
def case(request):
    error = METHODS[request.param][1]
    return built(request.param), partial(assert_allclose, rtol=0, atol=error * EXACT.std())


def evidence(likelihood, prior):
    ends = prior.ppf([1e-14, 1 - 1e-14])
    return np.log(integrate.quad(lambda t: likelihood(t) * prior.pdf(t), *ends, epsabs=0)[0])


def test_summaries(case):
    post, close = case
    assert post.converged is True
    close(post.mean()["rate"], EXACT.mean())
    close(post.std()["rate"], EXACT.std())
    close(post.median()["rate"], EXACT.median())
    assert_allclose(post.mode()["rate"], 11 / 5, rtol=1e-5)
    close(post.interval(0.9)["rate"], EXACT.interval(0.9))
    low = optimize.brentq(lambda p: np.diff(EXACT.pdf(EXACT.ppf([p, p + 0.9])))[0], 1e-6, 0.09)
    close(post.interval(0.9, "hdi")["rate"], EXACT.ppf([low, low + 0.9]))
    expected = evidence(lambda rate: stats.poisson(rate).pmf(COUNTS).prod(), stats.gamma(2))
    close(post.log_evidence, expected)


def test_marginal_and_predictive(case):
    post, close = case
    marginal, x = post.marginal("rate"), np.array([-1, 1.5, 2.5, 4])
    for method in ("pdf", "cdf", "sf"):
        close(getattr(marginal, method)(x), getattr(EXACT, method)(x))
    assert_allclose(marginal.cdf(marginal.ppf([0.01, 0.7])), [0.01, 0.7], rtol=1e-9)
    close([marginal.mean(), marginal.var()], EXACT.stats())
    predictive, law, k = post.predictive(), stats.nbinom(12, 5 / 6), np.array([-1, 0, 2.5, 3, 9])
    close(predictive.pdf(k), law.pmf(k))
    close([predictive.cdf(k), predictive.sf(k)], [law.cdf(k), law.sf(k)])
    close([predictive.mean(), predictive.var()], law.stats())
    assert_array_equal(predictive.ppf([0.05, 0.4, 0.83]), law.ppf([0.05, 0.4, 0.83]))
    assert_allclose(predictive.sample(40_000, seed=0).var(), predictive.var(), rtol=0.04)
    assert np.isnan(predictive.pdf(np.nan))


def test_samples(case):
    post, _ = case
    draws = post.sample(20_000, seed=1)["rate"]
    assert stats.kstest(draws, post.marginal("rate").cdf).statistic < 0.015
    assert_array_equal(draws, post.sample(20_000, seed=1)["rate"])
    assert post.sample(0)["rate"].shape == (0,)


def squared(true, guess):
    return (true["rate"] - guess["rate"]) ** 2


def lopsided(true, guess):
    return jnp.maximum(4 * (true["rate"] - guess["rate"]), guess["rate"] - true["rate"])


def all_or_nothing(true, guess):
    return abs(true["rate"] - guess["rate"]) > 0.5


@pytest.mark.parametrize("name", ["conjugate", "placed"])
def test_estimates(name):
    post = built(name)
    assert_allclose(post.estimate(squared)["rate"], EXACT.mean(), rtol=1e-7)
    assert_allclose(post.estimate(lopsided)["rate"], EXACT.ppf(0.8), rtol=2e-4)
    best = optimize.brentq(lambda a: EXACT.pdf(a + 0.5) - EXACT.pdf(a - 0.5), 1.5, 3)
    assert_allclose(post.estimate(all_or_nothing)["rate"], best, atol=0.02)


def test_update_print_and_pickle(case):
    post, close = case
    close(post.update([4, 1], counts=[2, 1]).update(7).mean()["rate"], 28 / 9)
    assert post.update([]) is post
    assert "posterior of Poisson after 4 observations" in repr(post)
    jax.eval_shape(lambda post: repr(post) and None, post)
    assert pickle.loads(pickle.dumps(post)).std() == post.std()
    with pytest.raises(AttributeError, match="immutable"):
        post.anything = 1
    with pytest.raises(ValueError, match="whole numbers for Poisson, but row 1"):
        post.update([1, 1.5])
    with pytest.raises(ValueError, match="name must be one of 'rate'"):
        post.marginal("mu")


def test_passes_through_jit(case):
    def summarise(post):
        return post.mean()["rate"], post.std()["rate"], post.log_evidence, post.converged

    post, _ = case
    assert_allclose(jax.jit(summarise)(post), summarise(post), rtol=2e-3)


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.slow
def test_kinds_of_array(name):
    method = METHODS[name][0]
    assert isinstance(built(name).mean()["rate"], np.float64)
    assert isinstance(method(jd.Poisson, np.float32(COUNTS), PRIOR).std()["rate"], np.float32)
    post = method(jd.Poisson, jnp.asarray(COUNTS), PRIOR)
    assert isinstance(post.mean()["rate"], jax.Array)
    assert isinstance(post.marginal("rate").mean(), jax.Array)
    masked = np.ma.masked_invalid(np.r_[COUNTS, np.nan])
    for data in (pd.Series(COUNTS), masked, COUNTS[:, None]):
        assert_allclose(method(jd.Poisson, data, PRIOR).mean()["rate"], post.mean()["rate"], 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["conjugate", "placed", "uneven", "laplace"])
def test_built_under_jit_and_differentiated(name, x64):
    def summarise(scale):
        post = METHODS[name][0](jd.Exponential, scale * COUNTS, {"rate": jd.Gamma(20, 2)})
        values = post.mean()["rate"], post.log_evidence, post.predictive().logpdf(1.0)
        return jnp.array([*values, post.interval(0.9, "hdi")["rate"][1]])

    values, slopes = jax.jit(lambda scale: jax.jvp(summarise, (scale,), (1.0,)))(1.0)
    assert_allclose(values, summarise(1.0), rtol=1e-5)
    assert_allclose(slopes, (summarise(1.01) - summarise(0.99)) / 0.02, rtol=1e-3)


def test_the_lognormal_example():
    x = np.exp(2 + 2 * np.random.RandomState(2).standard_normal(500))
    for method in (jd.conjugate_posterior, jd.grid_posterior, jd.laplace_posterior):
        post = method(jd.LogNormal, x, {"mu": jd.Normal(0, 3)}, fixed={"sigma": 2})
        assert_allclose(post.mean()["mu"], 1.9662251317757211, rtol=1e-9)
        assert_allclose(post.std()["mu"], 0.0894029933, rtol=1e-6)
        law = stats.lognorm(np.hypot(2, 0.0894029933), scale=np.exp(1.9662251317757211))
        assert_allclose(post.predictive().logpdf([0.1, 1e4]), law.logpdf([0.1, 1e4]), rtol=1e-6)


# The data, the fixed values, the prior, SciPy's likelihood and prior, and its predictive law.
PAIRS = {
    jd.Normal: (
        [1.0, 4.0],
        {"scale": 2},
        {"loc": jd.Normal(1, 2)},
        (partial(stats.norm, scale=2), stats.norm(1, 2)),
        stats.norm(2, (4 + 4 / 3) ** 0.5),
    ),
    jd.Bernoulli: (
        [True, False, True],
        None,
        {"p": jd.Beta(2, 3)},
        (stats.bernoulli, stats.beta(2, 3)),
        stats.bernoulli(0.5),
    ),
    jd.Binomial: (
        [7, 2],
        {"n": 12},
        {"p": jd.Beta(2, 3)},
        (partial(stats.binom, 12), stats.beta(2, 3)),
        stats.betabinom(12, 11, 18),
    ),
    jd.Exponential: (
        [0.5, 0, 3],
        None,
        {"rate": jd.Gamma(4, 2)},
        (lambda rate: stats.expon(scale=1 / rate), stats.gamma(4, scale=0.5)),
        stats.lomax(7, scale=5.5),
    ),
}


def density(law, x):
    return law.pmf(x) if hasattr(law.dist, "pmf") else law.pdf(x)


@pytest.mark.parametrize("family", PAIRS)
def test_conjugate_pairs(family):
    x, fixed, prior, (model, law), following = PAIRS[family]
    post = jd.conjugate_posterior(family, x, prior, fixed=fixed)
    expected = evidence(lambda t: density(model(t), np.float64(x)).prod(), law)
    assert_allclose(post.log_evidence, expected, rtol=1e-8)
    predictive, points, q = post.predictive(), np.array([-1, 0, 1, 5, 12, 13.0]), [0.1, 0.6, 0.99]
    assert_allclose(predictive.pdf(points), density(following, points), rtol=1e-11)
    assert_allclose(predictive.cdf(points), following.cdf(points), rtol=1e-11)
    assert_allclose(predictive.sf(points), following.sf(points), rtol=1e-11)
    assert_allclose(predictive.ppf(q), following.ppf(q), rtol=1e-11)
    assert_allclose([predictive.mean(), predictive.var()], following.stats(), rtol=1e-11)
    assert_allclose(predictive.sample(50_000, seed=0).mean(), following.mean(), rtol=0.03)

    start = jd.conjugate_posterior(family, None, prior, fixed=fixed)
    scanned, _ = jax.lax.scan(lambda post, x: (post.update(x), None), start, jnp.asarray(x))
    assert_allclose(scanned.log_evidence, expected, rtol=1e-5)
    assert_allclose(list(scanned.mean().values()), list(post.mean().values()), rtol=1e-6)


def test_a_mean_vector(rng):
    noise, spread, centre = np.array([[2, 0.6], [0.6, 1]]), np.array([[4, -1], [-1, 3.0]]), [1, -1]
    x = pd.DataFrame(rng.normal(size=(5, 2)), columns=["a", "b"])
    prior = {"loc": jd.MultivariateNormal(pd.Series(centre, x.columns), spread)}
    matrix = np.linalg.inv(np.linalg.inv(spread) + 5 * np.linalg.inv(noise))
    mean = matrix @ (np.linalg.solve(spread, centre) + np.linalg.solve(noise, x.sum()))
    joint = np.kron(np.ones((5, 5)), spread) + np.kron(np.eye(5), noise)
    expected = stats.multivariate_normal(np.tile(centre, 5), joint).logpdf(x.to_numpy().ravel())
    for method in (jd.conjugate_posterior, jd.grid_posterior):
        post = method(jd.MultivariateNormal, x[:2], prior, fixed={"covariance": noise})
        post = post.update(x[["b", "a"]][2:4]).update(x.to_numpy()[4])
        assert_allclose(post.mean()["loc"], mean, rtol=1e-6)
        assert_allclose(post.marginal("loc", 1).var(), matrix[1, 1], rtol=1e-6)
        assert_allclose(post.log_evidence, expected, rtol=1e-7)
        following = post.predictive()
        law = stats.multivariate_normal(mean, matrix + noise)
        assert_allclose(following.logpdf(x), law.logpdf(x), rtol=1e-6)
        assert_allclose(following.cov(), law.cov, rtol=1e-6)
        assert_allclose(np.cov(following.sample(50_000, seed=0).T), law.cov, atol=0.05)


@given(st.lists(st.floats(-1e3, 1e3), min_size=1, max_size=12), st.randoms(use_true_random=False))
def test_conjugate_updates_in_any_order(values, random):
    x = 1.7e9 + np.array(values)
    start = jd.conjugate_posterior(
        jd.Normal, None, {"loc": jd.Normal(0, 1e12)}, fixed={"scale": 30}
    )
    cut, mixed = random.randint(0, len(x)), np.array(random.sample(list(x), len(x)))
    post = start.update(mixed[:cut]).update(mixed[cut:])
    assert_allclose(post.mean()["loc"] - 1.7e9, np.mean(values), atol=1e-5)
    assert_allclose(post.std()["loc"], 30 / len(x) ** 0.5)
    assert_allclose(post.log_evidence, start.update(x).log_evidence, rtol=1e-7)


def test_laplace_is_normal_in_the_log():
    post = built("laplace")
    law = stats.lognorm(12**-0.5, scale=12 / 5)
    assert_allclose([post.mean()["rate"], post.std()["rate"] ** 2], law.stats(), rtol=1e-9)
    assert_allclose(post.interval()["rate"], law.interval(0.95), rtol=1e-9)
    assert_allclose(post.marginal("rate").pdf([1.0, 4.0]), law.pdf([1.0, 4.0]), rtol=1e-5)


@pytest.mark.slow
def test_column_names_are_learnt_from_the_first_table():
    table, prior = (
        pd.DataFrame({"x": [0.0, 0], "y": [9.0, 9]}),
        jd.MultivariateNormal([0, 0], np.eye(2)),
    )
    for method in (jd.conjugate_posterior, jd.grid_posterior):
        post = method(jd.MultivariateNormal, None, {"loc": prior}, fixed={"covariance": np.eye(2)})
        post = post.update(table).update(table[["y", "x"]]).update(table, counts=[0, 0])
        assert_allclose(post.mean()["loc"], [0, 7.2], atol=1e-7)
        assert_allclose(post.predictive().pdf(table[["y", "x"]]), post.predictive().pdf(table))


@pytest.mark.slow
def test_a_table_is_matched_to_a_named_prior():
    prior = {"loc": jd.MultivariateNormal(pd.Series({"x": 0, "y": 8}), np.eye(2))}
    table, fixed = pd.DataFrame({"y": [10.0], "x": [2.0]}), {"covariance": np.eye(2)}
    assert_allclose(
        jd.fit_map(jd.MultivariateNormal, table, prior, fixed=fixed).params["loc"], [1, 9]
    )


def test_a_long_conjugate_scan_in_float32():
    start = jd.conjugate_posterior(jd.Normal, None, {"loc": jd.Normal(0, 1e4)}, fixed={"scale": 1})
    x = np.repeat([1000.0, 1001.0], 50_000)
    post, _ = jax.lax.scan(lambda post, x: (post.update(x), None), start, x)
    assert_allclose(post.mean()["loc"], 1000.5, atol=1e-4)


@pytest.mark.parametrize(
    "method", [jd.grid_posterior, jd.laplace_posterior, partial(jd.mcmc_posterior, seed=0)]
)
@pytest.mark.slow
def test_mass_nearer_a_bound_than_floats_can_be(method):
    with pytest.warns(jd.ConvergenceWarning, match="nearer a bound|lopsided"):
        assert not method(jd.Bernoulli, [1] * 10, {"p": jd.Beta(0.02, 0.02)}).converged


@pytest.mark.slow
def test_laplace_reports_a_kink():
    with pytest.warns(jd.ConvergenceWarning, match="no smooth peak"):
        post = jd.laplace_posterior(jd.Laplace, [1, 2, 4], {"loc": jd.Normal()}, fixed={"scale": 1})
    assert not post.converged


def two(params, x):
    return jd.Normal(params["mu"], params["sigma"]).logpdf(x)


@pytest.mark.parametrize("method", [jd.grid_posterior, jd.laplace_posterior, jd.mcmc_posterior])
def test_priors_that_do_not_fit_the_model(method):
    one, both = {"mu": jd.Normal()}, {"mu": jd.Normal(), "sigma": jd.Exponential()}
    with pytest.raises(ValueError, match="prior names 'mu', which is not a parameter"):
        method(jd.Normal, COUNTS, one)
    with pytest.raises(ValueError, match="scale has no prior"):
        method(jd.Normal, COUNTS, {"loc": jd.Normal()})
    with pytest.raises(ValueError, match=r"reads 'sigma', which .* has no prior"):
        method(two, COUNTS, one)
    with pytest.raises(ValueError, match="sigma has no prior"):
        method(two, COUNTS, one, init={"sigma": 1})
    with pytest.raises(ValueError, match="prior names 'nu', which is no parameter"):
        method(two, COUNTS, both | {"nu": jd.Normal()})
    with pytest.raises(TypeError, match="'drawz' is not an option"):
        method(two, COUNTS, both, drawz=3)
    with pytest.raises(ValueError, match="data are impossible"):
        method(jd.Uniform, COUNTS, {"high": jd.Uniform(0, 4)}, fixed={"low": 0})


def test_pairs_that_are_not_conjugate():
    with pytest.raises(ValueError, match="conjugate with a Gamma prior on rate"):
        jd.conjugate_posterior(jd.Poisson, COUNTS, {"rate": jd.LogNormal()})
    with pytest.raises(TypeError, match="use grid_posterior"):
        jd.conjugate_posterior(jd.Cauchy, COUNTS, {"loc": jd.Normal()})
