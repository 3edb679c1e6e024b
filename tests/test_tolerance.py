"""The promise of the fast methods: every density is within rtol of the exact sum."""

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import KERNELS
from scipy import stats

import jaxdens as jd
from jaxdens.boundary import calls
from jaxdens.boundary.grids import Grid
from jaxdens.compat import gaussian_kde
from jaxdens.engine import gridded_sum, plans, splines
from jaxdens.engine.boxes import Boxes, spatial_order

LAWS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "uniform": lambda rng, shape: rng.uniform(-2, 2, shape),
    "skewed": lambda rng, shape: rng.lognormal(0, 1.5, shape),
    "heavy": lambda rng, shape: rng.standard_cauchy(shape),
    "clusters": lambda rng, shape: rng.normal(size=shape) + 1e7 * rng.integers(0, 2, (shape[0], 1)),
    "rounded": lambda rng, shape: rng.normal(size=shape).round(),
    "outlier": lambda rng, shape: np.r_[rng.normal(size=shape)[1:], np.full((1, shape[1]), 1e15)],
}
WEIGHTS = {
    "equal": lambda rng, data: np.ones(len(data)),
    "wild": lambda rng, data: 10 ** rng.uniform(-20, 0, len(data)),
    "step": lambda rng, data: np.where(data[:, 0] > 0.5, 1e-20, 1),
    "holes": lambda rng, data: 1.0 * (np.sin(3 * data[:, 0]) > -0.5),
}
seeds, laws = st.integers(0, 2**32 - 1), st.sampled_from(list(LAWS))
weightings, tolerances = st.sampled_from(list(WEIGHTS)), st.sampled_from([1e-2, 1e-6, 1e-10])


@pytest.fixture(autouse=True, scope="module")
def _cpu_costs():
    """A GPU would rather sum these sizes exactly, and so leave the fast methods untested."""
    costs = {name: getattr(plans.CPU, name) for name in ("pair_ns", "tile_ns", "grid_ns")}
    platform = calls.platform()._replace(**costs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calls, "platform", lambda: platform)
        yield


def problem(seed, law, weighting, n, dim):
    """Data, weights, and queries among them, in their gaps and beyond them."""
    rng = np.random.default_rng(seed)
    data = LAWS[law](rng, (n, dim))
    jitter = rng.normal(size=data.shape) * rng.choice(
        [0, 0.1, 1, 5], (n, 1), p=[0.3, 0.5, 0.1, 0.1]
    )
    return data, WEIGHTS[weighting](rng, data), data + jitter


def assert_within(logs, exact, rtol):
    """The second term is rounding, which is relative to the log itself."""
    assert_allclose(logs, exact, atol=rtol, rtol=1e-13)


@settings(max_examples=25)
@given(
    seeds,
    laws,
    weightings,
    tolerances,
    st.integers(1, 2),
    st.integers(12_000, 18_000),
    st.floats(-2.5, 0),
)
def test_fast_equals_exact(seed, law, weighting, rtol, dim, n, log_h):
    data, weights, x = problem(seed, law, weighting, n, dim)
    bandwidth = oracles.bandwidth_of(["axes", "matrix"][seed % 2], dim, 10**log_h)
    fast, exact = (jd.KDE(data, bandwidth, weights=weights, rtol=r) for r in (rtol, 0))
    assert_within(fast.logpdf(x), exact.logpdf(x), rtol)
    assert_within(fast.loo_logpdf(), exact.loo_logpdf(), rtol)


@pytest.mark.slow
def test_any_grid_answers_rightly_or_not_at_all():
    answers = []

    @settings(max_examples=20)
    @given(seeds, laws, weightings, tolerances, st.integers(1, 3), st.floats(0.5, 3))
    def check(seed, law, weighting, rtol, dim, half):
        answers.append(grid_answers(seed, law, weighting, rtol, dim, half))

    check()
    assert np.mean(answers) > 0.6  # A small grid may rightly vouch for nothing.


def grid_answers(seed, law, weighting, rtol, dim, half):
    data, weights, x = problem(seed, law, weighting, 600, dim)
    bandwidth = oracles.bandwidth_of("matrix", dim, 0.5)
    kde = jd.KDE(data, bandwidth, weights=weights, rtol=rtol)
    planner, x = kde._bumps.sums()[0]._planner, x - kde._bumps.origin
    with np.errstate(all="ignore"):
        centre = planner.whiten(kde._bumps.points[[weights.argmax()]])[:, 0]
        values = Grid(planner, planner._design(centre - half, centre + half, 3.0, 1))(x, None)
    answered = ~np.isnan(values)
    exact = oracles.logpdf(x + kde._bumps.origin, data, bandwidth, weights=weights)
    assert_within(values[answered] + kde._bumps.sums()[1], exact[answered], rtol / 2)
    return answered.any()


@pytest.mark.parametrize("order", splines.ORDERS)
@pytest.mark.parametrize("width", [2.0, 3.3, 7.0, 25.0])
def test_the_aliasing_bound_holds_for_every_pair(order, width):
    reach, fractions = int(14 * width), np.linspace(0, 1, 13, endpoint=False)
    weights, taps = splines.spline_weights(fractions, order), splines.taps(reach, width, order)
    lags = np.arange(reach - order)[:, None, None] + np.subtract.outer(*[np.arange(order)] * 2)

    def through(taps):
        return np.einsum("qa,kab,xb->kqx", weights, taps[abs(lags)], weights)

    distances = np.arange(reach - order)[:, None, None] + np.subtract.outer(fractions, fractions)
    exact = np.exp(-((distances / width) ** 2) / 2)
    bound = through(taps * splines.aliasing(reach, width, order))
    useful = bound < 1e-2 * exact
    assert useful[0].all()
    assert (abs(through(taps) - exact) <= bound + 1e-13 * exact)[useful].all()


@pytest.mark.parametrize(
    ("kernel", "product", "dim", "form", "dtype"),
    [(kernel, False, 2, "axes", "float64") for kernel in KERNELS]
    + [
        ("gaussian", False, 1, "scalar", "float32"),
        ("gaussian", False, 5, "matrix", "float64"),
        ("exponential", True, 3, "matrix", "float64"),
        ("epanechnikov", True, 2, "scalar", "float32"),
    ],
)
@pytest.mark.slow
def test_tiles_equal_the_exact_sum(kernel, product, dim, form, dtype):
    rtol, options = 1e-6 if dtype == "float64" else 1e-5, {"kernel": kernel, "product": product}
    for seed, (law, weighting) in enumerate(zip(LAWS, [*WEIGHTS] * 2, strict=False)):
        data, weights, x = problem(seed, law, weighting, 3000, dim)
        bandwidth = oracles.bandwidth_of(form, dim, [0.2, 0.003][seed % 2])
        sums = jd.KDE(data, bandwidth, weights=weights, dtype=dtype, **options)._bumps.sums()[0]
        for points, skip in [(x, None), (sums._arrays[0], np.arange(3000, dtype=np.int32))]:
            with np.errstate(all="ignore"):
                values, exact = sums._tiles(points, skip, -np.inf), sums._exact(points, skip, [])
            assert_allclose(values, exact, atol=rtol, rtol=20 * np.finfo(dtype).eps)


def test_spatial_order_makes_small_boxes(rng):
    columns = rng.uniform(size=(2, 40_001))
    order = spatial_order(columns, 100)
    assert (np.sort(order) == np.arange(40_001)).all()
    boxes = Boxes.around(columns[:, order], 100)
    assert np.median(boxes.high - boxes.low) < 0.06


@pytest.mark.parametrize(
    ("law", "weighting", "dim", "bandwidth", "kernel", "method"),
    [
        ("normal", "equal", 1, "auto", "gaussian", "grid"),
        ("skewed", "wild", 1, "auto", "gaussian", "grid"),
        ("heavy", "equal", 2, "auto", "gaussian", "grid"),
        ("outlier", "step", 2, "auto", "gaussian", "grid"),
        ("clusters", "equal", 2, 0.2, "gaussian", "grid"),
        ("uniform", "equal", 3, 0.4, "gaussian", "grid"),
        ("normal", "equal", 1, 1e-6, "gaussian", "tiles"),
        ("normal", "holes", 2, 0.05, "epanechnikov", "tiles"),
    ],
)
@pytest.mark.slow
def test_hard_data_stay_on_a_fast_path(rng, law, weighting, dim, bandwidth, kernel, method):
    data, x = (LAWS[law](rng, (100_000, dim)) for _ in range(2))
    weights = WEIGHTS[weighting](rng, data)
    kde = jd.KDE(data, bandwidth, kernel=kernel, weights=weights)
    values, lines = kde.logpdf(x), kde.explain(x).replace(",", "").splitlines()
    assert sum(int(line.split()[0]) for line in lines if method in line) > 50_000
    assert sum(int(line.split()[0]) for line in lines if "exact" in line) < 5000
    rows = np.r_[:20, values.argsort()[:20]]
    assert_within(
        values[rows], oracles.logpdf(x[rows], data, kde.bandwidth, kernel, False, weights), 1e-6
    )


def test_zero_tolerance_and_small_calls_are_exact(rng):
    data = rng.normal(size=20_000)
    assert jd.KDE(data, rtol=0).explain(data) == "20,000 by the exact sum"
    assert jd.KDE(data).explain(data[:10]) == "10 by the exact sum"


def test_a_grid_is_built_once_and_kept(rng, monkeypatch):
    data = rng.normal(size=20_000)
    kde = jd.KDE(data)
    first = kde.pdf(data)
    monkeypatch.setattr(Grid, "__init__", None)
    assert (kde.pdf(data) == first).all()
    assert "grid" in kde.explain([0.0])
    x = np.r_[np.nan, -np.inf, 1e3, data]
    assert_allclose(kde.pdf(x)[:3], [np.nan, 0, 0])
    assert_allclose(kde.logpdf(x)[2], oracles.logpdf([1e3], data, kde.bandwidth))


def test_pdf_is_right_down_to_underflow(rng):
    data, x = rng.uniform(size=(30_000, 2)), rng.uniform(-0.2, 1.2, (30_000, 2))
    kde = jd.KDE(data, 0.002)
    assert "tiles" in kde.explain(x)
    assert_allclose(kde.pdf(x), jd.KDE(data, 0.002, rtol=0).pdf(x), rtol=1e-6, atol=1e-320)


def test_leave_one_out_at_isolated_points_with_counts(rng):
    data = np.r_[rng.normal(size=140_000), 6.0, 8.0, -7.0]
    counts = np.r_[np.ones(140_002), 3]
    values = jd.KDE(data, 0.1, counts=counts).loo_logpdf()
    for row in (0, -3, -2, -1):
        others = counts - (np.arange(len(data)) == row % len(data))
        assert_within(values[row], oracles.logpdf(data[row], data, 0.1, weights=others), 1e-6)


def test_the_drop_in_keeps_its_accuracy_on_a_grid(rng):
    data = rng.gamma(2, size=(1, 30_000))
    ours = gaussian_kde(data)
    assert_allclose(ours(data)[:300], stats.gaussian_kde(data)(data[:, :300]), rtol=1e-10)
    assert "grid" in ours._fitted().explain(data.T)


def test_grid_nodes_hold_the_true_density(rng):
    data = oracles.normal_scores(50)
    (x,), values = jd.KDE(data, 0.01).grid(101, (-5, 5))
    assert_allclose(x, np.linspace(-5, 5, 101))
    assert_allclose(values, np.exp(oracles.logpdf(x, data, 0.01)), rtol=1e-10, atol=1e-300)

    data = rng.normal(size=(50, 2)) + np.array([1.7e9, 0])
    kde = jd.KDE(data, [0.5, 0.25], weights=np.arange(50))
    (x, y), values = kde.grid((5, 7), [None, (-1, None)])
    assert_allclose(x[[0, -1]] - [data[1:, 0].min(), data[1:, 0].max()], [-1.5, 1.5], atol=1e-6)
    assert_allclose(y[[0, -1]], [-1, data[1:, 1].max() + 0.75])
    assert_allclose(values[3, 2], kde.pdf([x[3], y[2]]))
    traced = jax.jit(lambda kde: kde.grid(4)[1])(jd.KDE(data[:, 1]))
    assert_allclose(traced, jd.KDE(data[:, 1]).grid(4)[1], rtol=1e-4)
    for shape, bounds, message in [
        ((3,), None, "2 dimensions"),
        (10**6, None, "coarser"),
        (3, (1, 0), "increasing"),
        (3, [(0, 1)] * 3, "such pairs"),
    ]:
        with pytest.raises(ValueError, match=message):
            kde.grid(shape, bounds)


@pytest.mark.parametrize(("dim", "form", "nodes"), [(1, "scalar", 300), (2, "matrix", 128)])
@pytest.mark.slow
def test_gridded_sum_under_jit_and_grad(rng, jax_dtype, dim, form, nodes):
    data, x = rng.uniform(-2, 2, (200, dim)), rng.uniform(-2, 2, (30, dim))
    x[0], data[0] = 2, -2
    arguments = x, data, rng.uniform(size=200), oracles.bandwidth_of(form, dim, 0.4)
    box = {"bounds": [[-2, 2]] * dim, "shape": (nodes,) * dim}
    losses = (
        lambda *arguments: jnp.log(gridded_sum(*arguments, **box)).sum(),
        lambda *arguments: jd.engine.kernel_logsumexp(*arguments).sum(),
    )
    fast, exact = (jax.jit(jax.value_and_grad(f, (0, 1, 2, 3)))(*arguments) for f in losses)
    tolerance = 1e-6 if jax_dtype == np.float64 else 5e-4
    for ours, theirs in zip(*map(jax.tree.leaves, (fast, exact)), strict=True):
        assert_allclose(ours, theirs, atol=tolerance * abs(theirs).max())


def test_gridded_sum_gives_nan_where_it_would_be_wrong():
    points, box = jnp.array([[0.0], [1.5]]), {"bounds": [[-1, 1]], "shape": (64,)}
    assert np.isnan(gridded_sum(points, points[:1], **box)).tolist() == [False, True]
    assert np.isnan(gridded_sum(points, points, **box)).all()
    assert np.isnan(gridded_sum(points, points[:1], None, 0.01, **box)).all()
