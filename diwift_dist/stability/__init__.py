"""Measure and control how much a selection changes between retrains."""
