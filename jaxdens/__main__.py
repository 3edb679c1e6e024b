"""Run a large KDE on this machine, and compare it with SciPy's."""

import argparse
import sys
import time
from collections.abc import Callable

import jax
import numpy as np

import jaxdens as jd
from jaxdens.engine.arrays import Array

_TOLERANCE = 1e-6


def _timed(function: Callable[[Array], Array], points: Array) -> tuple[Array, float]:
    start = time.perf_counter()
    return function(points), time.perf_counter() - start


def _generated(rows: int = 100_000) -> Array:
    """Two noisy rings."""
    random = np.random.default_rng(0)
    angle = random.uniform(0, 2 * np.pi, rows)
    radius = random.choice([1.0, 2.0], rows) + random.normal(0, 0.1, rows)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])


def compare(data: Array) -> bool:
    """Print the speed and the error beside SciPy's, and return whether the two agree."""
    from scipy.stats import gaussian_kde

    kde = jd.KDE(data, "scott", rtol=0, dtype="float64")
    data = np.asarray(data, np.float64).reshape(-1, kde.dim)
    # Both numbers of queries shrink as the data grow, so that each side takes seconds.
    cost = len(data) * (1 + kde.dim / 8)
    rows = np.random.default_rng(0).permutation(len(data))
    queries = data[rows[: max(8, int(6.25e9 / cost))]]
    subset = queries[: max(2, int(1.25e8 / cost))]

    _, first = _timed(kde.pdf, queries)
    _, warm = _timed(kde.pdf, queries)
    # SciPy does not centre, and would lose digits on data far from zero.
    centre = data.mean(axis=0)
    peer = gaussian_kde((data - centre).T)
    _, seconds = _timed(peer.pdf, (subset - centre).T)
    error = abs(np.expm1(kde.logpdf(subset) - peer.logpdf((subset - centre).T))).max()

    ours, theirs = len(queries) / warm, len(subset) / seconds
    print(f"Gaussian KDE of {len(data):,} points, d = {kde.dim}, exact, in float64")
    print(f"  jaxdens  {ours * len(data) / 1e6:9,.0f} M pairs/s", end="  ")
    print(f"{len(queries):,} queries in {warm:.2f} s (first call {first:.2f} s)")
    print(f"  SciPy    {theirs * len(data) / 1e6:9,.0f} M pairs/s", end="  ")
    print(f"timed on a subset: {len(subset):,} queries in {seconds:.2f} s")
    print(f"{ours / theirs:.1f} times SciPy's speed; largest relative error there {error:.1e}")
    return bool(error < _TOLERANCE)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m jaxdens", description=__doc__)
    parser.add_argument("data", nargs="?", help="a .npy file of shape (n,) or (n, d)")
    path = parser.parse_args(arguments).data
    device = jax.devices()[0]
    print(f"jaxdens {jd.__version__}, jax {jax.__version__}, on {device.device_kind} ({device})")
    try:
        agrees = compare(_generated() if path is None else np.lib.format.open_memmap(path, "r"))
    except (OSError, ValueError, TypeError) as error:
        sys.exit(f"cannot use {path or 'the generated data'} (needs a numeric .npy file): {error}")
    if not agrees:
        sys.exit(f"the results differ by more than {_TOLERANCE:g}")


if __name__ == "__main__":
    main()
