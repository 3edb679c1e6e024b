"""Classifiers beside scikit-learn's. The answer is how many points each class is given."""

from functools import partial

import numpy as np

from benchmarks.harness import Case, Contender


def problem(n, m, dim, classes, options):
    random = np.random.default_rng(0)
    y = random.choice(classes, n + m, p=random.dirichlet(np.full(classes, 3)))
    x = random.normal(size=(n + m, dim)) * random.uniform(0.7, 1.4, (classes, dim))[y]
    x += random.normal(size=(classes, dim))[y]
    return x[:n], y[:n], x[n:], options


def ours(x, y, queries, options):
    import jaxdens as jd

    if options.get("density"):
        return lambda: jd.fit_classifier(x, y, **options).predict(queries)
    return partial(jd.fit_classifier(x, y, **options).predict, queries)


def ours_jitted(x, y, queries, options):
    import jax

    jax.config.update("jax_enable_x64", True)
    return partial(jax.jit(ours(x, y, queries, options).func), jax.device_put(queries))


def discriminant(x, y, queries, options):
    from sklearn import discriminant_analysis, naive_bayes

    model = {
        "full": discriminant_analysis.QuadraticDiscriminantAnalysis,
        "shared": discriminant_analysis.LinearDiscriminantAnalysis,
        "diagonal": naive_bayes.GaussianNB,
    }[options["covariance"]]
    return partial(model().fit(x, y).predict, queries)


def kernel_density_for_each(x, y, queries, options):
    from sklearn.neighbors import KernelDensity

    def call():
        fits = (KernelDensity(bandwidth=options["bandwidth"]).fit(x[y == k]) for k in np.unique(y))
        scores = np.transpose([fit.score_samples(queries) for fit in fits])
        return np.unique(y)[(scores + np.log(np.unique_counts(y).counts)).argmax(axis=1)]

    return call


def _shares(labels):
    return np.bincount(labels, minlength=100), 1


def _case(n, m, dim, classes, **options):
    peer = kernel_density_for_each if "density" in options else discriminant
    contenders = [Contender("jaxdens", ours, ("jaxdens",))]
    contenders += [Contender("jaxdens, jit", ours_jitted, ("jaxdens",))] * (peer is discriminant)
    contenders += [Contender("scikit-learn", peer, ("sklearn.neighbors",))]
    label = f"classify, {options.get('covariance', 'Parzen')}, d={dim}, {classes} classes, {n}x{m}"
    inputs = partial(problem, n, m, dim, classes, options)
    return Case(label, inputs, tuple(contenders), tolerance=1e-2, digest=_shares)


CASES = [
    *(
        _case(20_000, m, dim, classes, covariance=form)
        for m, dim, classes in [(10**6, 10, 3), (10**6, 2, 2), (123_457, 37, 20), (100, 4, 3)]
        for form in ("full", "shared")
    ),
    _case(20_000, 10**6, 10, 3, covariance="diagonal"),
    _case(10_000, 10_000, 2, 3, density="kde", bandwidth=0.3),
    _case(10_000, 5000, 10, 3, density="kde", bandwidth=1.0),
    _case(30_000, 3000, 4, 100, density="kde", bandwidth=0.5),
]
