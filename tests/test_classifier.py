"""The classifier and its Gaussian discriminants."""

import json
import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn import datasets
from sklearn.naive_bayes import GaussianNB

import jaxdens as jd

IRIS, SPECIES = datasets.load_iris(return_X_y=True)
FORMS = ["full", "shared", "diagonal", "spherical"]
normal = jd.MultivariateNormal


def right(x, y, **options):
    return (jd.fit_classifier(x, y, **options).predict(x) == y).sum()


def test_the_probabilistic_neural_network_on_iris():
    clf = jd.fit_classifier(IRIS[:, 2:], SPECIES, "kde", bandwidth=1)
    assert np.flatnonzero(clf.predict(IRIS[:, 2:]) != SPECIES).tolist() == [
        77,
        83,
        106,
        119,
        126,
        138,
    ]
    expected = [0.15575346586, 0.00426671188, 4.4734851713e-5]
    assert_allclose(3 * np.exp(clf.discriminants([1.5, 0.2])), expected, rtol=1e-8)


@pytest.mark.parametrize(("form", "name"), [("shared", "lda"), ("full", "qda")])
def test_posteriors_as_in_r(form, name):
    r = json.loads(Path(__file__).with_name("r_discriminants.json").read_text())
    clf = jd.fit_classifier(r["train"], r["train_labels"], covariance=form, ddof=1)
    assert clf.classes.tolist() == r["classes"]
    assert_allclose(clf.predict_proba(r["test"]), r[f"{name}_posterior"], rtol=1e-10)


@pytest.mark.parametrize("form", FORMS)
def test_each_covariance(form, rng):
    counts = rng.integers(3, size=150)
    x, y = IRIS.repeat(counts, axis=0), SPECIES.repeat(counts)
    own, shares = [np.cov(x[y == k].T, ddof=0) for k in range(3)], np.bincount(y) / len(y)
    pooled = np.average(own, axis=0, weights=shares)
    matrices = {"full": own, "shared": [pooled] * 3, "diagonal": np.eye(4) * own}.get(form)
    matrices = (
        [np.eye(4) * pooled.trace() / 4] * 3
        if matrices is None
        else 0.8 * np.array(matrices) + 0.2 * np.eye(4) * pooled
    )
    logs = [
        stats.multivariate_normal(x[y == k].mean(0), matrices[k]).logpdf(IRIS) for k in range(3)
    ]
    joint = np.transpose(logs) + np.log(shares)

    def fit(x, **options):
        return jd.fit_classifier(x, SPECIES, covariance=form, shrinkage=0.2, **options)

    for clf in (fit(IRIS, counts=counts), fit(IRIS, weights=counts / 7)):
        assert_allclose(clf.discriminants(IRIS), joint, atol=1e-9)
        assert_allclose(clf.predict_log_proba(IRIS), special.log_softmax(joint, axis=1), atol=1e-9)
        assert_array_equal(clf.predict(IRIS), joint.argmax(axis=1))
    traced = jax.jit(lambda x: fit(x, counts=counts).predict_proba(x))(IRIS)
    assert_allclose(traced, special.softmax(joint, axis=1), atol=1e-4)


@given(
    st.lists(st.integers(-30, 30), min_size=4, max_size=4),
    st.sampled_from(FORMS[:3]),
    st.sampled_from([0, 0.3]),
)
def test_units_offsets_and_redundant_columns_change_nothing(powers, form, shrinkage):
    def probabilities(x):
        return jd.fit_classifier(x, SPECIES, covariance=form, shrinkage=shrinkage).predict_proba(x)

    x = (IRIS + 1e4) * 10.0 ** np.array(powers)
    extra = [np.full(150, 0.1)] + [x[:, 0] * 0.3] * (form != "diagonal" and not shrinkage)
    assert_allclose(probabilities(np.column_stack([x, *extra])), probabilities(IRIS), atol=1e-7)


def test_hard_cases():
    assert right(IRIS * 0.1, SPECIES) == 147
    assert right(*datasets.load_breast_cancer(return_X_y=True)) == 555
    assert right(IRIS * [1e6, 1, 1, 1], SPECIES, covariance="diagonal") == 144
    perfect = np.array([[a, b] for a in (0, 1) for b in (1, 2, 3)])
    for form in FORMS:
        clf = jd.fit_classifier([[0, 0], [0, 1], [0, 2], [0, 3]], [0, 0, 1, 1], covariance=form)
        assert_allclose(clf.predict_proba([[1e4, 1.5], [1e15, 1.5]]), 0.5)
        assert clf.predict([1e15, 2]) == 1
        assert right(perfect, perfect[:, 0], covariance=form) == 6
        assert right(perfect @ [[1, 2], [3, 1]], perfect[:, 0], covariance="shared") == 6
        assert right([0, 0, 1, 1], [0, 0, 1, 1], covariance=form) == 4
    x, y = datasets.load_digits(return_X_y=True)
    clf = jd.fit_classifier(x[:1000], y[:1000], "kde", bandwidth=1, priors=[0.1] * 10)
    assert (clf.predict(x[1000:1200]) == y[1000:1200]).sum() == 194
    assert right(x, y, covariance="shared") > 1700
    assert right(x, y, covariance="diagonal") > (GaussianNB().fit(x, y).predict(x) == y).sum()


def test_a_class_that_cannot_be_fitted_is_named():
    x, y = IRIS[:103], np.array(["a", "b", "rare"])[SPECIES[:103]]
    with pytest.raises(ValueError, match=r"'rare' .* 3 rows for 4 columns; pass shrinkage"):
        jd.fit_classifier(x, y)
    assert right(x, y, shrinkage=0.1) == 103
    with pytest.raises(ValueError, match=r"class 'rare', .* Pass a number as bandwidth"):
        jd.fit_classifier(x, y, "kde")
    with pytest.raises(ValueError, match="class 'rare', k must be"):
        jd.fit_classifier(x, y, "knn", k=5)


def by_posterior(rows):
    return jd.conjugate_posterior(
        jd.Normal, rows, {"loc": jd.Normal(0, 9)}, fixed={"scale": 0.4}
    ).predictive()


@pytest.mark.parametrize(
    "density",
    ["kde", "knn", "histogram", "series", by_posterior, lambda x: stats.norm(*stats.norm.fit(x))],
)
def test_any_density(density):
    x = IRIS[:, 2]
    clf = jd.fit_classifier(x, SPECIES, density)
    assert (clf.predict(x) == SPECIES).mean() > 0.9
    joint = np.transpose([d.pdf(x) for d in clf.densities])
    assert_allclose(clf.predict_proba(x), joint / joint.sum(axis=1, keepdims=True), atol=1e-12)
    assert clf.predict_proba(x[:6].reshape(2, 3)).shape == (2, 3, 3)
    assert clf.predict(x[:0]).shape == (0,)
    assert_array_equal(pickle.loads(pickle.dumps(clf)).predict(x), clf.predict(x))


def test_zero_infinite_and_unknown_densities():
    clf = jd.BayesClassifier(
        [jd.Uniform(0, 1), jd.Gamma(0.5), jd.Uniform(0, 2)], priors=[0.3, 0, 0.7]
    )
    x, expected = (
        [-1, 0, 1.5, np.nan],
        [[0.3, 0, 0.7], [6 / 13, 0, 7 / 13], [0, 0, 1], [np.nan] * 3],
    )
    assert_allclose(clf.predict_proba(x), expected)
    assert_allclose(jax.jit(clf.predict_proba)(np.array(x)), expected, rtol=1e-6)
    assert jd.BayesClassifier(clf.densities).predict(0) == 1
    gaussian, points = jd.fit_classifier(IRIS[:120], SPECIES[:120]), IRIS[:3].copy()
    points[:2, 0] = np.inf, np.nan
    for method in (gaussian.predict_proba, jax.jit(gaussian.predict_proba)):
        assert_allclose(method(points), [gaussian.priors, [np.nan] * 3, [1, 0, 0]], atol=1e-6)
    with pytest.raises(ValueError, match="row 1 is"):
        gaussian.predict(points)
    assert jax.jit(gaussian.predict)(points).tolist() == [0, -1, 0]
    far = jd.BayesClassifier([jd.Normal(0), jd.Normal(1)]).predict_log_proba(100.5)
    assert_allclose(far, [-100, -np.exp(-100)], rtol=1e-12)


@pytest.mark.parametrize(
    "labels",
    [
        ["b", "a"],
        [True, False],
        [2.5, -1.0],
        [7, "x"],
        [(1, 2), (0, 1)],
        list(np.array([3, 1], "M8[D]")),
    ],
)
def test_labels_come_back_as_given(labels):
    y = [labels[0]] * 3 + [labels[1]] * 3
    found = jd.fit_classifier([0, 1, 2, 10, 11, 12], y).predict([0, 12])
    assert list(found) == labels
    assert isinstance(found[0], type(labels[0]) | np.generic)


def test_tables_and_masks():
    table = pd.DataFrame(IRIS, columns=list("abcd"))
    y = pd.Series(SPECIES).map({0: "x", 1: "y", 2: "z"}).astype("category")
    priors = {"z": 0.5, "x": 0.2, "y": 0.3}
    clf = jd.fit_classifier(table, y, priors=priors)
    expected = jd.fit_classifier(IRIS, SPECIES, priors=[0.2, 0.3, 0.5]).predict_proba(IRIS)
    assert_allclose(clf.predict_proba(table[list("dcba")]), expected)
    assert_allclose(jd.fit_classifier(table, y, priors=pd.Series(priors)).priors, clf.priors)
    x = np.ma.masked_invalid(np.r_[[[np.nan] * 4], IRIS, [[9] * 4]])
    labels = np.ma.masked_equal(np.r_[0, SPECIES, 8], 8)
    assert_allclose(jd.fit_classifier(x, labels, priors=clf.priors).predict_proba(IRIS), expected)
    with pytest.raises(ValueError, match="another order"):
        jd.fit_classifier(table, y[::-1])
    with pytest.raises(ValueError, match="no label in row 0"):
        jd.fit_classifier(table, y.astype("string").where(y != "x"))


def test_minimum_risk_and_rejection():
    classes = [normal([1, 1], 0.2 * np.eye(2)), normal([1.5, 1.5], 0.2 * np.eye(2))]
    clf = jd.BayesClassifier(classes, loss=[[0, 1], [0.5, 0]])
    assert clf.predict([[2.22274, 0], [1.22275, 1]]).tolist() == [0, 1]
    plain = jd.BayesClassifier(classes, priors=[1 / 3, 2 / 3])
    assert plain.decide([[2.22274, 0], [1.22275, 1]]).tolist() == [0, 1]
    assert plain.decide([[np.nan, 0], [-np.inf, 0]]).tolist() == [-1, 1]
    assert_allclose(clf.risk([1.25, 1.25]), [0.5, 0.25])
    line = clf.boundary(0, 1)
    assert line.kind == "hyperplane"
    assert_allclose([-line.constant / line.linear, 2 * line.point], 2.222741, rtol=1e-6)
    assert_allclose(line.normal, [-2.5, -2.5])
    loss, x = [[0, 1], [1, 0], [0.2, 0.2]], [[0, 0], [1.2, 1.2], [3, 3]]
    assert jd.BayesClassifier(classes, loss=loss).predict(x).tolist() == [0, -1, 1]
    named = jd.BayesClassifier(classes, loss=loss, classes=["a", "b"])
    assert named.predict(x).tolist() == ["a", "reject", "b"]


@pytest.mark.parametrize(
    ("mean", "variances", "odds", "kind"),
    [
        ([1, 0], [4, 4], 1, "circle"),
        ([1, 0], [2, 4], 1, "ellipse"),
        ([1, 0], [1, 4], 1, "parabola"),
        ([1, 0], [0.5, 4], 1, "hyperbola"),
        ([0, 0], [0.25, 4], 1, "pair of lines"),
        ([0, 1], [1, 4], 1, "pair of lines"),
        ([0, 0], [4, 4], 0.01, "empty"),
    ],
)
def test_conics(mean, variances, odds, kind, rng):
    turn, x = np.array([[3, 4], [-4, 3]]) * 1e-3, rng.normal(size=(5, 2)) * 1e-2
    classes = [
        normal(m, np.diag(v)).transform(turn, 0.01)
        for m, v in (([0, 0], [1, 1]), (mean, variances))
    ]
    clf = jd.BayesClassifier(
        dict(zip("ab", classes, strict=True)), priors=np.array([odds, 1]) / (odds + 1)
    )
    curve = clf.boundary("a", "b")
    assert curve.kind == clf.boundary(1, 0).kind == kind
    values = ((x @ curve.quadratic + curve.linear) * x).sum(axis=1) + curve.constant
    assert_allclose(values, clf.discriminants(x) @ [1, -1], atol=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"covariance": "shared"},
        pytest.param({"density": "kde", "bandwidth": "scott"}, marks=pytest.mark.slow),
    ],
)
def test_jax(options, x64):
    def score(x):
        return jd.fit_classifier(x, SPECIES, **options).predict_log_proba(IRIS[70])[1]

    step = np.sin(np.arange(600)).reshape(150, 4)
    expected = (score(IRIS + 1e-6 * step) - score(IRIS - 1e-6 * step)) / 2e-6
    assert_allclose((jax.jit(jax.grad(score))(IRIS) * step).sum(), expected, rtol=1e-5)
    clf = jd.fit_classifier(IRIS, SPECIES, **options)
    each = jax.jit(lambda clf, x: jax.vmap(clf.predict)(x))(clf, IRIS)
    assert_array_equal(each, clf.predict(IRIS))
    assert isinstance(clf.predict(jnp.asarray(IRIS)), jax.Array)
    assert jd.fit_classifier(np.float32(IRIS), SPECIES, **options).risk(IRIS).dtype == np.float32


@pytest.mark.slow
def test_float32_traces_of_ill_conditioned_classes(rng):
    x, y = datasets.load_breast_cancer(return_X_y=True)
    assert (jax.jit(lambda x: jd.fit_classifier(x, y).predict(x))(x) == y).sum() == 555
    y, base = np.arange(400) % 2, rng.normal(size=400)
    x = np.c_[base, base + 0.003 * (rng.normal(size=400) + 2 * y)]
    assert (jax.jit(lambda x: jd.fit_classifier(x, y).predict(x))(x) == y).mean() > 0.8
    x = np.c_[IRIS, IRIS[:, 0] + SPECIES]
    clf = jd.fit_classifier(x, SPECIES, covariance="shared")
    assert_array_equal(jax.jit(lambda clf: clf.predict(x))(clf), SPECIES)


@pytest.mark.slow
def test_derivatives_where_the_classes_have_symmetries(x64):
    def results(t):
        other = normal(jnp.array([2, t]), jnp.array([[2, t], [t, 1 + t]]))
        round_one = normal([1, 0.5], jnp.array([[2, t], [t, 2]]))
        first, second = (
            jd.BayesClassifier([normal([0, 0], np.eye(2)), c]) for c in (other, round_one)
        )
        rates = jd.bayes_error(second).error, jd.chernoff_bound(second)
        return jnp.array([first.predict_proba([1, 1])[0], *rates])

    assert_allclose(
        jax.jit(jax.jacfwd(results))(0.0), (results(1e-5) - results(-1e-5)) / 2e-5, 1e-6
    )


def test_labelled_losses_long_labels_and_light_classes():
    loss = pd.DataFrame([[3, 4], [0, 1], [2, 0]], ["pass", "b", "a"], ["b", "a"])
    clf = jd.BayesClassifier({"a": jd.Normal(), "b": jd.Normal(2)}, loss=loss)
    assert clf.loss.tolist() == [[0, 2], [1, 0], [4, 3]]
    with pytest.raises(ValueError, match="priors must name the classes"):
        jd.fit_classifier(IRIS, SPECIES + 1, priors=pd.Series([0.1, 0.2, 0.7], [3, 2, 0]))
    assert jd.fit_classifier(IRIS, SPECIES + 10**10).predict(jnp.asarray(IRIS[0])) == 10**10
    light = jd.fit_classifier(IRIS, SPECIES, weights=np.where(SPECIES, 1, 1e-3), ddof=1)
    assert_allclose(light.densities[0].cov(), np.cov(IRIS[:50].T))
    contrary = jd.BayesClassifier(clf.densities, loss=np.eye(2)).boundary()
    assert_allclose([contrary.linear[0], contrary.constant], [2, -2])


def test_refusals():
    two = [jd.Normal(), jd.Normal(1)]
    for densities, options, message in [
        (two[:1], {}, "two or more classes"),
        (two, {"priors": [0.5, 0.6]}, "sum of priors must be one, but got 1.1"),
        (two, {"priors": [2, -1]}, "zero or more"),
        (two, {"priors": [1]}, "one entry for each of 2"),
        (two, {"loss": np.ones((2, 3))}, r"loss must have shape \(2, 2\)"),
        (two, {"classes": [1, 1]}, "2 distinct labels"),
        ([two[0], normal([0, 0], np.eye(2))], {}, "same columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            jd.BayesClassifier(densities, **options)
    with pytest.raises(ValueError, match="two or more classes, but it has one class, 0"):
        jd.fit_classifier(IRIS[:50], SPECIES[:50])
    with pytest.raises(ValueError, match="149 labels, but X has 150"):
        jd.fit_classifier(IRIS, SPECIES[1:])
    with pytest.raises(TypeError, match="needs normal classes"):
        jd.BayesClassifier([jd.Normal(), jd.Cauchy()]).boundary(0, 1)


def test_a_table_of_losses_names_the_rejection():
    loss = pd.DataFrame({"b": [0.1, 0, 1], "a": [0.1, 1, 0]}, index=["ask", "b", "a"])
    clf = jd.BayesClassifier({"a": jd.Normal(0, 1), "b": jd.Normal(4, 1)}, loss=loss)
    assert clf.predict([0, 4, 2]).tolist() == clf.decisions.tolist() == ["a", "b", "ask"]
