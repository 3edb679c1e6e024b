"""The pairwise reduction as one GPU kernel, whose derivatives are again such reductions.

Its operands are columns, each with one number for every query or for every source. A tangent is a
sum over the same pairs with more columns. A cotangent of the sources is a sum over the queries, so
the two sides change places. No tile is ever stored, at any order.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxdens.engine.arrays import Array, standard_promotion

_Pair = Callable[..., Sequence[Array]]

_reduction = Primitive("jaxdens_reduce_pairs")
_reduction.multiple_results = True


def reduce_fused(
    pair: Callable[[Any, Any, Any], Array],
    queries: Any,
    sources: Any,
    shared: Any,
    counts: Array,
    largest: bool,
) -> Array:
    """See `tiling.reduce_pairs`. Here ``pair`` receives each vector as a tuple of its elements."""
    rows = len(jax.tree.leaves(queries)[0])
    shared = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (rows, *leaf.shape)), shared)
    split = jax.tree.map(lambda a: a if a.ndim == 1 else tuple(a.T), (queries, sources, shared))
    columns, tree = jax.tree.flatten(split)
    sides = tuple(k != 1 for k, part in enumerate(split) for _ in jax.tree.leaves(part))

    def of_columns(*tiles: Array) -> list[Array]:
        return [pair(*jax.tree.unflatten(tree, tiles))]

    return _bind(of_columns, counts, columns, sides, [columns[0].dtype], largest)[0]


def _bind(
    pair: _Pair,
    counts: Array,
    columns: Sequence[Array],
    of_queries: tuple[bool, ...],
    dtypes: Sequence[Any],
    largest: bool = False,
) -> list[Array]:
    options = {"pair": pair, "of_queries": of_queries, "dtypes": tuple(dtypes), "largest": largest}
    return _reduction.bind(counts, *columns, **options)


def _results(counts: Any, *columns: Any, of_queries: Any, dtypes: Any, **_: Any) -> list[Any]:
    return [jax.core.ShapedArray(columns[of_queries.index(True)].shape, dtype) for dtype in dtypes]


@standard_promotion()
def _run(counts: Array, *columns: Array, **options: Any) -> list[Array]:
    from jaxdens.engine.hopper import reduce_columns

    pair, of_queries, largest = (options[name] for name in ("pair", "of_queries", "largest"))
    results = _results(counts, *columns, **options)
    return reduce_columns(pair, counts, columns, of_queries, results, largest)


def _varying(pair: _Pair, tiles: Sequence[Array], moving: Sequence[int]) -> _Pair:
    """``pair`` as a function of some of its arguments, with the rest held at ``tiles``."""
    return lambda *some: pair(
        *(dict(enumerate(tiles)) | dict(zip(moving, some, strict=True))).values()
    )


def _jvp(primals: Any, tangents: Any, **options: Any) -> tuple[list[Array], list[Array]]:
    (counts, *columns), sides = primals, options["of_queries"]
    moving = [k for k, tangent in enumerate(tangents[1:]) if not isinstance(tangent, ad.Zero)]

    def slope(*tiles: Array) -> Sequence[Array]:
        pair = _varying(options["pair"], tiles[: len(sides)], moving)
        return jax.jvp(pair, tuple(tiles[k] for k in moving), tiles[len(sides) :])[1]

    columns += [tangents[1 + k] for k in moving]
    slopes = _bind(
        slope, counts, columns, sides + tuple(sides[k] for k in moving), options["dtypes"]
    )
    return _reduction.bind(*primals, **options), slopes


def _transpose(cotangents: Any, counts: Array, *columns: Any, **options: Any) -> list[Array]:
    sides, cotangents = options["of_queries"], list(map(ad.instantiate_zeros, cotangents))
    known = [k for k, column in enumerate(columns) if not ad.is_undefined_primal(column)]

    def pull_back(linear: list[int], *tiles: Array) -> Sequence[Array]:
        given, zero = dict(zip(known, tiles, strict=False)), 0 * tiles[-1]
        pair = _varying(options["pair"], [given.get(k, zero) for k in range(len(sides))], linear)
        return jax.vjp(pair, *[zero] * len(linear))[1](list(tiles[len(known) :]))

    results: dict[int, Array] = {}
    for side in (True, False):
        linear = [k for k in range(len(sides)) if k not in known and sides[k] == side]
        if linear:
            operands = [columns[k] for k in known] + cotangents
            of_side = *(sides[k] == side for k in known), *[side] * len(cotangents)
            dtypes = [columns[k].aval.dtype for k in linear]
            ordered = counts if side else counts[::-1]
            sums = _bind(partial(pull_back, linear), ordered, operands, of_side, dtypes)
            results.update(zip(linear, sums, strict=True))
    return [None, *map(results.get, range(len(sides)))]


def _batch(_: Any, operands: Any, axes: Any, **options: Any) -> tuple[list[Array], list[Any]]:
    """One member after another, since each is large enough to fill the device."""
    moving = [k for k, axis in enumerate(axes) if axis is not None]
    reduction = partial(_reduction.bind, **options)
    if not moving:
        return reduction(*operands), [None] * len(options["dtypes"])
    batches = [jnp.moveaxis(operands[k], axes[k], 0) for k in moving]
    results = lax.map(lambda member: _varying(reduction, operands, moving)(*member), batches)
    return results, [0] * len(results)


_reduction.def_abstract_eval(_results)
_reduction.def_impl(_run)
mlir.register_lowering(_reduction, mlir.lower_fun(_run, multiple_results=True))
ad.primitive_jvps[_reduction] = _jvp
ad.primitive_transposes[_reduction] = _transpose
batching.fancy_primitive_batchers[_reduction] = _batch
