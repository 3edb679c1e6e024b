"""Another library's distribution as a density."""

from typing import Any

import numpy as np

from jaxdens.boundary.arrays import on_host
from jaxdens.boundary.layout import Layout
from jaxdens.densities.base import Density
from jaxdens.engine.arrays import Array


class ForeignDensity(Density):
    """An object with ``logpdf`` or ``logpmf`` for rows of points, and ``dim`` unless it is one."""

    _static = ("source", "_layout")
    source: Any

    def __init__(self, source: Any) -> None:
        dim = getattr(source, "dim", 1)
        self._set(source=source, _layout=Layout(dim, flat=dim == 1))

    def __repr__(self) -> str:
        return f"ForeignDensity({self.source!r})"

    @property
    def _dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float64)

    def _logpdf(self, points: Array) -> Array:
        method = getattr(self.source, "logpmf", None) or self.source.logpdf
        values = on_host(method(self._layout.write(points)))
        if values.size != len(points):
            raise ValueError(f"{self.source!r} gave {values.size} values for {len(points)} points")
        return values.ravel()


def adopt(density: Any) -> Density:
    if isinstance(density, Density):
        return density
    if isinstance(density, type) or not (hasattr(density, "logpdf") or hasattr(density, "logpmf")):
        raise TypeError(f"a density must have logpdf, as jd.Normal(0, 1) has, but got {density!r}")
    return ForeignDensity(density)
