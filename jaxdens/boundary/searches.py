"""Lists of the nearest neighbours among known points, by whichever method is quickest."""

import math
from functools import cached_property, partial
from importlib import import_module
from typing import Any

import jax
import numpy as np

from jaxdens.boundary import calls
from jaxdens.boundary.arrays import on_host
from jaxdens.boundary.chunks import map_chunks
from jaxdens.engine import neighbours, plans, sharding
from jaxdens.engine.arrays import Array, repeat_last
from jaxdens.engine.boxes import Boxes, rough_order, spatial_order

_SIZE = plans.SPATIAL_TILE

_nearest = jax.jit(
    neighbours.nearest, static_argnums=(3, 4, 5, 6), compiler_options=plans.COMPILER_OPTIONS
)


@partial(jax.jit, static_argnums=(2, 3, 4), compiler_options=plans.COMPILER_OPTIONS)
def _in_tiles(queries: Array, tiles: Any, count: int, searched: int, power: float) -> Any:
    def jobs(queries: Array, tiles: Any, _: None) -> Any:
        def job(queries: Array) -> Any:
            columns, live, boxes = tiles
            return neighbours.nearest_in_tiles(
                queries, columns, live, boxes, count, searched, power
            )

        return jax.vmap(job)(queries)

    return sharding.by_rows(jobs, queries, tiles)


class Searcher:
    """Finite ``(n, d)`` float64 points, and whatever has been built to search them."""

    def __init__(self, points: Array, power: float) -> None:
        self.points, self._power = points, power

    def method(self, queries: int) -> str:
        return plans.neighbour_method(calls.platform(), queries, *self.points.shape)

    def order(self, queries: Array) -> Array:
        """An order in which these queries are answered soonest, or None for any."""
        method = self.method(len(queries))
        if method == "pairs" or len(queries) < 2**13:
            return None
        return rough_order(queries) if method == "tree" else spatial_order(queries.T, _SIZE)

    def lists(self, queries: Array, count: int, method: str, last_only: bool = False) -> Any:
        """``(m, count)`` distances and rows, nearest first; or only their last columns."""
        if method == "tree":
            if last_only:
                size = max(2**13, len(queries) // 64)
                return map_chunks(partial(self._kth_by_tree, count), queries, size, False), None
            distances, rows = self._query(queries, np.arange(1, count + 1))
            return distances, self._tree[1].take(rows, mode="clip")
        if method == "pairs":
            return self._by_pairs(queries, count, last_only)
        distances, rows = self._by_tiles(queries, count)
        return (distances[:, -1:], None) if last_only else (distances, rows)

    def _query(self, queries: Array, ranks: Any, bound: float = np.inf) -> Any:
        workers = -1 if len(queries) * ranks[-1] * queries.shape[1] > 2**13 else 1
        return self._tree[0].query(queries, ranks, 0, self._power, bound, workers)

    def _kth_by_tree(self, k: int, queries: Array) -> Array:
        if len(queries) < 2**13:
            return self._query(queries, [k])[0]
        # These queries lie close together, so a few give a bound that spares the rest some work.
        bound = np.quantile(self._query(queries[::128], [k])[0], 0.97)
        distances = self._query(queries, [k], bound)[0]
        beyond = np.flatnonzero(distances == np.inf)
        distances[beyond] = self._query(queries[beyond], [k])[0]
        return distances

    @cached_property
    def _tree(self) -> tuple[Any, Array]:
        points = self.points
        order = rough_order(points) if len(points) > 2**15 else np.arange(len(points))
        build = import_module("scipy.spatial").cKDTree
        options = {"leafsize": 20, "balanced_tree": False, "compact_nodes": False}
        return build(points.take(order, axis=0), **options), order

    @cached_property
    def _padded(self) -> Any:
        total = len(self.points)
        length = calls.snug(total, 256)
        length += -length % calls.device_count()
        return calls.to_device((repeat_last(self.points, length), np.arange(length) < total))

    def _by_pairs(self, queries: Array, count: int, last_only: bool) -> Any:
        platform = calls.platform()
        most = max(1, 64 * plans.rows_per_call(platform, *self.points.shape))
        size = calls.snug(math.ceil(len(queries) / math.ceil(len(queries) / most)), 32)

        def some(queries: Array) -> Any:
            options = count, self._power, platform, last_only
            with calls.host_scope():
                found = _nearest(repeat_last(queries, size), *self._padded, *options)
            return [on_host(part)[: len(queries)] for part in found]

        return map_chunks(some, queries, size, traced=False)

    @cached_property
    def _tiles(self) -> tuple[Any, Array]:
        total, dim = self.points.shape
        length = calls.bucket(total, 2**19)
        order = repeat_last(spatial_order(self.points.T, _SIZE), length)
        columns = self.points.T.take(order, axis=1)
        live = (np.arange(length) < total).reshape(-1, _SIZE)
        boxes = np.where(live[:, 0], np.stack(Boxes.around(columns, _SIZE)), np.inf)
        return calls.to_device((columns.reshape(dim, -1, _SIZE).swapaxes(0, 1), live, boxes)), order

    def _by_tiles(self, queries: Array, count: int) -> Any:
        """Queries go in tiles at first. Those left open go alone, and through ever more tiles."""
        (tiles, order), (total, dim) = self._tiles, self.points.shape
        distances, rows = np.empty((len(queries), count)), np.empty((len(queries), count), int)
        searched = 2 ** (dim + 2 + (count // 32).bit_length())
        pending, together = np.arange(len(queries)), _SIZE if len(queries) >= 2**13 else 1
        while len(pending) and 4 * searched * _SIZE < total:
            pairs = together * searched * _SIZE + len(order) // _SIZE
            size = together * 2 ** max(0, (calls.platform().totals * 4 // pairs).bit_length() - 1)

            def some(queries: Array, size: int = size, options: Any = (together, searched)) -> Any:
                jobs = repeat_last(queries, size).reshape(-1, options[0], dim)
                with calls.host_scope():
                    found = _in_tiles(jobs, tiles, count, options[1], self._power)
                return [on_host(part).reshape(size, count)[: len(queries)] for part in found]

            distances[pending], places = map_chunks(some, queries[pending], size, traced=False)
            rows[pending] = order[places]
            pending = pending[np.isnan(distances[pending, -1])]
            searched, together = searched * (4 if together == 1 else 1), 1
        if len(pending):
            distances[pending], rows[pending] = self._by_pairs(queries[pending], count, False)
        return distances, rows
