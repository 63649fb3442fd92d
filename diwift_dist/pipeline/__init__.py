"""The order of stages, written against the Executor protocol."""
