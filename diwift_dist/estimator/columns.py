"""The columns that an estimator was fitted on, and how later input is lined up with them."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from diwift_dist.errors import InputError
from diwift_dist.tables.frames import as_frame, column_labels
from diwift_dist.tables.log_columns import log_columns
from diwift_dist.tables.text import clean_name, locate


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
