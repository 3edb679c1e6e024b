"""Starting a sampler's chains and running them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.boundary import calls
from jaxdens.engine.arrays import Array, is_traced, matmul, namespace, without_derivative
from jaxdens.engine.curvature import DENSE_SIZE
from jaxdens.inference.bayes.peaks import Peaks, find_peaks, first_point
from jaxdens.inference.bayes.samplers import BLOCK, Chains, NoUTurn, Sampler
from jaxdens.inference.model import Model, Params
from jaxdens.inference.running import run

_BLOCKS_A_CALL = 10


class Settings(NamedTuple):
    draws: int
    warmup: int
    chains: int


def sample(
    model: Model, sampler: Sampler, settings: Settings, seed: Array, hint: Params | None
) -> tuple[Array, Array]:
    """``(chains, draws, d)`` coordinates, and how many steps diverged. ``seed`` is a key's data."""
    inputs = model, sampler
    if is_traced(*jax.tree.leaves(inputs)):
        model, sampler = lax.stop_gradient(inputs)
    peaks = find_peaks(model, hint) if model.unknowns <= DENSE_SIZE else None
    chains = run(_start, model, sampler, peaks, seed, np.arange(settings.chains))
    if not is_traced(chains.height) and not np.isfinite(chains.height).all():
        raise ValueError("the data are impossible, or the prior is zero, at init; pass another")

    warm = 0 if isinstance(sampler, NoUTurn) else -(-settings.warmup // BLOCK)
    blocks = np.arange(warm - (-settings.draws // BLOCK))
    traced = is_traced(*jax.tree.leaves((chains, sampler)))
    size = len(blocks) if traced else _BLOCKS_A_CALL
    parts = []
    for first in calls.with_progress(range(0, len(blocks), size)):
        numbers = np.arange(first, first + size)
        # Later blocks count for more, so that the way in from the start is forgotten.
        gains = np.where(numbers < warm, 3 / (numbers + 5), 0)
        chains, part = run(_advance, model, sampler, chains, seed, numbers, gains, long=True)
        parts.append(part)
    xp, kept = namespace(*parts[0]), slice(warm * BLOCK, warm * BLOCK + settings.draws)
    path, diverged = (xp.concatenate(part)[kept] for part in zip(*parts, strict=True))
    path = xp.swapaxes(path, 0, 1) + 0 * chains.height[:, None, None]
    return without_derivative(path, inputs), diverged.sum()


def _key(seed: Array, number: Array) -> Array:
    return jax.random.fold_in(jax.random.wrap_key_data(seed, impl="threefry2x32"), number)


def _start(
    model: Model, sampler: Sampler, peaks: Peaks | None, seed: Array, numbers: Array
) -> Chains:
    """Spread wider than the posterior, and over all peaks that hold mass, for R-hat to compare."""
    first, second = jax.random.split(_key(seed, 0))
    white = jax.random.normal(first, (len(numbers), model.unknowns), model.case.size.dtype)
    if peaks is None:
        centres = jnp.broadcast_to(first_point(model), white.shape)
        root = jnp.full(model.unknowns, 0.1, white.dtype)
        moves, root = root * white, root if isinstance(sampler, NoUTurn) else jnp.diag(root)
    else:
        chosen = numbers % (peaks.log_mass > peaks.log_mass[0] - 7).sum().clip(1)
        centres, root = peaks.u[chosen], peaks.root[0]
        moves = matmul(peaks.root[chosen], white[..., None])[..., 0]
    tried = centres + np.array([2, 0.1, 0], white.dtype)[:, None, None] * moves
    heights = jax.vmap(jax.vmap(model.log_posterior))(tried)
    # A start far below its peak, or outside the support, gives way to a nearer one.
    best = (heights > heights[-1] - 10 * model.unknowns - 20).argmax(axis=0), numbers
    return sampler.start(model, Chains(tried[best], heights[best], None), root, second)


def _advance(
    model: Model, sampler: Sampler, chains: Chains, seed: Array, numbers: Array, gains: Array
) -> tuple[Chains, tuple[Array, Array]]:
    def block(chains: Chains, task: tuple[Array, Array]) -> tuple[Chains, tuple[Array, Array]]:
        chains, (path, diverged) = sampler.block(model, chains, _key(seed, task[0] + 1), task[1])
        return chains, (path[sampler.thin - 1 :: sampler.thin], diverged.reshape(BLOCK, -1).sum(1))

    chains, (path, diverged) = lax.scan(block, chains, (numbers, gains))
    return chains, (path.reshape(-1, *chains.u.shape), diverged.ravel())
