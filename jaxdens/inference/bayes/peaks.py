"""Where a posterior's density of the unconstrained coordinates peaks, and how it curves there."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.boundary.warnings import warn
from jaxdens.engine.arrays import Array, is_traced, matmul, namespace
from jaxdens.engine.newton import Status
from jaxdens.engine.optimiser import Search, follow, search
from jaxdens.engine.special import LOG_ROOT_TWO_PI
from jaxdens.inference import matching, reports, solving, uncertainty
from jaxdens.inference.bayes import stream
from jaxdens.inference.model import Model, Params
from jaxdens.inference.running import run

MOST_PEAKS = 4


class Peaks(NamedTuple):
    """Normal laws that match distinct peaks, the heaviest first."""

    u: Array
    root: Array  # The covariance's Cholesky factor, or a guess at it.
    log_mass: Array  # Minus infinity for a peak that is not there.
    regular: Array  # Whether it is a smooth maximum.


def find_peaks(model: Model, hint: Params | None = None) -> Peaks:
    """Climb from a family's guess, from ``init`` or ``hint``, and from many draws of the prior."""
    rows = sum(len(rows.mass) for rows in model.case.groups.values())
    tried, climbs = (16, 2) if model.unknowns > 16 else (64, 4) if rows > 2**14 else (1024, 12)
    random = np.random.default_rng(0)
    draws = {}
    for name, shape in model.free.items():
        values = matching.draw_prior(model.priors.get(name), tried, shape, random)
        values = model.case.frames[name].standardise(values) if model.family else values
        first = (hint or model.case.init).get(name, values[0])
        draws[name] = namespace(values, first).concatenate([first[None], values[1:]])
    spread = random.standard_t(2, (tried, model.unknowns))
    spread[0] = 0
    peaks = run(_survey, model.replace(integrated=True), draws, spread, np.zeros(climbs))
    if not is_traced(peaks.log_mass) and peaks.log_mass[0] == -np.inf:
        raise ValueError(
            f"the data are impossible, or the prior is zero, at all {tried} parameter values that "
            "were tried; check the data against the model's support and the prior's, or pass init"
        )
    return peaks


def _survey(model: Model, draws: Params, spread: Array, climbs: Array) -> Peaks:
    fixed = lax.stop_gradient(model)
    starts = _starts(fixed, lax.stop_gradient(draws), spread, len(climbs))
    found, peaks = lax.map(partial(_climb, fixed), starts)
    order = jnp.argsort(-peaks.log_mass)
    found, peaks = jax.tree.map(lambda leaf: leaf[order], (found, peaks))

    def is_repeat(k: Array) -> Array:
        """Of each peak, whether it comes after this one and lies on its slopes."""
        white = jax.scipy.linalg.solve_triangular(
            peaks.root[k], (peaks.u - peaks.u[k]).T, lower=True
        )
        return (jnp.arange(len(order)) > k) & ((white * white).sum(axis=0) < 9)

    repeats = jax.vmap(is_repeat)(jnp.arange(len(order))).any(axis=0)
    peaks = peaks._replace(log_mass=jnp.where(repeats, -np.inf, peaks.log_mass))
    kept = jnp.argsort(repeats)[:MOST_PEAKS]
    peaks = jax.tree.map(lambda leaf: leaf[kept], peaks)
    if not model.traced:
        return peaks
    best, held = jax.tree.map(lambda leaf: leaf[0], found), np.zeros(model.unknowns, bool)
    u = follow(model.objective, best, held, best.x, peaks.regular[0])
    moved = _describe(model, u, peaks.regular[0])
    lost = jnp.where(peaks.log_mass[0] > -np.inf, 0, np.nan)
    moved = moved._replace(u=u + lost)
    return jax.tree.map(lambda leaf, first: leaf.at[0].set(first), peaks, moved)


def _starts(model: Model, draws: Params, spread: Array, climbs: int) -> Array:
    """The best of the draws, others as they come, and a family's own guesses."""
    guesses = [_inside(model, params) for params in matching.first_guesses(model)]
    points = jax.vmap(model.unconstrain)(draws)
    centre = jnp.where(jnp.isfinite(points[0]), points[0], guesses[0] if guesses else 0)
    widths = jnp.where(model.bounded, 1, 1 + abs(centre))
    points = jnp.where(jnp.isfinite(points), points, centre + widths * spread)
    together = 2 ** (model.together(16).bit_length() - 1)
    heights = lax.map(model.log_posterior, points, batch_size=together)
    chosen = jnp.concatenate([jnp.arange(climbs // 2), lax.top_k(heights, climbs // 2)[1]])
    return jnp.concatenate([points[chosen], *(guess[None] for guess in guesses)])


def _climb(model: Model, start: Array) -> tuple[Search, Peaks]:
    found = search(model.objective, start, smooth=True, max_steps=150)
    regular = found.status == Status.CONVERGED
    # The neck of a funnel has no end, and little mass. The start is then the better guess.
    lost = ~regular & (model.bounded & (abs(found.x - start) > 12)).any()
    peak = _describe(model, jnp.where(lost, start, found.x), regular)
    return found._replace(x=peak.u), peak


def _describe(model: Model, u: Array, regular: Array) -> Peaks:
    covariance = uncertainty.inverse_hessian(model, u, np.zeros(len(u), bool))
    root = jnp.linalg.cholesky(covariance)
    curved = jnp.isfinite(root).all()
    widths = jnp.nan_to_num(abs(jnp.diagonal(covariance)) ** 0.5, nan=1).clip(1e-12, 1)
    root = jnp.where(curved & regular, root, jnp.diag(lax.stop_gradient(widths)))
    log_mass = model.log_posterior(u) + jnp.log(jnp.diagonal(root)).sum()
    return Peaks(u, root, log_mass + len(u) * LOG_ROOT_TWO_PI, regular & curved)


def first_point(model: Model) -> Array:
    """A start from ``init`` or a family's guess, with no search."""
    guess = next(iter(matching.first_guesses(model)), {})
    blank = {name: jnp.full(shape, np.nan) for name, shape in model.free.items()}
    return _inside(model, blank | guess | model.case.init)


def _inside(model: Model, params: Params) -> Array:
    """The coordinates, with zero for any that the constraints do not allow."""
    return jnp.nan_to_num(model.unconstrain(params), posinf=0, neginf=0)


def find_mode(model: Model, history: stream.History, start: Params) -> Params:
    """The MAP estimate, standardised."""
    whole = stream.with_history(model, history).with_case(init={n: start[n] for n in model.free})
    solution = run(solving.maximise, whole)
    failed = solution.status != Status.CONVERGED
    if not is_traced(failed) and failed:
        warn(reports.explain(whole, solution, by_moments=False))
    spoiled = jnp.where(failed, np.nan, 0) if is_traced(failed) else 0
    return {
        name: model.frame(name).standardise(solution.params[name]) + spoiled for name in model.free
    }


def scatter(u: Array, root: Array, white: Array) -> Array:
    """Points of a normal law, from ``(..., d)`` standard normal ones."""
    return u + matmul(white, root.T)
