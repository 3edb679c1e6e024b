import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from jaxdens.compat import gaussian_kde

close = partial(assert_allclose, rtol=1e-10, strict=True)
ATTRIBUTES = "dataset d n neff weights factor covariance cho_cov log_det inv_cov".split()  # noqa: SIM905


def both(*arguments, **options):
    return gaussian_kde(*arguments, **options), stats.gaussian_kde(*arguments, **options)


def test_every_public_name_is_there():
    ours, theirs = both([0.0, 1.0, 3.0])
    assert {name for name in dir(theirs) if name[0] != "_"} <= set(dir(ours))
    assert gaussian_kde[np.float64].__origin__ is gaussian_kde


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("rule", [None, "silverman", 0.4, lambda kde: kde.neff**-0.3])
def test_agrees_with_scipy(rng, dim, weighted, rule):
    data = rng.gamma(2, size=(dim, 25)).cumsum(axis=0).squeeze()
    ours, theirs = both(data, rule, rng.uniform(size=25) if weighted else None)
    for name in ATTRIBUTES:
        close(getattr(ours, name), getattr(theirs, name))
    x, mean, cov = 1.5 * data[..., :11], np.full(dim, 2.0), np.eye(dim) + 0.3
    other = stats.gaussian_kde(x)
    for call in [
        lambda kde: kde(x),
        lambda kde: kde.pdf(x[..., 0]),
        lambda kde: kde.evaluate(x.astype(np.float32)),
        lambda kde: kde.logpdf(100 * x),
        lambda kde: kde.integrate_gaussian(mean, cov),
        lambda kde: kde.integrate_kde(other),
        lambda kde: other.integrate_kde(kde),
        lambda kde: kde.marginal(-1).integrate_box_1d(1, np.inf),
        lambda kde: kde.marginal(0).integrate_box_1d(-np.inf, np.inf),
        lambda kde: kde.marginal(list(range(dim))[::-1]).covariance,
        lambda kde: kde.resample(seed=3),
        lambda kde: kde.resample(4, np.random.default_rng(3)),
        lambda kde: np.random.seed(1) or kde.resample(4),
        lambda kde: [kde.scotts_factor(), kde.silverman_factor(), kde.covariance_factor()],
        lambda kde: kde.set_bandwidth(kde.factor / 2) or kde(x),
        lambda kde: kde.set_bandwidth("scott") or kde(x),
    ]:
        close(call(ours), call(theirs))


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, np.float32])
def test_dtypes(dtype):
    data = np.array([[1, 5, 2, 9, 4], [3, 3, 8, 1, 0]], dtype)
    ours, theirs = both(data)
    assert_allclose(ours(data), theirs(data), rtol=1e-10)
    assert ours.dataset.dtype == dtype


def test_subclasses_and_patched_attributes():
    def results(base):
        class Narrow(base):
            def covariance_factor(self):
                return 0.5 * self.silverman_factor()

        class Bare(base):
            def __init__(self, dataset):
                self.dataset = np.atleast_2d(dataset)
                self.d, self.n = self.dataset.shape
                self._compute_covariance()

        data = np.array([-7.0, -5, 1, 4, 5])
        patched = base(data.copy())
        yield from (Narrow(data)(data), Bare(data)(data), patched(data))
        patched.covariance_factor = lambda: 0.25
        patched._compute_covariance()
        yield patched(data)
        patched.dataset += 1
        yield patched(data)

    close(list(results(gaussian_kde)), list(results(stats.gaussian_kde)))


GOOD = [[0.0, 1, 3, 4], [2, 0, 1, 5]]


@pytest.mark.parametrize(
    "call",
    [
        lambda cls: cls([]),
        lambda cls: cls([1.0]),
        lambda cls: cls([1.0, np.nan, 2.0]),
        lambda cls: cls([2.0, 2.0]),
        lambda cls: cls([[1.0, 2, 3], [0, 0, 0]]),
        lambda cls: cls(np.transpose(GOOD)),
        lambda cls: cls(GOOD, "wrong"),
        lambda cls: cls(GOOD, 0)(GOOD),
        lambda cls: cls(GOOD)([1j, 0]),
        lambda cls: cls(GOOD, [0.1, 0.2]),
        lambda cls: cls(GOOD, weights=[1, 2]),
        lambda cls: cls(GOOD, weights=[[1, 2, 3, 4]]),
        lambda cls: cls(GOOD, weights=[1, -1, 3, 4]),
        lambda cls: cls(GOOD)([1, 2, 3]),
        lambda cls: cls(GOOD).logpdf(np.ones((3, 2))),
        lambda cls: cls(GOOD).integrate_box_1d(0, 1),
        lambda cls: cls(GOOD).integrate_gaussian([0], np.eye(2)),
        lambda cls: cls(GOOD).integrate_gaussian([0, 0], np.eye(3)),
        lambda cls: cls(GOOD).integrate_gaussian([0, 0], -99 * np.eye(2)),
        lambda cls: cls(GOOD).integrate_kde(cls(GOOD[0])),
        lambda cls: cls(GOOD).resample(2, "seed"),
        lambda cls: cls(GOOD).marginal([0.5]),
        lambda cls: cls(GOOD).marginal([1, -1]),
        lambda cls: cls(GOOD).marginal([2]),
    ],
)
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_raises_what_scipy_raises(call):
    with pytest.raises(ValueError) as expected:  # noqa: PT011
        call(stats.gaussian_kde)
    with pytest.raises(expected.type):
        call(gaussian_kde)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_boxes(dim, rng):
    data = rng.normal(size=(dim, 12)).cumsum(axis=0)
    ours, theirs = gaussian_kde(data), stats.gaussian_kde(data)
    low, high = np.full(dim, -1.0), np.r_[np.inf, 1.0, 2.0][:dim]
    # SciPy's integral in three dimensions is random, with an error near 1e-5.
    assert_allclose(
        ours.integrate_box(low, high),
        theirs.integrate_box(low, high, rng=0),
        1e-10 if dim < 3 else 1e-4,
    )
    assert ours.integrate_box(high, low) == (-1) ** dim * ours.integrate_box(low, high)


def test_right_where_scipy_is_not():
    assert_allclose(gaussian_kde([-1, 0, 1]).integrate_box_1d(10, np.inf), 5.9625986926e-30, 1e-10)
    masked = gaussian_kde(np.ma.masked_equal([-1, 0, -999, 1], -999))
    close(masked([0.5]), stats.gaussian_kde([-1, 0, 1])([0.5]))
    close(gaussian_kde([0, 1, 2, 3], weights=[0, 1, 1, 1]).logpdf(1.5), [-1.1979768004])
    kde = gaussian_kde(GOOD, 0.3)
    close(kde(GOOD), pickle.loads(pickle.dumps(kde))(GOOD))
