"""A grid that the caller has chosen."""

import math
from typing import Any

import numpy as np

from jaxdens.boundary.arrays import as_floats
from jaxdens.boundary.checks import require
from jaxdens.engine.arrays import is_traced, namespace
from jaxdens.inference.bayes.lattice import Axis, Lattice
from jaxdens.inference.bayes.tables import Table
from jaxdens.inference.constraints import Interval
from jaxdens.inference.model import Model, Params
from jaxdens.inference.parameters import read_dict

MOST_NODES = 2**24


def read_axes(grid: Any) -> Params:
    """Each parameter's nodes, in increasing order."""
    axes = {}
    for name, nodes in read_dict(grid, "grid").items():
        label = f"grid[{name!r}]"
        nodes = as_floats(nodes, label)
        if nodes.ndim != 1 or len(nodes) < 3:
            raise ValueError(
                f"{label} must be a 1-D array of three or more nodes, not of shape {nodes.shape}; "
                "to hold a parameter at one value, use fixed="
            )
        axes[name] = require(nodes, abs(nodes) < np.inf, label, "finite", "drop such nodes")
    size = math.prod(map(len, axes.values()))
    if size > MOST_NODES:
        raise ValueError(
            f"grid has {size:,} nodes, and the most is {MOST_NODES:,}; pass grid=None for one that "
            "needs few, or use mcmc_posterior"
        )
    for name, nodes in axes.items():
        nodes = nodes if is_traced(nodes) else np.unique(nodes.astype(np.float64))
        axes[name] = namespace(nodes).sort(nodes)
    return axes


def first_values(axes: Params, prior: Any, fixed: Any) -> Params:
    """An ``init`` that names those of a function's parameters that nothing else does."""
    named = read_dict(fixed, "fixed") | ({} if callable(prior) else read_dict(prior, "prior"))
    return {name: nodes[len(nodes) // 2] for name, nodes in axes.items() if name not in named}


def tabulate(model: Model, axes: Params) -> Table:
    """The prior on the nodes."""
    if axes.keys() != model.free.keys() or any(model.free.values()):
        raise ValueError(
            f"grid must have nodes for each free parameter ({', '.join(model.free)}), and each "
            f"must be one number, but it names {', '.join(axes) or 'none'}; or pass grid=None"
        )
    parts, allowed = [], np.ones((), bool)
    for name in model.free:
        nodes, space = model.frame(name).standardise(axes[name]), model.case.spaces[name]
        assert isinstance(space, Interval)
        low, high = (
            far if end is None else end for end, far in zip(space, (-np.inf, np.inf), strict=True)
        )
        xp = namespace(nodes, low, high)
        parts.append(Axis.of(nodes, xp.stack([nodes[0] - low, high - nodes[-1]]).clip(0)))
        allowed = allowed[..., None] & (nodes >= low) & (nodes <= high)
    lattice = Lattice(tuple(parts), np.zeros(len(parts)), None)
    nodes = dict(zip(model.free, lattice.points().T, strict=True))
    log_volume = namespace(allowed).where(allowed.ravel(), 0.0, -np.inf)
    table = Table.of_prior(model, lattice, nodes, log_volume)
    if not is_traced(table.log_peak) and not np.isfinite(table.log_peak):
        raise ValueError("the prior is zero at every node of the grid; move the grid to its mass")
    return table
