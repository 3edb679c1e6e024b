"""Choosing a grid for a posterior: first from its peaks, then from where its mass is.

The nodes are even in a smooth map of the unconstrained coordinates, which grows so fast that a few
dozen of them span any tail. The trapezoid rule in that map converges exponentially, so the change
on dropping every other node is about the square root of the error.
"""

from typing import NamedTuple

import jax
import numpy as np

from jaxdens.engine.arrays import Array, constant, is_traced, matmul, namespace
from jaxdens.engine.search import solve_increasing
from jaxdens.inference.bayes.lattice import Axis, Health, Lattice, stretch, sum_to, unstretch
from jaxdens.inference.bayes.peaks import Peaks
from jaxdens.inference.bayes.stream import Batch
from jaxdens.inference.bayes.tables import Table
from jaxdens.inference.model import Model

MOST_PLACED = 2**22
_CORE = 4  # Standard deviations within which nodes are about even.
_FARTHEST = 1e15  # Standard deviations.
_SPAN = 9.0


class _Plan(NamedTuple):
    step: float  # The first spacing at a peak, in standard deviations.
    rough: float  # See `Health`.
    cut: float
    shrink: float  # The least that a refinement takes off the spacing.
    traced_nodes: int
    traced_span: float


PLANS = {
    1: _Plan(0.2, 1e-7, 1e-10, 0.5, 513, 1e9),
    2: _Plan(0.3, 1e-5, 1e-9, 0.6, 129, 1e4),
    3: _Plan(0.45, 1e-3, 1e-8, 0.75, 49, 40),
    4: _Plan(0.5, 2e-3, 1e-7, 0.8, 27, 12),
}


class _Design(NamedTuple):
    origin: Array
    shear: Array
    centres: Array  # (peaks, d), in the lattice's coordinates.
    widths: Array
    live: Array  # (peaks,): one or zero.

    @classmethod
    def of(cls, u: Array, roots: Array, live: Array) -> "_Design":
        xp, diagonal = namespace(u, roots), namespace(roots).diagonal(roots[0])
        shear, marginal = roots[0] / diagonal, (roots[0] ** 2).sum(axis=1) ** 0.5
        # Upright axes give marginals by plain sums, so a slight tilt is not worth a shear.
        upright = not is_traced(roots) and (diagonal / marginal).prod() > 0.75
        undo = np.eye(len(shear)) if upright else xp.linalg.inv(shear)
        turned = xp.linalg.inv(matmul(undo, roots))
        centres, widths = matmul(u - u[0], undo.T), (turned**2).sum(axis=1) ** -0.5
        return cls(u[0], None if upright or len(shear) == 1 else shear, centres, widths, live)

    def spans(self, model: Model, reach: Array) -> Array:
        """``(d, 2)``: so many standard deviations past the peaks, if the coordinates go so far."""
        xp, sides = namespace(*self[2:]), np.array([-1, 1])
        ends = self.centres[..., None] * sides + self.widths[..., None] * reach
        ends = xp.where(self.live[:, None, None] > 0, ends, -np.inf).max(axis=0)
        limits = (0.999 * model.limits(ends.dtype) - self.origin[:, None]) * sides
        return xp.minimum(ends, limits) * sides

    def level(self, j: int, z: Array) -> Array:
        """The coordinate in which the nodes of an axis are even. Each peak adds its own."""
        offsets = (z[..., None] - self.centres[:, j]) / (_CORE * self.widths[:, j])
        return (stretch(offsets) * self.live).sum(axis=-1)

    def axis(self, j: int, span: Array, count: int) -> Axis:
        xp, cores = namespace(span), _CORE * self.widths[:, j]
        t, step = xp.linspace(*self.level(j, span), count, retstep=True)
        if len(cores) == 1:
            z = self.centres[0, j] + cores * unstretch(t)
        else:
            first = solve_increasing(lambda y: self.level(j, cores[0] * unstretch(y)) - t, t, 16)
            z = cores[0] * unstretch(first)
        offsets = (z[:, None] - self.centres[:, j]) / cores
        slopes = ((1 + offsets**2) * (1 + xp.arcsinh(offsets) ** 2 / 9)) ** -0.5 / cores
        weights = step / (slopes * self.live).sum(axis=1)
        return Axis(z, weights, weights * (-1) ** np.arange(count), np.full(2, np.inf))


def place(model: Model, batch: Batch, peaks: Peaks, size: Array) -> Table:
    """The posterior of a model whose rows are the ``batch``, with a total mass of ``size``."""
    plan, peaks = PLANS[model.unknowns], jax.tree.map(constant, peaks)
    # More data can raise a lesser peak.
    live = (peaks.log_mass > peaks.log_mass[0] - 25 - 0.05 * size) | (np.arange(len(peaks.u)) == 0)
    if is_traced(live):
        design = _Design.of(peaks.u, peaks.root, live * 1.0)
        spans = design.spans(model, plan.traced_span)
        return _tabulate(model, batch, design, spans, [plan.traced_nodes] * model.unknowns)

    design = _Design.of(peaks.u[live], peaks.root[live], np.ones(live.sum()))
    spans, steps = design.spans(model, _SPAN), np.full(model.unknowns, plan.step / _CORE)
    table = _tabulate(model, batch, design, spans, _counts(design, spans, steps))
    for _ in range(40 if live.sum() == 1 else 0):
        doubtful = not peaks.regular[0] or table.lattice.assess(table.masses).rough.max() > 0.3
        moved = _recentre(design, table) if doubtful else None
        if moved is None:
            break
        design, spans = moved, moved.spans(model, _SPAN)
        table = _tabulate(model, batch, design, spans, _counts(design, spans, steps))

    rows = sum(len(mass) for _, mass in batch.values())
    for _ in range(40):
        health, shares = _assess_moments(table)
        wider = _widen(model, design, spans, health.cut > plan.cut)
        rough = health.rough > plan.rough
        if (wider == spans).all():
            if not rough.any():
                break
            spans = _trim(table.lattice, shares, plan.cut)
            gain = np.log(health.rough.clip(1e-300, 0.5)) / np.log(plan.rough / 3)
            steps = steps * np.where(rough, gain.clip(0.5, plan.shrink), 1)
        else:
            spans = wider
        counts = _counts(design, spans, steps)
        nodes, fair = np.prod(counts), health.rough.max() < 1e-3 and health.cut.max() < 1e-6
        if nodes > MOST_PLACED or max(counts) > 2**16 or (fair and nodes * (rows + 2**10) > 2**29):
            break
        table = _tabulate(model, batch, design, spans, counts)
    return table


def edge_shares(table: Table, masses: Array, values: Array) -> Array:
    """For each column of ``(nodes, k)`` values, the outermost nodes' part in its expectation.

    Where that is large although their mass is not, the expectation is infinite.
    """
    edge = np.ones(table.lattice.shape, bool)
    edge[(slice(1, -1),) * edge.ndim] = False
    masses = masses.ravel() / masses.sum()
    outer = masses * edge.ravel()
    shares = matmul(outer, values) / (matmul(masses, abs(values)) + np.finfo(masses.dtype).tiny)
    return namespace(shares).where(outer.sum() < 1e-5, shares, 0)


def _counts(design: _Design, spans: Array, steps: Array) -> list[int]:
    lengths = [np.ptp(design.level(j, span)) for j, span in enumerate(spans)]
    return [max(9, int(length / step) + 2) for length, step in zip(lengths, steps, strict=True)]


def _tabulate(
    model: Model, batch: Batch, design: _Design, spans: Array, counts: list[int]
) -> Table:
    axes = tuple(design.axis(j, spans[j], count) for j, count in enumerate(counts))
    lattice = Lattice(axes, design.origin, design.shear)
    u = lattice.points()
    xp, reach = namespace(u), model.reach(u.dtype)
    within, u = (abs(u) <= reach).all(axis=1), xp.clip(u, -reach, reach)
    params = model.constrain(u)
    nodes = {name: params[name] for name in model.free}
    log_volume = model.log_volume(u) + xp.where(within, 0, -np.inf)
    table = Table.of_prior(model, lattice, nodes, log_volume)
    return table.add(model, batch) if batch else table


def _recentre(design: _Design, table: Table) -> _Design | None:
    """A design from the upper part of the density, if that is far from what this one expects."""
    lattice, masses = table.lattice, table.masses * (table.logs > -5)
    if not masses.sum() > 0:
        return None
    shares, z = masses.ravel() / masses.sum(), lattice._replace(origin=0, shear=None).points()
    centre = matmul(shares, z)
    # The mass of a node may be anywhere in its cell.
    cells = [sum_to(masses, j) @ a.weights**2 / masses.sum() for j, a in enumerate(lattice.axes)]
    matrix = matmul((z - centre).T * shares, z - centre) + np.diag(cells) / 12
    root, (widths,) = np.linalg.cholesky(matrix), design.widths
    stretches = np.linalg.svd(root / widths[:, None], compute_uv=False)
    if (abs(np.log(stretches)) < 0.8).all() and (abs(centre) < 2 * widths).all():
        return None
    root = root if design.shear is None else design.shear @ root
    return _Design.of(lattice.place(centre)[None], root[None], np.ones(1))


def _assess_moments(table: Table) -> tuple[Health, Array]:
    """The health of the variances too, and the masses weighted to stand for all of these."""
    masses = table.masses / table.masses.sum()
    values = np.column_stack([nodes.reshape(masses.size, -1) for nodes in table.nodes.values()])
    squares = np.nan_to_num((values - values[masses.argmax()]) ** 2, posinf=1e300)
    squares /= matmul(masses.ravel(), squares).clip(1e-300)
    finite = edge_shares(table, masses, squares) < 1e-3
    every, kept = (1 + matmul(squares, 1.0 * part) for part in (finite | True, finite))
    every, kept = (masses * factor.reshape(masses.shape) for factor in (every, kept))
    health = table.lattice.assess(every)
    return health if finite.all() else health._replace(
        rough=table.lattice.assess(kept).rough
    ), every


def _widen(model: Model, design: _Design, spans: Array, cut: Array) -> Array:
    sides = np.array([-1, 1])
    reach = ((spans - design.centres[..., None]) * sides / design.widths[..., None]).min(axis=0)
    wider = design.spans(model, (reach.clip(2) ** 1.5).clip(max=_FARTHEST))
    return np.where(cut & ((wider - spans) * sides > 1e-3 * abs(spans)), wider, spans)


def _trim(lattice: Lattice, masses: Array, cut: float) -> Array:
    """Spans without the ends that hold far less than ``cut``."""
    spans = []
    for j, axis in enumerate(lattice.axes):
        needed = np.flatnonzero(sum_to(masses, j) > 1e-2 * cut * masses.sum())
        spans.append(axis.nodes[np.clip([needed[0] - 1, needed[-1] + 1], 0, len(axis.nodes) - 1)])
    return np.array(spans)
