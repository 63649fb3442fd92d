"""The scikit-learn face of the method: the same stages as `diwift run`, in this process."""

import json
import logging
import os
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d

from diwift_dist.config import Settings
from diwift_dist.errors import InputError
from diwift_dist.evaluation.decisions import check_decision, with_threshold
from diwift_dist.executor import SerialExecutor
from diwift_dist.model import Model
from diwift_dist.pipeline.fit import pretrain_network
from diwift_dist.pipeline.influence import cell_influence
from diwift_dist.pipeline.train import train
from diwift_dist.runs.model_format import load_with_estimator, save_model
from diwift_dist.stages import MemoryStages
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.encoder import Encoded
from diwift_dist.tables.frames import as_frame, dataset_from_frames
from diwift_dist.tables.rows import Masks
from diwift_dist.tables.text import locate

logger = logging.getLogger(__name__)

_PARAMETER_KEYS = {
    "objective": "selection.objective",
    "price": "selection.price",
    "max_columns": "selection.max_columns",
    "random_state": "seed",
    "always": "selection.always",
    "categorical": "data.categorical",
    "device": "device",
}


class DIWIFTClassifier(ClassifierMixin, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """A classifier that reads a few columns of each row, and says which.

    With the default objective, a cell that was not selected changes neither the selection nor the prediction.

    Parameters
    ----------
    objective : "routed", "paper" (the published DIWIFT, without the guarantee) or "none" (read every column)
    price : what reading one cell costs, as a share of the label entropy; "auto" chooses it on the validation rows
    max_columns : a bound on the mean number of columns read per row
    random_state : the seed; None draws a fresh one
    always : names of columns to read for every row
    categorical : names of columns whose numbers are codes
    device : "cpu", "cuda" or "auto"
    settings : any other settings by dotted key, such as {"decision.alert_budget": 0.01}

    Attributes
    ----------
    model_ : the fitted selector, network, schema and threshold
    classes_, n_features_in_, feature_names_in_ : as everywhere in scikit-learn
    facts_ : what the fit measured and noticed; absent from a loaded model
    """

    def __init__(
        self,
        objective: str = "routed",
        price: float | str = "auto",
        max_columns: float | None = None,
        random_state: int | np.random.RandomState | None = 0,
        *,
        always: Any = (),
        categorical: Any = (),
        device: str = "cpu",
        settings: dict[str, Any] | None = None,
    ) -> None:
        self.objective = objective
        self.price = price
        self.max_columns = max_columns
        self.random_state = random_state
        self.always = always
        self.categorical = categorical
        self.device = device
        self.settings = settings

    def fit(self, X: Any, y: Any, X_val: Any = None, y_val: Any = None, sample_weight: Any = None) -> Self:
        """Without validation rows, a stratified fifth of X is held out."""
        settings = self._resolved_settings()
        data = _dataset(settings, X, y, X_val, y_val, sample_weight)
        check_decision(data.encoder.classes, settings.decision)
        for notice in data.notices:
            logger.warning("%s", notice)
        trained = train(data, settings, SerialExecutor(), MemoryStages())
        model = with_threshold(trained.fitted.model, data.valid, settings.decision)
        self._adopt(model, list(as_frame(X).columns), hasattr(X, "columns"))
        self.facts_ = {**trained.fitted.facts, **trained.facts, "notices": list(data.notices)}
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Calibrated probabilities, one column for each of `classes_`."""
        encoded = self._encode(X)
        probabilities, masks = self.model_.score(encoded.cells)
        self._check_read(encoded, masks)
        return probabilities

    def predict(self, X: Any) -> NDArray:
        """The likeliest class, unless the "decision" settings chose a threshold."""
        probabilities = self.predict_proba(X)
        return self.classes_[self.model_.decide(probabilities)]

    def select(self, X: Any) -> pd.DataFrame:
        """True for each cell that the model reads."""
        encoded = self._encode(X)
        masks = self.model_.masks(encoded.cells)
        self._check_read(encoded, masks)
        return self._like_input(X, pd.DataFrame(masks, columns=self.model_.encoder.names), False)

    def explain(self, X: Any) -> pd.DataFrame:
        """Each read cell's signed share of the log-odds, and zero elsewhere.

        The log-odds are of the second of two classes, or else of the predicted class. A row's shares add up to
        them, less the log-odds with nothing read.
        """
        encoded = self._encode(X)
        explanation = self.model_.explain(encoded.cells)
        self._check_read(encoded, explanation.masks)
        return self._like_input(X, pd.DataFrame(explanation.shares, columns=self.model_.encoder.names), 0.0)

    def transform(self, X: Any) -> Any:
        """X's fitted columns with every unselected cell missing: a DataFrame for a DataFrame, or else an array."""
        selected = self.select(X)
        hidden = self._fitted_columns(X).where(selected.to_numpy()).set_axis(selected.columns, axis=1)
        return hidden if hasattr(X, "columns") else hidden.infer_objects().to_numpy()

    def influence(self, X: Any, y: Any, X_val: Any = None, y_val: Any = None) -> pd.DataFrame:
        """How each cell of X moves the loss on the validation rows, through training; positive raises it.

        It is measured on a network pretrained on these very rows, as `fit` would. Rows that take no part in
        training (held out, or without a label) get NaN.
        """
        frame, settings = self._fitted_columns(X), self._resolved_settings()
        held_out = None if X_val is None else self._fitted_columns(X_val)
        data = _dataset(settings, frame if self._named else frame.to_numpy(), y, held_out, y_val)
        pretrained = pretrain_network(data, settings)
        values, trained_on = np.zeros((len(frame), len(data.encoder.names))), np.zeros(len(frame), bool)
        for ids, influence in cell_influence(pretrained, data, settings, SerialExecutor()):
            values[ids], trained_on[ids] = influence, True
        result = self._like_input(X, pd.DataFrame(values, columns=data.encoder.names), 0.0)
        result.iloc[~trained_on] = np.nan
        return result

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a folder, local or on any pyarrow filesystem, that `load` and `diwift predict` both take."""
        check_is_fitted(self)
        folder, parameters = Location.of(path), self.get_params()
        if isinstance(self.random_state, np.random.RandomState):
            parameters["random_state"] = None
        saved = {
            "parameters": json.loads(json.dumps(parameters, default=_plain)),
            "columns": self._names,
            "named": self._named,
        }
        save_model(self.model_, folder, saved)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _resolved_settings(self) -> Settings:
        others = self.settings or {}
        _refuse_misplaced(others)
        values = self.get_params() | {
            "random_state": _seed(self.random_state),
            "always": _names(self.always),
            "categorical": _names(self.categorical),
        }
        return Settings().updated(others | {key: values[name] for name, key in _PARAMETER_KEYS.items()})

    def _adopt(self, model: Model, names: list[str], named: bool) -> None:
        """`names` are all the input's columns, even those that the model set aside."""
        self.model_, self.classes_, self.n_features_in_ = model, model.encoder.classes, len(names)
        self._names, self._named = names, named
        if named:
            self.feature_names_in_ = np.array(names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _frame(self, X: Any) -> pd.DataFrame:
        """Columns go by name if both this input and the training input have names, or else by position."""
        check_is_fitted(self)
        frame = as_frame(X)
        if self._named and hasattr(X, "columns"):
            return frame
        if frame.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return frame.set_axis(self._names, axis=1)

    def _fitted_columns(self, X: Any) -> pd.DataFrame:
        """In the fitted order; one that X lacks is missing in every row."""
        frame = self._frame(X)
        places = locate(self._names, list(frame.columns))
        return frame.iloc[:, list(places.values())].set_axis(list(places), axis=1).reindex(columns=self._names)

    def _encode(self, X: Any) -> Encoded:
        frame = self._frame(X)
        return self.model_.encoder.encode(frame, self.model_.needed_columns)

    def _check_read(self, encoded: Encoded, masks: Masks) -> None:
        # The published selector looks at every cell, whatever it then selects.
        encoded.refuse_bad(masks | (self.model_.objective == "paper"))
        if unseen := int((encoded.unseen & masks).sum()):
            logger.warning("Cells read whose category training saw rarely or never: %d", unseen)

    def _like_input(self, X: Any, values: pd.DataFrame, fill: bool | float) -> pd.DataFrame:
        result = values.reindex(columns=self._names, fill_value=fill)
        if not isinstance(X, pd.DataFrame):
            return result
        labels = {str(label): label for label in X.columns}  # which need not be text
        columns = [labels.get(name, name) for name in self._names] if self._named else X.columns
        return result.set_axis(X.index).set_axis(columns, axis=1)


def load(path: str | os.PathLike[str]) -> DIWIFTClassifier:
    """The classifier in a folder written by `DIWIFTClassifier.save` or by `diwift run`."""
    model, saved = load_with_estimator(Location.of(path))
    saved = saved or {"parameters": {"objective": model.objective}, "columns": model.encoder.names, "named": True}
    classifier = DIWIFTClassifier(**saved["parameters"])
    classifier._adopt(model, saved["columns"], saved["named"])
    return classifier


def _dataset(settings: Settings, X: Any, y: Any, X_val: Any, y_val: Any, sample_weight: Any = None) -> Dataset:
    if np.asarray(y).shape[1:] == (1,):
        y = column_or_1d(y, warn=True)
    return dataset_from_frames(
        X, y, X_val, y_val, sample_weight=sample_weight, categorical=settings.data.categorical, seed=settings.seed
    )


def _refuse_misplaced(settings: dict[str, Any]) -> None:
    """A setting that `fit` would overwrite or ignore is an error."""
    nested = [f"{key}.{name}" for key, value in settings.items() if isinstance(value, dict) for name in value]
    parameters = {key: name for name, key in _PARAMETER_KEYS.items()}
    for key in (*settings, *nested):
        if key in parameters:
            raise InputError(f"Give {key!r} as the parameter {parameters[key]}, not in settings")
        if key.startswith(("data.", "engine.")):
            raise InputError(f"The setting {key!r} is for `diwift run`; `fit` takes its rows as given, in this process")


def _seed(random_state: int | np.random.RandomState | None) -> int:
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    # None must not draw from numpy's global stream, which is the caller's.
    return int((np.random.RandomState() if random_state is None else check_random_state(random_state)).randint(2**31))


def _names(columns: Any) -> tuple[str, ...]:
    return (columns,) if isinstance(columns, str) else tuple(map(str, () if columns is None else columns))


def _plain(value: Any) -> Any:
    """Parameters from a grid search are often numpy's or pandas' own types."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else list(value)
