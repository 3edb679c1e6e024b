"""Covariances and intervals of point estimates."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.boundary import calls
from jaxdens.densities import GEV
from jaxdens.engine.arrays import Array, matmul
from jaxdens.engine.curvature import Objective, hessian
from jaxdens.engine.newton import Status
from jaxdens.engine.search import bracket_root
from jaxdens.inference import matching
from jaxdens.inference.model import Model, Params, Rows
from jaxdens.inference.running import run
from jaxdens.inference.solving import Solution, search_model

_RESAMPLED_ROWS = 2**22  # In one call of the bootstrap.


def flatten(model: Model, params: Params) -> Array:
    """The free parameters' elements in one vector."""
    return jnp.concatenate([params[name].ravel() for name in model.free])


def curvature_covariance(model: Model, solution: Solution) -> Array:
    """Of the standardised parameters, from the Hessian; NaN where that has no meaning."""
    model, u, held = matching.confine(model), solution.u, solution.at_edge | solution.kinked
    inverse = _inverse_hessian(model, u, held)
    if model.form.weighted:
        inverse = matmul(matmul(inverse, _score_products(model, u)), inverse)
    slopes = jax.jacfwd(lambda u: flatten(model, model.constrain(u)))(u)
    valid = (solution.status == Status.CONVERGED) & ~((slopes != 0) & held).any(axis=1)
    if model.family is GEV:  # From there down, the information in the support's end is infinite.
        valid &= solution.params["shape"] > -0.5
    return jnp.where(valid & valid[:, None], matmul(matmul(slopes, inverse), slopes.T), np.nan)


def _inverse_hessian(model: Model, u: Array, held: Array) -> Array:
    """Of minus the log posterior, with zeros for the coordinates that are held."""
    free = ~held & ~held[:, None]
    matrix = jnp.where(free, hessian(model.objective, u)[2], jnp.eye(len(u), dtype=u.dtype))
    scale = jnp.sqrt(jnp.diagonal(matrix))
    inverse = jnp.linalg.inv(matrix / scale / scale[:, None]) / scale / scale[:, None]
    return jnp.where(free, inverse, 0) / model.case.size


def _squared_weights(rows: Rows) -> Array:
    return rows.mass**2 if rows.counts is None else rows.mass**2 / jnp.maximum(rows.counts, 1)


def _score_products(model: Model, u: Array) -> Array:
    """The variance of the gradient, which weights part from the Hessian: a sandwich's filling."""

    def of_chunk(group: str, rows: Rows) -> Array:
        score = jax.grad(lambda u, x: model.log_row(group, model.constrain(u), x))
        scores = jnp.where(rows.mass[:, None] == 0, 0, jax.vmap(partial(score, u))(rows.data))
        return matmul(scores.T * _squared_weights(rows), scores)

    total = model.add_chunks(of_chunk)
    if not model.has_prior:
        return total
    return total - hessian(Objective.of(lambda u: model.log_prior(model.constrain(u))), u)[2]


def influence_covariance(model: Model, solution: Solution) -> Array:
    """Of standardised moment estimates, from how each row's mass moves them."""
    rows = model.case.groups["exact"]

    def estimate(mass: Array) -> Array:
        moved = model.replace(case=model.case._replace(groups={"exact": rows._replace(mass=mass)}))
        return flatten(model, matching.by_moments(moved))

    influence = jax.jacrev(estimate)(rows.mass)
    valid = (solution.status == Status.CONVERGED) & jnp.isfinite(solution.u).all()
    return jnp.where(valid, matmul(influence * _squared_weights(rows), influence.T), np.nan)


def profile_ends(model: Model, solution: Solution, z: Array) -> Array:
    """``(2, p)``: where each parameter's profile has fallen by ``z^2 / 2``, in natural units."""
    model, u = matching.confine(model), solution.u
    eps, inverse = (
        np.finfo(u.dtype).eps,
        _inverse_hessian(model, u, solution.at_edge | solution.kinked),
    )
    bounded = jnp.asarray(model.mark(lambda name: model.case.spaces[name].bounded))
    best = model.objective.add(lambda part: part(u))

    def end(task: tuple[Array, Array]) -> Array:
        side, k = task
        chosen, regular = jnp.arange(len(u)) == k, inverse[k, k] > 0
        # The other parameters start from where the quadratic approximation puts them.
        path = side * jnp.where(regular, inverse[k] / inverse[k, k], chosen)
        first = jnp.where(
            regular, z * inverse[k, k] ** 0.5, jnp.maximum(abs(u[k]), 1) / model.case.size
        )
        first = jnp.where(bounded[k], jnp.minimum(first, 1), first)

        def excess(t: Array) -> Array:
            start = u + jnp.where(chosen, t, jnp.minimum(t, 2 * first)) * path
            found = search_model(model, start, frozen=chosen)
            fall = jnp.sqrt(2 * model.case.size * jnp.maximum(found.value - best, 0))
            return jnp.where(t > 0, jnp.where(found.status < Status.STALLED, fall, np.nan), 0) - z

        limit = jnp.where(
            bounded[k], jnp.maximum(-side * u[k], 0) - 0.7 * np.log(eps), first / eps**0.5
        )
        ends = bracket_root(
            excess, first, width=eps**0.6 * first, limit=limit, close=eps**0.5, growth=2
        )
        # A search that fails marks the end only where the estimate itself is on a cliff.
        failed = (ends.high < np.inf) & (ends.at_high == np.inf) & regular
        t = jnp.where(
            failed | (solution.status != Status.CONVERGED), np.nan, (ends.low + ends.high) / 2
        )
        return flatten(model, model.natural(model.constrain(u.at[k].add(side * t))))[k]

    sides, coordinates = (
        np.repeat([-1.0, 1.0], len(u)).astype(u.dtype),
        np.tile(np.arange(len(u)), 2),
    )
    return lax.map(end, (sides, coordinates)).reshape(2, -1)


def bootstrap(
    solve: Callable[[Model], Solution], model: Model, draws: int, random: np.random.Generator
) -> Params:
    """The estimates from ``draws`` resamples of the known rows of one fit."""
    case, groups = model.case, model.case.groups
    counts = {g: 1.0 * (r.mass > 0) if r.counts is None else r.counts for g, r in groups.items()}
    pooled = np.concatenate(list(counts.values()))
    cuts = np.cumsum([len(part) for part in counts.values()])[:-1]
    widest = max(leaf.size for leaf in jax.tree.leaves(groups))
    block = min(draws, max(1, _RESAMPLED_ROWS // widest))
    batch = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (block, *np.shape(leaf))), case)

    def refit(_: Any) -> Params:
        # NumPy gives what rounding leaves over to the last row, which must not be padding.
        live, drawn = np.flatnonzero(pooled), np.zeros((block, len(pooled)))
        drawn[:, live] = random.multinomial(round(pooled.sum()), pooled[live] / pooled.sum(), block)
        resampled = {
            group: rows._replace(mass=rows.mass / counts[group].clip(1) * part)
            for (group, rows), part in zip(
                batch.groups.items(), np.split(drawn, cuts, axis=1), strict=True
            )
        }
        resamples = model.replace(
            case=batch._replace(groups=resampled), form=model.form._replace(batch=True)
        )
        return run(solve, resamples).params

    parts = list(map(refit, calls.with_progress(range(0, draws, block))))
    return {name: np.concatenate([part[name] for part in parts])[:draws] for name in model.free}
