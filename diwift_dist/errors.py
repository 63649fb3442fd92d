"""Errors whose message is written for the user; the command line shows them without a traceback."""


class DiwiftError(Exception):
    """A failure with a known cause."""

    exit_code = 1


class InputError(DiwiftError, ValueError):
    """A table, setting or saved model that cannot be used as given."""

    exit_code = 2


class EngineError(DiwiftError, RuntimeError):
    """A cluster or server that cannot do what was asked."""


class StorageError(DiwiftError):
    """A file that cannot be written, or a folder that another run holds."""


class DivergenceError(DiwiftError, ArithmeticError):
    """A solver or a training loop whose numbers left the finite range."""
