"""From a caller's arguments to a `Model`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxdens.boundary import calls
from jaxdens.boundary.arrays import as_floats, subtract
from jaxdens.boundary.checks import require
from jaxdens.boundary.observations import Observations, read_mask, read_observations
from jaxdens.boundary.samples import Layout, column_names
from jaxdens.densities.family import Family
from jaxdens.densities.multivariate import MultivariateNormal
from jaxdens.engine import plans
from jaxdens.engine.arrays import Array, is_traced, namespace
from jaxdens.inference.constraints import Interval, keep_digits, read_interval
from jaxdens.inference.model import Case, Form, Model
from jaxdens.inference.parameters import read_dict, read_parameters, spread
from jaxdens.inference.rows import check_support, choose_frame, fill_out, frame_of, select, stand_in
from jaxdens.inference.running import stage


def read_model(
    source: Any,
    data: Any,
    prior: Any = None,
    *,
    init: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    constraints: Mapping[str, Any] | None = None,
    weights: Any = None,
    counts: Any = None,
    right_censored: Any = None,
    left_censored: Any = None,
    truncated: Any = None,
    batch: bool = False,
) -> Model:
    """See `fit_mle` and `fit_map`."""
    family, axis = _read_source(source), int(batch)
    rows = read_observations(data, weights, counts, batch)
    floats = [leaf.dtype for leaf in jax.tree.leaves(rows.data) if leaf.dtype.kind == "f"]
    rows = rows._replace(data=_read_points(family, rows.data, axis)) if family else rows
    fits, point = rows.size.shape, rows.data.shape[axis + 1 :] if family else ()
    priors = {} if callable(prior) else read_dict(prior, "prior")
    shapes, held, starts, natural = read_parameters(
        family, point, fits, priors, init=init, fixed=fixed, constraints=constraints
    )
    masks, size = _read_masks(
        data, rows, right_censored=right_censored, left_censored=left_censored
    )
    truncation = Interval() if truncated is None else read_interval(truncated, "truncated")
    if (masks or truncation.bounded) and not (family and issubclass(family, Family)):
        raise TypeError(
            "censoring and truncation need a univariate family; in a function, pass the mask with "
            "the data and write the terms with a density's logsf and logcdf"
        )
    truncation = jax.tree.map(partial(spread, shape=fits, name="truncated"), truncation)
    case = Case({}, {}, size, np.zeros(fits), truncation, held, starts, natural, frames={})
    if family:
        rows, case = _standardise(family, rows, case, masks)
    spaces = {name: keep_digits(case.spaces[name], space) for name, space in natural.items()}
    case = case._replace(spaces=spaces)

    unknowns = sum(space.size(shapes[name]) for name, space in case.spaces.items())
    bucketed = not (batch or is_traced(*jax.tree.leaves((rows, case, priors, masks))))
    length = None if bucketed else rows.mass.shape[-1]
    chunk = plans.likelihood_rows(calls.platform(), unknowns, length)
    for group, chosen in _split(~rows.masked if is_traced(rows.mass) else rows.live, masks).items():
        case.groups[group] = fill_out(
            select(rows, chosen, axis, compress=True), axis, chunk, bucketed
        )
        if is_traced(rows.mass):
            case.stand_ins[group] = stand_in(case.groups[group], axis)
    form = Form(
        source=source,
        prior=prior if callable(prior) else None,
        shapes=tuple(shapes.items()),
        layout=_layout(data, rows.data, axis),
        dtype=np.result_type(*floats or [float]),
        chunk=chunk,
        weighted=weights is not None,
        batch=batch,
    )
    return stage(Model(case, priors, form))


def _read_source(source: Any) -> Any:
    """The family, or None for a function."""
    if isinstance(source, type) and issubclass(source, Family | MultivariateNormal):
        return source
    if isinstance(source, type) or not callable(source):
        raise TypeError(
            "model must be a family's class, such as jd.Gamma, or a function logpdf(params, x), "
            f"not {source!r}"
        )
    return None


def _read_points(family: Any, data: Any, axis: int) -> Array:
    if isinstance(data, tuple | dict):
        raise TypeError(
            f"data for {family.__name__} must be one array, not a {type(data).__name__}"
        )
    points = as_floats(data, "data")
    points = points if is_traced(points) else points.astype(np.float64, copy=False)
    leading, rest = points.shape[: axis + 1], points.shape[axis + 1 :]
    if family is MultivariateNormal and len(rest) < 2:
        return points.reshape(*leading, -1)
    if rest in ((), (1,)):
        return points.reshape(leading)
    shape = f"({'fits, ' * axis}n, {'d' * (family is MultivariateNormal)})".replace(", )", ",)")
    hint = "" if axis else "; to fit each row on its own, pass batch=True"
    raise ValueError(
        f"data for {family.__name__} must have shape {shape}, not {points.shape}{hint}"
    )


def _layout(given: Any, data: Any, axis: int) -> Layout | None:
    if isinstance(data, tuple | dict) or data.ndim > axis + 2:
        return None
    flat = data.ndim == axis + 1
    return Layout(1 if flat else data.shape[-1], flat, None if axis else column_names(given))


def _read_masks(data: Any, rows: Observations, **given: Any) -> tuple[dict[str, Array], Array]:
    """The rows that are censored, by group, and a size that is NaN if traced masks are bad."""
    groups = {"right_censored": "above", "left_censored": "below"}
    given = {name: value for name, value in given.items() if value is not None}
    masks = {groups[name]: read_mask(v, name, data, rows.mass.shape) for name, v in given.items()}
    if not masks:
        return {}, rows.size
    total = sum(masks.values())
    total = require(total, total <= 1, " + ".join(given), "at most 1", "a row can be only one")
    return {group: mask == 1 for group, mask in masks.items()}, rows.size + 0 * total.sum(axis=-1)


def _split(live: Array, masks: dict[str, Array]) -> dict[str, Array]:
    """Which rows each group takes."""
    exact = live
    for mask in masks.values():
        exact = exact & ~mask
    censored = {
        group: live & mask for group, mask in masks.items() if is_traced(mask) or mask.any()
    }
    return {"exact": exact, **censored}


def _standardise(
    family: Any, rows: Observations, case: Case, masks: dict[str, Array]
) -> tuple[Observations, Case]:
    truncation, axis = case.truncation, rows.size.ndim
    if issubclass(family, Family):
        censored = sum(masks.values()) > 0
        rows = rows._replace(data=check_support(family, rows, censored, case.fixed, truncation))
        if family._discrete and truncation.low is not None:  # The likelihood excludes this end.
            truncation = truncation._replace(low=namespace(truncation.low).ceil(truncation.low) - 1)
    frame = choose_frame(family, rows, axis)
    frames = {name: frame_of(kind, frame) for name, kind in family._kinds.items()}
    xp = namespace(*frame)
    centre, unit = (xp.expand_dims(part, axis) for part in frame)

    def standardise(values: dict[str, Any]) -> dict[str, Any]:
        return {name: jax.tree.map(frames[name].standardise, v) for name, v in values.items()}

    case = case._replace(
        log_unit=xp.log(frame.factor).reshape(*rows.size.shape, -1).sum(axis=-1),
        truncation=jax.tree.map(frame.standardise, truncation),
        fixed=standardise(case.fixed),
        init=standardise(case.init),
        spaces=standardise(case.spaces),
        frames=frames,
    )
    points = subtract(rows.data, centre) if is_traced(rows.data, centre) else rows.data - centre
    points /= unit
    return rows._replace(data=points), case
