"""Histograms, against NumPy's counts and SciPy's distribution."""

import jax
import numpy as np
import oracles
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxdens as jd
from jaxdens.densities.bins import RULES


def test_the_heights():
    histogram = jd.Histogram(oracles.HEIGHTS, np.arange(125, 166, 5))
    assert histogram.counts.tolist() == [6, 6, 14, 17, 5, 5, 1, 1]
    assert_allclose(histogram.pdf([124, 140, 165]), [0, 17 / 55 / 5, 1 / 55 / 5])


@given(
    st.integers(1, 3),
    st.integers(1, 40),
    st.sampled_from([(0, 0.1), (1.7e9, 1 / 3), (-1e-30, 1e-31)]),
    st.sampled_from([np.float64, np.float32]),
    st.booleans(),
)
def test_values_on_and_beside_the_edges(dim, bins, frame, dtype, ranged):
    random, (shift, unit) = np.random.default_rng(bins), frame
    shift = 0 if dtype is np.float32 else shift
    x = dtype(shift + unit * random.integers(bins + 1, size=(300, dim)))
    x[:100], x[100:200] = np.nextafter(x[:100], np.inf), np.nextafter(x[100:200], -np.inf)
    bounds = [(shift + unit, shift + unit * (bins + 1))] * dim if ranged else None
    counts, edges = np.histogramdd(x, bins, bounds)
    if dim == 1:
        counts, *edges = np.histogram(x, bins, bounds and bounds[0])
    for histogram in (jd.Histogram(x, bins, range=bounds), jd.Histogram(x, edges)):
        assert_array_equal(histogram.counts, counts)
        assert_array_equal(histogram.edges, edges)
        assert histogram.outside == 300 - counts.sum()


@pytest.mark.parametrize("rule", RULES)
def test_rules(rule, rng):
    x, counts = rng.gamma(2, size=200), rng.integers(3, size=200)
    for bounds in (None, (0.5, 6)):
        expected = np.histogram(x.repeat(counts), rule, bounds)
        for histogram in (
            jd.Histogram(x.repeat(counts), rule, range=bounds),
            jd.Histogram(x, rule, range=bounds, counts=counts),
        ):
            assert_array_equal(histogram.counts, expected[0])
            assert_array_equal(histogram.edges[0], expected[1])
    weighted = jd.Histogram(np.r_[x, 1e3], rule, weights=np.r_[[0.3] * 200, 0])
    assert_allclose(weighted.counts, 0.3 * jd.Histogram(x, rule).counts)
    assert jd.Histogram([0.3] * 5 + [0.1 + 0.2] * 5 + [1, 2], rule).counts.size <= 16
    assert jd.Histogram(np.r_[x, 1e15], rule).counts.size <= 201
    assert jd.Histogram(rng.normal(size=(50, 30)), rule).counts.size <= 2**22
    assert jd.Histogram(rng.integers(4, size=9999), rule).counts.all()
    assert jd.Histogram([3.0], rule).pdf(3.0) == 1


def test_the_distribution(rng):
    edges = np.array([-9, -3, -1, 0, 0.2, 3, 4, 5])
    histogram = jd.Histogram(np.r_[rng.uniform(-3, 3, 99), 4.5], edges)
    law, x = stats.rv_histogram((histogram.counts, edges), density=False), np.linspace(-9.9, 6, 50)
    for method in ("pdf", "cdf", "sf"):
        assert_allclose(getattr(histogram, method)(x), getattr(law, method)(x), atol=1e-15)
        assert_allclose(jax.jit(getattr(histogram, method))(x), getattr(law, method)(x), atol=1e-6)
    assert_allclose(histogram.ppf([0, 0.3, 0.995, 1]), [-3, law.ppf(0.3), 4.5, 5])
    assert_allclose([histogram.mean(), histogram.var()], law.stats())
    plane = jd.Histogram([[0.5, 0.5], [1.5, 0.5], [1.5, 1.5], [1.5, 1.5]], [0, 1, 2])
    assert_allclose(plane.cdf([[1.5, 1.5], [9, 1], [-1, 9]]), [0.5, 0.5, 0])
    assert_allclose(plane.sf([1.5, 0]), 3 / 8)


def test_exact_totals():
    assert jd.Histogram(np.ones(17_000_000, np.float32)).counts.tolist() == [17_000_000]
    weights = np.float32([1e8, 1, 1])
    assert jd.Histogram([0, 1, 2], 3, weights=weights).counts.tolist() == [1e8, 1, 1]
    assert jd.Histogram([0, 0], 1, weights=np.uint8([200, 100])).counts.tolist() == [300]
    counted = jax.jit(lambda x: jd.Histogram(x, 1).counts)(np.ones(17_000_001, np.float32))
    assert counted.tolist() == [17_000_001]


def test_many_rows_are_binned_alike(rng):
    x = rng.integers(-50, 50, size=(2_200_000, 2)) / 10
    bins = [np.linspace(-4, 4, 41), [-3, 0.1, 0.3, 4.9]]
    assert_array_equal(jd.Histogram(x, bins).counts, np.histogramdd(x, bins)[0])


@given(st.lists(st.lists(st.integers(-40, 40), max_size=5), min_size=1, max_size=5))
def test_updates_lose_no_row(batches):
    first, seen = [0.0, 0.3, 0.7], []
    growing, held = jd.Histogram(first, 7), jd.Histogram(first, 7, range=(0, 0.7))
    for batch in batches:
        seen += [value / 10 for value in batch]
        growing, held = (h.update(np.divide(batch, 10)) for h in (growing, held))
    for histogram in (growing, held):
        assert_array_equal(histogram.counts, np.histogram(first + seen, histogram.edges[0])[0])
    assert growing.outside == 0
    assert held.counts.sum() + held.outside == 3 + len(seen)


def test_updates_by_name_and_in_a_scan(rng):
    table = pd.DataFrame(rng.random((40, 2)) * [1, 9], columns=["a", "b"])
    start, expected = (jd.Histogram(t, 3, range=[(0, 1), (0, 9)]) for t in (table[:1], table))
    assert_array_equal(start.update(table[["b", "a"]][1:]).counts, expected.counts)
    scanned, _ = jax.lax.scan(lambda h, x: (h.update(x), None), start, table.to_numpy()[1:])
    assert_array_equal(scanned.counts, expected.counts)
    assert start.update([0.5, 4], weights=0.25).counts.sum() == 1.25


def test_large_counts_offsets_and_dimensions(rng):
    heavy = jd.Histogram(jax.numpy.arange(3.0), 3, counts=[2**32 + 5, 10, 10])
    assert heavy.update(0.0).counts.tolist() == [2**32 + 6, 10, 10]
    assert_allclose(jax.jit(heavy.pdf)(0.1), 1.5)
    far = jd.Histogram(1.7e9 + rng.normal(size=500))
    assert_allclose(jax.jit(far.pdf)(1.7e9), far.pdf(1.7e9), rtol=1e-5)
    assert jd.Histogram(np.arange(5.0), 4).update([5, 6, 7, 8]).counts.tolist()[3:] == [
        2,
        1,
        1,
        1,
        1,
    ]
    wide = jd.Histogram(rng.random((99, 12)), 2, range=(0, 1))
    assert_allclose(wide.cdf([0.25] + [1] * 11), wide.counts[0].sum() / 99 / 2)


def test_a_histogram_as_a_prior():
    prior = {"loc": jd.Histogram([0.5, 1.5], [0, 1, 2], counts=[1, 999])}
    assert_allclose(jd.fit_map(jd.Normal, [0.9], prior, fixed={"scale": 1}).params["loc"], 1)


def test_refusals():
    x = np.eye(4)
    for options, message in [
        ({"bins": 1000}, "1,000,000,000,000 cells"),
        ({"bins": 0}, "at least 1"),
        ({"bins": [0, 2, 1]}, "increasing, but row 2"),
        ({"bins": "knuth"}, "bins must be one of"),
        ({"bins": [[0, 1], [0, 1]]}, "2 entries"),
        ({"range": (1, 0)}, "increasing"),
    ]:
        with pytest.raises(ValueError, match=message):
            jd.Histogram(x, **options)
    with pytest.raises(ValueError, match="cells"):
        jd.Histogram([0, 1], 10).update(1e12)
    with pytest.raises(ValueError, match="no row lies within"):
        jd.Histogram([0, 1], [5, 6]).pdf(5)
    with pytest.raises(TypeError, match="pass bins as a number"):
        jax.jit(jd.Histogram)(x)
