"""Kernel sums over fitted data, for known and traced values alike."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdens.boundary import calls, streams
from jaxdens.boundary.arrays import fresh
from jaxdens.boundary.grids import Grid
from jaxdens.boundary.lattices import Lattice
from jaxdens.boundary.tiles import Tiles
from jaxdens.engine import plans
from jaxdens.engine.arrays import Array, constant, is_traced
from jaxdens.engine.methods import Method, Queries, methods
from jaxdens.engine.planner import Planner
from jaxdens.engine.profiles import Profile
from jaxdens.engine.sources import Frame, Sources, prepare
from jaxdens.engine.sums import divided, sum_at, traced_sums
from jaxdens.engine.tiling import Used

_MOST_GRIDS = 64


class KernelSum:
    """``log sum_i w_i K(x - x_i)`` to within ``rtol``, by the cheapest means for each call.

    The weights sum to one. ``factors`` are as for `prepare`. What a call builds stays on the
    device for later ones.
    """

    def __init__(
        self,
        points: Array,
        weights: Array,
        root: Array,
        profile: Profile,
        dtype: np.dtype[Any],
        rtol: float,
        factors: Array = None,
    ) -> None:
        self._arrays, self._factors = (points, weights, root), factors
        self._hidden = is_traced(points, weights, root, factors)
        self._lattice: Lattice | None = None
        self._profile, self._dtype, self._rtol = profile, dtype, rtol
        self._unpadded: dict[Any, tuple[Sources, Frame]] = {}
        self._grids: list[Grid] = []

    def __call__(
        self,
        points: Array,
        skip: Array = None,
        least: float = -math.inf,
        report: list[tuple[int, str]] | None = None,
    ) -> Array:
        """The sums at ``(m, d)`` points.

        ``skip`` names, for each point, the source that lies there and is to be left out. Sums below
        ``least`` may be given as any value below it. ``report`` receives how many points each
        method answered.
        """
        report = [] if report is None else report
        if self._hidden or is_traced(points):
            report.append((len(points), "the exact sum"))
            return self._traced(points, skip, least)
        pairs, dim = len(points) * len(self._arrays[0]), points.shape[1]
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            if not (
                self._grids or self._lattice or plans.worth_planning(calls.platform(), pairs, dim)
            ):
                return self._exact(points, skip, report)
            return self._planned(points, skip, least, report)

    def _planned(
        self, points: Array, skip: Array, least: float, report: list[tuple[int, str]]
    ) -> Array:
        """Grids answer what they can, and tiles or the plain sum take the rest."""
        values, rows = np.empty(len(points)), np.arange(len(points))

        def take(answers: Array, chosen: Array) -> None:
            nonlocal points, skip, rows
            values[rows if len(rows) < len(values) else slice(None)] = answers
            left = np.flatnonzero(~chosen)
            points, rows, skip = points[left], rows[left], None if skip is None else skip[left]

        if not np.isfinite(points).all():  # These are infinitely far from all data, or NaN.
            take(-abs(points).sum(axis=1), ~np.isfinite(points).all(axis=1))
        if self._factors is not None and len(rows):
            self._lattice = Lattice.serving(self._planner, points, self._lattice, KernelSum)
            if self._lattice:
                answers = self._lattice(points, skip)
                report.append((np.isfinite(answers).sum(), str(self._lattice)))
                take(answers, ~np.isnan(answers))
        used: list[Grid] = []
        earlier, ready = self._grids, "_tiles" in vars(self)
        kept = iter(earlier)
        while len(rows) and len(used) < 2 * _MOST_GRIDS:
            grid = next(kept, None) or self._new_grid(points, used, ready)
            if grid is None:
                break
            used.append(grid)
            answers, before = grid(points, skip), len(rows)
            take(answers, ~np.isnan(answers))
            report.append((before - len(rows), str(grid)))
        built = any(grid not in earlier for grid in used)
        if len(rows) and self._planner.prefers_tiles(points, ready):
            report.append((len(rows), "nearby tiles only"))
            values[rows] = self._tiles(points, skip, least)
        elif built and 0 < len(rows) <= calls.platform().streamed:
            report.append((len(rows), "the exact sum"))
            values[rows] = self._streamed(points, skip, plans.HOST_CHUNK)
        elif len(rows):
            values[rows] = self._exact(points, skip, report)
        return values

    def _new_grid(self, points: Array, used: list[Grid], ready: bool) -> Grid | None:
        design = self._planner.next_grid(points, [grid.design for grid in used], ready)
        if design is None:
            return None
        grids = [*self._grids, Grid(self._planner, design)][-_MOST_GRIDS:]
        while sum(math.prod(grid.design.shape) for grid in grids) > 2 * plans.GRID_NODES:
            del grids[0]
        self._grids = grids
        return grids[-1]

    def _exact(self, points: Array, skip: Array, report: list[tuple[int, str]]) -> Array:
        if self._too_large:
            report.append((len(points), "the exact sum"))
            return self._streamed(points, skip, streams.chunk_rows(self._arrays[0]) // 4)

        def add_up(queries: Queries, sources: Sources) -> Array:
            return calls.run(self._methods, queries, sources, len(self._arrays[0]))

        report.append((len(points), "the exact sum"))
        return sum_at(points, skip, *self._padded, add_up)

    def _streamed(self, points: Array, skip: Array, most: int) -> Array:
        """The exact sums by chunks of sources: for a few points, cheaper than keeping them all."""
        sources, weights, root = self._arrays
        size = -(-len(sources) // -(-len(sources) // most))
        total = np.full(len(points), -np.inf)
        for start in calls.with_progress(range(0, len(sources), size)):
            chunk = sources[start : start + size], weights[start : start + size], root
            if chunk[1].any():
                factors = None if self._factors is None else self._factors[start : start + size]
                part = KernelSum(*chunk, self._profile, self._dtype, 0, factors)
                own = None if skip is None else skip - start
                total = np.logaddexp(total, part._exact(points, own, []))
        return total

    def _traced(self, points: Array, skip: Array, least: Array) -> Array:
        dtype = jax.dtypes.canonicalize_dtype(self._dtype)
        if self._hidden:
            sources, frame = self._prepare(dtype)
        else:
            if dtype not in self._unpadded:
                sources, frame = self._prepare(dtype)
                self._unpadded[dtype] = calls.to_device(sources), frame
            sources, frame = self._unpadded[dtype]
        if is_traced(least) or least > -math.inf:
            sources = sources._replace(least=constant(jnp.asarray(least - frame.log_weight, dtype)))
        return sum_at(points, skip, sources, fresh(frame), partial(traced_sums, self._profile))

    def _prepare(self, dtype: Any) -> tuple[Sources, Frame]:
        with np.errstate(over="ignore", invalid="ignore"):  # Far outliers are clipped.
            return prepare(*self._arrays, self._profile, dtype, self._factors)

    @cached_property
    def _too_large(self) -> bool:
        """Whether the sources stay where they are, and pass through the devices in chunks."""
        points = self._arrays[0]
        room = calls.platform().resident * calls.device_count()
        return streams.is_streamed(points) or points.nbytes > room

    @cached_property
    def _padded(self) -> tuple[Sources, Frame]:
        sources, frame = self._prepare(self._dtype)
        rows = calls.pad(sources.rows, calls.bucket(*sources.rows.points.shape))
        sources = sources._replace(rows=rows)
        # Sending a few kilobytes with every call is quicker than placing them once.
        return calls.to_device(sources) if rows.points.size > 2048 else sources, frame

    @cached_property
    def _methods(self) -> list["_Divided"]:
        return list(map(_Divided, methods(self._profile, calls.platform(), self._padded[0])))

    @cached_property
    def _planner(self) -> Planner:
        return Planner(
            *self._arrays,
            self._profile,
            self._rtol,
            calls.platform(),
            self._factors,
            self._too_large,
        )

    @cached_property
    def _tiles(self) -> Tiles:
        return Tiles(self._planner, *self._prepare(self._dtype))


@dataclass(frozen=True)
class _Divided:
    method: Method

    def __call__(self, queries: Queries, sources: Sources, used: Used) -> Array:
        return divided(self.method, queries, sources, used)
