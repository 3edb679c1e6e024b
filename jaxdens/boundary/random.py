"""One source of random numbers for an int, a NumPy generator or a JAX key."""

import math
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxdens.boundary.arrays import on_host
from jaxdens.engine.arrays import Array, is_traced
from jaxdens.engine.normal_boxes import sobol
from jaxdens.engine.special import special


class Random(Protocol):
    """The part of `numpy.random.Generator` that samplers may use."""

    def random(self, size: tuple[int, ...]) -> Array: ...
    def standard_normal(self, size: tuple[int, ...]) -> Array: ...
    def standard_exponential(self, size: tuple[int, ...]) -> Array: ...
    def standard_gamma(self, shape: Array, size: tuple[int, ...]) -> Array: ...
    def beta(self, a: Array, b: Array, size: tuple[int, ...]) -> Array: ...
    def poisson(self, lam: Array, size: tuple[int, ...]) -> Array: ...
    def binomial(self, n: Array, p: Array, size: tuple[int, ...]) -> Array: ...


class _KeyStream:
    """`Random` on a JAX key, which gives the same draws inside and outside ``jit``."""

    def __init__(self, key: jax.Array) -> None:
        self._key = key

    def _next(self) -> jax.Array:
        self._key, key = jax.random.split(self._key)
        return key

    def random(self, size: tuple[int, ...]) -> Array:
        return on_host(jax.random.uniform(self._next(), size))

    def standard_normal(self, size: tuple[int, ...]) -> Array:
        return on_host(jax.random.normal(self._next(), size))

    def standard_gamma(self, shape: Array, size: tuple[int, ...]) -> Array:
        return on_host(jax.random.gamma(self._next(), shape, size))

    def standard_exponential(self, size: tuple[int, ...]) -> Array:
        return on_host(jax.random.exponential(self._next(), size))

    def beta(self, a: Array, b: Array, size: tuple[int, ...]) -> Array:
        return on_host(jax.random.beta(self._next(), a, b, size))

    def poisson(self, lam: Array, size: tuple[int, ...]) -> Array:
        return on_host(jax.random.poisson(self._next(), lam, size))

    def binomial(self, n: Array, p: Array, size: tuple[int, ...]) -> Array:
        return on_host(jax.random.binomial(self._next(), n, p, size))


class EvenDraws:
    """What kernels use of `Random`, from Sobol's points, for averages over ``2^power`` draws."""

    def __init__(self, power: int) -> None:
        self._power, self._used = power, 0

    def random(self, size: tuple[int, ...]) -> Array:
        first = self._used
        self._used += math.prod(size) >> self._power
        return sobol(self._used, self._power)[:, first:].reshape(size)

    def standard_normal(self, size: tuple[int, ...]) -> Array:
        return special().ndtri(self.random(size))

    def standard_gamma(self, shape: Array, size: tuple[int, ...]) -> Array:
        return special().gammaincinv(shape, self.random(size))


def read_seed(seed: Any) -> Random:
    if isinstance(seed, jax.Array):
        if seed.ndim or not jnp.issubdtype(seed.dtype, jnp.integer):
            return _KeyStream(seed)
        if is_traced(seed):
            return _KeyStream(jax.random.key(seed))
        seed = int(seed)
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"seed must be an int of zero or more, a NumPy Generator or a JAX key, not {seed!r}"
        ) from error


def read_generator(seed: Any) -> np.random.Generator:
    """A NumPy generator from any known seed, for resampling on the host."""
    return np.random.default_rng(int(read_seed(seed).random(()) * 2**53))
