"""`log_sums`: the log kernel sum under a trace, with its rules for derivatives and ``vmap``.

Values take the quickest method that is safe for each query, which needs loops of unknown length.
Derivatives take the shifted method in loops of fixed length, and JAX differentiates that. In a
fused kernel they usually take the plain sum instead.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxdens.engine import plans
from jaxdens.engine.arrays import Array, matmul, standard_promotion
from jaxdens.engine.batching import any_at_all, fill_gaps, merge_batches
from jaxdens.engine.methods import Method, Queries, least_sure, loses_digits, methods
from jaxdens.engine.profiles import Profile
from jaxdens.engine.sources import Sources, with_whitened
from jaxdens.engine.tiling import Used


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _log_sums(profile: Profile, queries: Queries, sources: Sources) -> Array:
    return merge_batches(partial(_per_platform, _values, profile))(queries, sources)


@partial(_log_sums.defjvp, symbolic_zeros=True)
@standard_promotion()
def _log_sums_jvp(profile: Profile, primals: Any, tangents: Any) -> tuple[Array, Array]:
    if profile.gaussian and _fuses(plans.traced_accelerator(), *primals):
        values = _log_sums(profile, *primals)
        linear = partial(_per_platform, partial(_with_slope_of, values), profile)
        return values, _partial_jvp(linear, primals, tangents)[1]
    queries, sources = tangents
    in_points, in_metric = _moves(queries.points), _moves(sources.metric)
    by_products = _reverses_by_products(profile, primals[0]) and (in_points or sources.metric.ndim)
    if _moves(sources.rows) or by_products or not (in_points or in_metric):
        return _partial_jvp(partial(_per_platform, _reversible, profile), primals, tangents)
    # A value depends on a few numbers only. One fused forward pass for each is several times
    # quicker than a reverse pass, which has to store its tiles.
    values, (by_point, by_metric) = _with_slopes(profile, (in_points, in_metric), *primals)
    tangent = (by_point * queries.points).sum(axis=1) if in_points else 0
    return values, tangent + matmul(by_metric, sources.metric.ravel()) if in_metric else tangent


log_sums = jax.jit(_log_sums, static_argnums=0)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _with_slopes(profile: Profile, moving: Any, queries: Queries, sources: Sources) -> Any:
    slopes = partial(_slopes, moving, partial(_fixed_length, reverse=False))
    return merge_batches(partial(_per_platform, slopes, profile))(queries, sources)


@partial(_with_slopes.defjvp, symbolic_zeros=True)
def _with_slopes_jvp(profile: Profile, moving: Any, primals: Any, tangents: Any) -> Any:
    slopes = partial(_slopes, moving, _reversible)
    return _partial_jvp(partial(_per_platform, slopes, profile), primals, tangents)


def _moves(tangents: Any) -> bool:
    return not all(isinstance(leaf, SymbolicZero) for leaf in jax.tree.leaves(tangents))


def _partial_jvp(function: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    """`jax.jvp`, holding fixed the arguments whose tangents are known to be zero."""
    leaves, tree = jax.tree.flatten(primals)
    moving = {k: tangent for k, tangent in enumerate(jax.tree.leaves(tangents)) if _moves(tangent)}

    def of_moving(chosen: dict[int, Array]) -> Any:
        return function(*jax.tree.unflatten(tree, (chosen.get(k, a) for k, a in enumerate(leaves))))

    return jax.jvp(of_moving, ({k: leaves[k] for k in moving},), (moving,))


@standard_promotion()
def _per_platform(
    function: Callable[..., Any], profile: Profile, queries: Queries, sources: Sources
) -> Any:
    cpu, default = (partial(function, profile, plan) for plan in (plans.CPU, plans.ACCELERATOR))
    cuda = plans.traced_accelerator()
    fused = {"cuda": partial(function, profile, cuda)} if cuda.fused else {}
    return lax.platform_dependent(queries, sources, cpu=cpu, **fused, default=default)


def _fuses(platform: plans.Platform, queries: Queries, sources: Sources) -> bool:
    return plans.fuses(platform, queries.points, len(sources.rows.points))


def _values(
    profile: Profile, platform: plans.Platform, queries: Queries, sources: Sources
) -> Array:
    def on_leading(method: Method, queries: Queries, count: Array) -> Array:
        return method(queries, sources, Used(queries=count))

    first, *others = methods(profile, platform, sources)
    values = first(queries, sources, Used())
    for method in others:
        values = fill_gaps(values, partial(on_leading, method), queries)
    return values


def _fixed_length(
    profile: Profile, platform: plans.Platform, queries: Queries, sources: Sources, reverse: bool
) -> Array:
    def add_up(whitened: bool) -> Array:
        method = Method(profile, platform, whitened, shifted=True, reverse=reverse, checked=False)
        return method(queries, sources, Used())

    if sources.centre is None:
        return add_up(False)
    unsafe = any_at_all(loses_digits(*lax.stop_gradient((queries, sources))))
    return lax.cond(unsafe, partial(add_up, False), partial(add_up, True))


def _reverses_by_products(profile: Profile, queries: Queries) -> bool:
    return profile.gaussian and queries.points.shape[1] >= plans.REVERSE_PRODUCT_DIM


def _reversible(
    profile: Profile, platform: plans.Platform, queries: Queries, sources: Sources
) -> Array:
    if _reverses_by_products(profile, queries) and not _fuses(platform, queries, sources):
        sources = with_whitened(sources, products=True)
    return _fixed_length(profile, platform, queries, sources, reverse=True)


def _with_slope_of(
    values: Array, profile: Profile, platform: plans.Platform, queries: Queries, sources: Sources
) -> Array:
    """A function with the derivative of these log sums: usually the plain sum over its value.

    That derivative is one pass over the pairs, where the shifted method's is three.
    """
    careful = partial(_reversible, profile, platform, queries, sources)
    if not platform.fused:
        return careful()
    method = Method(profile, platform, whitened=sources.centre is not None, shifted=False)
    near, far = lax.stop_gradient((queries, sources))
    # Past the square root of the largest float, a square would turn a zero derivative into NaN.
    extent = jnp.maximum(abs(near.points).max(), abs(far.rows.points).max())
    unsafe = ~(values > math.log(least_sure(sources))) | ~(extent < 2.0**50)
    unsafe |= method.whitened and loses_digits(near, far)
    scales = jnp.exp(-jnp.where(unsafe, 0, values))
    return lax.cond(
        any_at_all(unsafe), careful, lambda: method.total(queries, sources, Used()) * scales
    )


def _slopes(
    moving: tuple[bool, bool],
    add_up: Callable[..., Array],
    profile: Profile,
    platform: plans.Platform,
    queries: Queries,
    sources: Sources,
) -> tuple[Array, list[Array]]:
    """The values, and the gradients of each in its own query and in the metric, where they move."""
    points, metric = queries.points, sources.metric
    dim, size = points.shape[1] * moving[0], metric.size * moving[1]

    def at(step: Array) -> Array:
        near = queries._replace(points=points + step[:dim]) if dim else queries
        far = (
            sources._replace(metric=metric + step[dim:].reshape(metric.shape)) if size else sources
        )
        return add_up(profile, platform, near, far)

    values, slope = jax.linearize(at, jnp.zeros(dim + size, points.dtype))
    return values, jnp.split(lax.map(slope, jnp.eye(dim + size, dtype=points.dtype)).T, [dim], 1)
