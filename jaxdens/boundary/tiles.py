"""Kernel sums that put points in spatial order and leave out the tiles that cannot matter."""

import math
from functools import partial

import jax
import numpy as np

from jaxdens.boundary import calls
from jaxdens.boundary.arrays import on_host
from jaxdens.engine import plans, sharding
from jaxdens.engine.arrays import Array, log_total_runs, pad_rows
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
    def job(sources: Sources, queries: Queries, tiles: Array) -> Array:
        rows = jax.tree.map(lambda leaf: jax.lax.collapse(leaf[tiles], 0, 2), sources.rows)
        return method(queries, sources._replace(rows=rows), Used())

    def jobs(parts: tuple[Queries, Array], sources: Sources, _: None) -> Array:
        return jax.vmap(partial(job, sources))(*parts)

    return sharding.by_rows(jobs, (queries, tiles), sources)


class Tiles:
    """A planner's sources in tiles, with a box and a total weight for each.

    ``sources`` and ``frame`` are those sources as `prepare` arranges them.
    """

    def __init__(self, planner: Planner, sources: Sources, frame: Frame) -> None:
        self._planner, self._frame = planner, frame
        columns = self._columns(sources.rows.points)
        order = spatial_order(columns, _SIZE)
        self._boxes = Boxes.around(columns.take(order, axis=1), _SIZE)
        starts = np.arange(0, len(order), _SIZE)
        logs = np.where(sources.rows.presence > 0, sources.rows.log_weights, -np.inf)
        self._log_weights = log_total_runs(logs[order].astype(np.float64), starts)
        factors = np.ones(len(order)) if planner.factors is None else planner.factors[order]
        self._narrowest, self._widest = (
            end.reduceat(factors, starts) for end in (np.minimum, np.maximum)
        )

        def tiled(leaf: Array) -> Array:
            # At least one tile of zeros follows the last, to fill out short jobs.
            length = calls.bucket(len(order) + 2 * _SIZE, planner.dim)
            return pad_rows(leaf.take(order, axis=0), length).reshape(-1, _SIZE, *leaf.shape[1:])

        rows = sources.rows._replace(numbers=np.arange(len(order), dtype=np.int32))
        self._geometry = sources._replace(rows=jax.tree.map(lambda leaf: leaf[:1].copy(), rows))
        self._sources = calls.to_device(sources._replace(rows=jax.tree.map(tiled, rows)))

    def __call__(self, points: Array, skip: Array, least: float) -> Array:
        """Log sums at finite points. Those below ``least`` are only known to be so."""
        dtype, profile = self._geometry.metric.dtype, self._planner.profile
        queries = Queries(self._frame.place(points, dtype), skip)
        platform = plans.job_platform(self._planner.platform)
        least -= self._frame.log_weight
        whitened = self._geometry.centre is not None
        far = loses_digits(queries, self._geometry) if whitened else np.zeros(len(points), bool)
        values, pending = np.full(len(points), -np.inf), np.ones(len(points), bool)

        # The first pass supposes that a query has at least one light source within four bandwidths.
        supposed = math.log(self._planner.light) - self._frame.log_weight - 8
        ways = [(~far, whitened, False), (~far, whitened, True), (far, False, True)]
        for chosen, whitened, shifted in ways:
            method = Method(profile, platform, whitened, shifted, checked=False)
            rows = np.flatnonzero(pending & chosen)
            rows = rows[spatial_order(self._columns(queries.points[rows]), _SIZE)]
            for start in calls.with_progress(range(0, len(rows), _GROUP)):
                group = rows[start : start + _GROUP]
                floors = np.maximum(np.where(shifted, values[group], supposed), least)
                values[group], floors = self._sum_group(method, calls.take(queries, group), floors)
                pending[group] = np.maximum(values[group], least) < floors
        return values + self._frame.log_weight

    def _columns(self, placed: Array) -> Array:
        return self._planner.whiten(placed * self._frame.units.astype(np.float64))

    def _sum_group(self, method: Method, queries: Queries, floors: Array) -> tuple[Array, Array]:
        """Log sums, which never exceed the truth, and the floors from which they meet ``rtol``."""
        count, columns = len(floors), self._columns(queries.points)
        boxes = Boxes.around(columns, _SIZE)
        known = np.pad(floors, (0, -count % _SIZE), mode="edge").reshape(-1, _SIZE)
        everything = np.arange(len(self._log_weights))
        tiles = everything[self._needed(boxes.hull(), everything, known.min(keepdims=True)[0])[0]]
        floors = self._floors(boxes, tiles, known.min(axis=1), method.shifted)
        keep = self._needed(boxes, tiles, floors)
        floors = np.maximum(known, floors[:, None])
        # A box around scattered queries reaches many tiles that none of them needs.
        scattered = (boxes.high - boxes.low).max(axis=0) > 8
        for k in np.flatnonzero(scattered & (keep.sum(axis=1) > 4 * _JOB)):
            each, near = Boxes.around(columns[:, k * _SIZE : (k + 1) * _SIZE], 1), tiles[keep[k]]
            own = floors[k, : each.low.shape[1]]
            if method.shifted:
                own[:] = self._floors(each, near, own, sure=True)
            keep[k, keep[k]] = self._needed(each, near, own).any(axis=0)

        owners, jobs = _list_jobs(tiles, keep, len(everything))
        values = np.full(floors.shape, -np.inf)
        floors = values.copy() if self._planner.profile.compact else floors
        if len(jobs):
            parts = self._run(method, calls.pad(queries, values.size), owners, jobs)
            present, starts = np.unique(owners, return_index=True)
            underflows = np.isnan(parts)
            values[present] = log_total_runs(np.where(underflows, -np.inf, parts), starts)
            # A job that underflowed adds nothing to a sum far above its range.
            info = np.finfo(queries.points.dtype)
            safe = math.log(self._planner.count * float(info.tiny) / float(info.eps) ** 2)
            doubt = np.logical_or.reduceat(underflows, starts)
            floors[present] = np.maximum(floors[present], np.where(doubt, safe, -np.inf))
        return values.ravel()[:count], floors.ravel()[:count]

    def _floors(self, boxes: Boxes, tiles: Array, known: Array, sure: bool) -> Array:
        """For each box, a log sum that its queries probably reach; if ``sure``, that they do."""
        profile = self._planner.profile
        if profile.compact or len(tiles) < 2:
            return known
        near, log_weights = self._boxes.take(tiles), self._log_weights[tiles]
        if not sure:
            most = log_weights + log_bound(profile, boxes.gaps(near), self._widest[tiles])
            return np.maximum(known, most.max(axis=1) - math.log(_SIZE) - 6)
        # The best tile may owe its weight to the one source that a query leaves out.
        least = log_weights + log_bound(profile, boxes.spans(near), self._narrowest[tiles], True)
        return np.maximum(known, np.partition(least, -2)[:, -2])

    def _needed(self, boxes: Boxes, tiles: Array, floors: Array) -> Array:
        """Which tiles each box needs. The others add at most ``rtol / 2`` of its floor in all."""
        profile, rtol = self._planner.profile, self._planner.rtol
        gaps = boxes.gaps(self._boxes.take(tiles))
        most = self._log_weights[tiles] + log_bound(profile, gaps, self._widest[tiles])
        if profile.compact:
            return most > -np.inf
        # The last term covers the rounding of distances so great that it exceeds the tolerance.
        limits = floors + math.log(rtol / 2 / len(self._log_weights)) - 1e-6 * abs(floors)
        return (most >= limits[:, None]) & (most > -np.inf)

    def _run(self, method: Method, queries: Queries, owners: Array, jobs: Array) -> Array:
        """``(jobs, _SIZE)`` log sums."""
        batch = self._planner.platform.jobs
        tiled = jax.tree.map(lambda leaf: leaf.reshape(-1, _SIZE, *leaf.shape[1:]), queries)
        results = []
        with calls.host_scope():
            for start in range(0, len(jobs), batch):
                chosen = np.minimum(np.arange(start, start + batch), len(jobs) - 1)
                some = calls.take(tiled, owners[chosen])
                results.append(_run_jobs(method, some, self._sources, jobs[chosen]))
                jax.block_until_ready(results[-2:-1])  # Stay one call ahead, and no further.
        return np.concatenate(list(map(on_host, results)), dtype=np.float64)[: len(jobs)]


def _list_jobs(tiles: Array, keep: Array, blank: int) -> tuple[Array, Array]:
    """Each job's row of ``keep``, and its ``_JOB`` tiles, filled out with ``blank``."""
    spare = np.arange(_JOB) < -keep.sum(axis=1, keepdims=True) % _JOB
    owners, picks = np.nonzero(np.hstack([keep, spare]))
    return owners[::_JOB], np.r_[tiles, [blank] * _JOB][picks].reshape(-1, _JOB)
