"""An estimator's parameters as settings, and as JSON."""

import json
import os
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from diwift_dist.config import Settings
from diwift_dist.config.data import DataSettings
from diwift_dist.costs.cost_table import read_costs
from diwift_dist.errors import InputError
from diwift_dist.predict.scorer import HOW_WRITTEN
from diwift_dist.review.reason_codes import read_reason_codes
from diwift_dist.tables.frames import as_frame
from diwift_dist.tables.text import clean_name

Parameters = dict[str, Any]

_KEYS = {
    "objective": "selection.objective",
    "price": "selection.price",
    "max_columns": "selection.max_columns",
    "random_state": "seed",
    "always": "selection.always",
    "categorical": "data.categorical",
    **{name: f"data.{name}" for name in ("numeric", "dates", "special_values", *HOW_WRITTEN)},
    "costs": "selection.costs",
    "max_cost": "selection.max_cost",
    "cost_cap": "selection.cost_cap",
    "agreement": "selection.agreement",
    "monotone": "selection.monotone",
    "confirmed_directions": "selection.confirmed_directions",
    "random_split": "data.random_split",
    "weight_column": "data.weight_column",
    "audit_columns": "data.audit_columns",
    "on_suspect_input": "review.on_suspect_input",
    "allow_changed": "review.allow_changed",
    "reason_codes": "review.reason_codes",
    "device": "device",
}
how_written = attrgetter(*HOW_WRITTEN)
"""An estimator's parameters that say how cells are written."""
live = attrgetter(*HOW_WRITTEN, "on_suspect_input")
"""Those that take effect without a new fit."""


def as_settings(parameters: Parameters, task: str) -> Settings:
    others, monotone = parameters["settings"] or {}, parameters["monotone"] or {}
    _refuse_misplaced(others)
    if not isinstance(monotone, Mapping):
        raise InputError(f'monotone must map columns to 1 or -1, such as {{"income": 1}}, and not be {monotone!r}')
    values = parameters | {
        name: _names(parameters[name]) for name in ("always", "categorical", "numeric", "dates", "audit_columns")
    }
    by_column = ("formats", "missing", "special_values")
    values |= {name: _plain({} if parameters[name] is None else parameters[name]) for name in by_column}
    values |= {
        "confirmed_directions": _names(parameters["confirmed_directions"]),
        "random_state": _seed(parameters["random_state"]),
        "costs": None if parameters["costs"] is None else read_costs(parameters["costs"]),
        "on_suspect_input": parameters["on_suspect_input"] or "flag",
        "allow_changed": _names(parameters["allow_changed"]),
        "reason_codes": read_reason_codes(parameters["reason_codes"]) or None,
        "monotone": {clean_name(name): _plain(sign) for name, sign in monotone.items()},
    }
    settings = Settings().updated(others | {key: values[name] for name, key in _KEYS.items()} | {"data.task": task})
    return _with_positive(settings, parameters["positive"])


def _with_positive(settings: Settings, positive: object) -> Settings:
    """The class may be named by the parameter or by the setting."""
    if positive is None:
        return settings
    if settings.decision.positive not in (None, str(positive)):
        raise InputError(f"positive is {positive!r}, but settings names {settings.decision.positive!r}; give one")
    return settings.updated({"decision.positive": positive})


def reading_settings(estimator: object) -> DataSettings | None:
    """How new rows are written, if the estimator's parameters say."""
    values = zip(HOW_WRITTEN, how_written(estimator), strict=True)
    given = {f"data.{name}": _plain(value) for name, value in values if value is not None}
    return Settings().updated(given).data if given else None


def to_json(parameters: Parameters) -> Parameters:
    """A generator is saved as None, and a frame of costs as its rows."""
    parameters = dict(parameters)
    if isinstance(parameters["random_state"], np.random.RandomState):
        parameters["random_state"] = None
    if hasattr(parameters["costs"], "columns"):
        frame = as_frame(parameters["costs"]).astype(object)
        parameters["costs"] = frame.where(frame.notna(), None).to_dict("records")
    if hasattr(parameters["reason_codes"], "columns"):
        parameters["reason_codes"] = read_reason_codes(parameters["reason_codes"])
    return as_json(parameters)


def from_json(saved: Parameters) -> Parameters:
    parameters = dict(saved)
    if isinstance(parameters.get("costs"), list):
        parameters["costs"] = pd.DataFrame(parameters["costs"])
    return parameters


def as_json(value: Any) -> Any:
    """What JSON gives back for it. A number that is not finite becomes None."""
    return json.loads(json.dumps(_plain(value)), parse_constant=lambda _: None)


def _plain(value: Any) -> Any:
    """Parameters from a grid search are often numpy's or pandas' own types."""
    if isinstance(value, Mapping | pd.Series):
        return {str(key): _plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | int | float):
        return value
    return [_plain(item) for item in value] if hasattr(value, "__iter__") else str(value)


def _refuse_misplaced(settings: Parameters) -> None:
    """A setting that `fit` would overwrite or ignore is an error."""
    nested = [f"{key}.{name}" for key, value in settings.items() if isinstance(value, dict) for name in value]
    parameters = {key: name for name, key in _KEYS.items()}
    for key in (*settings, *nested):
        if key in parameters:
            raise InputError(f"Give {key!r} as the parameter {parameters[key]}, not in settings")
        if key == "data.task":
            raise InputError("The estimator's class sets the task: use DIWIFTClassifier or DIWIFTRegressor")
        if key.startswith(("data.", "engine.")):
            raise InputError(f"The setting {key!r} is for `diwift run`; `fit` takes its rows as given, in this process")


def _seed(random_state: int | np.random.RandomState | None) -> int:
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    # None must not draw from numpy's global stream, which is the caller's.
    return int((np.random.RandomState() if random_state is None else check_random_state(random_state)).randint(2**31))


def _names(columns: Any) -> tuple[str, ...]:
    if isinstance(columns, bool):
        raise InputError(f"Give the names of columns, not {columns}")
    return tuple(map(clean_name, [columns] if isinstance(columns, str) else () if columns is None else columns))
