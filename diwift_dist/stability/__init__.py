"""How far selections agree between retrains, and how to make them agree more."""

from diwift_dist.stability.measure import Comparison, Stability, compare, global_stability, nogueira, per_row_stability

__all__ = ["Comparison", "Stability", "compare", "global_stability", "nogueira", "per_row_stability"]
