"""An estimator's parameters: what each means, the setting that it stands for, and its form in JSON."""

import json
import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from diwift_dist.config import Settings
from diwift_dist.config.data import DataSettings
from diwift_dist.costs.cost_table import read_costs
from diwift_dist.errors import InputError
from diwift_dist.estimator.columns import SOME_COLUMNS
from diwift_dist.model.saved import Policy
from diwift_dist.predict.scorer import HOW_WRITTEN
from diwift_dist.review.reasons import read_reason_codes
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.frames import as_frame
from diwift_dist.tables.text import clean_name
from diwift_dist.tasks.numeric_losses import Quantile, Tweedie

Parameters = dict[str, Any]

_BY_SECTION = {
    "selection": (
        "objective", "price", "max_columns", "always", "costs", "max_cost", "cost_cap", "max_rounds", "max_routes",
        "agreement", "monotone", "confirmed_directions",
    ),
    "data": (
        "categorical", "numeric", "dates", "text", "special_values", *HOW_WRITTEN, "loss", "quantile", "tweedie_power",
        "exposure_column", "random_split", "weight_column", "audit_columns",
    ),
    "review": ("on_suspect_input", "allow_changed", "explore", "reason_codes"),
}  # fmt: skip
_KEYS = {name: f"{section}.{name}" for section, names in _BY_SECTION.items() for name in names}
_KEYS |= {"random_state": "seed", "device": "device"}
_live = attrgetter(*HOW_WRITTEN, "on_suspect_input", "explore")


@dataclass(repr=False, eq=False)  # its class-level defaults also fill in what an older pickle lacks
class Parameterised(BaseEstimator):
    """With the default objective, a cell that was not selected changes neither the selection nor the prediction.

    Parameters
    ----------
    objective : "routed"; "profit", which buys a cell only where it saves more in errors than it costs;
        "paper" (the published DIWIFT, without the guarantee) or "none" (read every column)
    price : what reading one cell must earn, as a share of the null loss; "auto" follows the task, width and limits
    max_columns : a bound on the mean number of columns read per row
    random_state : the seed; None draws a fresh one
    always : names of columns to read for every row
    categorical : names of columns whose numbers are codes
    numeric, dates : names of columns to read as numbers, or as dates, whatever they look like
    text : names of columns of free text, whose words are read. Each text is one cell
    special_values : {column: codes} among its numbers, each a category of its own, outside the order and any direction
    formats : {column: format}, where that is a strptime pattern, "duration", or a count such as "excel" or "unix"
    missing : {column: codes} that stand for a missing value, or just the codes, for every column
    decimal, date_order : "." or ",", and "day" or "month", for text such as 1.234 and 01/02/2024
    timezone, first_year : the zone of times that name none, and the earliest year that two digits can mean.
        These and the four above also apply when predicting, so `set_params` can describe rows written another way
    costs : a path or a frame with column, cost, group, group_cost and latency_ms; or {column: cost}. Else a cell is 1
    max_cost : a bound on the mean cost of a row
    cost_cap : a bound on the cost of every row, whatever its values
    max_rounds : a bound on every row's rounds of calls, for which free columns are taken to be at hand
    max_routes : a bound on the number of routes, or None; "auto" is 24 where there are costs
    agreement : stop reading a row once this share of each decision matches a model on all columns; for classes only
    positive : of two classes, the one to be found; thresholds, directions, reasons and the report are about it
    false_negative_cost, false_positive_cost : what a miss and a false alert cost, which sets the threshold. Each is a
        number, a column or "NUMBER*COLUMN". Every row reads such a column, its stake
    monotone : {column: 1} if the target, or the positive class's probability, may only rise with it; -1 if only fall
    confirmed_directions : columns whose direction is to hold although the training rows clearly contradict it
    loss : a regressor's: "squared_error", "poisson" for counts, "gamma" for positive amounts, "tweedie" for amounts
        that are often zero, or "quantile"
    quantile, tweedie_power : of those two losses; by default 0.5, and 1.5 of the range from 1 to 2
    exposure_column : a column of X that predictions are in proportion to, under "poisson", "gamma" or "tweedie"
    random_split : hold out rows at random, even where an id repeats or the rows are in the order of a date
    weight_column : a column of X that holds each row's weight, in place of `sample_weight`
    audit_columns : columns of X that the model is never given, for the report to compare groups by
    on_suspect_input : for a row that reads a missing, unseen or far-out-of-range cell, "flag" (the default) predicts
        as usual, "refer" gives it no prediction, and "refuse" raises. `set_params` changes this without a new fit
    on_fetch_error : when `fetch` fails, "raise" (the default) or "fall_back", which decides without that vendor
    explore : the share of rows for which `collect` and `predict_one` fetch every cell, by a hash of the row's key. No
        decision uses the extra cells. `set_params` changes it without a new fit
    allow_changed : columns, or "*", that a batch may have in other units, empty or constant. Otherwise predicting gives
        a `ChangedInputWarning`, or raises under "refuse". `set_params` changes this too
    reason_codes : the wording of `reasons`: a path or a frame with column, code and reason; or {column: (code, reason)}
    device : "cpu", "cuda" or "auto"
    settings : any other settings by dotted key, such as {"decision.alert_budget": 0.01}

    Columns are chosen by name, by position or by a mask. A value for each is a dict, a Series, or a list in X's order.

    Attributes
    ----------
    model_ : the fitted selector, predictor, schema, costs and threshold
    n_features_in_, feature_names_in_ : as everywhere in scikit-learn
    facts_ : what the fit measured and noticed; a run folder has that in metrics.json instead
    """

    objective: str = "routed"
    price: float | str = "auto"
    max_columns: float | None = None
    random_state: int | np.random.RandomState | None = 0
    _: KW_ONLY
    always: Any = ()
    categorical: Any = ()
    numeric: Any = ()
    dates: Any = ()
    text: Any = ()
    special_values: Any = None
    formats: Any = None
    missing: Any = None
    decimal: str | None = None
    date_order: str | None = None
    timezone: str | None = None
    first_year: int | None = None
    costs: Any = None
    max_cost: float | None = None
    cost_cap: float | None = None
    max_rounds: int | None = None
    max_routes: int | str | None = "auto"
    agreement: float | None = None
    positive: Any = None
    false_negative_cost: float | str | None = None
    false_positive_cost: float | str | None = None
    monotone: Any = None
    confirmed_directions: Any = ()
    loss: str = "squared_error"
    quantile: float | None = None
    tweedie_power: float | None = None
    exposure_column: str | None = None
    random_split: bool = False
    weight_column: str | None = None
    audit_columns: Any = ()
    on_suspect_input: Policy | None = None
    allow_changed: Any = None
    explore: float = 0.0
    on_fetch_error: str = "raise"
    reason_codes: Any = None
    device: str = "cpu"
    settings: Parameters | None = None


def as_settings(parameters: Parameters, task: str) -> Settings:
    """parameters: with their columns `by_name`."""
    others, monotone = parameters["settings"] or {}, parameters["monotone"] or {}
    _refuse_misplaced(others)
    values = parameters | {name: _names(parameters[name]) for name in SOME_COLUMNS}
    by_column = ("formats", "missing", "special_values")
    values |= {name: _plain({} if parameters[name] is None else parameters[name]) for name in by_column}
    values |= {
        "random_state": _seed(parameters["random_state"]),
        "costs": None if parameters["costs"] is None else read_costs(parameters["costs"]),
        "on_suspect_input": parameters["on_suspect_input"] or "flag",
        "reason_codes": read_reason_codes(parameters["reason_codes"]) or None,
        "monotone": {clean_name(name): _plain(sign) for name, sign in monotone.items()},
    }
    settings = Settings().updated(others | {key: values[name] for name, key in _KEYS.items()} | {"data.task": task})
    return _with_decision(settings, parameters)


def _with_decision(settings: Settings, parameters: Parameters) -> Settings:
    """The positive class and the costs of errors may each be given by the parameter or by the setting."""
    for name in ("positive", "false_negative_cost", "false_positive_cost"):
        if (given := parameters[name]) is not None:
            other, settings = getattr(settings.decision, name), settings.updated({f"decision.{name}": given})
            if other not in (None, getattr(settings.decision, name)):
                raise InputError(f"{name} is {given!r}, but settings names {other!r}; give one")
    return settings


def of_loss(encoder: Encoder) -> Parameters:
    """The parameters that give a fitted model's loss and exposure."""
    loss, at = encoder.loss, encoder.exposure
    return {
        "loss": loss.name,
        "quantile": loss.quantile if isinstance(loss, Quantile) else None,
        "tweedie_power": loss.power if type(loss) is Tweedie else None,
        "exposure_column": None if at is None else encoder.names[at],
    }


def live(estimator: object) -> list[Any]:
    """A copy of the parameters that take effect without a new fit, in types that can be compared."""
    return [value if value is None else _plain(value) for value in _live(estimator)]


def reading_settings(parameters: Parameters) -> DataSettings | None:
    """How new rows are written, if the parameters say."""
    given = {f"data.{name}": _plain(parameters[name]) for name in HOW_WRITTEN if parameters[name] is not None}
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
    return tuple(map(clean_name, [columns] if isinstance(columns, str) else () if columns is None else columns))
