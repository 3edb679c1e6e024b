"""Checks that need several devices, and so a process of their own. See `test_devices.py`."""

import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

import jaxdens as jd
from jaxdens.engine import grid_log_likelihood, gridded_sum, kth_distance, plans, sharding

ROWS = 4096
RANDOM = np.random.default_rng(0)
DATA, POINTS, WEIGHTS = (
    RANDOM.normal(size=(ROWS, 2)),
    RANDOM.normal(size=(64, 2)),
    RANDOM.uniform(size=ROWS),
)
AXES = {"loc": np.linspace(-0.1, 0.1, 40), "scale": np.linspace(0.9, 1.1, 40)}
FLAT = {"loc": jd.Normal(0, 10), "scale": jd.Exponential(0.1)}


def _bell(params, x):
    return -(((x - params["mu"]) / params["width"]) ** 2) / 2 - jnp.log(params["width"])


# Functions of the data, which a compiled program must not gather.
TRACED = {
    "kde": lambda data: jd.KDE(data, "scott", weights=WEIGHTS).logpdf(POINTS),
    "neighbours": lambda data: jd.KNNDensity(data, 5).logpdf(POINTS),
    "histogram": lambda data: jd.Histogram(data, 6, weights=2 + jnp.sin(data[:, 0])).pdf(POINTS),
    "posterior": lambda data: jd.grid_posterior(jd.Normal, data[:, 0], FLAT, grid=AXES).mean()[
        "loc"
    ],
    "fit": lambda data: jd.fit_mle(jd.Logistic, data[:, 0]).params["scale"],
    "engine": lambda data: (
        gridded_sum(POINTS, data, bounds=[[-5, 5]] * 2, shape=(64, 64))
        + kth_distance(POINTS, data, 3)
        + grid_log_likelihood(lambda mu, x: -((x - mu) ** 2).sum(), POINTS, data) / ROWS
    ),
}


def _mesh(kind):
    return jax.make_mesh((2, 2), ("a", "b"), (kind,) * 2)


def _divide(array, mesh):
    return jax.device_put(array, NamedSharding(mesh, PartitionSpec(mesh.axis_names)))


def _with_gradient(function):
    return jax.jit(jax.value_and_grad(lambda rows: function(rows).sum()))


def _check_program(function, rows, mesh):
    """It equals the program for one device, and no device gathers or holds all the rows."""
    function, divided = _with_gradient(function), _divide(rows, mesh)
    alone, together = (function.lower(a).compile() for a in (rows, divided))
    (value, slopes), (found, found_slopes) = alone(rows), together(divided)
    assert_allclose(found, value, rtol=1e-9)
    for shard in found_slopes.addressable_shards:
        assert_allclose(shard.data, slopes[shard.index], rtol=1e-7, atol=1e-12)
    text = together.as_text()
    gathered = re.findall(r"= \(?\w+\[([\d,]+)\].* all-gather", text)
    assert all(np.prod(list(map(int, shape.split(",")))) < len(rows) for shape in gathered), (
        gathered
    )
    assert "all-reduce" in text
    assert not re.search(rf"f64\[{len(rows)},2\]", text)


def traced(name):
    jax.config.update("jax_enable_x64", True)
    _check_program(TRACED[name], DATA, _mesh(AxisType.Auto))


def queries():
    jax.config.update("jax_enable_x64", True)
    kde, knn = jd.KDE(POINTS, 0.5, bounds=[(-9, None), None]), jd.KNNDensity(POINTS, 3)
    _check_program(lambda x: kde.logpdf(x) + knn.logpdf(x), DATA, _mesh(AxisType.Auto))


def explicit():
    jax.config.update("jax_enable_x64", True)
    mesh = _mesh(AxisType.Explicit)
    _check_program(lambda data: jd.KDE(POINTS, 0.5).pdf(data) * data[:, 0], DATA, mesh)
    kde, knn = jd.KDE(POINTS, 0.5), jd.KNNDensity(POINTS, 2)
    each = jax.jit(jax.vmap(jax.grad(lambda x: kde.logpdf(x) + knn.logpdf(x))))
    assert_allclose(each(_divide(DATA, mesh)), each(DATA), atol=1e-9)
    with jax.set_mesh(mesh):
        assert_allclose(
            jax.jit(jax.vmap(jd.KDE(POINTS, 0.5).pdf))(_divide(DATA, mesh)), kde.pdf(DATA)
        )
    assert_allclose(jd.Histogram(_divide(DATA, mesh), 3).counts, jd.Histogram(DATA, 3).counts)
    for name in ("kde", "fit"):
        expected = jax.jit(TRACED[name])(DATA)
        with jax.set_mesh(mesh):
            assert_allclose(jax.jit(TRACED[name])(_divide(DATA, mesh)), expected, rtol=1e-9)
            assert_allclose(TRACED[name](_divide(DATA, mesh)), expected, rtol=1e-7)


def known(which):
    """Calls on NumPy arrays, with the data on each device and then divided."""
    wide = np.random.default_rng(1).normal(size=(3001, 12))
    kept = jd.KDE(wide, 1.0, counts=np.arange(3001) % 3)
    calls = {
        "densities": lambda: [
            kept.loo_logpdf(),
            kept.logpdf(100 * wide[:9]),
            jd.KDE(np.tile(DATA[:, 0], 2)).pdf(DATA[:, 1]),
            jd.KNNDensity(wide, 4).kth_distance(np.tile(wide, (2, 1)) + 0.1),
            jd.Histogram(np.tile(DATA, (512, 1)), 7).counts,
        ],
        "models": lambda: [
            jd.fit_mle(_bell, DATA[:4001, 0], init={"mu": 0.0, "width": 1.0}).stderr["width"],
            jd.fit_mle(jd.Normal, wide[:9], batch=True).params["scale"],
            jd.grid_posterior(jd.Normal, DATA[:, 0], FLAT, grid=AXES).log_evidence,
        ],
    }[which]
    expected, seen, divide = calls(), set(), sharding._on_each
    sharding._on_each = lambda *parts: seen.add(parts[1].size) or divide(*parts)
    for room, chosen in [(2**31, "all"), (2**17, jax.devices()[jax.process_count() == 1 :])]:
        plans.CPU = plans.CPU._replace(resident=room)
        with jd.devices(chosen):
            for found, known in zip(calls(), expected, strict=True):
                assert_allclose(found, known, rtol=1e-8, atol=1e-9)
    assert seen == {4, 4 if jax.process_count() > 1 else 3}


def hosts(port, number):
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address,
        2,
        int(number),
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
    known("densities")
    known("models")
    traced("kde")
    divided = _divide(DATA, _mesh(AxisType.Auto))
    assert_allclose(jd.KDE(divided).pdf(POINTS), jd.KDE(DATA).pdf(POINTS))


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2 if sys.argv[1] == "hosts" else 4)
    globals()[sys.argv[1]](*sys.argv[2:])
