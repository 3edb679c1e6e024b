import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from oracles import KERNELS, numerical_gradient

import jaxdens as jd

STEPS = np.array([-1e-4, 0, 1e-4])


@pytest.mark.parametrize(
    ("kernel", "product", "dim", "form"),
    [
        ("gaussian", False, 2, "scalar"),
        ("gaussian", False, 30, "axes"),
        ("exponential", False, 3, "matrix"),
        ("triangular", True, 2, "matrix"),
        ("epanechnikov", False, 40, "scalar"),
        ("cosine", False, 2, "axes"),
    ],
)
@pytest.mark.slow
def test_both_modes_in_every_argument(x64, rng, kernel, product, dim, form):
    data, weights = rng.normal(size=(7, dim)), rng.uniform(0.1, 1, 7)
    x = data[:3] + 0.2 * rng.normal(size=(3, dim))
    arguments = x, data, np.asarray(oracles.bandwidth_of(form, dim, 2 * dim**0.5)), weights

    def symmetric(h):
        return (h + h.T) / 2

    def ours(x, data, h, w):
        return jd.KDE(data, symmetric(h), kernel=kernel, product=product, weights=w).logpdf(x).sum()

    def direct(x, data, h, w):
        return oracles.logpdf(x, data, symmetric(h), kernel, product, w).sum()

    expected = [
        numerical_gradient(lambda a, k=k: direct(*arguments[:k], a, *arguments[k + 1 :]), value)
        for k, value in enumerate(arguments)
    ]
    gradients = jax.jit(jax.grad(ours, (0, 1, 2, 3)))(*arguments)
    for gradient, slope in zip(gradients, expected, strict=True):
        assert_allclose(gradient, slope, atol=1e-7)
    tangents = tuple(rng.normal(size=value.shape) for value in arguments)
    slope = jax.jit(lambda *both: jax.jvp(ours, *both)[1])(arguments, tangents)
    assert_allclose(slope, sum(map(np.vdot, gradients, tangents)), rtol=1e-10)


@pytest.mark.parametrize(
    ("kernel", "dim", "form"),
    [("gaussian", 2, "axes"), ("gaussian", 5, "scalar"), ("epanechnikov", 3, "matrix")],
)
@pytest.mark.slow
def test_queries_or_bandwidth_alone(x64, rng, kernel, dim, form):
    data, x = rng.normal(size=(40, dim)), 0.5 * rng.normal(size=(5, dim))
    bandwidth = oracles.bandwidth_of(form, dim)
    kde = jd.KDE(data, bandwidth, kernel=kernel)
    expected = numerical_gradient(lambda x: oracles.logpdf(x, data, bandwidth, kernel).sum(), x)
    assert_allclose(jax.jit(jax.vmap(jax.grad(kde.logpdf)))(x), expected, atol=1e-8)

    def ours(scale):
        return jax.vmap(jd.KDE(data, scale * bandwidth, kernel=kernel).logpdf)(x).sum()

    below, at, above = (oracles.logpdf(x, data, s * bandwidth, kernel).sum() for s in 1 + STEPS)
    slope, curvature = jax.jit(jax.value_and_grad(jax.grad(ours)))(1.0)
    assert_allclose(slope, (above - below) / 2e-4, rtol=1e-6)
    assert_allclose(curvature, (above - 2 * at + below) / 1e-8, rtol=1e-5)


def test_gradient_and_hessian_at_a_datum(jax_dtype):
    kde = jd.KDE([[0, 0], [1, 0]], 1)
    share = 0.3775407
    assert_allclose(jax.grad(kde.logpdf)(jnp.zeros(2)), [share, 0], atol=2e-7)
    expected = np.diag([share * (1 - share) - 1, -1])
    assert_allclose(jax.jit(jax.hessian(kde.logpdf))(jnp.zeros(2)), expected, atol=1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
def test_finite_at_a_datum_on_the_edge_outside_and_at_zero_weight(kernel):
    data = jnp.array([[0.0, 0.0], [1.0, 0.0], [50.0, 0.0], [1e30, 0.0]])
    x = jnp.array([[0.0, 0.0], [2.0, 0.0], [50.0, 0.0], [0.2, 0.1], [-99.0, 0.0]])

    def values(x, data, h, weights):
        return jd.KDE(data, h, kernel=kernel, weights=weights).logpdf(x)

    arguments = x, data, 1.0, jnp.array([1.0, 1.0, 0.0, 1.0])
    result, back = jax.vjp(jax.jit(values), *arguments)
    assert_allclose(result, oracles.logpdf(x, data, 1, kernel, weights=arguments[3]), rtol=1e-5)
    assert all(np.isfinite(gradient).all() for gradient in back(jnp.ones(5)))


def test_gradient_in_a_zero_weight(jax_dtype):
    def direct(weights):  # Linear in the weights, so a step below zero is harmless.
        weights, data = weights / weights.sum(), np.arange(4.0)
        size = 1 / (weights @ weights)
        h = (weights @ (data - weights @ data) ** 2 / (1 - 1 / size)) ** 0.5 * size**-0.2
        return np.log(weights @ np.exp(-(((1.5 - data) / h) ** 2) / 2) / h)

    weights = np.array([0.0, 1, 1, 1])
    gradient = jax.jit(jax.grad(lambda w: jd.KDE([0, 1, 2, 3], "scott", weights=w).logpdf(1.5)))
    assert_allclose(gradient(weights), numerical_gradient(direct, weights), atol=1e-6)


def test_gradient_in_the_far_tail():
    x = jnp.array([15.0, 1e3, -1e5])
    score = jax.vmap(jax.grad(jd.KDE([-1, 0, 1], 1).logpdf))(x)
    assert_allclose(score, [-14, -999, 99_999], rtol=1e-6)


def test_gradient_in_a_distant_cluster(rng):
    matrix, near = np.array([[1.0, 0.5], [0.5, 1.0]]), rng.normal(size=(9, 2))
    data = np.r_[near, [[1e6, 1e6]]].astype(np.float32)
    gradient = jax.grad(jd.KDE(data, matrix).logpdf)(jnp.array([1e6 + 1, 1e6]))
    assert_allclose(gradient, np.linalg.solve(matrix, [-1, 0]), rtol=1e-5)


def test_leave_one_out_gradient_in_the_bandwidth(x64, rng):
    data, counts = rng.normal(size=20), rng.integers(1, 3, 20)

    def score(h):
        return jd.KDE(data, h, counts=counts).loo_logpdf() @ counts

    assert_allclose(jax.jit(jax.grad(score))(0.4), numerical_gradient(score, 0.4), rtol=1e-7)


def test_a_fitted_density_is_a_differentiable_argument():
    gradient = jax.grad(lambda kde: kde.logpdf(1.0))(jd.KDE(jnp.zeros(1), 2.0))
    assert_allclose(gradient.bandwidth, 1 / 2**3 - 1 / 2, rtol=1e-6)


def test_one_traced_density_inside_and_after_a_loop():
    @jax.jit
    def twice(h):
        kde = jd.KDE([0.0], h)
        return jax.lax.map(kde.logpdf, jnp.zeros(1))[0], kde.logpdf(0.0)

    assert_allclose(twice(1.0), -np.log(2 * np.pi) / 2, rtol=1e-6)


def test_bad_traced_values_give_nan():
    @jax.jit
    def evaluate(data, h, weights, counts):
        def logpdf(h):
            return jd.KDE(data, h, weights=weights, counts=counts).logpdf(0.5)

        return jnp.stack(jax.value_and_grad(logpdf)(h))

    good = {"data": jnp.arange(3.0), "h": 1.0, "weights": jnp.ones(3), "counts": jnp.ones(3)}
    assert np.isfinite(evaluate(**good)).all()
    for name, bad in [
        ("data", [0, np.nan, 1]),
        ("data", [0, np.inf, 1]),
        ("h", -1),
        ("h", 0),
        ("weights", [1, -0.1, 1]),
        ("weights", [0, 0, 0]),
        ("counts", [1, 0.5, 1]),
    ]:
        assert np.isnan(evaluate(**good | {name: jnp.array(bad, float)})).all(), (name, bad)


@pytest.mark.parametrize("rule", ["auto", "scott"])
def test_singular_traced_data_give_nan(rule):
    evaluate = jax.jit(lambda data: jd.KDE(data, rule).logpdf(data[0]))
    assert np.isnan(evaluate(np.outer(oracles.normal_scores(30), [1, 0.1])))
    assert np.isnan(evaluate(np.full(6, 0.1)))


@pytest.mark.parametrize("light", [1.0, 1e-30, 1e-44])
@pytest.mark.parametrize("bounds", [None, (0, 40)])
def test_traced_float32_densities_keep_their_digits_until_they_underflow(light, bounds):
    data, weights, x = np.array([0.5, 15.0]), np.array([1, light]), np.linspace(0, 39, 157)
    images = [data] if bounds is None else [data, -data]
    terms = [np.log(weights / weights.sum()) - (x[:, None] - own) ** 2 / 2 for own in images]
    expected = np.logaddexp.reduce(np.hstack(terms), axis=1) - np.log(2 * np.pi) / 2
    kde = jd.KDE(data, 1.0, weights=weights, bounds=bounds)
    logs, values = jax.jit(lambda x: (kde.logpdf(x), kde.pdf(x)))(x)
    np.testing.assert_allclose(logs, expected, rtol=1e-6)
    np.testing.assert_allclose(values, np.exp(expected), rtol=3e-5, atol=2e-38)
