"""Measurements behind the figures in docs/. Run from the repository root; not installed with the package."""
