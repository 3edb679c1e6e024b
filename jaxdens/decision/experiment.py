"""A classifier's error rate, estimated from labelled rows."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxdens.boundary import calls
from jaxdens.boundary.checks import check_choice, check_level, check_size
from jaxdens.boundary.random import read_generator
from jaxdens.decision import rules
from jaxdens.decision.fitting import Recipe, class_shares, naming
from jaxdens.decision.labels import Labelled, read_labelled
from jaxdens.decision.leaving import left_out
from jaxdens.engine.arrays import Array, is_traced
from jaxdens.engine.special import special

_METHODS = "loo", "kfold", "holdout", "bootstrap", "resubstitution"


class ErrorEstimate(NamedTuple):
    """The result of `estimate_error`. A rejection is not an error, but it adds to the risk."""

    error: float
    interval: tuple[float, float]
    confusion: Array  # Rows of each true class (row) that got each decision (column).
    risk: float
    classes: Array
    decisions: Array  # The labels of the confusion matrix's columns.


def estimate_error(
    X: ArrayLike,
    y: Any,
    density: str | Callable[..., Any] = "gaussian",
    *,
    method: str = "loo",
    folds: int = 10,
    test_size: float = 0.3,
    draws: int = 100,
    level: float = 0.95,
    seed: Any = 0,
    priors: ArrayLike | Mapping[Any, ArrayLike] | None = None,
    loss: ArrayLike | None = None,
    reject: Hashable = None,
    weights: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    **options: Any,
) -> ErrorEstimate:
    """The share of rows like these that `fit_classifier` would get wrong, with the same arguments.

    Parameters
    ----------
    method : {"loo", "kfold", "holdout", "bootstrap", "resubstitution"}
        Leave each row out in turn; leave out each of so many ``folds``; test on a share
        ``test_size`` of the rows; Efron and Tibshirani's .632+ rule on so many ``draws``; or test
        on the fitted rows, which flatters. Every split is made within each class.
    level : float
        Of the interval, which is Clopper and Pearson's for the rows that were tested.
    seed : int, NumPy Generator or JAX key

    Examples
    --------
    >>> estimate_error([0.0, 1.0, 2.0, 4.4, 5.0, 6.0, 7.0], [0, 0, 0, 0, 1, 1, 1], "kde").confusion
    array([[3, 1],
           [1, 2]])
    """
    check_choice(method, "method", _METHODS)
    data, share = read_labelled(X, y, weights, counts), check_level(level)
    if is_traced(data.sample.points, data.sample.shares, seed):
        raise TypeError("estimate_error cannot be traced; call it outside jit")
    if data.sample.counts is not None:  # Each repeat is tested on its own.
        repeats = np.arange(len(data.codes)).repeat(data.sample.counts.astype(int))
        data = Labelled(data.sample._replace(counts=None), data.codes, data.labels).take(repeats)
    members = data.members
    for label, rows in zip(data.labels.values, members, strict=True):
        if len(rows) < 2 and method != "resubstitution":
            raise ValueError(
                f"class {label!r} has one row, so none can be left out; drop that class"
            )
    recipe = Recipe(density, options, {"priors": priors, "loss": loss, "reject": reject})
    whole, random = recipe.fit(data), read_generator(seed)
    points, everyone = data.sample.points, np.arange(len(data.codes))
    votes = np.zeros((len(everyone), len(whole._costs)))  # The decisions that each row has had.

    if method == "loo":
        own = (data.codes == np.arange(len(members))[:, None]) * data.sample.shares
        shares = whole._host._priors if priors is not None else class_shares(data)[:, None] - own
        with np.errstate(all="ignore"):
            votes[
                everyone, rules.decide(left_out(recipe, data, whole), shares, whole._host._loss)
            ] = 1
    elif method == "resubstitution":
        votes[everyone, np.ravel(whole.decide(points))] = 1
    else:
        for fitted in _splits(method, members, random, folds, test_size, draws):
            tested = np.flatnonzero(np.bincount(fitted, minlength=len(everyone)) == 0)
            with naming(f"a {method} fit to part of the rows"):
                classifier = recipe.fit(data.take(fitted))
            votes[tested, np.ravel(classifier.decide(points[tested]))] += 1

    confusion, size = _tabulate(data, votes)
    if method == "bootstrap":
        apparent = np.eye(votes.shape[1])[np.ravel(whole.decide(points))]
        confusion = _blend(confusion, _tabulate(data, apparent)[0])
    elif data.sample.weights is None:
        confusion = confusion.astype(np.int64)
    error, risk = _error(confusion), (confusion * whole._host._costs.T).sum() / confusion.sum()
    return ErrorEstimate(
        error, _interval(error, size, share), confusion, float(risk), whole.classes, whole.decisions
    )


def _splits(
    method: str,
    members: list[Array],
    random: np.random.Generator,
    folds: int,
    share: float,
    draws: int,
) -> Iterator[Array]:
    """The rows of each fit."""
    if method == "bootstrap":
        if check_size(draws, "draws") < 1:
            raise ValueError("draws must be at least 1, not 0")
        for _ in calls.with_progress(range(draws)):
            yield np.concatenate([random.choice(rows, len(rows)) for rows in members])
        return
    shuffled = [random.permutation(rows) for rows in members]
    if method == "holdout":
        if not 0 < share < 1:
            raise ValueError(f"test_size must be a share between 0 and 1, not {share}")
        yield np.concatenate([r[np.clip(round(share * len(r)), 1, len(r) - 1) :] for r in shuffled])
        return
    order = np.concatenate(shuffled)
    if check_size(folds, "folds") < 2:
        raise ValueError(f"folds must be at least 2, not {folds}")
    for fold in calls.with_progress(range(min(folds, len(order)))):
        yield order[np.arange(len(order)) % folds != fold]


def _tabulate(data: Labelled, votes: Array) -> tuple[Array, float]:
    """The confusion matrix, in which each tested row counts once, and their effective number."""
    totals = votes.sum(axis=1)
    if not totals.any():
        raise ValueError("no row was left out of any resample; pass more draws")
    masses = (totals > 0) * (
        1.0 if data.sample.weights is None else data.sample.shares * data.sample.size
    )
    parts = votes * (masses / totals.clip(1))[:, None]
    confusion = np.stack([parts[rows].sum(axis=0) for rows in data.members])
    return confusion, masses.sum() ** 2 / (masses**2).sum()


def _error(confusion: Array) -> float:
    count = len(confusion)
    return float((confusion[:, :count] * (1 - np.eye(count))).sum() / confusion.sum())


def _blend(unseen: Array, apparent: Array) -> Array:
    """The .632+ rule: the more a classifier overfits, the less its apparent errors count."""
    chance = _error(np.outer(apparent.sum(axis=1), apparent.sum(axis=0)))
    gap, room = _error(unseen) - _error(apparent), chance - _error(apparent)
    weight = 0.632 / (1 - 0.368 * (np.clip(gap / room, 0, 1) if room > 0 else 0))
    return weight * unseen * apparent.sum() / unseen.sum() + (1 - weight) * apparent


def _interval(error: float, size: float, level: Array) -> tuple[float, float]:
    wrong, right, inverse = error * size, (1 - error) * size, special().betaincinv
    low = inverse(wrong, right + 1, (1 - level) / 2) if error > 0 else 0
    return float(low), float(inverse(wrong + 1, right, (1 + level) / 2) if error < 1 else 1)
