"""Compiled array functions. They check nothing and know no estimator."""

from jaxdens.engine.grids import gridded_sum
from jaxdens.engine.newton import Status
from jaxdens.engine.optimiser import minimize
from jaxdens.engine.sums import kernel_logsumexp

__all__ = ["Status", "gridded_sum", "kernel_logsumexp", "minimize"]
