"""Whether Markov chains have mixed: rank-normalised split R-hat and effective sample size.

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021). Draws have the
shape ``(numbers, chains, draws)``.
"""

import numpy as np

from jaxdens.engine.arrays import Array, namespace
from jaxdens.engine.special import special


def diagnose(draws: Array) -> tuple[Array, Array]:
    """R-hat, the worse of those for location and spread, and the effective size in the bulk."""
    xp, half = namespace(draws), draws.shape[-1] // 2
    split = xp.concatenate([draws[..., :half], draws[..., -half:]], axis=1)
    scores = _normal_scores(split)
    folded = _normal_scores(abs(split - xp.median(split, axis=(1, 2), keepdims=True)))
    return xp.maximum(_rhat(scores), _rhat(folded)), _effective_size(scores)


def _normal_scores(draws: Array) -> Array:
    """Ties are ranked in order, so that chains which never move fail."""
    xp, flat = namespace(draws), draws.reshape(len(draws), -1)
    scores = special().ndtri((np.arange(flat.shape[1]) + 5 / 8) / (flat.shape[1] + 1 / 4))
    ranks = xp.argsort(xp.argsort(flat, axis=1, stable=True), axis=1)
    return xp.asarray(scores, draws.dtype)[ranks].reshape(draws.shape)


def _variances(draws: Array) -> tuple[Array, Array]:
    """Within chains, and in all."""
    within, length = draws.var(axis=2, ddof=1).mean(axis=1), draws.shape[2]
    return within, within * (length - 1) / length + draws.mean(axis=2).var(axis=1, ddof=1)


def _rhat(draws: Array) -> Array:
    within, total = _variances(draws)
    return (total / within) ** 0.5


def _effective_size(draws: Array) -> Array:
    xp, (_, chains, length) = namespace(draws), draws.shape
    spectrum = xp.fft.rfft(draws - draws.mean(axis=2, keepdims=True), 2 * length)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    lagged = xp.fft.irfft(power)[:, : length - length % 2] / length
    within, total = _variances(draws)
    correlations = 1 - (within[:, None] - lagged) / total[:, None]
    correlations = xp.where(np.arange(lagged.shape[1]) == 0, 1, correlations)
    # Geyer's rule: sums of neighbouring lags are positive and falling, until noise takes over.
    pairs = xp.minimum.accumulate(correlations[:, ::2] + correlations[:, 1::2], axis=1)
    time = 2 * pairs.clip(0).sum(axis=1) - 1
    return chains * length / time.clip(1 / float(np.log10(chains * length)))
