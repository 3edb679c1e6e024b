"""The ball around each query that holds its k nearest observations, and what is in it."""

from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np

from jaxdens.boundary import calls
from jaxdens.boundary.chunks import map_chunks
from jaxdens.boundary.searches import Searcher
from jaxdens.engine import neighbours, plans, sharding
from jaxdens.engine.arrays import Array, constant, namespace, pad_each
from jaxdens.engine.batching import if_any
from jaxdens.engine.boxes import rough_order
from jaxdens.engine.tiling import Used, reduce_pairs
from jaxdens.engine.windows import range_sums, window_radius

_LISTED = 2**21  # Neighbours in memory at once.


class Points(NamedTuple):
    rows: Array
    counts: Array  # None for one each. A row of no weight has none.
    shares: Array  # None if they follow the counts.


class Balls(NamedTuple):
    distance: Array  # To the k-th neighbour.
    radius: Array  # The same, unless that is zero.
    count: Array
    share: Array  # None if it follows the count.


class _View(Protocol):
    """The points, as each query sees them."""

    def kth(self, k: int) -> Array: ...
    def beyond(self, radius: Array) -> Array:
        """The least distance that is greater."""

    def within(self, radius: Array, closed: bool) -> tuple[Array, Array]:
        """The count and the share."""


def _margin(radius: Array, blur: Array) -> Array:
    """Distances that differ by less than this are equal but for rounding."""
    return constant(radius) * max(1e-9, 16 * float(np.finfo(radius.dtype).eps)) + blur


def _measure(view: _View, k: int, blur: Array, weighted: bool) -> Balls:
    """A distance of up to ``blur`` counts as zero, and that ball grows to the next point."""
    distance = view.kth(k)
    xp, tied = namespace(distance), distance <= blur
    plain = xp.broadcast_to(distance.dtype.type(k), distance.shape)

    def grown() -> Array:
        following = view.beyond(blur)
        return xp.where(tied & (following < np.inf), following, xp.where(tied, 0, distance))

    def edge(side: int) -> Array:
        return constant(radius) + side * _margin(radius, blur)

    radius = if_any(tied, grown, distance)
    if not weighted:
        count = if_any(tied, lambda: xp.where(tied, view.within(edge(1), True)[0], plain), plain)
        return Balls(distance, radius, count, None)
    # Points on the edge share the places that are left, so that their order does not matter.
    (count, share), inner = view.within(edge(1), True), view.within(edge(-1), False)
    part = xp.where(tied, 1, (k - inner[0]) / xp.maximum(count - inner[0], 1))
    return Balls(
        distance, radius, xp.where(tied, count, plain), inner[1] * (1 - part) + share * part
    )


class _Line(NamedTuple):
    points: Points  # In order.
    queries: Array

    def kth(self, k: int) -> Array:
        return window_radius(self.points.rows, self.points.counts, self.queries, k)

    def _ends(self, radius: Array, closed: bool) -> tuple[Array, Array]:
        search, sides = namespace(self.queries, radius).searchsorted, ("left", "right")
        start = search(self.points.rows, self.queries - radius, side=sides[not closed])
        return start, search(self.points.rows, self.queries + radius, side=sides[closed])

    def beyond(self, radius: Array) -> Array:
        (rows, counts, _), (start, stop) = self.points, self._ends(radius, True)
        xp = namespace(self.queries)
        if counts is not None:  # Step over rows that have none.
            totals = xp.append(0, xp.cumsum(counts > 0))
            start = xp.searchsorted(totals, totals[start], side="left")
            stop = xp.searchsorted(totals, totals[stop], side="right") - 1
        rows = xp.concatenate([rows[:1] - np.inf, rows, rows[:1] + np.inf])
        return xp.minimum(self.queries - rows[start], rows[stop + 1] - self.queries)

    def within(self, radius: Array, closed: bool) -> tuple[Array, Array]:
        (_, counts, shares), (start, stop) = self.points, self._ends(radius, closed)
        share = None if shares is None else range_sums(shares, start, stop)
        return (stop - start).clip(0) if counts is None else range_sums(counts, start, stop), share


class _Listed(NamedTuple):
    """Each query's nearest rows. It answers as if there were no others."""

    distances: Array
    counts: Array
    shares: Array

    def kth(self, k: int) -> Array:
        return np.where(self.counts.cumsum(axis=1) >= k, self.distances, np.inf).min(axis=1)

    def beyond(self, radius: Array) -> Array:
        return np.where(self.distances > radius[:, None], self.distances, np.inf).min(axis=1)

    def within(self, radius: Array, closed: bool) -> tuple[Array, Array]:
        inside = self.distances <= radius[:, None]
        share = None if self.shares is None else (self.shares * inside).sum(axis=1)
        return (self.counts * inside).sum(axis=1), share


class _AllPairs(NamedTuple):
    points: Points
    queries: Array
    power: float

    def kth(self, k: int) -> Array:
        (rows, counts, _), platform = self.points, calls.platform()
        live, count = None if counts is None else counts > 0, min(k, len(rows))

        def distance(queries: Array) -> Array:
            options = count, self.power, platform, counts is None
            places = neighbours.nearest(queries, rows, live, *options)[1]
            if counts is not None:
                rank = (counts[places].cumsum(axis=1) >= k).argmax(axis=1, keepdims=True)
                places = jnp.take_along_axis(places, rank, axis=1)
            return neighbours.norm(queries - rows[places[:, 0]], self.power)

        size = len(self.queries) if counts is None else _LISTED // count + 1
        return map_chunks(distance, self.queries, size, traced=True)

    def beyond(self, radius: Array) -> Array:
        def closeness(square: Array, limit: Array, count: Array) -> Array:
            return jnp.where((square > limit) & (count > 0), -square, -np.inf)

        least = -self._reduce(closeness, radius, self.points.counts, largest=True)
        return least**0.5 if self.power == 2 else least

    def within(self, radius: Array, closed: bool) -> tuple[Array, Array]:
        def total(values: Array) -> Array:
            return self._reduce(lambda square, limit, v: v * (square <= limit), radius, values)

        _, counts, shares = self.points
        return total(counts), None if shares is None else total(shares)

    def _reduce(self, term: Any, radius: Array, values: Array, largest: bool = False) -> Array:
        rows, queries = self.points.rows, self.queries
        values = jnp.ones(len(rows), rows.dtype) if values is None else values.astype(rows.dtype)
        limits = radius * abs(radius) if self.power == 2 else radius

        def pair(query: Any, source: Any, _: None) -> Array:
            return term(neighbours.powered(query[0], source[0], self.power), query[1], source[1])

        def part(near: Any, far: Any, _: None, used: Used, start: Array) -> Array:
            tile = plans.likelihood_tile(
                calls.platform(), len(near[0]), len(far[0]), rows.shape[1], False
            )
            return reduce_pairs(
                pair, near, far, None, tile._replace(unroll=1), used, largest=largest
            )

        merge = partial(jnp.max if largest else jnp.sum, axis=0)
        both = (queries, limits), (rows, values)
        return sharding.over_pairs(part, *both, None, Used(), merge=merge, lengthen=pad_each)


def _in_order(points: Points) -> Points:
    xp, values = namespace(*points), points.rows[:, 0]
    if points.counts is None and points.shares is None:
        return Points(xp.sort(values), None, None)
    return calls.take(points._replace(rows=values), xp.argsort(values))


def traced_balls(points: Points, queries: Array, k: int, blur: Array, power: float) -> Balls:
    line = queries.shape[1] == 1
    view = _Line(_in_order(points), queries[:, 0]) if line else _AllPairs(points, queries, power)
    return _measure(view, k, blur, points.shares is not None)


class BallFinder:
    """`traced_balls` for known float64 points. It keeps what it builds."""

    def __init__(self, points: Points, power: float) -> None:
        live = None if points.counts is None or points.counts.all() else points.counts > 0
        self._points, self._power = points if live is None else calls.take(points, live), power

    def __call__(self, queries: Array, k: int, blur: Array) -> Balls:
        if queries.shape[1] == 1:
            order = rough_order(queries) if len(queries) > 2**12 else None
        else:
            order = self._index[0].order(queries)
        if order is None:
            return self._find(queries, k, blur)

        def restore(values: Array) -> Array:
            if values is None or values.strides == (0,):
                return values
            restored = np.empty_like(values)
            restored[order] = values
            return restored

        found = self._find(queries.take(order, axis=0), k, blur.take(order))
        distance = restore(found.distance)
        radius = distance if found.radius is found.distance else restore(found.radius)
        return Balls(distance, radius, restore(found.count), restore(found.share))

    @cached_property
    def _line(self) -> Points:
        return _in_order(self._points)

    @cached_property
    def _index(self) -> tuple[Searcher, Points]:
        points = _merge_repeats(self._points)
        return Searcher(points.rows, self._power), points

    def _find(self, queries: Array, k: int, blur: Array) -> Balls:
        weighted = self._points.shares is not None
        if queries.shape[1] == 1:
            return _measure(_Line(self._line, queries[:, 0]), k, blur, weighted)
        searcher, (rows, counts, shares) = self._index
        distance, radius, count, share = np.full((4, len(queries)), float(k))
        balls = Balls(distance, radius, count, share if weighted else None)
        pending, method = np.arange(len(queries)), searcher.method(len(queries))
        if counts is None and not weighted:
            distance = searcher.lists(queries, k, method, True)[0][:, 0]
            pending = np.flatnonzero(distance <= blur)
            if not len(pending):
                return Balls(distance, distance, np.broadcast_to(float(k), distance.shape), None)
            balls.distance[:] = balls.radius[:] = distance
        length = k + 1 if counts is None else min(k + 1, int(1.5 * k / counts.mean()) + 8)

        def measure(chosen: Array) -> tuple[Balls, Array]:
            distances, places = searcher.lists(queries[chosen], min(length, len(rows)), method)
            listed = np.ones(places.shape) if counts is None else counts[places]
            view = _Listed(distances, listed, shares[places] if weighted else None)
            found = _measure(view, k, blur[chosen], weighted)
            past_edge = distances[:, -1] > found.radius + _margin(found.radius, blur[chosen])
            plain = (found.distance > blur[chosen]) & (found.distance < np.inf) & (not weighted)
            return found, plain | (past_edge & (found.radius > 0))

        # A list that stops short of its ball's edge is made again, longer.
        while len(pending):
            found, whole = map_chunks(measure, pending, _LISTED // length + 1, traced=False)
            for target, values in zip(balls[: 3 + weighted], found, strict=False):
                target[pending] = values
            pending = pending[~whole & (length < len(rows))]
            length, method = 2 * length + 8, searcher.method(len(pending) + 1)
        return balls


def _merge_repeats(points: Points) -> Points:
    """One row for each set of equal ones, if some set is large. Many equal rows defeat a search."""
    rows = points.rows
    if len(rows) < 256:
        return points
    keys = np.einsum("ij,j->i", rows, np.random.default_rng(0).random(rows.shape[1]))
    ordered = np.sort(keys)
    if not (ordered[8:] == ordered[:-8]).any():
        return points
    rows, counts, shares = calls.take(points, keys.argsort())
    starts = np.flatnonzero(np.append(True, (rows[1:] != rows[:-1]).any(axis=1)))
    counts = np.add.reduceat(np.ones(len(rows)) if counts is None else counts, starts)
    return Points(rows[starts], counts, None if shares is None else np.add.reduceat(shares, starts))
