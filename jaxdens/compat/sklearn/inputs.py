"""Rows and weights, read by scikit-learn's conventions."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from jaxdens.boundary.samples import read_column
from jaxdens.engine.arrays import Array

ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan", "infinity": "chebyshev"}


def read_rows(estimator: Any, X: Any, *y: Any) -> Any:
    """Rows to fit, with their labels if there are any. The estimator notes their columns."""
    return validate_data(estimator, _unmasked(X), *y, dtype=np.float64)


def read_queries(estimator: Any, X: Any) -> Array:
    check_is_fitted(estimator)
    return validate_data(estimator, _unmasked(X), dtype=np.float64, reset=False)


def read_weights(sample_weight: Any, rows: Array) -> dict[str, Array]:
    """The option that they stand for. In scikit-learn, a whole weight repeats its row."""
    if sample_weight is None:
        return {}
    weights = np.full(len(rows), sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = check_array(_unmasked(weights), ensure_2d=False, input_name="sample_weight")
    weights = read_column(weights, "sample_weight", None, rows.shape[:1])
    return {"counts" if (weights == weights.round()).all() else "weights": weights}


def _unmasked(values: Any) -> Any:
    """scikit-learn would ignore a mask. As NaN, the missing values are refused."""
    return values.astype(float).filled(np.nan) if np.ma.is_masked(values) else values
