"""Passes that rule columns out for the whole table."""
