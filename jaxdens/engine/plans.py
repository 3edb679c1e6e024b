"""Every choice that depends on the platform, the dimension or the dtype.

XLA's speed varies tenfold with the wording of a sum. The CPU figures were measured on jax 0.10.1
and 0.12.2; the accelerator's on an H100 with 0.11.2. Its costs of tiles and grids are guesses.
"""

import math
from typing import Any, NamedTuple

import jax

from jaxdens.engine.arrays import Array

# From this many dimensions, Gaussian exponents come from a matrix product.
PRODUCT_DIM = 24
REVERSE_PRODUCT_DIM = 4  # A reverse derivative stores its tiles anyway.
NEIGHBOUR_PRODUCT_DIM = 6  # There they only shortlist.

# Up to this many dimensions a loop over the axes is written out, so that it fuses with the sum.
UNROLLED_DIM = 32

FORWARD_DIM = 6  # Past this, cross-validation takes its Hessian by matrix products.

FUSED_PAIRS = 2**26  # Fewer than this do not repay loading Pallas.
TENSOR_DIMS = range(5, 129)

SPATIAL_TILE = 128  # Points that share a bounding box.
GRID_NODES = 2**24  # In one grid.
GRID_BLOCK = 64  # The side of the matrices that a convolution multiplies by.
COMPILED_BINNING = 2**21  # Fewer rows than this do not repay compiling.
COMPILED_TERMS = 2**23  # Nor do fewer terms of a formula with special functions.
EXACT_ROWS = 2**11  # A bandwidth selector bins more than these.
FOLDED_AXES = 3  # Past this many, a point has more copies than a pair has terms.
STREAMED_BYTES = 2**27  # A mapped file this large is not copied.
HOST_CHUNK = 2**16  # Points that the host works on while they are in its cache.

# XLA stops at 256-bit vectors unless asked. Only an outermost `jit` can ask.
COMPILER_OPTIONS = {"xla_cpu_prefer_vector_width": 512}

# A fit is a few hundred tiny loops, which jax 0.10 compiles far sooner with its older emitters.
FIT_COMPILER_OPTIONS = COMPILER_OPTIONS | (
    {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
)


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
    jobs: int  # Pairs of a query tile and a few source tiles that are summed side by side.
    chunk: int  # Points spread to a grid, or gathered from it, in one call.
    windows: int  # Nodes that they touch in one loop step.
    terms: int  # Rows times unknowns in one step of a likelihood's sum.
    resident: int  # Bytes of data that a device keeps. More are divided, or streamed.
    rows: int  # In one step of a traced loop that is linear in them.
    streamed: int  # Up to this many leftover queries are not worth keeping the sources for.
    native_exp: bool  # The hardware has a float32 exponential.
    pair_ns: float  # The time for one Gaussian pair in two dimensions.
    tile_ns: float  # The same when the host lists the tiles that matter.
    grid_ns: float  # The time for one unit of the planner's grid costs.
    host: bool = False  # NumPy and SciPy run on the same processor.
    scalar_log: bool = False  # XLA takes float64 logarithms one at a time.
    wide: bool = True  # The device has float64.
    fused: bool = False  # Large reductions run as Pallas kernels.


CPU = Platform(
    totals=2**18,
    queries=1024,
    unroll=8,
    serial=2**18,
    call=2**28,
    jobs=64,
    chunk=2**16,
    windows=2**15,
    terms=2**15,
    resident=2**31,
    rows=2**16,
    streamed=256,
    native_exp=False,
    pair_ns=0.4,
    tile_ns=0.4,
    grid_ns=1.0,
    host=True,
    scalar_log=jax.__version_info__ < (0, 12),
)
ACCELERATOR = Platform(
    totals=2**25,
    queries=2**14,
    unroll=16,
    serial=0,
    call=2**36,
    jobs=1024,
    chunk=2**18,
    windows=2**26,
    terms=2**24,
    resident=2**33,
    rows=2**24,
    streamed=0,
    native_exp=True,
    pair_ns=0.0025,
    tile_ns=0.02,
    grid_ns=0.03,
)
HOPPER = ACCELERATOR._replace(call=2**37, pair_ns=0.0015, fused=True)
TPU = ACCELERATOR._replace(wide=False, resident=2**32)


def get_platform(device: jax.Device) -> Platform:
    if device.platform in ("cpu", "tpu"):
        return CPU if device.platform == "cpu" else TPU
    hopper = getattr(device, "compute_capability", None) == "9.0"
    return HOPPER if hopper and jax.__version_info__ >= (0, 11, 2) else ACCELERATOR


def default_platform() -> Platform:
    default = jax.config.jax_default_device  # A device, a platform's name or None.
    return get_platform(default if hasattr(default, "platform") else jax.devices(default)[0])


def shared_platform(devices: list[jax.Device]) -> Platform:
    """The plan for one call on all these devices. Pallas kernels have run on single ones only."""
    one, count = get_platform(devices[0]), len(devices)
    one = ACCELERATOR if one.fused and count > 1 else one
    return one._replace(call=one.call * count, pair_ns=one.pair_ns / count)


def traced_accelerator() -> Platform:
    """The plan for a trace that is lowered for CUDA. XLA cannot share out a Pallas kernel."""
    device, *others = jax.devices()
    return ACCELERATOR if others or device.platform == "cpu" else get_platform(device)


def _is_large(platform: Platform, queries: int, sources: int) -> bool:
    return platform.fused and min(queries, sources) >= 256 and queries * sources >= FUSED_PAIRS


def fuses(platform: Platform, queries: Array, sources: int) -> bool:
    """Whether a reduction for these ``(m, d)`` queries runs as one Pallas kernel."""
    return _is_large(platform, len(queries), sources) and queries.shape[1] <= UNROLLED_DIM


def uses_tensor_cores(platform: Platform, queries: Array, sources: int) -> bool:
    """Likewise for Gaussian sums by float16 products."""
    fits = queries.dtype.itemsize == 4 and queries.shape[1] in TENSOR_DIMS
    return fits and _is_large(platform, len(queries), sources)


def rows_per_call(platform: Platform, sources: int, dim: int) -> int:
    """How many queries to send at once, so that calls are short and their buffers small."""
    return min(platform.call * 8 // (sources * (dim + 7)), platform.totals * 8 // (dim + 7))


def job_platform(platform: Platform) -> Platform:
    """The share of the device that falls to each of its jobs."""
    return platform._replace(totals=platform.totals // platform.jobs)


def for_cost(platform: Platform, cost: int) -> Platform:
    """The plan for a formula that holds so many numbers for each pair."""
    if cost == 1:
        return platform
    queries = max(8, platform.queries // cost)
    return platform._replace(totals=platform.totals // cost, queries=queries, unroll=2)


def window_rows(platform: Platform, nodes: int) -> int:
    """Points to spread or gather in one step, when each touches this many nodes."""
    return 2 ** max(4, (platform.windows // nodes).bit_length() - 1)


def gather_rows(platform: Platform, queries: int) -> int:
    """Queries to read from a grid in one call."""
    return 256 if queries <= 2048 else platform.chunk


def worth_planning(platform: Platform, pairs: int, dim: int) -> bool:
    """Whether the plain sum is long enough that compiling another method could pay."""
    return pairs * platform.pair_ns >= CPU.pair_ns * (2**24 if dim == 1 else 2**27)


def likelihood_rows(platform: Platform, unknowns: int, rows: int | None) -> int:
    """The rows in one chunk: a power of two, or an even part of unpadded ``rows``."""
    # A row's work may grow with the unknowns, and a dense Hessian repeats it for each of them.
    width = unknowns * (1 + min(unknowns, 128) // 16)
    most = 2 ** max(9, (platform.terms // width).bit_length() - 1)
    return most if rows is None else _even_part(rows, most)


def likelihood_tile(
    platform: Platform, queries: int, sources: int, width: int, padded: bool
) -> Tile:
    """The tile for any formula of a query and a source that have up to ``width`` numbers each."""
    totals = max(256, platform.totals // 8 // width)
    queries = _even_part(queries, platform.queries // (4 if padded and queries <= 4096 else 1))
    step = max(1, sources // (8 if padded else 2 if platform.host else 1))
    unroll = min(platform.unroll // 2, step)
    return Tile(queries, _even_part(-(-step // unroll), max(1, totals // queries)), unroll)


def validation_tile(platform: Platform, rows: int, sources: int, dim: int, folds: int) -> Tile:
    """The tile for a sum whose Hessian in ``dim`` bandwidths is wanted."""
    if dim > FORWARD_DIM:
        return Tile(
            _even_part(rows, 64), _even_part(sources, max(64, platform.terms // 4 // dim)), 1
        )
    return likelihood_tile(for_cost(platform, 1 + folds), rows, sources, dim, padded=False)


def likelihood_call(platform: Platform, nodes: int, rows: int) -> tuple[int, int]:
    """The padded numbers of nodes and rows for a call from the host. Each pair is compiled."""
    width = 4096 if nodes <= 4 * 4096 else platform.chunk
    lengths = 1, 64, 1024, max(2**14, platform.call // width)
    return width, next(length for length in lengths if rows <= length or length == lengths[-1])


def points_together(platform: Platform, points: int, terms: int) -> int:
    """At how many points to sum a likelihood of so many terms side by side."""
    return max(1, min(points, 4 * platform.terms // terms))


def fits_together(platform: Platform, fits: int, terms: int) -> int:
    """How many fits of a batch take their steps side by side. All wait for the slowest."""
    return _even_part(fits, max(1, platform.terms // 4 // terms))


def direct_selection(dtype: Any) -> int:
    """Up to so many times as many values as are wanted go straight to ``top_k``."""
    return 32 if dtype.itemsize == 4 else 6


def neighbour_tile(
    platform: Platform, queries: int, sources: int, dim: int, count: int
) -> tuple[int, int, int]:
    """Queries in a block, sources in a group, and groups in a tile."""
    group = min(16, 2 ** max(0, round(math.log2(sources / count / (4 + dim / 4)) / 2)))
    each = sources // group + count * group * dim  # Numbers that a query holds.
    block = _even_part(queries, max(1, min(platform.queries // 2, platform.totals * 32 // each)))
    width = _even_part(-(-sources // group), max(16, 4 * platform.totals // block // group), 16)
    return block, group, width


def neighbour_method(platform: Platform, queries: int, sources: int, dim: int) -> str:
    """How to search known points: by SciPy's "tree", by "tiles", or through all "pairs"."""
    prunable = dim <= math.log2(sources) - 8
    if platform.host:
        return "tree" if prunable or queries * sources * dim < 2**27 or queries < 32 else "pairs"
    return "tiles" if prunable and dim <= 4 and queries * sources > 2**30 else "pairs"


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
    if platform.host and not padded:
        # XLA inlines a loop of one step into the sum of its lanes, which is then 25 times slower.
        lanes = min(lanes, max(1, depth // 4))
    lanes = _even_part(depth, lanes)
    return Tile(_even_part(rows, max(16, totals // lanes), multiple=16), lanes, unroll)


def _even_part(size: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest equal parts, of about ``most`` at the most, that cover ``size``."""
    part = -(-size // -(-size // most))
    return min(size, -(-part // multiple) * multiple)
