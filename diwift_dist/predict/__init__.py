"""Predicting for new rows: how they are read, which are suspect, and whether a batch may be trusted."""
