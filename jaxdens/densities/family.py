"""What the univariate families share: parameters that are checked, and that broadcast."""

from enum import Enum
from typing import Any, ClassVar

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxdens.boundary.arrays import as_floats, describe, keep
from jaxdens.boundary.checks import require
from jaxdens.densities.univariate import Univariate
from jaxdens.engine.arrays import Array, standard_promotion


class Kind(Enum):
    """A parameter's range, and the power of the data's unit that it carries."""

    LOCATION = "a location", None, None, 1
    END = "an end of the support", None, None, 1
    LOG_SCALE = "the log of a scale", None, None, 0
    REAL = "a number", None, None, 0
    SCALE = "a scale", 0, None, 1
    RATE = "a rate", 0, None, -1
    SHAPE = "a shape", 0, None, 0
    MEAN_COUNT = "a mean count", 0, None, 0
    TRIALS = "a number of trials", 0, None, 0
    PROBABILITY = "a probability", 0, 1, 0
    COVARIANCE = "a covariance matrix", None, None, 2

    def __init__(self, role: str, low: int | None, high: int | None, power: int) -> None:
        self.role, self.low, self.high, self.power = role, low, high, power

    def allows(self, value: Array) -> Array:
        return self._rule(value)[0]

    def check(self, value: Array, name: str) -> Array:
        good, problem = self._rule(value)
        return require(value, good, name, problem, f"it is {self.role}")

    def _rule(self, value: Array) -> tuple[Array, str]:
        finite = abs(value) < np.inf
        if self is Kind.PROBABILITY:
            return (value >= 0) & (value <= 1), "between 0 and 1"
        if self is Kind.TRIALS:
            return finite & (value >= 0) & (value == value.round()), "a whole number"
        if self is Kind.MEAN_COUNT:
            return finite & (value >= 0), "finite and not negative"
        return (
            (finite & (value > 0), "finite and positive") if self.low == 0 else (finite, "finite")
        )


class Family(Univariate):
    """A parametric density in one dimension. Its parameters broadcast against the points.

    A subclass lists its parameters' `_kinds`.
    """

    _kinds: ClassVar[dict[str, Kind]] = {}

    def __init_subclass__(cls) -> None:
        cls._leaves = tuple(cls._kinds)
        super().__init_subclass__()

    @standard_promotion()
    def _store(self, *values: ArrayLike) -> None:
        for (name, kind), value in zip(self._kinds.items(), values, strict=True):
            self._set(**{name: keep(kind.check(as_floats(value, name), name), like=value)})
        np.broadcast_shapes(*(leaf.shape for leaf in jax.tree.leaves(self)))

    def __repr__(self) -> str:
        parts = (f"{name}={describe(getattr(self, name))}" for name in self._kinds)
        return f"{type(self).__name__}({', '.join(parts)})"

    @property
    def _dtype(self) -> np.dtype[Any]:
        return np.result_type(*(leaf.dtype for leaf in jax.tree.leaves(self)))

    @property
    def _zeros(self) -> Array:
        return 0 * sum(jax.tree.leaves(self))
