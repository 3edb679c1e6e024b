"""Choosing a bandwidth by name, and saying so when a search ends at its edge."""

import numpy as np

from jaxdens.boundary.checks import check_choice
from jaxdens.boundary.samples import Sample, thin
from jaxdens.boundary.warnings import warn
from jaxdens.densities.bandwidth import plugin, validation
from jaxdens.densities.bandwidth.problem import Problem, pose
from jaxdens.densities.bandwidth.rules import RULES, covariance_root, scott_factor
from jaxdens.densities.domain import Domain
from jaxdens.engine import plans, roots
from jaxdens.engine.arrays import Array, is_traced, namespace

SELECTORS = {
    "sheather-jones": plugin.sheather_jones,
    "plugin": plugin.direct,
    "cv-ml": validation.by_likelihood,
    "cv-ls": validation.by_least_squares,
}
_EDGES = (
    "its lower edge, below which it would only resolve the ties in rounded or repeated values",
    "its upper edge, since the data look uniform between the bounds or round the period",
    "the finest scale that it can resolve, which is far below the data's spread",
)


def choose(name: str, sample: Sample, domain: Domain | None) -> Array:
    """The root of the covariance that a rule or a selector gives the kernel."""
    dim, whole = sample.layout.dim, sample
    sample = thin(sample) if sample.streamed else sample
    unrolled = sample if domain is None else domain.unroll(sample)
    if name in RULES:
        scale, factor = RULES[name]
        exact = scale is covariance_root and sample is not whole
        root = scale(whole if exact else unrolled) * factor(whole.size, dim)
    else:
        select = SELECTORS[check_choice(name, "bandwidth", RULES | SELECTORS)]
        problem = pose(unrolled, domain or Domain.open(dim))
        root, limited = select(problem)
        root = root if sample is whole else root * scott_factor(whole.size / sample.size, dim)
        root = _within_edges(name, root, limited, problem)
        root = root * (problem.units if root.ndim < 2 else problem.units[:, None])
    if dim == 1:
        return root.reshape(())
    return _for_walls(root, sample, domain) if domain is not None and root.ndim == 2 else root


def _for_walls(root: Array, sample: Sample, domain: Domain) -> Array:
    """The root without its tilt, where that would harm a fold.

    Two mirrors pile a tilted kernel's mass into one corner and draw it out of the next.
    """
    xp, dim = namespace(root, sample.points, domain.low), len(root)
    upright = roots.conditional_widths(root)
    if domain.folds > plans.FOLDED_AXES:
        return upright
    if domain.mirrored.sum() < 2:
        return root
    (low, high), margins = domain.ends, 3 * roots.axis_widths(root, dim)
    near = ((sample.points < low + margins) | (sample.points > high - margins)) & domain.mirrored
    cornered = ((near.sum(axis=1) > 1) & (sample.shares > 0)).any()
    return xp.where(cornered, xp.diag(upright), root)


def _within_edges(name: str, root: Array, limited: Array, problem: Problem) -> Array:
    """``limited``: the selector could not have resolved a narrower kernel."""
    floors, ceilings = problem.floors, problem.ceilings
    if root.ndim < 2:
        widths, root = root, namespace(root, floors, ceilings).clip(root, floors, ceilings)
    else:
        widths, root, ceilings = roots.conditional_widths(root), roots.widen(root, floors), np.inf
    if not is_traced(widths, floors, ceilings, limited):
        ends = zip((widths <= floors, widths >= ceilings, limited), _EDGES, strict=True)
        for flags, edge in [end for end in ends if np.any(end[0])][:1]:
            axes = f" on axes {np.flatnonzero(flags).tolist()}" if np.size(flags) > 1 else ""
            warn(f"the {name!r} search ended{axes} at {edge}; pass numbers for another bandwidth")
    return root
