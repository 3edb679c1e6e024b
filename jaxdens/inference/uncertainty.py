"""Covariances of point estimates."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxdens.densities import GEV
from jaxdens.engine.arrays import Array, matmul
from jaxdens.engine.curvature import Objective, hessian
from jaxdens.engine.newton import Status
from jaxdens.inference import matching
from jaxdens.inference.chunks import Rows
from jaxdens.inference.model import Model, Params
from jaxdens.inference.solving import Solution


def flatten(model: Model, params: Params) -> Array:
    """The free parameters' elements in one vector."""
    return jnp.concatenate([params[name].ravel() for name in model.free])


def curvature_covariance(model: Model, solution: Solution) -> Array:
    """Of the standardised parameters, from the Hessian; NaN where that has no meaning."""
    model, u, held = matching.confine(model), solution.u, solution.at_edge | solution.kinked
    inverse = sandwich(model, u, inverse_hessian(model, u, held))
    slopes = jax.jacfwd(lambda u: flatten(model, model.constrain(u)))(u)
    regular = (abs(slopes) * held).sum(axis=1) <= 1e-3 * abs(slopes).sum(axis=1)
    valid = regular & (solution.status == Status.CONVERGED)
    if model.family is GEV:  # From there down, the information in the support's end is infinite.
        valid &= solution.params["shape"] > -0.5
    return jnp.where(valid & valid[:, None], matmul(matmul(slopes, inverse), slopes.T), np.nan)


def inverse_hessian(model: Model, u: Array, held: Array) -> Array:
    """Of minus the log posterior, with zeros for the coordinates that are held."""
    free = ~held & ~held[:, None]
    matrix = jnp.where(free, hessian(model.objective, u)[2], jnp.eye(len(u), dtype=u.dtype))
    scale = jnp.sqrt(jnp.diagonal(matrix))
    inverse = jnp.linalg.inv(matrix / scale / scale[:, None]) / scale / scale[:, None]
    return jnp.where(free, inverse, 0) / model.objective_size


def _squared_weights(rows: Rows) -> Array:
    return rows.mass**2 if rows.counts is None else rows.mass**2 / jnp.maximum(rows.counts, 1)


def sandwich(model: Model, u: Array, inverse: Array) -> Array:
    """The covariance of ``u``. With weights, the gradient's variance is not the Hessian."""
    if not model.form.weighted:
        return inverse

    def of_chunk(group: str, rows: Rows) -> Array:
        score = jax.grad(lambda u, x: model.log_row(group, model.constrain(u), x))
        scores = jnp.where(rows.mass[:, None] == 0, 0, jax.vmap(partial(score, u))(rows.data))
        return matmul(scores.T * _squared_weights(rows), scores)

    filling = model.add_chunks(of_chunk)
    if model.has_prior:
        filling -= hessian(Objective.of(lambda u: model.log_prior(model.constrain(u))), u)[2]
    return matmul(matmul(inverse, filling), inverse)


def influence_covariance(model: Model, solution: Solution) -> Array:
    """Of standardised moment estimates, from how each row's mass moves them."""
    rows = model.case.groups["exact"]

    def estimate(mass: Array) -> Array:
        moved = model.with_case(groups={"exact": rows._replace(mass=mass)})
        return flatten(model, matching.by_moments(moved))

    influence = jax.jacrev(estimate)(rows.mass)
    valid = (solution.status == Status.CONVERGED) & jnp.isfinite(solution.u).all()
    return jnp.where(valid, matmul(influence * _squared_weights(rows), influence.T), np.nan)
