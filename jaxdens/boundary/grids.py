"""A Gaussian sum kept on a grid, built and read a chunk at a time."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from jaxdens.boundary import calls
from jaxdens.engine import grids, plans, splines
from jaxdens.engine.arrays import Array
from jaxdens.engine.methods import Queries
from jaxdens.engine.planner import Design, Planner
from jaxdens.engine.tiling import Used

_jit = partial(jax.jit, static_argnames="order", compiler_options=plans.COMPILER_OPTIONS)
_spread = _jit(grids.spread, donate_argnums=0)
_certified_sums = _jit(grids.certified_sums)


class _Weighted(NamedTuple):
    points: Array
    weights: Array


class _Read(NamedTuple):
    order: int

    def __call__(self, queries: Queries, grid: tuple[Array, grids.Lattice], used: Used) -> Array:
        return grids.gather(grid[0], queries.points, grid[1], self.order, used.queries)


class Grid:
    """The sum over a planner's sources, wherever a design's grid can vouch for it."""

    def __init__(self, planner: Planner, design: Design) -> None:
        self.design, self._weights = design, planner.weights
        order, width = design.order, design.width
        corner = planner.centre + design.low @ np.linalg.inv(planner.turn)
        self._lattice = grids.Lattice(corner, planner.turn * width)

        sources = _Weighted(planner.points, planner.weights)
        size = min(calls.bucket(planner.count, planner.dim), plans.GRID_CHUNK)
        state = np.zeros(design.shape), np.zeros(())
        with calls.host_scope():
            for start in calls.with_progress(range(0, planner.count, size)):
                chunk = (a.astype(np.float64, copy=False) for a in calls.pad(sources, size, start))
                rows = min(size, planner.count - start)
                # Waiting for the last chunk, with this one ready, bounds the queue and lets Ctrl-C in.
                state = _spread(
                    jax.block_until_ready(state),
                    *chunk,
                    self._lattice,
                    width,
                    order=order,
                    used=rows,
                )
            taps = (f(design.reach, width, order) for f in (splines.taps, splines.aliasing))
            self._sums = _certified_sums(state, *taps, width, design.tolerance, order=order)

    def __call__(self, points: Array, skip: Array) -> Array:
        """Log sums, with NaN where the error might be too large."""
        queries = Queries(points.astype(np.float64, copy=False))
        grid = self._sums, self._lattice
        sums = calls.run_in_chunks(_Read(self.design.order), queries, grid, plans.GRID_CHUNK)
        if skip is not None:
            own = self._weights[skip]
            sums = np.where(sums >= 2 * own, sums - own, np.nan)
        return np.log(sums, out=sums)

    def __str__(self) -> str:
        nodes = " x ".join(map(str, self.design.shape))
        return f"a grid of {nodes} nodes, {self.design.width:.1f} a bandwidth, order {self.design.order}"
