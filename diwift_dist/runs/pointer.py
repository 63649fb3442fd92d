"""The former name of `registry.resolve_run`."""

from diwift_dist.runs.registry import resolve_run as follow_pointer

__all__ = ["follow_pointer"]
