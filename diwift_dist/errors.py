"""Errors whose message is written for the user; the command line shows them without a traceback."""

from collections.abc import Sequence
from typing import Any


class DiwiftError(Exception):
    """A failure with a known cause."""

    exit_code = 1


class InputError(DiwiftError, ValueError):
    """A table, setting or saved model that cannot be used as given."""

    exit_code = 2


class ChangedInputError(InputError):
    """A batch in which `columns` no longer hold what they held in training, so no prediction was released."""

    def __init__(self, message: str, columns: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.columns = list(columns)


class ChangedInputWarning(UserWarning):
    """Predictions were made for a batch in which a column no longer holds what it held in training."""


class EngineError(DiwiftError, RuntimeError):
    """A cluster or server that cannot do what was asked."""


class StorageError(DiwiftError):
    """A file that cannot be written, or a folder that another run holds."""


class FolderBusyError(StorageError):
    """A live run holds the folder."""

    def __init__(self, folder: object, holder: str = "") -> None:
        super().__init__(folder, holder)

    def __str__(self) -> str:
        folder, holder = self.args
        return f"Another run{holder and f' ({holder})'} is writing to {folder}; wait for it, or choose another folder"


class RemoteStorageError(StorageError, OSError):
    """A store that refuses a request, or does not answer."""


class DivergenceError(DiwiftError, ArithmeticError):
    """A solver or a training loop whose numbers left the finite range."""


class FetchError(InputError):
    """Cells that a row needs were not supplied, so no prediction was made.

    `columns` names them. `known` holds all that was given or fetched before; pass it to the same method to carry on.
    """

    def __init__(self, message: str, columns: Sequence[str] = (), known: Any = None) -> None:
        super().__init__(message)
        self.columns, self.known = list(columns), known
