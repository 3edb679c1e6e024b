"""Sums over a likelihood's rows: a chunk at a time, on each device."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxdens.engine import sharding
from jaxdens.engine.arrays import Array, pad_each, repeat_last
from jaxdens.engine.tiling import fold_blocks, split_rows


class Rows(NamedTuple):
    """Observations that enter the likelihood in one way. Padding has copies, of no mass."""

    data: Any
    mass: Array
    counts: Array  # None for one each.
    numbers: Array  # Each row's place in the caller's data, if some were left out.
    used: Array  # How many rows come before the padding.


def add_over_rows(term: Callable[[Rows], Any], rows: Rows, chunk: int, traced: bool) -> Any:
    """If ``traced``, the caller may differentiate, so the loop has a fixed length."""

    def add(rows: Rows, used: Array) -> Any:
        length = len(rows.mass)
        size = -(-length // -(-length // chunk))
        chunks = split_rows(_lengthen(rows, length + -length % size), size)
        one: Any = jax.jit(term)  # Traced once, for its shape and for the loop.
        first = jax.tree.map(lambda leaf: leaf[0], chunks)
        if length == size:
            return one(first)
        zeros = jax.tree.map(jnp.zeros_like, one.eval_shape(first))
        one = jax.checkpoint(one, prevent_cse=False) if traced else one
        return fold_blocks(
            lambda total, part: jax.tree.map(jnp.add, total, one(part)), zeros, chunks, used, size
        )

    used = None if traced else rows.used
    return sharding.add_up(add, rows._replace(used=None, numbers=None), used, _lengthen)


def _lengthen(rows: Rows, length: int) -> Rows:
    if length == len(rows.mass):
        return rows
    return Rows(repeat_last(rows.data, length), *pad_each(rows[1:], length))
