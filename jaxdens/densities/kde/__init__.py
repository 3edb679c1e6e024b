"""Kernel density estimation, from its parts: kernels, a domain, masses and sections."""
