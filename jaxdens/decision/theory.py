"""A classifier's error rate, if its densities and priors are the truth, and bounds on that."""

from itertools import combinations
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxdens.boundary.arrays import on_host
from jaxdens.boundary.checks import check_size
from jaxdens.boundary.random import read_seed
from jaxdens.decision import rules
from jaxdens.decision.classifier import BayesClassifier
from jaxdens.densities.base import ProperDensity
from jaxdens.engine.arrays import (
    Array,
    constant,
    is_traced,
    matmul,
    namespace,
    without_derivative,
)
from jaxdens.engine.entry import entry
from jaxdens.engine.quadratic_forms import QuadraticForm
from jaxdens.engine.search import solve_increasing
from jaxdens.engine.special import special


class BayesError(NamedTuple):
    """The result of `bayes_error`. A rejection is not an error, but it adds to the risk."""

    error: Array
    per_class: Array  # The chance of an error, given each true class.
    risk: Array
    stderr: Array  # Of the error. It is zero if the result is exact.
    confusion: Array  # The chance of each decision (column), given each true class (row).


@entry
def bayes_error(clf: BayesClassifier, *, draws: int = 100_000, seed: Any = 0) -> BayesError:
    """How often a classifier errs, and its expected loss, on data from its own model.

    For two normal classes the result is exact. Otherwise it comes from so many ``draws`` of each.

    Examples
    --------
    >>> import jaxdens as jd
    >>> print(f"{bayes_error(jd.BayesClassifier([jd.Normal(0, 1), jd.Normal(2, 1)])).error:.6f}")
    0.158655
    """
    host = _checked(clf)._host
    priors, costs, count = host._priors, host._costs, len(host.densities)
    exact = count == 2 and host._structure is not None
    with np.errstate(all="ignore"):
        confusion = (
            _two_normals(host) if exact else _simulate(host, check_size(draws, "draws"), seed)
        )
    per_class = (confusion[:, :count] * (1 - np.eye(count))).sum(axis=1)
    # Half a case of each kind keeps a run with no errors from looking exact.
    rates = (per_class * draws + 0.5) / (draws + 1)
    stderr = 0 * rates.sum() if exact else matmul(priors**2, rates * (1 - rates) / draws) ** 0.5
    risk = matmul(priors, (confusion * costs.T).sum(axis=1))
    return BayesError(
        *map(clf._give, (matmul(priors, per_class), per_class, risk, stderr, confusion))
    )


def chernoff_bound(clf: BayesClassifier) -> Array:
    """The least ``P1^b P2^(1 - b) integral p1^b p2^(1 - b)``, which bounds the least error rate.

    The classes must be normal. For more than two, it is the sum over all pairs.
    """

    def best(form: QuadraticForm) -> Array:
        fixed, xp = jax.tree.map(constant, form), namespace(*form)
        place = solve_increasing(lambda t: -fixed.slope(-special(t).expit(t)), fixed.c, limit=32)
        tried = xp.stack([special(place).expit(xp.nan_to_num(place)), 0 * fixed.c, 0 * fixed.c + 1])
        return form.cumulant(-tried).min()

    return _bound(clf, best, "chernoff_bound")


def bhattacharyya_bound(clf: BayesClassifier) -> Array:
    """`chernoff_bound` with ``b = 1/2``, which is looser.

    Examples
    --------
    >>> import jaxdens as jd
    >>> print(f"{bhattacharyya_bound(jd.BayesClassifier([jd.Normal(0, 1), jd.Normal(2, 1)])):.4f}")
    0.3033
    """
    return _bound(clf, lambda form: form.cumulant(0 * form.c - 0.5), "bhattacharyya_bound")


@entry
def _bound(clf: BayesClassifier, exponent: Any, name: str) -> Array:
    host, total = _checked(clf)._host, 0
    normals, priors = host._normals(name), host._priors
    xp = namespace(*normals, priors)
    for i, j in combinations(range(len(priors)), 2):
        both, form = priors[i] * priors[j] != 0, normals.log_ratio(i, j)
        odds = xp.log(xp.where(both, priors[i], 1) / xp.where(both, priors[j], 1))
        with np.errstate(all="ignore"):
            total += both * priors[i] * xp.exp(exponent(form.moved(1, odds)))
    return clf._give(total)


def _checked(clf: Any) -> BayesClassifier:
    if not isinstance(clf, BayesClassifier):
        raise TypeError(f"clf must be a BayesClassifier, not {clf!r}")
    return clf


def _two_normals(clf: BayesClassifier) -> Array:
    """The decision changes only where the log ratio of the densities passes one of a few levels."""
    normals, priors, costs = clf._normals("bayes_error"), clf._priors, clf._costs
    xp = namespace(*normals, priors, costs)
    first, second = np.transpose(list(combinations(range(len(costs)), 2)))
    regrets = (costs[first] - costs[second]) * priors
    crosses = regrets[:, 0] * regrets[:, 1] < 0
    safe = xp.where(crosses[:, None], abs(regrets), 1)
    levels = xp.sort(xp.log(safe[:, 1]) - xp.log(safe[:, 0]))
    probes = xp.concatenate([levels[:1] - 1, (levels[1:] + levels[:-1]) / 2, levels[-1:] + 1])
    choices = rules.decide(xp.stack([probes, 0 * probes]), priors, clf._loss)

    def chances(own: int) -> Array:
        form = normals.log_ratio(own, 1 - own)
        tails = [form.moved(1 - 2 * own, -level).tails() for level in levels]
        below, above = (xp.stack(side) for side in zip(*tails, strict=True))
        # Of two ways to take a difference, the smaller tails keep more digits.
        between = xp.where(below[1:] < above[:-1], below[1:] - below[:-1], above[:-1] - above[1:])
        masses = xp.concatenate([below[:1], between.clip(0), above[-1:]])
        return (masses * (choices == np.arange(len(costs))[:, None])).sum(axis=1)

    return xp.stack([chances(0), chances(1)]) + 0 * (priors.sum() + costs.sum())


def _simulate(clf: BayesClassifier, draws: int, seed: Any) -> Array:
    if not draws:
        raise ValueError("draws must be at least 1, not 0")
    random, rows = read_seed(seed), []
    for label, density in zip(clf._labels.values, clf.densities, strict=True):
        own = random.random(())
        own = (own * 2**30).astype(np.int32) if is_traced(own) else int(own * 2**30)
        if isinstance(density, ProperDensity):
            points = density.sample(draws, seed=own)
        elif hasattr(getattr(density, "source", None), "rvs"):
            points = density.source.rvs(size=draws, random_state=own)  # type: ignore[attr-defined]
        else:
            raise TypeError(f"class {label!r} has a density with no sampler; use estimate_error")
        choices = on_host(clf.decide(on_host(points).reshape(draws, -1))).ravel()
        shares = (choices == np.arange(len(clf._costs))[:, None]).mean(axis=1)
        rows.append(shares + namespace(choices).where((choices < 0).any(), np.nan, 0))
    return without_derivative(namespace(*rows).stack(rows), clf)
