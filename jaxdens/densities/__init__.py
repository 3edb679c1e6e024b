"""The density interface and the estimators that follow it."""
