"""Checks of single arguments. Values that a trace hides become NaN where they would be refused."""

import math
import operator
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from jaxdens.boundary.arrays import as_floats
from jaxdens.engine.arrays import Array, is_traced, namespace, widen

MOST_NODES = 2**28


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


def check_shape(value: Any, dim: int) -> tuple[int, ...]:
    """The number of nodes on each axis of a grid."""
    sizes = tuple(
        check_size(size, "shape") for size in (value if np.ndim(value) else [value] * dim)
    )
    if len(sizes) != dim:
        raise ValueError(f"shape has {len(sizes)} entries, but the density has {dim} dimensions")
    if math.prod(sizes) > MOST_NODES:
        raise ValueError(f"shape {sizes} has more than {MOST_NODES:,} nodes; pass a coarser one")
    return sizes


def bound_pairs(bounds: Any, dim: int, name: str = "bounds") -> list[Any]:
    """``(low, high)`` for each axis, from one such pair or one per axis. An end may be None."""

    def is_sequence(value: Any) -> bool:
        return isinstance(value, list | tuple) or np.ndim(value) > 0

    pairs = (
        list(bounds) if is_sequence(bounds) and any(map(is_sequence, bounds)) else [bounds] * dim
    )
    pairs = [(None, None) if pair is None else pair for pair in pairs]
    if len(pairs) != dim or not all(is_sequence(pair) and len(pair) == 2 for pair in pairs):
        raise ValueError(f"{name} must be (low, high) or {dim} such pairs, not {bounds!r}")
    return pairs


def read_bounds(
    bounds: Any, dim: int, default: Callable[[], Array] | None = None, name: str = "bounds"
) -> Array:
    """`bound_pairs` as ``(d, 2)`` finite ends. None takes ``default()``."""
    pairs = bound_pairs(bounds, dim, name)
    if default and any(end is None for pair in pairs for end in pair):
        pairs = [
            [usual if end is None else end for end, usual in zip(*both, strict=True)]
            for both in zip(pairs, default(), strict=True)
        ]
    box = widen(as_floats([list(pair) for pair in pairs], name))
    good = (abs(box) < np.inf) & (box[:, :1] < box[:, 1:])
    return require(box, good, name, "finite and increasing", "pass (low, high) for each axis")


def check_tolerance(value: Any, name: str) -> float:
    tolerance = as_floats(value, name)
    if is_traced(tolerance) or tolerance.ndim:
        raise TypeError(f"{name} must be a plain number, not an array or a traced value")
    if not 0 <= tolerance < 1:
        raise ValueError(f"{name} must be at least 0 and below 1, not {value}")
    return float(tolerance)


def check_level(value: Any) -> Array:
    return check_masses(value, "level").reshape(())


def check_masses(value: Any, name: str = "mass") -> Array:
    shares = as_floats(value, name)
    good = (shares > 0) & (shares < 1)
    return require(shares, good, name, "between 0 and 1", "pass 0.95 for 95%")


def check_probabilities(q: Array) -> Array:
    return require(q, ~((q < 0) | (q > 1)), "q", "between 0 and 1", "pass probabilities")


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
        raise np.linalg.LinAlgError(
            f"{name} must be positive definite, but it has an eigenvalue of zero or less; "
            "pass a covariance matrix of full rank"
        ) from error
