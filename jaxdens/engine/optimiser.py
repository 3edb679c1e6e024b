"""The optimiser: Newton's method, a search at kinks, and derivatives of the minimum's place."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxdens.engine.arrays import Array
from jaxdens.engine.curvature import DENSE_SIZE, Objective, gradient
from jaxdens.engine.entry import entry
from jaxdens.engine.kinks import sweep
from jaxdens.engine.newton import Status, descend

MAX_STEPS = 500


class Search(NamedTuple):
    """Where a search ended."""

    x: Array
    value: Array
    status: Array
    steps: Array
    kinked: Array  # The unknowns that rest on a kink or a cliff.
    scale: Array  # About the root of the Hessian's diagonal.
    direction: Array  # If it failed: where it was heading, or along what nothing changes.


class Minimum(NamedTuple):
    """The result of `minimize`. ``status`` is a `Status` code."""

    x: Any
    value: Array
    converged: Array
    status: Array
    steps: Array


@partial(jax.jit, static_argnames=("function", "max_steps"))
@entry
def minimize(
    function: Callable[..., Array], start: Any, args: Any = (), *, max_steps: int = MAX_STEPS
) -> Minimum:
    """A local minimum of ``function(x, *args)``, by Newton's method on autodiff derivatives.

    It works under ``jit`` and ``vmap``, and the minimum can be differentiated in ``args`` and in
    whatever the function closes over. Those derivatives are NaN at a kink or if the search failed.
    Past 128 unknowns no Hessian is formed, and kinks are not searched.

    Parameters
    ----------
    function : callable
        Returns a number, whose changes of interest should be near one: a mean, not a sum.
    start : pytree of arrays
        The first guess, with the structure of ``x``.
    args : tuple
    max_steps : int

    Returns
    -------
    Minimum
        With ``x``, ``value``, ``converged``, ``status`` and ``steps``.

    Examples
    --------
    >>> def place(a):
    ...     return minimize(lambda x, a: jnp.exp(x) - a * x, 0.0, (a,)).x  # log(a)
    >>> print("{:.4f} {:.4f}".format(*jax.value_and_grad(place)(4.0)))
    1.3863 0.2500
    """
    floats = jax.tree.map(lambda leaf: leaf.astype(jnp.result_type(leaf, float)), start)
    x, unravel = ravel_pytree(lax.stop_gradient(floats))
    flat, closed = jax.closure_convert(lambda x: function(unravel(x), *args).astype(x.dtype), x)

    def objective(closed: Any) -> Objective:
        return Objective.of(lambda x: flat(x, *closed))

    found = search(objective(lax.stop_gradient(closed)), x, max_steps=max_steps)
    converged = found.status == Status.CONVERGED
    x = follow(objective(closed), found, found.kinked, found.x, converged & ~found.kinked.any())
    return Minimum(unravel(x), flat(x, *closed), converged, found.status, found.steps)


def search(
    objective: Objective,
    start: Array,
    *,
    frozen: Array = False,
    rough: Array = False,
    smooth: bool = False,
    max_steps: int = MAX_STEPS,
) -> Search:
    """Minimise from ``start``, with no derivative.

    ``frozen`` marks unknowns that keep their values, and ``rough`` those known to have kinks.
    ``smooth`` promises that there are none, which shortens compilation.
    """
    frozen, rough = (jnp.broadcast_to(mask, start.shape) for mask in (frozen, rough))
    eps = float(np.finfo(start.dtype).eps)
    units = jnp.where(start == 0, 1, jnp.minimum(abs(start), 1))

    def by_newton(x: Array, held: Array, steps: Array, patience: int) -> Search:
        at, status, steps, *_ = descend(objective, x, ~(held | frozen), steps, max_steps, patience)
        causes = status == Status.RUNAWAY, status == Status.FLAT
        direction = jnp.select(causes, [at.step, at.weakest], at.x - start)
        return Search(at.x, at.value, status, steps, held, at.scale, direction)

    if smooth or len(start) > DENSE_SIZE:
        return by_newton(start, rough, np.int32(0), patience=28)

    def alternate(state: tuple[Search, Array]) -> tuple[Search, Array]:
        old, _ = state
        new = by_newton(old.x, old.kinked, old.steps, patience=7)
        stalled = new.status == Status.STALLED
        chosen = (new.kinked | stalled | (new.status == Status.FLAT)) & ~frozen
        swept = sweep(objective, new.x, new.value, chosen & jnp.isfinite(new.value), rough, units)
        kinked = swept.kinked | rough
        again = (abs(swept.x - new.x) > 64 * eps * (abs(new.x) + units)).any()
        again |= (kinked != new.kinked).any() | (stalled & (new.value < old.value))
        status = jnp.where(swept.sound, new.status, np.int32(Status.STALLED))
        # A later round that cannot start has been led to an overflow.
        stuck = (new.status == Status.BAD_START) & (old.steps > 0)
        status = jnp.where(stuck, np.int32(Status.STALLED), status)
        status = jnp.where(again & ~stalled & ~stuck, np.int32(Status.EXHAUSTED), status)
        new = new._replace(x=swept.x, value=jnp.minimum(swept.value, old.value), kinked=kinked)
        return new._replace(status=status), again & ~stuck & (new.steps < max_steps)

    none = np.int32(0)
    first = Search(start, jnp.full((), np.inf, start.dtype), none, none, rough, units, start)
    return lax.while_loop(lambda state: state[1], alternate, (first, np.True_))[0]


def follow(objective: Objective, found: Search, held: Array, anchors: Array, valid: Array) -> Array:
    """``found.x``, with the derivatives that keep the gradient at zero; NaN ones unless ``valid``.

    The ``held`` unknowns have the derivatives of their ``anchors`` instead.
    """
    scale, anchors = found.scale, found.x + (anchors - lax.stop_gradient(anchors))

    def residual(x: Array) -> Array:
        slopes = gradient(objective, jnp.where(held, anchors, x))[1]
        return jnp.where(held, (x - found.x) * scale**2, slopes)

    def solve_linear(linear: Callable[[Array], Array], target: Array) -> Array:
        def scaled(vector: Array) -> Array:
            return linear(vector / scale) / scale

        if len(scale) <= DENSE_SIZE:
            solution = jnp.linalg.solve(jax.jacfwd(scaled)(scale), target / scale)
        else:
            # Before jax 0.12, `cg` alone cannot be transposed here.
            solution = lax.custom_linear_solve(scaled, target / scale, _iterate, symmetric=True)
        return solution * jnp.where(valid, 1 / scale, np.nan)

    root = lax.custom_root(residual, found.x, lambda _, x: x, solve_linear)
    return root + jnp.where(held, anchors - found.x, 0)


def _iterate(product: Callable[[Array], Array], target: Array) -> Array:
    return jax.scipy.sparse.linalg.cg(product, target, tol=np.finfo(target.dtype).eps ** 0.75)[0]
