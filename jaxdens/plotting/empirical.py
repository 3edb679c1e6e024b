"""The distribution of weighted and censored rows, with no model."""

import numpy as np

from jaxdens.engine.arrays import Array


def empirical(groups: dict[str, tuple[Array, Array]]) -> tuple[Array, Array, Array]:
    """The distinct exact values, their masses, and the cdf at the middle of each step.

    ``groups`` has values and weights under "exact", "above" and "below". This is Kaplan and Meier's
    estimate. Turnbull's iteration shares out rows that are only known to lie at or below a value.
    """
    values = np.unique(np.concatenate([x for x, _ in groups.values()]))
    exact, above, below = (
        np.bincount(values.searchsorted(groups[name][0]), groups[name][1], len(values))
        if name in groups
        else np.zeros(len(values))
        for name in ("exact", "above", "below")
    )
    masses = exact + below
    for _ in range(100 if below.any() else 1):
        events = exact + masses * _from_here_up(below / masses.cumsum().clip(1e-300))
        hazards = events / _from_here_up(events + above)
        masses = hazards * np.append(1, (1 - hazards[:-1]).cumprod())
    seen = exact > 0
    return values[seen], masses[seen], (masses.cumsum() - masses / 2)[seen]


def _from_here_up(values: Array) -> Array:
    return values[::-1].cumsum()[::-1]
