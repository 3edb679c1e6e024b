"""How the caller arranged and named the data, which queries, options and results follow."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from jaxdens.boundary.arrays import as_floats
from jaxdens.engine.arrays import Array, namespace

TRANSPOSE_HINT = "rows are observations here, so transpose arrays in SciPy's (d, n) layout"


@dataclass(frozen=True)
class Layout:
    dim: int
    flat: bool = False  # The data had shape (n,).
    columns: tuple[Hashable, ...] | None = None
    # A pandas series' name only labels a plot, so another one is no cause to compile again.
    name: Hashable = field(default=None, compare=False)

    @classmethod
    def of(cls, data: Any, point: tuple[int, ...]) -> Self:
        """For data whose rows have the shape ``point``."""
        columns = tuple(data.columns) if hasattr(data, "columns") else None
        if point:
            return cls(point[0], columns=columns)
        return cls(1, flat=True, name=columns[0] if columns else getattr(data, "name", None))

    def align(self, value: Any, name: str) -> Any:
        """A pandas table or row in the order of the data's columns, if it has their names."""
        if self.columns is None or not hasattr(value, "loc") or self.dim == value.ndim == 1:
            return value
        names = tuple(value.columns if value.ndim == 2 else value.index)
        if names != self.columns and set(names) >= set(self.columns):
            return value[list(self.columns)]
        pairs = zip(names, self.columns, strict=False)
        if any(isinstance(a, str) and a != b and a in self.columns for a, b in pairs):
            raise ValueError(
                f"{name} has the columns {names}, but the data had {self.columns}; pass the same "
                f"ones, or pass {name}.to_numpy() to match them by position"
            )
        return value

    def read(self, x: Any, name: str) -> tuple[Array, tuple[int, ...]]:
        """Points as ``(m, d)`` rows, and the shape that their m results take."""
        points = as_floats(self.align(x, name), name)
        if not self.flat and points.shape[-1:] == (self.dim,):
            return points.reshape(-1, self.dim), points.shape[:-1]
        if self.dim == 1 or points.shape == (0,):
            return points.reshape(-1, self.dim), points.shape
        hint = f"; {TRANSPOSE_HINT}" if points.ndim == 2 else ""
        raise ValueError(
            f"{name} has shape {points.shape}, but the density has {self.dim} dimensions, "
            f"so it must have shape (..., {self.dim}){hint}"
        )

    def read_box(self, lower: Any, upper: Any) -> tuple[Array, Array, tuple[int, ...]]:
        """`read` for two corners. One number serves every axis, and None is infinite."""

        def corner(end: Any, name: str, far: float) -> Array:
            if isinstance(end, list | tuple):
                end = [far if value is None else value for value in end]
            end = as_floats(far if end is None else self.align(end, name), name)
            end = end if end.ndim else end + np.zeros(() if self.flat else self.dim, end.dtype)
            points, shape = self.read(end, name)
            return points.reshape(*shape, self.dim)

        ends = corner(lower, "lower", -np.inf), corner(upper, "upper", np.inf)
        first, second = namespace(*ends).broadcast_arrays(*ends)
        return first.reshape(-1, self.dim), second.reshape(-1, self.dim), first.shape[:-1]

    def axes(self, axes: Any) -> Array:
        """The numbers of distinct axes, given as numbers or column names, or as just one."""
        names = self.columns or ()
        axes = list(axes) if isinstance(axes, Iterable) and not isinstance(axes, str) else [axes]
        found = [names.index(k) if isinstance(k, str) and k in names else k for k in axes]
        if all(k in names for k in axes):  # The names may be numbers themselves.
            found, places = [names.index(k) for k in axes], found
            if found != places and all(k in range(self.dim) for k in places):
                raise ValueError(
                    f"{axes} could be names or places among the columns {names}; "
                    "give the columns strings for names"
                )
        if all(isinstance(k, int | np.integer) and -self.dim <= k < self.dim for k in found):
            numbers = np.array(found, int) % self.dim
            if 0 < len(set(numbers)) == len(numbers):
                return numbers
        raise ValueError(f"axes must be distinct and among the {self.dim} there are, not {found}")

    def split(self, values: Mapping[Any, Any]) -> tuple[Array, Array, Array]:
        """From ``{axis: value}``: the axes that are given, their values, and the other axes."""
        if not isinstance(values, Mapping):
            raise TypeError(f"values must be a dict of {{axis: value}}, not {values!r}")
        given, seen = self.axes(values), as_floats(list(values.values()), "values")
        kept = np.setdiff1d(np.arange(self.dim), given)
        if not kept.size or seen.shape != given.shape:
            raise ValueError("values must give one number each to some of the axes, but not all")
        return given, seen, kept

    def by_axis(self, value: Any) -> Any:
        """An entry for each axis, if ``value`` has entries by some axes' numbers or names."""
        if isinstance(value, tuple | list) and value and all(map(self._is_named, value)):
            return list(zip(*map(self.by_axis, value), strict=True))  # Lows and highs.
        if isinstance(value, dict) or self._is_named(value):
            entries = {key: value[key] for key in value.keys()}  # noqa: SIM118
            given = dict(zip(self.axes(entries).tolist(), entries.values(), strict=True))
            value = [given.get(axis) for axis in range(self.dim)]
            return [entry.tolist() if hasattr(entry, "loc") else entry for entry in value]
        return value.to_numpy().tolist() if hasattr(value, "loc") else value

    def only(self, axes: Array) -> "Layout":
        return Layout(len(axes), columns=self.columns and tuple(self.columns[k] for k in axes))

    def write(self, points: Array) -> Array:
        """Points of shape ``(..., d)``, without that last axis if the data had none."""
        return points[..., 0] if self.flat else points

    def _is_named(self, value: Any) -> bool:
        """Whether it is a pandas object that is labelled by the data's columns."""
        return hasattr(value, "loc") and set(value.keys()) <= set(self.columns or ())
