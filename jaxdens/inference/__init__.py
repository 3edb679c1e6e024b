"""Parameter estimation: one model and log posterior, point estimates, and their uncertainty."""
