"""The published method and the baselines of its paper: `python -m benchmarks.paper --help`."""
