"""The columns that an estimator was fitted on: lining later input up with them, and parameters that name them."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from diwift_dist.errors import InputError
from diwift_dist.tables.frames import as_frame, column_labels
from diwift_dist.tables.log_columns import log_columns
from diwift_dist.tables.text import clean_name, locate, quoted


@dataclass(frozen=True)
class InputColumns:
    """names: every column of the training input as it was spelled, even those that the model set aside, but
    for the two that make it a log.

    named: whether that input had labels for its columns. textual: whether they were all text, which is when
    scikit-learn counts them as feature names.
    """

    names: list[str]
    named: bool = True
    textual: bool = True

    @classmethod
    def of(cls, X: Any) -> "InputColumns":
        if (labels := column_labels(X)) is None:
            return cls(list(as_frame(X).columns), named=False, textual=False)
        logged = log_columns(labels).values()
        labels = [label for at, label in enumerate(labels) if at not in logged]
        return cls([str(label) for label in labels], textual=_all_text(labels))

    @cached_property
    def clean_names(self) -> list[str]:
        """As the model spells them."""
        return [clean_name(name) for name in self.names]

    def as_spelled(self, clean_names: list[str]) -> list[str]:
        spellings = dict(zip(self.clean_names, self.names, strict=True))
        return [spellings.get(name, name) for name in clean_names]

    def frame(self, X: Any, estimator: str) -> pd.DataFrame:
        """Columns go by name if both this input and the training input have names, or else by position."""
        frame, labels = as_frame(X), column_labels(X)
        if self.named and labels is not None:
            return frame
        if log_columns(frame.columns):  # a result of `collect`, which has the model's own names
            return frame
        if frame.shape[1] != len(self.names):
            raise InputError(
                f"X has {frame.shape[1]} features, but {estimator} is expecting {len(self.names)} features as input."
            )
        if self.textual:  # in scikit-learn's words, which users filter by
            message = f"X does not have valid feature names, but {estimator} was fitted with feature names"
            warnings.warn(message, stacklevel=2)
        elif labels is not None and _all_text(labels):
            warnings.warn(f"X has feature names, but {estimator} was fitted without feature names", stacklevel=2)
        return frame.set_axis(self.clean_names, axis=1)

    def in_fitted_order(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A column that the frame lacks is missing in every row."""
        places = locate(self.clean_names, list(frame.columns))
        return frame.iloc[:, list(places.values())].set_axis(list(places), axis=1).reindex(columns=self.clean_names)

    def like_input(self, X: Any, values: pd.DataFrame, fill: bool | float) -> pd.DataFrame:
        """Values for some of the columns, as a frame of all of them, with X's own index and labels."""
        result = values.reindex(columns=self.clean_names, fill_value=fill)
        if not isinstance(X, pd.DataFrame):
            return result.set_axis(self.names, axis=1)
        labels = {str(label): label for label in X.columns}  # which need not be text
        columns = [labels.get(name, name) for name in self.names] if self.named or log_columns(labels) else X.columns
        return result.set_axis(X.index).set_axis(columns, axis=1)


def _all_text(labels: list[object]) -> bool:
    return all(isinstance(label, str) for label in labels)


_ONE_COLUMN = ("weight_column", "exposure_column")
SOME_COLUMNS = (
    *("always", "categorical", "numeric", "dates", "text"),
    *("audit_columns", "confirmed_directions", "allow_changed"),
)
_FOR_EACH_COLUMN = ("monotone", "costs", "special_values", "formats", "missing", "reason_codes")
_LISTS_OF_CODES = ("special_values", "missing")
_TABLES = ("costs", "reason_codes")
_BY_TYPE = ("auto", "from_dtype")  # for `categorical`, LightGBM's and scikit-learn's words for what happens anyway


def by_name(parameters: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """These parameters, with each column that is given by position, or by a mask, named instead.

    names: X's columns. A value that names its columns already is returned as it is.
    """
    named = dict(parameters)
    for key, value in parameters.items():
        if value is None:
            continue
        if key in _ONE_COLUMN and _is_index(value):
            named[key] = _names(key, [value], names)[0]
        elif key in SOME_COLUMNS:
            named[key] = _chosen(key, value, names)
        elif key in _FOR_EACH_COLUMN:
            named[key] = _mapped(key, value, names)
    return named


def _chosen(key: str, value: Any, names: Sequence[str]) -> Any:
    if isinstance(value, str):
        return () if key == "categorical" and value in _BY_TYPE and value not in names else value
    if _is_index(value):
        return _names(key, [value], names)
    if isinstance(value, slice) and not any(isinstance(end, str) for end in (value.start, value.stop)):
        return list(names[value])
    if isinstance(value, Iterable) and getattr(value, "ndim", 1) == 1:
        items = list(value.values() if isinstance(value, Mapping) else value)
        if items and all(isinstance(item, bool | np.bool_) for item in items):
            return [name for name, chosen in _pairs(key, value, names) if chosen]
        columns = list(value)
        if all(isinstance(column, str) for column in columns):
            return value
        if not any(isinstance(column, bool | np.bool_) for column in columns):
            return _names(key, columns, names)
    raise InputError(f"{key} takes the names of columns, their positions, or a mask of true and false; not {value!r}")


def _mapped(key: str, value: Any, names: Sequence[str]) -> Any:
    if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
        return value
    if key in _TABLES and (isinstance(value, str | os.PathLike) or hasattr(value, "columns")):
        return value
    keyed = _is_keyed(value, names)
    listed = (
        not keyed and isinstance(value, Sequence | np.ndarray | pd.Series | pd.Index) and not isinstance(value, str)
    )
    items = list(value) if listed else []
    if key == "missing" and not keyed and not any(map(_is_list, items)):
        return items if listed else value  # codes for every column
    if listed and not items:
        return None
    if key == "costs" and items and not any(item is None or np.isscalar(item) for item in items):
        return value  # the rows of a table
    if not (keyed or listed) or (key in _LISTS_OF_CODES and not all(item is None or _is_list(item) for item in items)):
        each = "a list of codes or None" if key in _LISTS_OF_CODES else "a value"
        raise InputError(
            f"{key} takes a dict or a Series by column, or a list with {each} for each column of X; not {value!r}"
        )
    given = {name: item for name, item in _pairs(key, value, names) if key == "costs" or not _says_nothing(item)}
    return {name: sign for name, sign in given.items() if sign != 0} if key == "monotone" else given


def _pairs(key: str, value: Any, names: Sequence[str]) -> Iterable[tuple[str, Any]]:
    """Each column's name and value, from a mapping, a Series, or a sequence in X's order."""
    if _is_keyed(value, names):
        columns = _names(key, list(value.keys()), names)
        if len(set(columns)) < len(columns):
            raise InputError(f"{key} gives the column {max(columns, key=columns.count)!r} twice")
        return zip(columns, (item for _, item in value.items()), strict=True)
    if len(items := list(value)) != len(names):
        raise InputError(f"{key} has {len(items):,} values, and needs one for each of X's {len(names):,} columns")
    return zip(names, items, strict=True)


def _is_keyed(value: Any, names: Sequence[str]) -> bool:
    """A Series whose index only counts its values is a list."""
    if isinstance(value, pd.Series):
        return not isinstance(value.index, pd.RangeIndex) or set(map(str, value.index)) <= set(names)
    return isinstance(value, Mapping)


def _names(key: str, columns: Sequence[Any], names: Sequence[str]) -> list[str]:
    """A whole number is a position, unless X has a column with that label."""
    numbers, known = [column for column in columns if _is_index(column)], set(map(clean_name, names))
    labels = [number for number in numbers if str(number) in known]
    if len(labels) == len(numbers):
        return list(map(str, columns))
    if outside := [number for number in numbers if not -len(names) <= number < len(names)]:
        raise InputError(f"{key} gives the position {outside[0]}, but X has {len(names):,} columns, counted from 0")
    if unclear := [label for label in labels if names[label] != str(label)]:
        raise InputError(f"In {key}, {quoted(unclear)} could be labels or positions; give X's labels, as text")
    return [names[column] if _is_index(column) else str(column) for column in columns]


def _is_index(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _says_nothing(value: object) -> bool:
    return not _is_list(value) and pd.isna(value)
