"""The univariate families, against SciPy and mpmath."""

import pickle

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import FAMILIES
from scipy import special, stats

import jaxdens as jd
from jaxdens.engine.special import log_beta_tail, log_gamma_tail

LEVELS = np.array([1e-12, 1e-3, 0.1, 0.35, 0.5, 0.9, 0.999])
METHODS = ("logpdf", "pdf", "cdf", "sf")
each_family = pytest.mark.parametrize("name", FAMILIES)


def reference(peer, method, x):
    with np.errstate(all="ignore"):
        return getattr(peer, method if hasattr(peer, method) else method.replace("pdf", "pmf"))(x)


@each_family
def test_agrees_with_scipy(name):
    density, peer = FAMILIES[name]
    x = np.r_[peer.ppf(LEVELS), peer.isf(1e-12), -60, -1, 0, 0.5, 1, 500, np.nan]
    for method in METHODS:
        assert_allclose(getattr(density, method)(x), reference(peer, method, x), 1e-9, 1e-300)
    assert_allclose(density.ppf(LEVELS), peer.ppf(LEVELS), rtol=1e-9, atol=1e-12)
    assert_allclose([density.mean(), density.var()], peer.stats(), rtol=1e-12)
    far = [-np.inf, np.inf]
    assert_array_equal(
        [density.pdf(far), density.cdf(far), density.sf(far)], [[0, 0], [0, 1], [1, 0]]
    )
    assert_allclose(density.ppf([0, 1, np.nan]), [*peer.support(), np.nan])
    assert density.cov().shape == (1, 1)
    assert repr(pickle.loads(pickle.dumps(density))) == repr(density)


@each_family
def test_the_same_under_a_trace_with_finite_derivatives(x64, name):
    density, peer = FAMILIES[name]
    x = np.r_[peer.ppf(LEVELS), -60, 500, np.inf]

    @jax.jit
    def everything(density, x):
        logs, tail = density.logpdf(x), density.sf(x)
        slopes = jax.grad(lambda d: d.sf(x).sum() + d.pdf(x[3]))(density)
        return logs, tail, density.ppf(LEVELS), jnp.array([density.mean(), density.var()]), slopes

    *found, slopes = everything(density, x)
    expected = density.logpdf(x), density.sf(x), density.ppf(LEVELS), peer.stats()
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-300)

    def total(values):
        moved = jax.tree.unflatten(tree, values)
        return moved.sf(x).sum() + moved.pdf(x[3])

    values, tree = jax.tree.flatten(density)
    if name not in ("Binomial", "Uniform"):  # Those have steps and kinks at these points.
        assert_allclose(
            jax.tree.leaves(slopes), oracles.numerical_gradient(total, values), atol=1e-6
        )


@each_family
def test_samples_follow_the_cdf(name):
    density, peer = FAMILIES[name]
    x = peer.ppf(LEVELS[2:-1])
    for seed in (0, jax.random.key(0)):
        draws = density.sample(20_000, seed=seed)
        assert draws.shape == (20_000,)
        assert_allclose((draws[:, None] <= x).mean(axis=0), peer.cdf(x), atol=0.012)


@given(st.floats(-2, 5), st.floats(-2, 5), st.floats(-25, -0.01), st.booleans())
def test_traced_tails_at_any_shapes(log_a, log_b, log_q, upper):
    a, b, q = 10**log_a, 10**log_b, np.exp(log_q)
    x = max((special.gammainccinv if upper else special.gammaincinv)(a, q), 1e-200)
    y = np.clip((special.betainccinv if upper else special.betaincinv)(a, b, q), 1e-200, 1 - 1e-9)
    with jax.enable_x64(True):
        found = _tails(a, b, x, y)
    expected = special.gammainc(a, x), special.gammaincc(a, x), special.betainc(a, b, y)
    assert_allclose(np.exp(np.array(found)), expected, rtol=1e-9)


@jax.jit
def _tails(a, b, x, y):
    return log_gamma_tail(a, x, False), log_gamma_tail(a, x, True), log_beta_tail(a, b, y, 1 - y)


def test_extreme_parameters_keep_their_digits():
    with mpmath.workdps(60):
        a, x, lg = mpmath.mpf(1e14), mpmath.mpf(1e14 + 2e7), mpmath.loggamma
        gamma = (a - 1) * mpmath.log(x) - x - lg(a)
        poisson = x * mpmath.log(a) - a - lg(x + 1)
        student = lg((a + 1) / 2) - lg(a / 2) - mpmath.log(a * mpmath.pi) / 2
    assert_allclose(jd.Gamma(1e14).logpdf(float(x)), float(gamma), atol=1e-8)
    assert_allclose(jd.Poisson(1e14).logpdf(float(x)), float(poisson), atol=1e-8)
    assert_allclose(jd.StudentT(1e14).logpdf(0), float(student), rtol=1e-14)
    assert_allclose(jd.Cauchy().logpdf(1e200), -400 * np.log(10) - np.log(np.pi))
    for shape in (0, 1e-12, -1e-9):
        gev = jd.GEV(shape)
        assert_allclose([gev.mean(), gev.var()], stats.gumbel_r.stats(), rtol=1e-8)
        assert_allclose(gev.logpdf([-2, 9]), stats.gumbel_r.logpdf([-2, 9]), rtol=1e-8)
    assert_array_equal([jd.Gamma(a).pdf(0) for a in (0.5, 2)], [np.inf, 0])
    assert_allclose(
        [jd.Gamma(1, 3).pdf(0), jd.Weibull(1, 0.5).pdf(0), jd.Beta(1, 4).pdf(0)], [3, 2, 4]
    )
    for sure in (jd.Poisson(0), jd.Binomial(3, 0), jd.Bernoulli(0)):
        assert_allclose(
            [sure.pdf([0, 1]), sure.sf([-1, 0]), sure.ppf([0.1, 0.9])], [[1, 0], [1, 0], [0, 0]]
        )


def test_a_quantile_has_the_derivative_of_its_definition(x64):
    slopes = jax.jit(jax.grad(lambda p: jd.Gamma(p[0], p[1]).ppf(p[2])))(np.array([2.5, 3, 0.8]))
    expected = oracles.numerical_gradient(
        lambda p: stats.gamma.ppf(p[2], p[0]) / p[1], [2.5, 3, 0.8]
    )
    assert_allclose(slopes, expected, rtol=1e-7)
    counts = np.arange(30.0)
    assert_array_equal(jd.Poisson(11.5).ppf(jd.Poisson(11.5).cdf(counts)), counts)


def test_parameters_broadcast_and_follow_their_kind_of_array():
    means = np.array([0.0, 5.0])
    normal = jd.Normal(means, 2)
    means[0] = 9
    assert_allclose(normal.logpdf([[1], [2], [3]]), stats.norm([0, 5], 2).logpdf([[1], [2], [3]]))
    assert normal.sample(3, seed=0).shape == (3, 2)
    assert_array_equal([normal.mean(), normal.var()], [[0, 5], [4, 4]])
    assert isinstance(jd.Normal(jnp.zeros(())).mean(), jax.Array)
    assert isinstance(jd.Normal().cdf(jnp.zeros(2)), jax.Array)
    assert jd.Normal(np.float32(0), np.float32(1)).pdf([0.0]).dtype == np.float32
    draw = jax.jit(lambda a: jd.Gamma(a).sample(2000, seed=1).mean())
    assert_allclose(draw(3.0), 3, rtol=0.05)


@pytest.mark.parametrize(
    ("family", "values", "message"),
    [
        (jd.Normal, (0, -1.0), "scale must be finite and positive"),
        (jd.Normal, (np.nan, 1), "loc must be finite"),
        (jd.Bernoulli, (1.5,), "between 0 and 1"),
        (jd.Binomial, (2.5, 0.5), "whole number"),
        (jd.Uniform, (1.0, 1.0), "high - low"),
    ],
)
def test_bad_parameters_are_refused_or_give_nan(family, values, message):
    with pytest.raises(ValueError, match=message):
        family(*values)
    assert np.isnan(jax.jit(lambda *v: family(*v).logpdf(np.array([-9, 0, 1])))(*values)).all()
