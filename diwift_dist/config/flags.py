"""Settings as users write them: in a YAML file, in an earlier run's config.json, and as flags."""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from diwift_dist.config import Settings
from diwift_dist.errors import InputError
from diwift_dist.flags import RUN_FLAGS
from diwift_dist.storage import Location

FLAGS = {flag.key: flag.name for flag in RUN_FLAGS if flag.parse is None and flag.type is not bool}
"""By key, the flags that take a setting's value as it is."""


def flattened(settings: Settings) -> dict[str, Any]:
    """JSON values by dotted key."""
    values: dict[str, Any] = {}
    for section, content in settings.model_dump(mode="json").items():
        parts = content.items() if isinstance(content, dict) else [("", content)]
        values |= {f"{section}.{name}".rstrip("."): value for name, value in parts}
    return values


def as_flag(key: str, value: Any) -> list[str]:
    """The setting's own flag, once for each item of a list; `--set` where it has none or that cannot say the value."""
    if key == "selection.monotone" and value and all(value.values()):
        return [word for name, sign in value.items() for word in ("--increasing" if sign > 0 else "--decreasing", name)]
    items = value if isinstance(value, list) else [value]
    if key in FLAGS and items and all(isinstance(item, str | int | float) for item in items):
        return [word for item in items for word in (FLAGS[key], str(item))]
    return as_assignment(key, value)


def as_assignment(key: str, value: Any) -> list[str]:
    return ["--set", f"{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"]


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


class _Loader(yaml.SafeLoader):
    """YAML 1.1 reads `no` and `on` as booleans and 2024-01-01 as a date, but here they are names of columns."""


def _flag_or_text(loader: _Loader, node: yaml.Node) -> Any:
    return {"true": True, "false": False}.get(node.value.lower(), node.value)


_Loader.add_constructor("tag:yaml.org,2002:bool", _flag_or_text)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _flag_or_text)


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        for mark in filter(None, (getattr(error, name, None) for name in ("context_mark", "problem_mark"))):
            mark.buffer = None  # or the message would quote the line, which may hold a password
        raise InputError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None


def load_settings(file: str | None, changes: Mapping[str, Any], carried: Mapping[str, Any] | None = None) -> Settings:
    """The defaults, then what is carried over from an earlier run, then the file, then changes by dotted key."""
    return Settings().updated(carried or {}).updated(_read(Location.of(file)) if file else {}).updated(changes)


def _read(file: Location) -> dict[str, Any]:
    try:
        tree = parse_yaml(file.read_bytes(), str(file)) or {}
    except OSError as error:
        raise InputError(f"Cannot read the config file {file}: {error.strerror or error}") from None
    if not isinstance(tree, dict):
        raise InputError(f"{file} must map sections to settings, such as `selection: {{max_columns: 6}}`")
    if tree.get("format") == "diwift-run":
        tree = tree.get("settings", {})
    return {str(key): value for key, value in tree.items() if value is not None}
