"""The multivariate normal density and running moments."""

import jax
import numpy as np
import oracles
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

import jaxdens as jd

LOC, COVARIANCE = np.array([1.0, -2, 3]), oracles.bandwidth_of("matrix", 3)
NORMAL = jd.MultivariateNormal(LOC, COVARIANCE)


def test_density_distance_and_whitening(rng):
    x = rng.normal(size=(4, 5, 3))
    assert_allclose(NORMAL.logpdf(x), stats.multivariate_normal(LOC, COVARIANCE).logpdf(x))
    squared = np.einsum("...i,ij,...j", x - LOC, np.linalg.inv(COVARIANCE), x - LOC)
    assert_allclose(NORMAL.mahalanobis(x), squared**0.5)
    assert_allclose(NORMAL.whiten(x) @ np.linalg.cholesky(COVARIANCE).T + LOC, x)
    scaled = jd.MultivariateNormal([0, 0], np.diag([1e6, 1e-6]))
    assert_allclose(scaled.logpdf([0, 0.01]), -51.837877, atol=1e-6)


def test_marginal_times_conditional_is_the_joint(rng):
    x = rng.normal(size=3)
    parts = (
        NORMAL.marginal([2, 0]).logpdf(x[[2, 0]]),
        NORMAL.conditional({0: x[0], -1: x[2]}).logpdf(x[1]),
    )
    assert_allclose(sum(parts), NORMAL.logpdf(x))
    traced = jax.jit(lambda normal, v: normal.conditional({0: v}).mean())(NORMAL, 0.5)
    assert_allclose(traced, LOC[1:] + COVARIANCE[0, 1:] / COVARIANCE[0, 0] * -0.5, rtol=1e-6)


def test_linear_maps(rng):
    matrix = rng.normal(size=(2, 3))
    mapped = NORMAL.transform(matrix, [5, 6])
    assert_allclose(mapped.mean(), matrix @ LOC + [5, 6])
    assert_allclose(mapped.cov(), matrix @ COVARIANCE @ matrix.T)
    total, peer = NORMAL.transform(np.ones(3)), stats.norm(2, COVARIANCE.sum() ** 0.5)
    assert_allclose(
        [total.cdf(1.0), total.sf(1.0), total.ppf(0.1)], [peer.cdf(1), peer.sf(1), peer.ppf(0.1)]
    )


def test_an_ellipsoid_holds_its_mass():
    centre, axes, radii = NORMAL.ellipsoid(0.9)
    assert_allclose(axes * radii**2 @ axes.T, COVARIANCE * stats.chi2(3).ppf(0.9))
    inside = (((NORMAL.sample(40_000, seed=0) - centre) @ axes / radii) ** 2).sum(axis=1) <= 1
    assert_allclose(inside.mean(), 0.9, atol=0.005)


def test_box_probabilities(x64):
    correlation = np.array([[1, 3 / 5, 1 / 3], [3 / 5, 1, 11 / 15], [1 / 3, 11 / 15, 1]])
    genz = jd.MultivariateNormal(np.zeros(3), correlation)
    assert_allclose(genz.integrate(upper=[1, 4, 2]), 0.8279847, atol=3e-7)  # R's mvtnorm.
    slopes = jax.jit(jax.grad(lambda upper: genz.integrate(None, upper)))(np.array([1.0, 4, 2]))
    expected = stats.norm.pdf(1) * genz.conditional({0: 1.0}).integrate(upper=[4, 2])
    assert_allclose(slopes[0], expected, rtol=1e-8)


@pytest.mark.parametrize(
    ("dim", "rho", "low", "error"),
    [
        (1, 0, 1, 1e-14),
        (2, 0.99, 0.3, 1e-10),
        (2, 0.5, 9, 1e-10),
        (3, 0.9, -1, 1e-10),
        (4, 0.5, 0, 1e-7),
        (9, 0.5, -1, 1e-4),
    ],
)
def test_boxes_with_equal_correlations(dim, rho, low, error):
    def given_factor(z):
        return stats.norm.pdf(z) * stats.norm.sf((low - rho**0.5 * z) / (1 - rho) ** 0.5) ** dim

    expected = integrate.quad(given_factor, -12, 24, points=[0, low], epsabs=0, epsrel=1e-13)[0]
    normal = jd.MultivariateNormal(np.zeros(dim), rho + (1 - rho) * np.eye(dim))
    assert_allclose(normal.integrate(low), expected, rtol=error)


def test_columns_are_matched_by_name(rng):
    table = pd.DataFrame(rng.normal(size=(50, 3)), columns=list("abc"))
    turned = table[list("cab")]
    normal = jd.MultivariateNormal(table.mean(), turned.cov(ddof=0))
    expected = stats.multivariate_normal(table.mean(), table.cov(ddof=0)).logpdf(table)
    assert_allclose(normal.logpdf(turned), expected)
    assert_allclose(jd.Moments(table[:9]).update(turned[9:]).normal().logpdf(turned), expected)
    assert_allclose(normal.marginal(["c", "a"]).pdf(table), normal.marginal([0, 2]).pdf(table))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jd.MultivariateNormal([0, 0], [[1, 0.9], [0, 1]]), "symmetric"),
        (lambda: jd.MultivariateNormal([0, 0], np.ones((2, 2))), "positive definite"),
        (lambda: jd.MultivariateNormal([0, 0], [1, 1]), "np.diag"),
        (lambda: NORMAL.marginal([0, 0]), "distinct"),
        (lambda: NORMAL.conditional({0: 1, 1: 1, 2: 1}), "not all"),
        (lambda: NORMAL.transform([[1, 2, 3], [0.1, 0.2, 0.3]]), "dependent rows"),
        (lambda: NORMAL.cdf([0, 0, 0]), "one dimension"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@given(
    st.integers(0, 2**32 - 1), st.lists(st.integers(1, 39), max_size=5), st.sampled_from([0, 1e9])
)
def test_updates_equal_the_batch(seed, cuts, offset):
    rng = np.random.default_rng(seed)
    data, counts = rng.normal(size=(40, 2)) + offset, rng.integers(1, 4, 40)
    (rows, *rest), (repeats, *others) = (np.split(a, sorted(cuts)) for a in (data, counts))
    moments = jd.Moments(rows, counts=repeats)
    for rows, repeats in zip(rest, others, strict=True):
        moments = moments.update(rows, counts=repeats)
    assert moments.count == counts.sum()
    assert_allclose(moments.mean, np.average(data, 0, counts), rtol=1e-14, atol=1e-14)
    assert_allclose(
        moments.covariance, np.cov((data - offset).T, fweights=counts, ddof=0), atol=1e-13
    )


def test_nist_numacc4_one_value_at_a_time():
    moments = jd.Moments([10000000.2], ddof=1)
    assert np.isnan(moments.covariance).all()
    for value in [10000000.1, 10000000.3] * 500:
        moments = moments.update(value)
    assert_allclose(moments.mean, 10000000.2, rtol=1e-15)
    assert_allclose(moments.normal().scale, 0.1, rtol=1e-8)


def test_moments_under_scan(rng):
    data = rng.normal(size=(30, 2))
    moments, _ = jax.lax.scan(lambda m, row: (m.update(row), None), jd.Moments(data[:3]), data[3:])
    assert_allclose(moments.covariance, np.cov(data.T, ddof=0), atol=1e-6)
