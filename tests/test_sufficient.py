"""Many rows that are replaced by a few give the answers of all of them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxdens as jd
from jaxdens.inference.sufficient import condense

# For each family, SciPy's law at a number that moves its parameters.
LAWS = {
    jd.Normal: lambda t: stats.norm(t, t),
    jd.LogNormal: lambda t: stats.lognorm(t, scale=t),
    jd.Exponential: lambda t: stats.expon(scale=t),
    jd.Uniform: lambda t: stats.uniform(-t, 2 * t),
    jd.Gamma: lambda t: stats.gamma(t),
    jd.Beta: lambda t: stats.beta(t, 2),
    jd.Poisson: lambda t: stats.poisson(t),
    jd.Binomial: lambda t: stats.binom(9, t / (1 + t)),
    jd.MultivariateNormal: lambda t: stats.multivariate_normal([t, 0, 1], t * (np.eye(3) + 2)),
}


def log_likelihood(law, x, mass):
    return mass @ (law.logpmf if hasattr(law, "logpmf") else law.logpdf)(x)


@pytest.mark.parametrize("family", LAWS)
@given(t=st.floats(0.1, 9), weighted=st.booleans())
def test_the_likelihood_is_the_same_at_any_parameters(family, t, weighted):
    random = np.random.default_rng(0)
    x = LAWS[family](t).rvs(1000, random_state=random).astype(float)
    mass = random.integers(0, 4, 1000) / 3 if weighted else np.ones(1000, bool)
    few, masses = condense(family, x, mass)
    assert len(few) < 30
    assert masses.sum() == pytest.approx(mass.sum(), rel=1e-14)
    for law in map(LAWS[family], (t * 1.01, 3 * t)):
        expected = log_likelihood(law, x, mass)
        assert log_likelihood(law, few, masses) == pytest.approx(expected, rel=1e-11, abs=1e-9)


@pytest.mark.parametrize(
    ("family", "make"),
    [
        (jd.Normal, lambda z: 1e9 + z),
        (jd.Normal, lambda z: 0 * z),
        (jd.MultivariateNormal, lambda z: np.c_[z, 2 * z]),
        (jd.Gamma, lambda z: 1 + 1e-6 * z),
        (jd.LogNormal, lambda z: np.exp(1e-9 * z)),
        (jd.Beta, lambda z: 1 - 1e-12 * np.exp(z)),
    ],
)
def test_rows_are_kept_where_a_few_would_lose_digits(rng, family, make):
    x = make(rng.normal(size=1000))
    assert condense(family, x, np.ones(1000))[0] is x


def test_a_large_fit_has_the_errors_of_all_its_rows(rng):
    x, weights = rng.normal(5, 2, 3000), rng.random(3000)
    fit = jd.fit_mle(jd.Normal, x)
    assert fit.params == pytest.approx({"loc": x.mean(), "scale": x.std()}, rel=1e-10)
    assert fit.loglik == pytest.approx(stats.norm(x.mean(), x.std()).logpdf(x).sum(), rel=1e-12)
    assert fit.stderr["scale"] == pytest.approx(x.std() / 6000**0.5, rel=1e-9)
    shares = weights / weights.sum()
    sandwich = ((shares * (x - shares @ x)) ** 2).sum() ** 0.5
    assert jd.fit_mle(jd.Normal, x, weights=weights).stderr["loc"] == pytest.approx(sandwich)


def test_censored_rows_stay_beside_the_few(rng):
    x = rng.exponential(2, 2000).clip(max=3)
    post = jd.grid_posterior(jd.Exponential, x, {"rate": jd.Gamma(2, 1)}, right_censored=x == 3)
    assert post.mean()["rate"] == pytest.approx((2 + (x < 3).sum()) / (1 + x.sum()), rel=1e-7)
