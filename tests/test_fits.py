"""Fits of families, against closed forms, R and SciPy."""

import json
from pathlib import Path

import numpy as np
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import FAMILIES, quantile_sample
from scipy import optimize, special, stats

import jaxdens as jd

R = json.loads(Path(__file__).with_name("r_fits.json").read_text())

CLOSED_FORMS = {
    "Normal": lambda x: (x.mean(), x.std()),
    "LogNormal": lambda x: (np.log(x).mean(), np.log(x).std()),
    "Exponential": lambda x: (1 / x.mean(),),
    "Uniform": lambda x: (x.min(), x.max()),
    "Laplace": lambda x: (np.median(x), abs(x - np.median(x)).mean()),
    "Bernoulli": lambda x: (x.mean(),),
    "Binomial": lambda x: (10, x.mean() / 10),
    "Poisson": lambda x: (x.mean(),),
}
POOR = {"loc": -300, "mu": -20, "low": -1e3, "high": 1e6, "p": 0.999}


def values(named):
    return np.array(list(named.values()))


def fixed_for(name):
    return {"n": 10} if name == "Binomial" else {}


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_reaches_its_optimum_from_a_poor_init(name):
    density, peer = FAMILIES[name]
    family, x = type(density), peer.rvs(200, random_state=1).astype(float)
    init = {key: POOR.get(key, 50.0) for key in family._leaves if key != "n"}
    fit = jd.fit_mle(family, x, init=init, fixed=fixed_for(name))
    best = values(fit.params)
    assert fit.converged is True
    assert_allclose(fit.loglik, fit.density.logpdf(x).sum(), rtol=1e-11)
    if name in CLOSED_FORMS:
        assert_allclose(best, CLOSED_FORMS[name](x), rtol=1e-10)
    else:
        slopes = oracles.numerical_gradient(lambda p: family(*p).logpdf(x).mean(), best)
        assert_allclose(slopes, 0, atol=1e-8)
        assert fit.loglik > density.logpdf(x).sum()


@pytest.mark.parametrize("name", sorted(set(FAMILIES) - {"Cauchy"}))
def test_moments_are_matched(name):
    density, peer = FAMILIES[name]
    x = quantile_sample(peer)
    fit = jd.fit_moments(type(density), x, fixed=fixed_for(name))
    assert_allclose(fit.density.mean(), x.mean(), rtol=1e-10)
    if len(fit.params) - len(fixed_for(name)) > 1:
        assert_allclose(fit.density.var(), x.var(), rtol=1e-10)
    if name == "GEV":
        assert_allclose(stats.genextreme(-fit.params["shape"]).stats("s"), stats.skew(x), rtol=1e-9)
    if name == "StudentT":
        assert_allclose(6 / (fit.params["df"] - 4), stats.kurtosis(x))
        with pytest.warns(jd.ConvergenceWarning, match="no StudentT has"):
            assert not jd.fit_moments(jd.StudentT, np.arange(9)).converged
    if name == "Poisson":
        assert_allclose(fit.stderr["rate"], x.std() / 200**0.5)


@pytest.mark.parametrize(
    ("family", "key"), [(jd.Weibull, "weibull"), (jd.Gamma, "gamma"), (jd.LogNormal, "lnorm")]
)
def test_groundbeef(family, key):
    fit, expected = jd.fit_mle(family, R["groundbeef"]["data"]), R["groundbeef"]["fits"][key]
    assert_allclose(values(fit.params), values(expected["estimate"]), rtol=1e-6)
    if family is jd.Gamma:  # R's finite differences are 0.2% off here, so take the exact Hessian.
        shape, rate = values(expected["estimate"])
        information = [[special.polygamma(1, shape), -1 / rate], [-1 / rate, shape / rate**2]]
        assert_allclose(fit.covariance, np.linalg.inv(information) / 254, rtol=1e-5)
    else:
        assert_allclose(values(fit.stderr), values(expected["stderr"]), rtol=1e-3)
    deviance = -2 * expected["loglik"]
    assert_allclose([fit.aic, fit.bic], [deviance + 4, deviance + 2 * np.log(254)], rtol=1e-10)


def test_right_censoring_as_in_r():
    lung = R["lung"]
    fit = jd.fit_mle(jd.Weibull, lung["time"], right_censored=~np.array(lung["observed"]))
    expected = [lung[key] for key in ("weibull_shape", "weibull_scale", "loglik")]
    assert_allclose([*values(fit.params), fit.loglik], expected, rtol=1e-8)
    x = np.array([2.5, 2.9, 3.8, 9.1, 9.3, 12, 23, 25])
    fit = jd.fit_mle(jd.Gamma, x, right_censored=x == 25)
    assert_allclose(values(fit.params), [1.447623, 1 / 8.360197], rtol=1e-5)
    assert_allclose(fit.stderr["shape"], 0.7053, atol=1e-4)


@pytest.mark.slow
def test_every_option_at_once(rng):
    x = stats.truncnorm(-1.5, 2, 10, 3).rvs((3, 80), random_state=rng)
    kind, weights, counts = (
        rng.integers(0, 5, x.shape),
        rng.uniform(0, 2, 80),
        rng.integers(0, 4, x.shape),
    )
    x = np.ma.array(x, mask=rng.random(x.shape) < 0.1)
    options = {"right_censored": kind == 0, "left_censored": kind == 1, "truncated": (5.5, 16)}
    fits = jd.fit_mle(jd.Normal, x, weights=weights, counts=counts, batch=True, **options)
    for k, row in enumerate(x):
        mass = weights * counts[k] * ~row.mask
        mass *= mass.sum() / (mass * weights).sum()

        def cost(p, row=row.data, kind=kind[k], mass=mass):
            low, high, inner = *stats.norm.cdf([5.5, 16], *p), stats.norm.cdf(row, *p)
            terms = np.select(
                [kind == 0, kind == 1], [high - inner, inner - low], stats.norm.pdf(row, *p)
            )
            return -mass @ np.log(terms / (high - low))

        best = optimize.minimize(cost, [10, 3], method="Nelder-Mead", tol=1e-9)
        assert_allclose(
            [*values(fits.params)[:, k], fits.loglik[k]], [*best.x, -best.fun], rtol=1e-6
        )


def test_truncation_of_counts_includes_its_ends():
    x = np.array([1, 1, 1, 2, 2, 3, 5])
    rate = jd.fit_mle(jd.Poisson, x, truncated=(1, None)).params["rate"]
    assert_allclose(rate / -np.expm1(-rate), x.mean(), rtol=1e-10)


def test_counts_are_repeats_and_zeros_remove_rows():
    x, counts = np.array([0.5, 1, 2, 7, -3]), np.array([40, 30, 20, 10, 0])
    short, long = jd.fit_mle(jd.Gamma, x, counts=counts), jd.fit_mle(jd.Gamma, x.repeat(counts))
    assert_allclose(
        [*values(short.params), short.bic], [*values(long.params), long.bic], rtol=1e-11
    )
    assert_allclose(short.covariance, long.covariance, rtol=1e-9)


def test_optima_that_scipy_misses():
    fit = jd.fit_mle(jd.GEV, quantile_sample(stats.genextreme(-0.1, 1000, 200)))
    assert_allclose(
        [*values(fit.params), fit.loglik], [0.09918, 1000.086, 199.299, -1385.972], atol=5e-4
    )
    fit = jd.fit_mle(jd.StudentT, quantile_sample(stats.t(4, 1e6, 10)))
    assert_allclose(values(fit.params), [4.23874, 1e6, 10.11028], atol=5e-6, rtol=0)
    assert_allclose(fit.loglik, -795.993, atol=5e-4)
    fit = jd.fit_mle(jd.Normal, np.r_[10000000.2, [10000000.1, 10000000.3] * 500])
    assert_allclose(values(fit.params), [10000000.2, 0.1 * (1000 / 1001) ** 0.5], rtol=1e-8)


@settings(max_examples=25)
@given(st.integers(0, 2**32 - 1), st.integers(-150, 150), st.sampled_from([0, 1e6]))
def test_units_offset_and_order_change_nothing(seed, power, offset):
    rng, unit = np.random.default_rng(seed), 10.0**power
    x = rng.standard_t(2, 200)
    plain, moved = (jd.fit_mle(jd.StudentT, y) for y in (x, rng.permutation(x + offset) * unit))
    assert_allclose(
        values(moved.params) / [1, unit, unit] - [0, offset, 0], values(plain.params), atol=1e-8
    )
    assert_allclose(moved.loglik + 200 * np.log(unit), plain.loglik, atol=1e-7)
    x = rng.gamma(10 ** rng.uniform(-1, 5), size=200)
    shape, rate = values(jd.fit_mle(jd.Gamma, x * unit).params)
    assert_allclose(np.log(shape) - special.digamma(shape), -np.log(x / x.mean()).mean(), rtol=1e-8)
    assert_allclose(shape / rate / unit, x.mean(), rtol=1e-10)


def test_more_rows_than_a_chunk(rng):
    x = rng.laplace(1.7e9, 3, 70_001)
    fit = jd.fit_mle(jd.Laplace, x)
    assert_allclose(values(fit.params), CLOSED_FORMS["Laplace"](x), rtol=1e-12)
    assert np.isnan(fit.stderr["loc"])
    assert_allclose(fit.stderr["scale"], fit.params["scale"] / 70_001**0.5)


def test_a_weighted_median(rng):
    x, weights = rng.normal(size=99), rng.uniform(size=99) ** 4
    best = x[np.argmin(abs(x[:, None] - x) @ weights)]
    expected = [best, np.average(abs(x - best), weights=weights)]
    assert_allclose(values(jd.fit_mle(jd.Laplace, x, weights=weights).params), expected, rtol=1e-11)


def test_maxima_on_a_bound(rng):
    x = 1e9 + rng.uniform(size=50)
    fit = jd.fit_mle(jd.Uniform, x, fixed={"low": 0})
    assert (fit.params, fit.converged) == ({"low": 0, "high": x.max()}, True)
    assert np.isnan(fit.stderr["high"])
    assert "no standard error for high, on a bound" in fit.message
    assert jd.fit_mle(jd.Bernoulli, [True] * 5).params == {"p": 1}
    x = rng.normal(size=50)
    fit = jd.fit_mle(jd.Normal, x, constraints={"loc": (2, None)})
    assert_allclose(values(fit.params), [2, np.sqrt(np.mean((x - 2) ** 2))], rtol=1e-10)


def test_columns_that_are_nearly_the_same(rng):
    x = rng.normal(size=(200, 3)) @ [[1, 1, 0], [0, 1e-3, 0], [0, 0, 1]]
    fit = jd.fit_mle(jd.MultivariateNormal, x)
    assert fit.converged
    assert_allclose(fit.params["covariance"], np.cov(x.T, ddof=0), atol=1e-8)


@pytest.mark.parametrize("dim", [3, 16])
def test_multivariate_normal(rng, dim):
    units = 10.0 ** rng.integers(-9, 9, dim)
    x = rng.normal(size=(200, dim)).cumsum(axis=1)
    fit, covariance = jd.fit_mle(jd.MultivariateNormal, (x + 100) * units), np.cov(x.T, ddof=0)
    assert_allclose(fit.params["loc"] / units - 100, x.mean(axis=0), atol=1e-10)
    assert_allclose(fit.density.cov() / np.outer(units, units), covariance, atol=1e-10)
    if dim == 3:
        variances = np.diag(covariance)
        assert_allclose(fit.stderr["loc"] / units, (variances / 200) ** 0.5)
        expected = ((covariance**2 + np.outer(variances, variances)) / 200) ** 0.5
        assert_allclose(fit.stderr["covariance"] / np.outer(units, units), expected)


def test_map_is_the_mode_in_the_named_parameters(rng):
    x = np.exp(2 + 2 * np.random.RandomState(2).standard_normal(500))
    fit = jd.fit_map(jd.LogNormal, x, {"mu": jd.Normal(0, 3)}, fixed={"sigma": 2})
    assert_allclose(
        [fit.params["mu"], fit.stderr["mu"]], [1.9662251317757211, 0.0894029933], rtol=1e-9
    )
    assert_allclose(fit.loglik, fit.density.logpdf(x).sum())
    fit = jd.fit_map(jd.Exponential, x[:5], {"rate": jd.Gamma(3, 2)})
    assert_allclose(fit.params["rate"], 7 / (2 + x[:5].sum()), rtol=1e-10)
    for high, expected in [(100, x[:5].size / x[:5].sum()), (1e-3, 1e-3)]:
        fit = jd.fit_map(jd.Exponential, x[:5], {"rate": jd.Uniform(0, high)})
        assert_allclose(fit.params["rate"], expected, rtol=1e-10)


def test_a_kde_as_prior():
    prior = {"loc": jd.KDE([4.0], bandwidth=0.5)}
    fit = jd.fit_map(jd.Normal, [1.0, 3.0], prior, fixed={"scale": 1})
    assert_allclose(fit.params["loc"], (4 + 4 * 4) / (2 + 4), rtol=1e-10)


@pytest.mark.parametrize(
    ("family", "x", "message"),
    [
        (jd.StudentT, np.r_[np.zeros(30), quantile_sample(stats.t(4), 30)], "unbounded as scale"),
        (jd.StudentT, np.linspace(0, 1, 60), "df goes to infinity"),
        (jd.Normal, [0.1] * 6, "unbounded as scale"),
        (jd.Normal, [3.0], "unbounded as scale"),
        (jd.Uniform, [3.0, 3.0], "unbounded"),
        (jd.Gamma, [0.1] * 6, "unbounded"),
        (jd.MultivariateNormal, np.outer(np.arange(9.0), [1, 0.1, 2]), "unbounded|flat"),
    ],
)
def test_no_maximum_gives_no_confident_number(family, x, message):
    with pytest.warns(jd.ConvergenceWarning, match=message):
        fit = jd.fit_mle(family, x)
    assert fit.converged is False
    assert np.isnan(fit.covariance).all()


X = [1.0, 2.0, 0.0]


@pytest.mark.parametrize(
    ("family", "x", "options", "message"),
    [
        (jd.Gamma, X, {}, "above 0 for Gamma, but row 2 is 0.0"),
        (jd.Beta, [0.5, 1], {}, "below 1 for Beta, but row 1"),
        (jd.Poisson, [1, 2.5], {}, "whole numbers for Poisson, but row 1"),
        (jd.Binomial, X, {"fixed": {"n": 1}}, "at most n for Binomial, but row 1"),
        (jd.Binomial, X, {}, "fixed"),
        (jd.Uniform, X, {"fixed": {"low": 0.5}}, "row 2"),
        (jd.Exponential, [X, [1, -1, 1]], {"batch": True}, "row 1, column 1"),
        (jd.Normal, X, {"truncated": (1, 5)}, "within truncated.*row 2"),
        (jd.Normal, [1, np.nan], {}, "finite, but row 1"),
        (jd.Normal, [], {}, "empty"),
        (jd.Normal, [X, X], {}, "batch=True"),
        (jd.Normal, X, {"init": {"sigma": 1}}, "'sigma', which is not a parameter.*loc, scale"),
        (jd.Normal, X, {"init": {"scale": -1}}, "does not allow"),
        (jd.Normal, X, {"fixed": {"scale": 0}}, "positive"),
        (jd.Normal, X, {"fixed": {"loc": 0, "scale": 1}}, "no free parameter"),
        (jd.Normal, X, {"constraints": {"scale": (None, -1)}}, "no value of scale"),
        (jd.Normal, X, {"right_censored": [0, 2, 1]}, "true or false"),
        (jd.Normal, X, {"right_censored": [1, 0, 0], "left_censored": [1, 0, 0]}, "only one"),
        (jd.Normal, X, {"weights": [1, 1]}, "one value for each"),
        (jd.Normal(), X, {}, "family's class"),
    ],
)
def test_refusals(family, x, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jd.fit_mle(family, x, **options)


def test_cauchy_of_fixed_scale_finds_the_highest_peak():
    fit = jd.fit_mle(jd.Cauchy, [-20, -10, 0, 10, 10.5], fixed={"scale": 1})
    assert 10 < fit.params["loc"] < 10.5


def test_a_prior_cannot_count_twice():
    with pytest.raises(ValueError, match="share one prior"):
        jd.fit_map(jd.Poisson, [[1, 2], [1, 2]], {"rate": jd.Gamma([2, 50], 1)}, batch=True)


def test_a_censored_uniform_finds_its_ends(rng):
    x, limits = rng.uniform(size=(2, 300, 40))
    seen = np.ma.array(x, mask=x > limits)
    fits = jd.fit_mle(jd.Uniform, np.minimum(x, limits), right_censored=seen.mask, batch=True)
    assert fits.converged.all()
    assert_allclose(fits.params["low"], seen.min(axis=1), rtol=1e-12)
