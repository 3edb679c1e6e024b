"""Check and time each engine function and plan on this machine's device, in one short run.

``python -m benchmarks.device`` needs only a checkout, JAX, SciPy and tqdm. Each answer is compared
with float64 on the host before it is timed. A CPU gets sizes that only show that it all works.
"""

import argparse
import importlib.util
import os
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs room too.

import jax
import jax.numpy as jnp
import jax.scipy.stats
import numpy as np
from scipy import spatial, special, stats

import jaxdens as jd
from benchmarks import accelerator
from jaxdens import engine
from jaxdens.engine import plans
from jaxdens.engine.methods import Queries, methods
from jaxdens.engine.profiles import PROFILES
from jaxdens.engine.sources import prepare
from jaxdens.engine.tiling import Used

SECONDS = 420  # No job starts later than this.
CHECKED = 32  # Queries.
# The most pairs a second that an H100 allows: by its exponential unit, or its tensor cores.
H100 = {("float32", 1): 4.2e12, ("float32", 3): 4.2e12, ("float32", 16): 4.2e12}
H100 |= {("float32", 64): 1.3e12, ("float64", 3): 7e11}


class Job(NamedTuple):
    """``call()`` gives an array that starts with the ``truth``, to within the ``tolerance``."""

    call: Callable[[], Any]
    truth: Any
    tolerance: float
    pairs: int = 0
    limit: float = 0


def normal(n, dim, dtype="float32"):
    return accelerator.standard(n, dim, dtype)


def jitted(function, *arrays):
    return partial(jax.jit(function), *jax.device_put(arrays))


def exponents(x, data, width):
    return spatial.distance.cdist(x[:CHECKED], data, "sqeuclidean") / (-2 * width**2)


def log_density(x, data, width):
    volume = len(data) * (2 * np.pi * width**2) ** (data.shape[1] / 2)
    return special.logsumexp(exponents(x, data, width), axis=1) - np.log(volume)


def plain_xla(data, x, width):
    """The plan of every GPU but Hopper, and of TPUs."""
    profile, ones = PROFILES["gaussian"], jnp.ones(len(data), data.dtype)
    sources, frame = prepare(data, ones, jnp.asarray(width, data.dtype), profile, data.dtype)
    platform = plans.CPU if jax.default_backend() == "cpu" else plans.ACCELERATOR
    logs = methods(profile, platform, sources)[0](
        Queries(frame.place(x, data.dtype)), sources, Used()
    )
    return logs - np.log(len(data) * (2 * np.pi * width**2) ** (data.shape[1] / 2))


def exact_sum(contender, n, dim, dtype):
    data, x = normal(n, dim, dtype)
    width = accelerator.bandwidth(data)
    truth, tolerance = log_density(x, data, width), 1e-3 if dtype == "float32" else 1e-9
    if contender in ("jax.scipy", "SciPy"):  # These take the data's covariance.
        truth = jd.KDE(data.astype(float), "scott").logpdf(x[:CHECKED])
        tolerance = 1 if contender == "jax.scipy" else tolerance  # It multiplies in TF32.
    call = {
        "jaxdens": lambda: jitted(lambda data, x: jd.KDE(data, width).logpdf(x), data, x),
        "plain XLA": lambda: jitted(partial(plain_xla, width=width), data, x),
        "torch.compile": lambda: accelerator.with_torch(data, x, accelerator.torch_compiled),
        "jax.scipy": lambda: jitted(
            lambda a, b: jax.scipy.stats.gaussian_kde(a.T).logpdf(b.T), data, x
        ),
        "SciPy": lambda: partial(
            stats.gaussian_kde(data.T.astype(float)).logpdf, x.T.astype(float)
        ),
    }[contender]()
    return Job(call, truth, tolerance, n * n, H100[dtype, dim])


def gradient(n):
    data, x = normal(n, 3)
    pull = special.softmax(exponents(x, data, 0.3), axis=1) @ data - x[:CHECKED]
    slopes = jax.grad(lambda x, data: engine.kernel_logsumexp(x, data, None, 0.3).sum())
    return Job(jitted(slopes, x, data), pull / 0.3**2, 1e-3, n * n)


def gridded(n):
    data, x = normal(n, 2)
    add = partial(engine.gridded_sum, bandwidth=0.2, bounds=[[-7, 7]] * 2, shape=(512, 512))
    truth = special.logsumexp(exponents(x, data, 0.2), axis=1)
    return Job(jitted(lambda x, data: jnp.log(add(x, data)), x, data), truth, 1e-3)


def planned(n, dim, **options):
    data, x = normal(n, dim, "float64")
    truth = jd.KDE(data, **options, rtol=0).logpdf(x[:CHECKED])
    return Job(lambda: jd.KDE(data, **options).logpdf(x), truth, 1e-4)


def on_all_devices(n):
    data, x = normal(n, 3)

    def call():
        with jd.devices("all"):
            return jd.KDE(data, 0.3, rtol=0).logpdf(x)

    return Job(call, log_density(x, data, 0.3), 1e-3, n * n)


def neighbours(n, dim, traced):
    data, x = normal(n, dim)
    truth = np.sort(spatial.distance.cdist(x[:CHECKED], data), axis=1)[:, 29]
    if traced:
        return Job(jitted(partial(engine.kth_distance, k=30), x, data), truth, 1e-5, n * n)
    return Job(lambda: jd.KNNDensity(data, 30).kth_distance(x), truth, 1e-5)


def histogram(n):
    data, edges = normal(n, 2)[0], np.linspace(-4, 4, 129)
    count = jitted(lambda data: jd.Histogram(data, [edges, edges]).counts, data)
    return Job(count, np.histogramdd(data, [edges, edges])[0], 0)


def likelihood_grid(nodes, n):
    x, places = normal(n, 1)[0][:, 0], np.linspace(-1, 1, nodes, dtype=np.float32)
    add = partial(engine.grid_log_likelihood, lambda mu, x: -jnp.log1p((x - mu) ** 2))
    truth = -np.log1p((x.astype(float) - places[:CHECKED, None]) ** 2).mean(axis=1)
    return Job(jitted(lambda places, x: add(places, x) / n, places, x), truth, 1e-4, nodes * n)


def fit(*shape):
    x = np.random.default_rng(0).gamma(3, size=shape)
    truth = stats.gamma.fit(x.reshape(-1, shape[-1])[0], floc=0)[:1]
    return Job(
        lambda: np.ravel(jd.fit_mle(jd.Gamma, x, batch=x.ndim > 1).params["shape"]), truth, 1e-3
    )


def jobs(small):
    """By name, in order of importance."""
    wide = plans.default_platform().wide
    many, some, most = (2**12, 2**11, 2**16) if small else (2**19, 2**16, 10**6)
    sums = [key for key in H100 if wide or key[0] == "float32"]
    for contender in ("jaxdens", "plain XLA"):
        for dtype, dim in sums:
            yield (
                f"sum, {dtype}, d={dim}, {contender}",
                partial(exact_sum, contender, many, dim, dtype),
            )
    yield "sum's gradient in the queries", partial(gradient, many // 2)
    yield f"sum, NumPy, {jax.device_count()} devices", partial(on_all_devices, many)
    yield "gridded_sum, d=2", partial(gridded, most)
    for dim in (1, 2) if wide else ():
        yield f"KDE by grids, NumPy, d={dim}", partial(planned, most, dim)
    yield "KDE by tiles, NumPy, d=2", partial(planned, most, 2, bandwidth=0.005, kernel="cosine")
    for dim in (3, 32):
        yield f"kth_distance, d={dim}", partial(neighbours, some, dim, traced=True)
    yield "neighbours, NumPy, d=3", partial(neighbours, most, 3, traced=False)
    yield "histogram, d=2", partial(histogram, 10 * most)
    yield "grid_log_likelihood", partial(likelihood_grid, some, most // 8)
    yield "gamma fit, NumPy", partial(fit, most)
    yield "batch of gamma fits, NumPy", partial(fit, some // 32, 200)
    peers = {"jax.scipy": some // 8, "SciPy": some // 32}
    if importlib.util.find_spec("torch") and jax.default_backend() == "gpu":
        peers["torch.compile"] = many // 2
    for dim in (3, 16):
        for contender, n in peers.items():
            yield (
                f"sum, float32, d={dim}, {contender}",
                partial(exact_sum, contender, n, dim, "float32"),
            )


def measure(job):
    """The cells of a row, and whether the answer is right."""
    times = []
    while len(times) < 2 or (len(times) < 6 and sum(times[1:]) < 1):
        start = time.perf_counter()
        answer = np.asarray(job.call())  # This waits for the device.
        times.append(time.perf_counter() - start)
    answer, warm = answer[: len(job.truth)], min(times[1:])
    differs = answer != job.truth  # Both may be minus infinity.
    error = abs(answer[differs] - np.asarray(job.truth)[differs]).max(initial=0)
    rate = f"{job.pairs / warm:.2e}" if job.pairs else ""
    known = job.limit and "H100" in jax.devices()[0].device_kind
    share = f"{job.pairs / warm / job.limit:.0%}" if known else ""
    return (
        f"{error:.0e} | {times[0]:.2f} | {warm * 1e3:.1f} | {rate} | {share}",
        error <= job.tolerance,
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.device", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regex on the jobs' names")
    pattern, began, faults = parser.parse_args(arguments).pattern, time.monotonic(), []
    print(f"jax {jax.__version__}, {jax.device_count()} x {jax.devices()[0].device_kind}\n")
    print(
        "| job | error | first, s | warm, ms | pairs/s | of the limit |\n|---|--:|--:|--:|--:|--:|"
    )
    for name, make in jobs(small=jax.default_backend() == "cpu"):
        if not re.search(pattern, name):
            continue
        cells, right = "not run, for lack of time", False
        try:  # One failure must not cost the rest of the run.
            if time.monotonic() - began < SECONDS:
                with jax.enable_x64("float64" in name):
                    cells, right = measure(make())
        except Exception as error:
            cells = " ".join(repr(error).split())[:300]
        faults += [] if right else [name]
        print(f"| {name} | {cells} |{'' if right else ' FAILED'}", flush=True)
    if faults:
        sys.exit(f"failed: {'; '.join(faults)}")


if __name__ == "__main__":
    main()
