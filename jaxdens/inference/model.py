"""The one log posterior: a likelihood summed in chunks, a prior, and the parameters' constraints.

A family sees its data centred and scaled, and so has standardised parameters. `Model.natural` gives
them in the data's units. The optimiser sees the free ones as one unconstrained vector ``u``.
"""

from collections.abc import Callable
from functools import partial, reduce
from itertools import combinations_with_replacement
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.boundary import calls
from jaxdens.boundary.functions import Staged
from jaxdens.boundary.layout import Layout
from jaxdens.boundary.pytree import Pytree
from jaxdens.densities.base import Density
from jaxdens.densities.custom import CustomDensity
from jaxdens.densities.family import Family, Kind
from jaxdens.engine import plans
from jaxdens.engine.arrays import Array, constant, namespace
from jaxdens.engine.curvature import Objective, Part
from jaxdens.inference.chunks import Rows, add_over_rows
from jaxdens.inference.constraints import Interval, Shape, Space, logs_of

Params = dict[str, Array]


class Frame(NamedTuple):
    """A natural value is ``offset + factor * standardised``."""

    offset: Array
    factor: Array

    def standardise(self, value: Array) -> Array:
        return (value - self.offset) / self.factor

    def restore(self, value: Array) -> Array:
        return self.offset + self.factor * value


class Case(NamedTuple):
    """All that may differ between the fits of a batch, standardised."""

    groups: dict[str, Rows]  # "exact", and "above" or "below" if censored. Empty for no data.
    stand_ins: dict[str, Any]  # For each group, a row with mass, if rows without may not be copies.
    size: Array  # The total mass.
    frame: Frame  # Of the data.
    window: Interval  # The truncation as it was given.
    truncation: Interval
    fixed: Params
    init: Params
    spaces: dict[str, Space]  # Of the free parameters.
    frames: dict[str, Frame]


class Form(NamedTuple):
    """All that a compiled program depends on."""

    source: Any  # A family, or the caller's `logpdf(params, x)`.
    prior: Callable[[Params], Array] | None
    shapes: tuple[tuple[str, Shape], ...]  # Of all parameters, in the caller's order.
    layout: Layout | None  # If the data are one array of points.
    dtype: np.dtype[Any]  # Of results.
    chunk: int
    weighted: bool
    batch: bool


class Model(Pytree):
    """The methods serve one fit, under a trace. `running.run` calls them for any model."""

    _leaves, _static = ("case", "priors", "functions"), ("form", "traced", "integrated")
    case: Case
    priors: dict[str, Density]
    functions: dict[str, Staged]  # The caller's, once they are staged.
    form: Form
    traced: bool  # The caller may differentiate, so loops need fixed lengths.
    integrated: bool  # The objective is a density of ``u``, and so has the constraints' Jacobian.

    def __init__(self, case: Case, priors: dict[str, Density], form: Form) -> None:
        self._set(case=case, priors=priors, functions={}, form=form, traced=False, integrated=False)

    def replace(self, **changes: Any) -> Self:
        return self._with(changes)

    def with_case(self, **changes: Any) -> Self:
        return self.replace(case=self.case._replace(**changes))

    @property
    def family(self) -> Any:
        return self.form.source if isinstance(self.form.source, type) else None

    @property
    def has_prior(self) -> bool:
        return bool(self.priors or self.form.prior)

    @property
    def free(self) -> dict[str, Shape]:
        return {name: shape for name, shape in self.form.shapes if name in self.case.spaces}

    @property
    def slices(self) -> dict[str, slice]:
        """Where each free parameter's coordinates lie in ``u``."""
        places, start = {}, 0
        for name, shape in self.free.items():
            places[name] = slice(start, start := start + self.case.spaces[name].size(shape))
        return places

    @property
    def unknowns(self) -> int:
        return max(place.stop for place in self.slices.values())

    def mark(self, test: Callable[[str], bool]) -> Array:
        """For each coordinate, ``test`` of its parameter's name."""
        return np.concatenate([np.full(p.stop - p.start, test(n)) for n, p in self.slices.items()])

    def constrain(self, u: Array) -> Params:
        return self.case.fixed | {
            name: self.case.spaces[name].constrain(u[..., place], self.free[name])
            for name, place in self.slices.items()
        }

    def log_volume(self, u: Array) -> Array:
        """The log Jacobian of `constrain`."""
        return sum(
            self.case.spaces[name].log_volume(u[..., place], self.free[name])
            for name, place in self.slices.items()
        )

    @property
    def bounded(self) -> Array:
        """Which coordinates are logs of the distance from a bound."""
        return np.concatenate([logs_of(self.case.spaces[k], own) for k, own in self.free.items()])

    def reach(self, dtype: Any) -> Array:
        """How far each coordinate may go. Overflow beyond could pass for the support's edge."""
        return np.where(self.bounded, 0.3 * np.log(np.finfo(dtype).max), np.inf)

    def limits(self, dtype: Any) -> Array:
        """``(unknowns, 2)``: the `reach`, or less where a value would round onto its bound."""
        reach, rows = self.reach(dtype), []
        for name, place in self.slices.items():
            space, ends = self.case.spaces[name], [-reach[place], reach[place]]
            for side, bound in enumerate(space if isinstance(space, Interval) else ()):
                if bound is not None:
                    gap = 4 * np.finfo(dtype).eps * abs(bound) * (1 - 2 * side)
                    end = space.unconstrain(constant(bound + gap))
                    ends[side] = namespace(end).fmax(end, -reach[place]).clip(max=reach[place])
            rows.append(namespace(*ends).stack(ends, axis=1))
        return constant(namespace(*rows).concatenate(rows))

    def unconstrain(self, params: Params) -> Array:
        return jnp.concatenate(
            [self.case.spaces[name].unconstrain(params[name]) for name in self.free]
        )

    def natural(self, params: Params) -> Params:
        frames = self.case.frames
        return {name: frames[name].restore(v) if frames else v for name, v in params.items()}

    def frame(self, name: str) -> Frame:
        return self.case.frames.get(name, Frame(np.zeros(()), np.ones(())))

    def allows(self, params: Params) -> Array:
        """Whether a family exists at these parameters."""
        if not self.family:
            return np.True_
        kinds = self.family._kinds
        allowed = jnp.array([kinds[name].allows(params[name]).all() for name in self.free]).all()
        return allowed & (params["low"] < params["high"]) if Kind.END in kinds.values() else allowed

    def density(self, params: Params) -> Any:
        """The model at these parameters, unchecked."""
        if self.form.layout is None:
            raise TypeError(
                "a model of several arrays is not a density of one point; call it with fit.params "
                "or with a posterior's samples"
            )
        if not self.family:
            function = self.functions["logpdf"]
            return CustomDensity(function, params, self.form.layout, self.form.shapes)
        static = () if issubclass(self.family, Family) else (self.form.layout,)
        return self.family._unflatten(static, [params[name] for name in self.family._leaves])

    def log_row(self, group: str, params: Params, x: Any) -> Array:
        """One observation's term of the log likelihood."""
        if not self.family:
            return self.functions["logpdf"](params, x).astype(self.case.size.dtype)
        density, (low, high) = self.density(params), self.case.truncation
        if group == "exact":
            value = density._log_density(x)
        else:
            value = density._log_between(*((x, high) if group == "above" else (low, x)))
        return value - density._log_between(low, high) if self.case.truncation.bounded else value

    def log_prior(self, params: Params) -> Array:
        """Of the natural parameters, with no Jacobian."""
        params = self.natural(params)
        terms = [prior.logpdf(params[name]).sum() for name, prior in self.priors.items()]
        terms += [self.functions["prior"](params)] if self.form.prior else []
        return jnp.asarray(sum(terms), self.case.size.dtype)

    def add_chunks(self, term: Callable[[str, Rows], Any]) -> Any:
        """The sum of ``term(group, rows)`` over all chunks, of which one is in memory at a time."""
        totals = [
            add_over_rows(partial(term, group), rows, self.form.chunk, self.traced)
            for group, rows in self.case.groups.items()
        ]
        return reduce(partial(jax.tree.map, jnp.add), totals)

    def together(self, points: int) -> int:
        """At how many of these points to take the log posterior side by side."""
        rows = sum(min(len(rows.mass), self.form.chunk) for rows in self.case.groups.values())
        return plans.points_together(calls.platform(), points, rows + self.unknowns)

    def log_chunk(self, params: Params, group: str, rows: Rows) -> Array:
        data, dead = rows.data, rows.mass == 0
        if self.case.stand_ins:
            # The derivative in a zero weight needs the row's own term, if it has one.
            terms = jax.vmap(partial(self.log_row, group, lax.stop_gradient(params)))(data)
            dead &= ~jnp.isfinite(terms)
            swap = jax.vmap(jnp.where, (0, None, 0))
            data = jax.tree.map(partial(swap, dead), self.case.stand_ins[group], data)
        values = jax.vmap(partial(self.log_row, group, params))(data)
        return (rows.mass * jnp.where(dead, 0, values)).sum()

    @property
    def log_jacobian(self) -> Array:
        """What standardising the data has taken from the log likelihood."""
        unit = self.case.frame.factor
        return -self.case.groups["exact"].mass.sum() * namespace(unit).log(unit).sum()

    def log_likelihood(self, params: Params) -> Array:
        """In the data's units."""
        if not self.case.groups:
            return self.case.size
        return self.add_chunks(partial(self.log_chunk, params)) + self.log_jacobian

    def log_posterior(self, u: Array) -> Array:
        """The unnormalised density of ``u``, which is zero where the model is not defined."""
        params = self.constrain(u)
        value = self.log_likelihood(params) + self.log_prior(params) + self.log_volume(u)
        return jnp.where((value < np.inf) & (abs(u) <= self.reach(u.dtype)).all(), value, -np.inf)

    @property
    def objective_size(self) -> Array:
        """What the objective is divided by."""
        return self.case.size if self.case.groups else 1

    @property
    def objective(self) -> Objective:
        """Minus the log posterior for each observation, as a function of ``u``."""
        size = self.objective_size

        def part(log_term: Callable[[Params], Array], u: Array) -> Array:
            far = (abs(u) > self.reach(u.dtype)).any()
            return jnp.where(far, np.nan, 0) - log_term(self.constrain(u)) / size

        def prior(u: Array) -> Array:
            return part(self.log_prior, u) - (self.log_volume(u) / size if self.integrated else 0)

        def add(apply: Callable[[Any], Any]) -> Any:
            def of_chunk(group: str, rows: Rows) -> Any:
                return apply(partial(part, partial(self.log_chunk, group=group, rows=rows)))

            totals = [self.add_chunks(of_chunk)] if self.case.groups else []
            totals += [apply(prior)] if self.has_prior else []
            return reduce(partial(jax.tree.map, jnp.add), totals)

        def near(u: Array) -> Part:
            log_likelihood = self._expand(self.constrain(u))
            return lambda u: part(log_likelihood, u) + (prior(u) if self.has_prior else 0)

        # Tails have long formulas, which would take too long to compile once for each derivative.
        plain = len(self.case.groups) == 1 and not self.case.truncation.bounded
        univariate = self.family and issubclass(self.family, Family)
        return Objective(add, near if plain and univariate else None)

    def _expand(self, centre: Params) -> Callable[[Params], Array]:
        """The log likelihood to second order in a few scalar parameters.

        Taking each derivative by name lets autodiff drop the terms that are zero, and leaves sums
        of plain vectors. That is about three times as fast as a Hessian in ``u``.
        """
        names = list(self.free)
        orders = [by for k in range(3) for by in combinations_with_replacement(names, k)]

        def derivatives(group: str, rows: Rows) -> list[Array]:
            function: Any = jax.jit(partial(self.log_chunk, group=group, rows=rows))  # Traced once.
            return [reduce(_derivative, by, function)(centre) for by in orders]

        values = self.add_chunks(derivatives)

        def polynomial(params: Params) -> Array:
            total: Array = 0
            for by, term in zip(orders, values, strict=True):
                for name in by:
                    term = term * (params[name] - centre[name])
                total += term / 2 if len(by) > len(set(by)) else term
            return total

        return polynomial


def _derivative(function: Callable[[Params], Array], name: str) -> Callable[[Params], Array]:
    def slope(params: Params) -> Array:
        value, one = params[name], jnp.ones_like(params[name])
        return jax.jvp(lambda value: function(params | {name: value}), (value,), (one,))[1]

    return slope
