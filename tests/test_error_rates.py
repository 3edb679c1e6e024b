"""Error rates from theory and from experiment."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from sklearn import datasets

import jaxdens as jd
from jaxdens.decision.fitting import Recipe
from jaxdens.decision.labels import read_labelled
from jaxdens.decision.leaving import left_out
from jaxdens.decision.rules import posterior
from jaxdens.engine.quadratic_forms import QuadraticForm

IRIS, SPECIES = datasets.load_iris(return_X_y=True)
normal = jd.MultivariateNormal
PAIR = [normal([1, 1], 0.2 * np.eye(2)), normal([1.5, 1.5], 0.2 * np.eye(2))]


def test_known_errors():
    cautious = jd.bayes_error(jd.BayesClassifier(PAIR, loss=[[0, 1], [0.5, 0]]))
    assert_allclose([cautious.error, cautious.risk, cautious.stderr], [0.2359471938, 0.14535972, 0])
    clf = jd.BayesClassifier(PAIR)
    assert_allclose(jd.bayes_error(clf).per_class, 0.2145976502, rtol=1e-9)
    assert_allclose([jd.bhattacharyya_bound(clf), jd.chernoff_bound(clf)], 0.3658078, atol=1e-7)
    standard = normal(np.zeros(8), np.eye(8))
    for other, error in [
        (standard.transform(np.eye(8), np.eye(8)[0] * 2.56), 0.1002726),
        (standard.transform(2 * np.eye(8)), 0.0900133),
    ]:
        assert_allclose(
            jd.bayes_error(jd.BayesClassifier([standard, other])).error, error, atol=5e-8
        )
    far = jd.BayesClassifier([jd.Normal(0), jd.Normal(40)])
    assert_allclose(jd.bayes_error(far).error, stats.norm.sf(20), rtol=1e-10)
    for priors in ([0.5, 0.5], [0.2, 0.8], [1, 0]):
        assert_allclose(
            jd.bayes_error(jd.BayesClassifier([standard] * 2, priors=priors)).error, min(priors)
        )


@given(
    st.sampled_from([1, 2, 5, 300]),
    st.floats(0, 30),
    st.floats(-25, -0.4),
    st.booleans(),
    st.integers(-9, 9),
)
def test_quadratic_forms_against_the_noncentral_chi_square(terms, shift, log_tail, upper, power):
    law, scale = stats.ncx2(terms, shift**2 + 1e-30), 10.0**power
    level = (law.isf if upper else law.ppf)(np.exp(log_tail) if upper else np.exp(log_tail / 5))
    linear = np.r_[2 * shift, np.zeros(terms - 1)]
    form = QuadraticForm(
        scale * np.ones(terms), scale * linear, scale * np.float64(shift**2 - level)
    )
    with np.errstate(all="ignore"):
        assert_allclose(form.tails(), [law.cdf(level), law.sf(level)], rtol=1e-8)


@given(st.floats(-8, 8), st.floats(-12, 1), st.floats(0.01, 0.99))
def test_one_dimension_against_the_roots(mean, log_change, prior):
    laws = stats.norm([0, mean], [1, 1 + 10**log_change])
    clf = jd.BayesClassifier(
        [jd.Normal(), jd.Normal(mean, 1 + 10**log_change)], priors=[prior, 1 - prior]
    )
    curve = clf.boundary()
    roots = np.roots([curve.quadratic[0, 0], curve.linear[0], curve.constant])
    first = (
        np.diff(laws.cdf(np.sort(roots)[:, None]), axis=0)[0] if np.isreal(roots).all() else [0, 0]
    )
    if abs(mean) + 10**log_change > 1e-5:
        assert_allclose(jd.bayes_error(clf).per_class, [1 - first[0], first[1]], atol=1e-8)


def unequal(rng, dim=3):
    return [
        normal(rng.normal(size=dim), a @ a.T + 0.1 * np.eye(dim))
        for a in rng.normal(size=(2, dim, dim))
    ]


def test_free_covariances_and_rejection_against_simulation(rng):
    classes, options = unequal(rng), {"priors": [0.3, 0.7], "loss": [[0, 2], [1, 0.1], [0.25, 0.3]]}
    exact = jd.bayes_error(jd.BayesClassifier(classes, **options))
    foreign = [stats.multivariate_normal(c.loc, c.covariance) for c in classes]
    simulated = jd.bayes_error(jd.BayesClassifier(foreign, **options))
    assert 0 < simulated.stderr < 1e-3
    assert abs(simulated.error - exact.error) < 4 * simulated.stderr
    assert exact.confusion.min() > 0.003
    assert_allclose(simulated.confusion, exact.confusion, atol=0.006)
    assert_allclose(simulated.risk, exact.risk, rtol=0.02)


def test_more_classes_and_other_densities():
    clf = jd.BayesClassifier([jd.Normal(0), jd.Normal(2), jd.Normal(4)])
    found = jd.bayes_error(clf, seed=jax.random.key(1))
    assert abs(found.error - 4 / 3 * stats.norm.sf(1)) < 4 * found.stderr
    assert found.error < jd.chernoff_bound(clf)
    with pytest.raises(TypeError, match="no sampler; use estimate_error"):
        jd.bayes_error(jd.fit_classifier(IRIS, SPECIES, "knn"))


def test_bounds(rng):
    (first, second), priors = unequal(rng), np.array([0.3, 0.7])
    clf, gap = jd.BayesClassifier([first, second], priors=priors), first.loc - second.loc

    def bound(b):
        matrices = [first.cov(), second.cov(), (1 - b) * first.cov() + b * second.cov()]
        exponent = b * (1 - b) * gap @ np.linalg.solve(matrices[2], gap)
        exponent += np.linalg.slogdet(matrices)[1] @ [b - 1, -b, 1]
        return (priors ** [b, 1 - b]).prod() * np.exp(-exponent / 2)

    assert_allclose(jd.bhattacharyya_bound(clf), bound(0.5))
    assert_allclose(jd.chernoff_bound(clf), optimize.minimize_scalar(bound, bounds=(0, 1)).fun)
    assert jd.bayes_error(clf).error < jd.chernoff_bound(clf) < jd.bhattacharyya_bound(clf)


@pytest.mark.slow
def test_under_jit_and_grad(jax_dtype):
    def rates(scale):
        clf = jd.BayesClassifier([jd.Normal(), jd.Normal(1, scale)], priors=[0.4, 0.6])
        return jd.bayes_error(clf).error, jd.chernoff_bound(clf)

    values, slopes = jax.jit(lambda scale: jax.jvp(rates, (scale,), (1.0,)))(2.0)
    assert_allclose(values, rates(2.0), rtol=1e-4)
    assert_allclose(slopes, np.subtract(rates(2.001), rates(1.999)) / 0.002, rtol=1e-3)


@pytest.mark.parametrize(
    ("density", "options"),
    [
        *(
            ("gaussian", {"covariance": form, "ddof": ddof})
            for form in ("full", "shared", "diagonal", "spherical")
            for ddof in (0, 1)
        ),
        ("kde", {"bandwidth": 0.3}),
        ("knn", {"k": 3}),
        ("histogram", {"bins": 2}),
    ],
)
def test_leaving_one_out_equals_refitting(density, options, rng):
    x, y = np.c_[IRIS[::3], np.zeros(50)], SPECIES[::3]
    x[7, 4] = options.get("covariance") not in (
        "full",
        "diagonal",
    )  # One row alone varies in that column.
    weights = None if options.get("ddof") else rng.uniform(1, 2, 50)
    rows, refitted = np.arange(50), []
    for row in rows:
        own = None if weights is None else weights[rows != row]
        refitted.append(
            jd.fit_classifier(x[rows != row], y[rows != row], density, weights=own, **options)
        )
    expected = np.zeros((3, 3))
    np.add.at(
        expected,
        (y, [clf.predict(x[k]) for k, clf in enumerate(refitted)]),
        1 if weights is None else weights,
    )
    found = jd.estimate_error(x, y, density, weights=weights, **options)
    assert_allclose(found.confusion / found.confusion.sum(), expected / expected.sum())

    recipe, data = Recipe(density, options, {"priors": None}), read_labelled(x, y, weights)
    with np.errstate(all="ignore"):
        chances = posterior(
            left_out(recipe, data, recipe.fit(data)), np.transpose([c.priors for c in refitted])
        )
    assert_allclose(
        chances.T, [clf.predict_proba(x[k]) for k, clf in enumerate(refitted)], atol=1e-7
    )


def test_iris():
    apparent = jd.estimate_error(IRIS, SPECIES, method="resubstitution")
    assert_array_equal(apparent.confusion, [[50, 0, 0], [0, 48, 2], [0, 1, 49]])
    assert_allclose(apparent.interval, stats.binomtest(3, 150).proportion_ci())
    assert_allclose(jd.estimate_error(IRIS, SPECIES).error, 4 / 150)
    assert_allclose(jd.estimate_error(IRIS, SPECIES, method="kfold", folds=150).error, 4 / 150)
    held = jd.estimate_error(IRIS, SPECIES, method="holdout", test_size=0.2)
    assert held.confusion.sum(axis=1).tolist() == [10, 10, 10]
    twice = jd.estimate_error(IRIS, SPECIES, counts=np.full(150, 2))
    assert_array_equal(
        twice.confusion, jd.estimate_error(IRIS.repeat(2, 0), SPECIES.repeat(2)).confusion
    )


@pytest.mark.parametrize("method", ["loo", "kfold", "holdout", "bootstrap"])
def test_honest_estimates(method, rng):
    x, y = np.concatenate([c.sample(1000, seed=rng) for c in PAIR]), np.arange(2000) // 1000
    found = jd.estimate_error(x, y, method=method, level=0.999)
    assert found.interval[0] < 0.2146 < found.interval[1] < 0.3
    assert_array_equal(found.confusion, jd.estimate_error(x, y, method=method).confusion)
    # Labels that are noise can be learnt by heart, but not predicted.
    noise = jd.estimate_error(
        x[::5], rng.integers(2, size=400), "kde", bandwidth=1e-3, method=method, draws=20
    )
    assert 0.4 < noise.error < 0.6
