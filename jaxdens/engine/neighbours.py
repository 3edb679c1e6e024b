"""Exact nearest neighbours, from all pairs or from the tiles of points that lie nearest."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.engine import plans, sharding
from jaxdens.engine.arrays import (
    Array,
    constant,
    matmul,
    middle,
    namespace,
    pad_each,
    power_of_two,
    repeat_last,
)
from jaxdens.engine.batching import if_any
from jaxdens.engine.entry import entry
from jaxdens.engine.tiling import Used
from jaxdens.engine.windows import window_radius

POWERS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}


@partial(jax.jit, static_argnames=("k", "metric"))
@entry
def kth_distance(queries: Array, data: Array, k: int, *, metric: str = "euclidean") -> jax.Array:
    """The exact distance from each query to its k-th nearest row of the data.

    Memory is linear in n + m. The derivative is that of the distance to that one row, and is zero
    where the distance is. One dimension takes O((n + m) log n) time, and more take O(n m).

    Parameters
    ----------
    queries : (m, d) array
    data : (n, d) array
    k : int
        From 1 to n.
    metric : {"euclidean", "manhattan", "chebyshev"}

    Returns
    -------
    (m,) array

    Examples
    --------
    >>> kth_distance(jnp.zeros((1, 2)), jnp.array([[3.0, 4.0], [1.0, 0.0], [9.0, 9.0]]), 2)
    Array([5.], dtype=float32)
    """
    if queries.ndim != 2 or queries.shape[1:] != data.shape[1:] or not 1 <= k <= len(data):
        raise ValueError(
            f"queries and data must be (m, d) and (n, d), with 1 <= k <= n: {queries.shape}, "
            f"{data.shape}, k = {k}"
        )
    if metric not in POWERS:
        raise ValueError(f"metric must be one of {', '.join(POWERS)}, not {metric!r}")
    dtype = jnp.promote_types(jnp.result_type(queries, data, float), np.float32)
    queries, data, power = queries.astype(dtype), data.astype(dtype), POWERS[metric]
    finite, spoiled = jnp.isfinite(queries), jnp.where(jnp.isnan(data).any(), np.nan, 0)
    points = jnp.where(finite, queries, 0)
    if data.shape[1] == 1:
        radii = window_radius(jnp.sort(data[:, 0]), None, points[:, 0], k)
    else:
        unit, platform = typical_size(data), plans.default_platform()
        rows = nearest(points / unit, data / unit, None, k, power, platform, last_only=True)[1]
        radii = unit * norm((points - data[rows[:, 0]]) / unit, power)
    return radii + jnp.where(finite, spoiled, abs(constant(queries))).sum(axis=1)


def log_ball(dim: int, power: float) -> float:
    """The log volume of the unit ball."""
    return dim * math.log(2 * math.gamma(1 + 1 / power)) - math.lgamma(1 + dim / power)


def typical_size(points: Array) -> Array:
    """A power of two near the points' spread, in which unit squares stay within range."""
    xp, few = namespace(points), constant(points[:: len(points) // 64 + 1])
    offsets = abs(few - middle(few))
    sizes = xp.sort((offsets * (offsets > 4 * np.finfo(few.dtype).eps * abs(few))).max(axis=1))
    size = sizes[(len(few) - 1 + (sizes == 0).sum()) // 2]  # The median of those above rounding.
    size = xp.where(size > 0, size, abs(few).max())
    return power_of_two(xp.where(size > 0, size, 1))


def powered(left: Array, right: Array, power: float) -> Array:
    """The distance, squared if it is Euclidean, between points whose first axis is their own."""
    xp = namespace(left, right)
    if len(left) > plans.UNROLLED_DIM:
        gaps = (left - right) ** 2 if power == 2 else abs(left - right)
        return gaps.max(axis=0) if power == np.inf else gaps.sum(axis=0)
    parts = ((a - b) ** 2 if power == 2 else abs(a - b) for a, b in zip(left, right, strict=True))
    return reduce(xp.maximum if power == np.inf else xp.add, parts)


def norm(offsets: Array, power: float) -> Array:
    """Along the last axis, with a derivative of zero at zero."""
    xp = namespace(offsets)
    unit = power_of_two(abs(offsets).max(axis=-1))
    offsets, moved = offsets / unit[..., None], (offsets != 0).any(axis=-1)
    size = xp.linalg.norm(xp.where(moved[..., None], offsets, 1), power, axis=-1)
    return xp.where(moved, size * unit, 0)


def smallest(values: Array, count: int) -> tuple[Array, Array]:
    """The least ``count`` values on the last axis, in order, and their places."""
    if values.dtype == np.float32:
        return _select(values, count)
    # Selection is quick in float32 only. Rounding seldom changes the answer, and that shows.
    places = _select(values.astype(np.float32), count)[1]
    chosen = jnp.take_along_axis(values, places, -1, mode="clip")
    below = [(part < chosen[..., -1:]).sum(axis=-1, dtype=np.int32) for part in (values, chosen)]
    wrong = (below[0] != below[1]) | (chosen[..., 1:] < chosen[..., :-1]).any(axis=-1)
    return if_any(wrong, lambda: _select(values, count), (chosen, places))


def _select(values: Array, count: int) -> tuple[Array, Array]:
    """They lie in the ``count`` groups of least minimum, and minima are quicker than selection."""
    length, fan = values.shape[-1], 4
    if length <= plans.direct_selection(values.dtype) * count:
        negated, places = lax.top_k(-values, count)
        return -negated, places
    width = -(-length // fan)
    padding = [(0, 0)] * (values.ndim - 1) + [(0, fan * width - length)]
    values = jnp.pad(values, padding, constant_values=np.inf)
    _, groups = _select(reduce(jnp.minimum, jnp.split(values, fan, axis=-1)), count)
    members = jnp.concatenate([groups + part * width for part in range(fan)], axis=-1)
    negated, best = lax.top_k(-jnp.take_along_axis(values, members, -1, mode="clip"), count)
    return -negated, jnp.take_along_axis(members, best, -1, mode="clip").clip(max=length - 1)


def nearest(
    queries: Array,
    data: Array,
    live: Array,
    count: int,
    power: float,
    platform: plans.Platform,
    last_only: bool = False,
) -> tuple[Array, Array]:
    """``(m, count)`` distances and rows, nearest first, with no derivative.

    Rows that are not ``live`` are infinitely far.
    """
    live = jnp.ones(len(data), bool) if live is None else live

    def part(queries: Array, rows: tuple[Array, Array], _: None, used: Used, start: Array) -> Any:
        whole = len(rows[0]) == len(data)
        distances, places = _nearest(queries, *rows, count, power, platform, last_only and whole)
        return distances, places + start

    def merge(lists: tuple[Array, Array]) -> tuple[Array, Array]:
        distances, places = (jnp.moveaxis(stack, 0, 1).reshape(len(queries), -1) for stack in lists)
        distances, best = smallest(distances, count)
        first = count - 1 if last_only else 0
        return distances[:, first:], jnp.take_along_axis(places, best[:, first:], axis=1).clip(
            max=len(data) - 1
        )

    both = constant(queries), (constant(data), live)
    return sharding.over_pairs(
        part, *both, None, Used(), merge=merge, lengthen=pad_each, least=count
    )


def _nearest(
    queries: Array,
    data: Array,
    live: Array,
    count: int,
    power: float,
    platform: plans.Platform,
    last_only: bool,
) -> tuple[Array, Array]:
    """One pass keeps the least distance in each small group of rows, and the best are measured."""
    (total, dim), listed = data.shape, 1 if last_only else count
    if not len(queries):
        return jnp.zeros((0, listed), data.dtype), jnp.zeros((0, listed), np.int32)
    block, group, width = plans.neighbour_tile(platform, len(queries), total, dim, count)
    length = total + -total % (group * width)
    barred = jnp.where(jnp.pad(live, (0, length - total)), 0, np.inf).astype(data.dtype)

    def tiled(rows: Array) -> Array:
        return repeat_last(rows, length).reshape(-1, group * width, *rows.shape[1:])

    def minima(score: Callable[..., Array], *tiles: Array) -> Array:
        """``(block, groups)``. The members of a group lie ``width`` apart, in one tile."""
        least = lax.map(
            lambda tile: reduce(jnp.minimum, jnp.split(score(*tile), group, axis=1)), tiles
        )
        return jnp.moveaxis(least, 0, 1).reshape(block, -1)

    def measure(points: Array, groups: Array) -> tuple[Array, Array]:
        firsts = groups // width * (group * width) + groups % width
        rows = (firsts[..., None] + np.arange(group, dtype=np.int32) * width).reshape(block, -1)
        values = powered(
            points.T[..., None], jnp.moveaxis(data.take(rows, 0, mode="clip"), -1, 0), power
        )
        values, best = smallest(values + barred[rows], count)
        return values[:, -listed:], jnp.take_along_axis(rows, best[:, -listed:], axis=1)

    def exactly(points: Array) -> tuple[Array, Array]:
        def score(columns: Array, barred: Array) -> Array:
            return powered(points.T[..., None], columns[:, None], power) + barred

        least = minima(score, tiled(data).mT, tiled(barred))
        return measure(points, smallest(least, min(count, least.shape[1]))[1])

    search, shortlist = exactly, count + 4 + count // 8
    if power == 2 and dim >= plans.NEIGHBOUR_PRODUCT_DIM and shortlist < length // group:
        centre = middle(data)
        centred = tiled((data - centre).clip(-1e15, 1e15).astype(np.float32))
        halves = (centred * centred).sum(axis=-1) / 2 + tiled(barred).astype(np.float32)

        def search(points: Array) -> tuple[Array, Array]:
            own = (points - centre).astype(np.float32)
            least = minima(lambda rows, halves: halves - matmul(own, rows.T), centred, halves)
            scores, groups = smallest(least, shortlist)
            found = measure(points, groups)
            # A row that belongs in the list is within its radius, which bounds the row's rounding.
            square, last = (own * own).sum(axis=1), found[0][:, -1]
            error = (dim + 8) * 2.0**-23 * (2 * square**0.5 + last**0.5) ** 2 + 1e-30
            sure = (last + error < 2 * scores[:, -1] + square) & (last + error < 1e20)
            return lax.cond(sure.all(), lambda: found, lambda: exactly(points))

    blocks = repeat_last(queries, len(queries) + -len(queries) % block).reshape(-1, block, dim)
    values, rows = (a.reshape(-1, listed)[: len(queries)] for a in lax.map(search, blocks))
    return values**0.5 if power == 2 else values, rows.clip(max=total - 1)


def nearest_in_tiles(
    queries: Array, tiles: Array, live: Array, boxes: Array, count: int, searched: int, power: float
) -> tuple[Array, Array]:
    """`nearest` for one ``(m, d)`` tile of queries, among the ``searched`` nearest of the tiles.

    ``tiles`` are ``(t, d, size)``, within ``(2, d, t)`` boxes. A query's distances are NaN if
    another tile might have changed them.
    """
    low, high = queries.min(axis=0)[:, None], queries.max(axis=0)[:, None]
    gaps = jnp.maximum(jnp.maximum(boxes[0] - high, low - boxes[1]), 0)
    gaps = jnp.append(powered(gaps, jnp.zeros_like(low), power), np.inf)
    gaps, chosen = smallest(gaps, searched + 1)
    columns = jnp.moveaxis(tiles[chosen[:-1]], 1, 0).reshape(queries.shape[1], 1, -1)
    values = powered(queries.T[..., None], columns, power)
    values, best = smallest(jnp.where(live[chosen[:-1]].ravel(), values, np.inf), count)
    size = tiles.shape[-1]
    values = jnp.where(values[:, -1:] <= gaps[-1], values, np.nan)
    return values**0.5 if power == 2 else values, chosen[best // size] * size + best % size
