"""Boosted trees. Nothing else calls LightGBM."""
