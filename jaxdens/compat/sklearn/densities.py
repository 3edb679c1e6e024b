"""Density estimators for pipelines and searches."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted, check_random_state

from jaxdens.boundary.checks import check_choice, check_covariance, check_size
from jaxdens.boundary.samples import read_sample
from jaxdens.compat.sklearn.inputs import ALIASES, read_queries, read_rows, read_weights
from jaxdens.densities import knn
from jaxdens.densities.bandwidth import rules
from jaxdens.densities.kde.estimate import KDE
from jaxdens.densities.kde.metrics import MetricKDE, SphereKDE
from jaxdens.engine.arrays import Array
from jaxdens.engine.neighbours import POWERS
from jaxdens.engine.profiles import PROFILES

_KERNELS = {name: name for name in PROFILES if name not in ("box", "triangular")}
_KERNELS["linear"] = "triangular"
_RULES = {"scott": rules.scott_factor, "silverman": rules.silverman_factor}
_PARAMETERS = {"minkowski": {"p"}, "p": {"p"}, "seuclidean": {"V"}, "mahalanobis": {"V", "VI"}}
_ROUNDING = 1e-12  # The least tolerance at which a large sum can be linear in time.


class _Scores(DensityMixin, BaseEstimator):
    density_: Any

    def score_samples(self, X: ArrayLike) -> Array:
        """The log density at each row."""
        rows = read_queries(self, X)
        return self.density_.logpdf(rows)

    def score(self, X: ArrayLike, y: None = None) -> float:
        """The sum of `score_samples`."""
        return self.score_samples(X).sum()


class KernelDensity(_Scores):
    """A drop-in for `sklearn.neighbors.KernelDensity`, of mass one under every metric.

    Parameters
    ----------
    bandwidth : float, "scott" or "silverman"
        As in scikit-learn, a rule gives its bare factor, which suits standardised data only.
    kernel : {"gaussian", "tophat", "epanechnikov", "exponential", "linear", "cosine"}
        Each compact kernel ends at one bandwidth.
    metric : str
        ``"euclidean"``, ``"manhattan"``, ``"chebyshev"``, or another of scikit-learn's names for
        those; ``"haversine"``; ``"seuclidean"`` or ``"mahalanobis"``.
    metric_params : dict, optional
        ``p`` of 1, 2 or infinity for ``"minkowski"``; ``V``, or Mahalanobis's ``VI``.
    rtol : float
        The most that a density may differ, relatively, from the exact sum. It is at least 1e-12.
    algorithm, atol, breadth_first, leaf_size
        They have no effect. Each call picks its method, and ``rtol`` alone bounds the error.

    Attributes
    ----------
    bandwidth_ : float
    density_ : `jaxdens.Density`
        A `jaxdens.KDE`, unless the metric is the Manhattan, Chebyshev or haversine.

    Examples
    --------
    >>> KernelDensity(kernel="linear").fit([[0.0], [1.0]]).score_samples([[0.5], [3.0]]).round(3)
    array([-0.693,   -inf])
    """

    def __init__(
        self,
        *,
        bandwidth: float | str = 1.0,
        algorithm: str = "auto",
        kernel: str = "gaussian",
        metric: str = "euclidean",
        atol: float = 0,
        rtol: float = 0,
        breadth_first: bool = True,
        leaf_size: int = 40,
        metric_params: dict[str, Any] | None = None,
    ) -> None:
        self.bandwidth = bandwidth
        self.algorithm = algorithm
        self.kernel = kernel
        self.metric = metric
        self.atol = atol
        self.rtol = rtol
        self.breadth_first = breadth_first
        self.leaf_size = leaf_size
        self.metric_params = metric_params

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Keep a copy of the rows. ``y`` is ignored."""
        check_choice(self.algorithm, "algorithm", ("auto", "kd_tree", "ball_tree"))
        if not (self.rtol >= 0 and self.atol >= 0):
            raise ValueError(f"rtol and atol must be zero or more, not {self.rtol}, {self.atol}")
        rows, kernel = read_rows(self, X), _KERNELS[check_choice(self.kernel, "kernel", _KERNELS)]
        options, rtol = read_weights(sample_weight, rows), min(max(self.rtol, _ROUNDING), 0.5)
        distance, root = _read_metric(self.metric, self.metric_params or {}, rows.shape[1])
        given, profile = self.bandwidth, replace(PROFILES[kernel], distance=distance)
        if isinstance(given, str):
            given = _RULES[check_choice(given, "bandwidth", _RULES)](*rows.shape)
        if np.ndim(given) or not 0 < given < math.inf:
            raise ValueError(f"bandwidth must be a positive number or a rule, not {given!r}")

        # scikit-learn's supports are open, which matters on whole numbers.
        width = float(given) * ((1 - 2.0**-49) / profile.reach**0.5 if profile.compact else 1)
        if distance == "euclidean":
            bandwidth = rules.Root(np.asarray(width * root))
            self.density_ = KDE(rows, bandwidth, kernel=kernel, rtol=rtol, **options)
        else:
            kind = SphereKDE if distance == "haversine" else MetricKDE
            self.density_ = kind(read_sample(rows, light=True, **options), width, profile, rtol)
        self.bandwidth_ = given
        return self

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """Draws, for any kernel. Euclidean Gaussian ones are scikit-learn's for the same seed."""
        check_is_fitted(self)
        size, random = check_size(n_samples, "n_samples"), check_random_state(random_state)
        return self.density_._sample(size, random)


class KNNDensity(_Scores):
    """`jaxdens.KNNDensity`, with its ``k`` and ``metric``.

    Its mass is infinite, so `score` cannot choose ``k``: it favours the least.

    Attributes
    ----------
    k_ : int
    density_ : `jaxdens.KNNDensity`

    Examples
    --------
    >>> KNNDensity(k=2).fit([[0.0], [1.0], [3.0], [7.0]]).score_samples([[2.0]]).round(3)
    array([-1.386])
    """

    def __init__(self, k: int | None = None, *, metric: str = "euclidean") -> None:
        self.k = k
        self.metric = metric

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Keep a copy of the rows. ``y`` is ignored, and whole weights are repeats."""
        rows, metric = read_rows(self, X), ALIASES.get(self.metric, self.metric)
        options = read_weights(sample_weight, rows)
        self.density_ = knn.KNNDensity(rows, self.k, metric=metric, **options)
        self.k_ = self.density_.k
        return self


def _read_metric(metric: str, given: dict[str, Any], dim: int) -> tuple[str, Array]:
    """The distance, and the root of the bandwidth matrix at a bandwidth of one."""
    check_choice(metric, "metric", [*POWERS, "haversine", *ALIASES, *_PARAMETERS])
    given = {name: value for name, value in given.items() if value is not None}
    allowed = _PARAMETERS.get(metric, set())
    if given.keys() - allowed or ("V" in allowed and not given):
        needed = " or ".join(sorted(allowed)) or "nothing"
        raise ValueError(f"metric_params for {metric!r} must hold {needed}, not {list(given)}")
    if "V" in allowed:
        matrix = np.linalg.inv(given["VI"]) if "VI" in given else np.asarray(given["V"], float)
        matrix = np.diag(matrix) if metric == "seuclidean" else matrix
        if matrix.shape != (dim, dim):
            raise ValueError(f"metric_params do not suit {metric!r} on {dim} columns")
        return "euclidean", check_covariance(matrix, "the covariance in metric_params")
    distance = ALIASES.get(metric, metric)
    if allowed:
        names = {power: name for name, power in POWERS.items()}
        if given.get("p", 2) not in names:
            raise ValueError(f"p must be 1, 2 or infinity, not {given['p']!r}")
        distance = names[given.get("p", 2)]
    return "euclidean" if dim == 1 and distance in POWERS else distance, 1.0
