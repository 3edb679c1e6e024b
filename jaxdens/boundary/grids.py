"""A Gaussian sum kept on a grid, built and read a chunk at a time."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from jaxdens.boundary import calls
from jaxdens.engine import grids, plans, splines
from jaxdens.engine.arrays import Array, matmul
from jaxdens.engine.methods import Queries
from jaxdens.engine.planner import Design, Planner
from jaxdens.engine.tiling import Used

_jit = partial(jax.jit, compiler_options=plans.COMPILER_OPTIONS)
_spread = _jit(grids.spread, static_argnames=("order", "platform"), donate_argnums=0)
_certified_sums = _jit(grids.certified_sums, static_argnames="order")


class _Weighted(NamedTuple):
    points: Array
    weights: Array


@dataclass(frozen=True)
class _Read:
    order: int
    platform: plans.Platform

    def __call__(self, queries: Queries, grid: tuple[Array, grids.Lattice], used: Used) -> Array:
        return grids.gather(
            grid[0], queries.points, grid[1], self.order, self.platform, used.queries
        )


class Grid:
    """The sum over a planner's sources, wherever a design's grid can vouch for it."""

    def __init__(self, planner: Planner, design: Design) -> None:
        self.design, self._planner = design, planner
        self._platform = platform = planner.platform
        # Such a grid is far larger than a CPU's cache.
        self._ordered = planner.dim == 3 and platform.host and not planner.streamed
        order, width = design.order, design.width
        corner = planner.centre + design.low @ np.linalg.inv(planner.turn)
        self._lattice = grids.Lattice(corner, planner.turn * width)

        sources = _Weighted(planner.points, planner.weights)
        if self._ordered:
            rows = self._by_cell(planner.points)
            sources = _Weighted(*(array.take(rows, axis=0) for array in sources))
        size, state = platform.chunk, (np.zeros(design.shape), np.zeros(()))
        with calls.host_scope():
            for start in calls.with_progress(range(0, planner.count, size)):
                chunk = [a.astype(np.float64, copy=False) for a in calls.pad(sources, size, start)]
                rows = min(size, planner.count - start)
                jax.block_until_ready(state)  # Stay one chunk ahead, and no further.
                state = _spread(state, *chunk, self._lattice, width, order, platform, rows)
            taps = (f(design.reach, width, order) for f in (splines.taps, splines.aliasing))
            self._sums = _certified_sums(state, *taps, width, design.tolerance, order=order)

    def __call__(self, points: Array, skip: Array) -> Array:
        """Log sums, with NaN where the error might be too large."""
        order = self._by_cell(points) if self._ordered else slice(None)
        queries, sums = Queries(points[order].astype(np.float64, copy=False)), np.empty(len(points))
        grid, size = (self._sums, self._lattice), plans.gather_rows(self._platform, len(points))
        read = _Read(self.design.order, self._platform)
        sums[order] = calls.run_in_chunks(read, queries, grid, size)
        sums = self._planner.without(sums, points, skip)
        return np.log(sums, out=sums)

    def _by_cell(self, points: Array) -> Array:
        """An order in which neighbours share nodes."""
        corner, axes = self._lattice
        cells = matmul(points - corner, axes * (32 / np.array(self.design.shape)))
        cells = cells.clip(0, 31).astype(np.uint16)
        return (cells[:, 0] << 10 | cells[:, 1] << 5 | cells[:, 2]).argsort(kind="stable")

    def __str__(self) -> str:
        _, _, shape, order, width, *_ = self.design
        return f"a grid of {' x '.join(map(str, shape))} nodes, {width:.1f} to h, order {order}"
