import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import KERNELS
from scipy import stats

import jaxdens as jd

seeds = st.integers(0, 2**32 - 1)
rules = st.sampled_from(["auto", "scott", "silverman"])


def test_heights():
    kde = jd.KDE(oracles.HEIGHTS, "scott")
    assert_allclose([kde.bandwidth, kde.pdf(140)], [3.4707177, 0.0526235444], rtol=2e-8)


@pytest.mark.parametrize("rule", ["scott", "silverman"])
@pytest.mark.parametrize("dim", [1, 2, 8, 32])
def test_rules_and_values_are_scipys(rng, rule, dim):
    data, weights = rng.gamma(2, size=(200, dim)).cumsum(axis=1), rng.uniform(size=200)
    kde, peer = jd.KDE(data, rule, weights=weights), stats.gaussian_kde(data.T, rule, weights)
    assert_allclose(kde.bandwidth_matrix, peer.covariance, rtol=1e-12)
    assert_allclose(kde.effective_size, peer.neff, rtol=1e-13)
    assert_allclose(kde.logpdf(1.1 * data), peer.logpdf(1.1 * data.T), rtol=1e-11)


@pytest.mark.parametrize("law", ["uniform", "standard_cauchy", "exponential"])
def test_auto_in_one_dimension(rng, law):
    data = getattr(rng, law)(size=333)
    scale = min(data.std(ddof=1), stats.iqr(data, scale="normal"))
    assert_allclose(jd.KDE(data).bandwidth, scale * 333**-0.2, rtol=1e-13)


def test_auto_follows_a_thin_ridge_and_ignores_outliers(rng):
    data = rng.normal(size=(4000, 2)) @ [[1, 3], [0, 1e-4]]
    expected = jd.KDE(data, "scott").bandwidth
    data[:5] = 1e8 * rng.normal(size=(5, 2))
    assert_allclose(np.linalg.eigvals(np.linalg.solve(expected, jd.KDE(data).bandwidth)), 1, 0.15)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("product", [False, True])
def test_a_rule_gives_every_kernel_the_same_covariance(rng, kernel, product):
    data = rng.normal(size=(50, 3))
    kde = jd.KDE(data, "scott", kernel=kernel, product=product)
    assert_allclose(kde.cov(), np.cov(data.T, ddof=0) + stats.gaussian_kde(data.T).covariance)


@pytest.mark.parametrize("bandwidth", [0.5, [0.5, 2.0], [[1.0, 0.3], [0.3, 2.0]], "auto"])
def test_bandwidth_reads_back(rng, bandwidth):
    data = rng.normal(size=(20, 2))
    kde = jd.KDE(data, bandwidth)
    if bandwidth != "auto":
        assert_allclose(kde.bandwidth, bandwidth, strict=True)
    assert_allclose(jd.KDE(data, kde.bandwidth).pdf(data), kde.pdf(data))
    assert_allclose(jd.KDE(data, kde.bandwidth_matrix).pdf(data), kde.pdf(data))


@pytest.mark.parametrize("kernel", ["gaussian", "triangular"])
@pytest.mark.parametrize(("dim", "form"), [(1, "scalar"), (2, "matrix"), (30, "axes")])
def test_leave_one_out(rng, kernel, dim, form):
    data, weights = rng.normal(size=(300, dim)), rng.uniform(size=300)
    data[1], data[2], weights[3] = data[0], 500, 0  # A tie, a lone point and an omitted row.
    bandwidth = oracles.bandwidth_of(form, dim, dim**0.5)
    expected = [
        oracles.logpdf(x, data, bandwidth, kernel, weights=weights * (np.arange(300) != k))[0]
        for k, x in enumerate(data)
    ]
    kde = jd.KDE(data, bandwidth, kernel=kernel, weights=weights)
    assert_allclose(kde.loo_logpdf(), expected, rtol=1e-11)


@given(seeds, st.integers(1, 2), rules, st.booleans())
def test_counts_equal_repeated_rows(seed, dim, rule, weighted):
    rng = np.random.default_rng(seed)
    data, counts = rng.standard_t(2, (12, dim)), np.r_[1, 1, 1, rng.integers(0, 5, 9)]
    counts[-1] *= 30 * (seed % 2)
    weights = rng.uniform(0.1, 1, 12) if weighted else None
    repeated_weights = weights.repeat(counts) if weighted else None
    kde = jd.KDE(data, rule, counts=counts, weights=weights)
    repeated = jd.KDE(data.repeat(counts, axis=0), rule, weights=repeated_weights)
    assert_allclose(kde.bandwidth, repeated.bandwidth, rtol=1e-9)
    assert_allclose(kde.logpdf(data), repeated.logpdf(data), rtol=1e-8)
    assert_allclose(kde.loo_logpdf().repeat(counts), repeated.loo_logpdf(), rtol=1e-8)
    assert_allclose(kde.mean(), repeated.mean())


@given(seeds, rules, st.floats(-300, 300), st.floats(-100, 100), st.floats(-100, 100))
def test_order_units_and_scale_of_weights_do_not_matter(seed, rule, weight, first, second):
    rng = np.random.default_rng(seed)
    data, weights = rng.standard_t(3, (40, 2)).cumsum(axis=1), rng.uniform(size=40)
    order, units = rng.permutation(40), 10.0 ** np.array([first, second]) * [1, -1]
    moved = jd.KDE((data[order] + 7) * units, rule, weights=weights[order] * 10.0**weight)
    expected = jd.KDE(data, rule, weights=weights).logpdf(data) - np.log(abs(units)).sum()
    assert_allclose(moved.logpdf((data + 7) * units), expected, atol=1e-9)


@given(
    seeds,
    st.integers(1, 1024),
    st.integers(9, 256),
    st.floats(-3, 2),
    st.sampled_from(["gaussian", "epanechnikov"]),
)
def test_any_size_and_bandwidth_matches_a_direct_sum(seed, n, m, log_h, kernel):
    rng = np.random.default_rng(seed)
    data, x = rng.standard_cauchy((n, 2)), rng.standard_cauchy((m, 2))
    weights = 10.0 ** rng.uniform(-30, 0, n)
    kde = jd.KDE(data, 10**log_h, kernel=kernel, weights=weights)
    expected = oracles.logpdf(x, data, 10**log_h, kernel, weights=weights)
    assert_allclose(kde.logpdf(x), expected, rtol=1e-11, atol=1e-11)
