"""Gaussian sums in linear time: spread to a grid, convolve, gather (see `splines`)."""

import itertools
from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.engine import plans, sharding, splines
from jaxdens.engine.arrays import Array, constant, matmul, pad_each
from jaxdens.engine.entry import entry
from jaxdens.engine.roots import whitening
from jaxdens.engine.sums import common_arguments
from jaxdens.engine.tiling import fold_blocks, map_blocks, split_rows


class Lattice(NamedTuple):
    """A point lies at ``(x - corner) @ axes`` nodes from the first that can be interpolated."""

    corner: Array
    axes: Array


def _locate(
    points: Array, lattice: Lattice, shape: tuple[int, ...], order: int
) -> tuple[Array, Array, Array]:
    """Each point's first node, its ``(d, order)`` weights, and how far it is outside the grid."""
    offsets = points - lattice.corner
    places = sum(offsets[:, k, None] * lattice.axes[k] for k in range(len(shape)))
    last = np.array(shape, points.dtype) - order
    outside = reduce(jnp.maximum, jnp.maximum(-places, places - last).T)
    places = jnp.where((places >= 0) & (places <= last), places, 0)
    first = jnp.floor(places)
    return first.astype(np.int32), splines.spline_weights(places - first, order), outside


def _window(dim: int) -> tuple[tuple[int, ...], tuple[()], tuple[int, ...]]:
    """The dimension numbers that index one whole window of a grid by its first node."""
    return tuple(range(1, dim + 1)), (), tuple(range(dim))


def spread(
    state: tuple[Array, Array],
    points: Array,
    weights: Array,
    lattice: Lattice,
    width: Array,
    order: int,
    platform: plans.Platform,
    used: Array = None,
) -> tuple[Array, Array]:
    """Add weighted points to ``(masses, missed)``.

    A point outside the grid adds to ``missed`` the most that it could give any place inside.
    """
    dim = points.shape[1]

    def add(state: tuple[Array, Array], block: tuple[Array, Array]) -> tuple[Array, Array]:
        (masses, missed), (points, weights) = state, block
        first, factors, outside = _locate(points, lattice, masses.shape, order)
        window = jnp.where(outside <= 0, weights, 0)
        for k in range(dim):
            window = window[..., None] * factors[:, k].reshape(-1, *[1] * k, order)
        numbers = lax.ScatterDimensionNumbers(*_window(dim))
        masses = lax.scatter_add(masses, first, window, numbers, mode="promise_in_bounds")
        lost = jnp.where(outside > 0, weights * jnp.exp(-((outside / width) ** 2) / 2), 0)
        return masses, missed + constant(lost).sum()

    size = min(plans.window_rows(platform, order**dim), len(points))
    return fold_blocks(add, state, split_rows((points, weights), size), used, size)


def gather(
    sums: Array,
    points: Array,
    lattice: Lattice,
    order: int,
    platform: plans.Platform,
    used: Array = None,
) -> Array:
    """The grid's values at the points; NaN outside it."""
    dim = points.shape[1]

    def read(sums: Array, lattice: Lattice, points: Array) -> Array:
        first, factors, outside = _locate(points, lattice, sums.shape, order)
        numbers = lax.GatherDimensionNumbers(*_window(dim))
        window: Array = lax.gather(sums, first, numbers, (order,) * dim, mode="promise_in_bounds")
        for k in range(dim):
            along = factors[:, k].reshape(-1, order, *[1] * (dim - 1 - k))
            window = sum(window[:, a] * along[:, a] for a in range(order))
        return jnp.where(outside <= 0, window, jnp.nan)

    def part(points: Array, grid: tuple[Array, Lattice], used: Array) -> Array:
        size = min(plans.window_rows(platform, order**dim), len(points))
        blocks = split_rows(points, size)
        return map_blocks(partial(read, *grid), blocks, used, size, sums.dtype)[: len(points)]

    return sharding.by_rows(part, points, (sums, lattice), used)


def convolve(masses: Array, taps: Sequence[Array]) -> Array:
    """Convolve each axis with its symmetric taps, given from the centre outwards.

    Direct products with blocks of the band keep small values accurate, where an FFT would leave a
    floor of noise.
    """
    for half in taps:
        masses = _convolve_rows(jnp.moveaxis(masses, 0, -1), half)
    return masses


def _convolve_rows(rows: Array, taps: Array) -> Array:
    length = rows.shape[-1]
    whole = length <= 256 and rows.ndim > 1
    size = length if whole else plans.GRID_BLOCK
    count = -(-length // size)
    reach = min(-(-(len(taps) - 1) // size), count - 1)
    lags = np.subtract.outer(np.arange(size), np.arange(size))

    def block(shift: Array) -> Array:
        return taps.at[abs(lags + (shift - reach) * size)].get(mode="fill", fill_value=0)

    if whole:
        return matmul(rows, block(0))
    margins = [(0, 0)] * (rows.ndim - 1) + [(reach * size, (count + reach) * size - length)]
    blocks = jnp.pad(rows, margins).reshape(-1, count + 2 * reach, size)

    def add(shift: Array, total: Array) -> Array:
        return total + matmul(lax.dynamic_slice_in_dim(blocks, shift, count, axis=1), block(shift))

    total = lax.fori_loop(0, 2 * reach + 1, add, jnp.zeros_like(blocks[:, :count]))
    return total.reshape(*rows.shape[:-1], -1)[..., :length]


def certified_sums(
    state: tuple[Array, Array],
    taps: Array,
    errors: Array,
    width: Array,
    tolerance: Array,
    order: int,
) -> Array:
    """The convolved masses, with NaN at each node whose relative error may pass the tolerance.

    Gathering is a mean of nodes, so a value gathered from good nodes alone is within it too. The
    error has three parts: aliasing, at most ``errors`` of each tap; mass beyond the last tap; and
    points that missed the grid.
    """
    masses, missed = state
    dim = masses.ndim
    # The product over axes of (1 + error / tolerance) exceeds one by at least the errors' sum.
    both = jnp.stack([taps, taps * (1 + errors / tolerance)])
    sums, inflated = lax.map(lambda taps: convolve(masses, [taps] * dim), both)
    floor = dim * masses.sum() * taps[-1] * taps[0] ** (dim - 1) + 1e-300
    for axis, length in enumerate(masses.shape):
        nodes = jnp.arange(length)
        depth = jnp.maximum(jnp.minimum(nodes, length - 1 - nodes) - order, 0) / width
        floor += (missed * jnp.exp(-(depth**2) / 2)).reshape(-1, *[1] * (dim - 1 - axis))
    return jnp.where(inflated + floor / tolerance <= 2 * sums, sums, jnp.nan)


@partial(jax.jit, static_argnames=("shape", "order"))
@entry
def gridded_sum(
    queries: Array,
    data: Array,
    weights: Array = None,
    bandwidth: Array = 1.0,
    *,
    bounds: Array,
    shape: tuple[int, ...],
    order: int = 8,
) -> jax.Array:
    """``sum_i w_i exp(-|H^(-1/2) (q - x_i)|^2 / 2)`` for each query, in linear time.

    With ``s`` nodes to a bandwidth, a term at ``r`` bandwidths has a relative error of at most
    about ``4.5 (sqrt(r^2 + order / 2) / (2 pi s))^order`` on each axis. A query outside the bounds
    gives NaN. So does every query if data are outside them, or if ``s`` is below two.

    Parameters
    ----------
    queries, data, weights, bandwidth
        As for `kernel_logsumexp`.
    bounds : (d, 2) array
        The low and high end of each axis.
    shape : tuple of int
        Nodes along each axis. With a matrix ``H`` the grid is sheared to whiten it, and grows to
        hold the bounds, so it needs more.
    order : int
        Nodes that a point touches along each axis: 4, 8 or 12.

    Examples
    --------
    >>> sums = gridded_sum(jnp.ones((1, 1)), jnp.zeros((1, 1)), bounds=[[-2, 2]], shape=(64,))
    >>> print(f"{sums[0]:.4f}")
    0.6065
    """
    queries, data, weights, root = common_arguments(queries, data, weights, bandwidth)
    dtype, bounds = data.dtype, jnp.asarray(bounds, data.dtype)
    turn = whitening(root, len(shape))

    corners = np.array(list(itertools.product([0, 1], repeat=len(shape))), dtype)
    corners = matmul(corners * (bounds[:, 1] - bounds[:, 0]), turn)
    low, high = corners.min(axis=0), corners.max(axis=0)
    # Half a node spare at each end keeps points on the bounds inside, whatever the rounding.
    widths = (np.array(shape, dtype) - order - 1) / (high - low)
    corner = bounds[:, 0] + matmul(low - 0.5 / widths, jnp.linalg.inv(turn))
    lattice = Lattice(corner, turn * widths)

    taps = [splines.taps(n - 1, widths[k], order).astype(dtype) for k, n in enumerate(shape)]

    def add_up(platform: plans.Platform) -> Array:
        def part(rows: tuple[Array, Array], used: None) -> Array:
            empty = jnp.zeros(shape, dtype), jnp.zeros((), dtype)
            return spread(empty, *rows, lattice, 1.0, order, platform)[0]

        masses = sharding.add_up(part, (data, weights), None, pad_each)
        return gather(convolve(masses, taps), queries, lattice, order, platform)

    values = lax.platform_dependent(
        cpu=partial(add_up, plans.CPU), default=partial(add_up, plans.ACCELERATOR)
    )

    def inside(points: Array) -> Array:
        return ((points >= bounds[:, 0]) & (points <= bounds[:, 1])).all(axis=1)

    valid = (inside(data) | (weights == 0)).all() & (weights >= 0).all()
    valid &= (widths >= splines.LEAST_WIDTH).all() & (jnp.diagonal(turn) > 0).all()
    return jnp.where(inside(queries), values, jnp.nan) * jnp.where(valid, 1, jnp.nan)
