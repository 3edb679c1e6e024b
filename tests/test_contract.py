"""What every density promises. A new estimator adds a line to ESTIMATORS."""

import copy
import pickle
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxdens as jd
from jaxdens.densities.family import Family

# Each maps data to a density that follows their location and scale.
ESTIMATORS = {
    "kde-1d": (jd.KDE, 1),
    "kde-2d": (jd.KDE, 2),
    "kde-weighted": (partial(jd.KDE, weights=np.linspace(0, 1, 30), kernel="exponential"), 1),
    "kde-compact": (partial(jd.KDE, bandwidth="scott", kernel="cosine", product=True), 2),
    "kde-adaptive": (partial(jd.KDE, adaptive=True), 1),
    "normal": (lambda data: jd.Moments(data).normal(), 1),
    "multivariate-normal": (lambda data: jd.Moments(data).normal(), 2),
    "knn-1d": (partial(jd.KNNDensity, k=4, weights=np.linspace(0, 1, 30)), 1),
    "knn-2d": (partial(jd.KNNDensity, metric="mahalanobis"), 2),
    "histogram-2d": (partial(jd.Histogram, bins=(2, 3), weights=np.linspace(1, 2, 30)), 2),
    "hermite-1d": (partial(jd.SeriesDensity, terms=5), 1),
    "cosine-2d": (partial(jd.SeriesDensity, basis="cosine", terms=3), 2),
}


def make_case(name, rng):
    fit, dim = ESTIMATORS[name]
    data = rng.normal(size=(30, dim)).cumsum(axis=1).squeeze()
    return fit, data, 0.9 * data[:6] + 0.1


@pytest.fixture(params=ESTIMATORS)
def case(request, rng):
    return make_case(request.param, rng)


@pytest.fixture(
    params=[
        name
        if name in ("kde-1d", "kde-2d", "normal")
        else pytest.param(name, marks=pytest.mark.slow)
        for name in ESTIMATORS
    ]
)
def compiled(request, rng):
    """`case`, for the tests that compile for long."""
    return make_case(request.param, rng)


@pytest.fixture(params=[name for name in ESTIMATORS if not name.startswith("knn")])
def proper(request, rng):
    return make_case(request.param, rng)


def spread(density):
    """The covariance, or another result that takes no argument."""
    return density.cov() if isinstance(density, jd.ProperDensity) else density.entropy()[None]


def draw(density, seed):
    return (
        density.sample(2, seed=seed) if isinstance(density, jd.ProperDensity) else spread(density)
    )


def test_mass_and_moments(proper):
    fit, data, _ = proper
    density = fit(data)
    # The midpoint rule, on cells that end where the support does.
    ends = [
        far if end is None else end for end, far in zip(density._support, (-12, 12), strict=True)
    ]
    count = 24_000 if density.dim == 1 else 600
    low, high = (np.broadcast_to(end, density.dim) for end in ends)
    axes = low + (high - low) * (np.arange(count)[:, None] + 0.5) / count
    nodes = np.stack(np.meshgrid(*axes.T), axis=-1).reshape(-1, density.dim)
    mass = density.pdf(nodes).ravel() * np.prod((high - low) / count)
    assert_allclose(mass.sum(), 1, atol=1e-4)
    assert_allclose(mass @ nodes, density.mean(), atol=1e-4)
    assert_allclose(np.cov(nodes.T, aweights=mass, ddof=0), density.cov(), atol=1e-4)


@pytest.mark.slow
def test_samples(proper):
    fit, data, _ = proper
    density = fit(data)
    for seed in (1, np.random.default_rng(1), jax.random.key(1), jax.random.PRNGKey(1)):
        draws = density.sample(50_000, seed=seed)
        assert draws.shape == (50_000, *data.shape[1:])
        assert_allclose(draws.mean(axis=0), density.mean(), atol=0.03)
        assert_allclose(np.cov(draws.T), density.cov(), atol=0.06)
    assert_array_equal(density.sample(5, seed=3), density.sample(5, seed=3))
    assert (density.sample(5) != density.sample(5)).all()
    assert density.sample(0).shape == (0, *data.shape[1:])
    key = jax.random.key(2)
    traced = jax.jit(lambda density, key: density.sample(5, seed=key))(density, key)
    assert_allclose(traced, density.sample(5, seed=key), atol=1e-5)


def test_jit(compiled, jax_dtype):
    fit, data, x = compiled
    density, close = fit(data), partial(assert_allclose, atol=200 * np.finfo(jax_dtype).eps)
    expected = density.logpdf(x)
    assert jax.jit(density.logpdf)(x).dtype == jax_dtype
    close(jax.jit(density.logpdf)(x), expected)
    close(jax.jit(lambda density, x: density.logpdf(x))(density, x), expected)
    close(jax.jit(lambda: density.logpdf(x) + fit(jnp.asarray(data)).logpdf(x))(), 2 * expected)
    built = jax.jit(fit)(data)
    close(built.logpdf(x), expected)
    close(jax.jit(spread)(built), spread(density))
    assert_array_equal(density.logpdf(x), expected)


@pytest.mark.slow
def test_x64_after_use_without_it(compiled):
    fit, data, x = compiled
    density = fit(data + 1000)
    for x64 in (False, True):
        with jax.enable_x64(x64):
            traced = jax.jit(lambda x, key: (density.logpdf(x), draw(density, key)))
            kept = traced.lower(x + 1000, jax.random.key(0))
    with jax.enable_x64(True):
        values, _ = kept.compile()(x + 1000, jax.random.key(0))
    assert_allclose(values, density.logpdf(x + 1000), rtol=1e-12)


@pytest.mark.slow
def test_vmap(case):
    fit, data, x = case
    density = fit(data)
    assert_allclose(jax.vmap(density.logpdf)(x), density.logpdf(x), atol=1e-5)
    batch = np.stack([data, 2 * data[::-1]])
    values = jax.vmap(lambda density: density.pdf(x))(jax.vmap(fit)(batch))
    assert_allclose(values, [fit(member).pdf(x) for member in batch], atol=1e-5)
    if isinstance(density, Family):  # Its parameters broadcast.
        assert_allclose(jax.vmap(fit)(batch).pdf(x[:, None]).T, values, atol=1e-5)
    else:
        with pytest.raises(ValueError, match="under vmap"):
            jax.vmap(fit)(batch).pdf(x)


@pytest.mark.slow
def test_strict_jax_settings(case):
    fit, data, x = case
    far, key = 100 * x, jax.random.key(0)
    assert jax.tree.structure(fit(data)) == jax.tree.structure(fit(jnp.asarray(data)))

    def use(data):
        density = fit(data)
        return density.logpdf(x).sum() + spread(density).sum() + draw(density, key).sum()

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert np.isfinite(jax.jit(jax.grad(use))(data)).all()
        assert np.isfinite(jax.vmap(jax.grad(fit(data).logpdf))(x)).all()
        with jax.debug_nans(True), jax.transfer_guard("disallow"):
            assert not np.isnan(fit(data).logpdf(far)).any()


def test_grad(compiled, jax_dtype):
    fit, data, x = compiled
    gradients = jax.jit(jax.grad(lambda data, x: fit(data).logpdf(x).sum(), (0, 1)))(data, x)
    tolerance = 1e-6 if jax_dtype == np.float64 else 1e-3
    expected = oracles.numerical_gradient(lambda data: fit(data).logpdf(x).sum(), data, 1e-7)
    assert_allclose(gradients[0], expected, atol=tolerance)
    expected = oracles.numerical_gradient(lambda x: fit(data).logpdf(x).sum(), x)
    assert_allclose(gradients[1], expected, atol=tolerance)


def test_kinds_and_dtypes(case):
    fit, data, x = case
    for given, kind, dtype in [
        (np.asarray, np.ndarray, np.float64),
        (np.ndarray.tolist, np.ndarray, np.float64),
        (np.float32, np.ndarray, np.float32),
        (jnp.asarray, jax.Array, np.float32),
    ]:
        density = fit(given(data))
        for result in (density.pdf(given(x)), spread(density), draw(density, 0)):
            assert isinstance(result, kind)
            assert result.dtype == dtype
        assert_allclose(density.pdf(x), fit(data).pdf(x), rtol=1e-5)
    assert isinstance(fit(data).pdf(jnp.asarray(x)), jax.Array)
    assert not jax.config.jax_enable_x64


def test_pickle_print_and_immutability(case):
    fit, data, x = case
    density = fit(data)
    expected = density.logpdf(x)
    assert_array_equal(pickle.loads(pickle.dumps(density)).logpdf(x), expected)
    assert_array_equal(copy.deepcopy(density).logpdf(x), expected)
    with jax.enable_x64(True):
        stored = pickle.dumps(fit(jnp.asarray(data)))
    assert_array_equal(pickle.loads(stored).logpdf(x), expected)
    assert repr(density).startswith(type(density).__name__)
    jax.eval_shape(lambda density: repr(density) and None, density)
    with pytest.raises(AttributeError, match="immutable"):
        density.anything = 1
    unused = fit(data)
    data[:] = 0
    assert_array_equal(unused.logpdf(x), expected)


@pytest.mark.parametrize(("shift", "scale"), [(1e6, 1), (0, 1e-30), (-3e30, 1e30), (0, -1)])
def test_shift_and_scale(case, shift, scale):
    fit, data, x = case
    density = fit(data)
    expected = density.logpdf(x) - density.dim * np.log(abs(scale))
    assert_allclose(fit(data * scale + shift).logpdf(x * scale + shift), expected, atol=1e-8)


def test_queries_that_are_not_finite(case):
    fit, data, x = case
    density = fit(data)
    expected = np.r_[np.nan, -np.inf, density.logpdf(x)[2:]]
    x.reshape(6, -1)[:2, 0] = np.nan, np.inf
    assert_allclose(density.logpdf(x), expected)
    assert_allclose(jax.jit(density.logpdf)(x), expected, atol=1e-5)
    assert density.logpdf(x[:0]).shape == jax.jit(density.logpdf)(x[:0]).shape == (0,)
