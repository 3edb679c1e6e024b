"""From a caller's arguments to a `Model`."""

from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np

from jaxdens.boundary import calls
from jaxdens.boundary.arrays import as_floats, subtract
from jaxdens.boundary.checks import check_covariance, require
from jaxdens.boundary.observations import Observations, read_mask, read_observations
from jaxdens.boundary.samples import Layout, column_names
from jaxdens.densities.base import Density, ProperDensity
from jaxdens.densities.family import Family, Kind
from jaxdens.densities.multivariate import MultivariateNormal
from jaxdens.engine import plans
from jaxdens.engine.arrays import Array, is_traced, namespace
from jaxdens.inference import constraints as sets
from jaxdens.inference.constraints import Covariance, Interval, Shape, Space
from jaxdens.inference.model import Case, Form, Model, Params
from jaxdens.inference.rows import check_support, choose_frame, fill_out, frame_of, select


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
    fits, floats = (
        rows.size.shape,
        [a.dtype for a in jax.tree.leaves(rows.data) if a.dtype.kind == "f"],
    )
    priors = {} if prior is None or callable(prior) else _read_dict(prior, "prior")
    starts, held = _read_values(init, "init"), _read_values(fixed, "fixed")
    if family:
        rows = rows._replace(data=_read_points(family, rows.data, axis))
        point = rows.data.shape[axis + 1 :]
        shapes = {
            name: point * (1 + (kind is Kind.COVARIANCE)) for name, kind in family._kinds.items()
        }
    else:
        starts |= {name: _typical(p) for name, p in priors.items() if name not in starts | held}
        shapes = {name: value.shape for name, value in (starts | held).items()}
    for option, names in {
        "init": starts,
        "fixed": held,
        "prior": priors,
        "constraints": constraints,
    }.items():
        _check_names(names or (), shapes, option)
    spaces = _read_spaces(
        family, shapes, held, _read_dict(constraints or {}, "constraints"), priors
    )
    _check_values(family, starts, held, spaces)

    masks = {"above": ("right_censored", right_censored), "below": ("left_censored", left_censored)}
    masks = {
        k: read_mask(v, name, data, rows.mass.shape)
        for k, (name, v) in masks.items()
        if v is not None
    }
    truncation = Interval() if truncated is None else sets.read_interval(truncated, "truncated")
    if (masks or truncation.bounded) and not (family and issubclass(family, Family)):
        raise TypeError(
            "censoring and truncation need a univariate family; in a function, pass the mask with "
            "the data and write the terms with a density's logsf and logcdf"
        )
    truncation = jax.tree.map(lambda end: _spread(end, fits, (), "truncated"), truncation)
    starts, held = (
        {
            name: _spread(value, fits, shapes[name], f"{option}[{name!r}]")
            for name, value in values.items()
        }
        for option, values in (
            ("init", {k: v for k, v in starts.items() if k in spaces}),
            ("fixed", held),
        )
    )
    spaces = {
        name: jax.tree.map(
            lambda end, name=name: _spread(end, fits, shapes[name], f"a bound of {name}"), space
        )
        for name, space in spaces.items()
    }
    case = Case({}, rows.size, np.zeros(fits), truncation, held, starts, spaces, {})
    if family:
        rows, case = _standardise(family, rows, case, masks)

    unknowns = sum(space.size(shapes[name]) for name, space in spaces.items())
    bucketed = not (batch or is_traced(*jax.tree.leaves((rows, case, priors, masks))))
    chunk = plans.likelihood_rows(
        calls.platform(), unknowns, None if bucketed else rows.mass.shape[-1]
    )
    groups = {
        group: fill_out(select(rows, chosen, axis, compress=True), axis, chunk, bucketed)
        for group, chosen in _split(rows.live, masks).items()
    }
    layout = _layout(data, rows.data, axis)
    dtype = np.result_type(*floats or [float])
    function = prior if callable(prior) else None
    form = Form(
        source, function, tuple(shapes.items()), layout, dtype, chunk, weights is not None, batch
    )
    return Model(case._replace(groups=groups), priors, form)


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


def _read_dict(value: Any, option: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{option} must be a dict by parameter name, not {value!r}")
    return dict(value)


def _read_values(values: Any, option: str) -> Params:
    def read(value: Any, name: str) -> Array:
        array = as_floats(value, name)
        return require(array, abs(array) < np.inf, name, "finite", "pass a number")

    given = _read_dict({} if values is None else values, option)
    return {name: read(value, f"{option}[{name!r}]") for name, value in given.items()}


def _typical(prior: Any) -> Array:
    if not isinstance(prior, ProperDensity):
        raise TypeError(
            f"pass init for each parameter whose prior is not a proper density: {prior!r}"
        )
    return as_floats(prior.ppf(0.5) if isinstance(prior, Family) else prior.mean(), "prior")


def _check_names(names: Collection[str], known: Collection[str], option: str) -> None:
    for name in names:
        if name not in known:
            raise ValueError(
                f"{option} names {name!r}, which is not a parameter of the model; those are "
                f"{', '.join(known) or 'named by init'}"
            )


def _read_spaces(
    family: Any, shapes: dict[str, Shape], fixed: Params, constraints: Any, priors: Any
) -> dict[str, Space]:
    """Each free parameter's set: its family's, its constraint and its prior's support, all met."""
    spaces: dict[str, Space] = {}
    for name in [name for name in shapes if name not in fixed]:
        kind, parts = family._kinds[name] if family else Kind.REAL, []
        if kind is Kind.TRIALS:
            raise ValueError('the number of trials cannot be fitted; pass fixed={"n": ...}')
        space: Space = Covariance() if kind is Kind.COVARIANCE else Interval(kind.low, kind.high)
        if name in constraints:
            parts.append(sets.read_constraint(constraints[name], name, shapes[name]))
        if name in priors:
            parts.append(_support(priors[name], name, shapes[name]))
        for part in parts:
            if isinstance(space, Interval) and isinstance(part, Interval):
                message = f"no value of {name} is within its range, its constraint and its prior"
                space = sets.check_interval(space.meet(part), message)
            elif not (family or space.bounded):
                space = part
            elif part is parts[0] and name in constraints and type(part) is not type(space):
                raise ValueError(f"constraints[{name!r}] does not suit {kind.role}; leave it out")
        spaces[name] = space
    if not sum(space.size(shapes[name]) for name, space in spaces.items()):
        raise ValueError("there is no free parameter to fit; name some in init, and not in fixed")
    return spaces


def _support(prior: Any, name: str, shape: Shape) -> Interval:
    if not isinstance(prior, Density) or getattr(prior, "_discrete", False):
        raise TypeError(f"prior[{name!r}] must be a continuous jaxdens density, not {prior!r}")
    if prior.dim > 1 and shape[-1:] != (prior.dim,):
        raise ValueError(
            f"prior[{name!r}] has {prior.dim} dimensions, but {name} has shape {shape}"
        )
    return Interval(*prior._host._support)


def _check_values(family: Any, init: Params, fixed: Params, spaces: dict[str, Space]) -> None:
    for name, value in init.items():
        if name in spaces and not is_traced(value) and not sets.contains(spaces[name], value):
            raise ValueError(
                f"init[{name!r}] is {value}, which its range, constraint or prior does not allow; "
                "start within them"
            )
    for name, value in fixed.items() if family else ():
        kind, label = family._kinds[name], f"fixed[{name!r}]"
        if kind is Kind.COVARIANCE and value.ndim == 2:
            check_covariance(value, label)
        fixed[name] = kind.check(value, label)


def _spread(value: Any, fits: Shape, shape: Shape, name: str) -> Array:
    """A copy of a value for each fit of the batch."""
    value = as_floats(value, name)
    try:
        return namespace(value).broadcast_to(value, fits + shape) * 1.0
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} has shape {value.shape}, but needs {fits + shape}") from error


def _split(live: Array, masks: dict[str, Array]) -> dict[str, Array]:
    """Which rows each group takes."""
    if len(masks) == 2 and not is_traced(*masks.values()):
        both = masks["above"] & masks["below"]
        require(both, ~both, "right_censored & left_censored", "false", "a row can be only one")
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
