"""Gaussian sums whose sources have widths of their own, read from a lattice.

A Gaussian is a narrower one blurred by another. So narrower kernels are summed at the nodes of a
lattice, and those sums become the weights of a blur whose width is common to all, for which there
are grids. Poisson's formula bounds the lattice's relative error, however far out in a tail.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxdens.engine import plans
from jaxdens.engine.arrays import Array
from jaxdens.engine.planner import Planner

_BLUR = 0.5**0.5  # In bandwidths.
_MARGIN = 10.0  # In widths of the blur.


class Lattice:
    """A planner's sum within a box of whitened coordinates. ``make`` is `KernelSum`."""

    def __init__(self, planner: Planner, box: Array, make: Callable[..., Any]) -> None:
        self._planner, self._box = planner, box
        step, self._shape = _step(planner), _shape(planner, box)
        places = np.indices(self._shape).reshape(planner.dim, -1).T * step
        places += box[0] - _MARGIN * _BLUR
        options = np.float64(_BLUR), planner.profile, np.dtype(np.float64), planner.rtol / 8
        factors = (2 * planner.factors**2 - 1) ** 0.5
        shares = planner.weights * planner.factors**planner.dim
        narrower = make(planner.whiten(planner.points).T, shares, *options, factors)
        masses = np.exp(narrower(places, least=-100)) * (2 * step**2 / np.pi) ** (planner.dim / 2)
        self._total = masses.sum()
        self._blur = make(places, masses / self._total, *options) if self._total else None

    @classmethod
    def serving(
        cls, planner: Planner, queries: Array, old: "Lattice | None", make: Callable[..., Any]
    ) -> "Lattice | None":
        """A new lattice if that would much reduce the points at which to sum, or else ``old``."""
        if not (planner.smooth and planner.dim <= 3):
            return None
        columns = planner.whiten(queries[:: len(queries) // 2**14 + 1])
        boxes = [np.quantile(columns, [t, 1 - t], axis=1) for t in (0, 3e-4, 2e-3, 0.01, 0.04)]
        boxes = [box + [[-1], [1]] * (1 + (box[1] - box[0]) / 16) for box in boxes]

        def left(box: Array) -> float:
            return len(queries) * (1 - _holds(box, columns).mean())

        nodes = [math.prod(map(float, _shape(planner, box))) for box in boxes]
        costs = [
            n + left(box) if n < plans.GRID_NODES else np.inf
            for n, box in zip(nodes, boxes, strict=True)
        ]
        now = left(old._box) if old else len(queries)
        worth = 3 * min(costs) < now and plans.worth_planning(
            planner.platform, int(now) * planner.count // 16, planner.dim
        )
        return cls(planner, boxes[np.argmin(costs)], make) if worth else old

    def __call__(self, points: Array, skip: Array) -> Array:
        """Log sums, with NaN where the error might be too large."""
        planner, sums = self._planner, np.full(len(points), np.nan)
        columns = planner.whiten(points)
        inside = _holds(self._box, columns)
        # What lies beyond the margin adds at most 3 exp(-margin^2 / 2).
        least = math.log(24 / planner.rtol) - _MARGIN**2 / 2
        if self._blur and inside.any():
            shift = math.log(self._total)
            logs = self._blur(columns.T[inside], least=least - shift) + shift
            sums[inside] = np.where(logs > least, np.exp(logs), np.nan)
        return np.log(planner.without(sums, points, skip))

    def __str__(self) -> str:
        return f"a lattice of {' x '.join(map(str, self._shape))} nodes"


def _step(planner: Planner) -> float:
    """The product of the two Gaussians is at least half a bandwidth wide."""
    return math.pi / math.sqrt(2 * math.log(16 * planner.dim / planner.rtol))


def _shape(planner: Planner, box: Array) -> tuple[int, ...]:
    lengths = box[1] - box[0] + 2 * _MARGIN * _BLUR
    return tuple(int(length / _step(planner)) + 2 for length in lengths)


def _holds(box: Array, columns: Array) -> Array:
    return ((columns >= box[0, :, None]) & (columns <= box[1, :, None])).all(axis=0)
