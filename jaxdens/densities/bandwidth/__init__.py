"""Bandwidths, given or chosen from the data, as roots (see `jaxdens.engine.roots`)."""
