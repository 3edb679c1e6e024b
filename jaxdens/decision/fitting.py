"""A classifier from labelled rows."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxdens.boundary.arrays import to_jax
from jaxdens.boundary.checks import check_choice
from jaxdens.boundary.samples import Sample
from jaxdens.decision.classifier import BayesClassifier
from jaxdens.decision.gaussian import fit_gaussians
from jaxdens.decision.labels import Labelled, read_labelled
from jaxdens.densities.histogram import Histogram
from jaxdens.densities.kde.estimate import KDE
from jaxdens.densities.knn import KNNDensity
from jaxdens.densities.series import SeriesDensity
from jaxdens.engine.arrays import Array, namespace
from jaxdens.engine.entry import entry

_ESTIMATORS = {"kde": KDE, "knn": KNNDensity, "histogram": Histogram, "series": SeriesDensity}


@entry
def fit_classifier(
    X: ArrayLike,
    y: Any,
    density: str | Callable[..., Any] = "gaussian",
    *,
    priors: ArrayLike | Mapping[Any, ArrayLike] | None = None,
    loss: ArrayLike | None = None,
    reject: Hashable = None,
    weights: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    **options: Any,
) -> BayesClassifier:
    """Fit a density to the rows of each class.

    Parameters
    ----------
    X : (n,) or (n, d) array
    y : (n,) labels
        Of any kind. The classes are the distinct labels, sorted if they can be.
    density : {"gaussian", "kde", "knn", "histogram", "series"} or function
        A function takes one class's rows and the ``options``, and returns a density.
    priors, loss, reject
        As for `BayesClassifier`. The default priors are the classes' shares of the rows.
    weights, counts : (n,) array, optional
        Each class's density gets those of its own rows.
    **options
        For the density. ``"gaussian"`` takes ``covariance`` (``"full"``, ``"shared"``,
        ``"diagonal"`` or ``"spherical"``), ``ddof``, and ``shrinkage`` from 0 to 1 towards the
        pooled variances.

    Examples
    --------
    >>> clf = fit_classifier([0.0, 1.0, 4.0, 5.0], ["a", "a", "b", "b"], "kde", bandwidth=1.0)
    >>> clf.predict([2.0, 3.0]).tolist()
    ['a', 'b']
    """
    recipe = Recipe(density, options, {"priors": priors, "loss": loss, "reject": reject})
    classifier = recipe.fit(read_labelled(X, y, weights, counts))
    # The densities keep their NumPy arrays, and with them their float64.
    return (
        classifier._with(to_jax({"_zero": classifier._zero}))
        if isinstance(X, jax.Array)
        else classifier
    )


class Recipe(NamedTuple):
    density: Any
    options: dict[str, Any]
    rule: dict[str, Any]  # For `BayesClassifier`.

    def fit(self, data: Labelled) -> BayesClassifier:
        sample, members = data.sample, data.members
        changes: dict[str, Any] = {"_layout": sample.layout}
        if self.density == "gaussian":
            with np.errstate(all="ignore"):
                fit = fit_gaussians(data, **self.options)
            densities = fit.densities(data)
            changes["_structure"] = "shared" if fit.pooled else fit.covariance
            changes["_zero"] = np.zeros((), sample.points.dtype)
        else:
            if not callable(self.density):
                check_choice(self.density, "density", ["gaussian", *_ESTIMATORS])
            densities = []
            for label, rows in zip(data.labels.values, members, strict=True):
                with naming(f"class {label!r}"):
                    densities.append(self.fit_one(sample.take(rows)))
        rule = (
            self.rule | {"priors": class_shares(data)} if self.rule["priors"] is None else self.rule
        )
        classifier = BayesClassifier(densities, classes=data.labels.array, **rule)
        if classifier.dim != sample.layout.dim:
            raise ValueError(
                f"the densities have dim {classifier.dim}, but X has {sample.layout.dim} columns"
            )
        return classifier._with(changes)

    def fit_one(self, sample: Sample) -> Any:
        build = self.density if callable(self.density) else _ESTIMATORS[self.density]
        given = {"weights": sample.weights, "counts": sample.counts}
        given = {name: value for name, value in given.items() if value is not None}
        # A class's rows have no column names, by which these may be given.
        folds = {"bounds", "period"} & self.options.keys() if build is KDE else ()
        options = self.options | {name: sample.layout.by_axis(self.options[name]) for name in folds}
        return build(sample.layout.write(sample.points), **given, **options)


def class_shares(data: Labelled) -> Array:
    shares = data.sample.shares
    totals = [shares[rows].sum() for rows in data.members]
    return namespace(*totals).stack(totals)


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Say where an error arose."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"in {place}, {error}") from error
