"""Checks of single arguments. Values that a trace hides become NaN where they would be refused."""

import operator
from collections.abc import Collection
from typing import Any

import numpy as np

from jaxdens.boundary.arrays import as_floats
from jaxdens.engine.arrays import Array, is_traced, namespace


def require(values: Array, good: Array, name: str, problem: str, remedy: str) -> Array:
    """``values``, if all of ``good`` holds; otherwise an error that names the first bad entry."""
    if is_traced(good):
        return values * namespace(good).where(good.all(), 1, np.nan)
    if not good.all():
        index = tuple(np.argwhere(~good)[0])
        place = ", ".join(f"{axis} {k}" for axis, k in zip(("row", "column"), index, strict=False))
        found = f"{place} is {values[index]}" if index else f"got {values}"
        raise ValueError(f"{name} must be {problem}, but {found}; {remedy}")
    return values


def check_choice(value: Any, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        error = ValueError if isinstance(value, str) else TypeError
        raise error(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def check_size(value: Any, name: str) -> int:
    """A whole number that fixes an array's shape."""
    try:
        size = operator.index(value)
    except TypeError as error:
        remedy = "; under jit, mark it as static" if is_traced(value) else ""
        raise TypeError(f"{name} must be an int, not {value!r}{remedy}") from error
    if size < 0:
        raise ValueError(f"{name} must be zero or more, not {size}")
    return size


def check_tolerance(value: Any, name: str) -> float:
    tolerance = as_floats(value, name)
    if is_traced(tolerance) or tolerance.ndim:
        raise TypeError(f"{name} must be a plain number, not an array or a traced value")
    if not 0 <= tolerance < 1:
        raise ValueError(f"{name} must be at least 0 and below 1, not {value}")
    return float(tolerance)


def check_covariance(matrix: Array, name: str) -> Array:
    """The lower Cholesky factor of a finite, symmetric, positive definite matrix."""
    xp = namespace(matrix)
    matrix = require(matrix, xp.isfinite(matrix), name, "finite", "check how it was computed")
    widths = xp.sqrt(abs(xp.diagonal(matrix)))
    symmetric = abs(matrix - matrix.T) <= 1e-5 * xp.outer(widths, widths)
    matrix = require(matrix, symmetric, name, "symmetric", "pass the covariance, not a root of it")
    try:
        return xp.linalg.cholesky(matrix / 2 + matrix.T / 2)
    except np.linalg.LinAlgError as error:
        raise ValueError(
            f"{name} must be positive definite, but it has an eigenvalue of zero or less; "
            "pass a covariance matrix of full rank"
        ) from error
