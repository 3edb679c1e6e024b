import re

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import jaxdens as jd
from jaxdens.engine import kernel_logsumexp, plans
from jaxdens.engine.methods import Queries, methods
from jaxdens.engine.profiles import PROFILES
from jaxdens.engine.sources import prepare
from jaxdens.engine.tiling import Used, reduce_pairs


def test_kernel_logsumexp_is_the_unnormalised_sum(rng, jax_dtype):
    x, data, weights = rng.normal(size=(700, 2)), rng.normal(size=(900, 2)), rng.uniform(0, 9, 900)
    x[::50] *= 100
    exponents = -(((x[:, None] - data) / [0.5, 2]) ** 2).sum(-1) / 2
    np.fill_diagonal(exponents, -np.inf)
    values = kernel_logsumexp(x, data, weights, np.array([0.5, 2]), skip=np.arange(700))
    tolerance = 20 * np.finfo(jax_dtype).eps
    assert_allclose(values, logsumexp(exponents, 1, weights), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("tile", [(1, 1, 1), (5, 3, 2), (16, 7, 4), (64, 64, 3)])
@pytest.mark.parametrize("used", [Used(), Used(np.int32(19), np.int32(41))])
def test_tiles_do_not_change_a_reduction(tile, used):
    queries, sources = jnp.arange(23.0), jnp.arange(50.0) * (np.arange(50) < 41)
    pairs, tile = np.outer(queries, sources)[:19], plans.Tile(*tile)
    total = reduce_pairs(lambda q, s, scale: q * s * scale, queries, sources, 1.0, tile, used)
    largest = reduce_pairs(
        lambda q, s, scale: q * s * scale, queries, sources, 1.0, tile, used, largest=True
    )
    assert_allclose([total[:19], largest[:19]], [pairs.sum(1), pairs.max(1)])


@pytest.mark.parametrize("platform", [plans.CPU, plans.ACCELERATOR], ids=["cpu", "accelerator"])
@pytest.mark.parametrize("dim", [2, 30])
def test_every_method_of_every_plan_agrees(x64, rng, platform, dim):
    data, matrix = rng.normal(size=(300, dim)), oracles.bandwidth_of("matrix", dim)
    profile, root = PROFILES["gaussian"], np.linalg.cholesky(matrix)
    sources, frame = prepare(data, np.ones(300), root, profile, np.float64)
    queries = Queries(frame.place(data[:40] + 0.1, np.float64))
    expected = oracles.logpdf(data[:40] + 0.1, data, matrix) + oracles.log_mass("gaussian", dim)
    expected += np.log(300 * np.linalg.det(root))
    for method in methods(profile, platform, sources):
        assert_allclose(jax.jit(method)(queries, sources, Used()), expected, atol=1e-12)


def _total(x, data, h, weights):
    return jd.KDE(data, h, weights=weights).logpdf(x).sum()


@pytest.mark.parametrize(
    ("function", "dim"),
    [(_total, 2), (jax.grad(_total, (0, 1, 2, 3)), 2), (jax.grad(_total, (0, 1, 2, 3)), 20)],
    ids=["value", "gradient", "gradient-20d"],
)
@pytest.mark.slow
def test_working_memory_at_200_000_squared(x64, function, dim):
    shapes = (200_000, dim), (200_000, dim), (), (200_000,)
    compiled = jax.jit(function).lower(*(jax.ShapeDtypeStruct(s, float) for s in shapes)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 512 * 2**20


def test_working_memory_when_queries_come_through_vmap():
    def scores(x, data):
        return jax.vmap(jax.value_and_grad(jd.KDE(data, 0.1).logpdf))(x)

    points = jax.ShapeDtypeStruct((200_000, 2), np.float32)
    compiled = jax.jit(scores).lower(points, points).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 512 * 2**20


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_lowers_for_accelerators_with_full_precision_products(platform):
    def total(data):
        return jd.KDE(data, "scott").logpdf(data).sum()

    traced = jax.jit(lambda x: (total(x), jax.grad(total)(x))).trace(jnp.zeros((500, 30)))
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    assert all("HIGHEST" in line for line in products)
    assert "callback" not in text
