"""Measuring a finished model on held-out rows."""
