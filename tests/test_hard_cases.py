"""Ordinary inputs on which density estimators tend to fail."""

import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from oracles import normal_scores
from scipy import stats

import jaxdens as jd

RULES = ["auto", "scott", "silverman"]
both_dtypes = pytest.mark.parametrize("dtype", ["float32", "float64"])


@both_dtypes
def test_far_tail(dtype):
    kde = jd.KDE([-1, 0, 1], 1, dtype=dtype)
    assert_allclose(kde.logpdf(15), -100.017550, rtol=2e-7)
    x = [0, 13, 14, 38, 39, 40, 1e3, 1e6, 1e15]
    assert_allclose(kde.logpdf(x), oracles.logpdf(x, [-1, 0, 1], 1), rtol=4 * np.finfo(dtype).eps)


def test_zero_weight_first():
    assert_allclose(jd.KDE([0, 1, 2, 3], "scott", weights=[0, 1, 1, 1]).logpdf(1.5), -1.1979768004)


@both_dtypes
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("how", ["weights", "counts"])
@pytest.mark.parametrize("far", [1000, -1e200])
def test_rows_of_zero_weight_are_not_there(rule, how, far, dtype):
    z = normal_scores(50)
    kde = jd.KDE(np.r_[far + z, z], rule, dtype=dtype, **{how: np.repeat([0, 1], 50)})
    alone, rtol = jd.KDE(z, rule), 100 * np.finfo(dtype).eps
    assert_allclose(kde.bandwidth, alone.bandwidth, rtol=rtol)
    assert_allclose(kde.logpdf([0, 1000]), alone.logpdf([0, 1000]), rtol=rtol)
    assert_allclose(kde.cov(), alone.cov(), rtol=rtol)
    assert abs(kde.sample(1000, seed=0)).max() < 10


def test_counts():
    kde = jd.KDE([0, 1, 2, 5], "scott", counts=[40, 30, 20, 10])
    assert_allclose(
        [kde.bandwidth, kde.pdf(0), kde.effective_size], [0.588043, 0.319722, 100], 2e-6
    )


@both_dtypes
@pytest.mark.parametrize(
    ("data", "x", "expected"),
    [
        (1.7e9 + 30 * normal_scores(200), 1.7e9, -4.376775),
        (
            np.round(1e9 * normal_scores(200)).astype(np.int64) + 17 * 10**11,
            17 * 10**11,
            -21.698843,
        ),
        (1e-25 * normal_scores(200), 0, 56.589050),
        (1e20 * normal_scores(200), 0, -47.027279),
        (1e-250 * normal_scores(200), 0, 56.589050 + 225 * np.log(10)),
        (1e250 * normal_scores(200), 0, -47.027279 - 230 * np.log(10)),
    ],
    ids=["offset", "integers", "tiny", "huge", "tinier", "huger"],
)
def test_offsets_and_units(data, x, expected, dtype):
    assert_allclose(jd.KDE(data, "scott", dtype=dtype).logpdf(x), expected, rtol=3e-7)


@pytest.mark.parametrize(("unit", "expected"), [(1e-25, 56.589050), (1e20, -47.027279)])
def test_extreme_units_under_jit(unit, expected):
    value = jax.jit(lambda data: jd.KDE(data, "scott").logpdf(0.0))(unit * normal_scores(200))
    assert_allclose(value, expected, rtol=1e-6)


def test_offset_survives_jit_without_x64():
    kde = jd.KDE(1.7e9 + 30 * normal_scores(200), "scott")
    assert_allclose(jax.jit(kde.logpdf)(1.7e9), -4.376775, rtol=1e-6)
    assert_allclose(jax.jit(lambda k, x: k.logpdf(x))(kde, 1.7e9), -4.376775, rtol=1e-6)
    assert_allclose(
        kde.logpdf(1.7e9 + 1), oracles.logpdf(1, 30 * normal_scores(200), kde.bandwidth)
    )


def test_offset_data_beside_traced_arguments():
    data = 1.7e9 + 30 * normal_scores(50)
    kde = jd.KDE(data, 10.0)
    assert_allclose(jax.jit(lambda kde: kde.logpdf(data))(kde), kde.logpdf(data), rtol=1e-5)
    for rule in RULES:
        width = jax.jit(lambda w, rule=rule: jd.KDE(data, rule, weights=w).bandwidth)(np.ones(50))
        assert_allclose(width, jd.KDE(data, rule).bandwidth, rtol=1e-5)


def test_ties_blurred_around_zero():
    data = np.r_[np.zeros(40), [0.1 + 0.2 - 0.3] * 40, normal_scores(20)]
    assert_allclose(jd.KDE(data).bandwidth, jd.KDE(data + 1).bandwidth)


@pytest.mark.parametrize("heavy", [1e2, 1e6])
def test_one_row_with_most_of_the_weight(heavy):
    data, weights = np.roll(normal_scores(50), 20), np.r_[heavy, np.ones(49)]
    widths = [jd.KDE(data, rule, weights=weights).bandwidth for rule in ("auto", "scott")]
    assert_allclose(*widths)


def test_float32_centres_on_the_bulk_despite_a_stray_zero():
    data, x = np.r_[0, 1.7e12 + normal_scores(100)], 1.7e12 + np.linspace(-2, 2, 5)
    expected = oracles.logpdf(x, data, 0.3)
    assert_allclose(jd.KDE(data, 0.3, dtype="float32").logpdf(x), expected, atol=1e-5)


@pytest.mark.parametrize(("dtype", "gap"), [("float32", 1e4), ("float64", 1e11)])
@pytest.mark.parametrize(("dim", "form"), [(3, "scalar"), (3, "matrix"), (32, "scalar")])
def test_tight_clusters_far_apart(rng, dim, form, dtype, gap):
    data = (0.05 * rng.normal(size=(90, dim)) + gap * rng.integers(-1, 2, (90, 1))).astype(dtype)
    x = (data + 0.02 * rng.normal(size=data.shape)).astype(dtype)
    bandwidth = oracles.bandwidth_of(form, dim, 0.05)
    expected = oracles.logpdf(x, data, bandwidth)
    assert_allclose(jd.KDE(data, bandwidth).logpdf(x), expected, atol=400 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dim", [1, 2, 30])
def test_a_fill_value_among_float32_data(rng, dim):
    data = rng.normal(size=(200, dim)).astype(np.float32)
    data[7] = 9.97e36
    kde = jd.KDE(data)
    assert np.diag(kde.bandwidth_matrix).max() < 1.5
    expected = oracles.logpdf(data, data, kde.bandwidth_matrix)
    assert_allclose(kde.logpdf(data), expected, rtol=1e-5)


def test_weights_beyond_the_range_of_float32():
    data, weights = [0.0, 100.0], [1.0, 1e-60]
    for kernel in ("gaussian", "epanechnikov"):
        kde = jd.KDE(data, 1, kernel=kernel, weights=weights, dtype="float32")
        assert_allclose(
            kde.logpdf(data), oracles.logpdf(data, data, 1, kernel, False, weights), 1e-6
        )


def test_product_of_many_small_factors():
    data, x = np.zeros((1, 60), np.float32), np.full((1, 60), 0.875)
    kde = jd.KDE(data, 1, kernel="triangular", product=True)
    assert_allclose(kde.logpdf(x), 60 * np.log(0.125), rtol=1e-6)


def test_millions_of_equal_float32_terms():
    kde = jd.KDE(np.zeros(5_000_000, np.float32), 1.0)
    x = np.linspace(0, 2, 300)
    assert_allclose(kde.logpdf(x), stats.norm.logpdf(x), atol=5e-5)


def test_heavy_tails():
    data = stats.cauchy.ppf((np.arange(1000) + 0.5) / 1000)
    assert_allclose(jd.KDE(data).pdf(0), 0.29, atol=0.005)


def test_quartiles_one_rounding_step_apart():
    assert 0.1 < jd.KDE([0.3] * 5 + [0.1 + 0.2] * 5 + [1, 2]).bandwidth < 1


def test_mostly_zeros_and_an_outlier():
    assert 0.1 < jd.KDE(np.r_[np.zeros(400), 1 + abs(normal_scores(60)), 1e9]).bandwidth < 1


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    "data",
    [
        np.outer(normal_scores(30), [1, 2]),
        np.outer(normal_scores(30), [1, 0.1]),
        np.outer(normal_scores(30), [1, 0.1]).astype(np.float32),
        np.outer(normal_scores(30), [1, 0.1]) + 1e9,
        np.c_[normal_scores(30), normal_scores(30) ** 5] @ [[1, 0, 1], [0, 1, 1]],
        np.c_[normal_scores(30), np.full(30, 0.1)],
        [3.0] * 6,
        [0.1] * 6,
        [1.0],
    ],
)
def test_singular_data(data, rule):
    with pytest.raises(ValueError, match=r"singular.*Pass a number as bandwidth"):
        jd.KDE(data, rule)
    assert_allclose(jd.KDE(data, 0.5).logpdf(data), oracles.logpdf(data, data, 0.5), atol=1e-6)


def test_grid_coarser_than_the_bandwidth():
    data, x = normal_scores(50), np.linspace(-5, 5, 101)
    assert_allclose(jd.KDE(data, 0.01).logpdf(x), oracles.logpdf(x, data, 0.01), atol=1e-11)


def test_badly_scaled_matrix():
    assert_allclose(jd.KDE([[0, 0]], np.diag([1e6, 1e-6])).logpdf([0, 0.01]), -51.837877, 1e-8)
    units, correlation = np.array([1e-9, 1, 1e9]), 0.5 * np.eye(3) + 0.5
    matrix = correlation * np.outer(units, units)
    expected = stats.multivariate_normal(cov=correlation).logpdf([1, -1, 2])
    assert_allclose(jd.KDE(np.zeros((1, 3)), matrix).logpdf(units * [1, -1, 2]), expected)
    assert_allclose(jd.KDE(np.zeros((1, 3)), matrix, kernel="box").bandwidth_matrix, matrix, 1e-9)


def test_leave_one_out_when_one_weight_dominates():
    values = jd.KDE([0.0, 1.0, 2.0], 1, weights=[1e20, 1, 1]).loo_logpdf()
    assert_allclose(values[0], oracles.logpdf([0], [1, 2], 1))
