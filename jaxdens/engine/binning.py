"""Which cell of a rectangular grid each point lies in, by NumPy's conventions."""

import math
from collections.abc import Sequence
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.engine.arrays import Array, constant, is_traced, namespace


def is_even(edges: Array) -> Array:
    """Whether arithmetic, even in float32, finds the edge nearest to a point."""
    edges, count = constant(edges), len(edges)
    span = edges[-1] - edges[0]
    drift = abs((edges - edges[0]) * ((count - 1) / span) - np.arange(count)).max()
    return drift + 2.0**-22 * count * (1 + abs(edges[0]) / span) < 0.4


def bin_of(edges: Array, x: Array, even: Array) -> Array:
    """A bin holds its low edge, and the last its high one too. Points outside get any bin."""
    if is_traced(even):
        return lax.cond(even, partial(bin_of, even=True), partial(bin_of, even=False), edges, x)
    xp, last = namespace(edges, x), len(edges) - 2
    edges, x = constant(xp.asarray(edges)), constant(x)
    if not even:
        return (xp.searchsorted(edges, x, side="right") - 1).clip(0, last).astype(np.int32)
    # The nearest edge settles it, so one look-up makes the arithmetic exact.
    place = (x - edges[0]) * ((last + 1) / (edges[-1] - edges[0])) + 0.5
    nearest = xp.fmin(xp.fmax(place, 0), last).astype(np.intp if xp is np else np.int32)
    edge = edges.take(nearest) if xp is np else edges.at[nearest].get(mode="promise_in_bounds")
    return xp.maximum(nearest - (x < edge), 0)


def cell_of(edges: Sequence[Array], points: Array, even: Sequence[Array]) -> Array:
    """The flat index of each of ``(m, d)`` points, or the number of cells for one outside."""
    index: Array = 0
    inside: Array = True
    for own, x, regular in zip(edges, points.T, even, strict=True):
        index = index * (len(own) - 1) + bin_of(own, x, regular)
        inside = inside & (x >= own[0]) & (x <= own[-1])
    if namespace(index, inside) is np and inside.all():
        return index
    return namespace(index, inside).where(inside, index, math.prod(len(own) - 1 for own in edges))


def tally(cells: Array, masses: Array, size: int) -> Array:
    """The total for each of ``size`` cells: of ``masses``, or else a whole count."""
    if namespace(cells, masses) is np:
        return np.bincount(cells, masses, size)
    masses = jnp.ones((), int) if masses is None else jnp.asarray(masses)
    return jnp.zeros(size, masses.dtype).at[cells].add(masses, mode="promise_in_bounds")
