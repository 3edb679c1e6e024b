"""A caller's own log density, at given parameters."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxdens.boundary import calls
from jaxdens.boundary.arrays import describe, fresh
from jaxdens.boundary.functions import Staged
from jaxdens.boundary.samples import Layout
from jaxdens.densities.base import Density
from jaxdens.engine.arrays import Array, is_traced
from jaxdens.engine.methods import Queries


class CustomDensity(Density):
    """``exp(function(params, x))``. Nothing is known of its mass, so it has no sampler."""

    _leaves, _static = ("params",), ("_function", "_layout", "_ranks")
    params: dict[str, Array]
    _function: Callable[..., Array]
    _ranks: int  # The number of axes of all the parameters of one density.

    def __init__(
        self, function: Callable[..., Array], params: dict[str, Array], layout: Layout, batch: bool
    ) -> None:
        ranks = sum(value.ndim - batch for value in params.values())
        self._set(params=params, _function=function, _layout=layout, _ranks=ranks)

    def __repr__(self) -> str:
        parts = (f"{name}={describe(value)}" for name, value in self.params.items())
        return f"CustomDensity({', '.join(parts)})"

    @property
    def _dtype(self) -> np.dtype[Any]:
        return np.result_type(*(value.dtype for value in self.params.values()))

    @property
    def _batched(self) -> bool:
        return sum(value.ndim for value in self.params.values()) > self._ranks

    def _logpdf(self, points: Array) -> Array:
        points = self._layout.write(points)
        if is_traced(points, *self.params.values()):
            return jax.vmap(partial(self._function, fresh(self.params)))(points)
        points, params = jax.tree.map(lambda a: a.astype(np.float64), (points, self.params))
        with calls.host_scope():
            function = Staged(self._function, "the model", params, np.zeros(points.shape[1:]))
        size = calls.bucket(min(len(points), 2**16), self.dim)
        return calls.run_in_chunks(_at_each, Queries(points), (function, params), size)


def _at_each(queries: Queries, model: tuple[Staged, Any], _: Any) -> Array:
    return jax.vmap(partial(*model))(queries.points)
