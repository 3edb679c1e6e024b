"""Bounds, periods and per-row bandwidths, alone and together."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxdens as jd

ROWS = np.random.default_rng(0).beta(1, 2, size=(12, 2))
OPTIONS = {
    "closed": {"bounds": [(0, 1), (0, 1)]},
    "half": {"bounds": [(0, None), (None, 1)]},
    "period": {"period": [None, 1]},
    "adaptive": {"adaptive": True},
    "factors": {"adaptive": np.linspace(0.6, 1.5, 12)},
    "weights": {"weights": np.linspace(0, 1, 12)},
    "counts": {"counts": np.arange(12) % 3},
    "matrix": {"bandwidth": [[0.04, 0.025], [0.025, 0.03]]},
    "plugin": {"bandwidth": "plugin"},
    "compact": {"kernel": "epanechnikov"},
    "product": {"kernel": "triangular", "product": True},
}
PAIRS = [
    pair
    for pair in itertools.combinations(OPTIONS, 2)
    if not set(OPTIONS[pair[0]]) & set(OPTIONS[pair[1]])
]


@pytest.mark.parametrize("pair", PAIRS, ids="-".join)
def test_each_pair_of_options_has_mass_one_and_draws_that_follow_it(pair):
    options = {"bandwidth": [0.2, 0.15]} | OPTIONS[pair[0]] | OPTIONS[pair[1]]
    if "period" in options and "bounds" in options:
        options["bounds"] = [options["bounds"][0], None]
    kde = jd.KDE(ROWS, **options, rtol=0)
    walls = (
        np.array(options.get("bounds", [None] * 2)[0] or (None, None)),
        (0, 1) if "period" in options else options.get("bounds", [(None, None)] * 2)[1],
    )
    edges = [
        np.linspace(-2 if low is None else low, 3 if high is None else high, 721)
        for low, high in walls
    ]
    nodes = np.stack(np.meshgrid(*((e[1:] + e[:-1]) / 2 for e in edges), indexing="ij"), axis=-1)
    masses = kde.pdf(nodes) * np.prod([e[1] - e[0] for e in edges])
    assert_allclose([masses.sum(), kde.integrate()], 1, atol=3e-4)
    assert_allclose(np.tensordot(masses, nodes, 2), kde.mean(), atol=5e-4)
    assert_allclose(
        np.cov(nodes.reshape(-1, 2).T, aweights=masses.ravel(), ddof=0), kde.cov(), atol=1e-3
    )
    box = [e[60] for e in edges], [e[360] for e in edges]
    assert_allclose(kde.integrate(*box), masses[60:360, 60:360].sum(), atol=5e-4)

    draws = kde.sample(20_000, seed=0)
    assert (kde.pdf(draws) > 0).all()
    found = np.histogramdd(draws, [e[::60] for e in edges])[0]
    expected = len(draws) * masses.reshape(12, 60, 12, 60).sum(axis=(1, 3))
    law = stats.poisson(expected + 1e-4)
    assert np.minimum(law.cdf(found), law.sf(found - 1)).min() > 1e-5


@given(
    st.sampled_from(oracles.KERNELS),
    st.booleans(),
    st.sampled_from(["axes", "matrix"]),
    st.lists(st.sampled_from([None, (0, 1), (0, None), (None, 1), 1.0]), min_size=2, max_size=2),
    st.booleans(),
    st.floats(0.02, 0.3),
)
@pytest.mark.slow
def test_against_a_sum_over_all_images(kernel, product, form, sides, varied, width):
    bounds = [side if isinstance(side, tuple) else None for side in sides]
    period = [side if isinstance(side, float) else None for side in sides]
    factors = np.linspace(0.5, 1.5, 12) if varied else None
    options = {"kernel": kernel, "product": product, "bounds": bounds, "period": period}
    bandwidth = oracles.bandwidth_of(form, 2, width / (3 if kernel == "exponential" else 1))
    x = np.r_[np.random.default_rng(1).uniform(-0.2, 1.2, (20, 2)), [[0, 0], [1, 1], [0, 1]]]
    kde = jd.KDE(ROWS, bandwidth, adaptive=factors if varied else False, **options)
    expected = oracles.folded_logpdf(x, ROWS, bandwidth, factors=factors, **options)
    assert_allclose(kde.logpdf(x), expected, atol=1e-6)


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("width", [0.1, 3.0])
def test_even_data_have_no_dip_at_an_edge_or_corner(dim, width):
    data = (np.indices((12,) * dim).reshape(dim, -1).T + 0.5) / 12
    x = np.array(list(itertools.product([0, 0.3, 1], repeat=dim)))
    for options in ({"bounds": (0, 1)}, {"period": 1}):
        kde = jd.KDE(data, width, **options)
        assert_allclose(kde.pdf(x), 1, rtol=1e-6)
        assert_allclose(kde.integrate(0, 0.01), 0.01**dim, rtol=1e-6)


def test_a_rule_drops_its_tilt_only_where_data_reach_a_corner(rng):
    data = rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 40_000)
    assert_allclose(jd.KDE(data, bounds=(-20, 20)).bandwidth, jd.KDE(data).bandwidth)
    inside = data[(data > 0).all(axis=1)]
    kde = jd.KDE(inside, bounds=(0, None))
    assert kde.bandwidth[0, 1] == 0
    truth = (
        stats.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]]).pdf([0, 0])
        * len(data)
        / len(inside)
    )
    assert_allclose(kde.pdf([0, 0]), truth, rtol=0.12)


@pytest.mark.slow
def test_many_bounded_axes(rng):
    data, x = rng.uniform(size=(20, 12)), rng.uniform(size=(5, 12))
    kde = jd.KDE(data, bounds=(0, 1))
    axes = [
        [oracles.folded_logpdf(x[:, k], row[k, None], h, [(0, 1)]) for row in data]
        for k, h in enumerate(kde.bandwidth)
    ]
    expected = np.log(np.exp(np.sum(axes, axis=0)).mean(axis=0))
    assert_allclose(kde.logpdf(x), expected, atol=1e-6)
    assert_allclose(
        jax.jit(lambda data: jd.KDE(data, bounds=(0, 1)).logpdf(x))(data), expected, atol=1e-4
    )
    assert_allclose(kde.integrate(0, 1), 1, atol=1e-6)
    with pytest.raises(ValueError, match="product kernel"):
        jd.KDE(data, 0.3, bounds=(0, 1), kernel="epanechnikov")


@pytest.mark.parametrize("rule", ["auto", "scott", "sheather-jones", "plugin", "cv-ml", "cv-ls"])
@pytest.mark.slow
def test_a_circle_has_no_seam(rule, rng):
    hours, x = rng.normal(0, 1.5, 100), np.linspace(-30, 30, 9)
    across, away = jd.KDE(hours % 24, rule, period=24), jd.KDE(hours + 12, rule, period=24)
    assert_allclose([across.bandwidth, away.bandwidth], jd.KDE(hours, rule).bandwidth, rtol=1e-3)
    assert_allclose(across.logpdf(x), away.logpdf(x + 36), rtol=1e-5)
    assert_allclose(
        across.integrate([22, -2, 46], [2, 2, 50]), away.cdf(14) - away.cdf(10), rtol=1e-5
    )


def test_bounds_say_where_a_circle_is_cut(rng):
    kde = jd.KDE(rng.vonmises(0, 1, 50), period=2 * np.pi, bounds=(-np.pi, np.pi))
    assert abs(kde.sample(1000, seed=0)).max() <= np.pi
    assert_array_equal(kde.cdf([-np.pi, np.pi]), [0, 1])
    assert_allclose(kde.grid(3)[0][0], [-np.pi, 0, np.pi])


def test_abramsons_factors(rng):
    data, weights = rng.standard_t(2, 40), rng.uniform(size=40)
    pilot = oracles.logpdf(data, data, 0.4, weights=weights)
    factors = np.exp((np.average(pilot, weights=weights) - pilot) / 2)
    kde = jd.KDE(data, 0.4, weights=weights, adaptive=True)
    assert_allclose(kde.factors, factors)
    x = np.linspace(-90, 90, 31)
    assert_allclose(
        kde.logpdf(x), oracles.folded_logpdf(x, data, 0.4, factors=factors, weights=weights)
    )


def test_leaving_out_a_row_leaves_out_its_images():
    counts, factors = np.arange(12) % 3, np.linspace(0.6, 1.5, 12)
    options = {"bounds": [(0, 1), None], "period": [None, 1]}
    expected = [
        oracles.folded_logpdf(
            row, ROWS, 0.3, factors=factors, weights=(counts - own).clip(0), **options
        )[0]
        for row, own in zip(ROWS, np.eye(12), strict=True)
    ]
    assert_allclose(
        jd.KDE(ROWS, 0.3, counts=counts, adaptive=factors, **options).loo_logpdf(),
        expected,
        atol=1e-6,
    )


@pytest.mark.parametrize(
    ("dim", "options", "method"),
    [
        (1, {"bounds": (0, None)}, "grid"),
        (1, {"period": 2.0, "adaptive": True}, "lattice"),
        (2, {"bounds": (0, None), "adaptive": True}, "lattice"),
        (2, {"adaptive": True, "kernel": "epanechnikov"}, "tiles"),
    ],
)
@pytest.mark.slow
def test_large_samples_keep_the_tolerance_and_the_fast_methods(dim, options, method, rng):
    data = (
        rng.exponential(size=(20_000 * dim**2, dim))
        if "period" not in options
        else rng.normal(size=(20_000, 1))
    )
    kde = jd.KDE(data, 0.05 if method == "tiles" else 0.3, **options)
    exact = jd.KDE(data, kde.bandwidth, **options | {"adaptive": kde.factors, "rtol": 0})
    x = np.r_[data, rng.uniform(0, 40, (200, dim))]
    assert method in kde.explain(x)
    assert_allclose(kde.logpdf(x)[-800:], exact.logpdf(x[-800:]), atol=1e-6, rtol=0)
    lone = [
        jd.KDE(
            np.delete(data, k, 0),
            kde.bandwidth,
            **options | {"adaptive": np.delete(kde.factors, k), "rtol": 0},
        ).logpdf(data[k])
        for k in data[:, 0].argsort()[[0, 99, -1]]
    ]
    assert_allclose(kde.loo_logpdf()[data[:, 0].argsort()[[0, 99, -1]]], lone, atol=1e-6, rtol=0)


@pytest.mark.slow
def test_gradients_in_everything(x64):
    x, start = ROWS[:4] * 0.9, (ROWS, np.linspace(0, 1, 12), np.array([0.3, 0.2]), -0.01, 1.1)

    def score(data, weights, bandwidth, low, period):
        options = {"bounds": [(low, 1), None], "period": [None, period], "adaptive": True}
        kde = jd.KDE(data, bandwidth, weights=weights + 0.1, rtol=1e-12, **options)
        return kde.logpdf(x).sum() + kde.integrate([0.1, 0.8], [0.5, 0.2]) + kde.cov().sum()

    value, slopes = jax.jit(jax.value_and_grad(score, range(5)))(*start)
    assert_allclose(value, score(*start), rtol=1e-9)
    for k, slope in enumerate(slopes):
        expected = oracles.numerical_gradient(
            lambda a, k=k: score(*start[:k], a, *start[k + 1 :]), start[k]
        )
        assert_allclose(slope, expected, atol=1e-6)


@pytest.mark.slow
def test_a_bounded_estimate_for_each_event_under_vmap(rng):
    events, weights, x = (
        rng.uniform(size=(3, 30)),
        rng.uniform(size=(3, 30)),
        np.array([-1, 0, 0.4, 1, np.nan]),
    )

    def logpdf(data, weights):
        return jd.KDE(data, weights=weights, bounds=(0, 1)).logpdf(x)

    expected = np.array(list(map(logpdf, events, weights)))
    events[2, 5], expected[2] = 1.5, np.nan
    assert_allclose(jax.jit(jax.vmap(logpdf))(events, weights), expected, atol=1e-5)
    wide = jax.jit(lambda h: jd.KDE(events[0], h, bounds=(0, 1)).pdf(0.5))
    assert_allclose(wide(2.0), 1, rtol=1e-5)
    assert jnp.isnan(wide(50.0))


def test_data_as_users_hold_them():
    frame = pd.DataFrame(ROWS, columns=["mass", "angle"])
    named = jd.KDE(frame, 0.2, bounds={"mass": (0, np.inf)}, period={"angle": 1})
    assert_array_equal(
        named.pdf(ROWS), jd.KDE(ROWS, 0.2, bounds=[(0, None), None], period=[None, 1]).pdf(ROWS)
    )
    ends = frame.agg(["min", "max"]).iloc[:, ::-1]
    for bounds in (ends, (ends.loc["min"], ends.loc["max"])):
        assert_array_equal(jd.KDE(frame, 0.2, bounds=bounds).grid(2)[0], ends.to_numpy().T[::-1])
    by_name = jd.KDE(frame, 0.2, period=pd.Series({"angle": 1, "mass": 2}))
    assert_array_equal(by_name.pdf(ROWS), jd.KDE(ROWS, 0.2, period=[2, 1]).pdf(ROWS))
    classifier = jd.fit_classifier(frame, np.arange(12) % 2, "kde", period={"angle": 1})
    assert_allclose(
        classifier.predict_proba(ROWS), classifier.predict_proba(ROWS + np.array([0, 3]))
    )
    narrow = jd.KDE([0.2, 0.3], 0.3, bounds=(0.1, 0.3), dtype="float32")
    assert (narrow.pdf(narrow.ppf([0, 1])) > 0).all()
    z = np.linspace(-10, 10, 50)
    assert jd.KDE(z, weights=np.exp(-z * z), bounds=(-10, 10), adaptive=True).factors.max() < 30
    clipped = np.float32([0.05, 0.5, 1]).clip(0.7 / 10, 0.8)
    assert (jd.KDE(clipped, bounds=(0.07, 0.8)).pdf(clipped) > 0).all()
    masked = np.ma.masked_less([0.5, -9, 1, 3], 0)
    assert jd.KDE(masked, 1.0, bounds=(0, None), adaptive=[1, 0, 2, 3]).factors.tolist() == [
        1,
        2,
        3,
    ]
    dropped = jd.KDE([-9, 1, 2], 1.0, weights=[0, 1, 1], bounds=(0, None), adaptive=True)
    assert_allclose(dropped.pdf(1), jd.KDE([1, 2], 1.0, bounds=(0, None), adaptive=True).pdf(1))
    far = jd.KDE(1.7e9 + 1e3 * ROWS[:, 0], bounds=(1.7e9, None), dtype="float32")
    assert_allclose(far.pdf(1.7e9), jd.KDE(ROWS[:, 0], bounds=(0, None)).pdf(0) / 1e3, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": (0, 2)}, "row 3 is 3.0, outside"),
        ({"bounds": (2, 0)}, "increasing"),
        ({"bounds": (np.nan, None)}, "increasing"),
        ({"bounds": 3}, r"\(low, high\)"),
        ({"period": -1}, "positive"),
        ({"period": [1, 2]}, "period must be"),
        ({"period": 4, "bounds": (0, 5)}, "one period apart"),
        ({"adaptive": [1, 1, 1, 0]}, "row 3"),
        ({"adaptive": [1, 1]}, "one value for each"),
        ({"bounds": (0, 3), "bandwidth": 1e9}, "narrower"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        jd.KDE(np.ma.masked_less([0.5, -9, 1, 3], 0), **options)
