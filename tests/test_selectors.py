"""Bandwidths chosen from the data's shape."""

import json
import warnings
from pathlib import Path

import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose

import jaxdens as jd
from jaxdens.engine import plans

R = json.loads(Path(__file__).with_name("r_bandwidths.json").read_text())
SELECTORS = ["sheather-jones", "plugin", "cv-ml", "cv-ls"]


def widths(data, rule, **options):
    return np.diag(jd.KDE(data, rule, **options).bandwidth_matrix) ** 0.5


def quietly(*arguments, **options):
    with warnings.catch_warnings(action="ignore", category=jd.ConvergenceWarning):
        return widths(*arguments, **options)


def clusters(rng, n, dim):
    return rng.normal(size=(n, dim)) * np.linspace(1, 3, dim) + 5 * (rng.random((n, 1)) < 0.3)


@pytest.mark.parametrize("name", R["line"])
def test_against_r(name):
    known = R["line"][name]
    assert_allclose(widths(known["data"], "sheather-jones"), known["sheather_jones"], rtol=1e-4)
    assert_allclose(widths(known["data"], "cv-ls"), known["ucv"], rtol=5e-3)
    assert_allclose(widths(known["data"], "plugin"), known["ks_hpi"], rtol=0.011)


def test_plugin_matrix_against_ks():
    known = R["faithful"]
    assert_allclose(jd.KDE(known["data"], "plugin").bandwidth, known["ks_Hpi"], rtol=0.15)
    assert_allclose(
        jd.KDE(known["data"], known["ks_Hpi"]).pdf(known["points"]),
        known["density_at_points"],
        rtol=1e-6,
    )


@pytest.mark.parametrize("dim", [2, 3, 5])
def test_plugin_finds_the_best_matrix_for_a_normal(dim, rng):
    root = np.linalg.cholesky(oracles.bandwidth_of("matrix", dim))
    found = jd.KDE(rng.normal(size=(2000, dim)) @ root.T, "plugin").bandwidth
    best = (4 / (dim + 2) / 2000) ** (2 / (dim + 4))
    assert_allclose(np.linalg.eigvals(np.linalg.solve(root @ root.T, found)), best, rtol=0.3)


@pytest.mark.parametrize("rule", ["cv-ml", "cv-ls"])
@pytest.mark.parametrize(
    "folds",
    [{}, pytest.param({"bounds": [(0, None), None], "period": [None, 12]}, marks=pytest.mark.slow)],
)
def test_cross_validation_minimises_its_criterion(rule, folds, rng):
    data, weights = abs(clusters(rng, 40, 2)), rng.uniform(0.5, 1, 40)
    shares = weights / weights.sum()

    def criterion(t):
        def heights(h):
            return np.exp(
                [oracles.folded_logpdf(data, row[None], h, turns=2, **folds) for row in data]
            )

        others = shares @ (heights(np.exp(t)) * (1 - np.eye(40)))
        if rule == "cv-ml":
            return -shares @ np.log(others)
        return shares @ (shares @ heights(2**0.5 * np.exp(t)) - 2 * others)

    found = np.log(widths(data, rule, weights=weights, **folds))
    assert_allclose(oracles.numerical_gradient(criterion, found), 0, atol=1e-7)
    assert all(criterion(found + step) > criterion(found) for step in rng.normal(0, 0.2, (5, 2)))


@pytest.mark.parametrize("rule", SELECTORS)
def test_units_order_weights_and_counts(rule, rng):
    data, weights, counts = clusters(rng, 60, 1), rng.uniform(size=60), rng.integers(0, 4, 60)
    plain = widths(data, rule)
    assert_allclose(widths(1e9 - 1e3 * data[::-1], rule), 1e3 * plain, rtol=1e-5)
    assert_allclose(widths(1e-25 * data, rule), 1e-25 * plain, rtol=1e-6)
    assert_allclose(
        widths(np.r_[data, 1000 + data], rule, weights=np.repeat([3, 0], 60)), plain, rtol=1e-6
    )
    assert_allclose(
        widths(data, rule, counts=counts), widths(data.repeat(counts, 0), rule), rtol=1e-6
    )
    assert abs(widths(data, rule, weights=weights**4) / plain - 1) > 0.02
    assert_allclose(widths(data, rule, kernel="box"), 12**0.5 * plain)
    with pytest.raises(ValueError, match="constant"):
        widths([3.0] * 6, rule)


@pytest.mark.parametrize("rule", SELECTORS[1:])
@pytest.mark.parametrize(
    ("dim", "folds"),
    [
        (1, {}),
        (2, {}),
        (3, {}),
        (1, {"bounds": (0, None)}),
        (2, {"bounds": [(0, None), None], "period": [None, 16]}),
    ],
)
@pytest.mark.slow
def test_binning_agrees_with_all_pairs(rule, dim, folds, rng, monkeypatch):
    data = np.r_[clusters(rng, 2500, dim), np.full((1, dim), 40)]
    data, weights = abs(data) if folds else data, rng.uniform(size=len(data))
    monkeypatch.setattr(plans, "EXACT_ROWS", 256)
    binned = widths(data, rule, weights=weights, **folds)
    monkeypatch.setattr(plans, "EXACT_ROWS", 2**20)
    assert_allclose(binned, widths(data, rule, weights=weights, **folds), rtol=0.04)


@pytest.mark.parametrize("rule", ["sheather-jones", "plugin", "cv-ls"])
def test_large_samples(rule, rng):
    size = 2**17
    data = rng.standard_cauchy(size)
    assert_allclose(widths(data, rule), widths(data, rule, weights=np.ones(size)), rtol=5e-3)
    if rule != "cv-ls":  # Cross-validation's own scatter is still a third at this size.
        assert_allclose(
            widths(data, rule), (2 * np.pi**0.5 * size * 0.75 / np.pi) ** -0.2, rtol=0.05
        )


def test_ties_are_named():
    with pytest.warns(jd.ConvergenceWarning, match="ties"):
        assert jd.KDE(np.repeat(np.arange(5), 4), "cv-ml").bandwidth == pytest.approx(0.6)


TIES = {
    "rounded finely": lambda x, rng: x.round(2),
    "rounded coarsely": lambda x, rng: (2 * x).round() / 2,
    "rounded with noise": lambda x, rng: (
        (x.round(1) + (shift := rng.integers(9, size=x.shape))) - shift
    ),
    "repeated": lambda x, rng: x.repeat(3, 0),
    "resampled": lambda x, rng: rng.choice(x, len(x)),
    "rounded and repeated": lambda x, rng: x.round(2).repeat(4, 0),
    "partly repeated": lambda x, rng: np.r_[x, x[:100]],
    "rounded with strays": lambda x, rng: np.r_[x.round(1), x[:20]],
    "mostly zero": lambda x, rng: np.r_[x, 0 * x, 0 * x],
    "rounded and often zero": lambda x, rng: np.r_[x.round(2), 0 * x],
    "often zero in one column": lambda x, rng: np.r_[x[::2], x[1::2] * np.arange(x.shape[1])],
}


@pytest.mark.parametrize("rule", SELECTORS)
@pytest.mark.parametrize("dim", [1, 2])
@pytest.mark.slow
def test_ties_do_not_collapse_a_selector(rule, dim, rng):
    data = rng.normal(size=(500, dim))
    if (rule, dim) == ("sheather-jones", 2):
        with pytest.raises(ValueError, match="'plugin'"):
            widths(data, rule)
        return
    for name, spoil in TIES.items():
        ratios = quietly(spoil(data, rng), rule) / 500 ** (-1 / (dim + 4))
        assert ((ratios > 0.25) & (ratios < 2)).all(), (name, ratios)


@pytest.mark.parametrize("rule", ["sheather-jones", "cv-ls"])
@pytest.mark.slow
def test_ties_in_large_samples_do_not_oversmooth(rule, rng):
    x = rng.normal(size=20_000)
    counts, edges = np.histogram(np.exp(x / 4), np.geomspace(0.3, 3, 100))
    found = [
        quietly(np.r_[x.round(1), x[:40]], rule),
        quietly(np.r_[x[::2].round(2), x[1::2].round(1)], rule),
        4 * quietly((edges[1:] * edges[:-1]) ** 0.5, rule, counts=counts),
    ]
    assert_allclose(np.log(np.divide(found, 1.06 * len(x) ** -0.2)), 0, atol=np.log(2))


@pytest.mark.slow
def test_a_binary_column_leaves_the_other_alone(rng):
    x = rng.normal(size=(500, 2))
    assert_allclose(
        quietly(np.c_[x[:, 0], x[:, 1] > 0], "cv-ls")[0], widths(x[:, 0], "cv-ls"), rtol=0.25
    )


def test_one_far_row_decides_the_likelihood(rng):
    assert_allclose(widths(np.r_[rng.normal(size=99), 1e12], "cv-ml"), 1e11, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["cv-ml", "cv-ls"])
def test_many_columns_with_a_few_repeats(rule, rng, monkeypatch):
    data = rng.normal(size=(200, 7))
    found = quietly(np.r_[data, data[:10]], rule)
    assert_allclose(found, widths(data, rule, weights=1 + (np.arange(200) < 10)), rtol=1e-5)
    monkeypatch.setattr(plans, "FORWARD_DIM", 7)
    jax.clear_caches()
    assert_allclose(quietly(np.r_[data, data[:10]], rule), found, rtol=1e-6)


@pytest.mark.parametrize("rule", SELECTORS)
@pytest.mark.slow
def test_flat_data_end_at_the_upper_edge(rule):
    with pytest.warns(jd.ConvergenceWarning, match="upper edge"):
        kde = jd.KDE((np.arange(100) + 0.5) / 100, rule, bounds=(0, 1))
    assert_allclose(kde.pdf([0, 0.5]), 1, rtol=1e-6)


@pytest.mark.parametrize("rule", ["cv-ml", "cv-ls"])
@pytest.mark.slow
def test_tight_clusters_are_resolved(rule, rng):
    data = rng.normal(size=(100, 1))
    assert_allclose(widths(np.r_[data, 1e4 - data], rule), widths(data, rule), rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "dim"), [("sheather-jones", 1), ("plugin", 2), ("cv-ml", 2), ("cv-ls", 1)]
)
def test_under_jit_vmap_and_grad(rule, dim, rng, jax_dtype):
    data, weights, direction = (
        clusters(rng, 50, dim),
        rng.uniform(size=50),
        rng.normal(size=(50, dim + 1)),
    )

    def select(step):
        moved = weights * (1 + step * direction[:, 0])
        return jd.KDE(data + step * direction[:, 1:], rule, weights=moved).bandwidth.sum()

    steps = np.array([0, 0.05])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(select)))(steps)
    assert_allclose(
        values, list(map(select, steps)), rtol=1e-4 if jax_dtype == np.float64 else 1e-3
    )
    assert_allclose(slopes, [oracles.numerical_gradient(select, s, 1e-4) for s in steps], atol=5e-3)


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["sheather-jones", "cv-ml"])
def test_ties_under_jit(rule, rng):
    select = jax.jit(lambda data, counts: jd.KDE(data, rule, counts=counts).bandwidth)
    data, counts = rng.normal(size=200), rng.integers(0, 3, 200)
    for tied in (data, data.round(), data.round(1), data * (data > 0)):
        assert_allclose(select(tied, counts), quietly(tied, rule, counts=counts), rtol=2e-3)
    assert np.isnan(select(0 * data, counts))
