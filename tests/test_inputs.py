import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxdens as jd

TABLE = np.array([[1, 5], [2, 3], [4, 9], [7, 4], [3, 3], [0, 8]])
FRAME = pd.DataFrame(TABLE, columns=["a", "b"])


@pytest.mark.parametrize(
    "data",
    [
        TABLE.tolist(),
        tuple(map(tuple, TABLE)),
        TABLE.astype(np.uint8),
        TABLE.astype(">f8"),
        TABLE.astype(object),
        TABLE.astype(np.longdouble),
        np.asfortranarray(TABLE),
        TABLE.astype(float).repeat(2, axis=0)[::2],
        np.broadcast_to(TABLE.astype(float), TABLE.shape),
        np.ma.array(TABLE),
        np.ma.masked_invalid(np.r_[[[np.nan, 1]], TABLE]),
        np.ma.masked_equal(np.r_[TABLE, [[-999, -999]]], -999),
        FRAME,
        FRAME.astype({"a": "Int64", "b": "Float64"}),
    ],
)
def test_containers_give_the_same_result(data):
    clean = jd.KDE(TABLE.astype(float))
    assert_allclose(jd.KDE(data).logpdf(TABLE), clean.logpdf(TABLE), rtol=1e-14, strict=True)


def test_booleans_series_and_half_floats():
    expected = jd.KDE([0.0, 1.0, 1.0]).pdf(0.5)
    for data in ([False, True, True], pd.Series([0, 1, 1], [9, 4, 2]), np.float16([0, 1, 1])):
        assert_allclose(jd.KDE(data).pdf(0.5), expected, rtol=1e-6)


def test_small_integer_weights_do_not_wrap():
    kde = jd.KDE([0, 1], 1, counts=np.uint8([200, 100]), weights=np.uint8([2, 2]))
    assert_allclose([kde.effective_size, kde.mean()], [300, 1 / 3])


def test_masked_weights_drop_their_rows():
    kde = jd.KDE([0, 1, 50], 1, weights=np.ma.array([1, 3, -1], mask=[0, 0, 1]))
    assert_allclose(kde.mean(), 0.75)


def test_missing_queries_give_nan():
    kde = jd.KDE(TABLE)
    expected = np.r_[np.nan, kde.pdf(TABLE)[1:]]
    assert_array_equal(kde.pdf(np.ma.masked_equal(TABLE, 5)), expected)
    assert_array_equal(kde.pdf(FRAME.astype("Int64").mask(FRAME == 5)), expected)


def test_query_columns_are_matched_by_name():
    kde = jd.KDE(FRAME)
    assert_array_equal(kde.pdf(FRAME[["b", "a"]].assign(name="x")), kde.pdf(TABLE))
    assert_array_equal(kde.pdf(FRAME[["b", "a"]].iloc[0]), kde.pdf(TABLE[0]))
    with pytest.raises(ValueError, match="by position"):
        kde.pdf(FRAME.set_axis(["b", "c"], axis=1))


def test_bandwidths_are_matched_by_name():
    assert_allclose(jd.KDE(FRAME, pd.Series({"b": 1, "a": 2})).bandwidth, [2, 1])
    assert_allclose(jd.KDE(FRAME, FRAME[["b", "a"]].cov()).bandwidth, FRAME.cov())


@pytest.mark.parametrize(
    ("data", "points", "result"),
    [
        ((9,), (), ()),
        ((9,), (1,), (1,)),
        ((9,), (4, 1), (4, 1)),
        ((9,), (2, 3), (2, 3)),
        ((9,), (0,), (0,)),
        ((9, 1), (4, 1), (4,)),
        ((9, 1), (4,), (4,)),
        ((9, 1), (), ()),
        ((9, 2), (2,), ()),
        ((9, 2), (1, 2), (1,)),
        ((9, 2), (3, 2, 2), (3, 2)),
        ((9, 2), (0, 2), (0,)),
        ((9, 2), (0,), (0,)),
    ],
)
def test_shapes(rng, data, points, result):
    assert jd.KDE(rng.normal(size=data)).pdf(np.zeros(points)).shape == result


def test_a_list_of_tracers_as_the_bandwidth():
    value = jax.jit(lambda h: jd.KDE(TABLE, [h, 2 * h]).pdf([h, 3.0]))(1.0)
    assert_allclose(value, jd.KDE(TABLE, [1, 2]).pdf([1, 3]), rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"data": [1, np.nan, 2]}, ValueError, "data must be finite, but row 1 is nan; drop"),
        ({"data": [[1, 2], [3, np.inf]]}, ValueError, "row 1, column 1 is inf"),
        ({"data": jnp.array([1, np.nan])}, ValueError, "row 1 is nan"),
        ({"data": [1, None, 2]}, ValueError, "row 1 is nan"),
        ({"data": FRAME.astype("Int64").mask(FRAME == 9)}, ValueError, "row 2, column 1"),
        ({"data": list(np.ma.masked_equal(TABLE, 9))}, ValueError, "row 2, column 1"),
        ({"data": []}, ValueError, "data is empty"),
        ({"data": np.ma.masked_all(3)}, ValueError, "masked"),
        ({"data": 1.0}, ValueError, r"shape \(n,\) or \(n, d\)"),
        ({"data": np.ones((2, 2, 2))}, ValueError, r"shape \(n,\) or \(n, d\)"),
        ({"data": [[1, 2], [3]]}, ValueError, "different lengths"),
        ({"data": [1j, 2]}, TypeError, "real numbers, not complex"),
        ({"data": ["a", "b"]}, TypeError, "real numbers"),
        ({"data": FRAME.assign(name="x")}, TypeError, "numeric columns"),
        ({"data": pd.date_range("2020", periods=3)}, TypeError, "subtract a start time"),
        ({"data": TABLE.T}, ValueError, r"transpose.*\(d, n\)"),
        ({"data": TABLE.T[:1]}, ValueError, r"transpose.*\(d, n\)"),
        ({"data": TABLE.T, "weights": np.ones(6)}, ValueError, "transpose"),
        ({"weights": [1, 1, -2, 1, 1, 1]}, ValueError, "weights must be.*row 2 is -2"),
        ({"weights": [1, np.nan, 1, 1, 1, 1]}, ValueError, "weights must be finite"),
        ({"weights": np.zeros(6)}, ValueError, "zero in every row"),
        ({"weights": [1, 2, 3]}, ValueError, r"weights has shape \(3,\), but data has 6 rows"),
        ({"data": FRAME, "weights": FRAME.a.sort_values()}, ValueError, "another order"),
        ({"counts": np.full(6, 0.5)}, ValueError, "whole numbers.*weights="),
        ({"bandwidth": 0}, ValueError, "bandwidth must be positive"),
        ({"bandwidth": [1, np.nan]}, ValueError, "bandwidth must be positive"),
        ({"bandwidth": [1, 2, 3]}, ValueError, "data has 2 columns"),
        ({"bandwidth": [[1, 0.9], [0, 1]]}, ValueError, "symmetric"),
        ({"bandwidth": [[1, 2], [2, 1]]}, ValueError, "positive definite"),
        ({"bandwidth": "Scott"}, ValueError, "one of 'auto', 'scott', 'silverman'"),
        ({"bandwidth": None}, TypeError, "bandwidth"),
        ({"kernel": "linear"}, ValueError, "kernel must be one of.*'triangular'"),
        ({"rtol": -1}, ValueError, "rtol"),
        ({"dtype": "int32"}, ValueError, "dtype must be"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        jd.KDE(**{"data": TABLE} | arguments)


def test_bad_calls():
    kde = jd.KDE(TABLE)
    with pytest.raises(ValueError, match=r"x has shape \(2, 6\).*transpose"):
        kde.pdf(TABLE.T)
    with pytest.raises(TypeError, match="n must be an int"):
        kde.sample(2.5)
    with pytest.raises(TypeError, match="static"):
        jax.jit(kde.sample)(3)
    with pytest.raises(ValueError, match="n must be zero or more"):
        kde.sample(-1)
    with pytest.raises(TypeError, match="seed must be"):
        kde.sample(1, seed="a")
    with pytest.raises(ValueError, match="use cov"):
        kde.var()
    with pytest.raises(ValueError, match="two or more"):
        jd.KDE([1.0], 1).loo_logpdf()
