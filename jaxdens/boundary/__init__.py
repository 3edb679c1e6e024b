"""The NumPy face: checks, dtypes, padding, chunking and pytrees. It holds no statistics."""
