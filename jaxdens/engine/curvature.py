"""Newton's step at one point: from a dense Hessian, or from its products if that is too large."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.engine.arrays import Array, matmul

DENSE_SIZE = 128

Part = Callable[[Array], Array]  # From the vector of unknowns to a number.


class Objective(NamedTuple):
    """A sum of parts, whose derivatives are taken a part at a time and so in one pass."""

    add: Callable[[Callable[[Part], Any]], Any]  # `add(apply)` is the sum of `apply(part)`.
    # If it is quicker: `near(x)` has the sum's value and first two derivatives at `x`.
    near: Callable[[Array], Part] | None = None

    @classmethod
    def of(cls, function: Part) -> "Objective":
        return cls(lambda apply: apply(function))

    @classmethod
    def forwards(cls, function: Part) -> "Objective":
        """With a Hessian in forward mode alone, which fuses with a tiled sum."""

        def near(x: Array) -> Part:
            def slope(x: Array) -> Any:
                slopes, value = jax.jacfwd(lambda x: (function(x),) * 2, has_aux=True)(x)
                return slopes, (value, slopes)

            matrix, (value, slopes) = jax.jacfwd(slope, has_aux=True)(x)
            return lambda y: value + matmul(slopes + matmul(matrix, y - x) / 2, y - x)

        return cls(cls.of(function).add, near)


class Local(NamedTuple):
    """What is known of the objective near ``x``."""

    x: Array
    value: Array
    step: Array
    decrease: Array  # What the step would gain if the slope stayed as it is.
    scale: Array  # About the root of the Hessian's diagonal.
    least: Array  # The least eigenvalue of the Hessian in that scale.
    weakest: Array  # Its eigenvector.


def flatness(dtype: Any) -> float:
    """A scaled eigenvalue below this is rounding."""
    return 256 * float(np.finfo(dtype).eps)


def gradient(objective: Objective, x: Array) -> tuple[Array, Array]:
    """The value and the gradient."""
    return objective.add(lambda part: jax.value_and_grad(part)(x))


def hessian_product(objective: Objective, x: Array, vector: Array) -> Array:
    return objective.add(lambda part: jax.jvp(jax.grad(part), (x,), (vector,))[1])


def hessian(objective: Objective, x: Array) -> tuple[Array, Array, Array]:
    """The value, the gradient and the Hessian."""
    if len(x) > DENSE_SIZE:
        rows = lax.map(
            lambda unit: hessian_product(objective, x, unit), jnp.eye(len(x), dtype=x.dtype)
        )
        return *gradient(objective, x), rows

    def of_part(part: Part) -> tuple[Array, Array, Array]:
        def slope(x: Array) -> Any:
            value, slopes = jax.value_and_grad(part)(x)
            return slopes, (value, slopes)

        matrix, (value, slopes) = jax.jacfwd(slope, has_aux=True)(x)
        return value, slopes, matrix

    return of_part(objective.near(x)) if objective.near else objective.add(of_part)


def examine(objective: Objective, x: Array, free: Array) -> Local:
    """The step in the ``free`` unknowns. It descends even where the curvature is negative."""
    method = _by_eigenvectors if len(x) <= DENSE_SIZE else _by_products
    value, slopes, step, scale, least, weakest = method(objective, x, free)
    step = jnp.where(free, step / scale, 0)
    step = jnp.where(
        abs(step) < np.finfo(x.dtype).eps / 2 * abs(x), 0, step
    )  # It would round away.
    return Local(x, value, step, -(slopes * step).sum(), scale, least, weakest)


def _by_eigenvectors(objective: Objective, x: Array, free: Array) -> tuple[Array, ...]:
    value, slopes, matrix = hessian(objective, x)
    slopes = jnp.where(free, slopes, 0)
    matrix = jnp.where(free & free[:, None], matrix, jnp.eye(len(x), dtype=x.dtype))
    scale = _or_one(jnp.sqrt(abs(jnp.diagonal(matrix))))
    values, vectors = jnp.linalg.eigh(matrix / scale / scale[:, None])
    floor = flatness(x.dtype)
    along = matmul(slopes / scale, vectors)
    lengths = abs(along) / jnp.maximum(abs(values), floor)
    # A saddle has no slope to follow, so leave it along the direction that curves down.
    lengths = jnp.where(values < -(floor**0.5), jnp.maximum(lengths, 0.1), lengths)
    step = matmul(vectors, jnp.where(along > 0, -lengths, lengths))
    return value, slopes, step, scale, values[0], vectors[:, 0]


def _by_products(objective: Objective, x: Array, free: Array) -> tuple[Array, ...]:
    value, slopes = gradient(objective, x)
    slopes, eps = jnp.where(free, slopes, 0), np.finfo(x.dtype).eps
    probes = jnp.asarray(np.random.default_rng(0).normal(size=(4, len(x))), x.dtype)

    def product(scale: Array, vector: Array) -> Array:
        moved = hessian_product(objective, x, jnp.where(free, vector / scale, 0))
        return jnp.where(free, moved / scale, vector)

    def balance(_: Array, scale: Array) -> Array:
        # Random products estimate the norm of each row, which this brings nearer to one.
        rows = lax.map(lambda probe: product(scale, probe), probes)
        return scale * jnp.where(free, _or_one((rows * rows).mean(axis=0) ** 0.25), 1)

    scale = lax.fori_loop(0, 3, balance, jnp.ones_like(x))
    size = jnp.linalg.norm(slopes / scale)
    # The gradient has no part along a flat direction, so near the end a random vector looks for it.
    targets = jnp.stack([-slopes / scale, jnp.where(size < eps**0.25, probes[0], 0)])
    tolerances = jnp.stack([size.clip(eps**0.5, 0.1), 1e-3])

    def solve(task: tuple[Array, Array]) -> tuple[Array, Array]:
        return _conjugate_gradients(lambda vector: product(scale, vector), *task)

    (step, weakest), leasts = lax.map(solve, (targets, tolerances))
    norm = (weakest * weakest).sum()
    least = jnp.where(norm > 0, (weakest * targets[1]).sum() / _or_one(norm), 1)
    least = jnp.where(leasts.min() < flatness(x.dtype), leasts.min(), least)
    return value, slopes, step, scale, least, weakest / _or_one(norm) ** 0.5


def _conjugate_gradients(
    product: Callable[[Array], Array], target: Array, tolerance: Array
) -> tuple[Array, Array]:
    """A rough solution and the least curvature met. It stops where that is not positive."""
    floor, goal = flatness(target.dtype), tolerance**2 * (target * target).sum()

    def goes_on(state: Any) -> Array:
        count, _, rest, _, least = state
        return (count < 4 * len(target)) & ((rest * rest).sum() > goal) & (least > floor)

    def advance(state: Any) -> Any:
        count, solution, rest, direction, least = state
        moved, length, before = product(direction), (direction**2).sum(), (rest * rest).sum()
        curvature = (direction * moved).sum() / length
        share = before / length / jnp.maximum(abs(curvature), floor)
        solution, rest = solution + share * direction, rest - share * moved
        direction = rest + (rest * rest).sum() / before * direction
        return count + 1, solution, rest, direction, jnp.minimum(least, curvature)

    start = 0, jnp.zeros_like(target), target, target, jnp.ones((), target.dtype)
    _, solution, _, _, least = lax.while_loop(goes_on, advance, start)
    return solution, least


def _or_one(scale: Array) -> Array:
    return jnp.where(scale == 0, 1, scale)
