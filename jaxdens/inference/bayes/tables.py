"""A log posterior at the nodes of a lattice."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.boundary import calls
from jaxdens.boundary.arrays import fresh
from jaxdens.engine import plans
from jaxdens.engine.arrays import Array, add_with_carry, is_traced, namespace, pad_rows, repeat_last
from jaxdens.engine.likelihood import sum_over_rows
from jaxdens.engine.tiling import Used
from jaxdens.inference.bayes.lattice import Lattice
from jaxdens.inference.bayes.stream import Batch, count
from jaxdens.inference.chunks import Rows
from jaxdens.inference.model import Model, Params
from jaxdens.inference.running import run, stage


class Table(NamedTuple):
    lattice: Lattice
    nodes: Params  # Standardised. Where the prior is zero, they are copies of a valid node.
    logs: Array  # The density of the lattice's coordinates, with a peak of zero.
    lost: Array  # What float32 has dropped from `logs`, to be added with the next batch.
    log_peak: Array
    count: Array
    drift: Array  # Rounding in a row's term is much the same for every row, so it adds up.

    @classmethod
    def of_prior(cls, model: Model, lattice: Lattice, nodes: Params, log_volume: Array) -> "Table":
        """``log_volume`` is that of the map from the lattice to the nodes."""
        logs = _by_chunks(_log_prior, [model], nodes, calls.bucket(min(len(log_volume), 2**16), 1))
        xp = namespace(logs, log_volume)
        valid = (abs(logs) < np.inf) & (log_volume > -np.inf)
        logs = xp.where(valid, logs + log_volume, -np.inf).reshape(lattice.shape)
        if is_traced(valid) or not valid.all():
            rows = xp.where(valid, np.arange(len(valid)), logs.argmax())
            nodes = {name: xp.asarray(values)[rows] for name, values in nodes.items()}
        zero = xp.zeros((), logs.dtype)
        return cls(lattice, nodes, logs, xp.zeros_like(logs), zero, zero, zero)._normalised()

    def add(self, model: Model, batch: Batch) -> "Table":
        """With the likelihood of these rows."""
        terms = log_likelihood(model, batch, self.nodes).reshape(self.logs.shape)
        mass, eps = count(batch), float(np.finfo(terms.dtype).eps)
        table = self._replace(count=self.count + mass, drift=self.drift + mass * eps)
        if not is_traced(terms, self.logs):
            return table._replace(logs=self.logs + terms)._normalised()
        table = jax.tree.map(partial(jnp.asarray, dtype=terms.dtype), fresh(table))
        top = lax.stop_gradient((table.logs + terms).max())
        logs, lost = table.logs + (terms - top), table.lost
        if logs.dtype != np.float64:  # A long run would drift.
            logs, lost = add_with_carry(table.logs, lost, terms - top)
        return table._replace(logs=logs, lost=lost, log_peak=table.log_peak + top)

    def _normalised(self) -> "Table":
        top = self.logs.max()
        return self._replace(logs=self.logs - top, log_peak=self.log_peak + top)

    @property
    def masses(self) -> Array:
        return self.lattice.masses(self.logs)


def log_likelihood(model: Model, batch: Batch, nodes: Params) -> Array:
    """Of the standardised rows at each node."""
    model, size = model.replace(priors={}), len(next(iter(nodes.values())))
    total: Array = 0
    for group, (data, mass) in batch.items():
        width, length = plans.likelihood_call(calls.platform(), size, len(mass))
        whole = model.with_case(groups={"exact": Rows(data, mass, None, None, None)})
        staged = whole if model.family else stage(whole)
        hidden = is_traced(*jax.tree.leaves((staged, nodes)))

        def part(
            start: int, whole: Rows = whole.case.groups["exact"], length: int = length
        ) -> Rows:
            data, mass = calls.take(whole[:2], slice(start, start + length))
            used = np.array(len(mass))
            return Rows(repeat_last(data, length), pad_rows(mass, length), None, None, used)

        starts = calls.with_progress(range(0, len(mass), length))
        parts = whole.case.groups.values() if hidden else map(part, starts)
        models = (staged.with_case(groups={"exact": rows}) for rows in parts)
        total += _by_chunks(_GROUPS[group], models, nodes, width)
    return total


def _by_chunks(function: Any, models: Any, nodes: Params, width: int) -> Array:
    """The sum over the models of ``function(model, nodes, used)``, on ``width`` nodes a call."""
    size = len(next(iter(nodes.values())))
    total = np.zeros(size)
    for model in models:
        if is_traced(*jax.tree.leaves((model, nodes))):
            return run(function, model, nodes, None)
        parts = []
        for start in range(0, size, width):
            used = min(width, size - start)
            chunk = repeat_last(calls.take(nodes, slice(start, start + width)), width)
            parts.append(run(function, model, chunk, np.array(used), long=True)[:used])
        total += np.concatenate(parts)
    return total


def _log_prior(model: Model, nodes: Params, _: Array) -> Array:
    def at(node: Params) -> Array:
        params = model.case.fixed | node
        return jnp.where(model.allows(params), model.log_prior(params), -np.inf)

    return jax.vmap(at)(nodes)


def _log_likelihood(group: str, model: Model, nodes: Params, used: Array) -> Array:
    def logpdf(node: Params, x: Any) -> Array:
        return model.log_row(group, model.case.fixed | node, x)

    rows = model.case.groups["exact"]
    totals = sum_over_rows(
        logpdf, nodes, rows.data, rows.mass, calls.platform(), Used(used, rows.used)
    )
    totals = jnp.where(totals < np.inf, totals, -np.inf)
    return totals + model.log_jacobian if group == "exact" else totals


_GROUPS = {group: partial(_log_likelihood, group) for group in ("exact", "above", "below")}
