"""From settings back to the words of `diwift run` that give them."""

import json
from typing import Any

from diwift_dist.config import Settings
from diwift_dist.flags import RUN_FLAGS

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
