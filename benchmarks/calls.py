"""What `benchmarks.sweep` times: each public method, and the nearest call of a peer."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import spatial, stats
from sklearn import discriminant_analysis, model_selection, neighbors

import jaxdens as jd
from jaxdens import compat, engine
from jaxdens.compat import sklearn as estimators


class Data(NamedTuple):
    x: Any  # (n, d), or (n,) in one dimension.
    rows: Any  # (n, d)
    q: Any  # (100, d) queries.
    u: Any  # (100,) probabilities.
    positive: Any  # (n,)
    y: Any  # Three classes.

    @classmethod
    def of(cls, n, d):
        random = np.random.default_rng(n + d)
        y = np.arange(n) % 3
        rows = random.normal(size=(n, d)) + y[:, None]
        queries = random.normal(size=(100, d)) + 1
        x = rows[:, 0] if d == 1 else rows
        return cls(x, rows, queries, random.random(100), random.gamma(3, size=n), y)

    @property
    def n(self):
        return len(self.rows)

    @property
    def d(self):
        return self.rows.shape[1]


class Call(NamedTuple):
    """``ours(built, data)``, and ``peer(what the peer built, data)``."""

    ours: Callable[[Any, Data], Any]
    peer: Callable[[Any, Data], Any] | None = None
    dims: tuple[int, ...] = (1, 3, 20)
    traced: float = np.inf  # The most rows under `jit`.
    most: float = np.inf  # The most rows times dimensions, where the work is quadratic.


class Subject(NamedTuple):
    build: Callable[[Data], Any]
    calls: dict[str, Call]
    peer: Callable[[Data], Any] | None = None
    dims: tuple[int, ...] = (1, 3, 20)
    traced: float = np.inf


def both(call, **options):
    return Call(call, call, **options)


def prior(names="loc scale"):
    return {name: jd.LogNormal(0, 2) for name in names.split()}


LINE, SPACE = (1,), (3, 20)
MOMENTS = {
    "sample": Call(lambda p, a: p.sample(a.n, seed=0)),
    "mean": Call(lambda p, a: p.mean()),
    "cov": Call(lambda p, a: p.cov()),
}
CELLS = MOMENTS | {
    "logpdf": Call(lambda p, a: p.logpdf(a.x)),
    "cdf": Call(lambda p, a: p.cdf(a.x)),
    "ppf": Call(lambda p, a: p.ppf(a.positive % 1), dims=LINE),
}
KDE = MOMENTS | {
    "pdf": Call(lambda p, a: p.pdf(a.q), lambda p, a: p.pdf(a.q.T)),
    "logpdf": Call(lambda p, a: p.logpdf(a.q), lambda p, a: p.logpdf(a.q.T)),
    "loo_logpdf": Call(lambda p, a: p.loo_logpdf(), traced=1e4, most=3e6),
    "grid": Call(lambda p, a: p.grid(32), dims=(1, 3), traced=1e4),
    "cdf": Call(
        lambda p, a: p.cdf(a.q), lambda p, a: [p.integrate_box_1d(-np.inf, x) for x in a.q], LINE
    ),
    "sf": Call(lambda p, a: p.sf(a.q), dims=LINE),
    "ppf": Call(lambda p, a: p.ppf(a.u), dims=LINE, traced=1e4),
    "integrate": Call(lambda p, a: p.integrate(0, 2), dims=(1, 3), traced=1e4),
    "marginal": both(lambda p, a: p.marginal([0, 1]), dims=SPACE),
    "conditional": Call(lambda p, a: p.conditional({0: 1.0}), dims=SPACE),
    "hdr_level": Call(lambda p, a: p.hdr_level(0.9), traced=1e4, most=3e6),
    "sample": Call(MOMENTS["sample"].ours, lambda p, a: p.resample(a.n, 0)),
}
FIT = {
    "stderr": Call(lambda f, a: f.stderr),
    "profile": Call(lambda f, a: f.interval(method="profile"), dims=LINE, traced=100),
    "bootstrap": Call(lambda f, a: f.interval(method="bootstrap", draws=20), dims=LINE, traced=0),
}
POSTERIOR = {
    "mean": Call(lambda p, a: (p.mean(), p.std()), traced=100),
    "interval": Call(lambda p, a: (p.median(), p.interval()), traced=100),
    "mode": Call(lambda p, a: p.mode(), traced=0),
    "log_evidence": Call(lambda p, a: p.log_evidence, traced=0),
    "predictive": Call(lambda p, a: p.predictive().logpdf(a.u), traced=100),
    "sample": Call(lambda p, a: p.sample(1000, seed=0), traced=0),
    "update": Call(lambda p, a: p.update(a.u + 2), traced=0),
}
PREDICTIONS = {
    "predict": both(lambda c, a: c.predict(a.rows)),
    "predict_proba": both(lambda c, a: c.predict_proba(a.rows)),
}


def tree(k, rows, queries):
    return spatial.cKDTree(rows).query(queries, [k], workers=-1)


def quadratic(a):
    return discriminant_analysis.QuadraticDiscriminantAnalysis().fit(a.rows, a.y)


def folds(_, a):
    model = discriminant_analysis.QuadraticDiscriminantAnalysis()
    return model_selection.cross_val_score(model, a.rows, a.y, cv=10)


def kernel_density(metric):
    def of(kind):
        return lambda a: kind(bandwidth=0.5, metric=metric).fit(a.rows)

    calls = {
        "score_samples": both(lambda m, a: m.score_samples(a.q)),
        "sample": both(lambda m, a: m.sample(a.n, 0)),
    }
    return Subject(of(estimators.KernelDensity), calls, of(neighbors.KernelDensity), traced=0)


SUBJECTS = {
    "KDE": Subject(lambda a: jd.KDE(a.x), KDE, lambda a: stats.gaussian_kde(a.x.T)),
    "bounded KDE": Subject(
        lambda a: jd.KDE(abs(a.x), 0.3, bounds=(0, None)),
        MOMENTS | {"logpdf": Call(lambda p, a: p.logpdf(abs(a.q)))},
        traced=100,
    ),
    "KNNDensity": Subject(
        lambda a: jd.KNNDensity(a.x, 10),
        {
            "logpdf": Call(lambda p, a: p.logpdf(a.q)),
            "kth_distance": Call(
                lambda p, a: p.kth_distance(a.q), lambda _, a: tree(10, a.rows, a.q)
            ),
            "loo_logpdf": Call(
                lambda p, a: p.loo_logpdf(),
                lambda _, a: tree(11, a.rows, a.rows),
                traced=1e4,
                most=3e6,
            ),
            "entropy": Call(lambda p, a: p.entropy(), traced=100, most=3e6),
        },
    ),
    "Histogram": Subject(
        lambda a: jd.Histogram(a.x, 20),
        CELLS | {"update": Call(lambda p, a: p.update(a.x))},
        lambda a: np.histogram(a.x, 20) if a.d == 1 else np.histogramdd(a.x, 20),
        (1, 3),
    ),
    "SeriesDensity": Subject(lambda a: jd.SeriesDensity(a.x), CELLS, dims=(1, 3), traced=1e4),
    "Gamma": Subject(
        lambda a: jd.Gamma(3.0, 1.0),
        {
            "logpdf": both(lambda p, a: p.logpdf(a.positive)),
            "cdf": both(lambda p, a: p.cdf(a.positive)),
            "ppf": both(lambda p, a: p.ppf(a.positive % 1), traced=1e4),
            "sample": Call(MOMENTS["sample"].ours, lambda p, a: p.rvs(a.n)),
        },
        lambda a: stats.gamma(3.0),
        LINE,
    ),
    "Normal": Subject(
        lambda a: jd.Normal(1.0, 2.0),
        {
            "logpdf": both(lambda p, a: p.logpdf(a.x)),
            "cdf": both(lambda p, a: p.cdf(a.x)),
            "ppf": both(lambda p, a: p.ppf(a.positive % 1)),
        },
        lambda a: stats.norm(1.0, 2.0),
        LINE,
    ),
    "MultivariateNormal": Subject(
        lambda a: jd.MultivariateNormal(a.q[0], np.eye(a.d) + 0.5),
        {
            "logpdf": both(lambda p, a: p.logpdf(a.x)),
            "whiten": Call(lambda p, a: p.whiten(a.x)),
            "sample": Call(MOMENTS["sample"].ours, lambda p, a: p.rvs(a.n)),
            "conditional": Call(lambda p, a: p.conditional({0: 1.0}), traced=100),
            "ellipsoid": Call(lambda p, a: p.ellipsoid(), traced=100),
            "integrate": Call(
                lambda p, a: p.integrate(None, a.q[1]), lambda p, a: p.cdf(a.q[1]), traced=100
            ),
        },
        lambda a: stats.multivariate_normal(a.q[0], np.eye(a.d) + 0.5),
        SPACE,
    ),
    "Moments": Subject(
        lambda a: jd.Moments(a.x),
        {"update": Call(lambda m, a: m.update(a.x))},
        lambda a: (a.x.mean(axis=0), np.cov(a.x.T)),
    ),
    "fit_mle, Gamma": Subject(
        lambda a: jd.fit_mle(jd.Gamma, a.positive),
        FIT,
        lambda a: stats.gamma.fit(a.positive, floc=0),
        LINE,
    ),
    "fit_mle, MultivariateNormal": Subject(
        lambda a: jd.fit_mle(jd.MultivariateNormal, a.x),
        FIT,
        lambda a: stats.multivariate_normal.fit(a.x),
        SPACE,
        1e4,
    ),
    "fit_map": Subject(lambda a: jd.fit_map(jd.Logistic, a.x, prior()), FIT, dims=LINE),
    "fit_moments": Subject(
        lambda a: jd.fit_moments(jd.Gamma, a.positive),
        {"stderr": FIT["stderr"]},
        lambda a: stats.gamma.fit(a.positive, floc=0, method="MM"),
        LINE,
    ),
    "conjugate_posterior": Subject(
        lambda a: jd.conjugate_posterior(jd.Exponential, a.positive, {"rate": jd.Gamma(1, 1)}),
        POSTERIOR | {"estimate": Call(lambda p, a: p.estimate(_loss), traced=0)},
        dims=LINE,
    ),
    **{
        method.__name__: Subject(
            lambda a, method=method: method(jd.Gamma, a.positive, prior("shape rate")),
            POSTERIOR,
            dims=LINE,
            traced=100,
        )
        for method in (jd.grid_posterior, jd.laplace_posterior)
    },
    "mcmc_posterior": Subject(
        lambda a: jd.mcmc_posterior(jd.Gamma, a.positive, prior("shape rate"), seed=0),
        POSTERIOR,
        dims=LINE,
        traced=100,
    ),
    "fit_classifier": Subject(
        lambda a: jd.fit_classifier(a.rows, np.arange(a.n) % 3),
        PREDICTIONS
        | {
            "risk": Call(lambda c, a: c.risk(a.rows)),
            "discriminants": Call(lambda c, a: c.discriminants(a.rows)),
            "boundary": Call(lambda c, a: c.boundary(), traced=100),
            "bayes_error": Call(lambda c, a: jd.bayes_error(c), traced=100),
            "chernoff_bound": Call(lambda c, a: jd.chernoff_bound(c), traced=100),
            "leave one out": Call(lambda c, a: jd.estimate_error(a.rows, a.y), traced=0),
            "ten folds": Call(
                lambda c, a: jd.estimate_error(a.rows, a.y, method="kfold"), folds, traced=0
            ),
        },
        quadratic,
    ),
    "engine": Subject(
        lambda a: None,
        {
            "kernel_logsumexp": Call(lambda _, a: engine.kernel_logsumexp(a.q, a.rows), traced=0),
            "kth_distance": Call(lambda _, a: engine.kth_distance(a.q, a.rows, 10), traced=0),
        },
        traced=0,
    ),
    "gaussian_kde": Subject(
        lambda a: compat.gaussian_kde(a.x.T),
        {
            "pdf": both(lambda p, a: p.pdf(a.q.T)),
            "logpdf": both(lambda p, a: p.logpdf(a.q.T)),
            "resample": both(lambda p, a: p.resample(a.n, 0)),
            "integrate_box_1d": both(lambda p, a: p.integrate_box_1d(0, 2), dims=LINE),
            "integrate_gaussian": both(lambda p, a: p.integrate_gaussian(a.q[0], np.eye(a.d))),
            "integrate_kde": both(lambda p, a: p.integrate_kde(p), most=2e5),
            "marginal": both(lambda p, a: p.marginal([0]), dims=SPACE),
        },
        lambda a: stats.gaussian_kde(a.x.T),
        traced=0,
    ),
    "KernelDensity": kernel_density("euclidean"),
    "KernelDensity, Manhattan": kernel_density("manhattan")._replace(dims=SPACE),
    "sklearn KNNDensity": Subject(
        lambda a: estimators.KNNDensity(10).fit(a.rows),
        {"score_samples": Call(lambda m, a: m.score_samples(a.q), lambda m, a: m.kneighbors(a.q))},
        lambda a: neighbors.NearestNeighbors(n_neighbors=10).fit(a.rows),
        traced=0,
    ),
    "sklearn BayesClassifier": Subject(
        lambda a: estimators.BayesClassifier().fit(a.rows, a.y), PREDICTIONS, quadratic, traced=0
    ),
}


def _loss(true, estimate):
    return abs(true["rate"] - estimate["rate"])
