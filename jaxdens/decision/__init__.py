"""Bayes decisions: the classifier, Gaussian discriminants, and error rates."""
