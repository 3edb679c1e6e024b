"""Compiled array functions. They check nothing and know no estimator."""

from jaxdens.engine.sums import kernel_logsumexp

__all__ = ["kernel_logsumexp"]
