"""A caller's own log density, at given parameters."""

from contextlib import nullcontext
from typing import Any, Self

import jax
import numpy as np

from jaxdens.boundary import calls
from jaxdens.boundary.arrays import describe, fresh
from jaxdens.boundary.functions import Staged
from jaxdens.boundary.layout import Layout
from jaxdens.densities.base import Density
from jaxdens.engine.arrays import Array, is_traced
from jaxdens.engine.methods import Queries


class CustomDensity(Density):
    """``exp(function(params, x))``. Nothing is known of its mass, so it has no sampler."""

    _leaves, _static = ("params", "_function"), ("_layout", "_shapes")
    params: dict[str, Array]
    _function: Staged
    _shapes: tuple[tuple[str, tuple[int, ...]], ...]  # Of one density's parameters.

    def __init__(
        self, function: Staged, params: dict[str, Array], layout: Layout, shapes: Any
    ) -> None:
        self._set(params=params, _function=function, _layout=layout, _shapes=shapes)

    def __repr__(self) -> str:
        parts = (f"{name}={describe(self.params[name])}" for name, _ in self._shapes)
        return f"CustomDensity({', '.join(parts)})"

    @property
    def _dtype(self) -> np.dtype[Any]:
        return np.result_type(*(value.dtype for value in self.params.values()))

    @property
    def _batched(self) -> bool:
        return any(self.params[name].shape != shape for name, shape in self._shapes)

    def _with(self, changes: dict[str, Any]) -> Self:
        """This density at other values of some parameters."""
        return super()._with({"params": self.params | changes})

    def _log_density(self, x: Array) -> Array:
        return self._function(self.params, self._layout.write(x))

    def _logpdf(self, points: Array) -> Array:
        density = self._ready_for(points, self)
        if is_traced(points, *jax.tree.leaves(self)):
            return _at_each(Queries(points), fresh(density), None)
        size = calls.bucket(min(len(points), 2**16), self.dim)
        return calls.run_in_chunks(_at_each, Queries(points), density, size)

    def _ready_for(self, *arguments: Any) -> Self:
        """With the function staged for floats: of 64 bits, unless an argument is traced."""
        with nullcontext() if is_traced(*jax.tree.leaves(arguments)) else calls.host_scope():
            dtype = jax.dtypes.canonicalize_dtype(float)
            params = {name: jax.ShapeDtypeStruct(shape, dtype) for name, shape in self._shapes}
            row = jax.ShapeDtypeStruct(() if self._layout.flat else (self.dim,), dtype)
            return super()._with({"_function": self._function.at(params, row)})


def _at_each(queries: Queries, density: CustomDensity, _: Any) -> Array:
    return jax.vmap(density._log_density)(queries.points)
