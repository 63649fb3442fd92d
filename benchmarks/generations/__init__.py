"""Models that are each trained only on the log of the one before."""
