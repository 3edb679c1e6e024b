"""The posterior on a grid of parameter values."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxdens.boundary import calls
from jaxdens.boundary.random import Random
from jaxdens.boundary.warnings import warn
from jaxdens.densities import Laplace, Uniform, moments
from jaxdens.engine.arrays import Array, is_traced, namespace
from jaxdens.inference import matching
from jaxdens.inference.bayes import given, placing, stream, summaries
from jaxdens.inference.bayes.lattice import Health
from jaxdens.inference.bayes.marginal import Marginal
from jaxdens.inference.bayes.peaks import find_peaks
from jaxdens.inference.bayes.posterior import Posterior, quietly
from jaxdens.inference.bayes.stream import Batch, History
from jaxdens.inference.bayes.summaries import FINE, Cloud, Index, Quantiles
from jaxdens.inference.bayes.tables import Table
from jaxdens.inference.constraints import Interval, Space
from jaxdens.inference.model import Model, Params

_MOST_CUT, _MOST_ROUGH, _MOST_DRIFT = 1e-4, 1e-2, 0.1


@quietly
def grid_posterior(
    model: Any,
    data: Any,
    prior: Any,
    *,
    grid: Mapping[str, ArrayLike] | None = None,
    fixed: Mapping[str, ArrayLike] | None = None,
    **options: Any,
) -> "GridPosterior":
    """The posterior of one to four numbers, by quadrature.

    A grid that cuts off mass or is too coarse gives a `ConvergenceWarning`.

    Parameters
    ----------
    model, fixed
        As for `fit_mle`.
    data
        As for `fit_mle`, or None for the prior.
    prior : dict of densities, or function
        A density for each free parameter, or ``log_prior(params)``.
    grid : dict of 1-D arrays, optional
        Nodes for each free parameter, even or not. By default the grid is placed and sized to
        give about five digits, and it follows the posterior through `update`.
    **options
        `fit_mle`'s ``init``, ``constraints``, ``weights``, ``counts``, censoring and truncation.

    Examples
    --------
    >>> import jaxdens as jd
    >>> post = jd.grid_posterior(jd.Bernoulli, [1, 1, 0], {"p": jd.Uniform(0, 1)})
    >>> print(f"{post.mean()['p']:.5f}, then {post.update(1).mean()['p']:.5f}")
    0.60000, then 0.66667
    """
    axes = None if grid is None else given.read_axes(grid)
    if axes and not isinstance(model, type):
        options["init"] = given.first_values(axes, prior, fixed) | dict(options.get("init") or {})
    opened, history = stream.open_model(model, data, prior, fixed=fixed, **options)
    if opened.unknowns > max(placing.PLANS):
        raise ValueError(
            f"a grid serves up to {max(placing.PLANS)} free numbers, not {opened.unknowns}; "
            "use mcmc_posterior or laplace_posterior"
        )
    from_jax = stream.from_jax(data)
    if axes is None:
        posterior = GridPosterior.placed(opened, history, from_jax)
    else:
        spaces: dict[str, Space] = dict.fromkeys(opened.free, Interval())
        posterior = GridPosterior(opened, given.tabulate(opened, axes), spaces, None, from_jax)
        posterior = posterior._added(opened, history[0]) if history else posterior
    if history:
        posterior._report()
    return posterior


class Placement(NamedTuple):
    """What a placed grid keeps so that it can be placed again."""

    history: History
    count: Array  # The rest are as they were when it was placed.
    log_peak: Array
    rough: Array


class GridPosterior(Posterior):
    """See `grid_posterior`."""

    _leaves, _static = ("_model", "_table", "_spaces", "_placement"), ("_from_jax",)
    _title = "Grid posterior"
    _table: Table
    _spaces: dict[str, Space]  # From the lattice's points to the parameters.
    _placement: Placement | None

    def __init__(
        self, model: Model, table: Table, spaces: Any, placement: Placement | None, from_jax: bool
    ) -> None:
        self._set(
            _model=model, _table=table, _spaces=spaces, _placement=placement, _from_jax=from_jax
        )

    @classmethod
    def placed(cls, model: Model, history: History, from_jax: bool, hint: Any = None) -> Self:
        history = (stream.merge(history),) if history else ()
        whole = matching.confine(stream.with_history(model, history))
        chart, size = model.with_case(spaces=whole.case.spaces), stream.count(*history)
        table = placing.place(chart, stream.merge(history), find_peaks(whole, hint), size)
        rough = table.lattice.assess(table.masses).rough.max()
        placement = Placement(history, size, table.log_peak, rough)
        return cls(model, table, chart.case.spaces, placement, from_jax)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of nodes on each axis."""
        return self._known._table.lattice.shape

    @property
    @quietly
    def nodes(self) -> Params:
        """The parameters at each node, with the grid's `shape` first."""
        nodes = self._natural(self._known._table.nodes)
        return {name: a.reshape(self.shape + a.shape[1:]) for name, a in nodes.items()}

    @property
    @quietly
    def weights(self) -> Array:
        """Each node's share of the posterior, for expectations of your own."""
        return self._give(self._host._cloud().weights.reshape(self.shape))

    @property
    def _chart(self) -> Model:
        return self._model.with_case(spaces=self._spaces)

    def _count(self) -> Array:
        return self._table.count

    def _cloud(self, size: int = 0) -> Cloud:
        if not size:
            masses = self._table.masses.ravel()
            return Cloud(self._table.nodes, masses / masses.sum())
        z, masses, _ = self._refined(size)
        return Cloud.at(self._chart, self._clip(self._table.lattice.place(z)), masses)

    def _refined(self, size: int) -> tuple[Array, Array, Array]:
        return self._keep(
            f"refined {size}", lambda: self._table.lattice.refine(self._table.logs, size)
        )

    def _predictive(self) -> Any:
        # The nodes miss a row's likelihood if it has kinks or steps, or is narrower than they are
        # apart, as it may be until a few rows have come.
        model, count = self._model, self._table.count
        rough = model.family in (Uniform, Laplace) or (model.unknowns == 1 and not model.family)
        early = model.unknowns == 1 if is_traced(count) else count < 2 * model.unknowns
        size = FINE // 4 if model.family is Uniform else FINE // 32
        mixture = summaries.mixture(model, self._cloud(size if rough or early else 0))
        if is_traced(*jax.tree.leaves(self)) or not (early and model.family):
            return mixture
        for finer_size in (FINE // 2, 8 * FINE):
            finer = summaries.mixture(model, self._cloud(finer_size))
            points = finer.sample(16, seed=0)
            if np.median(abs(finer.logpdf(points) - mixture.logpdf(points))) < 1e-3:
                return mixture
            mixture = finer
        coarser = summaries.mixture(model, self._cloud(4 * FINE))
        if not np.median(abs(coarser.logpdf(points) - mixture.logpdf(points))) < 0.05:
            warn(
                "one row's density is far narrower than the posterior, so the predictive is ragged"
            )
        return mixture

    def _sample(self, n: int, random: Random) -> Params:
        z, masses, widths = self._refined(FINE)
        rows = moments.choose(masses, random.random((n,)))
        xp = namespace(rows, z)
        z = xp.asarray(z)[rows] + xp.asarray(widths)[rows] * (random.random((n, z.shape[1])) - 0.5)
        return self._chart.constrain(self._clip(self._table.lattice.place(z)))

    def _clip(self, u: Array) -> Array:
        reach = self._chart.reach(u.dtype)
        return namespace(u).clip(u, -reach, reach)

    def _moments(self, name: str) -> tuple[Array, Array]:
        cloud = self._cloud()
        mean, variance = cloud.moments(name)
        if self._placement is None:
            return mean, variance
        xp, values = namespace(mean), cloud.params[name].reshape(len(cloud.weights), -1)
        values = values - xp.asarray(values)[cloud.weights.argmax()]
        first, second = (
            placing.edge_shares(self._table, cloud.weights, power).reshape(mean.shape)
            for power in (values, values**2)
        )
        reach = placing.edge_shares(self._table, cloud.weights, abs(values)).reshape(mean.shape)
        endless = xp.where(abs(first) > 0.999 * reach, xp.sign(first) * np.inf, np.nan)
        return xp.where(reach > 1e-3, endless, mean), xp.where(second > 1e-3, np.inf, variance)

    def _marginal(self, name: str, index: Index) -> Any:
        model, table = self._chart, self._table
        if not isinstance(self._spaces[name], Interval):
            return super()._marginal(name, index)
        k = model.slices[name].start + list(np.ndindex(model.free[name])).index(index)
        allowed = (self._spaces if self._placement else self._model.case.spaces)[name]
        space, bounds, frame = summaries.element(
            (self._spaces[name], allowed, model.frame(name)), index
        )

        def build() -> Marginal:
            mean, variance = (part[index] for part in self._moments(name))
            known = frame.restore(mean), variance * frame.factor**2
            return Marginal(
                *table.lattice.project(table.logs, k), space, bounds, frame, model.form.dtype, known
            )

        return self._keep(f"marginal {k}", build)

    def _quantiles(self, name: str) -> Quantiles:
        if not isinstance(self._spaces[name], Interval):
            return super()._quantiles(name)
        return summaries.quantiles_of_each(
            lambda k: self._marginal(name, k), self._model.free[name]
        )

    def _mode(self) -> Params:
        model, table = self._chart, self._table
        volumes = model.log_volume(self._clip(table.lattice.points())).reshape(table.logs.shape)
        logs = namespace(table.logs, volumes).where(
            table.logs > -np.inf, table.logs - volumes, -np.inf
        )
        return model.constrain(table.lattice.summit(logs) + 0 * table.log_peak)

    def _log_evidence(self) -> Array:
        masses = self._table.masses
        return self._table.log_peak + namespace(masses).log(masses.sum())

    def _health(self) -> Health:
        return self._keep("health", lambda: self._table.lattice.assess(self._table.masses))

    def _converged(self) -> Array:
        (cut, rough), drift = self._health(), self._table.drift
        return (cut.max() < _MOST_CUT) & (rough.max() < _MOST_ROUGH) & (drift < _MOST_DRIFT)

    def _fault(self) -> tuple[str, str] | None:
        """Its kind, and a message."""
        (cut, rough), model = self._health(), self._model
        names = [
            name for name, place in model.slices.items() for _ in range(place.start, place.stop)
        ]
        if not np.isfinite(self._table.log_peak):
            return "lost", "the data are not valid, or are impossible under every node of the grid"
        if self._placement is None:
            widen = "widen it, state a true bound in constraints=, or pass grid=None"
            refine = "add nodes where the mass is, or pass grid=None"
        elif self._placement.count != self._table.count and not self._can_move:
            widen = refine = (
                "a grid cannot follow the posterior under a trace, so update outside it"
            )
        else:
            widen = "it is improper, or nearer a bound than floats can be, so use a firmer prior"
            refine = "the posterior is improper, or else so rough that it needs mcmc_posterior"
        if cut.max() >= _MOST_CUT:
            j, side = np.unravel_index(cut.argmax(), cut.shape)
            return (
                "cut",
                f"the grid cuts off mass at the {('low', 'high')[side]} end of {names[j]}; {widen}",
            )
        if not rough.max() < _MOST_ROUGH:
            return "rough", f"the grid is too coarse in {names[rough.argmax()]}; {refine}"
        if self._table.drift >= _MOST_DRIFT:
            return "rounded", "float32 is too coarse for so many rows; enable x64 for the trace"
        return None

    def _report(self, known: str | None = None) -> None:
        """A fault of the ``known`` kind waits until a result is read."""
        if "_reported" in vars(self) or is_traced(*jax.tree.leaves(self._table)):
            return
        fault = self._fault()
        if not fault or fault[0] != known:
            self._set(_reported=True)
            if fault:
                warn(fault[1])

    @property
    def _can_move(self) -> bool:
        """Whether the history is whole: updates under a trace cannot add to it."""
        if self._placement is None:
            return False
        return math.isclose(stream.count(*self._placement.history), self._table.count, rel_tol=1e-6)

    def _added(self, model: Model, batch: Batch) -> Self:
        """On the same nodes."""
        table = self._table.add(model, batch)
        if is_traced(table.logs):
            return self._with({"_table": table})
        if not np.isfinite(table.log_peak):
            raise ValueError(
                "the data are impossible under every node of the grid that the prior allows; check "
                "them against the model's support, or widen the grid"
            )
        return self._with({"_model": model, "_table": table})

    def _updated(self, model: Model, batch: Batch) -> Self:
        old = self._placement
        if is_traced(*jax.tree.leaves((self, model, batch))):
            return self._added(model, batch)
        if old is None or not self._can_move:
            updated = self._added(model, batch)
        else:
            old = old._replace(history=stream.append(old.history, batch))
            updated = self._with({"_model": model, "_placement": old})
            doubled = self._table.count + stream.count(batch) >= 2 * old.count
            if not doubled:
                updated._set(_table=self._table.add(model, batch))
            if doubled or updated._has_drifted(old):
                hint = calls.take(self._table.nodes, self._table.logs.argmax())
                updated = self.placed(model, old.history, self._from_jax, hint)
        if stream.count(batch) > 1:  # Checking would take longer than adding one row.
            updated._report(known=(self._fault() or (None,))[0])
        return updated

    def _has_drifted(self, old: Placement) -> bool:
        table, plan, (cut, rough) = self._table, placing.PLANS[self._model.unknowns], self._health()
        # Rows that the grid explains badly may be raising a peak that lies beyond it.
        surprise = old.log_peak * (table.count / old.count) - table.log_peak
        calm = surprise < 15 + 0.05 * old.count
        sharp = rough.max() < min(max(100 * plan.rough, 3 * old.rough), max(3e-3, 1.1 * old.rough))
        return not (calm and sharp and cut.max() < max(1e-7, 10 * plan.cut))
