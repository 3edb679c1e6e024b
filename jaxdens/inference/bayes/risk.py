"""The estimate of least expected loss, for a loss that may have kinks or steps."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.boundary.functions import Staged
from jaxdens.engine.arrays import Array
from jaxdens.engine.curvature import Objective
from jaxdens.engine.newton import Status
from jaxdens.engine.optimiser import follow, search
from jaxdens.inference.model import Model, Params

_TRIED = np.linspace(-1, 1, 17)


def least_risk(model: Model, loss: Staged, cloud: Params, weights: Array, starts: Params) -> Params:
    """Values of the free parameters, from natural ones: weighted true values, and first guesses.

    An estimate may take any value, not only those that the parameter can.
    """
    held = model.natural(model.case.fixed)
    rows = jnp.concatenate([starts[name].reshape(len(starts[name]), -1) for name in model.free], 1)
    centre = lax.stop_gradient(rows[0])
    widths = lax.stop_gradient(jnp.median(abs(rows - centre), axis=0))
    widths = jnp.where(widths > 0, widths, 1)

    def estimate(x: Array) -> Params:
        cuts = np.cumsum([int(np.prod(shape)) for shape in model.free.values()])[:-1]
        parts = zip(model.free.items(), jnp.split(centre + widths * x, cuts), strict=True)
        return {name: part.reshape(shape) for (name, shape), part in parts}

    def risk(x: Array, arguments: tuple[Staged, Params, Array, Params]) -> Array:
        loss, cloud, weights, held = arguments
        guess = held | estimate(x)
        losses = jax.vmap(lambda true: loss(held | true, guess))(cloud)
        return (weights * jnp.where(weights > 0, losses, 0)).sum()

    arguments = loss, cloud, weights, held
    fixed = lax.stop_gradient(arguments)

    def best_of(points: Array) -> tuple[Array, Array]:
        """The middle one of the best, since steps leave many equal, and all their risks."""
        risks = jnp.nan_to_num(lax.map(lambda x: risk(x, fixed), points), nan=np.inf, posinf=np.inf)
        ties = jnp.cumsum(risks == risks.min())
        return (2 * ties >= ties[-1]).argmax(), risks

    points = lax.stop_gradient(rows - centre) / widths
    best, risks = best_of(points)
    unit = jnp.nanmedian(jnp.where(risks < np.inf, risks, np.nan)) - risks[best]
    unit = jnp.where(unit > 0, unit, 1)

    def along_axes(start: Array) -> Array:
        def step(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            (x, radii), j = state, k % len(start)
            moves = radii[j] * _TRIED.astype(x.dtype)
            chosen, _ = best_of(x + moves[:, None] * (jnp.arange(len(x)) == j))
            factor = jnp.where(chosen % (len(_TRIED) - 1) == 0, 2, 0.3)
            return x.at[j].add(moves[chosen]), radii.at[j].multiply(factor)

        rounds = 8 + 16 * (len(start) <= 16)
        return lax.fori_loop(0, rounds * len(start), step, (start, 4 * jnp.ones_like(start)))[0]

    def objective(arguments: tuple[Staged, Params, Array, Params]) -> Objective:
        return Objective.of(lambda x: (risk(x, arguments) - risks[best]) / unit)

    # Newton's method is blind to steps in a loss, so only for many numbers is it trusted alone.
    many = len(centre) > 16
    start = points[best] if many else along_axes(points[best])
    found = search(objective(fixed), start, smooth=True, max_steps=50)
    slack = np.finfo(start.dtype).eps ** 0.75 * (abs(risks[best]) + unit)
    smooth = (found.status == Status.CONVERGED) & (
        risk(found.x, fixed) <= risk(start, fixed) + slack
    )
    x = jnp.where(risk(found.x, fixed) < risk(start, fixed) + smooth * slack, found.x, start)
    x = lax.cond(smooth, lambda x: x, along_axes, x) if many else x
    if model.traced:
        none = np.zeros(len(x), bool)
        x = follow(objective(arguments), found._replace(x=x), none, x, smooth)
    return estimate(x + jnp.where(jnp.isfinite(risks[best]), 0, np.nan))
