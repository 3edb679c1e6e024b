"""Pallas kernels for NVIDIA's Hopper GPUs, which keep whole tiles of pairs in registers.

One program takes a block of queries and a share of the sources, and the callers combine the shares.
Import this module only when a kernel is needed: Pallas takes over a second to load.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.extend.core import Literal, primitives

from jaxdens.engine import blocks
from jaxdens.engine.arrays import Array, pad_rows

_TILE = plgpu.Layout.WGMMA  # Each thread holds two rows of every 64, and two columns of every 8.
_ROWS, _COLUMNS = _TILE.reduce(1), _TILE.reduce(0)


def reduce_columns(
    pair: Callable[..., Sequence[Array]],
    counts: Array,
    columns: Sequence[Array],
    of_queries: Sequence[bool],
    results: Sequence[Any],
    largest: bool,
) -> list[Array]:
    """For each query, the sum or the largest over the sources of each result of ``pair``.

    ``pair`` takes one argument for each column and works element by element. ``counts`` holds how
    many queries and sources are real, and ``results`` the shapes and dtypes to return.
    """
    dtype, (queries,) = results[0].dtype, results[0].shape
    sources = len(columns[of_queries.index(False)])
    block = blocks.register_block(queries, sources, sum(of_queries), len(results), dtype.itemsize)
    combine, gather = (jnp.maximum, jnp.max) if largest else (jnp.add, jnp.sum)
    identity = -np.inf if largest else 0

    def program(counts: Any, *refs: Any) -> None:
        first, share = lax.axis_index("queries") * block.queries, lax.axis_index("sources")
        rows, shape = pl.ds(first, block.queries), (block.queries, 8)
        near = {k: _spread(refs[k].at[rows], shape, 0) for k, own in enumerate(of_queries) if own}

        formula = jax.make_jaxpr(pair)(*(jax.ShapeDtypeStruct(shape, c.dtype) for c in columns))

        def add_columns(start: Array, step: Array, totals: list[Array]) -> list[Array]:
            tiles = (
                near[k] if k in near else _spread(ref.at[pl.ds(start + 8 * step, 8)], shape, 1)
                for k, ref in enumerate(refs[: len(columns)])
            )
            return list(map(combine, totals, _inline(formula, *tiles)))

        def add_chunk(k: Array, totals: list[Array]) -> list[Array]:
            # Each chunk starts afresh, since a long run of additions drifts in float32.
            add = partial(add_columns, (k * block.shares + share) * block.sources)
            parts = [_full(shape, identity, dtype) for _ in results]
            parts = _loop(block.sources // 8, add, parts)
            return [combine(a, gather(b, axis=1)) for a, b in zip(totals, parts, strict=True)]

        chunks = _steps(counts[1] - share * block.sources, block)
        totals = [_full(shape[:1], identity, dtype) for _ in results]
        totals = _loop(lax.select(first < counts[0], chunks, 0 * chunks), add_chunk, totals)
        for ref, total in zip(refs[len(columns) :], totals, strict=True):
            ref[share, rows] = total

    sizes = (block.queries if side else block.sources for side in of_queries)
    columns = list(map(_fill_out, columns, sizes))
    parts = _launch(program, block, queries, [dtype] * len(results))(counts, *columns)
    return [gather(part, axis=0)[:queries] for part in parts]


def log2_sum_of_products(counts: Array, near: Array, far: Array, skip: Array, void: float) -> Array:
    """``log2 sum_j 2^(near_i . far_j)`` on the tensor cores, for float16 rows.

    Rows of ``far`` are added to fill its last tile, with ``void`` in their last column, where
    ``near`` must hold ones. ``skip`` is ``None``, or for each query a ``j`` to leave out.
    """
    queries, depth = near.shape
    block = blocks.tensor_block(queries, len(far), depth)
    shape = block.queries, block.sources
    swizzle = next(size for size in (128, 64, 32) if 2 * depth % size == 0)
    transforms = (
        plgpu.TilingTransform((8, swizzle // 2)),  # type: ignore[abstract]
        plgpu.SwizzleTransform(swizzle),  # type: ignore[abstract]
    )

    def program(counts: Any, near: Any, far: Any, skips: Any, *refs: Any) -> None:
        peaks, totals, left, barrier = refs
        first, share = lax.axis_index("queries") * block.queries, lax.axis_index("sources")
        rows, steps = pl.ds(first, block.queries), _steps(counts[1], block)

        def add_tile(index: tuple[Array], right: Any, state: Any) -> tuple[Array, Array]:
            def multiply(products: Any) -> Array:
                plgpu.wgmma(products, left, right.transpose((1, 0)))
                return products[...]

            exponents = pl.run_scoped(multiply, plgpu.ACC(shape, np.float32))
            if skip is not None:
                own = _spread(skips.at[rows], shape, 0) - (share * steps + index[0]) * shape[1]
                numbers = plgpu.broadcasted_iota(np.int32, shape, 1, layout=_TILE)
                exponents = jnp.where(numbers == own, np.float32(void), exponents)
            peak = jnp.maximum(state[0], exponents.max(axis=1))
            terms = jnp.exp2(exponents - lax.broadcast_in_dim(peak, shape, (0,)))
            return peak, state[1] * jnp.exp2(state[0] - peak) + terms.sum(axis=1)

        @pl.when(first < counts[0])
        def _() -> None:
            plgpu.copy_gmem_to_smem(near.at[rows], left, barrier)
            plgpu.barrier_wait(barrier)
            tiles = plgpu.BlockSpec(
                (block.sources, depth), lambda k: (share * steps + k, 0), transforms=transforms
            )
            state = tuple(_full(shape[:1], value, np.float32) for value in (void, 0))
            peaks[share, rows], totals[share, rows] = plgpu.emit_pipeline(
                add_tile, grid=(steps,), in_specs=[tiles], max_concurrent_steps=2, init_carry=state
            )(far)

    skips = jnp.zeros(queries, np.int32) if skip is None else skip.astype(np.int32)
    near, skips = _fill_out(near, block.queries), _fill_out(skips, block.queries)
    far = _fill_out(far, block.shares * block.sources).at[len(far) :, -1].set(void)
    scratch = plgpu.SMEM((block.queries, depth), np.float16, transforms=transforms), plgpu.Barrier()
    launch = _launch(program, block, queries, [np.float32] * 2, scratch)
    peaks, totals = (part[:, :queries] for part in launch(counts, near, far, skips))
    peak = peaks.max(axis=0)
    return peak + jnp.log2((totals * jnp.exp2(peaks - peak)).sum(axis=0))


def _inline(formula: Any, *arguments: Array) -> list[Array]:
    """Evaluate a jaxpr without the calls and the autodiff primitives, which Mosaic lacks."""
    values = dict(zip(formula.jaxpr.invars, arguments, strict=True))

    def read(variables: Any) -> list[Array]:
        return [v.val if isinstance(v, Literal) else values[v] for v in variables]

    for step in formula.jaxpr.eqns:
        called, inputs = (
            step.params.get("jaxpr") or step.params.get("call_jaxpr"),
            read(step.invars),
        )
        if called:
            outputs = _inline(called, *inputs)
        elif step.primitive is primitives.add_jaxvals_p:
            outputs = [lax.add(*inputs)]
        else:
            outputs = [step.primitive.bind(*inputs, **step.params)]
        values.update(zip(step.outvars, outputs, strict=True))
    return read(formula.jaxpr.outvars)


def _launch(
    program: Any, block: blocks.Block, queries: int, dtypes: Sequence[Any], scratch: Any = ()
) -> Callable[..., Sequence[Array]]:
    """The program on its grid, with one row in each output for each share of the sources."""
    grid = -(-queries // block.queries), block.shares
    shape = block.shares, grid[0] * block.queries
    return plgpu.kernel(
        program,
        out_type=[jax.ShapeDtypeStruct(shape, dtype) for dtype in dtypes],
        scratch_types=scratch,
        grid=grid,
        grid_names=("queries", "sources"),
        # This selects the hardware's exponential, which is right to two rounding steps.
        compiler_params=plgpu.CompilerParams(approx_math=dtypes[0] == np.float32),
    )


def _steps(sources: Array, block: blocks.Block) -> Array:
    """How many steps all the shares together need for this many sources."""
    return pl.cdiv(sources, jnp.int32(block.shares * block.sources))


def _spread(ref: Any, shape: tuple[int, int], axis: int) -> Array:
    """A vector in memory, laid along one axis of a tile and repeated along the other."""
    vector = plgpu.load(ref, layout=(_ROWS, _COLUMNS)[axis], optimized=False)
    return plgpu.layout_cast(lax.broadcast_in_dim(vector, shape, (axis,)), _TILE)


def _full(shape: tuple[int, ...], value: float, dtype: Any) -> Array:
    return plgpu.layout_cast(jnp.full(shape, value, dtype), _TILE if len(shape) == 2 else _ROWS)


def _loop(steps: Array, step: Callable[[Array, Any], Any], state: Any) -> Any:
    return lax.fori_loop(np.int32(0), jnp.asarray(steps, np.int32), step, state)


def _fill_out(array: Array, multiple: int) -> Array:
    return pad_rows(jnp.asarray(array), len(array) + -len(array) % multiple)
