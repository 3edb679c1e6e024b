"""Markov chains in the unconstrained coordinates, side by side, a block of draws at a time.

A block's random numbers are drawn at once, and a sampler is tuned only during the warm-up.
"""

from abc import ABC, abstractmethod
from functools import partial
from importlib import import_module
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.boundary import calls
from jaxdens.boundary.extras import import_extra
from jaxdens.boundary.functions import Staged
from jaxdens.boundary.pytree import Pytree
from jaxdens.engine.arrays import Array, matmul
from jaxdens.engine.curvature import gradient
from jaxdens.engine.logarithm import with_quick_logs
from jaxdens.inference.bayes.peaks import scatter
from jaxdens.inference.model import Model

BLOCK = 25  # Draws.
_FREEDOM = 6  # Of the t law that proposes jumps.


class Chains(NamedTuple):
    u: Array  # (chains, d)
    height: Array  # The log posterior.
    tuning: Any


class Sampler(Pytree, ABC):
    """``root`` is a guess at the covariance's Cholesky factor, and ``gain`` the pace of tuning."""

    _static: ClassVar[tuple[str, ...]] = ("thin",)
    thin: int  # Steps for each draw.

    @abstractmethod
    def start(self, model: Model, chains: Chains, root: Array, key: Array) -> Chains: ...

    @abstractmethod
    def block(self, model: Model, chains: Chains, key: Array, gain: Array) -> tuple[Chains, Any]:
        """The new state, and each step's position and whether it diverged."""


def _accept(rise: Array, threshold: Array) -> tuple[Array, Array]:
    """Whether to move, given a standard exponential ``threshold``, and the chance of it."""
    return rise > -threshold, jnp.where(rise > -np.inf, jnp.exp(rise.clip(max=0)), 0)


def _heights(model: Model, u: Array) -> Array:
    return jax.vmap(with_quick_logs(model.log_posterior, calls.platform()))(u)


class Metropolis(Sampler):
    """Each step tries a random walk, and then a jump to a draw from a t law like the posterior.

    The walk works anywhere. The jumps make draws nearly independent where the t law fits.
    """

    def __init__(self, thin: int) -> None:
        self._set(thin=thin)

    def start(self, model: Model, chains: Chains, root: Array, key: Array) -> Chains:
        log_step = jnp.full((), np.log(2.38 / len(root) ** 0.5), root.dtype)
        return chains._replace(tuning=(chains.u.mean(axis=0), root, log_step))

    def block(self, model: Model, chains: Chains, key: Array, gain: Array) -> tuple[Chains, Any]:
        (centre, root, log_step), (count, dim) = chains.tuning, chains.u.shape
        size, dtype, keys = (BLOCK * self.thin, count), root.dtype, jax.random.split(key)
        # Single precision is plenty for noise, and its normal numbers are several times cheaper.
        walks, jumps = jax.random.normal(keys[0], (2, *size, dim), np.float32).astype(dtype)
        waits = jax.random.exponential(keys[1], (2 + _FREEDOM // 2, *size), np.float32).astype(
            dtype
        )
        jumps = jumps * (waits[2:].mean(axis=0)[..., None] + 1e-30) ** -0.5

        def log_proposal(white: Array) -> Array:
            return -(_FREEDOM + dim) / 2 * jnp.log1p((white * white).sum(axis=-1) / _FREEDOM)

        def heights(white: Array) -> Array:
            return _heights(model, centre + (white[:, None] * root).sum(axis=-1))

        def step(state: Any, noise: Any) -> Any:
            (white, height, log_step), (walk, jump, far, far_proposal, first, second) = state, noise
            near = white + jnp.exp(log_step) * walk
            there = heights(near)
            moved, chance = _accept(there - height, first)
            white, height = jnp.where(moved[:, None], near, white), jnp.where(moved, there, height)
            moved, _ = _accept(far - far_proposal - height + log_proposal(white), second)
            white, height = jnp.where(moved[:, None], jump, white), jnp.where(moved, far, height)
            return (white, height, log_step + gain * (chance.mean() - 0.23 - 0.21 / dim)), white

        together = model.together(len(jumps) * count) // count
        far = lax.map(
            heights, jumps, batch_size=next(k for k in (25, 5, 1) if k <= max(1, together))
        )
        white = jax.scipy.linalg.solve_triangular(root, (chains.u - centre).T, lower=True).T
        noise = walks, jumps, far, log_proposal(jumps), *waits[:2]
        (_, height, log_step), path = lax.scan(step, (white, chains.height, log_step), noise)

        # Working in the whitened coordinates keeps the factor well conditioned.
        flat = path.reshape(-1, dim)
        shift = flat.mean(axis=0)
        offsets = flat - shift
        seen = matmul(offsets.T, offsets) / len(flat) + (1 - gain) * shift * shift[:, None]
        change = jnp.linalg.cholesky((1 - gain) * jnp.eye(dim, dtype=dtype) + gain * seen)
        change = jnp.where(jnp.isfinite(change).all(), change, jnp.eye(dim, dtype=dtype))
        log_step -= jnp.log(jnp.diagonal(change)).mean()
        tuning = scatter(centre, root, gain * shift), matmul(root, change), log_step
        path = scatter(centre, root, path)
        return Chains(path[-1], height, tuning), (path, jnp.zeros(size, bool))


class Gibbs(Sampler):
    """Draws each parameter from the caller's conditional, or else walks in each coordinate."""

    _leaves = ("conditionals",)
    conditionals: dict[str, Staged]

    def __init__(self, thin: int, conditionals: dict[str, Staged]) -> None:
        self._set(thin=thin, conditionals=conditionals)

    def start(self, model: Model, chains: Chains, root: Array, key: Array) -> Chains:
        return chains._replace(tuning=jnp.log(2.38 * jnp.diagonal(root)))

    def block(self, model: Model, chains: Chains, key: Array, gain: Array) -> tuple[Chains, Any]:
        walked = np.flatnonzero(model.mark(lambda name: name not in self.conditionals))
        size, keys = (BLOCK * self.thin, len(walked), len(chains.u)), jax.random.split(key, 3)
        walks = jax.random.normal(keys[0], size, np.float32).astype(chains.u.dtype)
        waits = jax.random.exponential(keys[1], size, np.float32).astype(chains.u.dtype)
        heights = partial(_heights, model)

        def draw(u: Array, key: Array) -> Array:
            for k, (name, conditional) in enumerate(self.conditionals.items()):
                own = jax.random.key_data(jax.random.fold_in(key, k))
                value = conditional(own, model.natural(model.constrain(u))).astype(u.dtype)
                value = model.case.spaces[name].unconstrain(model.frame(name).standardise(value))
                u = u.at[model.slices[name]].set(value)
            return u

        def walk(chains: Chains, noise: Any) -> tuple[Chains, None]:
            (u, height, log_steps), (j, move, wait) = chains, noise
            near = u.at[:, j].add(jnp.exp(log_steps[j]) * move)
            there = heights(near)
            moved, chance = _accept(there - height, wait)
            u, height = jnp.where(moved[:, None], near, u), jnp.where(moved, there, height)
            return Chains(u, height, log_steps.at[j].add(gain * (chance.mean() - 0.44))), None

        def sweep(chains: Chains, noise: Any) -> tuple[Chains, Array]:
            if self.conditionals:
                u = jax.vmap(draw)(chains.u, noise[0])
                chains = chains._replace(u=u, height=heights(u) if len(walked) else chains.height)
            chains, _ = lax.scan(walk, chains, (walked, *noise[1:]))
            return chains, chains.u

        own = jax.random.split(keys[2], size[::2])
        chains, path = lax.scan(sweep, chains, (own, walks, waits))
        return chains, (path, jnp.zeros(size[::2], bool))


class NoUTurn(Sampler):
    """BlackJAX's NUTS, in coordinates that the first guess whitens. It has its own warm-up."""

    _static = ("thin", "warmup")
    warmup: int

    def __init__(self, thin: int, warmup: int) -> None:
        import_extra("blackjax", "mcmc", 'sampler="nuts"')
        self._set(thin=thin, warmup=warmup)

    def start(self, model: Model, chains: Chains, root: Array, key: Array) -> Chains:
        blackjax, centre = import_module("blackjax"), chains.u.mean(axis=0)
        target = _target(model, centre, root)
        adaptation = blackjax.window_adaptation(
            blackjax.nuts, target, target_acceptance_rate=0.9, adaptation_info_fn=lambda *_: None
        )

        def adapt(key: Array, white: Array) -> Any:
            (state, settings), _ = adaptation.run(key, white, self.warmup)
            return state, {name: settings[name] for name in ("step_size", "inverse_mass_matrix")}

        offsets = chains.u - centre
        white = offsets / root if root.ndim == 1 else jnp.linalg.solve(root, offsets.T).T
        adapted = jax.vmap(adapt)(jax.random.split(key, len(white)), white)
        return chains._replace(tuning=(centre, root, *adapted))

    def block(self, model: Model, chains: Chains, key: Array, gain: Array) -> tuple[Chains, Any]:
        centre, root, states, settings = chains.tuning
        nuts, target = import_module("blackjax").nuts, _target(model, centre, root)

        def step(states: Any, keys: Array) -> Any:
            def one(key: Array, state: Any, settings: Any) -> Any:
                return nuts(target, **settings).step(key, state)

            states, notes = jax.vmap(one)(keys, states, settings)
            return states, (states.position, notes.is_divergent)

        keys = jax.random.split(key, (BLOCK * self.thin, len(chains.u)))
        states, (path, diverged) = lax.scan(step, states, keys)
        path = _unwhiten(centre, root, path)
        return Chains(path[-1], states.logdensity, (centre, root, states, settings)), (
            path,
            diverged,
        )


def _unwhiten(centre: Array, root: Array, white: Array) -> Array:
    return centre + root * white if root.ndim == 1 else scatter(centre, root, white)


def _target(model: Model, centre: Array, root: Array) -> Any:
    """The log posterior of whitened coordinates, with a gradient taken a chunk at a time."""
    objective, size = model.replace(integrated=True).objective, model.objective_size

    @jax.custom_jvp
    def height(u: Array) -> Array:
        return -size * objective.add(lambda part: part(u))

    @height.defjvp
    def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        value, slopes = gradient(objective, primals[0])
        return -size * value, -size * (slopes * tangents[0]).sum()

    return lambda white: height(_unwhiten(centre, root, white))
