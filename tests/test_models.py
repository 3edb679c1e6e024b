"""Fits of a caller's own functions, and fits under JAX's transformations."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxdens as jd


def regression(p, row):
    return jd.Normal(row["x"] @ p["beta"], p["sigma"]).logpdf(row["y"])


def test_regression_on_a_dict_of_arrays(rng):
    x = np.column_stack([np.ones(300), rng.normal(size=300) * 1e4, rng.normal(50, 1e-2, 300)])
    y = pd.Series(x @ [1, 2e-4, -3] + rng.normal(size=300))
    init, positive = {"sigma": 1e-3, "beta": np.zeros(3)}, {"sigma": "positive"}
    fit = jd.fit_mle(regression, {"x": x, "y": y}, init=init, constraints=positive)
    beta, (squares,), *_ = np.linalg.lstsq(x, y)
    assert list(fit.params) == ["sigma", "beta"]
    assert_allclose(fit.params["beta"], beta, rtol=1e-9)
    assert_allclose(fit.covariance[1:, 1:], squares / 300 * np.linalg.inv(x.T @ x), rtol=1e-6)
    assert "beta[2]" in str(fit)
    assert_allclose(pickle.loads(pickle.dumps(fit)).covariance, fit.covariance)


@pytest.mark.parametrize("name", ["Gamma", "StudentT", "Weibull", "GEV"])
@pytest.mark.slow
def test_the_search_alone_recovers_from_a_poor_init(name):
    density, peer = oracles.FAMILIES[name]
    family, x = type(density), oracles.quantile_sample(peer)
    bounds = {key: (kind.low, None) for key, kind in family._kinds.items()}

    def logpdf(p, x):
        return family(**p).logpdf(x)

    for value in (0.01, 0.3):
        init = {key: {"loc": -300.0, "scale": 1 / value}.get(key, value) for key in bounds}
        fit = jd.fit_mle(logpdf, x, init=init, constraints=bounds)
        assert_allclose(
            list(fit.params.values()), list(jd.fit_mle(family, x).params.values()), 1e-9
        )
    assert_allclose(fit.density.logpdf(x), family(**fit.params).logpdf(x), rtol=1e-12)


def test_simplex_and_covariance_constraints(rng):
    def logpdf(p, row):
        label, x = row
        return jnp.log(p["shares"][label]) + jd.MultivariateNormal(np.zeros(2), p["c"]).logpdf(x)

    labels, x = rng.integers(0, 3, 100), rng.normal(size=(100, 2)).cumsum(axis=1) * [1, 500]
    init = {"shares": [0.98, 0.01, 0.01], "c": np.eye(2)}
    fit = jd.fit_mle(
        logpdf, (labels, x), init=init, constraints={"shares": "simplex", "c": "covariance"}
    )
    shares = np.bincount(labels) / 100
    assert_allclose(fit.params["shares"], shares, rtol=1e-10)
    assert_allclose(fit.params["c"], x.T @ x / 100, rtol=1e-10)
    assert_allclose(fit.stderr["shares"], (shares * (1 - shares) / 100) ** 0.5)
    assert fit.aic == 2 * 5 - 2 * fit.loglik


def test_edges_and_kinks_in_a_function(rng):
    def logpdf(p, x):
        return jd.Uniform(0, p["theta"]).logpdf(x[0]) + jd.Laplace(p["loc"], p["b"]).logpdf(x[1])

    for n in (51, 50):
        x = rng.uniform(0, 3, (n, 2))
        fit = jd.fit_mle(
            logpdf, x, init={"theta": 40, "loc": -7, "b": 1}, constraints={"b": (0, None)}
        )
        assert_allclose(fit.params["theta"], x[:, 0].max(), rtol=1e-13)
        assert_allclose(fit.params["b"], abs(x[:, 1] - np.median(x[:, 1])).mean(), rtol=1e-10)
        assert np.isnan(list(fit.stderr.values())).tolist() == [True, True, False]
    with pytest.raises(ValueError, match=r"row 1\b.*theta=40"):
        jd.fit_mle(
            logpdf,
            [[1, 1], [41, 1]],
            init={"theta": 40, "loc": 0, "b": 1},
            constraints={"b": (0, None)},
        )


def test_a_laplace_prior_thresholds(rng):
    x = rng.normal([0.01, 3, -0.02, -1], size=(20, 4))
    fit = jd.fit_map(
        lambda p, x: -((x - p["m"]) ** 2).sum() / 2,
        x,
        {"m": jd.Laplace(0, 0.1)},
        init={"m": np.ones(4)},
    )
    mean = x.mean(axis=0)
    assert_allclose(fit.params["m"], np.sign(mean) * (abs(mean) - 0.5).clip(0), atol=1e-12)


def test_a_thousand_group_means_with_a_prior_function(rng):
    groups, y = np.arange(40_000) % 1000, rng.normal(size=40_000)

    def logpdf(p, row):
        return -((row[1] - p["means"][row[0]]) ** 2) / 2

    fit = jd.fit_map(
        logpdf, (groups, y), lambda p: -5 * p["means"] @ p["means"], init={"means": np.ones(1000)}
    )
    assert_allclose(fit.params["means"], np.bincount(groups, y) / 50, atol=1e-10)
    assert_allclose(fit.stderr["means"], 50**-0.5)


def test_separation_and_redundancy_are_reported():
    def logistic(p, row):
        return jd.Logistic().logcdf((2 * row[1] - 1) * (row[0] @ p["beta"]))

    x, init = np.column_stack([np.ones(8), np.arange(8.0) - 3]), {"beta": np.zeros(2)}
    with pytest.warns(jd.ConvergenceWarning, match="no maximum.*beta goes to"):
        assert not jd.fit_mle(logistic, (x, np.arange(8) // 4), init=init).converged
    with pytest.warns(jd.ConvergenceWarning, match="flat in beta"):
        assert not jd.fit_mle(logistic, (x[:, [1, 1]], np.arange(8) % 2), init=init).converged


def test_a_second_fit_compiles_nothing_and_sees_changed_variables(rng, caplog):
    def logpdf(p, x):
        return -((x - p["m"] - shift) ** 2)

    shift = np.zeros(1)
    jd.fit_mle(logpdf, [1.0, 2.0], init={"m": 0}), jd.fit_mle(jd.Gamma, [1.0, 2.0])
    shift = np.ones(1)
    with jax.log_compiles():
        assert_allclose(jd.fit_mle(logpdf, [1.0, 2.0, 6.0], init={"m": 5}).params["m"], 2)
        jd.fit_mle(jd.Gamma, rng.gamma(2, size=150))
    assert not any(message.startswith("Compiling") for message in caplog.messages)


@pytest.mark.slow
def test_jit_vmap_and_grad_of_a_fit(rng, jax_dtype):
    x = rng.gamma(3, size=(2, 40)).astype(jax_dtype)

    def summary(fit):
        return fit.params["shape"] + fit.stderr["rate"] + fit.loglik

    def both(x):
        return jax.value_and_grad(lambda x: summary(jd.fit_mle(jd.Gamma, x)))(x)

    with jax.numpy_rank_promotion("raise"):
        found, slopes = jax.jit(jax.vmap(both))(x)
    tolerance = 1e-6 if jax_dtype == np.float64 else 2e-3
    assert_allclose(
        found[1], summary(jd.fit_mle(jd.Gamma, x[1].astype(float))), rtol=tolerance / 100
    )
    expected = oracles.numerical_gradient(lambda x: summary(jd.fit_mle(jd.Gamma, x)), x[1])
    assert_allclose(slopes[1], expected, atol=tolerance)


@pytest.mark.slow
def test_derivatives_at_an_edge_a_kink_and_in_a_prior(x64):
    def total(x, centre):
        fit = jd.fit_map(
            jd.Normal, x, lambda p: -((p["loc"] - centre) ** 2) / 2, fixed={"scale": 1}
        )
        high = jd.fit_mle(jd.Uniform, x).params["high"]
        return fit.params["loc"] + 10 * high + 100 * jd.fit_mle(jd.Laplace, x).params["loc"]

    by_data, by_centre = jax.jit(jax.grad(total, (0, 1)))(np.array([3.0, 9.0, 1.0, 4.0]), 0.5)
    assert_allclose([*by_data, by_centre], np.array([50, 10, 0, 50, 0]) + 0.2)


def test_a_fit_leaves_a_trace_whole_and_failure_is_false(rng):
    x = np.array([rng.exponential(size=9), np.zeros(9), -np.ones(9)], np.float32)
    fits = jax.vmap(lambda x: jd.fit_mle(jd.Exponential, x))(x)
    assert fits.converged.tolist() == [True, False, False]
    assert_allclose(fits.stderr["rate"], [1 / x[0].mean() / 3, np.nan, np.nan], rtol=1e-5)
    assert "2 of 3 fits" in str(fits)
    fit = jd.fit_mle(jd.Exponential, x[0])
    assert fit.params["rate"].dtype == np.float32
    assert isinstance(jd.fit_mle(jd.Exponential, jnp.asarray(x[0])).loglik, jax.Array)
    inside = jax.jit(lambda fit: fit.density.cdf(fit.interval()["rate"][1]))(fit)
    assert_allclose(
        inside, stats.expon(scale=x[0].mean()).cdf(fit.interval()["rate"][1]), rtol=1e-5
    )


@pytest.mark.slow
def test_memory_does_not_grow_with_rows_times_parameters():
    def best(x):
        init = {"c": np.zeros(100)}
        return jd.fit_mle(lambda p, x: -((x - jnp.sin(x * p["c"]).sum()) ** 2), x, init=init).params

    lowered = jax.jit(best).lower(jax.ShapeDtypeStruct((10**7,), np.float32))
    limit = 2**28 if jax.default_backend() == "cpu" else 2**32
    assert lowered.compile().memory_analysis().temp_size_in_bytes < limit


def test_a_fit_keeps_the_variables_that_its_function_had():
    def logpdf(p, x):
        return jd.Normal(p["m"], width).logpdf(x)

    width = 1.0
    fit = jd.fit_mle(logpdf, [1.0, 2.0, 3.0, 6.0], init={"m": 0})
    assert_allclose(jax.jit(fit.density.logpdf)(3.0), stats.norm.logpdf(0), rtol=1e-6)
    width = 10.0
    assert_allclose([fit.stderr["m"], fit.density.logpdf(3.0)], [0.5, stats.norm.logpdf(0)])
    with pytest.raises(ValueError, match="changed since the fit"):
        jax.jit(fit.density.logpdf)(np.ones(2))


def test_the_derivative_in_a_zero_weight(x64):
    def rate(weights):
        x = np.array([10.0, 1, 2, 3, -1])  # The last has no density, and so no derivative.
        logpdf = lambda p, x: jnp.log(p["rate"]) - p["rate"] * x**0.5  # noqa: E731
        return jd.fit_mle(logpdf, x**2 * np.sign(x), init={"rate": 1}, weights=weights).params[
            "rate"
        ]

    assert_allclose(
        jax.jit(jax.grad(rate))(np.array([0.0, 1, 1, 1, 0])),
        np.array([-8, 1, 0, -1, 0]) / 12,
        atol=1e-10,
    )


@pytest.mark.slow
def test_float32_with_a_wide_prior_and_with_light_tails(rng):
    x = rng.normal(5, 2, (300, 30))
    fit = jax.jit(lambda x: jd.fit_map(jd.Normal, x, {"loc": jd.Uniform(-1e7, 3e7)}))(x[0])
    assert_allclose(
        [fit.params["loc"], fit.stderr["loc"]], [x[0].mean(), x[0].std() / 30**0.5], rtol=1e-5
    )
    fits = jax.jit(lambda x: jd.fit_mle(jd.StudentT, x, batch=True))(x)
    assert 50 < fits.converged.sum() < 250
    assert fits.params["df"][fits.converged].max() < 1000


def test_a_bad_mask_under_a_trace_does_not_converge():
    fit = jax.jit(lambda mask: jd.fit_mle(jd.Exponential, [1, 2], right_censored=mask).converged)
    assert [bool(fit(np.array([0, k]))) for k in (1, 2)] == [True, False]
