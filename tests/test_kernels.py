import mpmath
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from oracles import KERNELS
from scipy import integrate, stats

import jaxdens as jd
from jaxdens.engine.elementary import polynomial_exp


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    ("dim", "form", "product"),
    [
        (1, "scalar", False),
        (2, "scalar", False),
        (2, "axes", True),
        (3, "axes", False),
        (3, "matrix", False),
        (3, "matrix", True),
        (40, "axes", False),
        (40, "scalar", True),
    ],
)
def test_values_match_a_direct_sum(rng, kernel, dim, form, product):
    data, weights = rng.normal(size=(70, dim)), rng.exponential(size=70)
    x = np.concatenate([data[:20] + 0.1 * rng.normal(size=(20, dim)), data[:3], 60 * data[:5]])
    bandwidth = oracles.bandwidth_of(form, dim, dim**0.5)
    kde = jd.KDE(data, bandwidth, kernel=kernel, product=product, weights=weights)
    expected = oracles.logpdf(x, data, bandwidth, kernel, product, weights)
    assert np.isfinite(expected[:23]).all()
    assert_allclose(kde.logpdf(x), expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("dim", [4, 400])
def test_peak_is_the_reciprocal_of_the_mass(kernel, dim):
    point = np.zeros((1, dim))
    expected = 0 if kernel == "box" else -oracles.log_mass(kernel, dim)
    assert_allclose(jd.KDE(point, 1.0, kernel=kernel).logpdf(point), expected, atol=1e-9)


@pytest.mark.parametrize(("dim", "expected"), [(2, -0.373988827), (4, -0.380002879)])
def test_cosine_constant_in_even_dimensions(dim, expected):
    point = np.zeros((1, dim))
    assert_allclose(jd.KDE(point, 1, kernel="cosine").logpdf(point), expected, atol=1e-9)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("dim", "product"), [(1, False), (2, False), (5, False), (3, True)])
def test_sampler_follows_the_kernel(kernel, dim, product):
    kde = jd.KDE(np.zeros((1, dim)), 1.0, kernel=kernel, product=product)
    draws = kde.sample(100_000, seed=1)
    assert_allclose(draws.T @ draws / len(draws), kde.cov(), atol=0.03 * kde.cov()[0, 0])
    if product or kernel == "box":
        draws = draws.reshape(-1, 1)
    shape, radius = oracles.SHAPES[kernel]
    r = np.linspace(0, min(radius, 40), 40_001)
    cdf = integrate.cumulative_trapezoid(r ** (draws.shape[1] - 1) * shape(r, np), initial=0)
    test = stats.kstest(np.linalg.norm(draws, axis=1), lambda x: np.interp(x, r, cdf / cdf[-1]))
    assert test.pvalue > 1e-3


def test_box_draws_stay_inside_a_tilted_window():
    kde = jd.KDE([[0.0, 0.0]], [[2.0, 1.2], [1.2, 1.0]], kernel="box")
    assert np.isfinite(kde.logpdf(kde.sample(200, seed=0))).all()


@pytest.mark.parametrize("kernel", ["box", "tophat", "triangular", "cosine"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_points_exactly_on_the_edge(kernel, dtype):
    data = np.array([0, 1000, 1001, 5000])
    for radius in range(1, 60):
        h = 2 * radius if kernel == "box" else radius
        x = np.concatenate([data - radius, data + radius])
        kde = jd.KDE(data, h, kernel=kernel, dtype=dtype)
        assert_allclose(kde.logpdf(x), oracles.logpdf(x, data, h, kernel), atol=1e-4)


def test_lattice_points_on_a_circle_are_inside():
    x = np.mgrid[-30:31, -30:31].reshape(2, -1).T
    for radius in (5, 10, 13, 17, 25, 29):
        inside = jd.KDE([[0, 0]], radius, kernel="tophat").pdf(x) > 0
        assert (inside == ((x**2).sum(1) <= radius**2)).all()


def test_polynomial_exp_is_accurate_to_rounding(jax_dtype):
    info = np.finfo(jax_dtype)
    x = np.concatenate([np.linspace(-2, 2, 2001), np.linspace(np.log(info.tiny) + 1, 44, 501)])
    x = x.astype(jax_dtype)
    values = np.asarray(polynomial_exp(x)).tolist()
    with mpmath.workdps(40):
        errors = [float(v / mpmath.exp(t) - 1) for v, t in zip(values, x.tolist(), strict=True)]
    assert (np.abs(errors) <= (4 + abs(x)) * info.eps).all()
    assert polynomial_exp(np.array([0, -1e4, -np.inf], jax_dtype)).tolist() == [1, 0, 0]
