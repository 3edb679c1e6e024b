"""Kernel sums over fitted data, for known and traced values alike."""

from functools import partial
from typing import Any

import jax
import numpy as np

from jaxdens.boundary import calls
from jaxdens.engine.arrays import Array, is_traced
from jaxdens.engine.methods import Queries, methods
from jaxdens.engine.profiles import Profile
from jaxdens.engine.sources import Frame, Sources, prepare
from jaxdens.engine.sums import log_sums, sum_at


class KernelSum:
    """``log sum_i w_i K(x - x_i)``, keeping the sources on the device from its first call."""

    def __init__(
        self, points: Array, weights: Array, root: Array, profile: Profile, dtype: np.dtype[Any]
    ) -> None:
        self._arrays = points, weights, root
        self._profile = profile
        self._dtype = dtype
        self._kept: dict[Any, tuple[Sources, Frame]] = {}

    def __call__(self, points: Array, skip: Array = None) -> Array:
        """The sums at ``(m, d)`` points, each without the source that ``skip`` names."""
        if is_traced(points, self._arrays):
            dtype = jax.dtypes.canonicalize_dtype(self._dtype)
            add_up = partial(log_sums, self._profile)
            return sum_at(points, skip, *self._sources(dtype, padded=False), add_up)
        return sum_at(points, skip, *self._sources(self._dtype, padded=True), self._from_host)

    def _from_host(self, queries: Queries, sources: Sources) -> Array:
        ways = methods(self._profile, calls.platform(), sources)
        return calls.run(ways, queries, sources, len(self._arrays[0]))

    def _sources(self, dtype: Any, padded: bool) -> tuple[Sources, Frame]:
        if is_traced(self._arrays):
            return prepare(*self._arrays, self._profile, dtype)
        if (dtype, padded) not in self._kept:
            with np.errstate(over="ignore", invalid="ignore"):  # Far outliers are clipped.
                sources, frame = prepare(*self._arrays, self._profile, dtype)
            if padded:
                rows = calls.pad(sources.rows, calls.bucket(*sources.rows.points.shape))
                sources = sources._replace(rows=rows)
            self._kept[dtype, padded] = calls.to_device(sources), frame
        return self._kept[dtype, padded]
