"""The routing tree: find splits, grow, prune."""
