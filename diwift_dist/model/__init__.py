"""A fitted model as plain NumPy data, and the one path that scores it. Nothing here imports torch."""

from diwift_dist.model.model import Explanation, Model

__all__ = ["Explanation", "Model"]
