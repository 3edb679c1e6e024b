"""Every choice that depends on the platform, the dimension or the dtype.

XLA's speed varies tenfold with the wording of a sum. The CPU figures were measured on jax 0.10.1
and 0.12.2; the accelerator's were chosen from compiled code alone.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from jaxdens.engine.arrays import Array
from jaxdens.engine.elementary import polynomial_exp

# From this many dimensions, Gaussian exponents come from a matrix product.
PRODUCT_DIM = 24
REVERSE_PRODUCT_DIM = 4  # A reverse derivative stores its tiles anyway.

# Up to this many dimensions a loop over the axes is written out, so that it fuses with the sum.
UNROLLED_DIM = 32

SPATIAL_TILE = 128  # Points that share a bounding box.
GRID_NODES = 2**24  # In one grid.
GRID_BLOCK = 64  # The side of the matrices that a convolution multiplies by.
GRID_CHUNK = 2**16  # Points spread or gathered in one call from the host.

# XLA stops at 256-bit vectors unless asked. Only an outermost `jit` can ask.
COMPILER_OPTIONS = {"xla_cpu_prefer_vector_width": 512}


class Tile(NamedTuple):
    """The work of one loop step.

    ``queries`` lie along the vector axis. Each keeps ``lanes`` running totals, and one step adds
    ``unroll`` sources to every total.
    """

    queries: int
    lanes: int
    unroll: int


class Platform(NamedTuple):
    """What suits one kind of device."""

    totals: int  # Bytes of running totals in a tile.
    queries: int  # The width of a tile when sources are plentiful.
    unroll: int
    serial: int  # Up to this many pairs, waking a second thread costs more than it saves.
    call: int  # Pairs in one call from the host: about a tenth of a second in few dimensions.
    exp: Callable[[Array], Array]
    pair_ns: float  # The time for one Gaussian pair in two dimensions.
    grid_ns: float  # The time for one unit of the planner's grid costs.


CPU = Platform(
    totals=2**18,
    queries=1024,
    unroll=8,
    serial=2**18,
    call=2**28,
    exp=polynomial_exp,
    pair_ns=0.4,
    grid_ns=1.0,
)
ACCELERATOR = Platform(
    totals=2**25,
    queries=2**14,
    unroll=32,
    serial=0,
    call=2**36,
    exp=jnp.exp,
    pair_ns=0.004,
    grid_ns=0.03,
)


def get_platform(name: str) -> Platform:
    return CPU if name == "cpu" else ACCELERATOR


def rows_per_call(platform: Platform, sources: int, dim: int) -> int:
    """How many queries to send at once, so that calls are short and their buffers small."""
    return min(platform.call * 8 // (sources * (dim + 7)), platform.totals * 8 // (dim + 7))


def jobs_per_call(platform: Platform) -> int:
    """How many pairs of a query tile and a few source tiles to sum side by side."""
    return 64 if platform is CPU else 1024


def job_platform(platform: Platform) -> Platform:
    """The share of the device that falls to each of those jobs."""
    return platform._replace(totals=platform.totals // jobs_per_call(platform))


def window_rows(nodes: int) -> int:
    """Points to spread or gather in one step, when each touches this many nodes."""
    return 2 ** max(4, (2**15 // nodes).bit_length() - 1)


def worth_planning(pairs: int, dim: int) -> bool:
    """Whether the plain sum is long enough that compiling another method could pay."""
    return pairs >= (2**24 if dim == 1 else 2**27)


def grid_shape(nodes: Array) -> tuple[int, ...]:
    """The next of a few shapes with at least these lengths; each new shape has to be compiled."""
    dim = len(nodes)
    if dim == 1:
        return (4 ** math.ceil(math.log(max(nodes[0], 16384), 4)),)
    if dim == 2 and max(nodes) <= 512:
        return 512, 512
    steps = (max(32, 2 ** (math.ceil(math.log2(length)) - dim)) for length in nodes)
    return tuple(step * math.ceil(length / step) for length, step in zip(nodes, steps, strict=True))


def grid_reach(nodes: float) -> int:
    """Likewise for half the width of a convolution."""
    return int(max(GRID_BLOCK, 2 ** math.ceil(math.log2(nodes))))


def choose_tile(
    platform: Platform,
    queries: Array,
    sources: int,
    *,
    products: bool,
    turned: bool,
    shifted: bool,
    reverse: bool,
    padded: bool,
) -> Tile:
    """The tile for ``(m, d)`` queries against this many sources.

    ``products``: exponents come from a matrix product. ``turned``: each pair's difference is
    multiplied by a matrix. ``shifted``: the careful method, which is the exception. ``reverse``:
    the sum will be transposed. ``padded``: up to three quarters of either array are padding, which
    only a tile smaller than the array can skip.
    """
    rows, dim = queries.shape
    totals, width = platform.totals // queries.dtype.itemsize, platform.queries
    # Unrolling pays only while the tile is not stored. Less of it compiles sooner.
    unroll = max(1, min(platform.unroll // (2 if shifted else 1), platform.unroll * 16 // dim))
    if products:
        totals, unroll = platform.totals, 1
    elif turned:
        totals, width, unroll = max(1, totals * 8 // dim), width // 8, 1
    elif reverse or dim > UNROLLED_DIM:
        totals, unroll = totals * 2, 1
    if padded:
        if rows * sources <= platform.serial:
            totals, width = 256, 128
        rows, sources = max(rows // 4, min(rows, 128)), sources // 4

    unroll = min(unroll, max(1, sources // 4))
    depth = -(-sources // unroll)
    # More than a few thousand additions to one total drift in float32.
    lanes = max(1, totals // min(rows, width), depth // 2048)
    if reverse and rows == 1:
        # Under `vmap` each query arrives alone, and the batch multiplies the tile unseen.
        lanes = min(lanes, 64)
    lanes = _even_part(depth, lanes)
    return Tile(_even_part(rows, max(16, totals // lanes), multiple=16), lanes, unroll)


def _even_part(size: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest equal parts, of about ``most`` at the most, that cover ``size``."""
    part = -(-size // -(-size // most))
    return min(size, -(-part // multiple) * multiple)
