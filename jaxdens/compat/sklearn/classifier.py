"""The Bayes classifier, for pipelines and searches."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, column_or_1d

from jaxdens.boundary.warnings import warn
from jaxdens.compat.sklearn.inputs import ALIASES, read_queries, read_rows, read_weights
from jaxdens.decision.fitting import fit_classifier
from jaxdens.densities.bandwidth.rules import SingularDataError
from jaxdens.engine.arrays import Array

_OPTIONS = {
    "gaussian": ("covariance", "shrinkage"),
    "kde": ("bandwidth", "kernel"),
    "knn": ("k", "metric"),
    "histogram": ("bins",),
    "series": ("basis", "terms"),
}
_RESCUE = 0.1


class BayesClassifier(ClassifierMixin, BaseEstimator):
    """`jaxdens.fit_classifier`, with its arguments. Each option serves its own density only.

    Parameters
    ----------
    density : {"gaussian", "kde", "knn", "histogram", "series"} or function
    priors, loss, reject
        `predict` gives the label of least risk, which under a ``loss`` need not be the likeliest.
    covariance, shrinkage
        For ``"gaussian"``. If ``shrinkage`` is None there is none, unless a class is singular: a
        warning then says that it is 0.1, so that one small fold does not end a search.
    bandwidth, kernel
        For ``"kde"``, as in `jaxdens.KDE`.
    k, metric
        For ``"knn"``.
    bins
        For ``"histogram"``.
    basis, terms
        For ``"series"``.
    options : dict, optional
        Any further arguments of the density, such as ``bounds`` or ``ddof``.

    Attributes
    ----------
    classes_ : array
    classifier_ : `jaxdens.BayesClassifier`

    Examples
    --------
    >>> model = BayesClassifier("kde", bandwidth=1.0).fit([[0.0], [1.0], [5.0]], ["a", "a", "b"])
    >>> model.predict([[2.0], [4.0]]).tolist()
    ['a', 'b']
    """

    def __init__(
        self,
        density: str | Callable[..., Any] = "gaussian",
        *,
        priors: Any = None,
        loss: Any = None,
        reject: Hashable = None,
        covariance: str = "full",
        shrinkage: float | None = None,
        bandwidth: Any = "auto",
        kernel: str = "gaussian",
        k: int | None = None,
        metric: str = "euclidean",
        bins: Any = "auto",
        basis: str = "hermite",
        terms: Any = "auto",
        options: dict[str, Any] | None = None,
    ) -> None:
        self.density = density
        self.priors = priors
        self.loss = loss
        self.reject = reject
        self.covariance = covariance
        self.shrinkage = shrinkage
        self.bandwidth = bandwidth
        self.kernel = kernel
        self.k = k
        self.metric = metric
        self.bins = bins
        self.basis = basis
        self.terms = terms
        self.options = options

    def fit(self, X: ArrayLike, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit a density to each class. Whole weights are repeats, and others are relative."""
        rows, labels = read_rows(self, X, y)
        check_classification_targets(labels)
        names = "priors", "loss", "reject", *_OPTIONS.get(self.density, ())  # type: ignore[arg-type]
        options = {name: getattr(self, name) for name in names} | (self.options or {})
        if "metric" in options:
            options["metric"] = ALIASES.get(options["metric"], options["metric"])
        options |= read_weights(sample_weight, rows)
        # Options may go by column name.
        table = type(X)(rows, columns=X.columns) if hasattr(X, "loc") else rows  # type: ignore
        fit = partial(fit_classifier, table, labels, self.density, **options)
        try:
            self.classifier_ = fit()
        except SingularDataError as error:
            if options.get("shrinkage", 0) is not None:
                raise
            self.classifier_ = fit(shrinkage=_RESCUE)
            warn(f"{str(error).split(';')[0]}, so shrinkage is {_RESCUE}", UserWarning)
        self.classes_ = self.classifier_.classes
        return self

    def predict(self, X: ArrayLike) -> Array:
        """The label of least risk."""
        return self._ask("predict", X)

    def predict_proba(self, X: ArrayLike) -> Array:
        """Each class's posterior probability, in the order of ``classes_``."""
        return self._ask("predict_proba", X)

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """Their logs, which stay exact where they underflow."""
        return self._ask("predict_log_proba", X)

    def risk(self, X: ArrayLike) -> Array:
        """The expected loss of each decision."""
        return self._ask("risk", X)

    def score(self, X: ArrayLike, y: Any, sample_weight: Any = None) -> float:
        """The share of labels that `predict` gets right. A rejection, by any label, is wrong."""
        found, labels = self.predict(X), column_or_1d(y)
        check_consistent_length(found, labels, sample_weight)
        return float(np.average(found == labels, weights=sample_weight))

    def _ask(self, method: str, X: ArrayLike) -> Array:
        rows = read_queries(self, X)
        return getattr(self.classifier_, method)(rows)
