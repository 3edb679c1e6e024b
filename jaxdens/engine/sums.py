"""Weighted log kernel sums that can be traced and differentiated."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxdens.engine import sharding
from jaxdens.engine.arrays import Array, log_total, namespace, pad_each
from jaxdens.engine.derivatives import log_sums
from jaxdens.engine.entry import entry
from jaxdens.engine.methods import Queries
from jaxdens.engine.profiles import Profile, get_profile
from jaxdens.engine.roots import root_of, symmetric_root
from jaxdens.engine.sources import Frame, Rows, Sources, prepare
from jaxdens.engine.tiling import Used


@partial(jax.jit, static_argnames=("kernel", "product"))
@entry
def kernel_logsumexp(
    queries: Array,
    data: Array,
    weights: Array = None,
    bandwidth: Array = 1.0,
    *,
    kernel: str = "gaussian",
    product: bool = False,
    skip: Array = None,
) -> jax.Array:
    """``log sum_i w_i K(H^(-1/2) (q - x_i))`` for each query ``q``, with ``K(0) = 1``.

    Nothing is normalised, and bad values give NaN. Memory is linear in n + m,
    for derivatives too, and those are finite at zero distance, at zero weight and outside the
    kernel's support.

    Parameters
    ----------
    queries : (m, d) array
    data : (n, d) array
    weights : (n,) array, optional
        Not negative. The default is ones.
    bandwidth : float, (d,) array or (d, d) array
        ``h``, one ``h`` per axis, or the matrix ``H``.
    kernel, product
        As for `jaxdens.KDE`.
    skip : (m,) integer array, optional
        For each query, a row of ``data`` to leave out.

    Returns
    -------
    (m,) array

    Examples
    --------
    >>> import jax.numpy as jnp
    >>> kernel_logsumexp(jnp.array([[40.0]]), jnp.zeros((1, 1)))
    Array([-800.], dtype=float32)
    """
    queries, data, weights, root = common_arguments(queries, data, weights, bandwidth)
    profile = get_profile(kernel, product)
    root = symmetric_root(root) if profile.product else root
    sources, frame = prepare(data, weights, root, profile, data.dtype)
    return sum_at(queries, skip, sources, frame, partial(traced_sums, profile))


def divided(
    add_up: Callable[[Queries, Sources, Used], Array],
    queries: Queries,
    sources: Sources,
    used: Used,
) -> Array:
    """Log sums, over the devices of any mesh."""

    def part(queries: Queries, rows: Rows, rest: Sources, used: Used, start: Array) -> Array:
        queries = queries if queries.skip is None else queries._replace(skip=queries.skip - start)
        return add_up(queries, rest._replace(rows=rows), used)

    rest: Any = sources._replace(rows=None)  # type: ignore[arg-type]
    return sharding.over_pairs(
        part, queries, sources.rows, rest, used, merge=log_total, lengthen=pad_each
    )


def traced_sums(profile: Profile, queries: Queries, sources: Sources) -> Array:
    return divided(
        lambda queries, sources, _: log_sums(profile, queries, sources), queries, sources, Used()
    )


def common_arguments(
    queries: Array, data: Array, weights: Array, bandwidth: Array
) -> tuple[Array, Array, Array, Array]:
    """Queries, data, weights and the bandwidth's root, in one floating dtype."""
    if queries.ndim != 2 or queries.shape[1:] != data.shape[1:]:
        raise ValueError(
            f"queries and data must be (m, d) and (n, d): {queries.shape}, {data.shape}"
        )
    dtype = jnp.promote_types(jnp.result_type(queries, data, float), jnp.float32)
    weights = jnp.ones(len(data), dtype) if weights is None else weights.astype(dtype)
    return (
        queries.astype(dtype),
        data.astype(dtype),
        weights,
        root_of(jnp.asarray(bandwidth, dtype)),
    )


def sum_at(
    points: Array,
    skip: Array,
    sources: Sources,
    frame: Frame,
    add_up: Callable[[Queries, Sources], Array],
) -> Array:
    """Run ``add_up`` on points in the caller's units, which may be infinite or NaN."""
    xp = namespace(points, *frame)
    dtype = sources.metric.dtype
    if not len(points):
        return xp.zeros(0, dtype)
    finite = xp.isfinite(points)
    if xp is not jnp and finite.all():
        return add_up(Queries(frame.place(points, dtype), skip), sources) + frame.log_weight
    values = add_up(Queries(frame.place(xp.where(finite, points, 0), dtype), skip), sources)
    xp = namespace(values)
    # For the rest, -|x| sums to minus infinity or to NaN, as it should.
    values = xp.where(finite.all(axis=1), values, xp.where(finite, 0, -abs(points)).sum(axis=1))
    # The factor is one, or NaN so that bad sources spoil the derivatives as well.
    return ((values + frame.log_weight) * (1 + 0 * frame.log_weight)).astype(dtype)
