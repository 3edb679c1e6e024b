"""The result of a point estimate."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxdens.boundary import calls
from jaxdens.boundary.arrays import is_jax, on_host, to_caller
from jaxdens.boundary.checks import check_choice, check_level, check_size
from jaxdens.boundary.pytree import Pytree
from jaxdens.boundary.random import read_generator
from jaxdens.densities.base import Density
from jaxdens.densities.multivariate import MultivariateNormal
from jaxdens.engine.arrays import Array, is_traced, namespace
from jaxdens.engine.entry import entry
from jaxdens.engine.newton import Status
from jaxdens.engine.special import special
from jaxdens.inference import intervals, reports, solving, uncertainty
from jaxdens.inference.constraints import Interval
from jaxdens.inference.model import Model, Params
from jaxdens.inference.running import run
from jaxdens.inference.solving import Solution
from jaxdens.inference.sufficient import condensed


class Fit(Pytree):
    """Estimated parameters, and how sure they are. Print it for a summary.

    With ``batch=True`` every array gains a first axis, with one entry for each fit.
    """

    _leaves, _static = ("_model", "_solution"), ("_by_moments", "_from_jax")
    _model: Model
    _solution: Solution
    _by_moments: bool
    _from_jax: bool

    def __init__(self, model: Model, by_moments: bool, from_jax: bool) -> None:
        self._set(_model=model, _by_moments=by_moments, _from_jax=from_jax)
        solution = run(self._solve, model if by_moments else condensed(model))
        self._set(_solution=_with_far_locations(model, solution))

    @property
    def params(self) -> Params:
        """Every parameter by name, the fixed ones too."""
        return {
            name: self._give(self._solution.params[name]) for name, _ in self._model.form.shapes
        }

    @property
    def converged(self) -> Array:
        """Whether a maximum was reached. If not, `params` are only where the search stopped."""
        converged = self._give(self._solution.status == Status.CONVERGED, bool)
        return bool(converged) if isinstance(converged, np.bool_) else converged

    @property
    def message(self) -> str:
        """How the search ended and, if it failed, what to do."""
        if is_traced(*jax.tree.leaves(self._solution)):
            return "the outcome is hidden by a trace; see converged"
        return reports.explain(self._model, jax.tree.map(on_host, self._solution), self._by_moments)

    @property
    def loglik(self) -> Array:
        """The log likelihood at `params`, without any prior. Weights sum to Kish's size."""
        return self._give(self._solution.loglik)

    @property
    def aic(self) -> Array:
        """``2 k - 2 loglik``, for k free numbers."""
        return self._give(2 * self._model.unknowns - 2 * self._solution.loglik)

    @property
    def bic(self) -> Array:
        """``k log n - 2 loglik``."""
        size = self._model.case.size
        return self._give(
            self._model.unknowns * namespace(size).log(size) - 2 * self._solution.loglik
        )

    @property
    @entry
    def stderr(self) -> Params:
        """The standard error of each free parameter.

        It is NaN if the fit has not converged, or the parameter is on a bound or a kink.
        """
        matrix = self._standardised_covariance()
        errors = namespace(matrix).diagonal(matrix, axis1=-2, axis2=-1) ** 0.5 * self._factors()
        return {name: self._give(part) for name, part in self._split(errors).items()}

    @property
    @entry
    def covariance(self) -> Array:
        """The covariance matrix of the free parameters' elements, in the order of `stderr`.

        It is the inverse Hessian, or the sandwich form if there are weights.
        """
        factors = self._factors()
        return self._give(
            self._standardised_covariance() * factors[..., None] * factors[..., None, :]
        )

    @property
    def density(self) -> Density:
        """The model at `params`, before any truncation."""
        return self._model.density(self.params)

    @entry
    def interval(
        self, level: float = 0.95, method: str = "wald", *, draws: int = 1000, seed: Any = 0
    ) -> dict[str, tuple[Array, Array]]:
        """A confidence interval ``(low, high)`` for each free parameter.

        Parameters
        ----------
        level : float
        method : {"wald", "profile", "bootstrap"}
            The estimate plus or minus a multiple of its standard error; the values that a
            likelihood ratio test would keep; or percentiles of fits to resampled rows.
        draws, seed
            The number of resamples, and their source of randomness.
        """
        share = check_level(level)
        z = -special(share).ndtri((1 - share) / 2)
        if check_choice(method, "method", ("wald", "profile", "bootstrap")) == "wald":
            params, errors = self.params, self.stderr
            ends = {
                name: (params[name] - z * e, params[name] + z * e) for name, e in errors.items()
            }
        elif method == "profile":
            ends = self._profile(z)
        else:
            ends = self._bootstrap(share, check_size(draws, "draws"), seed)
        return {name: (self._give(low), self._give(high)) for name, (low, high) in ends.items()}

    def __repr__(self) -> str:
        model, leaves = self._model, jax.tree.leaves(self._solution)
        method = (
            "Moment" if self._by_moments else "MAP" if model.has_prior else "Maximum likelihood"
        )
        title = f"{method} fit of {getattr(model.form.source, '__name__', 'a function')}"
        if is_traced(*leaves) or not all(isinstance(a, np.ndarray | jax.Array) for a in leaves):
            return f"<{title}>"
        if self._solution.status.ndim:
            return f"{title} to each row: {self.message}"
        return "\n".join(
            [
                f"{title} to {model.case.size:,.8g} observations: {self.message}",
                reports.table({"estimate": self.params, "stderr": self.stderr}),
                f"log likelihood {self.loglik:.7g}, AIC {self.aic:.7g}, BIC {self.bic:.7g}",
            ]
        )

    @property
    def _solve(self) -> Callable[[Model], Solution]:
        return solving.match_moments if self._by_moments else solving.maximise

    @property
    def _likelihood(self) -> Model:
        """The model in the fewest rows. Under weights, errors depend on each of them."""
        return self._model if self._model.form.weighted else condensed(self._model)

    def _give(self, result: Array, dtype: Any = None) -> Array:
        as_jax = self._from_jax or is_jax(self._solution.status)
        return to_caller(result, dtype or self._model.form.dtype, as_jax)

    def _standardised_covariance(self) -> Array:
        return self._keep("covariance", self._find_covariance)

    def _find_covariance(self) -> Array:
        # The multivariate normal's moments are its maximum, and the Hessian takes less memory.
        moments = self._by_moments and self._model.family is not MultivariateNormal
        method = uncertainty.influence_covariance if moments else uncertainty.curvature_covariance
        return run(method, self._model if moments else self._likelihood, self._solution)

    def _factors(self) -> Array:
        """What turns each standardised element's change into the data's units."""
        frames, fits = self._model.case.frames, self._solution.status.shape
        parts = [frames[name].factor.reshape(*fits, -1) for name in self._model.free if frames]
        return namespace(*parts).concatenate(parts, axis=-1) if parts else np.ones(1)

    def _split(self, elements: Array) -> Params:
        """From the last axis to the free parameters' shapes."""
        shapes = self._model.free
        cuts = np.cumsum([int(np.prod(shape)) for shape in shapes.values()])[:-1]
        parts = zip(shapes, namespace(elements).split(elements, cuts, axis=-1), strict=True)
        return {name: part.reshape(part.shape[:-1] + shapes[name]) for name, part in parts}

    def _profile(self, z: Array) -> dict[str, Any]:
        spaces = self._model.case.spaces.values()
        if self._by_moments or not any(isinstance(space, Interval) for space in spaces):
            raise ValueError(
                "moment estimates, simplexes and covariance matrices have no profile intervals; "
                'pass method="bootstrap"'
            )
        z = namespace(z).broadcast_to(z, self._solution.status.shape)
        ends = run(intervals.profile_ends, self._likelihood, self._solution, z)
        return self._split(namespace(ends).moveaxis(ends, -2, 0))

    def _bootstrap(self, level: Array, draws: int, seed: Any) -> dict[str, Any]:
        if (
            is_traced(level, seed, *jax.tree.leaves(self))
            or self._solution.status.ndim > self._model.form.batch
        ):
            raise TypeError('the bootstrap cannot be traced; pass method="wald" or "profile"')
        if draws < 2:
            raise ValueError(f"draws must be at least 2, not {draws}")
        random = read_generator(seed)
        model, solution = jax.tree.map(on_host, (self._model, self._solution))

        def ends(k: tuple[int, ...]) -> Params:
            case, own = calls.take((model.case, solution), k)
            case = (
                case if model.family else case._replace(init={n: own.params[n] for n in model.free})
            )
            estimates = intervals.bootstrap(self._solve, model.replace(case=case), draws, random)
            # Resampling says nothing about a failed fit, and misleads at a bound.
            failed = own.status != Status.CONVERGED
            return {
                name: np.quantile(estimates[name], [(1 - level) / 2, (1 + level) / 2], axis=0)
                + (np.nan if failed or own.at_edge[place].any() else 0)
                for name, place in model.slices.items()
            }

        if not model.form.batch:
            return ends(())
        each = [ends((k,)) for k in range(len(solution.status))]
        return {name: np.stack([one[name] for one in each], axis=1) for name in model.free}


def _with_far_locations(model: Model, solution: Solution) -> Solution:
    """A device without float64 rounds a location as it adds the data's centre, so add that here."""
    if not model.family or "loc" not in model.free or is_traced(solution.u):
        return solution
    if solution.u.dtype == np.float64 or model.form.dtype != np.float64:
        return solution
    u = solution.u[..., model.slices["loc"]].astype(np.float64)
    loc = model.frame("loc").restore(model.case.spaces["loc"].constrain(u, model.free["loc"]))
    return solution._replace(params=solution.params | {"loc": loc})
