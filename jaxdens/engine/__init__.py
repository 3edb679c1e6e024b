"""Compiled array functions. They check nothing and know no estimator."""

from jaxdens.engine.grids import gridded_sum
from jaxdens.engine.likelihood import grid_log_likelihood
from jaxdens.engine.neighbours import kth_distance
from jaxdens.engine.newton import Status
from jaxdens.engine.optimiser import minimize
from jaxdens.engine.sums import kernel_logsumexp

__all__ = [
    "Status",
    "grid_log_likelihood",
    "gridded_sum",
    "kernel_logsumexp",
    "kth_distance",
    "minimize",
]
