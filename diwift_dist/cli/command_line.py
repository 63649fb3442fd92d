"""From Settings back to a command that a shell can run."""

import shlex
from collections.abc import Sequence

from diwift_dist.config import Settings
from diwift_dist.config.flags import as_assignment, as_flag, flattened


def command_line(command: str, settings: Settings, more: Sequence[str] = ()) -> str:
    """Every setting that is not at its default becomes a flag or a --set."""
    defaults = flattened(Settings())
    words = ["diwift", command, *(f"./{path}" if path.startswith("-") else path for path in settings.data.tables)]
    for key, value in flattened(settings).items():
        if value == defaults[key] or key == "data.tables":
            continue
        in_every_command = key.startswith(("seed", "data.", "engine.")) and not isinstance(value, list)
        clashes = key == "selection.price" and settings.selection.max_columns
        words += (as_flag if (command == "run" or in_every_command) and not clashes else as_assignment)(key, value)
    return shlex.join([*words, *more])
