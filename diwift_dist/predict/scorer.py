"""A model with all that governs its use on new rows. Python, `diwift predict`, Ray Data and the schedules share it."""

import logging
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from diwift_dist.config import Settings
from diwift_dist.config.data import DataSettings
from diwift_dist.errors import ChangedInputError, ChangedInputWarning, InputError
from diwift_dist.model import Model
from diwift_dist.model.format import load_with_estimator
from diwift_dist.model.saved import Policy
from diwift_dist.predict.exploration import checked_share
from diwift_dist.predict.outages import Fetcher, Unavailable, outage_names, outage_of
from diwift_dist.predict.suspect_input import Change, SuspectCells, Tally, changes, screen_inputs, with_policy
from diwift_dist.storage import Location
from diwift_dist.tables.encoder import Encoded, Encoder, read_cells, unseen_warning
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tables.text import Table, clean_name, locate, quoted

logger = logging.getLogger(__name__)

HOW_WRITTEN = ("formats", "missing", "decimal", "date_order", "timezone", "first_year")
"""The data settings, and the estimator's parameters, that say how cells are written."""
EVERY_COLUMN = "*"
_MOST_NAMED = 8

Place = Callable[[int], str]


@dataclass(frozen=True)
class Predictions:
    """values: probabilities [rows, classes], or numbers [rows, 1] on the labels' scale. masks: the cells read."""

    values: NDArray[np.float64]
    masks: Masks
    suspect: SuspectCells
    cells: Cells


@dataclass(frozen=True, eq=False)
class Scorer:
    """Make one with `of` or `load`. It pickles, and needs neither torch nor an engine.

    model: with the declared formats in its encoder and the policies in its record.
    data: how new rows are written. names: the model's columns, as the user spells them.

    `predict` takes a whole batch. For one that comes in blocks, call `screen` on each, add up the tallies, and call
    `judge` before any result is released.
    """

    model: Model
    data: DataSettings
    names: Sequence[str]
    unavailable: Sequence[str] = ()  # the groups and columns that `model` does without

    @classmethod
    def of(
        cls,
        model: Model,
        data: DataSettings | None = None,
        *,
        names: Sequence[str] | None = None,
        on_suspect_input: Policy | None = None,
        allow_changed: Sequence[str] | None = None,
    ) -> "Scorer":
        """A policy that is None stays as the model was saved with it."""
        model = with_policy(_declared(model, data), on_suspect_input)
        return cls(model, data or DataSettings(), names or model.encoder.names).allowing(allow_changed)

    @classmethod
    def load(
        cls,
        folder: Location,
        data: DataSettings | None = None,
        *,
        on_suspect_input: Policy | None = None,
        allow_changed: Sequence[str] | None = None,
    ) -> "Scorer":
        """From a saved model, a run folder or a registry. `data` adds to the formats that an estimator declared."""
        model, saved = load_with_estimator(folder)
        parameters = saved["parameters"] if saved else {}
        if written := {f"data.{name}": parameters[name] for name in HOW_WRITTEN if parameters.get(name) is not None}:
            model = _declared(model, Settings().updated(written).data)
        return cls.of(model, data, on_suspect_input=on_suspect_input, allow_changed=allow_changed)

    def allowing(self, columns: Sequence[str] | None) -> "Scorer":
        """The same scorer, whose batch rule passes over these columns; None keeps those that it has."""
        if columns is None:
            return self
        review = replace(self.model.review, allow_changed=allowed_columns(self.model.encoder, columns))
        return replace(self, model=replace(self.model, review=review))

    def without(self, unavailable: Unavailable) -> "Scorer":
        """The scorer for while these groups or columns are down."""
        outage = outage_of(self.model, unavailable)
        return replace(self, model=self.model.without(outage), unavailable=outage_names(self.model, self.names, outage))

    def exploring(self, share: float) -> "Scorer":
        """The same scorer, for which this share of the rows fetch every cell."""
        if (share := checked_share(share)) == self.model.review.explore:
            return self
        return replace(self, model=replace(self.model, review=replace(self.model.review, explore=share)))

    @cached_property
    def rows(self) -> Fetcher:
        """For rows that fetch their cells, which are no batch to judge."""
        return Fetcher(self.model, self.names)

    def read(self, table: Table) -> Encoded:
        return read_cells(self.model, table, self.data)

    def predict(self, table: Table) -> Predictions:
        """The answers for a whole batch. If it has changed, that is a warning, or an error under "refuse"."""
        encoded = self.read(table)
        values, masks = self.model.predict_with_mask(encoded.cells)
        suspect, tally = self.screen(encoded, masks)
        self._log_unseen(encoded, masks)
        if remark := self._remark(suspect):
            logger.warning("%s", remark)
        if warning := self.judge(tally, strict=self.model.review.on_suspect_input == "refuse"):
            warnings.warn(warning, ChangedInputWarning, stacklevel=4)  # the caller of an estimator's wrapped method
        return Predictions(values, masks, suspect, encoded.cells)

    def check_read(self, encoded: Encoded, masks: Masks) -> None:
        """For results other than predictions: refuse a read cell that is unreadable, and log unseen categories."""
        self._refuse_unreadable(encoded, masks, None)
        self._log_unseen(encoded, masks)

    def screen(
        self, encoded: Encoded, masks: Masks, place: Place | None = None, python: bool = False
    ) -> tuple[SuspectCells, Tally]:
        """One block's suspect cells and tally, or an error if a row is unreadable or refused.

        `place` describes a row, given its position. With `python`, or no `place`, remedies are parameters.
        """
        self._refuse_unreadable(encoded, masks, place, python)
        suspect = screen_inputs(self.model, encoded.cells, masks, place)
        return suspect, Tally.of(self.model, encoded.cells, masks, suspect.any_kind)

    def judge(self, tally: Tally, strict: bool = True, remedy: str = "allow_changed=[{!r}]") -> str | None:
        """Apply the batch rule: raise if `strict` and a column has surely changed, or else log and return a warning.

        `remedy` is how the caller's user allows a column.
        """
        allowed = self.model.review.allow_changed
        found = [each for each in changes(self.model, tally) if not {each.column, EVERY_COLUMN} & set(allowed)]
        refused = [each for each in found if strict and each.certain and not self._referred(each)]
        if not found:
            return None
        named = refused or found
        causes = "; ".join(map(str, named[:_MOST_NAMED]))
        more = f"; and so on for {len(named) - _MOST_NAMED:,} more columns" if len(named) > _MOST_NAMED else ""
        advice = (
            "Convert other units, and declare a code for missing values. "
            f"If the cells are right, allow each column, as in {remedy.format(named[0].column)}"
        )
        if refused:
            message = f"The batch is refused, because its input has changed since training: {causes}{more}. {advice}"
            raise ChangedInputError(message, [each.column for each in refused])
        message = f"The input has changed since training, so predictions may be wrong: {causes}{more}. {advice}"
        logger.warning("%s", message)
        return message

    def _referred(self, change: Change) -> bool:
        """Whether the policy already withholds the predictions that rest on the changed cells."""
        review = self.model.review
        kinds = {change.sign} if change.sign in ("missing", "unseen") else {"out_of_range"}
        kinds |= {"missing"} if change.sign == "suspect" else set()
        return review.on_suspect_input == "refer" and change.flagged and kinds <= set(review.suspect_kinds)

    def _refuse_unreadable(self, encoded: Encoded, masks: Masks, place: Place | None, python: bool = False) -> None:
        encoded.refuse_unfetched(masks | self.model.selector.inspected, place)
        encoded.refuse_bad(masks | self.model.selector.inspected, place, python)

    def _log_unseen(self, encoded: Encoded, masks: Masks) -> None:
        if values := encoded.unseen_values(masks):
            counts = dict(zip(self.model.encoder.names, (encoded.unseen & masks).sum(axis=0).tolist(), strict=True))
            logger.warning("%s", unseen_warning(counts, values))

    def _remark(self, suspect: SuspectCells) -> str | None:
        """Of the flagged rows. A model of format 1 or 2 flags every missing cell, however usual."""
        remarks = {"Rows that read a value of {} far outside the training range": suspect.marked["out_of_range"]}
        if self.model.review.usual:
            remarks["Rows that lack {}, which training nearly always had"] = suspect.marked["missing"]
        lines = [
            f"{remark.format(quoted(list(compress(self.names, marked.sum(axis=0)))))}: {rows:,}"
            for remark, marked in remarks.items()
            if (rows := int(marked.any(axis=1).sum()))
        ]
        return f"{'. '.join(lines)}. input_flags(X) names the cells" if lines else None


def allowed_columns(encoder: Encoder, names: Sequence[str]) -> tuple[str, ...]:
    """The columns of `review.allow_changed`, as the model spells them."""
    known, allowed = [*encoder.names, *encoder.set_aside], []
    for name in map(clean_name, [names] if isinstance(names, str) else names):
        if name != EVERY_COLUMN and not (place := locate([name], known)):
            raise InputError(f"The model has no column {name!r} to allow as changed; it has {quoted(known, 20)}")
        allowed.append(name if name == EVERY_COLUMN else known[place[name]])
    return tuple(allowed)


def _declared(model: Model, data: DataSettings | None) -> Model:
    encoder = model.encoder.declared(data)
    return model if encoder is model.encoder else replace(model, encoder=encoder)
