"""Kernel density estimation."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import jax
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jaxdens.boundary.arrays import is_jax, to_caller, to_jax
from jaxdens.boundary.checks import check_choice, check_masses, check_shape, read_bounds
from jaxdens.boundary.layout import Layout
from jaxdens.boundary.random import Random
from jaxdens.boundary.samples import read_sample
from jaxdens.densities.bandwidth.rules import Root
from jaxdens.densities.base import ProperDensity
from jaxdens.densities.domain import HIGH, LOW
from jaxdens.densities.kde import building, masses, sections, summaries, tails
from jaxdens.densities.kde.bumps import Bumps
from jaxdens.engine import roots
from jaxdens.engine.arrays import Array, is_traced, namespace
from jaxdens.engine.entry import entry
from jaxdens.engine.profiles import PROFILES, get_profile


class KDE(ProperDensity):
    """A kernel (Parzen window) density estimate.

    ``p(x) = sum_i w_i K(H^(-1/2) (x - x_i)) / sqrt(|H|)``, where the weights sum to one and the
    kernel ``K`` has mass one.

    Parameters
    ----------
    data : (n,) or (n, d) array
        One observation a row.
    bandwidth : str, float, (d,) array or (d, d) array
        ``h`` in the data's units, one ``h`` per axis, the matrix ``H``, or a rule. ``"auto"`` is
        Scott's factor on a scale that outliers do not inflate; ``"scott"`` and ``"silverman"`` are
        SciPy's. ``"sheather-jones"`` (one dimension), ``"plugin"`` (a matrix), ``"cv-ml"`` and
        ``"cv-ls"`` (one ``h`` per axis) adapt to the data's shape. A rule gives every kernel the
        same covariance.
    kernel : str
        ``"gaussian"``, ``"box"``, ``"triangular"``, ``"epanechnikov"``, ``"exponential"``,
        ``"cosine"`` or ``"tophat"``.
    product : bool
        Multiply one-dimensional kernels instead of using the radial one.
    weights : (n,) array, optional
        Relative weights. Scaling them changes nothing.
    counts : (n,) array, optional
        How often each row occurred. The estimate is that of the repeated rows.
    bounds : ``(low, high)``, one pair per axis, or a dict of them by axis, optional
        ``None`` is an open side. Mass that would pass a bound is reflected back.
    period : float, one per axis, or a dict of them by axis, optional
        ``None`` is a straight axis. A periodic one runs from zero, or between its ``bounds``.
    adaptive : bool or (n,) array
        What multiplies each row's bandwidth. ``True`` takes Abramson's factors, the inverse square
        root of a pilot estimate, which widen the kernels where data are sparse.
    rtol : float
        The most that a density may differ, relatively, from the exact sum, rounding aside. It lets
        large problems take a linear-time method. Zero always sums exactly.
    dtype : {"float32", "float64"}, optional
        The precision of the sums and results. The default is float32 for float32 data and float64
        otherwise. Data are centred and scaled before they are rounded.

    Examples
    --------
    >>> kde = KDE([-1.0, 0.0, 1.0], bandwidth=1.0)
    >>> kde.logpdf([0.0, 15.0]).round(4)
    array([  -1.2232, -100.0176])
    >>> KDE([0.0], bandwidth=1.0, bounds=(0, None)).pdf([-0.1, 0.0]).round(4)
    array([0.    , 0.7979])
    """

    _leaves, _static = ("_bumps", "_counts", "_size"), ("_layout", "kernel", "product")
    _bumps: Bumps
    _counts: Array
    _size: Array
    kernel: str
    product: bool

    @entry
    def __init__(
        self,
        data: ArrayLike,
        bandwidth: str | ArrayLike | Root = "auto",
        *,
        kernel: str = "gaussian",
        product: bool = False,
        weights: ArrayLike | None = None,
        counts: ArrayLike | None = None,
        bounds: Any = None,
        period: Any = None,
        adaptive: bool | ArrayLike = False,
        rtol: float = 1e-6,
        dtype: DTypeLike | None = None,
    ) -> None:
        sample = read_sample(data, weights, counts, light=True)
        profile = get_profile(check_choice(kernel, "kernel", PROFILES), bool(product))
        options = bandwidth, bounds, period, adaptive, rtol, dtype
        bumps = building.build(data, sample, profile, *options)
        self._set_leaves(bumps, sample.counts, sample.size, like=data)
        self._set(_layout=sample.layout, kernel=kernel, product=bool(product))

    @property
    def bandwidth(self) -> Array:
        """The bandwidth as it could be passed back: ``h``, one ``h`` per axis, or ``H``."""
        return self._compute(
            lambda host: host._matrix() if host._bumps.root.ndim == 2 else host._bumps.root
        )

    @property
    def bandwidth_matrix(self) -> Array:
        """The ``(d, d)`` matrix ``H``, which is ``h^2 I`` for a single ``h``."""
        return self._compute(KDE._matrix)

    @property
    def factors(self) -> Array:
        """What multiplies each row's bandwidth, with shape ``(n,)``: ones unless adaptive."""
        return self._compute(lambda host: host._bumps.scales)

    @property
    def rtol(self) -> float:
        """The tolerance."""
        return self._bumps.rtol

    @property
    def effective_size(self) -> Array:
        """Kish's effective number of observations, ``(sum w)^2 / sum w^2``."""
        return self._compute(lambda host: host._size)

    def loo_logpdf(self) -> Array:
        """The log density at each row, estimated from the other rows, with shape ``(n,)``.

        The bandwidth stays fixed. A row with a count loses one of its copies.

        Examples
        --------
        >>> KDE([0.0, 1.0, 50.0], bandwidth=1.0).loo_logpdf().round(3)
        array([   -2.112,    -2.112, -1202.112])
        """
        return self._compute(lambda host: building.left_out(host._bumps, host._counts))

    @entry
    def grid(self, shape: Any, bounds: Any = None) -> tuple[tuple[Array, ...], Array]:
        """The density on evenly spaced nodes, within ``rtol`` however coarse they are.

        Parameters
        ----------
        shape : int or one int per axis
        bounds : ``(low, high)`` or one pair per axis, optional
            An end that is ``None`` lies at the estimate's own bound, or else three of the
            kernel's standard deviations past the data.

        Returns
        -------
        axes : tuple of ``d`` arrays
        values : array
            ``values[i, j]`` is the density at ``(axes[0][i], axes[1][j])``.

        Examples
        --------
        >>> (x,), values = KDE([0.0], bandwidth=1.0).grid(3)
        >>> x, values.round(4)
        (array([-3.,  0.,  3.]), array([0.0044, 0.3989, 0.0044]))
        """
        host, sizes = self._host, check_shape(shape, self.dim)
        box = read_bounds(bounds, self.dim, partial(summaries.extent, host._bumps))
        xp = namespace(box)
        axes = [xp.linspace(*ends, size) for ends, size in zip(box, sizes, strict=True)]
        nodes = xp.stack(xp.meshgrid(*axes, indexing="ij", copy=True), axis=-1)
        values = host._pdf(nodes.reshape(-1, self.dim)).reshape(sizes)
        as_jax = is_jax(self)
        # The nodes are not rounded to the dtype, in which they might not be distinct.
        return tuple(to_jax(axes) if as_jax else axes), to_caller(values, self._dtype, as_jax)

    def explain(self, x: ArrayLike) -> str:
        """Evaluate `logpdf` at ``x``, and say which method answered how many of the points.

        Examples
        --------
        >>> print(KDE([0.0, 1.0]).explain([0.5, 2.0]))
        2 by the exact sum
        """
        host, (points, _) = self._host, self._layout.read(x, "x")
        report: list[tuple[int, str]] = []
        host._bumps.log_density(host._bumps.local(points, True), report=report)
        return "\n".join(f"{count:,} by {method}" for count, method in report if count)

    def cdf(self, x: ArrayLike) -> Array:
        """``P(X <= x)`` in one dimension. In more, use `integrate`."""
        return self._on_the_line(lambda bumps, x: _exp(tails.at(bumps, x, upper=False)), x)

    def sf(self, x: ArrayLike) -> Array:
        """``P(X > x)``, which keeps its digits where ``1 - cdf(x)`` has none."""
        return self._on_the_line(lambda bumps, x: _exp(tails.at(bumps, x, upper=True)), x)

    def logcdf(self, x: ArrayLike) -> Array:
        """The log of `cdf`."""
        return self._on_the_line(partial(tails.at, upper=False), x)

    def logsf(self, x: ArrayLike) -> Array:
        """The log of `sf`."""
        return self._on_the_line(partial(tails.at, upper=True), x)

    def ppf(self, q: ArrayLike) -> Array:
        """The inverse of `cdf`."""
        return self._on_the_line(tails.quantile, q)

    @entry
    def integrate(self, lower: ArrayLike | None = None, upper: ArrayLike | None = None) -> Array:
        """The mass in a box. An end is one number or has the shapes of `pdf`; ``None`` is infinite.

        On a periodic axis the arc runs up from ``lower``, so ``integrate(22, 2)`` spans midnight.

        Examples
        --------
        >>> print(f"{KDE([[0.0, 0.0]], bandwidth=1.0).integrate([0, 0], None):.4f}")
        0.2500
        """
        *corners, shape = self._layout.read_box(lower, upper)
        bumps = self._host._bumps
        values = _exp(masses.log_mass(bumps, *map(bumps.local, corners))).reshape(shape)
        return to_caller(values, self._dtype, is_jax(self, lower, upper))

    @entry
    def marginal(self, axes: Any) -> Self:
        """The density of these axes, in this order: numbers or column names, or just one.

        The other axes are integrated out, and no bandwidth is chosen again.
        """
        kept = self._layout.axes(axes)
        return self._derive(kept, {"_bumps": sections.marginal(self._host._bumps, kept)})

    @entry
    def conditional(self, values: Mapping[Any, ArrayLike]) -> Self:
        """The density of the other axes, given ``{axis: value}``.

        Examples
        --------
        >>> kde = KDE([[0.0, 0.0], [10.0, 5.0]], bandwidth=1.0)
        >>> print(f"{kde.conditional({0: 10.0}).mean():.4f}")
        5.0000
        """
        given, seen, kept = self._layout.split(values)
        bumps = sections.conditional(self._host._bumps, given, seen, kept)
        size = 1 / (bumps.shares**2).sum()
        return self._derive(kept, {"_bumps": bumps, "_counts": None, "_size": size})

    @entry
    def hdr_level(self, mass: ArrayLike) -> Array:
        """The density whose contour holds this share of the mass, for each share.

        The result is the same each time. The mass within it is right to about 1e-3.

        Examples
        --------
        >>> print(f"{KDE([0.0], bandwidth=1.0).hdr_level(0.95):.3f}")  # The density at 1.96.
        0.058
        """
        shares = check_masses(mass)
        values = summaries.levels(self._host._bumps, shares.ravel()).reshape(shares.shape)
        return to_caller(values, self._dtype, is_jax(self, mass))

    def __repr__(self) -> str:
        bumps = self._bumps
        if not hasattr(bumps.points, "shape"):  # JAX prints trees whose leaves are placeholders.
            return f"KDE(kernel={self.kernel!r})"
        root = bumps.root
        known = root.ndim < 2 and not is_traced(root)
        text = np.array2string(np.asarray(root), precision=4) if known else f"<array {root.shape}>"
        flags = {
            "product": self.product,
            "bounded": bumps.box.mirrored.any(),
            "periodic": bumps.box.folds > bumps.box.mirrored.sum(),
            "adaptive": bumps.factors is not None,
            "section": bumps.sectioned,
        }
        options = "".join(f", {name}=True" for name, flag in flags.items() if flag)
        return (
            f"KDE(n={bumps.points.shape[-2]}, dim={self.dim}, bandwidth={text}, "
            f"kernel={self.kernel!r}{options}, dtype={self._dtype.name!r})"
        )

    @property
    def _dtype(self) -> np.dtype[Any]:
        return self._bumps.dtype

    @property
    def _batched(self) -> bool:
        return bool(self._bumps.points.ndim > 2)

    @property
    def _support(self) -> tuple[Array, Array]:
        domain = self._bumps.box
        low, high = (
            self._layout.write(end + self._bumps.origin) if domain.has(side).all() else None
            for end, side in ((domain.low, LOW), (domain.high, HIGH))
        )
        return low, high

    def _on_the_line(self, function: Callable[[Bumps, Array], Array], x: ArrayLike) -> Array:
        if self.dim != 1:
            raise ValueError(
                f"this needs one dimension, not {self.dim}; use integrate() or marginal(axis)"
            )
        return self._evaluate(lambda host, x: function(host._bumps, x[:, 0]), x)

    def _derive(self, kept: Array, changes: dict[str, Any]) -> Self:
        layout = self._layout.only(kept)
        if len(kept) == 1:
            layout = Layout(1, flat=True, name=layout.columns and layout.columns[0])
        changes = to_jax(changes) if is_jax(self) else changes
        return self._with(changes | {"_layout": layout})

    def _logpdf(self, points: Array) -> Array:
        return self._bumps.log_density(self._bumps.local(points, wrapped=True))

    def _pdf(self, points: Array) -> Array:
        # Values too small for the result's dtype need no work, which spares a map's empty parts.
        traced = is_traced(points) or self._bumps.traced
        dtype = jax.dtypes.canonicalize_dtype(self._dtype) if traced else self._dtype
        least = float(np.log(np.finfo(dtype).smallest_subnormal)) - 1
        return _exp(self._bumps.log_density(self._bumps.local(points, wrapped=True), least))

    def _sample(self, n: int, random: Random) -> Array:
        return self._bumps.draw(n, random) + self._bumps.origin

    def _mean(self) -> Array:
        return summaries.mean(self._bumps)

    def _cov(self) -> Array:
        return summaries.cov(self._bumps)

    def _matrix(self) -> Array:
        return roots.matrix(self._bumps.root, self.dim)


def _exp(logs: Array) -> Array:
    return namespace(logs).exp(logs)
