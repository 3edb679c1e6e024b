"""Checks of a classifier's densities, priors and losses."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxdens.boundary.arrays import as_floats, keep
from jaxdens.boundary.checks import require
from jaxdens.boundary.layout import Layout
from jaxdens.decision.labels import Labels
from jaxdens.densities.base import Density
from jaxdens.densities.family import Family
from jaxdens.densities.foreign import adopt
from jaxdens.engine.arrays import Array, widen


def read_densities(densities: Any, classes: Any) -> tuple[tuple[Density, ...], Labels, Layout]:
    if isinstance(densities, Mapping):
        classes = list(densities) if classes is None else classes
        densities = _by_label(densities, Labels.of(classes), "densities")
    if not isinstance(densities, list | tuple):
        raise TypeError(
            f"densities must be a list or dict with one for each class, not {densities!r}"
        )
    if len(densities) < 2:
        raise ValueError(f"a classifier needs two or more classes, but there is {len(densities)}")
    members = tuple(map(adopt, densities))
    labels = Labels.of(np.arange(len(members)) if classes is None else classes)
    if not len(members) == len(labels.values) == len(set(labels.values)):
        raise ValueError(
            f"classes must be {len(members)} distinct labels, not {list(labels.values)}"
        )
    layouts = [density._layout for density in members]
    names = next((layout.columns for layout in layouts if layout.columns), None)
    for label, density, layout in zip(labels.values, members, layouts, strict=True):
        if layout.dim != layouts[0].dim or layout.columns not in (None, names):
            raise ValueError(
                f"the classes must have the same columns in the same order, but {label!r} has "
                f"{layout.columns or layout.dim}, against {names or layouts[0].dim}"
            )
        if isinstance(density, Family) and np.shape(density._zeros):
            raise ValueError(
                f"class {label!r} has arrays for parameters; give each class one density"
            )
    return members, labels, Layout(layouts[0].dim, all(layout.flat for layout in layouts), names)


def read_priors(priors: Any, labels: Labels) -> Array:
    count = len(labels.values)
    if priors is None:
        return np.full(count, 1 / count)
    # A pandas series goes by its index, unless that is the plain one and names no classes.
    index = list(priors.index) if hasattr(priors, "loc") else None
    by_name = isinstance(priors, Mapping) or index not in (None, list(range(count)))
    shares = as_floats(_by_label(dict(priors), labels, "priors") if by_name else priors, "priors")
    if shares.shape != (count,):
        raise ValueError(
            f"priors must have one entry for each of {count} classes, not shape {shares.shape}"
        )
    shares = require(shares, shares >= 0, "priors", "zero or more", "pass probabilities")
    total = shares.sum()
    total = require(total, abs(total - 1) < 1e-5, "the sum of priors", "one", "divide by it")
    return keep(widen(shares) / total, like=priors)


def read_loss(loss: Any, labels: Labels) -> Array:
    names, count = list(labels.values), len(labels.values)
    if _is_labelled(loss, labels):
        loss = loss.loc[names + [row for row in loss.index if row not in names], names]
    costs = as_floats(loss, "loss")
    if costs.shape not in ((count, count), (count + 1, count)):
        raise ValueError(
            f"loss must have shape ({count}, {count}), with a row for each decision and a column "
            f"for each true class, or one more row for rejecting, not {costs.shape}"
        )
    return keep(
        require(costs, abs(costs) < np.inf, "loss", "finite", "use a large cost"), like=loss
    )


def extra_row(loss: Any, labels: Labels) -> Any:
    """The name of a labelled loss matrix's row for rejecting, if it and the classes are words."""
    rows = loss.index if _is_labelled(loss, labels) and isinstance(labels.values[0], str) else ()
    return next((row for row in rows if isinstance(row, str) and row not in labels.values), None)


def _is_labelled(loss: Any, labels: Labels) -> bool:
    names = set(labels.values)
    return hasattr(loss, "columns") and names <= set(loss.index) and names == set(loss.columns)


def find_class(key: Any, labels: Labels) -> int:
    count = len(labels.values)
    if isinstance(key, int | np.integer) and not isinstance(key, bool):
        if -count <= key < count:
            return int(key) % count
    elif key in labels.values:
        return labels.values.index(key)
    raise ValueError(
        f"a class is a place from 0 to {count - 1}, or a label that is no int, not {key!r}"
    )


def _by_label(values: Mapping[Any, Any], labels: Labels, name: str) -> list[Any]:
    if set(values) != set(labels.values):
        raise ValueError(f"{name} must name the classes {list(labels.values)}, not {list(values)}")
    return [values[label] for label in labels.values]
