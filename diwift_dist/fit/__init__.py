"""The stages of one fit, in order. Start at `fit.py`."""
