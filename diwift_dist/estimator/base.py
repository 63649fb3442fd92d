"""What the classifier and the regressor share: the same stages as `diwift run`, in this process."""

import logging
import os
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, column_or_1d

from diwift_dist.config import Settings
from diwift_dist.config.run import required_adverse
from diwift_dist.costs.payoff import profit_advice
from diwift_dist.errors import InputError
from diwift_dist.estimator import parameters
from diwift_dist.estimator.columns import InputColumns, by_name
from diwift_dist.estimator.outages import by_logged_outage
from diwift_dist.estimator.review import (
    audit_values,
    flags_frame,
    labelled_rows,
    reasons_frame,
    write_report,
)
from diwift_dist.evaluation.challenger import Challenger
from diwift_dist.executor import SerialExecutor
from diwift_dist.model import Model
from diwift_dist.model.format import save_model
from diwift_dist.model.saved import Saved
from diwift_dist.predict.exploration import exploration_costs
from diwift_dist.predict.fetching import Fetch, FetchRows, PartialTable, Row, RowPrediction
from diwift_dist.predict.outages import Fetcher, Unavailable, bought_before, outage_of
from diwift_dist.predict.scorer import HOW_WRITTEN, Scorer
from diwift_dist.predict.suspect_input import suspect_cells
from diwift_dist.review.reasons import adverse_reasons, for_model, read_reason_codes
from diwift_dist.review.rules import rules_text
from diwift_dist.runs.outputs import check_output_file
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.encoder import Encoded
from diwift_dist.tables.frames import as_frame, dataset_from_frames
from diwift_dist.tables.ingest.shortlist import data_to_ingest
from diwift_dist.tables.log_columns import as_logged, chances
from diwift_dist.tables.rows import Masks, MemorySource
from diwift_dist.tables.scorable import lacks, scorable
from diwift_dist.tables.text import clean_name, is_categorical

logger = logging.getLogger("diwift_dist.estimator")

_UNFILED = {"costs": None, "reason_codes": None}
"""The parameters whose files may be gone once the model is fitted."""


class BaseDIWIFT(OneToOneFeatureMixin, TransformerMixin, parameters.Parameterised):
    """Every method that does not depend on the task. `Parameterised` has the parameters."""

    _task: ClassVar[str]

    def fit(
        self,
        X: Any,
        y: Any,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight: Any = None,
        sample_weight_val: Any = None,
        groups: Any = None,
    ) -> Self:
        """Without validation rows, a fifth of X is held out: by entity, by time or at random, as its rows call for.

        sample_weight_val : the weights of X_val's rows, which need them if X's have any
        groups : a value for each row of X, such as its customer; rows that share one are held out together
        """
        from diwift_dist.boosting.booster import require_lightgbm
        from diwift_dist.fit.record import check_saving, ready_to_save
        from diwift_dist.fit.train import train
        from diwift_dist.runs.stages import MemoryStages

        require_lightgbm()
        settings = self._resolved_settings(InputColumns.of(X))
        of_rows = {"sample_weight": sample_weight, "sample_weight_val": sample_weight_val, "groups": groups}
        data = _dataset(settings, X, y, X_val, y_val, **of_rows)
        check_saving(data, settings)
        notices = [*data.notices, *profit_advice(settings)]
        for notice in notices:
            logger.warning("%s", notice)
        trained = train(data, settings, SerialExecutor(), MemoryStages())
        model = ready_to_save(trained.fitted, data, settings, SerialExecutor())
        self._adopt(model.without_unread_values(), InputColumns.of(X))
        self.facts_ = parameters.as_json(
            {**trained.fitted.facts, **trained.facts, "notices": notices, "split": data.facts["split_reason"]}
        )
        return self

    @by_logged_outage
    def predict(self, X: Any, unavailable: Unavailable = None) -> NDArray:
        """A number; or the likeliest class, unless the "decision" settings chose a threshold.

        A row that `on_suspect_input="refer"` holds for review, or that lacks its stake, gets None; in regression, NaN.
        `unavailable` names groups or columns that are down, as in the other methods. Rows do without them.
        """
        scorer = self.scorer().without(unavailable)
        found = scorer.predict(self._frame(X))
        answers, referred = scorer.model.answers(found.values, found.cells), found.suspect.stopped
        if referred.any():
            answers = answers.astype(object) if len(self.model_.encoder.classes) else answers
            answers[referred] = None
        return answers

    @by_logged_outage
    def select(self, X: Any, unavailable: Unavailable = None) -> pd.DataFrame:
        """True for each cell that the model reads."""
        during = self._without(unavailable)
        masks = during._masks(during._encode(X))
        return self._columns.like_input(X, pd.DataFrame(masks, columns=self.model_.encoder.names), False)

    @by_logged_outage
    def cost(self, X: Any, unavailable: Unavailable = None) -> pd.Series:
        """What each row's cells cost. Without `costs`, that is their number."""
        paid = self._paid(X, unavailable)
        return pd.Series(self.model_.cost_model.cost(paid), _index(X, len(paid)), name="cost")

    @by_logged_outage
    def fees(self, X: Any, unavailable: Unavailable = None) -> pd.DataFrame:
        """Each row's bill, which adds up to `cost`: a column for each group, and for each priced column outside one."""
        paid, costs = self._paid(X, unavailable), self.model_.cost_model
        return pd.DataFrame(costs.bill(paid), _index(X, len(paid)), costs.line_names(self._row_scorer().names))

    def exploration_cost(self, X: Any, unavailable: Unavailable = None) -> pd.Series:
        """For a result of `collect`, what each row's exploration added to its `cost`; zero for the other rows."""
        costs = self.cost(X, unavailable)
        extra = exploration_costs(self._policed(), self._frame(X).set_axis(costs.index), costs.to_numpy())
        return pd.Series(extra, costs.index, name="exploration_cost")

    @by_logged_outage
    def explain(self, X: Any, *, unavailable: Unavailable = None) -> pd.DataFrame:
        """Each read cell's signed share of the prediction, and zero elsewhere.

        Shares are in the target's units, or in log-odds: of the second of two classes, or else of the predicted class.
        A row's shares add up to its prediction, less the prediction with nothing read. Under the Poisson, gamma and
        Tweedie losses they add up to its logarithm, so that `numpy.exp` of a share is a factor.
        """
        during = self._without(unavailable)
        encoded = during._encode(X)
        explanation = during.model_.explain(encoded.cells)
        during._check_read(encoded, explanation.masks)
        return self._columns.like_input(X, pd.DataFrame(explanation.shares, columns=self.model_.encoder.names), 0.0)

    @by_logged_outage
    def input_flags(self, X: Any, unavailable: Unavailable = None) -> pd.DataFrame:
        """For each row, lists of the columns read whose cells are `missing`, `unseen` or `out_of_range`.

        `referred` is true where `on_suspect_input` refers or refuses the row. This method itself refuses none.
        """
        during = self._without(unavailable)
        encoded = during._encode(X)
        masks = during._masks(encoded)
        suspect = suspect_cells(during._policed(), encoded.cells, masks)
        return flags_frame(suspect, self._row_scorer().names, _index(X, len(masks)))

    @by_logged_outage
    def reasons(
        self, X: Any, top: int = 4, adverse: Any = None, reason_codes: Any = None, unavailable: Unavailable = None
    ) -> pd.DataFrame:
        """Up to `top` adverse reasons for each row, under X's index: rank, code, reason, column, value, share, towards.

        They push towards `adverse`: one of two classes, by default the positive one, or "high" (the default) or "low".
        With more classes they speak for the predicted one. `reason_codes` replaces those that the model was given.
        During an outage, a last column, `unavailable`, names what was down.
        """
        if (during := self._without(unavailable)) is not self:
            down = ", ".join(self._row_scorer().names_of(outage_of(self.model_, unavailable)))
            return during.reasons(X, top, adverse, reason_codes).assign(unavailable=down)
        encoded, model = self._encode(X), self.model_
        side, codes = required_adverse(model.encoder.classes, adverse, model.review.adverse), model.review.reason_codes
        if reason_codes is not None:
            codes = for_model(read_reason_codes(reason_codes), model.encoder, model.cost_model)
        explanation = model.explain(encoded.cells)
        self._check_read(encoded, explanation.masks)
        found = adverse_reasons(model, encoded.cells, explanation.shares, top, side, codes)
        values = self._columns.in_fitted_order(self._frame(X))[model.encoder.names].set_axis(
            _index(X, len(encoded.cells))
        )
        towards = self._sides[model.task.followed(explanation.predictions, side)]
        return reasons_frame(found, towards, values, self._row_scorer().names)

    def rules(self, X: Any = None, y: Any = None) -> str:
        """The exact routing, with each route's columns, cost, rows and accuracy: of X, or else of validation rows."""
        from diwift_dist.fit.record import measure_routes

        check_is_fitted(self)
        if X is None and y is None:
            record = self.model_.review
            return rules_text(self.model_, record.route_rows, record.route_scores, "validation rows")
        return rules_text(self.model_, *measure_routes(self.model_, self._labelled(X, y)), "rows")

    def report(
        self,
        X: Any,
        y: Any,
        path: str | os.PathLike[str],
        *,
        sample_weight: Any = None,
        audit_columns: Any = None,
        challenger: Any = None,
    ) -> Mapping[str, object]:
        """Write the HTML report of these rows, which should be new to the model. Returns the metrics in it.

        audit_columns : names of X's columns, or a frame of values for its rows; by default, the estimator's own
        challenger : any fitted estimator of the same target, to set beside this one
        """
        frame, source = self._frame(X), self._labelled(X, y, sample_weight)
        settings = parameters.as_settings(self._by_name(self.get_params() | _UNFILED), self._task)
        audit = audit_values(frame, settings.data.audit_columns if audit_columns is None else audit_columns)
        rival = None
        if challenger is not None:
            predictions = self._predictions_of(challenger, X)
            rival = Challenger(type(challenger).__name__, np.arange(len(predictions)), predictions)
        facts = getattr(self, "facts_", {})
        return write_report(self._policed(), source, len(frame), Location.of(path), settings, facts, audit, rival)

    def transform(self, X: Any) -> Any:
        """X's fitted columns with every unselected cell missing: a DataFrame for a frame, or else an array."""
        selected = self.select(X)
        frame = self._columns.in_fitted_order(self._frame(X))
        types = {name: _with_gaps(dtype, X) for name, dtype in frame.dtypes.items()}
        frame = frame.astype({name: dtype for name, dtype in types.items() if dtype is not None})
        hidden = frame.where(selected.to_numpy()).set_axis(selected.columns, axis=1)
        return hidden if hasattr(X, "columns") else hidden.infer_objects().to_numpy()

    def next_columns(self, known: Row, key: Any = None, unavailable: Unavailable = None) -> list[str]:
        """The columns to fetch now for one row, or [] when it is done. In `known`, None is a missing cell."""
        return self._row_scorer().next_columns(known, key, unavailable)

    def predict_one(
        self, row: Row, fetch: Fetch | None = None, key: Any = None, unavailable: Unavailable = None
    ) -> RowPrediction:
        """Predict one row, given as a mapping in which None is a missing cell.

        `fetch(columns)` returns a mapping with those of the row's cells; it is called for the ones that the row needs
        and lacks, and asks no group twice. If they cannot be had, a `FetchError` names them, and its `known` is the
        row so far. `key`, such as an application's number, decides whether the row is explored; without one it is not.
        """
        return self._row_scorer().predict(row, fetch, key, unavailable, self._falls_back)

    def collect(self, X: Any, fetch: FetchRows, unavailable: Unavailable = None) -> pd.DataFrame:
        """X, which holds the columns that are known already, with the other cells that each of its rows reads.

        `fetch(index, columns)` returns a frame of those rows and columns. It is called once for each round and set of
        columns. If it fails, a `FetchError` names the columns, and its `known` can be passed as X to carry on.

        The result is a log that `fit` can learn from: `diwift_unfetched` lists the cells that each row lacks, and
        `diwift_explored` holds the chance of an explored row. A row's key is its label in the index. After an outage,
        `diwift_unavailable` lists what each row did without, and the other methods follow it.
        """
        scorer = self._row_scorer()
        if not isinstance(X, pd.DataFrame | PartialTable):
            X = as_frame(X) if hasattr(X, "columns") else self._frame(X)
        return scorer.collect(X, fetch, unavailable, self._falls_back)

    def influence(self, X: Any, y: Any, X_val: Any = None, y_val: Any = None) -> pd.DataFrame:
        """How each cell of X moves the loss on the validation rows, through training; positive raises it.

        It is measured on a network pretrained on these very rows, as `fit` would. Rows that take no part in
        training (held out, a copy, or without a label) get NaN.
        """
        from diwift_dist.fit.fit import pretrain_network
        from diwift_dist.influence.table import cell_influence, require_curvature

        check_is_fitted(self)
        require_curvature(self.model_.task)

        def ordered(given: pd.DataFrame) -> pd.DataFrame:
            return self._columns.in_fitted_order(given).assign(**as_logged(given))

        frame, held_out = ordered(self._frame(X)), None if X_val is None else ordered(self._frame(X_val))
        settings = parameters.as_settings(self._by_name(self.get_params() | _UNFILED), self._task)
        data = _dataset(settings, frame if self._columns.named else frame.to_numpy(), y, held_out, y_val)
        values, trained_on = np.zeros((len(frame), len(data.encoder.names))), np.zeros(len(frame), bool)
        for ids, influence in cell_influence(pretrain_network(data, settings), data, settings):
            values[ids], trained_on[ids] = influence, True
        result = self._columns.like_input(X, pd.DataFrame(values, columns=data.encoder.names), 0.0)
        result.iloc[~trained_on] = np.nan
        return result

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a folder, local or on any pyarrow filesystem, that `load` and `diwift predict` both take."""
        check_is_fitted(self)
        saved = {
            "parameters": parameters.to_json(self._by_name(self.get_params())),
            "columns": self._columns.names,
            "named": self._columns.named,
            "textual": self._columns.textual,
            "facts": parameters.as_json(getattr(self, "facts_", None)),
        }
        save_model(self._policed(), Location.of(path), saved)

    def export(
        self,
        path: str | os.PathLike[str],
        format: str,
        table: str = "input",
        keep: Any = (),
        prediction: bool = True,
        dialect: str | None = None,
    ) -> None:
        """Write the model as "onnx" or "sql", or its routing as "json".

        The SQL query reads `table` and copies the columns in `keep`. Without `prediction` it only routes.
        Its `dialect` is "duckdb", "sqlite" or "postgresql"; with none, it runs in both DuckDB and SQLite.
        """
        from diwift_dist.model.export import export

        scorer, out = self._row_scorer(), Location.of(path)
        check_output_file(out)
        kept = [keep] if isinstance(keep, str) else list(keep)
        out.write_bytes(export(scorer.model, format, scorer.names, table, kept, prediction, dialect))

    def scorer(self) -> Scorer:
        """The fitted model under the present parameters: how cells are written, and what suspect input leads to."""
        return Scorer.of(
            self._policed(),
            parameters.reading_settings(self._by_name({name: getattr(self, name) for name in HOW_WRITTEN})),
            names=self._columns.as_spelled(self.model_.encoder.names),
        )

    @classmethod
    def _restore(cls, model: Model, saved: Saved | None) -> Self:
        """`saved` is what `save` kept beside the model; a run folder has none."""
        saved = saved or {
            "parameters": {"explore": model.review.explore, "objective": model.objective},
            "columns": model.encoder.names,
            "named": True,
        }
        estimator = cls(**(parameters.of_loss(model.encoder) | parameters.from_json(saved["parameters"])))
        estimator._adopt(
            model, InputColumns(saved["columns"], saved["named"], bool(saved.get("textual", saved["named"])))
        )
        if saved.get("facts") is not None:
            estimator.facts_ = saved["facts"]
        return estimator

    def __getstate__(self) -> Saved:
        return {name: value for name, value in super().__getstate__().items() if name != "_scorer"}

    def __setstate__(self, state: Saved) -> None:
        """A pickle from an earlier release may keep its columns in two attributes."""
        if "_names" in state:
            named = state.pop("_named")
            state["_columns"] = InputColumns(state.pop("_names"), named, named)
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    @property
    def _sides(self) -> NDArray:
        """What reasons can speak for, by code."""
        raise NotImplementedError

    def _predictions_of(self, other: Any, X: Any) -> NDArray[np.float64]:
        """Those of another fitted estimator of the same target, in the form of this one's."""
        raise NotImplementedError

    def _resolved_settings(self, columns: InputColumns | None = None) -> Settings:
        return parameters.as_settings(self._by_name(self.get_params(), columns), self._task)

    def _by_name(self, given: parameters.Parameters, columns: InputColumns | None = None) -> parameters.Parameters:
        return by_name(given, (columns or self._columns).names)

    def _adopt(self, model: Model, columns: InputColumns) -> None:
        self.model_, self._columns, self.n_features_in_ = model, columns, len(columns.names)
        if columns.textual:
            self.feature_names_in_ = np.array(columns.names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _row_scorer(self) -> Fetcher:
        """Kept between calls, because one row must be quick."""
        model, written, scorer = vars(self).get("_scorer", (None, None, None))
        if scorer is None or model is not self.model_ or written != parameters.live(self):
            scorer = self.scorer().rows
            self._scorer = self.model_, parameters.live(self), scorer
        return scorer

    def _without(self, unavailable: Unavailable) -> Self:
        """This estimator as it decides while those groups or columns are down."""
        check_is_fitted(self)
        if not (outage := outage_of(self.model_, unavailable)):
            return self
        during = copy(self)
        during.model_ = self.model_.without(outage)
        return during

    @property
    def _falls_back(self) -> bool:
        if self.on_fetch_error not in ("raise", "fall_back"):
            raise InputError(f'on_fetch_error is "raise" or "fall_back", and not {self.on_fetch_error!r}')
        return self.on_fetch_error == "fall_back"

    def _frame(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        return self._columns.frame(X, type(self).__name__)

    def _encode(self, X: Any) -> Encoded:
        return self.scorer().read(self._frame(X))

    def _masks(self, encoded: Encoded) -> Masks:
        masks = self.model_.masks(encoded.cells)
        self._check_read(encoded, masks)
        return masks

    def _paid(self, X: Any, unavailable: Unavailable) -> Masks:
        """A row of a log that was rerouted also pays for what it had bought by then."""
        during = self._without(unavailable)
        encoded = during._encode(X)
        paid = during.model_.calls.paid(encoded.cells, during._masks(encoded))
        if encoded.unfetched is None:
            return paid
        outage = outage_of(self.model_, unavailable)
        return paid | bought_before(self.model_, outage, encoded.cells, ~encoded.unfetched)

    def _policed(self) -> Model:
        check_is_fitted(self)
        allowed = self._by_name({"allow_changed": self.allow_changed})
        return Scorer.of(self.model_, on_suspect_input=self.on_suspect_input, **allowed).exploring(self.explore).model

    def _labelled(self, X: Any, y: Any, weights: Any = None) -> MemorySource:
        if X is None or y is None:
            raise InputError("Give both X and y")
        frame, encoded = self._frame(X), self._encode(X)
        masks = self.model_.masks(encoded.cells)
        self._check_read(encoded, masks & ~lacks(encoded.cells, masks)[:, None])
        if weights is None and self.weight_column is not None:
            weights = frame.get(clean_name(self._by_name(self.get_params())["weight_column"]))
        source = labelled_rows(self.model_, encoded.cells, y, weights)
        if encoded.unfetched is not None:
            rows = replace(source.rows, explored=chances(frame)[source.rows.ids].astype(np.float32))
            source = replace(source, rows=scorable(rows, masks[rows.ids]))
            if not len(source):
                self._check_read(encoded, masks)
        if self.model_.payoff is not None:
            self.model_.payoff.check_stakes(source.rows, "labelled")
        return source

    def _check_read(self, encoded: Encoded, masks: Masks) -> None:
        self.scorer().check_read(encoded, masks)


def _with_gaps(dtype: Any, X: Any) -> str | None:
    """A type in which one of X's columns can have gaps, and which other estimators take; None to keep its own."""
    if dtype == np.dtype(bool):
        return "boolean" if hasattr(X, "columns") else "float64"
    if isinstance(dtype, pd.ArrowDtype) and not isinstance(X, pd.DataFrame):  # it was not the user's choice
        nullable = {"b": "boolean", "i": "Int64", "u": "UInt64", "f": "float64"}
        return "category" if is_categorical(dtype) else nullable.get(dtype.kind)
    return None


def _index(X: Any, rows: int) -> pd.Index:
    return X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(rows)


def _dataset(settings: Settings, X: Any, y: Any, X_val: Any, y_val: Any, **of_rows: Any) -> Dataset:
    if np.asarray(y).shape[1:] == (1,):
        y = column_or_1d(y, warn=True)
    return dataset_from_frames(X, y, X_val, y_val, **of_rows, seed=settings.seed, settings=data_to_ingest(settings))
