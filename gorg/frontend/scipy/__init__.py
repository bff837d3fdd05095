"""SciPy's functions on nodes."""
