"""The selector beside the published method and every baseline: `python -m benchmarks.selection --help`."""
