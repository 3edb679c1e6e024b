"""Point estimates for one fit, under a trace."""

from functools import partial
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.densities import Laplace
from jaxdens.densities.cells import CellDensity
from jaxdens.engine.arrays import Array
from jaxdens.engine.newton import Status
from jaxdens.engine.optimiser import Search, follow, search
from jaxdens.inference import matching
from jaxdens.inference.constraints import Interval
from jaxdens.inference.model import Model, Params


class Solution(NamedTuple):
    params: Params  # Natural, with the fixed ones.
    loglik: Array
    status: Array
    steps: Array
    # The rest have one entry for each coordinate.
    u: Array
    at_edge: Array  # On a bound, which `u` only nears.
    kinked: Array
    direction: Array


def search_model(model: Model, start: Array, frozen: Array = False) -> Search:
    rough = model.mark(lambda name: model.family is Laplace and name == "loc")
    # A uniform law has kinks where an end passes a censored point or a truncation.
    plain = len(model.case.groups) < 2 or "low" not in model.free
    smooth = bool(model.family) and plain and not (rough.any() or model.has_prior)
    return search(model.objective, start, frozen=frozen, rough=rough, smooth=smooth)


def maximise(model: Model) -> Solution:
    """The mode of the log posterior."""
    model = matching.confine(model)
    fixed = lax.stop_gradient(model)
    found = _doubt(fixed, _best_search(fixed))

    # A coordinate that runs off while the objective levels out has found a bound, if it has one.
    moving = abs(found.direction) > 1e-3 * jnp.maximum(abs(found.x), 1)
    moving &= found.status == Status.RUNAWAY
    spaces = model.case.spaces
    ends = [spaces[name].has_end(found.direction[place]) for name, place in model.slices.items()]
    at_edge = moving & jnp.concatenate(ends)
    exact = at_edge & model.mark(lambda name: isinstance(spaces[name], Interval))
    limits = jnp.where(found.direction < 0, -np.inf, np.inf)
    settled = moving.any() & (moving == at_edge).all()
    settled &= model.allows(fixed.constrain(jnp.where(exact, limits, found.x)))
    status = jnp.where(settled, np.int32(Status.CONVERGED), found.status)

    u, at_edge = found.x, at_edge & settled
    if model.traced:
        held, anchors, known = _anchors(model, found)
        u = follow(model.objective, found, held | at_edge, anchors, known & (status == 0))
    params = model.natural(model.constrain(jnp.where(exact & settled, limits, u)))
    if model.traced or model.has_prior:
        loglik = model.log_likelihood(model.constrain(u))
    else:  # The search has it already.
        loglik = model.log_jacobian - found.value * model.case.size
    return Solution(params, loglik, status, found.steps, u, at_edge, found.kinked, found.direction)


def _best_search(model: Model) -> Search:
    """From ``init`` and from a family's own guess, so that a poor ``init`` costs only time."""
    guesses, init = matching.first_guesses(model), model.case.init
    guesses += [(guesses[0] if guesses else {}) | init] if init else []
    stepped = _among_cells(model, guesses[-1]) if guesses else []
    guesses += stepped
    starts = jnp.stack([model.unconstrain(params) for params in guesses])
    # A guess outside the constraints gives way to a point well inside them. A NaN init stays so.
    inside = 0 * sum(value.sum() for value in init.values())
    starts = jnp.where(jnp.isfinite(starts), starts, inside)
    if len(starts) == 1:
        return search_model(model, starts[0])
    found = lax.map(partial(search_model, model), starts)
    # A later start has to do better by more than rounding, and any peak is better than none.
    worst = Status.BAD_START if stepped else Status.STALLED  # A low step can stall a search.
    margins = np.finfo(starts.dtype).eps ** 0.5 * (1 + abs(found.value)) * jnp.arange(len(starts))
    scores = jnp.where(found.status < worst, found.value + margins, np.inf)
    best = jnp.lexsort((found.status == Status.BAD_START, scores))[0]
    return jax.tree.map(itemgetter(best), found)


def _among_cells(model: Model, guess: Params) -> list[Params]:
    """A further start: the best of many draws from each prior whose slope is no guide."""
    names = [n for n in model.free if isinstance(model.priors.get(n), CellDensity)]
    for name in names:
        random = np.random.default_rng(0)
        draws = matching.draw_prior(model.priors[name], 1024, model.free[name], random)
        draws = jnp.asarray(model.frame(name).standardise(draws), model.case.size.dtype)

        def height(value: Array, name: str = name, guess: Params = guess) -> Array:
            params = model.case.fixed | guess | {name: value}
            return (
                model.log_likelihood(params)
                + model.priors[name].logpdf(model.frame(name).restore(value)).sum()
            )

        guess = guess | {name: draws[jnp.nanargmax(lax.map(height, draws))]}
    return [guess] if names else []


def _doubt(model: Model, found: Search) -> Search:
    """Count as a runaway a search that rounding has stopped, far out on a slope that levels off."""
    bounded = model.bounded
    noise = jnp.minimum(64 * np.finfo(found.x.dtype).eps, 1e-2 / model.objective_size)
    lost = bounded & (found.scale**2 < noise) & (abs(found.x) > 4)
    doubted = lost.any() & (found.status == Status.CONVERGED)
    return found._replace(
        status=jnp.where(doubted, np.int32(Status.RUNAWAY), found.status),
        direction=jnp.where(doubted, lost * jnp.sign(found.x), found.direction),
    )


def _anchors(model: Model, found: Search) -> tuple[Array, Array, Array]:
    """Which coordinates rest on a kink, the places of those kinks, and whether those are known.

    Only Laplace's are: its location moves with the data point that it rests on, or with the two
    that it lies midway between.
    """
    if model.family is not Laplace or "loc" not in model.free or not model.case.groups:
        return found.kinked, found.x, ~found.kinked.any()
    case, params = model.case, lax.stop_gradient(model.constrain(found.x))
    (x, mass, *_), loc = case.groups["exact"], params["loc"]
    blur = 64 * np.finfo(x.dtype).eps * (1 + abs(loc))
    below = jnp.where((mass > 0) & (x <= loc + blur), x, -np.inf).max()
    above = jnp.where((mass > 0) & (x >= loc - blur), x, np.inf).min()
    curved = model.has_prior or len(case.groups) > 1 or case.truncation.bounded
    rests = (above - below <= blur) | (not (curved or case.spaces["loc"].bounded))
    anchors = model.unconstrain(params | {"loc": jnp.where(rests, (below + above) / 2, loc)})
    is_loc = model.mark(lambda name: name == "loc")
    return is_loc & rests, anchors, ~(found.kinked & ~is_loc).any()


def match_moments(model: Model) -> Solution:
    params = matching.by_moments(model)
    status = jnp.where(model.allows(params), Status.CONVERGED, Status.BAD_START)
    u, none = model.unconstrain(params), np.zeros(model.unknowns, bool)
    loglik = model.log_likelihood(params)
    return Solution(model.natural(params), loglik, status, np.int32(0), u, none, none, 0 * u)


def first_bad_row(model: Model, u: Array) -> Array:
    """The first row whose term, or that term's gradient, is not finite at ``u``; else -1."""
    model, none = matching.confine(model), np.iinfo(np.int32).max
    first: Array = none
    for group, rows in model.case.groups.items():

        def is_finite(x: Array, group: str = group) -> Array:
            value, slopes = jax.value_and_grad(
                lambda u: model.log_row(group, model.constrain(u), x)
            )(u)
            return jnp.isfinite(value + slopes.sum())

        finite = lax.map(is_finite, rows.data, batch_size=min(model.form.chunk, len(rows.mass)))
        numbers = jnp.arange(len(finite)) if rows.numbers is None else rows.numbers
        first = jnp.minimum(first, jnp.where(finite | (rows.mass == 0), none, numbers).min())
    return jnp.where(first == none, -1, first)
