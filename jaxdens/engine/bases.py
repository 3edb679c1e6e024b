"""Orthonormal bases in one dimension, each by a three-term recurrence on normalised functions."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import lax

from jaxdens.engine.arrays import Array, namespace


def _recur(first: Array, before: Array, t: Array, a: Array, b: Array, c: Array) -> Array:
    """``f[j + 1] = (a[j] t + b[j]) f[j] - c[j] f[j - 1]``, stacked from ``f[0]``."""
    steps = np.stack(np.broadcast_arrays(a, b, c), axis=1).astype(t.dtype)
    if namespace(t) is not np:

        def step(state: tuple[Array, Array], s: Array) -> tuple[tuple[Array, Array], Array]:
            return ((s[0] * t + s[1]) * state[0] - s[2] * state[1], state[0]), state[0]

        return lax.scan(step, (first, before), steps)[1]
    values = np.empty((len(steps), *first.shape), first.dtype)
    values[0] = first
    for j, (a, b, c) in enumerate(steps[:-1]):
        np.subtract(
            (a * t + b) * values[j], c * (values[j - 1] if j else before), out=values[j + 1]
        )
    return values


def hermite(z: Array, terms: int) -> Array:
    """``(terms, m)`` Hermite functions, on the whole line."""
    xp, j, z = namespace(z), np.arange(terms), z.clip(-1e3, 1e3)
    half = xp.exp(-z * z / 4)  # The other half comes last, so that less underflows on the way.
    return half * _recur(
        half * math.pi**-0.25, 0 * z, z, (2 / (j + 1)) ** 0.5, 0, (j / (j + 1)) ** 0.5
    )


def laguerre(z: Array, terms: int) -> Array:
    """Laguerre functions, from zero up."""
    j, z = np.arange(terms), z.clip(0, 1e6)
    half = namespace(z).exp(-z / 4)
    return half * _recur(half, 0 * z, z, -1 / (j + 1), (2 * j + 1) / (j + 1), j / (j + 1))


def legendre(z: Array, terms: int) -> Array:
    """On the unit interval, as are the rest."""
    j = np.arange(terms)
    a = ((2 * j + 1) * (2 * j + 3)) ** 0.5 / (j + 1)
    c = j / (j + 1) * ((2 * j + 3) / abs(2 * j - 1)) ** 0.5
    return _recur(1 + 0 * z, 0 * z, 2 * z - 1, a, 0, c)


def _scaled(waves: Array) -> Array:
    return waves * np.r_[1, [2**0.5] * (len(waves) - 1)].astype(waves.dtype)[:, None]


def cosine(z: Array, terms: int) -> Array:
    t = namespace(z).cos(math.pi * z)
    return _scaled(_recur(1 + 0 * z, t, t, np.full(terms, 2), 0, 1))


def fourier(z: Array, terms: int) -> Array:
    """One, and then the cosine and the sine of each frequency."""
    xp = namespace(z)
    t, s = xp.cos(2 * math.pi * z), xp.sin(2 * math.pi * z)
    first, before = xp.stack([1 + 0 * z, 0 * z]), xp.stack([t, -s])
    waves = _recur(first, before, t, np.full(terms // 2 + 1, 2), 0, 1).reshape(-1, len(z))
    return _scaled(waves[np.r_[0, 2 : terms + 1]])


class Basis(NamedTuple):
    values: Callable[[Array, int], Array]
    low: float
    high: float
    reach: Callable[[int], float]  # Beyond which so many functions are negligible.


BASES = {
    "hermite": Basis(hermite, -np.inf, np.inf, lambda terms: (2 * terms + 1) ** 0.5 + 5.5),
    "laguerre": Basis(laguerre, 0, np.inf, lambda terms: 4 * terms + 20 * terms ** (1 / 3) + 30),
    "legendre": Basis(legendre, 0, 1, lambda _: 1),
    "cosine": Basis(cosine, 0, 1, lambda _: 1),
    "fourier": Basis(fourier, 0, 1, lambda _: 1),
}
