"""Kernel sums that put points in spatial order and leave out the tiles that cannot matter."""

import math
from functools import partial

import jax
import numpy as np

from jaxdens.boundary import calls
from jaxdens.engine import plans
from jaxdens.engine.arrays import Array, pad_rows
from jaxdens.engine.boxes import Boxes, log_bound, spatial_order
from jaxdens.engine.methods import Method, Queries, loses_digits
from jaxdens.engine.planner import Planner
from jaxdens.engine.sources import Frame, Sources
from jaxdens.engine.tiling import Used

_SIZE = plans.SPATIAL_TILE
_JOB = 4  # Source tiles that one job sums for one tile of queries.
_GROUP = 64 * _SIZE  # Queries whose jobs are listed together.


@partial(jax.jit, static_argnums=0, compiler_options=plans.COMPILER_OPTIONS)
def _run_jobs(method: Method, queries: Queries, sources: Sources, tiles: Array) -> Array:
    def job(queries: Queries, tiles: Array) -> Array:
        rows = jax.tree.map(lambda leaf: jax.lax.collapse(leaf[tiles], 0, 2), sources.rows)
        return method(queries, sources._replace(rows=rows), Used())

    return jax.vmap(job)(queries, tiles)


class Tiles:
    """A planner's sources in tiles, with a box and a total weight for each.

    ``sources`` and ``frame`` are those sources as `prepare` arranges them.
    """

    def __init__(self, planner: Planner, sources: Sources, frame: Frame) -> None:
        self._planner, self._frame = planner, frame
        columns = self._columns(sources.rows.points)
        order = spatial_order(columns, _SIZE)
        self._boxes = Boxes.around(columns.take(order, axis=1), _SIZE)
        weights = np.add.reduceat(planner.weights[order], np.arange(0, len(order), _SIZE))
        self._log_weights = np.log(weights) - frame.log_weight

        def tiled(leaf: Array) -> Array:
            # At least one tile of zeros follows the last, to fill out short jobs.
            length = calls.bucket(len(order) + 2 * _SIZE, planner.dim)
            return pad_rows(leaf.take(order, axis=0), length).reshape(-1, _SIZE, *leaf.shape[1:])

        rows = sources.rows._replace(numbers=np.arange(len(order), dtype=np.int32))
        self._geometry = sources._replace(rows=rows._make([None] * len(rows)))
        self._sources = calls.to_device(sources._replace(rows=jax.tree.map(tiled, rows)))

    def __call__(self, points: Array, skip: Array, least: float) -> Array:
        """Log sums at finite points. Those below ``least`` are only known to be so."""
        dtype, profile = self._geometry.metric.dtype, self._planner.profile
        queries = Queries(self._frame.place(points, dtype), skip)
        least -= self._frame.log_weight
        whitened = self._geometry.centre is not None
        far = loses_digits(queries, self._geometry) if whitened else np.zeros(len(points), bool)
        values, pending = np.full(len(points), -np.inf), np.ones(len(points), bool)

        # First suppose that a query has at least one light source within four bandwidths.
        light = math.log(self._planner.light) - self._frame.log_weight
        for chosen, way in [
            (~far, (whitened, False)),
            (~far, (whitened, True)),
            (far, (False, True)),
        ]:
            rows = np.flatnonzero(pending & chosen)
            floors = np.maximum(values[rows] if way[1] else np.full(len(rows), light - 8), least)
            order = spatial_order(self._columns(queries.points[rows]), _SIZE) if len(rows) else rows
            rows, floors = rows[order], floors[order]
            method = Method(
                profile, plans.job_platform(self._planner.platform), *way, checked=False
            )
            for start in calls.with_progress(range(0, len(rows), _GROUP)):
                group, part = rows[start : start + _GROUP], slice(start, start + _GROUP)
                some = jax.tree.map(lambda leaf: leaf[group], queries)  # noqa: B023
                values[group], floor = self._sum_group(method, some, floors[part])
                pending[group] = np.maximum(values[group], least) < floor
        return values + self._frame.log_weight

    def _columns(self, placed: Array) -> Array:
        return self._planner.whiten(placed * self._frame.units.astype(np.float64))

    def _sum_group(self, method: Method, queries: Queries, floors: Array) -> tuple[Array, Array]:
        """Log sums, which never exceed the truth, and the floors from which they meet ``rtol``."""
        count = len(floors)
        boxes = Boxes.around(self._columns(queries.points), _SIZE)
        floors = np.minimum.reduceat(floors, np.arange(0, count, _SIZE))
        tiles, keep, floors = self._select(boxes, floors, method.shifted)
        owners, jobs = _list_jobs(tiles, keep, len(self._log_weights))
        values = np.full((len(floors), _SIZE), -np.inf)
        floors = np.repeat(floors[:, None], _SIZE, axis=1)
        if len(jobs):
            parts = self._run(method, calls.pad(queries, values.size), owners, jobs)
            present, starts = np.unique(owners, return_index=True)
            underflows = np.isnan(parts)
            values[present] = _logsumexp_runs(np.where(underflows, -np.inf, parts), starts)
            # A job that underflowed adds nothing to a sum far above its range.
            info = np.finfo(queries.points.dtype)
            safe = math.log(self._planner.count * float(info.tiny) / float(info.eps) ** 2)
            doubt = np.logical_or.reduceat(underflows, starts)
            floors[present] = np.maximum(floors[present], np.where(doubt, safe, -np.inf))
        return values.ravel()[:count], floors.ravel()[:count]

    def _select(self, boxes: Boxes, floors: Array, sure: bool) -> tuple[Array, Array, Array]:
        """Source tiles, a mask of those that each box needs, and the floors that this supposes.

        All that is left out of a sum comes to at most ``rtol / 2`` of its floor. If ``sure``, the
        floors are true lower bounds, and stay so.
        """
        profile, log_weights = self._planner.profile, self._log_weights
        allowed = (
            -np.inf if profile.compact else math.log(self._planner.rtol / 2 / len(log_weights))
        )
        most = log_weights + log_bound(profile, boxes.hull().gaps(self._boxes))[0]
        tiles = np.flatnonzero(most > floors.min() + allowed)
        near, log_weights = self._boxes.take(tiles), log_weights[tiles]
        most = log_weights + log_bound(profile, boxes.gaps(near))
        if profile.compact:
            floors = np.full_like(floors, -np.inf)
        elif not sure:
            floors = np.maximum(floors, most.max(axis=1, initial=-np.inf) - math.log(_SIZE) - 4)
        elif len(tiles) > 1:
            # The best tile may owe its weight to the one source that a query leaves out.
            lowest = log_weights + log_bound(profile, boxes.spans(near))
            floors = np.maximum(floors, np.partition(lowest, -2)[:, -2])
        # The second test keeps a tile when distances are too great for `allowed` to register.
        limits = (floors + allowed - 1e-6 * abs(floors))[:, None]
        return tiles, (most >= limits) & (most > -np.inf), floors

    def _run(self, method: Method, queries: Queries, owners: Array, jobs: Array) -> Array:
        """``(jobs, _SIZE)`` log sums."""
        batch = plans.jobs_per_call(self._planner.platform)
        tiled = jax.tree.map(lambda leaf: leaf.reshape(-1, _SIZE, *leaf.shape[1:]), queries)
        results = []
        with calls.host_scope():
            for start in range(0, len(jobs), batch):
                chosen = np.minimum(np.arange(start, start + batch), len(jobs) - 1)
                some = jax.tree.map(lambda leaf: leaf[owners[chosen]], tiled)  # noqa: B023
                results.append(_run_jobs(method, some, self._sources, jobs[chosen]))
                jax.block_until_ready(results[-2:-1])  # Stay one call ahead, and no further.
        return np.concatenate(results, dtype=np.float64)[: len(jobs)]


def _list_jobs(tiles: Array, keep: Array, blank: int) -> tuple[Array, Array]:
    """Each job's row of ``keep``, and its ``_JOB`` tiles, filled out with ``blank``."""
    spare = np.arange(_JOB) < -keep.sum(axis=1, keepdims=True) % _JOB
    owners, picks = np.nonzero(np.hstack([keep, spare]))
    return owners[::_JOB], np.r_[tiles, [blank] * _JOB][picks].reshape(-1, _JOB)


def _logsumexp_runs(parts: Array, starts: Array) -> Array:
    peaks = np.maximum.reduceat(parts, starts)
    peaks = np.where(peaks > -np.inf, peaks, 0)
    scaled = np.exp(parts - peaks.repeat(np.diff(starts, append=len(parts)), axis=0))
    return peaks + np.log(np.add.reduceat(scaled, starts))
