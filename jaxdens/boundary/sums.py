"""Kernel sums over fitted data, for known and traced values alike."""

from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from jaxdens.boundary import calls
from jaxdens.boundary.arrays import fresh
from jaxdens.engine.arrays import Array, is_traced
from jaxdens.engine.derivatives import log_sums
from jaxdens.engine.methods import Method, Queries, methods
from jaxdens.engine.profiles import Profile
from jaxdens.engine.sources import Frame, Sources, prepare
from jaxdens.engine.sums import sum_at


class KernelSum:
    """``log sum_i w_i K(x - x_i)``, keeping the sources on the device from its first call."""

    def __init__(
        self, points: Array, weights: Array, root: Array, profile: Profile, dtype: np.dtype[Any]
    ) -> None:
        self._arrays = points, weights, root
        self._profile = profile
        self._dtype = dtype
        self._unpadded: dict[Any, tuple[Sources, Frame]] = {}

    def __call__(self, points: Array, skip: Array = None) -> Array:
        """The sums at ``(m, d)`` points, each without the source that ``skip`` names."""
        if not is_traced(points, *self._arrays):
            return sum_at(points, skip, *self._padded, self._from_host)
        dtype = jax.dtypes.canonicalize_dtype(self._dtype)
        if is_traced(*self._arrays):
            sources, frame = self._prepare(dtype)
        else:
            if dtype not in self._unpadded:
                sources, frame = self._prepare(dtype)
                self._unpadded[dtype] = calls.to_device(sources), frame
            sources, frame = self._unpadded[dtype]
        return sum_at(points, skip, sources, fresh(frame), partial(log_sums, self._profile))

    def _prepare(self, dtype: Any) -> tuple[Sources, Frame]:
        with np.errstate(over="ignore", invalid="ignore"):  # Far outliers are clipped.
            return prepare(*self._arrays, self._profile, dtype)

    @cached_property
    def _padded(self) -> tuple[Sources, Frame]:
        sources, frame = self._prepare(self._dtype)
        rows = calls.pad(sources.rows, calls.bucket(*sources.rows.points.shape))
        sources = sources._replace(rows=rows)
        # Sending a few kilobytes with every call is quicker than placing them once.
        return calls.to_device(sources) if rows.points.size > 2048 else sources, frame

    @cached_property
    def _methods(self) -> list[Method]:
        return methods(self._profile, calls.platform(), self._padded[0])

    def _from_host(self, queries: Queries, sources: Sources) -> Array:
        return calls.run(self._methods, queries, sources, len(self._arrays[0]))
