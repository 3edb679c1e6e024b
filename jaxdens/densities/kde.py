"""Kernel density estimation."""

from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jaxdens.boundary.arrays import check_dtype, is_jax, subtract, to_caller, to_jax
from jaxdens.boundary.checks import check_choice, check_shape, check_tolerance, read_bounds
from jaxdens.boundary.random import Random
from jaxdens.boundary.samples import choose_origin, read_sample
from jaxdens.boundary.sums import KernelSum
from jaxdens.densities import kernels, moments
from jaxdens.densities.bandwidth import Root, apply_rule, read_bandwidth
from jaxdens.densities.base import ProperDensity
from jaxdens.engine import roots
from jaxdens.engine.arrays import Array, is_traced, namespace, standard_promotion
from jaxdens.engine.profiles import PROFILES, Profile, get_profile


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
        SciPy's. A rule gives every kernel the same covariance.
    kernel : str
        ``"gaussian"``, ``"box"``, ``"triangular"``, ``"epanechnikov"``, ``"exponential"``,
        ``"cosine"`` or ``"tophat"``.
    product : bool
        Multiply one-dimensional kernels instead of using the radial one.
    weights : (n,) array, optional
        Relative weights. Scaling them changes nothing.
    counts : (n,) array, optional
        How often each row occurred. The estimate is that of the repeated rows.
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
    """

    _leaves = ("_points", "_origin", "_shares", "_counts", "_size", "_root")
    _static = ("_layout", "_precision", "kernel", "product", "rtol")

    _points: Array  # The data less the origin.
    _origin: Array
    _shares: Array
    _counts: Array
    _size: Array
    _root: Array
    _precision: np.dtype[Any] | None
    kernel: str
    product: bool
    rtol: float

    @standard_promotion()
    def __init__(
        self,
        data: ArrayLike,
        bandwidth: str | ArrayLike | Root = "auto",
        *,
        kernel: str = "gaussian",
        product: bool = False,
        weights: ArrayLike | None = None,
        counts: ArrayLike | None = None,
        rtol: float = 1e-6,
        dtype: DTypeLike | None = None,
    ) -> None:
        sample = read_sample(data, weights, counts)
        from_jax = isinstance(data, jax.Array)
        self._set(
            _layout=sample.layout,
            _precision=None if dtype is None else check_dtype(dtype),
            kernel=check_choice(kernel, "kernel", PROFILES),
            product=bool(product),
            rtol=check_tolerance(rtol, "rtol"),
        )
        if isinstance(bandwidth, str):
            root = apply_rule(bandwidth, sample) / kernels.variance(self._profile, self.dim) ** 0.5
        else:
            root = read_bandwidth(bandwidth, sample.layout)
        root = roots.symmetric_root(root) if self._profile.product else root
        if is_traced(sample.points, sample.shares):
            # Everything depends on the root, so a NaN here reaches all values and derivatives.
            root *= jnp.where(jnp.isfinite(sample.points).all() & (sample.size > 0), 1, jnp.nan)
        precision = sample.points.dtype if self._precision is None else self._precision
        precision = jax.dtypes.canonicalize_dtype(precision) if from_jax else precision
        origin = choose_origin(sample, roots.axis_units(root), precision)
        # The subtraction also copies, so a later write by the caller changes nothing here.
        leaves = (
            subtract(sample.points, origin),
            origin,
            sample.shares,
            sample.counts,
            sample.size,
            root,
        )
        self._set(**dict(zip(self._leaves, to_jax(leaves) if from_jax else leaves, strict=True)))

    @property
    def bandwidth(self) -> Array:
        """The bandwidth as it could be passed back: ``h``, one ``h`` per axis, or ``H``."""
        return self._compute(lambda host: host._matrix() if host._root.ndim == 2 else host._root)

    @property
    def bandwidth_matrix(self) -> Array:
        """The ``(d, d)`` matrix ``H``, which is ``h^2 I`` for a single ``h``."""
        return self._compute(KDE._matrix)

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
        return self._compute(KDE._loo_logpdf)

    @standard_promotion()
    def grid(self, shape: Any, bounds: Any = None) -> tuple[tuple[Array, ...], Array]:
        """The density on evenly spaced nodes, within ``rtol`` however coarse they are.

        Parameters
        ----------
        shape : int or one int per axis
        bounds : ``(low, high)`` or one pair per axis, optional
            An end that is ``None`` lies three of the kernel's standard deviations past the data.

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
        box = read_bounds(bounds, self.dim, host._extent)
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
        host._sum(points - host._origin, report=report)
        return "\n".join(f"{count:,} by {method}" for count, method in report if count)

    def __repr__(self) -> str:
        if not hasattr(self._points, "shape"):  # JAX prints trees whose leaves are placeholders.
            return f"KDE(kernel={self.kernel!r})"
        root = self._root
        known = root.ndim < 2 and not is_traced(root)
        text = np.array2string(np.asarray(root), precision=4) if known else f"<array {root.shape}>"
        return (
            f"KDE(n={self._points.shape[-2]}, dim={self.dim}, bandwidth={text}, "
            f"kernel={self.kernel!r}{', product=True' * self.product}, dtype={self._dtype.name!r})"
        )

    @property
    def _dtype(self) -> np.dtype[Any]:
        return self._points.dtype if self._precision is None else self._precision

    @property
    def _batched(self) -> bool:
        return bool(self._points.ndim > 2)

    @property
    def _profile(self) -> Profile:
        return get_profile(self.kernel, self.product)

    @cached_property
    def _sum(self) -> KernelSum:
        return KernelSum(
            self._points, self._shares, self._root, self._profile, self._dtype, self.rtol
        )

    @property
    def _log_peak(self) -> Array:
        """The log density of one kernel at its own centre."""
        return -self._sum.log_volume() - kernels.log_mass(self._profile, self.dim)

    def _logpdf(self, points: Array) -> Array:
        return self._sum(subtract(points, self._origin)) + self._log_peak

    def _pdf(self, points: Array) -> Array:
        peak = self._log_peak
        # Sums too small for the result's dtype need no work, which spares the empty parts of a map.
        least = np.log(np.finfo(self._dtype).smallest_subnormal) - 1 - peak
        values = self._sum(subtract(points, self._origin), least=least) + peak
        return namespace(values).exp(values)

    def _loo_logpdf(self) -> Array:
        shares, counts = self._shares, self._counts
        values = self._sum(self._points, skip=np.arange(len(shares), dtype=np.int32))
        xp = namespace(values, counts)
        remaining = moments.sum_of_others(shares)
        if counts is not None:
            copies = shares * (1 - 1 / xp.maximum(counts, 1))
            remaining, repeated = remaining + copies, copies > 0
            # Feeding `logaddexp` finite values alone keeps its derivative finite.
            both = xp.where(repeated, values, 0), xp.log(xp.where(repeated, copies, 1))
            values = xp.where(repeated, xp.logaddexp(*both), values)
        if not is_traced(remaining) and not remaining.all():
            raise ValueError("loo_logpdf needs two or more observations of positive weight")
        return values - namespace(remaining).log(remaining) + self._log_peak

    def _extent(self) -> Array:
        """``(d, 2)``: the range of the data, and three of the kernel's standard deviations."""
        xp = namespace(self._points, self._shares, self._root)
        columns = xp.where(self._shares > 0, self._points.T, xp.nan)
        units = roots.axis_units(self._root)
        scaled = roots.stretch(np.eye(self.dim), self._root) / units
        margin = 3 * units * (kernels.variance(self._profile, self.dim) * (scaled**2).sum(0)) ** 0.5
        ends = xp.nanmin(columns, axis=1) - margin, xp.nanmax(columns, axis=1) + margin
        return (xp.stack(ends) + self._origin).T

    def _sample(self, n: int, random: Random) -> Array:
        rows = moments.choose(self._shares, random.random((n,)))
        noise = roots.stretch(kernels.draw(self._profile, n, self.dim, random), self._root)
        return namespace(rows, self._points).asarray(self._points)[rows] + noise + self._origin

    def _mean(self) -> Array:
        return moments.deviations(self._points.T, self._shares)[0] + self._origin

    def _cov(self) -> Array:
        units, matrix = moments.spread(self._points.T, self._shares)
        kernel = kernels.variance(self._profile, self.dim) * self._matrix()
        return matrix * units * units[:, None] + kernel

    def _matrix(self) -> Array:
        transposed = roots.stretch(np.eye(self.dim), self._root)
        return roots.stretch(transposed.T, self._root)
