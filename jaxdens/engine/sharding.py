"""Dividing work among the devices of a mesh. With no mesh, each function is a plain call.

A mesh comes from the context or from the types of traced arrays. Inside the package its axes are
automatic, so that XLA partitions whatever is linear, and only the loops have to be divided here.

A *closed* function uses no traced value but its arguments, and runs under `shard_map`. Any other,
such as a caller's model, would mix two kinds of mesh there. It is mapped over a divided first axis.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from jaxdens.engine import plans
from jaxdens.engine.arrays import Array, is_traced, repeat_last
from jaxdens.engine.tiling import Used

CHOSEN: ContextVar[Mesh | None] = ContextVar("mesh", default=None)  # For calls on known values.
_DIVIDED = ContextVar("divided", default=False)

Lengthen = Callable[[Any, int], Any]  # Adds rows that change nothing, up to this length.


def meshes(*trees: Any) -> list[AbstractMesh]:
    """Those of the context and of the traced leaves, unless they are empty."""
    found = [jax.typeof(a).sharding.mesh for a in jax.tree.leaves(trees) if is_traced(a)]
    return [mesh for mesh in (jax.sharding.get_abstract_mesh(), *found) if not mesh.empty]


def mesh_for(*trees: Any) -> AbstractMesh | None:
    """The mesh to divide over. There is none within work that is divided already."""
    found = meshes(*trees)
    usable = found and found[0].size > 1 and all(mesh.are_all_axes_auto for mesh in found)
    return found[0] if usable and not _DIVIDED.get() else None


@contextmanager
def undivided() -> Iterator[None]:
    token = _DIVIDED.set(True)
    try:
        yield
    finally:
        _DIVIDED.reset(token)


def by_rows(
    function: Callable[..., Any],
    rows: Any,
    shared: Any = None,
    used: Array = None,
    closed: bool = True,
) -> Any:
    """``function(rows, shared, used)``, whose entry for each row depends on no other row."""
    mesh, total = mesh_for(rows, shared), _length(rows)
    if mesh is None or total < mesh.size:
        return function(rows, shared, used)
    results = _on_each(
        lambda *parts: function(*parts[:3]), mesh, rows, shared, used, repeat_last, closed
    )
    return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[:total], results)


def add_up(function: Callable[..., Any], rows: Any, used: Array, lengthen: Lengthen) -> Any:
    """``function(rows, used)``, which is a sum over the rows."""
    mesh = mesh_for(rows)
    if mesh is None or _length(rows) < 16 * mesh.size:
        return function(rows, used)
    parts = _on_each(
        lambda rows, _, used, start: function(rows, used), mesh, rows, None, used, lengthen, False
    )
    return jax.tree.map(lambda leaf: leaf.sum(axis=0, dtype=leaf.dtype), parts)


def over_pairs(
    function: Callable[..., Any],
    queries: Any,
    sources: Any,
    shared: Any,
    used: Used,
    *,
    merge: Callable[[Any], Any],
    lengthen: Lengthen,
    least: int = 1,
    closed: bool = True,
) -> Any:
    """``function(queries, sources, shared, used, start)``, which gives an entry for each query.

    ``merge`` joins its stacked results for parts of the sources, which begin at row ``start`` and
    have at ``least`` so many rows.
    """
    mesh = mesh_for(queries, sources, shared)
    if mesh is None:
        return function(queries, sources, shared, used, 0)

    def of_sources(part: Any, rest: Any, count: Array, start: Array) -> Any:
        return function(rest[0], part, rest[1], Used(rest[2], count), start)

    def of_queries(part: Any, rest: Any, count: Array) -> Any:
        return function(part, rest[0], rest[1], Used(count, rest[2]), 0)

    # Known data are copied to each device if they fit. Traced ones may be divided already, so the
    # shorter side is the one that is copied.
    longer = CHOSEN.get() is None and _length(sources) >= _length(queries)
    if (longer or not fits(sources)) and _length(sources) >= least * mesh.size:
        rest = queries, shared, used.queries
        return merge(_on_each(of_sources, mesh, sources, rest, used.sources, lengthen, closed))
    return by_rows(of_queries, queries, (sources, shared, used.sources), used.queries, closed)


def fits(tree: Any) -> bool:
    """Whether one device should hold all of these arrays."""
    size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
    return size <= plans.default_platform().resident


def _length(tree: Any) -> int:
    return len(jax.tree.leaves(tree)[0])


def _on_each(
    function: Any,
    mesh: AbstractMesh,
    rows: Any,
    shared: Any,
    used: Array,
    lengthen: Lengthen,
    closed: bool,
) -> Any:
    """``function(rows, shared, used, start)`` of each device's rows, stacked on a first axis."""
    length, divided = -(-_length(rows) // mesh.size), PartitionSpec(mesh.axis_names)
    spread = partial(lax.with_sharding_constraint, shardings=NamedSharding(mesh, divided))
    rows = jax.tree.map(jnp.asarray, lengthen(rows, length * mesh.size))
    rows = jax.tree.map(lambda leaf: leaf.reshape(mesh.size, length, *leaf.shape[1:]), rows)
    # All devices take as many steps as the first, which has the most real rows.
    rest = shared, used if used is None else jnp.minimum(used, length)
    starts = jnp.arange(mesh.size, dtype=jnp.int32) * length

    def one(part: Any, rest: Any) -> Any:
        return function(part[0], *rest, part[1])

    def local(part: Any, rest: Any) -> Any:
        results = one(jax.tree.map(lambda leaf: leaf[0], part), rest)
        return jax.tree.map(lambda leaf: leaf[None], results)

    if closed:
        specs = {"in_specs": (divided, PartitionSpec()), "out_specs": divided}
        return jax.shard_map(local, mesh=mesh, check_vma=False, **specs)((rows, starts), rest)  # type: ignore[call-overload]
    with undivided():
        return spread(jax.vmap(one, (0, None))(spread((rows, starts)), rest))
