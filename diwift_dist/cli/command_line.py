"""From Settings back to a command that a shell can run."""

import json
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from diwift_dist.config import Settings

_FLAGS = {
    "seed": "--seed",
    "selection.price": "--price",
    "selection.max_columns": "--max-columns",
    "stability.bootstraps": "--bootstraps",
    "stability.alpha": "--alpha",
    "stability.previous": "--previous",
    "engine.kind": "--engine",
}


def command_line(command: str, settings: Settings, more: Sequence[str] = ()) -> str:
    """Every setting that is not at its default becomes a flag or a --set."""
    defaults = dict(_flattened(Settings()))
    words = ["diwift", command, *(f"./{path}" if path.startswith("-") else path for path in settings.data.tables)]
    for key, value in _flattened(settings):
        if value == defaults[key] or key == "data.tables":
            continue
        section, _, name = key.partition(".")
        if section == "data" and isinstance(value, str):  # --set would read a name such as [id] as a list
            words += [f"--{name.replace('_', '-')}", value]
        elif key in _FLAGS and not (key == "selection.price" and settings.selection.max_columns):
            words += [_FLAGS[key], str(value)]
        else:
            words += ["--set", f"{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"]
    return shlex.join([*words, *more])


def _flattened(settings: Settings) -> Iterator[tuple[str, Any]]:
    for section, content in settings.model_dump(mode="json").items():
        if isinstance(content, dict):
            yield from ((f"{section}.{name}", value) for name, value in content.items())
        else:
            yield section, content
