"""A kernel's height for one pair of points.

In a fused kernel the points and a per-axis metric are tuples, and every number is a tile of them.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.engine import plans
from jaxdens.engine.arrays import Array, matmul
from jaxdens.engine.profiles import Profile
from jaxdens.engine.sources import whiten


class End(NamedTuple):
    """One end of a pair."""

    point: Array
    half_norm: Array
    number: Array
    narrowing: Array = None

    def narrow(self, squared: Array) -> Array:
        """A squared distance in this source's own bandwidths."""
        return squared if self.narrowing is None else squared * self.narrowing


def unless_skipped(query: End, source: End, value: Array, nothing: float) -> Array:
    if query.number is None:
        return value
    return jnp.where(query.number == source.number, nothing, value)


def log_height(
    profile: Profile, query: End, source: End, metric: Array, guard: bool = False
) -> Array:
    """The log of the kernel's height for one pair."""
    if query.half_norm is not None:
        return source.narrow(matmul(source.point, query.point) - source.half_norm - query.half_norm)
    if not guard:
        return over_axes(profile.log_shape, profile, query, source, metric)
    # A square that overflows would turn its zero derivative into NaN.
    limit = float(np.finfo(query.point[0].dtype).max) / 2**20

    def log_shape(squared: Array) -> Array:
        return jnp.where(squared < limit, profile.log_shape(squared), -jnp.inf)

    return over_axes(log_shape, profile, query, source, metric, limit=limit)


def binary_gaussian(query: End, source: End, scale: Array) -> Array:
    """``2^-(r^2)`` in a fused kernel. One ``scale`` multiplies ``r^2``; a tuple, each offset."""
    offsets = [x - y for x, y in zip(query.point, source.point, strict=True)]
    if isinstance(scale, tuple):
        offsets, scale = list(map(jnp.multiply, offsets, scale)), None
    return _power_of_half(offsets, scale)


@jax.custom_jvp
def _power_of_half(offsets: list[Array], scale: Array) -> Array:
    squared = reduce(jnp.add, map(jnp.square, offsets))
    return jnp.exp2(-squared if scale is None else -squared * scale)


@_power_of_half.defjvp
def _power_of_half_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """With the constants gathered, a transposed axis costs one multiply-add instead of three."""
    (offsets, scale), (moves, stretch) = primals, tangents
    height, slope = _power_of_half(*primals), reduce(jnp.add, map(jnp.multiply, offsets, moves))
    if scale is None:
        return height, slope * (height * -math.log(4))
    growth = stretch * (reduce(jnp.add, map(jnp.square, offsets)) * -math.log(2))
    return height, (slope * (scale * -math.log(4)) + growth) * height


def over_axes(
    shape: Callable[[Array], Array],
    profile: Profile,
    query: End,
    source: End,
    metric: Array,
    *,
    multiply: bool = False,
    limit: float | None = None,
) -> Array:
    """``shape`` of a pair's squared radius; for a product kernel, combined over the axes."""
    x, y = query.point, source.point
    if metric is not None and not isinstance(x, tuple) and metric.ndim == 2:
        x, y, metric = whiten(x - y, metric), jnp.zeros_like(y), None
    per_axis = metric is not None and (isinstance(metric, tuple) or metric.ndim == 1)
    shared = metric is not None and not per_axis and not profile.product
    multiply &= profile.product
    combine = jnp.multiply if multiply else jnp.add
    combine = jnp.maximum if profile.distance == "chebyshev" else combine
    size_of = jnp.abs if profile.distance == "manhattan" else jnp.square

    def over(x: Array, y: Array, scales: Array) -> Array:
        def axis(k: int) -> Array:
            squared = size_of(x[k] - y[k])
            if limit is not None:
                squared = jnp.where(squared < limit, squared, limit)
            squared = squared if scales is None else squared * (scales[k] if per_axis else scales)
            return shape(source.narrow(squared)) if profile.product else squared

        return reduce(combine, map(axis, range(len(x))))

    def part(start: Array, size: int) -> Array:
        cut = partial(lax.dynamic_slice_in_dim, start_index=start, slice_size=size)
        cut = partial(cut, allow_negative_indices=False)
        return over(cut(x), cut(y), cut(scales) if per_axis else scales)

    scales = None if shared else metric
    size = plans.UNROLLED_DIM // 2
    if len(x) <= plans.UNROLLED_DIM:
        total = over(x, y, scales)
    else:
        head = (len(x) - 1) % size + 1
        starts = jnp.arange(head, len(x), size)
        total, _ = lax.scan(lambda t, k: (combine(t, part(k, size)), None), part(0, head), starts)
    if profile.distance == "manhattan":
        total = total * total
    elif profile.distance == "haversine":
        # The chords to a point and to its antipode give every angle to full precision.
        rest = over(x, -y, None) + np.finfo(total.dtype).tiny
        total = (total + rest) * jnp.arctan(jnp.sqrt(total / rest)) ** 2
    return total if profile.product else shape(source.narrow(total * metric if shared else total))
