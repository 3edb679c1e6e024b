"""The ways to take a log kernel sum, from the quickest to the most careful.

Each method gives NaN for the queries that it cannot answer to rounding accuracy, and the next takes
those. The last answers all of them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.engine import plans
from jaxdens.engine.arrays import Array, constant, matmul
from jaxdens.engine.profiles import Profile
from jaxdens.engine.sources import Sources, whiten
from jaxdens.engine.tiling import Used, reduce_pairs

# How many rounding steps whitening may cost a log sum: 1e-4 in float32 and 1.5e-11 in float64.
_LOSS_ALLOWED = {"float32": 2.0**10, "float64": 2.0**16}


class Queries(NamedTuple):
    """Finite points in the sources' units, and optionally the source that each leaves out."""

    points: Array
    skip: Array = None


class _End(NamedTuple):
    """One end of a pair."""

    point: Array
    half_norm: Array
    number: Array


@dataclass(frozen=True)
class Method:
    """One way to sum.

    ``whitened`` takes distances between points that were centred and whitened beforehand, which is
    quicker but loses digits far from the centre. ``shifted`` first finds each query's largest
    term, so that the sum cannot underflow.
    """

    profile: Profile
    platform: plans.Platform
    whitened: bool
    shifted: bool
    reverse: bool = False  # Tile for a reverse derivative.
    checked: bool = True  # Give NaN where whitening loses digits.

    def __call__(self, queries: Queries, sources: Sources, used: Used) -> Array:
        rows, points, metric = sources.rows, queries.points, sources.metric
        numbers = rows.numbers
        if numbers is None and queries.skip is not None:
            numbers = jnp.arange(len(rows.points), dtype=np.int32)
        near, far = _End(points, None, queries.skip), _End(rows.points, None, numbers)
        products = self.whitened and rows.half_norms is not None
        if self.whitened:
            points, metric = whiten(points - sources.centre, metric), None
            half_norms = (points * points).sum(axis=1) / 2 if products else None
            near = _End(points, half_norms, queries.skip)
            far = _End(rows.whitened, rows.half_norms, numbers)
        tile = plans.choose_tile(
            self.platform,
            points,
            len(rows.points),
            products=products,
            turned=np.ndim(metric) == 2,
            shifted=self.shifted,
            reverse=self.reverse,
            padded=used.sources is not None,
        )
        add_up = self._shifted_sum if self.shifted else self._plain_sum
        values = add_up(near, far, sources, metric, tile, used)
        if not (self.whitened and self.checked):
            return values
        # A sum far below one has lost as many digits by any method.
        depth = jnp.where(jnp.isfinite(values), abs(values), 0)
        return jnp.where(loses_digits(queries, sources, depth), jnp.nan, values)

    def _plain_sum(
        self, near: _End, far: _End, sources: Sources, metric: Array, tile: plans.Tile, used: Used
    ) -> Array:
        profile, rows = self.profile, sources.rows

        def term(query: _End, source: tuple[_End, Array]) -> Array:
            end, weight = source
            if profile.compact:
                height = _over_axes(profile.shape, profile, query, end, metric, multiply=True)
            else:
                height = self.platform.exp(_log_height(profile, query, end, metric))
            return _unless_skipped(query, end, height * weight, 0)

        total = reduce_pairs(term, near, (far, rows.weights), tile, used)
        info = np.finfo(total.dtype)
        sure = total > len(rows.points) * float(info.tiny / info.eps)
        if profile.compact:
            # Zero is the true sum unless a term inside the support could have underflowed.
            factors = near.point.shape[1] if profile.product else 1
            least = 0 if profile.coefficients[0] else factors * float(np.log(info.eps))
            sure |= (total == 0) & (rows.log_weights.min() + least > float(np.log(info.tiny)))
        return jnp.where(sure, jnp.log(total), jnp.nan)

    def _shifted_sum(
        self, near: _End, far: _End, sources: Sources, metric: Array, tile: plans.Tile, used: Used
    ) -> Array:
        rows = (far, sources.rows.log_weights, sources.rows.presence)
        # A source of zero weight may be far nearer than all others. Its term must stay finite.
        ceiling = float(np.log(np.finfo(near.point.dtype).max)) / 2

        def exponent(query: _End, end: _End, log_weight: Array, metric: Array) -> Array:
            value = _log_height(self.profile, query, end, metric, guard=True) + log_weight
            return _unless_skipped(query, end, value, -jnp.inf)

        def candidate(query: _End, source: tuple[_End, Array, Array]) -> Array:
            value = exponent(query, *source[:2], constant(metric))
            return jnp.where(source[2] > 0, value, -jnp.inf)

        def term(query: tuple[_End, Array], source: tuple[_End, Array, Array]) -> Array:
            value = exponent(query[0], *source[:2], metric) - query[1]
            return source[2] * self.platform.exp(jnp.where(value < ceiling, value, ceiling))

        peak = reduce_pairs(candidate, *lax.stop_gradient((near, rows)), tile, used, largest=True)
        total = reduce_pairs(term, (near, jnp.where(peak > -jnp.inf, peak, 0)), rows, tile, used)
        return peak + jnp.log(jnp.where(total > 0, total, 1))


def methods(profile: Profile, platform: plans.Platform, sources: Sources) -> list[Method]:
    """The methods to try, in order."""
    whitened = sources.centre is not None
    ways = dict.fromkeys([(whitened, False), (whitened, True), (False, True)])
    return [Method(profile, platform, *way) for way in ways]


def loses_digits(queries: Queries, sources: Sources, depth: Array = 0) -> Array:
    """Whether whitening could spoil a log sum of about ``-depth`` at each query.

    The sources that matter lie near the query, so its distance from the centre bounds the error.
    That error is linear in the distance for differences, and quadratic for matrix products.
    """
    offsets = queries.points - sources.centre
    loss = 2 * whiten(abs(offsets), abs(sources.metric)).max(axis=1)
    if sources.rows.half_norms is not None:
        loss += (whiten(offsets, sources.metric) ** 2).sum(axis=1)
    return ~(loss <= _LOSS_ALLOWED[loss.dtype.name] + 8 * depth)


def _unless_skipped(query: _End, source: _End, value: Array, nothing: float) -> Array:
    if query.number is None:
        return value
    return jnp.where(query.number == source.number, nothing, value)


def _log_height(
    profile: Profile, query: _End, source: _End, metric: Array, guard: bool = False
) -> Array:
    """The log of the kernel's height for one pair."""
    if query.half_norm is not None:
        return matmul(source.point, query.point) - source.half_norm - query.half_norm
    if not guard:
        return _over_axes(profile.log_shape, profile, query, source, metric)
    # A square that overflows would turn its zero derivative into NaN.
    limit = float(np.finfo(query.point.dtype).max) / 2**20

    def log_shape(squared: Array) -> Array:
        return jnp.where(squared < limit, profile.log_shape(squared), -jnp.inf)

    return _over_axes(log_shape, profile, query, source, metric, limit=limit)


def _over_axes(
    shape: Callable[[Array], Array],
    profile: Profile,
    query: _End,
    source: _End,
    metric: Array,
    *,
    multiply: bool = False,
    limit: float | None = None,
) -> Array:
    """``shape`` of a pair's squared radius; for a product kernel, combined over the axes."""
    x, y = query.point, source.point
    if np.ndim(metric) == 2:
        x, y, metric = whiten(x - y, metric), jnp.zeros_like(y), None
    shared = metric is not None and metric.ndim == 0 and not profile.product

    multiply &= profile.product
    combine = jnp.multiply if multiply else jnp.add

    def over(x: Array, y: Array, scales: Array) -> Array:
        def axis(k: int) -> Array:
            squared = jnp.square(x[k] - y[k])
            if limit is not None:
                squared = jnp.where(squared < limit, squared, limit)
            squared = squared if scales is None else squared * scales[k]
            return shape(squared) if profile.product else squared

        return reduce(combine, map(axis, range(len(x))))

    def part(start: Array, size: int) -> Array:
        cut = partial(lax.dynamic_slice_in_dim, start_index=start, slice_size=size)
        return over(*jax.tree.map(partial(cut, allow_negative_indices=False), axes))

    axes = x, y, None if metric is None or shared else jnp.broadcast_to(metric, x.shape)
    size = plans.UNROLLED_DIM // 2
    if len(x) <= plans.UNROLLED_DIM:
        total = over(*axes)
    else:
        head = (len(x) - 1) % size + 1
        starts = jnp.arange(head, len(x), size)
        total, _ = lax.scan(lambda t, k: (combine(t, part(k, size)), None), part(0, head), starts)
    return total if profile.product else shape(total * metric if shared else total)
