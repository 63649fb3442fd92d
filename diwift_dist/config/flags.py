"""From settings back to the words of `diwift run` that give them."""

import json
from typing import Any

from diwift_dist.config import Settings

_NAMED_AFTER_THEIR_SETTING = (
    "seed",
    "selection.price",
    "selection.max_columns",
    "selection.always",
    "selection.objective",
    *(f"selection.{name}" for name in ("costs", "max_cost", "cost_cap", "agreement")),
    "decision.positive",
    "decision.false_positive_cost",
    "decision.false_negative_cost",
    "decision.alert_budget",
    "decision.false_positive_rate",
    "review.on_suspect_input",
    "review.reason_codes",
    "stability.bootstraps",
    "stability.alpha",
    "stability.previous",
    *(f"data.{name}" for name in ("target", "task", "valid", "test", "drop", "categorical", "numeric")),
    *(f"data.{role}_column" for role in ("split", "time", "group", "id", "segment", "weight")),
    *(f"data.{name}" for name in ("decimal", "date_order", "timezone", "first_year", "encoding", "sheet")),
)
FLAGS = {key: "--" + key.rpartition(".")[2].replace("_", "-") for key in _NAMED_AFTER_THEIR_SETTING}
FLAGS |= {"engine.kind": "--engine", "data.audit_columns": "--audit-column", "data.dates": "--date"}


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
