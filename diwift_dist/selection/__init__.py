"""Growing, pruning and choosing routing trees, in NumPy."""
