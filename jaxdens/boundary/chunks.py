"""Work that is linear in the rows, a chunk at a time: in NumPy's cache, or in one traced loop."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.boundary import calls
from jaxdens.engine.arrays import repeat_last
from jaxdens.engine.tiling import split_rows


def map_chunks(function: Callable[[Any], Any], rows: Any, size: int, traced: bool) -> Any:
    """``function`` of each ``size`` rows of the arrays, joined. It gives one entry for each row."""
    total = len(jax.tree.leaves(rows)[0])
    if total <= size:
        return function(rows)
    if not traced:
        return jax.tree.map(
            lambda *parts: np.concatenate(parts), *map(function, _slices(rows, size))
        )
    chunks = split_rows(repeat_last(rows, total + -total % size), size)
    results = lax.map(jax.checkpoint(function, prevent_cse=False), chunks)
    return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[:total], results)


def add_chunks(function: Callable[[Any], Any], rows: Any, size: int, traced: bool) -> Any:
    """The sum of ``function`` over chunks of up to ``size`` rows."""
    total = len(jax.tree.leaves(rows)[0])
    if total <= size or not traced:
        return reduce(partial(jax.tree.map, lambda a, b: a + b), map(function, _slices(rows, size)))
    first = total % size or size

    def step(totals: Any, chunk: Any) -> tuple[Any, None]:
        return jax.tree.map(
            jnp.add, totals, jax.checkpoint(function, prevent_cse=False)(chunk)
        ), None

    start = jax.tree.map(jnp.asarray, function(calls.take(rows, slice(first))))
    return lax.scan(step, start, split_rows(calls.take(rows, slice(first, None)), size))[0]


def _slices(rows: Any, size: int) -> Any:
    starts = range(0, len(jax.tree.leaves(rows)[0]), size)
    return (calls.take(rows, slice(start, start + size)) for start in calls.with_progress(starts))
