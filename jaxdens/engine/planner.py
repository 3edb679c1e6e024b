"""Which way of summing is cheapest, judged from the sizes and a few sampled points.

Costs are rough nanoseconds. A wrong guess costs time and never accuracy: grids and tiles each check
their own error.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxdens.engine import plans, splines
from jaxdens.engine.arrays import Array, matmul, middle
from jaxdens.engine.profiles import Profile
from jaxdens.engine.roots import whitening

# For each dimension, the distances in bandwidths out to which successive grids meet the tolerance.
_DISTANCES = {1: (20.0, 36.0), 2: (5.0, 12.0, 36.0), 3: (2.5, 6.0)}


class Design(NamedTuple):
    """A grid to build. Positions are in bandwidths from the planner's centre."""

    serves: tuple[Array, Array]  # The corners of the box of queries that it is meant for.
    low: Array
    shape: tuple[int, ...]
    order: int
    width: float  # Nodes to a bandwidth.
    reach: int  # Nodes from the middle of the convolution to its end.
    distance: float
    tolerance: float
    cost: float

    def holds(self, columns: Array) -> Array:
        return (columns.T.clip(*self.serves) == columns.T).all(axis=1)


class _Survey(NamedTuple):
    """A random few of the queries."""

    columns: Array
    gaps: Array  # About how far each is from its nearest source.
    costs: Array  # For tiles to answer the queries that each one stands for.


class Planner:
    """Costs for one set of sources."""

    def __init__(
        self,
        points: Array,
        weights: Array,
        root: Array,
        profile: Profile,
        rtol: float,
        platform: plans.Platform,
        factors: Array = None,
        streamed: bool = False,
    ) -> None:
        self.points, self.profile, self.factors = points, profile, factors
        self.weights = weights if factors is None else weights * factors ** -float(points.shape[1])
        self.rtol, self.platform = rtol, platform
        self.streamed = streamed  # The sources cannot be put in order.
        self.count, self.dim = points.shape
        self.turn = whitening(root.astype(np.float64), self.dim)
        self.centre = middle(points).astype(np.float64)
        self.smooth = (
            profile.gaussian and rtol >= 1e-12 and platform.wide
        )  # So that grids may serve.
        self._effort = ((4 if profile.compact else 12) + self.dim) / 14

    def whiten(self, points: Array) -> Array:
        """``(d, m)`` columns in bandwidths from the centre, short of overflow."""
        offsets = np.subtract(points.T, self.centre[:, None], order="C")
        columns = matmul(self.turn.T, offsets)
        return np.fmin(np.fmax(columns, -1e150, out=columns), 1e150, out=columns)

    @cached_property
    def light(self) -> float:
        """A weight that few sources fall below."""
        few = np.sort(_some(self.weights, 1024))
        few = few[few > 0]
        return float(few[len(few) // 20] if len(few) else self.weights.max())

    def exact_cost(self, queries: int) -> float:
        return self.platform.pair_ns * self._effort * self.count * queries

    def without(self, sums: Array, queries: Array, skip: Array) -> Array:
        """Gaussian sums less one source each, or NaN where that would double their error."""
        if skip is None:
            return sums
        squares = (matmul(self.turn.T, (queries - self.points[skip]).T) ** 2).sum(axis=0)
        squares = squares if self.factors is None else squares / self.factors[skip] ** 2
        own = self.weights[skip] * np.exp(-squares / 2)
        return np.where(sums >= 2 * own, sums - own, np.nan)

    def prefers_tiles(self, queries: Array, ready: bool) -> bool:
        """Whether skipping tiles should beat the plain sum. ``ready``: the sources are in order."""
        exact, setup = self.exact_cost(len(queries)), self._ordering_cost(len(queries), ready)
        possible = self.dim < plans.PRODUCT_DIM and (self.rtol > 0 or self.profile.compact)
        return possible and 2 * setup < exact and setup + self._survey(queries).costs.sum() < exact

    def next_grid(self, queries: Array, built: Sequence[Design], ready: bool) -> Design | None:
        """The grid that would most lower the cost of these queries, if any would."""
        if not (self.smooth and self.dim in _DISTANCES and self.factors is None):
            return None
        size, distances = len(queries), _DISTANCES[self.dim]
        exact, setup = self.exact_cost(size), self._ordering_cost(size, ready)
        if exact < (4e7 if built else 1e6):
            return None
        extent = self._extent_of(queries)
        whole = None if built else self._design(*extent, distances[0], size)
        if whole and whole.cost < min(exact, setup):
            return whole

        survey = self._survey(queries)
        tried = np.zeros(len(survey.costs))
        for earlier in built:
            tried = np.maximum(tried, earlier.distance * earlier.holds(survey.columns))
        # These costs are guesses, so a grid has to win clearly.
        best, least = None, 0.7 * min(exact, setup + survey.costs.sum())
        for distance in distances:
            hopeful = (tried < distance) & (survey.gaps < distance)
            for low, high, unseen in _boxes(survey, hopeful, *extent):
                design = self._design(low, high, distance, size)
                if design and design.cost < least:
                    left = ~(hopeful & design.holds(survey.columns))
                    by_tiles = setup + survey.costs[left].sum() + unseen * survey.costs.sum()
                    cost = design.cost + min(exact * (left.mean() + unseen), by_tiles)
                    best, least = (design, cost) if cost < least else (best, least)
        return best

    @cached_property
    def _extent(self) -> tuple[Array, Array]:
        return self._extent_of(self.points)

    def _extent_of(self, points: Array) -> tuple[Array, Array]:
        if np.count_nonzero(self.turn) == self.dim:  # The box's corners stay its corners.
            points = np.array([(axis.min(), axis.max()) for axis in points.T]).T
        # Chunks stay in the cache, and in memory that is already mapped.
        chunks = np.array_split(points, len(points) // plans.HOST_CHUNK + 1)
        return _extent(np.column_stack([end for c in chunks for end in _extent(self.whiten(c))]))

    def _ordering_cost(self, queries: int, ready: bool) -> float:
        if self.streamed:
            return math.inf
        return 5e6 + (100 + 70 * self.dim) * (queries + (0 if ready else self.count))

    def _design(self, low: Array, high: Array, distance: float, queries: int) -> Design | None:
        """The cheapest grid that serves the queries in a box, if one fits."""
        # Half is kept back for leaving a point out, which may double a relative error.
        tolerance = min(0.45 * self.rtol, 1e-3)
        depth = math.log(20 / tolerance) - math.log(self.light)
        band = min(math.sqrt(distance**2 + 2 * depth), splines.UNDERFLOW)
        serves, (first, last) = (low, high), self._extent
        low, high = np.maximum(low, first - distance), np.minimum(high, last + distance)
        if not (low <= high).all():
            return None
        low = np.minimum(low, np.maximum(low - band, first))
        high = np.maximum(high, np.minimum(high + band, last))

        def design(order: int) -> Design:
            width = splines.width_for(tolerance, distance, order)
            shape = plans.grid_shape((high - low) * width + order + 2)
            reach = plans.grid_reach(band * width)
            nodes = math.prod(map(float, shape))
            cost = (self.count + queries) * (4 + 1.6 * order**self.dim)
            cost += nodes * self.dim * (12 + reach / 4)
            cost = 2e6 + self.platform.grid_ns * cost if nodes <= plans.GRID_NODES else math.inf
            start = (low + high - (np.array(shape, float) - order) / width) / 2
            return Design(serves, start, shape, order, width, reach, distance, tolerance, cost)

        best = min(map(design, splines.ORDERS), key=lambda design: design.cost)
        return best if best.cost < math.inf else None

    def _survey(self, queries: Array) -> _Survey:
        near, far = self.whiten(_some(queries, 128)), self.whiten(_some(self.points, 1024))
        ranges: Array = np.sqrt(
            sum(np.subtract.outer(a, b) ** 2 for a, b in zip(near, far, strict=True))
        )
        ranges.sort()
        nearest, sampled = ranges[:, 0], ranges.shape[1]

        def tile_radius(points: int) -> Array:
            rank = plans.SPATIAL_TILE * sampled / points
            k = min(math.ceil(rank) + 2, sampled - 1)
            # Queries far from all data have no neighbours by which to judge a tile's size.
            return np.minimum(ranges[:, k], 4 * (ranges[:, k] - nearest)) * (rank / k) ** (
                1 / self.dim
            )

        if self.profile.compact:
            radius = math.sqrt(self.profile.reach * (self.dim if self.profile.product else 1))
        else:
            power, depth = self.profile.power, 16 - math.log(self.rtol or 1e-16)
            radius = (nearest**power + power * depth) ** (1 / power)
        radius *= 1 if self.factors is None else _some(self.factors, 1024).mean()
        spacing = tile_radius(self.count)
        # Scattered queries choose tiles one by one, which limits what their own box can add.
        radius += (1 + self.dim / 12) * (
            spacing + np.minimum(tile_radius(len(queries)), 4 + spacing)
        )
        shares = ((ranges <= radius[:, None]).sum(axis=1) - (nearest > 8)).clip(0) / sampled
        pairs = (shares * self.count + 4 * plans.SPATIAL_TILE) * len(queries) / len(nearest)
        # Among the data, the nearest of all sources is much nearer than the nearest sampled one.
        gap = nearest - 2 * (ranges[:, min(8, sampled - 1)] - nearest)
        gap = np.maximum(gap, spacing * plans.SPATIAL_TILE ** (-1 / self.dim))
        # A query with no source nearby takes a second, slower pass.
        effort = np.where((gap > 4) & (not self.profile.compact), 4.0, 1.8)
        return _Survey(near, gap, effort * self._effort * self.platform.tile_ns * pairs)


def _some(rows: Array, most: int) -> Array:
    """Rows drawn at random, so that no pattern in their order misleads, yet the same each time."""
    return (
        rows if len(rows) <= most else rows[np.random.default_rng(0).integers(len(rows), size=most)]
    )


def _extent(columns: Array) -> tuple[Array, Array]:
    return columns.min(axis=1), columns.max(axis=1)


def _boxes(
    survey: _Survey, hopeful: Array, low: Array, high: Array
) -> Iterator[tuple[Array, Array, float]]:
    """Boxes around the costliest query, each with a guess at the share that it misses unseen."""
    if not hopeful.any():
        return
    yield low, high, 0.0
    columns = survey.columns[:, hopeful]
    seed = columns[:, survey.costs[hopeful].argmax(), None]
    columns = columns[:, abs(columns - seed).max(axis=0).argsort()]
    counts = {math.ceil(columns.shape[1] * share) for share in (1, 0.9, 0.7, 0.45, 0.2, 0.08, 0.02)}
    for count, growth in itertools.product(counts, (0.1, 0.5, 2.0, 8.0)):
        first, last = _extent(columns[:, :count])
        margin = growth * (last - first + 4)
        unseen = len(low) / len(hopeful) / (1 + 2 * growth) ** 6
        yield np.maximum(first - margin, low), np.minimum(last + margin, high), unseen
