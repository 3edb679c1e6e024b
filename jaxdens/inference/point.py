"""Point estimates: maximum likelihood, maximum a posteriori, and the method of moments."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxdens.boundary.arrays import describe, is_jax
from jaxdens.boundary.warnings import warn
from jaxdens.engine.arrays import is_traced
from jaxdens.engine.entry import entry
from jaxdens.engine.newton import Status
from jaxdens.inference.fit import Fit
from jaxdens.inference.matching import MOMENTS
from jaxdens.inference.reading import read_model
from jaxdens.inference.running import run
from jaxdens.inference.solving import first_bad_row


def fit_mle(
    model: Any,
    data: Any,
    *,
    init: Mapping[str, ArrayLike] | None = None,
    fixed: Mapping[str, ArrayLike] | None = None,
    constraints: Mapping[str, Any] | None = None,
    weights: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    right_censored: ArrayLike | None = None,
    left_censored: ArrayLike | None = None,
    truncated: tuple[Any, Any] | None = None,
    batch: bool = False,
) -> Fit:
    """The parameters that maximise ``sum_i log p(x_i | params)``, found by autodiff.

    A fit that reaches no maximum has ``converged`` false, and warns unless it is traced.

    Parameters
    ----------
    model : family class or function
        Such as ``jd.Gamma``, or a JAX function ``logpdf(params, x)`` of a dict and one row.
    data : array, or tuple or dict of arrays
        One observation for each index of the first axis.
    init : dict, optional
        First guesses. For a function they also name the parameters and give their shapes.
    fixed : dict, optional
        Parameters to hold at given values.
    constraints : dict, optional
        ``(low, high)`` with ``None`` for an open side, ``"positive"``, ``"simplex"`` or
        ``"covariance"``.
    weights, counts : (n,) array, optional
        Relative weights, and how often each row occurred.
    right_censored, left_censored : (n,) boolean array, optional
        The rows whose true values are only known to be above ``x``, or at most ``x``.
    truncated : (low, high), optional
        Only values within these bounds, both included, could have been seen.
    batch : bool
        Fit each row of ``data`` on its own. Masks and weights are ``(n,)`` or ``(fits, n)``.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import jaxdens as jd
    >>> fit = jd.fit_mle(jd.Exponential, [1.0, 2.0, 3.0, 10.0])
    >>> print(f"{fit.params['rate']:.3f} +- {fit.stderr['rate']:.3f}")
    0.250 +- 0.125
    """
    return _fit(
        model,
        data,
        None,
        init=init,
        fixed=fixed,
        constraints=constraints,
        weights=weights,
        counts=counts,
        right_censored=right_censored,
        left_censored=left_censored,
        truncated=truncated,
        batch=batch,
    )


def fit_map(model: Any, data: Any, prior: Any, **options: Any) -> Fit:
    """The parameters that maximise ``sum_i log p(x_i | params) + log prior(params)``.

    This is the mode in the parameters as they are named. The other arguments are `fit_mle`'s.

    Parameters
    ----------
    prior : dict of densities, or function
        A parameter that the dict leaves out has a flat prior, and a density's support bounds its
        parameter. A function is ``log_prior(params)``.

    Examples
    --------
    >>> import jaxdens as jd
    >>> fit = jd.fit_map(jd.Bernoulli, [1, 1, 1], {"p": jd.Beta(2, 2)})
    >>> print(f"{fit.params['p']:.3f}")
    0.800
    """
    if prior is None:
        raise TypeError("prior must be a dict of densities or a function; for none, use fit_mle")
    return _fit(model, data, prior, **options)


def fit_moments(
    family: Any,
    data: ArrayLike,
    *,
    fixed: Mapping[str, ArrayLike] | None = None,
    weights: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    batch: bool = False,
) -> Fit:
    """The family's member with the data's mean and, as needed, variance (divisor n).

    `GEV` also matches the skewness, and `StudentT` the kurtosis. Only `Binomial`'s ``n`` can be
    fixed. The other arguments are `fit_mle`'s.

    Examples
    --------
    >>> import jaxdens as jd
    >>> jd.fit_moments(jd.Gamma, [1.0, 3.0]).density
    Gamma(shape=4, rate=2)
    """
    if not isinstance(family, type) or family not in MOMENTS:
        raise TypeError(
            f"family must be the class of a family with moments, not {family!r}; use fit_mle"
        )
    if set(fixed or ()) - {"n"}:
        raise ValueError("fit_moments can fix only Binomial's n; to fix others, use fit_mle")
    options: dict[str, Any] = {"fixed": fixed, "weights": weights, "counts": counts, "batch": batch}
    return _fit(family, data, None, by_moments=True, **options)


@entry
def _fit(source: Any, data: Any, prior: Any, *, by_moments: bool = False, **options: Any) -> Fit:
    with np.errstate(over="ignore", invalid="ignore"):
        model = read_model(source, data, prior, **options)
    fit = Fit(model, by_moments, not isinstance(data, list) and is_jax(data))
    status = fit._solution.status
    if is_traced(status) or (status == Status.CONVERGED).all():
        return fit
    if not by_moments and (status == Status.BAD_START).any():
        _refuse_start(fit)
    warn(fit.message)
    return fit


def _refuse_start(fit: Fit) -> None:
    solution = fit._solution
    member = tuple(np.argwhere(solution.status == Status.BAD_START)[0])
    row = run(first_bad_row, fit._model, solution.u)[member]
    start = ", ".join(f"{name}={describe(value[member])}" for name, value in fit.params.items())
    if row < 0:
        raise ValueError(
            f"the prior, or the posterior's curvature, is not finite at the start ({start}); "
            "pass an init at which it is"
        )
    place = f"row {member[0]}, column {row}" if member else f"row {row}"
    raise ValueError(
        f"data must be within the model's support, but the log density of {place}, or its "
        f"gradient, is not finite at the start ({start}); check that row, or pass another init"
    )
