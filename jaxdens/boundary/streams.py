"""Arrays in files, which are read a chunk at a time and never copied whole."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxdens.boundary import calls
from jaxdens.engine import plans
from jaxdens.engine.arrays import Array


def is_streamed(array: Array) -> bool:
    """Whether this is a view of a `numpy.memmap`, and large."""
    if not isinstance(array, np.ndarray) or array.nbytes < plans.STREAMED_BYTES:
        return False
    owner: Any = array
    while isinstance(owner, np.ndarray) and isinstance(owner.base, np.ndarray):
        owner = owner.base
    return isinstance(owner, np.memmap) and owner.base is not None  # A copy keeps the class.


def chunk_rows(array: Array) -> int:
    return max(1, plans.STREAMED_BYTES // 4 // array[:1].nbytes)


def fill(function: Callable[[Array], Array], rows: Array, dtype: Any) -> Array:
    """``function`` of each chunk, which gives one number a row, written into one array."""
    results, size = np.empty(len(rows), dtype), chunk_rows(rows)
    for start in calls.with_progress(range(0, len(rows), size)):
        results[start : start + size] = function(rows[start : start + size])
    return results


def some_rows(array: Array) -> Array:
    """The numbers of a chunk's worth of random rows, in order and the same each time."""
    size = chunk_rows(array)
    edges = np.linspace(0, len(array), size + 1).astype(int)
    return edges[:-1] + np.random.default_rng(0).integers(np.diff(edges))
