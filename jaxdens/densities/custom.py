"""A caller's own log density, at given parameters."""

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

    def _logpdf(self, points: Array) -> Array:
        queries = Queries(self._layout.write(points))
        if is_traced(points, *jax.tree.leaves(self)):
            return _at_each(queries, fresh((self._staged_for(queries), self.params)), None)
        with calls.host_scope():
            model = self._staged_for(queries), self.params
        size = calls.bucket(min(len(points), 2**16), self.dim)
        return calls.run_in_chunks(_at_each, queries, model, size)

    def _staged_for(self, queries: Queries) -> Staged:
        dtype = jax.dtypes.canonicalize_dtype(float)
        params = {name: jax.ShapeDtypeStruct(shape, dtype) for name, shape in self._shapes}
        return self._function.at(params, jax.ShapeDtypeStruct(queries.points.shape[1:], dtype))


def _at_each(queries: Queries, model: tuple[Staged, Any], _: Any) -> Array:
    function, params = model
    return jax.vmap(partial(function, params))(queries.points)
