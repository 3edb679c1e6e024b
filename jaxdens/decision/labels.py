"""Class labels of any kind, and rows of data that carry them."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxdens.boundary.samples import Sample, check_index, read_sample
from jaxdens.engine.arrays import Array, is_traced


class Labels(NamedTuple):
    """Distinct labels, in a form that can be hashed."""

    values: tuple[Hashable, ...]
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, labels: Any) -> "Labels":
        array = as_labels(labels, "classes")
        return cls(tuple(array if array.dtype.kind in "mM" else array.tolist()), array.dtype)

    @property
    def array(self) -> Array:
        return _objects(self.values) if self.dtype == object else np.array(self.values, self.dtype)

    def spare(self) -> Hashable:
        """A label that is none of these."""
        if self.dtype.kind in "biuf":
            return -1 if -1 not in self.values else min(self.array) - 1
        return next(label for label in ("reject", "rejected", None) if label not in self.values)

    def and_one(self, label: Hashable) -> "Labels":
        values, own = (*self.values, label), np.asarray(label).dtype
        alike = {self.dtype.kind, own.kind} <= set("biuf") or self.dtype.kind == own.kind == "U"
        return Labels(values, np.array(values).dtype if alike else np.dtype(object))


@dataclass(frozen=True)
class Labelled:
    sample: Sample
    codes: Array  # Each row's place among the labels.
    labels: Labels

    def take(self, rows: Array) -> "Labelled":
        return Labelled(self.sample.take(rows), self.codes[rows], self.labels)

    @cached_property
    def members(self) -> list[Array]:
        """The rows of each class."""
        sizes = np.bincount(self.codes, minlength=len(self.labels.values))
        return np.split(self.codes.argsort(kind="stable"), sizes.cumsum()[:-1])


def read_labelled(x: Any, y: Any, weights: Any = None, counts: Any = None) -> Labelled:
    """Rows that are masked, or are known to have no weight, are dropped."""
    if is_traced(*jax.tree.leaves(y[:1] if isinstance(y, list) else y)):
        raise TypeError("y must be known, since it sets the classes' sizes; close over it")
    labels, sample = as_labels(y, "y"), read_sample(x, weights, counts, light=True)
    if len(labels) != len(x):
        raise ValueError(f"y has {len(labels)} labels, but X has {len(x)} rows")
    check_index(y, "y", x)
    rows = np.arange(len(labels)) if sample.kept is None else np.flatnonzero(sample.kept)
    kept = ~np.ma.getmaskarray(y).ravel()[rows] if np.ma.isMaskedArray(y) else np.True_
    kept = kept if sample.uniform or is_traced(sample.shares) else kept & (sample.shares > 0)
    if not kept.all():
        sample, rows = sample.take(kept), rows[kept]
    labels = labels[rows]
    missing = (
        np.array(list(map(_is_missing, labels))) if labels.dtype == object else labels != labels
    )
    if missing.any():
        raise ValueError(f"y has no label in row {rows[missing.argmax()]}; drop such rows")
    classes, codes = _encode(labels)
    if len(classes) < 2:
        raise ValueError(
            f"y must have two or more classes, but it has one class, {classes.tolist()[0]!r}"
        )
    return Labelled(sample, codes.astype(np.min_scalar_type(len(classes))), Labels.of(classes))


def as_labels(labels: Any, name: str) -> Array:
    if isinstance(labels, list | tuple):
        # NumPy would turn numbers among strings into strings, and tuples into rows.
        kinds = set(map(type, labels))
        plain = len(kinds) == 1 or all(issubclass(kind, int | float | np.number) for kind in kinds)
        labels = labels if plain and tuple not in kinds else _objects(labels)
    array = np.asarray(labels)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.ndim != 1:
        raise ValueError(
            f"{name} must be a sequence of labels, not an array of shape {array.shape}"
        )
    return array


def _objects(values: Iterable[Any]) -> Array:
    return np.fromiter(values, object)


def _is_missing(label: Any) -> bool:
    """None, or a value that is not plainly equal to itself, as NaN and pandas' NA are not."""
    same = label == label
    return label is None or not (isinstance(same, bool | np.bool_) and same)


def _encode(labels: Array) -> tuple[Array, Array]:
    """The distinct labels, sorted if they can be, and each row's place among them."""
    if labels.dtype.kind in "iu" and 0 <= labels.min() <= labels.max() < len(labels):
        present = np.bincount(labels.astype(np.intp, copy=False)) > 0
        return np.flatnonzero(present).astype(labels.dtype), (present.cumsum() - 1)[labels]
    if labels.dtype != object:
        classes = np.unique(labels)
        return classes, classes.searchsorted(labels)
    distinct = list(dict.fromkeys(labels))
    with suppress(TypeError):
        distinct = sorted(distinct)
    places = {label: k for k, label in enumerate(distinct)}
    return _objects(distinct), np.fromiter(map(places.__getitem__, labels), int)
