"""Compiled array functions. They check nothing and know no estimator."""

from jaxdens.engine.grids import gridded_sum
from jaxdens.engine.sums import kernel_logsumexp

__all__ = ["gridded_sum", "kernel_logsumexp"]
