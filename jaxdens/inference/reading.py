"""From a caller's arguments to a `Model`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxdens.boundary import calls
from jaxdens.boundary.arrays import as_floats, subtract
from jaxdens.boundary.checks import require
from jaxdens.boundary.layout import Layout
from jaxdens.boundary.observations import Observations, read_mask, read_observations
from jaxdens.densities.base import Density
from jaxdens.densities.family import Family
from jaxdens.densities.multivariate import MultivariateNormal
from jaxdens.engine import plans
from jaxdens.engine.arrays import Array, is_traced, namespace, widen
from jaxdens.inference.chunks import Rows
from jaxdens.inference.constraints import Interval, Shape, keep_digits, read_interval
from jaxdens.inference.model import Case, Form, Frame, Model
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
    if family is MultivariateNormal and not batch:
        data = _vector_layout(prior, {}).align(data, "data")
    rows = read_observations(data, weights, counts, batch)
    floats = [leaf.dtype for leaf in jax.tree.leaves(rows.data) if leaf.dtype.kind == "f"]
    rows = rows._replace(data=_read_points(family, rows.data, axis)) if family else rows
    point = rows.data.shape[axis + 1 :] if family else ()
    options = {"init": init, "fixed": fixed, "constraints": constraints, "truncated": truncated}
    model = _without_rows(source, prior, point, rows.size.shape, **options)
    rows, masks = _check_rows(model, data, rows, right_censored, left_censored)
    model = _standardise(model, choose_frame(family, rows, axis) if family else None)
    form = model.form._replace(
        layout=layout_of(data, rows.data, axis),
        dtype=np.result_type(*floats or [float]),
        weighted=weights is not None,
    )
    return with_rows(model.replace(form=form), _group(model, rows, masks), rows.size)


def read_prior(source: Any, prior: Any, **options: Any) -> Model:
    """A model that has no data yet."""
    family = _read_source(source)
    layout = (
        _vector_layout(prior, options) if family is MultivariateNormal else Layout(1, flat=True)
    )
    point = () if layout.flat else (layout.dim,)
    model = _without_rows(source, prior, point, (), **options)
    model = _standardise(model, Frame(np.zeros(point), np.ones(point)) if family else None)
    return stage(model.replace(form=model.form._replace(layout=layout)))


def read_more(
    model: Model,
    data: Any,
    counts: Any = None,
    right_censored: Any = None,
    left_censored: Any = None,
) -> tuple[dict[str, Rows], Array]:
    """Further rows for a model, in its frame and not padded, and their total mass."""
    rows = read_observations(data, None, counts, batch=False)
    rows = rows._replace(data=_read_points(model.family, rows.data, 0)) if model.family else rows
    rows, masks = _check_rows(model, data, rows, right_censored, left_censored)
    return _group(model, rows, masks), rows.size


def with_rows(model: Model, groups: dict[str, Rows], size: Array, pad: bool = True) -> Model:
    """The model of these rows, staged. Unless ``pad``, each length has its own program."""
    axis = size.ndim
    traced = is_traced(*jax.tree.leaves((groups, size, model.case, model.priors)))
    bucketed = pad and not (axis or traced)
    length = None if bucketed else max(rows.mass.shape[-1] for rows in groups.values())
    chunk = plans.likelihood_rows(calls.platform(), model.unknowns, length)
    groups = {group: fill_out(rows, axis, chunk, bucketed) for group, rows in groups.items()}
    hidden = any(is_traced(rows.mass) for rows in groups.values())
    stand_ins = {group: stand_in(rows, axis) for group, rows in groups.items() if hidden}
    model = model.with_case(groups=groups, stand_ins=stand_ins, size=size)
    return stage(model.replace(form=model.form._replace(chunk=chunk)))


def _without_rows(
    source: Any, prior: Any, point: Shape, fits: Shape, truncated: Any = None, **options: Any
) -> Model:
    """In the data's units."""
    priors = {} if callable(prior) else read_dict(prior, "prior")
    shapes, fixed, init, spaces = read_parameters(
        _read_source(source), point, fits, priors, **options
    )
    window = Interval() if truncated is None else read_interval(truncated, "truncated")
    window = jax.tree.map(partial(spread, shape=fits, name="truncated"), window)
    frame = Frame(np.zeros(fits), np.ones(fits))
    case = Case({}, {}, np.zeros(fits), frame, window, window, fixed, init, spaces, frames={})
    form = Form(
        source=source,
        prior=prior if callable(prior) else None,
        shapes=tuple(shapes.items()),
        layout=None,
        dtype=np.dtype(float),
        chunk=0,
        weighted=False,
        batch=bool(fits),
    )
    return Model(case, priors, form)


def _vector_layout(prior: Any, options: dict[str, Any]) -> Layout:
    """Of a multivariate normal's rows, from its mean's prior or from any value that is given."""
    centre = None if callable(prior) else read_dict(prior, "prior").get("loc")
    if isinstance(centre, Density) and centre.dim > 1:
        return centre._layout
    known = read_dict(options.get("init"), "init") | read_dict(options.get("fixed"), "fixed")
    return Layout(max((size for value in known.values() for size in np.shape(value)), default=1))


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
    points = widen(points)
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


def layout_of(given: Any, data: Any, axis: int) -> Layout | None:
    if isinstance(data, tuple | dict) or data.ndim > axis + 2:
        return None
    return Layout.of(None if axis else given, data.shape[axis + 1 :])


def _check_rows(
    model: Model, data: Any, rows: Observations, right: Any, left: Any
) -> tuple[Observations, dict[str, Array]]:
    """The rows, with a size that is NaN if traced masks are bad, and those censored, by group."""
    given = {"above": (right, "right_censored"), "below": (left, "left_censored")}
    given = {group: pair for group, pair in given.items() if pair[0] is not None}
    masks = {group: read_mask(*pair, data, rows.mass.shape) for group, pair in given.items()}
    family, case, total = model.family, model.case, sum(masks.values())
    if masks:
        names = " + ".join(name for _, name in given.values())
        total = require(total, total <= 1, names, "at most 1", "a row can be only one")
        rows = rows._replace(size=rows.size + 0 * total.sum(axis=-1))
    if family and issubclass(family, Family):
        rows = rows._replace(data=check_support(family, rows, total > 0, case.fixed, case.window))
    elif masks or case.window.bounded:
        raise TypeError(
            "censoring and truncation need a univariate family; in a function, pass the mask with "
            "the data and write the terms with a density's logsf and logcdf"
        )
    return rows, {group: mask == 1 for group, mask in masks.items()}


def _group(model: Model, rows: Observations, masks: dict[str, Array]) -> dict[str, Rows]:
    """The standardised rows, by the way in which they enter the likelihood."""
    axis = rows.size.ndim
    if model.family:
        centre, unit = (namespace(a).expand_dims(a, axis) for a in model.case.frame)
        points = subtract(rows.data, centre) if is_traced(rows.data, centre) else rows.data - centre
        points /= unit
        rows = rows._replace(data=points)
    exact = live = ~rows.masked if is_traced(rows.mass) else rows.live
    for mask in masks.values():
        exact = exact & ~mask
    chosen = {group: live & mask for group, mask in masks.items() if is_traced(mask) or mask.any()}
    chosen = {"exact": exact, **chosen}
    return {group: select(rows, which, axis, compress=True) for group, which in chosen.items()}


def _standardise(model: Model, frame: Frame | None) -> Model:
    """The model for data in this frame, which is None for a function."""
    family, case = model.family, model.case
    if frame:
        frames = {name: frame_of(kind, frame) for name, kind in family._kinds.items()}
        ends = case.window
        if getattr(family, "_discrete", False) and ends.low is not None:
            ends = ends._replace(low=namespace(ends.low).ceil(ends.low) - 1)  # It is excluded.

        def standardise(values: dict[str, Any]) -> dict[str, Any]:
            return {name: jax.tree.map(frames[name].standardise, v) for name, v in values.items()}

        case = case._replace(
            frame=frame,
            truncation=jax.tree.map(frame.standardise, ends),
            fixed=standardise(case.fixed),
            init=standardise(case.init),
            spaces=standardise(case.spaces),
            frames=frames,
        )
    spaces = {name: keep_digits(case.spaces[name], own) for name, own in model.case.spaces.items()}
    return model.replace(case=case._replace(spaces=spaces))
