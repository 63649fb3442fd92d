"""Measurements, each written to the page beside it. Run from the repository root; not installed with the package."""
