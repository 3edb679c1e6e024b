"""The Pallas kernels: interpreted or lowered anywhere, and run where there is a Hopper GPU."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import jaxdens as jd
from jaxdens.boundary import calls
from jaxdens.engine import blocks, kernel_logsumexp, plans
from jaxdens.engine.methods import Method, Queries
from jaxdens.engine.profiles import PROFILES
from jaxdens.engine.sources import prepare
from jaxdens.engine.tiling import Used, reduce_pairs

pytestmark = pytest.mark.skipif(jax.__version_info__ < (0, 11, 2), reason="needs jax 0.11.2")
on_hopper = pytest.mark.skipif("not calls.platform().fused", reason="needs a Hopper GPU")
ROWS, QUERIES = 9001, 8003  # Enough pairs to be fused, and no multiple of a block.


@pytest.fixture
def kernels(monkeypatch):
    """Lets small sums take the kernels, in the interpreter if the device cannot run them."""
    from jax.experimental.pallas import mosaic_gpu

    monkeypatch.setattr(plans, "_is_large", lambda platform, *sizes: platform.fused)
    if not calls.platform().fused:
        interpreted = partial(mosaic_gpu.kernel, interpret=mosaic_gpu.InterpretGPUParams())
        monkeypatch.setattr(mosaic_gpu, "kernel", interpreted)
        monkeypatch.setattr(blocks, "register_block", lambda *_: blocks.Block(64, 32, 2))


def dense(x, data, weights, h):
    """The mean of some log sums, with every pair stored."""
    exponents = -(((x[1::80, None] - data) / h) ** 2).sum(-1) / 2 + jnp.log(weights)
    return jax.nn.logsumexp(exponents, axis=1).mean()


def fused(*arguments):
    return kernel_logsumexp(*arguments)[1::80].mean()


def test_a_fused_reduction_and_its_derivatives(kernels, x64, rng):
    def reduced(q, s, scale):
        return reduce_pairs(
            lambda q, s, c: (c * q[0] - q[1]) ** 2 * s * s, q, s, scale, None, Used()
        )

    def plain(q, s, scale):
        return (scale * q[:, 0] - q[:, 1]) ** 2 * (s * s).sum()

    def derivatives(function, *arguments):
        gradient = jax.grad(lambda *a: jnp.sin(function(*a) / 99).sum(), (0, 1, 2))
        return jax.jvp(gradient, arguments, arguments)

    arguments = rng.normal(size=(70, 2)), rng.normal(size=75), np.float64(0.7)
    results = (derivatives(f, *arguments) for f in (reduced, plain))
    jax.tree.map(partial(assert_allclose, rtol=1e-11), *results)


@pytest.mark.parametrize(("dim", "shifted"), [(2, False), (2, True), (7, False)])
def test_methods_in_float32_with_padding_and_a_row_left_out(kernels, rng, dim, shifted):
    data, weights = rng.normal(size=(150, dim)), rng.uniform(0, 2, 150) * (np.arange(150) < 99)
    data[5] = 1e4
    sources, frame = prepare(data, weights, np.full(dim, 0.7), PROFILES["gaussian"], np.float32)
    queries = Queries(frame.place(data[10:80], np.float32), np.arange(10, 80, dtype=np.int32))
    method = Method(PROFILES["gaussian"], plans.HOPPER, whitened=False, shifted=shifted)
    values = method(queries, sources, Used(60, 99)) + frame.log_weight
    exponents = -(((data[10:70, None] - data) / 0.7) ** 2).sum(-1) / 2
    np.fill_diagonal(exponents[:, 10:], -np.inf)
    assert_allclose(values[:60], logsumexp(exponents, 1, weights), atol=1e-5)


@pytest.mark.parametrize(("dim", "kernel"), [(3, "gaussian"), (40, "gaussian"), (1, "triangular")])
def test_values_and_gradients_lower_to_kernels(monkeypatch, dim, kernel):
    def total(*arguments):
        return kernel_logsumexp.__wrapped__(*arguments, kernel=kernel).sum()

    monkeypatch.setattr(plans, "traced_accelerator", lambda: plans.HOPPER)
    points = jax.ShapeDtypeStruct((12_345, dim), np.float32)  # No other test traces this size.
    traced = jax.jit(jax.grad(total, 1) if dim == 3 else total).trace(points, points)
    assert "mosaic_gpu" in traced.lower(lowering_platforms=("cuda",)).as_text()


@on_hopper
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("kernel", "dim", "form", "product"),
    [("gaussian", dim, "scalar", False) for dim in (1, 3, 9, 32, 128)]
    + [("gaussian", dim, form, False) for dim in (2, 20) for form in ("axes", "matrix")]
    + [(name, 2, "axes", name == "cosine") for name in PROFILES if name != "gaussian"],
)
def test_large_sums_agree_with_the_oracle(rng, dtype, kernel, dim, form, product):
    data, x = (rng.normal(size=(rows, dim)).astype(dtype) for rows in (ROWS, QUERIES))
    data[7], x[::400] = 3e4, x[::400] * 30
    weights, bandwidth = rng.uniform(0, 1, ROWS).round(1), oracles.bandwidth_of(form, dim)
    options = {"kernel": kernel, "product": product, "weights": weights}
    kde = jd.KDE(data, bandwidth, rtol=0, **options)
    expected = oracles.logpdf(x[::50].astype(float), data.astype(float), bandwidth, **options)
    tolerance = 2e-5 if dtype == "float32" else 1e-12
    assert_allclose(kde.logpdf(x)[::50], expected, rtol=tolerance, atol=tolerance)


@on_hopper
@pytest.mark.parametrize(("dim", "far"), [(1, 1), (3, 1), (3, 300), (12, 1)])
def test_large_gradients_agree_with_dense_ones(rng, jax_dtype, dim, far):
    x, data = (rng.normal(size=(rows, dim)).astype(jax_dtype) for rows in (QUERIES, ROWS))
    x[0] *= far
    arguments = x, data, rng.uniform(0.1, 1, ROWS).astype(jax_dtype), np.full(dim, 0.8, jax_dtype)

    def gradients(function, *arguments):
        return jax.jit(jax.grad(function, (0, 1, 2, 3)))(*arguments)

    found = gradients(fused, *arguments)
    with jax.enable_x64(True):
        expected = gradients(dense, *(a.astype(float) for a in arguments))
    for ours, theirs in zip(*jax.device_get((found, expected)), strict=True):
        assert_allclose(ours, theirs, atol=300 * np.finfo(jax_dtype).eps * abs(theirs).max())


@on_hopper
@pytest.mark.parametrize("dim", [2, 8])
def test_large_sums_under_vmap_and_twice_differentiated(rng, dim):
    arguments = rng.normal(size=(QUERIES, dim)), rng.normal(size=(ROWS, dim)), np.ones(ROWS)

    @partial(jax.jit, static_argnums=0)
    def curve(function, *arguments):
        def score(h):
            return function(*arguments, h)

        return jax.vmap(lambda h: (score(h), jax.hessian(score)(h)))(jnp.array([0.6, 1.5]))

    assert_allclose(curve(fused, *arguments), curve(dense, *arguments), rtol=1e-4)
