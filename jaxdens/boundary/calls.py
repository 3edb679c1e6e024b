"""Running the engine on known values: in float64, at a few padded sizes, a chunk at a time."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxdens.boundary.arrays import on_host
from jaxdens.boundary.warnings import warn
from jaxdens.engine import plans, sharding
from jaxdens.engine.arrays import Array, pad_rows, standard_promotion
from jaxdens.engine.tiling import Used

PROGRESS_DELAY = 2.0  # Seconds.

# `method(queries, sources, used)` gives one value a query, or NaN to pass it to the next method.
Method = Callable[..., Array]


@contextmanager
def host_scope() -> Iterator[None]:
    """Compute at once, in the widest floats and on the chosen devices, whatever surrounds this."""
    mesh = sharding.CHOSEN.get()
    plain = mesh is None and jax.sharding.get_abstract_mesh().empty
    with (
        jax.core.eval_context(),
        nullcontext() if plain else jax.set_mesh(mesh),
        jax.enable_x64(platform().wide),
        jax.debug_nans(False),  # Methods pass queries on by giving NaN.
        _transfers(),
        standard_promotion(),
    ):
        yield


def _transfers() -> Any:
    """Allow them. That context is slow to enter, so it is skipped if nothing guards them."""
    ways = "host_to_device", "device_to_device", "device_to_host"
    guarded = any(getattr(jax.config, f"jax_transfer_guard_{way}") for way in ways)
    return jax.transfer_guard("allow") if guarded else nullcontext()


def platform() -> plans.Platform:
    """The plan for the devices that a call from the host will run on."""
    mesh = sharding.CHOSEN.get()
    return plans.default_platform() if mesh is None else plans.shared_platform(list(mesh.devices))


def device_count() -> int:
    mesh = sharding.CHOSEN.get()
    return 1 if mesh is None else mesh.size


def lacks(dtype: Any) -> bool:
    """Whether the device cannot work in this type. If so, the caller is told."""
    if dtype != np.float64 or platform().wide:
        return False
    warn(
        "this device has no float64, so data are centred in float64 on the host and then worked on "
        "in float32, which gives about six digits; pass float32 data to accept that",
        UserWarning,
    )
    return True


def bucket(rows: int, dim: int) -> int:
    """The padded length for this many rows. Steps are coarse, since padding is not computed."""
    if (count := device_count()) > 1:  # A device that held only padding would be idle.
        return count * snug(-(-rows // count), 128)
    size = 256
    while size < rows:
        size *= 4 if size * dim < 2**19 else 2
    return size


def snug(rows: int, least: int) -> int:
    """A padded length within a quarter of this one, for work in which padding is computed."""
    return rows + -rows % max(least, 2 ** (rows.bit_length() - 3))


def pad(arrays: Any, rows: int, start: int = 0) -> Any:
    """So many rows of each array in a named tuple, filled out with zeros."""
    end = start + rows
    return arrays._make([a if a is None else pad_rows(a[start:end], rows) for a in arrays])


def take(arrays: Any, rows: Array) -> Any:
    """These rows of each array in a tree."""
    return jax.tree.map(itemgetter(rows), arrays)


def to_device(tree: Any) -> Any:
    """Arrays that nothing else will write to, kept on the device in their own dtypes."""
    mesh = sharding.CHOSEN.get()
    if mesh is None:  # This may be under a `vmap` over a mesh, which cannot be left.
        with jax.core.eval_context(), jax.enable_x64(platform().wide), _transfers():
            return jax.device_put(tree)
    with host_scope():
        longest = max(len(leaf) for leaf in jax.tree.leaves(tree) if leaf.ndim)
        divided = not sharding.fits(tree) and longest % mesh.size == 0

        def place(leaf: Array) -> Array:
            axes = mesh.axis_names if divided and leaf.shape[:1] == (longest,) else ()
            return jax.device_put(leaf, NamedSharding(mesh, PartitionSpec(*axes)))

        return jax.tree.map(place, tree)


def run(methods: Sequence[Method], queries: Any, sources: Any, count: int) -> Array:
    """One value for each query, against padded ``sources`` that have ``count`` real rows.

    ``queries`` is a named tuple that starts with an ``(m, d)`` array. A later method is compiled
    only when an earlier one leaves it some query.
    """
    dim = queries[0].shape[1]
    most = plans.rows_per_call(platform(), count, dim) // 2

    def apply(method: Method, queries: Any) -> Array:
        total = len(queries[0])
        size = 8 if total <= 8 else bucket(min(total, most), dim)
        return run_in_chunks(method, queries, sources, size, count)

    values = apply(methods[0], queries)
    for method in methods[1:]:
        gaps = np.isnan(values)
        if not gaps.any():
            break
        values[gaps] = apply(method, take(queries, gaps))
    return values


@partial(jax.jit, static_argnums=0, compiler_options=plans.COMPILER_OPTIONS)
def _call(method: Method, queries: Any, sources: Any, used: Array) -> Array:
    return method(queries, sources, Used(*used))


def run_in_chunks(method: Method, queries: Any, sources: Any, size: int, count: int = 0) -> Array:
    """One method, on ``size`` queries a call. Ctrl-C gets through between calls."""
    total = len(queries[0])
    values = np.empty(total, queries[0].dtype)
    with host_scope():
        for start in with_progress(range(0, total, size)):
            rows = min(size, total - start)
            result = _call(method, pad(queries, size, start), sources, np.array([rows, count]))
            values[start : start + rows] = on_host(result)[:rows]
    return values


def with_progress(chunks: range) -> Iterable[int]:
    if len(chunks) < 2 or not ("ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())):
        return chunks
    from tqdm import tqdm

    bar = "jaxdens {percentage:3.0f}%|{bar}| {elapsed} spent, {remaining} left"
    return tqdm(chunks, delay=PROGRESS_DELAY, leave=False, bar_format=bar)
