"""Each row's log densities under a classifier that was fitted without it."""

from typing import Any

import numpy as np

from jaxdens.decision.classifier import BayesClassifier
from jaxdens.decision.fitting import Recipe, naming
from jaxdens.decision.gaussian import Gaussians, fit_gaussians
from jaxdens.decision.labels import Labelled
from jaxdens.densities.foreign import adopt
from jaxdens.densities.multivariate import invert_root
from jaxdens.engine.arrays import Array


def left_out(recipe: Recipe, data: Labelled, classifier: BayesClassifier) -> Array:
    """``(classes, n)``, up to a constant in each column. ``classifier`` has all the rows."""
    points, everyone = data.sample.points, np.arange(len(data.codes))
    if recipe.density == "gaussian":
        logs = _downdate(fit_gaussians(data, **recipe.options), data)
        for row in np.flatnonzero(np.isnan(logs).any(axis=0)):
            refitted = recipe.fit(data.take(everyone != row))
            logs[:, row] = refitted._log_densities(points[row, None])[:, 0]
        return logs
    logs = classifier._log_densities(points)
    for k, rows in enumerate(data.members):
        density: Any = classifier.densities[k]
        with naming(f"class {data.labels.values[k]!r}"):
            if hasattr(density, "loo_logpdf"):
                logs[k, rows] = density.loo_logpdf()
                continue
            for row in rows:
                density = adopt(recipe.fit_one(data.sample.take(rows[rows != row])))
                logs[k, row] = density.logpdf(points[row]).item()
    return logs


def _downdate(fit: Gaussians, data: Labelled) -> Array:
    """Removing a row moves one mean, and takes a matrix of rank one from one scatter.

    The additions stay as they are. A row that alone spans some direction gives NaN.
    """
    points = data.sample.points.astype(np.float64)
    logs, matrices = np.empty((len(fit.means), len(points))), fit.matrices
    sizes = np.bincount(data.codes, fit.masses)[data.codes]
    stretch = sizes / (sizes - fit.masses)
    for m, (matrix, scatter, divisor) in enumerate(
        zip(matrices, fit.scatters, fit.divisors, strict=True)
    ):
        if matrix.ndim == 2:  # In these coordinates the scatter and the addition are both diagonal.
            inverse = invert_root(np.linalg.cholesky(matrix))
            scatter, turns = np.linalg.eigh(inverse @ scatter @ inverse.T)
            turn = inverse.T @ turns / fit.units[:, None]
            log_det = -2 * np.log(inverse.diagonal()).sum()
        else:
            scatter = scatter / matrix
            turn = np.diag(matrix**-0.5 / fit.units)
            log_det = np.log(matrix).sum()
        touched = (data.codes == m) | fit.pooled
        own = (points - fit.means[data.codes]) @ turn * touched[:, None]
        gains = fit.gain / (divisor - fit.masses * touched)[:, None]
        variances = 1 + (gains - fit.gain / divisor) * scatter
        removed = own * (gains * (fit.masses * stretch)[:, None]) ** 0.5
        if matrix.ndim == 1:
            squares = removed**2
            if fit.covariance == "spherical":
                squares = squares.sum(axis=1, keepdims=True) / max(
                    1, np.ptp(points, axis=0).astype(bool).sum()
                )
            variances, removed = variances - squares, 0 * removed
        rest = 1 - (removed**2 / variances).sum(axis=1)
        sound = (
            (rest > 1e-6)
            & (variances.min(axis=1) > 1e-6)
            & (gains[:, 0] >= 0)
            & np.isfinite(gains[:, 0])
        )
        log_dets = np.where(sound, log_det + np.log(variances).sum(axis=1) + np.log(rest), np.nan)
        for k in range(len(fit.means)) if fit.pooled else [m]:
            white = (points - fit.means[k]) @ turn * np.where(data.codes == k, stretch, 1)[:, None]
            along = (white * removed / variances).sum(axis=1)
            logs[k] = -((white**2 / variances).sum(axis=1) + along**2 / rest + log_dets) / 2
    return logs
