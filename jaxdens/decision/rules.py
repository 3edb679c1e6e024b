"""From ``(classes, m)`` log densities to posterior probabilities and decisions."""

import numpy as np

from jaxdens.engine.arrays import Array, constant, matmul, namespace


def log(values: Array) -> Array:
    """Minus infinity at zero, with no NaN in its derivative."""
    xp = namespace(values)
    return xp.where(values == 0, -np.inf, xp.log(xp.where(values == 0, 1, values)))


def _relative(logs: Array, priors: Array) -> Array:
    """Log joint densities less their largest.

    ``priors`` may differ from point to point. They decide between classes whose densities are all
    zero, or all infinite.
    """
    xp, weights = namespace(logs, priors), log(priors.reshape(len(priors), -1))
    joint = logs + weights
    top = constant(joint.max(axis=0))
    if xp is np and np.isfinite(top).all():
        return joint - top
    logs = xp.where(weights == -np.inf, -np.inf, logs)
    peak = constant(logs.max(axis=0))
    joint = xp.where(xp.isinf(peak), xp.where(logs == peak, 0, -np.inf), logs) + weights
    return joint - constant(joint.max(axis=0))


def posterior(logs: Array, priors: Array) -> Array:
    odds = namespace(logs, priors).exp(_relative(logs, priors))
    return odds / odds.sum(axis=0)


def log_posterior(logs: Array, priors: Array) -> Array:
    xp, relative = namespace(logs, priors), _relative(logs, priors)
    # Leaving out the leading one keeps the digits of a probability that is nearly one.
    leads = relative == 0
    rest = xp.where(leads, xp.expm1(relative), xp.exp(relative)).sum(axis=0)
    return relative - xp.log1p(rest + (leads.sum(axis=0) - 1))


def decide(logs: Array, priors: Array, loss: Array) -> Array:
    """The row of ``loss`` that has least risk, or the likeliest class; -1 where there is NaN."""
    xp = namespace(logs, priors, loss)
    if loss is None:
        merits = logs + log(priors.reshape(len(priors), -1))
        top = merits.max(axis=0)
        if xp is np and np.isfinite(top.sum()):
            return _first_at(merits, top)
        merits = _relative(logs, priors)
    else:  # Taking off what a class costs in any case keeps small differences in risk.
        merits = -matmul(loss - loss.min(axis=0), posterior(logs, priors))
    top = merits.max(axis=0)
    return xp.where(xp.isnan(top), -1, _first_at(merits, top))


def _first_at(merits: Array, top: Array) -> Array:
    if namespace(merits) is not np or len(merits) > 100:
        return merits.argmax(axis=0)
    # NumPy's `argmax` is slow along a short axis.
    behind = merits[0] != top
    choices = behind.astype(np.int8)
    for row in merits[1:-1]:
        behind &= row != top
        choices += behind
    return choices
