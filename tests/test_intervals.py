"""Standard errors, intervals and the printed summary."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import quantile_sample
from scipy import optimize, stats

import jaxdens as jd

DROP = stats.chi2(1).ppf(0.95) / 2


@pytest.mark.slow
def test_intervals_cover_95_percent(rng):
    truth, x = {"shape": 1.5, "scale": 20}, 20 * rng.weibull(1.5, (2000, 100))
    fits = jd.fit_mle(jd.Weibull, x.clip(max=30), right_censored=x > 30, batch=True)
    for method in ("wald", "profile"):
        for name, (low, high) in fits.interval(0.95, method).items():
            assert_allclose(np.mean((low < truth[name]) & (truth[name] < high)), 0.95, atol=0.015)


def test_weights_give_the_sandwich_form_whatever_their_scale(rng):
    x, weights = rng.exponential(size=80), rng.uniform(size=80) ** 3
    fit, shares = jd.fit_mle(jd.Normal, x, weights=1e30 * weights), weights / weights.sum()
    assert_allclose(fit.stderr["loc"], np.linalg.norm(shares * (x - shares @ x)))
    assert_allclose(fit.loglik, shares @ fit.density.logpdf(x) / (shares @ shares))


def test_profile_of_a_normal(rng):
    x = rng.normal(1e3, 5, 12)
    ends = jd.fit_mle(jd.Normal, x).interval(method="profile")
    assert_allclose(
        ends["loc"] - x.mean(), np.array([-1, 1]) * x.std() * np.expm1(DROP / 6) ** 0.5, rtol=1e-7
    )
    ratios = x.std() / np.array(ends["scale"])
    assert_allclose(6 * (ratios**2 - 1) - 12 * np.log(ratios), DROP, rtol=1e-7)


def test_profiles_that_reach_a_bound():
    ends = jd.fit_mle(jd.Bernoulli, np.zeros(20)).interval(method="profile")
    assert_allclose(ends["p"], [0, -np.expm1(-DROP / 20)], rtol=1e-7)
    x = quantile_sample(stats.t(5), 60)
    fit = jd.fit_mle(jd.StudentT, x, fixed={"loc": 0})
    low, high = fit.interval(method="profile")["df"]
    best = optimize.minimize_scalar(lambda s: -stats.t.logpdf(x, low, 0, s).sum(), (0.5, 0.6))
    assert_allclose(fit.loglik + best.fun, DROP, rtol=1e-6)
    assert stats.norm(0, np.sqrt(np.mean(x**2))).logpdf(x).sum() > fit.loglik - DROP
    assert high == np.inf


def test_bootstrap_percentiles(rng):
    x, counts = rng.gamma(0.5, size=30), rng.integers(0, 4, 30)
    fit = jd.fit_mle(jd.Exponential, x, counts=counts)
    ends = fit.interval(0.9, "bootstrap", draws=4000)
    rates = 1 / rng.choice(x.repeat(counts), (40_000, counts.sum())).mean(axis=1)
    assert_allclose(ends["rate"], np.quantile(rates, [0.05, 0.95]), rtol=0.02)
    assert ends == fit.interval(0.9, "bootstrap", draws=4000)
    with pytest.raises(ValueError, match="between 0 and 1"):
        fit.interval(95)


@pytest.mark.slow
def test_profiles_widen_with_the_sandwich(rng):
    weights = rng.exponential(size=5000)
    fit = jd.fit_mle(jd.Normal, rng.normal(size=5000) * weights**0.5, weights=weights)
    assert_allclose(
        np.diff(fit.interval(method="profile")["scale"]),
        np.diff(fit.interval()["scale"]),
        rtol=0.01,
    )


def test_a_profile_that_moves_the_support():
    x = stats.genextreme.rvs(-0.1, 10, 2, size=(12, 30), random_state=1)[6]
    fit = jd.fit_mle(jd.GEV, x)
    low, _ = fit.interval(method="profile")["shape"]
    assert_allclose(
        fit.loglik - jd.fit_mle(jd.GEV, x, fixed={"shape": low}).loglik, DROP, rtol=1e-6
    )


def test_the_bootstrap_says_when_resamples_fail():
    with pytest.warns(jd.ConvergenceWarning, match="of 200 resamples have no maximum"):
        jd.fit_mle(jd.Exponential, [0, 0, 1.0]).interval(method="bootstrap", draws=200)


def test_the_summary_shows_the_digits_that_matter():
    lines = str(jd.fit_mle(jd.Normal, [1e9, 1e9 + 2.5], fixed={"scale": 2})).splitlines()
    assert lines[2].split() == ["loc", "1000000001.2", "1.41421"]
    assert lines[3].split() == ["scale", "2", "fixed"]
