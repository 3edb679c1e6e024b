"""Posteriors: on a grid, conjugate, by Laplace's approximation and by MCMC."""
