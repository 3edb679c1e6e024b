"""Weighted log kernel sums that can be traced and differentiated."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxdens.engine import plans
from jaxdens.engine.arrays import Array, namespace
from jaxdens.engine.batching import any_at_all, fill_gaps, merge_batches
from jaxdens.engine.methods import Method, Queries, loses_digits, methods
from jaxdens.engine.profiles import Profile, get_profile
from jaxdens.engine.roots import root_of, symmetric_root
from jaxdens.engine.sources import Frame, Sources, prepare
from jaxdens.engine.tiling import Used


@partial(jax.jit, static_argnames=("kernel", "product"))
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

    Nothing is normalised and nothing is checked: bad values give NaN. Memory is linear in n + m,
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
    dtype = jnp.promote_types(jnp.result_type(queries, data, float), jnp.float32)
    weights = jnp.ones(len(data), dtype) if weights is None else weights.astype(dtype)
    profile = get_profile(kernel, product)
    root = root_of(jnp.asarray(bandwidth, dtype))
    root = symmetric_root(root) if profile.product else root
    sources, frame = prepare(data.astype(dtype), weights, root, profile, dtype)
    return sum_at(queries, skip, sources, frame, partial(log_sums, profile))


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
    finite = xp.isfinite(points)
    if xp is not jnp and finite.all():
        return add_up(Queries(frame.place(points, dtype), skip), sources) + frame.log_weight
    values = add_up(Queries(frame.place(xp.where(finite, points, 0), dtype), skip), sources)
    xp = namespace(values)
    # For the rest, -|x| sums to minus infinity or to NaN, as it should.
    values = xp.where(finite.all(axis=1), values, xp.where(finite, 0, -abs(points)).sum(axis=1))
    # The factor is one, or NaN so that bad sources spoil the derivatives as well.
    return ((values + frame.log_weight) * (1 + 0 * frame.log_weight)).astype(dtype)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _log_sums(profile: Profile, queries: Queries, sources: Sources) -> Array:
    return merge_batches(partial(_per_platform, _values, profile))(queries, sources)


@partial(_log_sums.defjvp, symbolic_zeros=True)
def _log_sums_jvp(profile: Profile, primals: Any, tangents: Any) -> tuple[Array, Array]:
    if all(isinstance(leaf, SymbolicZero) for leaf in jax.tree.leaves(tangents[1])):
        # Each value depends on its own query alone, so these slopes can be batched as values are.
        values, slopes = _with_slopes(profile, *primals)
        return values, (slopes * tangents[0].points).sum(axis=1)
    return _partial_jvp(partial(_per_platform, _differentiable, profile), primals, tangents)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_slopes(profile: Profile, queries: Queries, sources: Sources) -> tuple[Array, Array]:
    return merge_batches(partial(_slopes, profile, merged=True))(queries, sources)


@partial(_with_slopes.defjvp, symbolic_zeros=True)
def _with_slopes_jvp(profile: Profile, primals: Any, tangents: Any) -> Any:
    return _partial_jvp(partial(_slopes, profile, merged=False), primals, tangents)


log_sums = jax.jit(_log_sums, static_argnums=0)


def _partial_jvp(function: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    """`jax.jvp` that leaves the arguments whose tangents are known to be zero out of it."""
    leaves, tree = jax.tree.flatten(primals)
    moving = {
        k: tangent
        for k, tangent in enumerate(jax.tree.leaves(tangents))
        if not isinstance(tangent, SymbolicZero)
    }

    def of_moving(chosen: dict[int, Array]) -> Any:
        return function(*tree.unflatten(chosen.get(k, leaf) for k, leaf in enumerate(leaves)))

    return jax.jvp(of_moving, ({k: leaves[k] for k in moving},), (moving,))


def _slopes(
    profile: Profile, queries: Queries, sources: Sources, merged: bool
) -> tuple[Array, Array]:
    """The values, and the gradient of each in its own query."""

    def at(points: Array) -> Array:
        add_up = partial(_differentiable, merged=merged)
        return _per_platform(add_up, profile, queries._replace(points=points), sources)

    values, back = jax.vjp(at, queries.points)
    return values, back(jnp.ones_like(values))[0]


def _per_platform(
    function: Callable[..., Array], profile: Profile, queries: Queries, sources: Sources
) -> Array:
    if not len(queries.points):
        return jnp.zeros(0, queries.points.dtype)
    cpu, default = (partial(function, profile, plan) for plan in (plans.CPU, plans.ACCELERATOR))
    return lax.platform_dependent(queries, sources, cpu=cpu, default=default)


def _values(
    profile: Profile, platform: plans.Platform, queries: Queries, sources: Sources
) -> Array:
    first, *others = methods(profile, platform, sources)
    values = first(queries, sources, Used())
    for method in others:
        values = fill_gaps(values, partial(_on_leading, method, sources), queries)
    return values


def _on_leading(method: Method, sources: Sources, queries: Queries, count: Array) -> Array:
    return method(queries, sources, Used(queries=count))


def _differentiable(
    profile: Profile,
    platform: plans.Platform,
    queries: Queries,
    sources: Sources,
    merged: bool = False,
) -> Array:
    """The same values by loops of fixed length, which reverse mode needs."""

    def add_up(whitened: bool) -> Array:
        method = Method(profile, platform, whitened, shifted=True, derivative=True, merged=merged)
        return method(queries, sources, Used())

    if sources.centre is None:
        return add_up(False)
    unsafe = any_at_all(loses_digits(*lax.stop_gradient((queries, sources))))
    return lax.cond(unsafe, partial(add_up, False), partial(add_up, True))
