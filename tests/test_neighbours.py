"""The kN-NN density and the k-th distance, against sorted tables of all distances."""

from functools import partial

import jax
import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.spatial.distance import cdist
from scipy.special import digamma, gammaln

import jaxdens as jd
from jaxdens.boundary import calls
from jaxdens.engine import kth_distance, plans

METRICS = {"euclidean": "euclidean", "manhattan": "cityblock", "chebyshev": "chebyshev"}
slow = partial(pytest.param, marks=pytest.mark.slow)


def kth(queries, data, k, metric="euclidean"):
    return np.partition(cdist(queries, data, METRICS[metric]), k - 1)[:, k - 1]


def log_ball(metric, d):
    cube, sphere = d * np.log(2), d / 2 * np.log(np.pi) - gammaln(d / 2 + 1)
    return {"euclidean": sphere, "manhattan": cube - gammaln(d + 1), "chebyshev": cube}[metric]


def logpdf(x, data, weights, k, metric):
    """At one point, for repeated rows of positive weight."""
    r = cdist([x], data, METRICS[metric])[0]
    radius = np.sort(r)[k - 1]
    if radius == 0:
        if not r.any():
            return np.inf
        radius = r[r > 0].min()
        mass = weights[r <= radius].sum()
    else:
        mass = weights[r < radius].sum() + (k - (r < radius).sum()) * weights[r == radius].mean()
    return np.log(mass / weights.sum()) - len(x) * np.log(radius) - log_ball(metric, len(x))


def lattice_case(seed, n, dim, weighted, counted):
    random = np.random.default_rng(seed)
    data = 1.0 * random.integers(4, size=(n, dim))
    weights = np.r_[1, 1, random.integers(3, size=n - 2)] * 10.0 ** random.integers(-3, 3, n)
    options = {"weights": weights} if weighted else {}
    options |= {"counts": np.r_[1, 1, random.integers(4, size=n - 2)]} if counted else {}
    weights = weights if weighted else np.ones(n)
    owners = np.repeat(np.arange(n), options.get("counts", 1) * (weights > 0))
    return data, options, owners, weights, random.integers(-1, 9, size=(8, dim)) / 2


def expected_values(data, owners, weights, queries, k, metric):
    def without(row):
        rest = np.delete(owners, np.flatnonzero(owners == row)[:1])
        return logpdf(data[row], data[rest], weights[rest], k, metric)

    at_queries = [logpdf(x, data[owners], weights[owners], k, metric) for x in queries]
    return at_queries, list(map(without, range(len(data))))


@given(
    st.integers(0, 999),
    st.sampled_from([2, 9, 40, 300]),
    st.integers(1, 3),
    st.booleans(),
    st.booleans(),
    st.floats(0, 1),
    st.sampled_from(list(METRICS)),
)
def test_ties_weights_and_counts(seed, n, dim, weighted, counted, share, metric):
    data, options, owners, weights, queries = lattice_case(seed, n, dim, weighted, counted)
    k = 1 + int(share**3 * (len(owners) - 2))
    knn = jd.KNNDensity(data, k, metric=metric, **options)
    at_queries, left_out = expected_values(data, owners, weights, queries, k, metric)
    assert_array_equal(knn.kth_distance(queries), kth(queries, data[owners], k, metric))
    assert_allclose(knn.logpdf(queries), at_queries, atol=1e-9)
    assert_allclose(knn.loo_logpdf(), left_out, atol=1e-9)


@pytest.mark.parametrize(
    ("dim", "weighted", "counted", "metric"),
    [
        (1, False, True, "euclidean"),
        (2, False, False, "manhattan"),
        slow(1, True, True, "euclidean"),
        slow(2, True, True, "euclidean"),
        slow(3, False, True, "chebyshev"),
    ],
)
def test_ties_under_jit(dim, weighted, counted, metric):
    data, options, owners, weights, queries = lattice_case(0, 60, dim, weighted, counted)

    def compute(data, options):
        knn = jd.KNNDensity(data, 3, metric=metric, **options)
        return knn.logpdf(queries), knn.loo_logpdf()

    expected = expected_values(data, owners, weights, queries, 3, metric)
    for found, values in zip(jax.jit(compute)(data, options), expected, strict=True):
        assert_allclose(found, values, atol=1e-3 if weighted else 1e-5)


@pytest.mark.parametrize(
    ("dim", "k", "metric"),
    [(1, 7, "euclidean"), (3, 3001, "chebyshev"), (12, 9, "euclidean"), slow(40, 1, "manhattan")],
)
def test_the_engine(dim, k, metric, jax_dtype, rng):
    data, queries = (rng.normal(size=(n, dim)).astype(jax_dtype) for n in (3001, 700))
    queries[:2, 0] = np.nan, -np.inf
    expected = np.r_[np.nan, np.inf, kth(queries[2:], data, k, metric)]
    found = kth_distance(queries, data, k, metric=metric)
    assert_allclose(found, expected, rtol=8 * np.finfo(jax_dtype).eps)


@pytest.mark.slow
def test_products_and_rounding_never_decide(x64, rng):
    """Tight clusters far apart, distances equal in float32, an outlier, and tiny units."""
    centres = 1e3 * rng.normal(size=(3, 12))
    spokes = rng.normal(size=(3001, 12))
    spokes *= (1 + 1e-9 * rng.random((3001, 1))) / np.linalg.norm(spokes, axis=1, keepdims=True)
    data, queries = centres[np.arange(3001) % 3] + 1e-2 * spokes, centres[np.arange(700) % 3]
    data[5] = 1e60
    for unit in (1, 2.0**-600):
        found = kth_distance(queries * unit, data * unit, 9)
        assert_allclose(found, unit * kth(queries, data, 9), rtol=1e-14)


@pytest.mark.parametrize("method", ["tree", "pairs", "tiles"])
@pytest.mark.slow
def test_each_search_of_known_points(method, rng, monkeypatch):
    monkeypatch.setattr(plans, "neighbour_method", lambda *_: method)
    data, queries = rng.standard_t(2, size=(40_000, 2)), 1.5 * rng.standard_t(2, size=(9000, 2))
    data[:5] = queries[0]
    knn = jd.KNNDensity(data, 5)
    assert_allclose(knn.kth_distance(queries)[::30], kth(queries[::30], data, 5), rtol=1e-14)
    assert_allclose(
        knn.logpdf(queries[0]), logpdf(queries[0], data, np.ones(40_000), 5, "euclidean")
    )


def test_an_accelerator_prunes_in_few_dimensions():
    assert plans.neighbour_method(plans.ACCELERATOR, 10**6, 10**6, 3) == "tiles"
    assert plans.neighbour_method(calls.platform(), 5000, 10**5, 32) == "pairs"


def test_many_queries_on_a_line(rng):
    data, queries = rng.normal(size=3000), np.r_[rng.standard_cauchy(20_000), 1e300]
    expected = np.partition(abs(queries[::100, None] - data), 54)[:, 54]
    assert_allclose(jd.KNNDensity(data).kth_distance(queries)[::100], expected, rtol=1e-15)


@pytest.mark.slow
def test_derivatives_and_memory(x64, rng):
    data = rng.normal(size=(20, 2))

    def total(data):
        return kth_distance(data[:3] + 0.1, data, 4).sum() + kth_distance(data[:3], data, 1).sum()

    assert_allclose(jax.grad(total)(data), oracles.numerical_gradient(total, data), atol=1e-7)
    many = jax.ShapeDtypeStruct((200_000, 3), np.float32)
    compiled = jax.jit(jax.grad(lambda x: kth_distance(x, x, 16).sum())).lower(many).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2**28


def test_mahalanobis(rng):
    data = rng.normal(size=(50, 3)) @ rng.normal(size=(3, 3)) * [1e-6, 1, 1e6] + 7
    knn, matrix = jd.KNNDensity(data, 4, metric="mahalanobis"), np.cov(data.T)
    radii = np.sort(cdist(data[:5], data, "mahalanobis", VI=np.linalg.inv(matrix)))[:, 3]
    assert_allclose(knn.kth_distance(data[:5]), radii, rtol=1e-7)
    volumes = 4 / 3 * np.pi * radii**3 * np.linalg.det(matrix) ** 0.5
    assert_allclose(knn.pdf(data[:5]), 4 / 50 / volumes, rtol=1e-6)
    tied = jd.KNNDensity(data.repeat(5, axis=0), 4, metric="mahalanobis")
    assert tied.logpdf(data[7]) < tied.logpdf(data).max() + 1e-9 < 10


def test_entropy(rng):
    data = rng.normal(size=(2000, 2)) * [1, 3]
    terms = digamma(2000) - digamma(3) + np.log(np.pi) + 2 * np.log(kth(data, data, 4))
    assert_allclose(jd.KNNDensity(data, 3).entropy(), terms.mean())
    assert_allclose(terms.mean(), stats.multivariate_normal([0, 0], [1, 9]).entropy(), atol=0.08)


def test_hard_cases(rng):
    far = 1.7e9 + np.array([0, 1, 3, 7, 12.0])
    for k, expected in enumerate([1, 3, 5], start=1):
        knn = jd.KNNDensity(far, k, dtype="float32")
        assert knn.kth_distance(1.7e9 + 6) == expected
        assert jax.jit(lambda knn: knn.kth_distance(1.7e9 + 6))(knn) == expected
    data = np.full((4, 16), 1e4, np.float32)
    data[:, 0] += [9, 4, 2, 1]
    for size in (1, 10_000):
        queries = np.full((size, 16), 1e4, np.float32)
        for k, expected in enumerate([1, 2, 4, 9], start=1):
            assert (jd.KNNDensity(data, k).kth_distance(queries) == expected).all()
    assert (kth_distance(queries, data, 3) == 4).all()
    pressures = (94 + 14 * oracles.normal_scores(442)).round()
    knn = jd.KNNDensity(pressures, 10)
    assert np.isfinite(
        [*knn.logpdf(np.arange(50, 140, 0.5)), *knn.loo_logpdf(), knn.entropy()]
    ).all()
    assert_allclose(jd.KNNDensity([0.3] * 5 + [0.1 + 0.2] * 5 + [1, 2], 7).pdf(0.3), 11 / 12 / 1.4)
    assert_allclose(jd.KNNDensity(np.eye(400)[:1], 1).logpdf(np.zeros(400)), 634.286, atol=1e-3)
    light = jd.KNNDensity(np.arange(9.0), 1, weights=[1, 1, 1, 1, 1e-30, 1, 1, 1, 1])
    assert_allclose(light.pdf(4.25), 1e-30 / 8 / 0.5)


def test_rounding_neither_makes_nor_breaks_ties(rng):
    x = rng.normal(size=2000)
    knn, steps = jd.KNNDensity(x.round(1)), np.arange(-10, 11)
    for queries in (np.linspace(-1, 1, 21), np.arange(-3, 3, 0.1)[20:41], np.float32(steps / 10)):
        assert_allclose(knn.pdf(queries), knn.pdf(steps / 10), rtol=1e-5)
    assert_allclose(jax.jit(knn.pdf)(steps / 10), knn.pdf(steps / 10), rtol=1e-5)
    far, near = (jd.KNNDensity(np.c_[np.full(2000, at), x], 5) for at in (1.7e18, 0))
    assert_allclose(far.loo_logpdf(), near.loo_logpdf(), atol=1e-2)
    heavy = jd.KNNDensity(x, 5, counts=10**5 + np.arange(2000))
    assert_allclose(jax.jit(heavy.pdf)(1.0), heavy.pdf(1.0), rtol=1e-3)


def test_refusals():
    for options, message in [
        ({"k": 0}, "k must be from 1"),
        ({"k": 4}, "observations, 3, not 4"),
        ({"metric": "cosine"}, "metric must be one of"),
        ({"metric": "mahalanobis"}, "covariance is singular"),
    ]:
        with pytest.raises(ValueError, match=message):
            jd.KNNDensity([[0, 0], [1, 1], [2, 2]], **options)
    with pytest.raises(ValueError, match="lower k"):
        jd.KNNDensity([1, 2], 2).loo_logpdf()
    with pytest.raises(TypeError, match="pass k"):
        jax.jit(lambda weights: jd.KNNDensity([1, 2], weights=weights))(np.ones(2))
