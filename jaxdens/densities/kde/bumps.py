"""A weighted sum of kernels, folded into a domain: its density and its draws."""

import math
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from jaxdens.boundary.arrays import fresh, subtract
from jaxdens.boundary.chunks import map_chunks
from jaxdens.boundary.formulas import Formula, log_mean
from jaxdens.boundary.pytree import Pytree
from jaxdens.boundary.random import Random
from jaxdens.boundary.sums import KernelSum
from jaxdens.densities import moments
from jaxdens.densities.domain import PERIODIC, Domain
from jaxdens.densities.kde import folding, integrals, kernels
from jaxdens.densities.kde.terms import Bump, Height, Shared
from jaxdens.engine import plans, roots
from jaxdens.engine.arrays import Array, constant, is_traced, namespace, widen
from jaxdens.engine.methods import Queries
from jaxdens.engine.profiles import Profile
from jaxdens.engine.search import solve_increasing


class Bumps(Pytree):
    """Places are counted from the origin, unless said otherwise. What is not used is None."""

    _leaves = "points", "origin", "shares", "root", "factors", "lifts", "domain"
    _static = "profile", "hidden", "precision", "rtol", "uncentred"
    points: Array
    origin: Array
    shares: Array
    root: Array
    factors: Array  # What multiplies the root for each kernel.
    lifts: Array  # With `hidden`, these make the kernels sections; see `integrals`.
    domain: Domain | None
    profile: Profile
    hidden: int
    precision: np.dtype[Any] | None
    rtol: float
    uncentred: bool  # The points are a file's, and too far from zero for float32.

    def __init__(self, **parts: Any) -> None:
        self._set(lifts=None, hidden=0, **parts)

    @property
    def dim(self) -> int:
        return self.points.shape[-1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.points.dtype if self.precision is None else self.precision

    @property
    def traced(self) -> bool:
        return is_traced(*jax.tree.leaves(self))

    @property
    def sectioned(self) -> bool:
        return bool(self.hidden) or self.lifts is not None

    @property
    def aligned(self) -> bool:
        """Whether the bandwidth matrix is known to be diagonal."""
        root = self.root
        return root.ndim < 2 or (not is_traced(root) and np.count_nonzero(root) == len(root))

    @property
    def factorises(self) -> bool:
        """Whether the shape is a product over its own axes."""
        return not self.sectioned and (
            self.dim == 1 or self.profile.gaussian or self.profile.product
        )

    @property
    def separable(self) -> bool:
        return self.factorises and self.aligned

    @property
    def widths(self) -> Array:
        return roots.axis_widths(self.root, self.dim)

    @property
    def box(self) -> Domain:
        return self.domain or Domain.open(self.dim)

    @property
    def scales(self) -> Array:
        return np.ones(len(self.shares), np.float32) if self.factors is None else self.factors

    def sums(self) -> tuple[KernelSum, Array]:
        """The sum of the kernels' shapes, and the log height of the narrowest kernel."""
        if self.uncentred:
            self._check_digits()
        # What a trace makes must not outlive it.
        return self._new_sums() if is_traced(self.root, self.factors) else self._sums

    @cached_property
    def _sums(self) -> tuple[KernelSum, Array]:
        return self._new_sums()

    def _new_sums(self) -> tuple[KernelSum, Array]:
        root, factors = self.root, self.factors
        if factors is not None:
            least = constant(factors).min()
            root, factors = root * least, factors / least
        peak = -roots.log_volume(root, self.dim) - kernels.log_mass(self.profile, self.dim)
        arrays = self.points, self.shares, root
        return KernelSum(*arrays, self.profile, self.dtype, self.rtol, factors), peak

    @cached_property
    def finer(self) -> "Bumps":
        """The same known sum, accurate enough to be interpolated."""
        return self._with({"rtol": self.rtol / 8, "precision": np.dtype(np.float64)})

    def local(self, points: Array, wrapped: bool = False) -> Array:
        """The caller's points. One that rounding alone has put outside a wall is on it."""
        if self.uncentred:
            self._check_digits(points)
        if self.domain is None:
            return subtract(points, self.origin)
        domain, eps = fresh(self.domain), float(np.finfo(points.dtype).eps)
        points = widen(points)
        with np.errstate(invalid="ignore"):
            local = subtract(points, self.origin)
            xp = namespace(local, domain.low)
            if wrapped and xp is not np and not is_traced(points):
                turned = domain.remainder(np.nan_to_num(points)) - self.origin
                local = xp.where(domain.has(PERIODIC) & np.isfinite(points), turned, local)
            nearest = xp.clip(local, *domain.ends)
            stray = abs(local - nearest)
            return xp.where((stray > 0) & (stray < eps / 2 * abs(points)), nearest, local)

    def log_density(self, local: Array, least: float = -np.inf, report: Any = None) -> Array:
        """At any points. Values below ``least`` may be given as any value below it."""
        if self.domain is None and not self.sectioned:
            return self._by_sums(local, None, least, report)
        xp, domain = namespace(local, *jax.tree.leaves(self)), fresh(self.box)
        good = domain.holds(local)
        inside, rest = good.all(axis=1), xp.where(xp.isnan(local).any(axis=1), np.nan, -np.inf)
        if xp is np:
            rest[inside] = self.at(
                domain.wrap(local if inside.all() else local[inside]), None, least, report
            )
            return rest
        values = self.at(
            domain.wrap(xp.where(good, local, constant(self.points[0]))), None, least, report
        )
        return xp.where(inside, values, rest + 0 * constant(self.widths[0] * domain.span.sum()))

    def at(
        self, local: Array, skip: Array = None, least: float = -np.inf, report: Any = None
    ) -> Array:
        """The log density at finite points, each without its ``skip``."""

        def evaluate(places: Array, rows: Array, numbers: Any = None) -> Array:
            points, own = places[:, 0], None if skip is None else skip[rows]
            if not (self.sectioned or numbers):
                return self._by_sums(points, own, least - self.box.folds * 2, report)
            if report is not None:
                report.append((len(points), "the exact sum"))
            formula = Height(self.profile, self.hidden, numbers)
            cost = integrals.section_cost(self.profile, self.hidden) * self.dim
            return self.log_mean(formula, Queries(points, own), cost)

        return self.folded(evaluate, local[:, None], self.sums()[1], least)

    def at_own_centres(self) -> Array:
        """Each kernel's log density at its own centre, where a fold may add to it."""
        each = self.each()
        if self.domain is None and not self.sectioned:
            volumes = self.dim * namespace(each.factor).log(each.factor)
            return -each.log_mass - volumes - roots.log_volume(self.root, self.dim)

        def evaluate(places: Array, rows: Array, numbers: Any = None) -> Array:
            own = Bump(*(leaf[rows] for leaf in each))
            with np.errstate(all="ignore"):
                return Height(self.profile, self.hidden, numbers)(
                    self._shared(), own, Queries(places[:, 0])
                )

        return self.folded(evaluate, self.points[:, None], self.sums()[1])

    def folded(self, evaluate: Any, places: Array, top: Array, least: float = -np.inf) -> Array:
        """`folding.add_copies`, or for many axes a formula that adds them up along each."""
        if self.domain is None or not len(places):
            return evaluate(places, slice(None))
        domain, reach = self.domain, self.reach()
        if self.folds_apart():
            numbers, factor = folding.numbers_by_axis(domain, reach)
            return evaluate(places, slice(None), numbers) * factor
        traced = self.traced or is_traced(places)
        return folding.add_copies(evaluate, places, domain, reach, top, least, traced)

    def folds_apart(self) -> bool:
        """Whether to add each pair's copies axis by axis, since a point has too many."""
        if not self.separable or self.box.folds < 2:
            return False
        copies = math.prod(folding.copies_by_axis(self.box, self.reach()))
        return self.box.folds > plans.FOLDED_AXES or copies > 9**plans.FOLDED_AXES

    def reach(self) -> folding.Reach:
        return self._keep("reach", self._new_reach)

    def _new_reach(self) -> folding.Reach:
        xp = namespace(self.points, self.shares, self.factors, self.lifts)
        widths = self.widths * (
            1 if self.factors is None else (self.factors * (self.shares > 0)).max()
        )
        depth = 2.5 + self.box.folds - math.log(self.rtol or 1e-16)
        if not (self.profile.gaussian or self.profile.compact):
            depth += 2 * (self.dim + self.hidden)
            if self.lifts is not None:  # A slice far from the centre is broader.
                widths = widths * (1 + 2 * self.lifts.max() ** 0.5 / depth) ** 0.5
        box = xp.stack([self.points.min(axis=0), self.points.max(axis=0)])
        return folding.Reach(self.profile, constant(box), constant(widths), self.aligned, depth)

    def each(self, rows: Any = slice(None)) -> Bump:
        """These kernels, with a leading axis."""
        numbers, order = np.arange(len(self.shares), dtype=np.int32)[rows], self.dim + self.hidden
        ones = np.ones(len(numbers))
        if self.lifts is None:
            lifts, masses = 0 * ones, kernels.log_mass(self.profile, order) * ones
        else:
            lifts, masses = self.lifts[rows], self.of_lifts(order, self.lifts[rows])
        factors = ones if self.factors is None else self.factors[rows]
        return Bump(self.points[rows], factors, lifts, masses, numbers)

    def of_lifts(self, dim: int, lifts: Array = None) -> Array:
        """`integrals.log_section` for each kernel."""
        lifts = self.lifts if lifts is None else lifts
        section = partial(integrals.log_section, self.profile, dim=dim)
        return map_chunks(section, lifts, plans.HOST_CHUNK // 16, is_traced(lifts))

    def log_mean(
        self, formula: Formula, queries: Queries, cost: int, rows: Any = slice(None)
    ) -> Array:
        """The mixture of a formula over these kernels."""
        shared, shares = self._shared(), self.shares[rows]
        sources = self.each(rows)
        compiled = len(queries.points) * len(shares) * cost > plans.COMPILED_TERMS
        return log_mean(formula, shared, sources, shares, queries, cost=cost, compiled=compiled)

    def draw(self, n: int, random: Random) -> Array:
        rows = moments.choose(self.shares, random.random((n,)))
        order = self.dim + self.hidden
        noise = (
            kernels.draw(self.profile, n, order, random)
            if self.lifts is None
            else self._slices(rows, random)
        )
        xp = namespace(rows, self.points, self.factors)
        noise = roots.stretch(noise[:, : self.dim], self.root)
        noise = noise if self.factors is None else noise * xp.asarray(self.factors)[rows, None]
        draws = noise + xp.asarray(self.points)[rows]
        return draws if self.domain is None else self.domain.fold(draws)

    def _check_digits(self, points: Array = None) -> None:
        if (self.traced or is_traced(points)) and not jax.config.jax_enable_x64:
            raise ValueError(
                "this estimate reads a file whose values are too far from zero for a float32 "
                "trace; build it from np.array(file), which is then centred, or turn on x64"
            )

    def _shared(self) -> Shared:
        root = self.widths if self.separable else roots.stretch(np.eye(self.dim), self.root).T
        root = root if self.profile.product or self.separable else roots.triangular_root(root)
        return Shared(root, self.box)

    def _slices(self, rows: Array, random: Random) -> Array:
        """Draws from sections: a uniform direction, and a radius that inverts its cdf."""
        order, xp = self.dim + self.hidden, namespace(rows, self.lifts)
        normals, levels = random.standard_normal((len(rows), order)), random.random((len(rows),))

        def radii(part: tuple[Array, Array]) -> Array:
            lifts, levels = part
            section = partial(integrals.log_section, self.profile, lifts, order)
            goal = section() + xp.log(levels.clip(1e-30))
            return xp.exp(solve_increasing(lambda t: section(xp.exp(t)) - goal, goal, limit=80))

        both = xp.asarray(self.lifts)[rows], levels.astype(self.lifts.dtype)
        with np.errstate(all="ignore"):
            lengths = map_chunks(radii, both, plans.HOST_CHUNK // 16, xp is not np)
        return normals * (lengths / (normals * normals).sum(axis=1) ** 0.5)[:, None]

    def _by_sums(self, local: Array, skip: Array, least: float, report: Any) -> Array:
        total, peak = self.sums()
        return total(local, skip, least if least == -np.inf else least - peak, report) + peak
