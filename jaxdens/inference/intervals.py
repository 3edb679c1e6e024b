"""Confidence intervals by profile likelihood and by resampling."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.boundary import calls
from jaxdens.boundary.warnings import warn
from jaxdens.densities import GEV
from jaxdens.engine.arrays import Array
from jaxdens.engine.newton import Status
from jaxdens.engine.search import bracket_root
from jaxdens.inference import matching
from jaxdens.inference.constraints import Interval
from jaxdens.inference.model import Model, Params
from jaxdens.inference.running import run
from jaxdens.inference.solving import Solution, search_model
from jaxdens.inference.uncertainty import flatten, inverse_hessian, sandwich

_RESAMPLED_ROWS = 2**22  # In one call of the bootstrap.


def profile_ends(model: Model, solution: Solution, z: Array) -> Array:
    """``(2, elements)``: where each profile has fallen by ``z^2 / 2``, in natural units.

    The elements of a simplex or a covariance matrix have no coordinates of their own, and get NaN.
    """
    model, u = matching.confine(model), solution.u
    eps, spaces = np.finfo(u.dtype).eps, model.case.spaces
    inverse = inverse_hessian(model, u, solution.at_edge | solution.kinked)
    variances, regular = jnp.diagonal(inverse), jnp.diagonal(inverse) > 0
    # Weights stretch the likelihood ratio's law by as much as they do the variance.
    falls = z * jnp.where(regular, jnp.diagonal(sandwich(model, u, inverse)) / variances, 1) ** 0.5
    bounded = jnp.asarray(model.bounded)
    firsts = jnp.where(regular, falls * variances**0.5, jnp.maximum(abs(u), 1) / model.case.size)
    firsts = jnp.where(bounded, jnp.minimum(firsts, 1), firsts)
    best = model.objective.add(lambda part: part(u))

    def end(task: tuple[Array, Array]) -> Array:
        side, k = task
        chosen, first = jnp.arange(len(u)) == k, firsts[k]
        # The other parameters start from where the quadratic approximation puts them.
        path = side * jnp.where(regular[k], inverse[k] / variances[k], chosen)

        def excess(t: Array) -> Array:
            start = u + jnp.where(chosen, t, jnp.minimum(t, 2 * first)) * path
            found = search_model(model, _feasible(model, start, chosen), frozen=chosen)
            fall = jnp.sqrt(2 * model.case.size * jnp.maximum(found.value - best, 0))
            fall = jnp.where(found.status < Status.STALLED, fall, np.nan)
            return jnp.where(t > 0, fall, 0) - falls[k]

        to_bound = jnp.maximum(-side * u[k], 0) - 0.7 * np.log(eps)
        limit = jnp.where(bounded[k], to_bound, first / eps**0.5)
        ends = bracket_root(
            excess, first, width=eps**0.6 * first, limit=limit, close=eps**0.5, growth=2
        )
        # A search that fails marks the end only where the estimate itself is on a cliff.
        failed = (ends.high < np.inf) & (ends.at_high == np.inf) & regular[k]
        failed |= solution.status != Status.CONVERGED
        return u[k] + side * jnp.where(failed, np.nan, (ends.low + ends.high) / 2)

    own = np.flatnonzero(model.mark(lambda name: isinstance(spaces[name], Interval)))
    tasks = np.repeat([-1, 1], len(own)).astype(u.dtype), np.tile(own, 2)
    ends = jnp.full((2, len(u)), np.nan, u.dtype).at[:, own].set(lax.map(end, tasks).reshape(2, -1))
    return jax.vmap(lambda u: flatten(model, model.natural(model.constrain(u))))(ends)


def _feasible(model: Model, u: Array, chosen: Array) -> Array:
    """A start at which the data are within the support, with the ``chosen`` coordinate kept."""
    if model.family is not GEV:
        return u
    held = (chosen & model.mark(lambda name: name == "scale")).any() | ("scale" not in model.free)
    moved = model.unconstrain(matching.widen_support(model, model.constrain(u), held))
    return jnp.where(chosen | ~jnp.isfinite(moved), u, moved)


def bootstrap(
    solve: Callable[[Model], Solution], model: Model, draws: int, random: np.random.Generator
) -> Params:
    """The estimates from ``draws`` resamples of the known rows of one fit."""
    case, groups = model.case, model.case.groups
    counts = {
        g: 1.0 * (r.mass > 0) * (1 if r.counts is None else r.counts) for g, r in groups.items()
    }
    pooled = np.concatenate(list(counts.values()))
    cuts = np.cumsum([len(part) for part in counts.values()])[:-1]
    widest = max(leaf.size for leaf in jax.tree.leaves(groups))
    block = min(draws, max(1, _RESAMPLED_ROWS // widest))
    batch = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (block, *np.shape(leaf))), case)
    model = model.replace(form=model.form._replace(batch=True))

    def refit(_: Any) -> Solution:
        # NumPy gives what rounding leaves over to the last row, which must not be padding.
        live, drawn = np.flatnonzero(pooled), np.zeros((block, len(pooled)))
        drawn[:, live] = random.multinomial(round(pooled.sum()), pooled[live] / pooled.sum(), block)
        parts = zip(batch.groups.items(), np.split(drawn, cuts, axis=1), strict=True)
        masses = {g: r._replace(mass=r.mass / counts[g].clip(1) * part) for (g, r), part in parts}
        return run(solve, model.replace(case=batch._replace(groups=masses)))

    blocks = map(refit, calls.with_progress(range(0, draws, block)))
    refits = jax.tree.map(lambda *parts: np.concatenate(parts)[:draws], *blocks)
    failed = (refits.status != Status.CONVERGED).sum()
    if failed > draws / 200:
        message = (
            f"{failed} of {draws} resamples have no maximum, so an end of an interval may be only "
            'where their searches stopped; try method="profile"'
        )
        warn(message)
    return refits.params
