"""scikit-learn's interfaces: its own checks, its results, and direct sums where it is wrong."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats
from sklearn import neighbors
from sklearn.datasets import load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import DistanceMetric
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jaxdens as jd
from jaxdens.compat.sklearn import BayesClassifier, KernelDensity, KNNDensity

SHAPES = {
    "gaussian": lambda r: -r * r / 2,
    "exponential": lambda r: -r,
    "tophat": lambda r: np.log(1.0 * (r < 1)),
    "linear": lambda r: np.log(np.clip(1 - r, 0, None)),
    "epanechnikov": lambda r: np.log(np.clip(1 - r * r, 0, None)),
    "cosine": lambda r: np.log(np.cos(np.pi / 2 * r) * (r < 1)),
}


def rings(kernel, metric, h, dim, end=np.inf):
    """The kernel's mass within a distance, from the area of the metric's spheres."""
    ball = {"manhattan": 2**dim / special.factorial(dim), "chebyshev": 2**dim}.get(metric)
    ball = ball or np.pi ** (dim / 2) / special.gamma(dim / 2 + 1)
    end = min(end, h * (90 if kernel in ("gaussian", "exponential") else 1))
    end = min(end, np.pi) if metric == "haversine" else end

    def ring(r):
        area = 2 * np.pi * np.sin(r) if metric == "haversine" else dim * ball * r ** (dim - 1)
        return area * np.exp(SHAPES[kernel](r / h))

    return integrate.quad(ring, 0, end, epsabs=0, epsrel=1e-12, points=[min(h, end / 2)])[0]


def direct(data, weights, x, kernel, metric, h):
    distances = DistanceMetric.get_metric(metric).pairwise(x, data)
    with np.errstate(divide="ignore"):
        logs = special.logsumexp(SHAPES[kernel](distances / h), 1, weights / weights.sum())
    return logs - np.log(rings(kernel, metric, h, data.shape[1]))


def globe(rng, n):
    return np.c_[np.arcsin(rng.uniform(-1, 1, n)), rng.uniform(-np.pi, np.pi, n)]


@pytest.mark.filterwarnings("ignore:.*shrinkage is 0.1", "ignore:Skipping check")
@pytest.mark.parametrize(
    "estimator",
    [
        KernelDensity(),
        KNNDensity(),
        BayesClassifier(),
        BayesClassifier(covariance="diagonal"),
        pytest.param(KernelDensity(metric="l1", kernel="exponential"), marks=pytest.mark.slow),
        pytest.param(BayesClassifier("kde", bandwidth=0.5), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_scikit_learns_checks_pass(estimator):
    results = check_estimator(estimator)
    assert sum(result["status"] == "passed" for result in results) > 35


def test_the_arguments_are_scikit_learns():
    assert KernelDensity().get_params() == neighbors.KernelDensity().get_params()


@pytest.mark.parametrize("kernel", SHAPES)
@pytest.mark.parametrize("bandwidth", [2, "scott", "silverman"])
def test_euclidean_results_are_scikit_learns(rng, kernel, bandwidth):
    # Whole numbers put many rows on the edge of a window.
    data, weights = rng.integers(0, 5, (200, 3)), rng.random(200)
    ours, theirs = (
        kind(kernel=kernel, bandwidth=bandwidth, leaf_size=200).fit(data, sample_weight=weights)
        for kind in (KernelDensity, neighbors.KernelDensity)
    )
    assert ours.bandwidth_ == pytest.approx(theirs.bandwidth_, rel=1e-14)
    np.testing.assert_allclose(ours.score_samples(data), theirs.score_samples(data), atol=1e-9)
    assert ours.score(data) == pytest.approx(theirs.score(data))


@pytest.mark.parametrize("kernel", SHAPES)
@pytest.mark.parametrize("metric", ["manhattan", "chebyshev", "haversine"])
def test_each_metric_has_mass_one_and_draws_that_follow_it(rng, kernel, metric):
    data, x = (
        globe(rng, n) if metric == "haversine" else rng.normal(size=(n, 3)) for n in (90, 50)
    )
    weights = rng.random(90)
    for h in (0.03, 0.8, 5.0):
        model = KernelDensity(kernel=kernel, metric=metric, bandwidth=h).fit(data, None, weights)
        expected = direct(data, weights, x, kernel, metric, h)
        np.testing.assert_allclose(model.score_samples(x), expected, rtol=1e-10, atol=1e-9)

    draws = model.set_params(bandwidth=1.3).fit(data[:1]).sample(20_000, random_state=0)
    radii = DistanceMetric.get_metric(metric).pairwise(draws, data[:1])
    whole = rings(kernel, metric, 1.3, data.shape[1])
    for share in (0.1, 0.5, 0.9):
        within = rings(kernel, metric, 1.3, data.shape[1], np.quantile(radii, share))
        assert within / whole == pytest.approx(share, abs=0.012)
    if metric != "haversine":  # A cube's faces and a simplex are covered evenly.
        sizes = abs(draws - data[0]) / radii
        law = stats.beta(1, 2) if metric == "manhattan" else stats.uniform()
        assert stats.kstest(sizes[sizes[:, 0] < 1 - 1e-9, 0], law.cdf).pvalue > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["gaussian", "exponential", "linear"])
@pytest.mark.parametrize("metric", ["manhattan", "chebyshev", "haversine"])
def test_tiles_meet_the_tolerance_under_each_metric(rng, kernel, metric):
    data, x = globe(rng, 40_000) * 0.5, globe(rng, 40_000) * 0.5
    x[:60] *= 2
    model = KernelDensity(kernel=kernel, metric=metric, bandwidth=0.002, rtol=1e-8).fit(data)
    found = model.score_samples(x)[:120]
    assert "_tiles" in vars(model.density_._host._sums)
    expected = direct(data, np.ones(len(data)), x[:120], kernel, metric, 0.002)
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-8)


@given(st.floats(-1.5, 1.5), st.floats(-7, 7), st.floats(0, np.pi))
def test_arcs_are_exact_from_a_point_to_its_antipode(latitude, longitude, arc):
    model = KernelDensity(kernel="exponential", metric="haversine").fit([[latitude, longitude]])
    over = latitude + arc > np.pi / 2  # The way north passes the pole.
    there = [np.pi - latitude - arc, longitude + np.pi] if over else [latitude + arc, longitude]
    assert np.diff(model.score_samples([there, [latitude, longitude]])) == pytest.approx(
        arc, abs=1e-13
    )


def test_other_names_and_parameters_of_metrics(rng):
    data, matrix = rng.normal(size=(30, 2)), np.array([[2.0, 0.6], [0.6, 0.5]])

    def scores(metric, **params):
        return KernelDensity(metric=metric, metric_params=params).fit(data).score_samples(data)

    def normal(matrix):
        return np.log(np.mean([stats.multivariate_normal(x, matrix).pdf(data) for x in data], 0))

    np.testing.assert_array_equal(scores("minkowski", p=1), scores("cityblock"))
    np.testing.assert_array_equal(scores("p", p=np.inf), scores("infinity"))
    np.testing.assert_allclose(scores("minkowski"), normal(np.eye(2)))
    np.testing.assert_allclose(scores("seuclidean", V=[2, 0.5]), normal(np.diag([2, 0.5])))
    np.testing.assert_allclose(scores("mahalanobis", V=matrix), normal(matrix))
    np.testing.assert_allclose(scores("mahalanobis", VI=np.linalg.inv(matrix)), normal(matrix))


def test_gaussian_draws_are_scikit_learns(rng):
    data = rng.normal(size=(50, 2))
    for weights in (None, rng.random(50)):
        ours, theirs = (
            kind(bandwidth=0.3).fit(data, sample_weight=weights).sample(40, random_state=3)
            for kind in (KernelDensity, neighbors.KernelDensity)
        )
        np.testing.assert_allclose(ours, theirs)


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({"metric": "haversine"}, [[48.9, 2.3]], "radians"),
        ({"metric": "haversine"}, [[0.0, 0.0, 0.0]], "two columns"),
        ({"metric": "hamming"}, [[0.0]], "metric must be one of"),
        ({"metric": "minkowski", "metric_params": {"p": 3}}, [[0.0]], "1, 2 or infinity"),
        ({"metric": "minkowski", "metric_params": {"w": [1]}}, [[0.0]], "must hold p"),
        ({"metric": "mahalanobis"}, [[0.0]], "must hold V or VI"),
        ({"bandwidth": 0}, [[0.0]], "positive"),
        ({}, np.ma.array([[0.0], [9.0]], mask=[[0], [1]]), "NaN"),
    ],
)
def test_bad_input_is_refused(options, data, message):
    with pytest.raises(ValueError, match=message):
        KernelDensity(**options).fit(data)


@pytest.mark.slow
def test_a_search_finds_scikit_learns_bandwidth(rng):
    data = pd.DataFrame(rng.normal(size=(150, 2)) * [1, 100], columns=["a", "b"])
    grid = {"kerneldensity__bandwidth": [0.2, 0.4, 0.8]}
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), kind(leaf_size=200)), grid, n_jobs=jobs)
        for kind, jobs in ((KernelDensity, 2), (neighbors.KernelDensity, 1))
    )
    scores = (search.fit(data).cv_results_["mean_test_score"] for search in (ours, theirs))
    np.testing.assert_allclose(*scores)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "haversine"])
def test_a_fit_survives_pickling_and_later_writes(rng, metric):
    data, x = globe(rng, 20), globe(rng, 5)
    model = KernelDensity(metric=metric).fit(data)
    expected, data[:] = model.score_samples(x), 0
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).score_samples(x), expected)


def test_neighbours_match_a_search(rng):
    data, x, counts = rng.normal(size=(100, 2)), rng.normal(size=(9, 2)), rng.integers(0, 3, 100)
    radii = neighbors.KDTree(data.repeat(counts, 0), metric="l1").query(x, 7)[0][:, -1]
    found = KNNDensity(7, metric="l1").fit(data, sample_weight=counts).score_samples(x)
    np.testing.assert_allclose(found, np.log(7 / counts.sum() / (2 * radii**2)))
    assert KNNDensity().fit(data).k_ == 10


def test_shared_covariances_are_scikit_learns_discriminant():
    rows, labels = load_iris(return_X_y=True)
    ours = BayesClassifier(covariance="shared").fit(rows, labels)
    theirs = LinearDiscriminantAnalysis(solver="lsqr").fit(rows, labels)
    np.testing.assert_allclose(ours.predict_proba(rows), theirs.predict_proba(rows), atol=1e-9)


@pytest.mark.parametrize("density", ["kde", "knn", "histogram", "series", jd.KDE], ids=str)
def test_each_density_cross_validates(density):
    rows, labels = load_iris(return_X_y=True)
    assert cross_val_score(BayesClassifier(density), rows[:, 2:], labels, cv=3).mean() > 0.75


def test_a_loss_and_options_go_by_name():
    table = pd.DataFrame({"age": [0, 1, 2, 4, 5, 6]})
    labels = pd.Series(list("yyyxxx"), dtype="category")
    loss = pd.DataFrame({"y": [0, 1], "x": [1e3, 0]}, index=["y", "x"])
    model = BayesClassifier("kde", bandwidth=1.0, options={"bounds": {"age": (0, None)}})
    assert model.fit(table, labels).predict(table).tolist() == list("yyyxxx")
    assert model.set_params(loss=loss).fit(table, labels).predict(table).tolist() == list("yxxxxx")
    assert model.classifier_.densities[1].pdf(-0.5) == 0
    np.testing.assert_allclose(model.risk(table), model.predict_proba(table)[:, ::-1] * [1, 1e3])


def test_a_singular_class_is_shrunk_only_by_default(rng):
    rows, labels = rng.normal(size=(8, 5)), np.arange(8) % 2
    with pytest.warns(UserWarning, match="class 0 has a singular covariance.* shrinkage is 0.1"):
        found = BayesClassifier().fit(rows, labels).predict_log_proba(rows)
    expected = jd.fit_classifier(rows, labels, shrinkage=0.1).predict_log_proba(rows)
    np.testing.assert_array_equal(found, expected)
    with pytest.raises(ValueError, match="singular"):
        BayesClassifier(shrinkage=0).fit(rows, labels)


def test_a_rejection_scores_as_a_mistake():
    rows, labels = np.array([[0.0], [1], [2], [4], [5], [6]]), np.arange(6) // 3
    model = BayesClassifier(loss=[[0, 1], [1, 0], [0.1, 0.1]], reject="ask").fit(rows, labels)
    assert model.score([[0], [3], [6]], [0, 0, 1], sample_weight=[1, 2, 1]) == 0.5
    assert BayesClassifier("knn", k=2, metric="l1").fit(rows, labels).score(rows, labels) == 1
