"""The interface that every density shares."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxdens.boundary import streams
from jaxdens.boundary.arrays import fresh, is_jax, on_host, to_caller
from jaxdens.boundary.checks import check_size
from jaxdens.boundary.layout import Layout
from jaxdens.boundary.pytree import Pytree
from jaxdens.boundary.random import Random, read_seed
from jaxdens.engine import sharding
from jaxdens.engine.arrays import Array, is_traced, namespace
from jaxdens.engine.entry import entry


class Density(Pytree, ABC):
    """A density in ``dim`` dimensions.

    A subclass writes `_logpdf` for ``(m, d)`` rows. It receives NumPy arrays where values are known
    and tracers where they are not; checks, shapes and conversion happen here.
    """

    _layout: Layout

    @property
    @abstractmethod
    def _dtype(self) -> np.dtype[Any]: ...

    @abstractmethod
    def _logpdf(self, points: Array) -> Array: ...

    def _pdf(self, points: Array) -> Array:
        values = self._logpdf(points)
        return namespace(values).exp(values)

    @property
    def dim(self) -> int:
        """The number of dimensions."""
        return self._layout.dim

    def logpdf(self, x: ArrayLike) -> Array:
        """The log density at points of shape ``(..., d)``, with shape ``(...)``.

        In one dimension, points of any shape give that shape. A NaN point gives NaN.
        """
        return self._evaluate(type(self)._logpdf, x)

    def pdf(self, x: ArrayLike) -> Array:
        """The density, with the shapes of `logpdf`."""
        return self._evaluate(type(self)._pdf, x)

    @property
    def _support(self) -> tuple[Array, Array]:
        """Bounds outside which the density is zero, with ``None`` for an open side."""
        return None, None

    @property
    def _batched(self) -> bool:
        """Whether this came out of ``vmap``, and so stands for several densities."""
        return False

    @property
    def _host(self) -> Self:
        """This density with NumPy arrays for every leaf whose value is known.

        It keeps what it has placed on devices, so a change of those starts afresh.
        """
        mesh, kept = sharding.CHOSEN.get(), vars(self).get("_kept")
        if kept and kept[0] == mesh:
            return kept[1]
        if self._batched:
            raise ValueError(
                "this is a batch of densities made by vmap; call its methods under vmap"
            )
        self._set(_kept=(mesh, jax.tree.map(on_host, self)))
        return self._host

    @entry
    def _evaluate(self, function: Callable[[Self, Array], Array], x: ArrayLike) -> Array:
        host = self._host
        points, shape = self._layout.read(x, "x")
        if streams.is_streamed(points) and not is_traced(*jax.tree.leaves(host)):
            return streams.fill(partial(function, host), points, self._dtype).reshape(shape)
        return to_caller(
            function(host, points).reshape(shape), self._dtype, isinstance(x, jax.Array)
        )

    @entry
    def _compute(self, function: Callable[[Self], Array]) -> Array:
        """``function`` of this density, in the kind of array that it was built from."""
        return to_caller(function(self._host), self._dtype, is_jax(self))


class ProperDensity(Density):
    """A density of mass one, which therefore has a sampler and moments."""

    @abstractmethod
    def _sample(self, n: int, random: Random) -> Array: ...

    @abstractmethod
    def _mean(self) -> Array: ...

    @abstractmethod
    def _cov(self) -> Array: ...

    def sample(self, n: int, seed: Any = None) -> Array:
        """``n`` independent draws, with shape ``(n, d)``, or ``(n,)`` for data of shape ``(n,)``.

        ``seed`` is an int, a NumPy ``Generator`` or a JAX key. Under ``jit`` pass a key: any other
        seed is drawn from once, when the function is traced.
        """
        size, random = check_size(n, "n"), read_seed(seed)
        known = isinstance(random, np.random.Generator) and not is_traced(*jax.tree.leaves(self))
        return self._compute(
            lambda host: self._layout.write((host if known else fresh(host))._sample(size, random))
        )

    def mean(self) -> Array:
        """The mean, with shape ``(d,)``, or a number for data of shape ``(n,)``."""
        return self._compute(lambda host: self._layout.write(host._mean()))

    def cov(self) -> Array:
        """The ``(d, d)`` covariance matrix."""
        return self._compute(lambda host: host._cov())

    def var(self) -> Array:
        """The variance of a one-dimensional density."""
        if self.dim != 1:
            raise ValueError(f"var() needs one dimension, not {self.dim}; use cov()")
        return self.cov()[..., 0, 0]
