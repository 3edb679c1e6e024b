"""Reading a model's parameters: their names, shapes, first values, constraints and priors."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxdens.boundary.arrays import as_floats
from jaxdens.boundary.checks import check_covariance, require
from jaxdens.densities.base import Density, ProperDensity
from jaxdens.densities.family import Family, Kind
from jaxdens.densities.univariate import Univariate
from jaxdens.engine.arrays import Array, is_traced, namespace
from jaxdens.inference import constraints as sets
from jaxdens.inference.constraints import Covariance, Interval, Shape, Space
from jaxdens.inference.model import Params


class Parameters(NamedTuple):
    """The arrays have a copy for each fit of a batch."""

    shapes: dict[str, Shape]
    fixed: Params
    init: Params
    spaces: dict[str, Space]


def read_parameters(
    family: Any, point: Shape, fits: Shape, priors: dict[str, Any], **options: Any
) -> Parameters:
    """``options`` are ``init``, ``fixed`` and ``constraints``, and ``point`` is a row's shape."""
    init, fixed = (_read_values(options.get(option), option) for option in ("init", "fixed"))
    constraints = read_dict(options.get("constraints"), "constraints")
    if family:
        kinds = family._kinds.items()
        shapes = {name: point * (2 if kind is Kind.COVARIANCE else 1) for name, kind in kinds}
    else:
        init |= {name: _typical(p) for name, p in priors.items() if name not in init | fixed}
        shapes = {name: value.shape for name, value in (init | fixed).items()}
    named = {"init": init, "fixed": fixed, "prior": priors, "constraints": constraints}
    for option, names in named.items():
        _check_names(names, shapes, option)
    spaces = _read_spaces(family, shapes, fixed, constraints, priors)
    _check_values(family, init, fixed, spaces)

    def copies(label: str, values: dict[str, Any]) -> dict[str, Any]:
        return {
            name: jax.tree.map(partial(spread, shape=fits + shapes[name], name=label + name), value)
            for name, value in values.items()
        }

    init = {name: value for name, value in init.items() if name not in fixed}
    parts = copies("the fixed ", fixed), copies("the init of ", init), copies("a bound of ", spaces)
    return Parameters(shapes, *parts)


def read_dict(value: Any, option: str) -> dict[str, Any]:
    if not isinstance(value, Mapping | None):
        raise TypeError(f"{option} must be a dict by parameter name, not {value!r}")
    return dict(value or {})


def _read_values(values: Any, option: str) -> Params:
    def read(value: Any, name: str) -> Array:
        array = as_floats(value, name)
        return require(array, abs(array) < np.inf, name, "finite", "pass a number")

    given = read_dict(values, option)
    return {name: read(value, f"{option}[{name!r}]") for name, value in given.items()}


def _typical(prior: Any) -> Array:
    if not isinstance(prior, ProperDensity):
        raise TypeError(
            f"pass init for each parameter whose prior is not a proper density: {prior!r}"
        )
    return as_floats(prior.ppf(0.5) if isinstance(prior, Univariate) else prior.mean(), "prior")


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
    own = np.shape(prior.mean()) if isinstance(prior, Family) else ()
    if len(own) > len(shape) or any(
        a not in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False)
    ):
        raise ValueError(
            f"prior[{name!r}] has parameters of shape {own}, but {name} has shape {shape}; the "
            "fits of a batch share one prior, so use vmap for several"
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


def spread(value: Any, shape: Shape, name: str) -> Array:
    """A copy of a value for each fit of the batch."""
    value = as_floats(value, name)
    try:
        return namespace(value).broadcast_to(value, shape) * 1.0
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} has shape {value.shape}, but needs {shape}; if it differs from row to row, "
            "pass it with the data to a function"
        ) from error
