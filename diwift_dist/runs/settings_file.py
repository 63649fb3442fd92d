"""Settings from a YAML file, or from an earlier run's config.json."""

from collections.abc import Mapping
from typing import Any

import yaml

from diwift_dist.config import Settings
from diwift_dist.errors import InputError
from diwift_dist.storage import Location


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
