"""Square roots of bandwidth matrices.

A *root* is a number ``h``, a vector with one ``h`` per axis, or a matrix ``R`` with ``H = R R^T``.
Roots are in the data's units, so they stay in range where ``H`` would overflow.
"""

import numpy as np

from jaxdens.engine.arrays import Array, constant, matmul, namespace, power_of_two, sqrt_positive


def axis_units(root: Array) -> Array:
    """For each axis, a power of two near the kernel's width."""
    return power_of_two(abs(root).max(axis=1) if root.ndim == 2 else root)


def axis_widths(root: Array, dim: int) -> Array:
    """The roots of the diagonal of ``H``."""
    if root.ndim < 2:
        return root * np.ones(dim, root.dtype)
    units = axis_units(root)
    return units * ((root / units[:, None]) ** 2).sum(axis=1) ** 0.5


def triangular_root(rows: Array) -> Array:
    """The Cholesky factor of ``rows rows^T``, without the loss of digits in forming that."""
    xp, units = namespace(rows), axis_units(rows)[:, None]
    rows = rows / units
    lower = xp.linalg.qr(constant(rows).T)[1].T
    lower = lower * xp.sign(xp.diagonal(lower))
    if xp is not np:  # The derivative of `qr` multiplies at a GPU's reduced precision.
        white = matmul(xp.linalg.inv(lower), rows)
        lower = matmul(lower, xp.linalg.cholesky(matmul(white, white.T)))
    return lower * units


def conditional_widths(root: Array) -> Array:
    """A matrix root's width along each axis when the other axes are held."""
    return 1 / axis_widths(whitening(root, len(root)), len(root))


def widen(root: Array, least: Array) -> Array:
    """A triangular root, with enough added to ``H`` for these `conditional_widths`."""
    xp = namespace(root, least)
    short = sqrt_positive(least**2 - conditional_widths(root) ** 2)
    return triangular_root(xp.concatenate([root, xp.diag(short)], axis=1))


def log_volume(root: Array, dim: int) -> Array:
    """``log |H| / 2``; NaN or infinite if the root is not valid."""
    xp = namespace(root)
    if root.ndim < 2:
        return xp.log(root).sum() * (dim // root.size)
    units = axis_units(root)
    return xp.linalg.slogdet(root / units[:, None])[1] + xp.log(units).sum()


def stretch(points: Array, root: Array) -> Array:
    """``R u`` for each row ``u`` of ``points``."""
    return matmul(points, root.T) if root.ndim == 2 else points * root


def matrix(root: Array, dim: int) -> Array:
    """``H``."""
    return stretch(stretch(np.eye(dim), root).T, root)


def whitening(root: Array, dim: int) -> Array:
    """The ``(d, d)`` matrix ``W`` for which ``x @ W`` undoes `stretch`."""
    if root.ndim < 2:
        return np.eye(dim, dtype=root.dtype) / root
    units = axis_units(root)[:, None]
    return namespace(root).linalg.inv(root / units).T / units


def symmetric_root(root: Array) -> Array:
    """``H^(1/2)``, from any root of ``H``.

    This turns the root by its own polar factor, found by Newton's iteration. Unlike an
    eigendecomposition it keeps ``R R^T`` accurate when the axes have very different units, and it
    has a derivative where eigenvalues repeat.
    """
    if root.ndim < 2:
        return root
    xp = namespace(root)
    turn = root / abs(root).max()
    for _ in range(10):  # With balancing, nine steps serve any condition number up to 1e16.
        inverse = xp.linalg.inv(turn).T
        balance = xp.sqrt(abs(inverse).max()) / xp.sqrt(abs(turn).max())
        turn = (balance * turn + inverse / balance) / 2
    return matmul(root, turn.T)


def root_of(bandwidth: Array) -> Array:
    """A root of a bandwidth given as ``h``, one ``h`` per axis, or ``H``."""
    return namespace(bandwidth).linalg.cholesky(bandwidth) if bandwidth.ndim == 2 else bandwidth
