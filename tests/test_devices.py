"""Several devices and processes, the plans of accelerators, and data in files."""

import os
import re
import socket
import subprocess
import sys
import tracemalloc
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import spatial, stats

import jaxdens as jd
from jaxdens import engine
from jaxdens.engine import plans

SPREAD = [sys.executable, "-W", "error", "tests/spread.py"]
ROOT = Path(__file__).parents[1]


def run_together(*commands):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "cwd": ROOT}
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    processes = [subprocess.Popen(command, env=variables, **options) for command in commands]
    try:
        outputs = [process.communicate(timeout=600)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert not any(process.returncode for process in processes), "\n".join(outputs)


TRACED = [
    f"traced {name}" for name in ("kde", "neighbours", "histogram", "posterior", "fit", "engine")
]


@pytest.mark.parametrize(
    "check", [*TRACED, "queries", "explicit", "known densities", "known models"]
)
@pytest.mark.slow
def test_four_devices_equal_one(check):
    run_together(SPREAD + check.split())


@pytest.mark.slow
def test_two_processes_equal_one():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    run_together(*([*SPREAD, "hosts", port, number] for number in "01"))


def test_choosing_devices():
    with jd.devices(jax.devices()[:1]):
        assert_allclose(jd.KDE([0.0], 1.0).pdf(0), stats.norm.pdf(0))
    for bad, error in [("gpu", TypeError), ([], ValueError), (jax.devices()[:1] * 2, ValueError)]:
        with pytest.raises(error, match="devices must be"), jd.devices(bad):
            pass


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ACCELERATOR", "TPU"])
@pytest.mark.filterwarnings("ignore:this device has no float64")
def test_an_accelerators_plans_on_this_device(name, rng, monkeypatch):
    """Its own sizes would be slow here, so only they are cut down."""
    platform = getattr(plans, name)._replace(totals=2**19, jobs=64, chunk=2**14, windows=2**18)
    monkeypatch.setattr(plans, "get_platform", lambda _: platform._replace(pair_ns=1.0))
    data, x = 1.7e9 + rng.normal(size=(2, 40_000, 2))
    tolerance = 1e-6 if platform.wide else 1e-4
    for kernel in ("gaussian", "cosine"):
        found = jd.KDE(data, 0.2, kernel=kernel).logpdf(x)
        assert found.dtype == (np.float64 if platform.wide else np.float32)
        assert_allclose(found[:50], oracles.logpdf(x[:50], data, 0.2, kernel), atol=tolerance)
    radii = spatial.cKDTree(data).query(x, [5])[0][:, 0]
    assert_allclose(jd.KNNDensity(data, 5).kth_distance(x), radii, atol=tolerance / 100)
    many = np.tile(data, (60, 1))
    assert_array_equal(jd.Histogram(many, 9).counts, 60 * np.histogramdd(data, 9)[0])
    fit = jd.fit_mle(jd.Normal, data[:, 0])
    assert_allclose(
        [fit.params["loc"], fit.params["scale"]],
        [data[:, 0].mean(), data[:, 0].std()],
        0,
        tolerance,
    )
    options = {"prior": {"loc": jd.Normal(0, 3)}, "fixed": {"scale": 1.0}}
    rows = data[:500, 0] - 1.7e9
    posterior = jd.grid_posterior(jd.Normal, rows, grid={"loc": np.linspace(-1, 1, 401)}, **options)
    assert_allclose(posterior.mean()["loc"], rows.sum() / (500 + 1 / 9), atol=tolerance)


def test_a_device_without_float64_says_so(monkeypatch):
    monkeypatch.setattr(plans, "get_platform", lambda _: plans.CPU._replace(wide=False))
    data = 1.7e9 + 30 * oracles.normal_scores(200)
    with pytest.warns(UserWarning, match="no float64"):
        assert_allclose(jd.KDE(data, "scott").logpdf(1.7e9), -4.376775, atol=1e-5)
    assert jd.KDE(np.float32([0, 1])).pdf(0).dtype == np.float32


def _line(x, **options):
    return jd.KDE(x[:, 0], **options)


def _summary(posterior):
    return posterior.mean()["loc"] + posterior.predictive().logpdf(0.0)


PRIOR = {"prior": {"loc": jd.Normal(0, 3)}, "fixed": {"scale": 1.0}}
TRACEABLE = {
    "kernel_logsumexp": lambda x: engine.kernel_logsumexp(x, x, None, jnp.eye(8) + 0.1),
    "gridded_sum": lambda x: engine.gridded_sum(
        x[:, :2], x[:, :2], bounds=[[-5, 5]] * 2, shape=(64, 300)
    ),
    "kth_distance": lambda x: engine.kth_distance(x, x, 3),
    "grid_log_likelihood": lambda x: engine.grid_log_likelihood(
        lambda a, b: -((a - b) ** 2).sum(), x, x
    ),
    "minimize": lambda x: engine.minimize(lambda a: (jnp.cosh(a - x)).mean(), jnp.zeros(8)).x,
    "folds": lambda x: jd.KDE(x[:, :2], bounds=(-9, None), adaptive=True).loo_logpdf(),
    "selectors": lambda x: sum(
        jd.KDE(x[:, :d], rule).bandwidth.sum()
        for rule, d in [("sheather-jones", 1), ("plugin", 4), ("cv-ml", 8), ("cv-ls", 1)]
    ),
    "tails": lambda x: _line(x).cdf(0.0) + _line(x).ppf(0.3) + _line(x, period=1).var(),
    "sections": lambda x: jd.KDE(x[:, :4]).conditional({0: 0.0}).marginal([0, 1]).integrate(0, 1),
    "contours": lambda x: jd.KDE(x[:, :2]).hdr_level(0.9) + jd.KDE(x).sample(3, jax.random.key(0)),
    "neighbours": lambda x: (
        jd.KNNDensity(x, 3, metric="mahalanobis").logpdf(x) + jd.KNNDensity(x[:, 0]).entropy()
    ),
    "histogram": lambda x: jd.Histogram(x[:, :2], 4, weights=abs(x[:, 2])).cov(),
    "series": lambda x: jd.SeriesDensity(x[:, :2], terms=4).pdf(x[:, :2]),
    "normal": lambda x: jd.Moments(x).normal().conditional({0: 1.0}).integrate(0, 1),
    "families": lambda x: sum(
        law.logpdf(x[0, 0]) + law.cdf(x[0, 0]) + law.ppf(x[0, 1])
        for law, _ in oracles.FAMILIES.values()
    ),
    "fits": lambda x: (
        jd.fit_mle(jd.StudentT, x[:, 0]).stderr["df"]
        + jd.fit_map(jd.Normal, x[:, 0], **PRIOR).loglik
        + jd.fit_moments(jd.MultivariateNormal, x).aic
    ),
    "grid": lambda x: _summary(jd.grid_posterior(jd.Normal, x[:, 0], **PRIOR)),
    "conjugate": lambda x: _summary(jd.conjugate_posterior(jd.Normal, x[:, 0], **PRIOR)),
    "laplace": lambda x: _summary(jd.laplace_posterior(jd.Normal, x[:, 0], **PRIOR)),
    "mcmc": lambda x: _summary(jd.mcmc_posterior(jd.Normal, x[:, 0], seed=0, **PRIOR)),
    "classifier": lambda x: jd.fit_classifier(x, np.arange(len(x)) % 3).predict_log_proba(x),
    "bounds": lambda x: jd.chernoff_bound(jd.fit_classifier(x, np.arange(len(x)) % 2)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TRACEABLE)
def test_everything_lowers_for_gpus_and_tpus(name):
    traced = jax.jit(jax.value_and_grad(lambda x: TRACEABLE[name](x).sum())).trace(
        jnp.zeros((400, 8))
    )
    text = traced.lower(lowering_platforms=("cuda", "tpu")).as_text()
    assert "callback" not in text
    assert "f64" not in text
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    assert [line for line in products if "HIGHEST" not in line] == []


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    monkeypatch.setattr(plans, "STREAMED_BYTES", 2**20)

    def save(array):
        np.save(tmp_path / f"{array.ndim}.npy", array)
        return np.load(tmp_path / f"{array.ndim}.npy", mmap_mode="r")

    return save


@pytest.mark.slow
def test_a_file_streams_through_in_little_memory(mapped, rng):
    data = 1e6 + abs(rng.standard_t(5, 2**22))
    file, x = mapped(data), 1e6 + np.r_[np.linspace(0, 5, 300), 400]

    def use(rows):
        kde = jd.KDE(rows, "scott", bounds=(1e6, None))
        histogram = jd.Histogram(rows, 50)
        return (
            kde.logpdf(x),
            histogram.counts,
            jd.KDE(rows).bandwidth,
            len(jd.Histogram(rows).counts),
        )

    expected, _ = use(data), use(file)
    tracemalloc.start()
    found, peak = use(file), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes / 2
    assert_allclose(found[0], expected[0], atol=2e-6, rtol=1e-10)
    assert_array_equal(found[1], expected[1])
    assert_allclose(found[2:], expected[2:], rtol=0.03)


def test_queries_and_wide_data_in_files(mapped, rng):
    rows = rng.normal(size=(40_000, 5)).cumsum(axis=1)
    file, kde = mapped(rows), jd.KDE(rows[:50])
    assert_array_equal(kde.logpdf(file).round(10), kde.logpdf(rows).round(10))
    assert_allclose(jd.KDE(file, "scott").logpdf(rows[:9]), jd.KDE(rows, "scott").logpdf(rows[:9]))
    rows[30_000, 2] = np.nan
    with pytest.raises(ValueError, match="row 30000, column 2"):
        jd.KDE(mapped(rows))


def test_what_a_sample_of_a_file_would_miss(mapped, rng):
    rows = np.c_[rng.normal(size=2**18), np.arange(2**18) == 77]
    assert_allclose(jd.KDE(mapped(rows), "scott").bandwidth, jd.KDE(rows, "scott").bandwidth)
    weights, line = np.arange(2**18) % 9000 == 0, mapped(1e7 + rows[:, 0])
    assert_allclose(jd.KDE(line, weights=weights).bandwidth, jd.KDE(line[weights]).bandwidth)
    with pytest.raises(ValueError, match="too far from zero"):
        jax.jit(jd.KDE(line).pdf)(1e7)
    copy = line.copy()
    kde = jd.KDE(copy)
    copy += 9
    assert_allclose(kde.pdf(1e7), 0.4, rtol=0.05)


@pytest.mark.slow
def test_the_device_command():
    run_together([sys.executable, "-m", "benchmarks.device", "d=3|grid|tiles|histogram"])
