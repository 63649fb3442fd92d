"""A fitted model: a selector, and a predictor that sees only what the selector opened."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diwift_dist.arrays import Float64s
from diwift_dist.costs.cost_model import CostModel
from diwift_dist.costs.payoff import Payoff
from diwift_dist.errors import InputError
from diwift_dist.model import flat_arrays, old_pickles
from diwift_dist.model.calls import CallPlan
from diwift_dist.model.fallbacks import Fallbacks, calibrated, cut_out, with_measures
from diwift_dist.model.features import FeatureMap
from diwift_dist.model.head import BLOCK_ROWS, raw_in_blocks
from diwift_dist.model.intervals import Intervals, Predicted
from diwift_dist.model.predictors import Blend
from diwift_dist.model.saved import NO_RECORD, Arrays, ReviewRecord, Saved, by_kind, insert_arrays, separate_arrays
from diwift_dist.model.selectors import SELECTORS, Selector
from diwift_dist.model.shapley import shapley_shares
from diwift_dist.tables.encoder import Column, Encoder
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tables.text import quoted
from diwift_dist.tasks import Classification, Task


@dataclass(frozen=True)
class Explanation:
    """`base` [rows] and a row's `shares` [rows, columns] add up to what is explained.

    That is the log-odds of the second of two classes, or of the likeliest of several, or a predicted number in the
    target's units; under a multiplicative loss, its logarithm. `masks` and `predictions` are those of
    `Model.predict_with_mask`.
    """

    shares: Float64s
    base: Float64s
    masks: Masks
    predictions: Float64s


@dataclass(frozen=True, eq=False)
class Model:
    """Its methods take cells: float32 [rows, columns], as `encoder` codes them."""

    encoder: Encoder
    selector: Selector
    predictor: Blend
    objective: str
    withheld_columns: list[str]
    threshold: float | None = None  # of the second class's probability; None leaves it to the payoff, or else a half
    costs: CostModel | None = None  # None where none were given
    intervals: Intervals | None = None  # for regression, given enough validation rows
    review: ReviewRecord = NO_RECORD
    payoff: Payoff | None = None  # None where no cost of an error was given
    max_rounds: int | None = None  # of calls, which no row exceeds
    fallbacks: Fallbacks | None = None  # None in formats 1 and 2, and under the published objective

    @cached_property
    def task(self) -> Task:
        return self.encoder.task

    @cached_property
    def cost_model(self) -> CostModel:
        """The costs that were given, or else 1 for each cell."""
        return self.costs or CostModel.uniform(len(self.encoder.columns))

    @cached_property
    def calls(self) -> CallPlan:
        """How rows' cells are fetched, and what the rows pay for them."""
        return CallPlan(self.selector, self.cost_model, self.max_rounds is not None, self.ever_read)

    @property
    def ever_read(self) -> Masks:
        """[columns]: those that the selector or a fallback can read."""
        selectors = [self.selector, *(one.selector for one in (self.fallbacks.fitted if self.fallbacks else ()))]
        return np.logical_or.reduce([one.needed for one in selectors])

    @cached_property
    def is_category(self) -> Masks:
        """[columns]."""
        return self.encoder.categorical

    @property
    def has_threshold(self) -> bool:
        return self.threshold is not None or self.payoff is not None

    @property
    def may_refer(self) -> bool:
        """Whether a row can be left without a decision: by the policy for suspect input, or for want of its stake."""
        return self.review.on_suspect_input == "refer" or bool(self.payoff and self.payoff.stakes)

    @property
    def routing_columns(self) -> list[str]:
        return list(compress(self.encoder.names, self.selector.routing))

    @property
    def needed_columns(self) -> list[str]:
        return list(compress(self.encoder.names, self.selector.needed))

    @property
    def indispensable(self) -> Masks:
        """[columns]: the stakes and the exposure, without which no row can be decided."""
        stakes = [stake.at for stake in self.payoff.stakes] if self.payoff else []
        return np.array([at in stakes or at == self.encoder.exposure for at in range(len(self.encoder.columns))])

    def group_of(self, columns: Sequence[int]) -> int | None:
        """The group of the cost table that has just these columns."""
        same = (self.cost_model.members == np.isin(np.arange(len(self.encoder.columns)), columns)).all(1)
        return int(same.argmax()) if same.any() else None

    @property
    def outages(self) -> dict[int, tuple[int, ...]]:
        """By index, the columns of each group that it calls and can decide without. One at hand needs no call."""
        if self.fallbacks is None:
            return {}
        costs = self.cost_model
        called = costs.groups_read(self.selector.needed) & ~costs.groups_read(costs.at_hand | self.indispensable)
        return {at: tuple(np.flatnonzero(costs.members[at]).tolist()) for at in np.flatnonzero(called).tolist()}

    def without(self, outage: Sequence[Sequence[int]]) -> "Model":
        """The model that decides while these sets of columns are down, which are in the order of failing."""
        down = np.isin(np.arange(len(self.encoder.columns)), [column for columns in outage for column in columns])
        needed = self.selector.needed | self.selector.inspected
        if not down.any():
            return self
        model, review = self, replace(self.review, explore=0.0)  # no row can be whole
        if not (down & needed).any():
            return replace(self, review=review, fallbacks=None)
        if self.selector.inspected.any() or self.objective == "paper":
            raise InputError("The published objective looks at every cell of a row, so none may be unavailable")
        if self.fallbacks is None:
            raise InputError("This model was saved before version 0.3; refit it to decide with columns unavailable")
        if vital := list(compress(self.encoder.names, down & self.indispensable)):
            raise InputError(f"No row can be decided while {quoted(vital)} is unavailable: it is a stake or exposure")
        calibrations = self.fallbacks.calibrations
        if one := self.fallbacks.choose([self.group_of(columns) for columns in outage if needed[list(columns)].any()]):
            model = replace(self, selector=one.selector, predictor=one.predictor, threshold=one.threshold)
            review, calibrations = with_measures(review, one.review), one.calibrations
        if (down & model.selector.needed).any():
            selector = cut_out(model.selector, down, review.route_rows)
            model = replace(model, selector=selector, predictor=calibrated(model.predictor, calibrations, down))
            review = replace(review, route_rows=(), route_scores=())
        return replace(model, review=review, intervals=None, fallbacks=None)

    def masks(self, cells: Cells) -> Masks:
        return self.selector.masks(cells)

    def raw_predict(self, cells: Cells, masks: Masks) -> NDArray:
        """[rows, outputs]: calibrated and before the task's link, from the cells that `masks` show."""
        raw = raw_in_blocks(self.predictor, cells, masks, self.task.n_outputs)
        if (at := self.encoder.exposure) is None:
            return raw
        if not masks[:, at].all():
            raise InputError(f"No row can be predicted without its exposure, {self.encoder.names[at]!r}")
        return raw + self.encoder.loss.outputs(self.encoder.exposures(cells))[:, None]

    def predict_with_mask(self, cells: Cells) -> tuple[Float64s, Masks]:
        """Probabilities [rows, classes], or numbers [rows, 1] on the labels' scale; and the cells that were read."""
        masks = self.masks(cells)
        return self.task.inverse_link(self.raw_predict(cells, masks)), masks

    def decide(self, predictions: Float64s, cells: Cells | None = None) -> NDArray:
        """[rows]: each row's class code, or its number on the labels' scale. Classes need the cells, for the stakes."""
        if self.payoff is None or self.threshold is not None:
            return self.task.decide(predictions, self.threshold)
        assert cells is not None, "the threshold differs by row"
        return (predictions[:, 1] >= self.payoff.thresholds(cells)).astype(np.int64)

    def answers(self, predictions: Float64s, cells: Cells | None = None) -> NDArray:
        """[rows]: what the user is told: a class, or a number in the target's units."""
        return self.encoder.decode_targets(self.decide(predictions, cells))

    def predict_interval(self, cells: Cells, coverage: float = 0.9) -> Float64s:
        """[rows, 2]: ends in the target's units, between which this share of new rows' targets lie."""
        return self.interval_bounds(*self.predict_with_mask(cells), cells, coverage)

    def interval_bounds(self, predictions: Float64s, masks: Masks, cells: Cells, coverage: float) -> Float64s:
        """The same, from what `predict_with_mask` returned."""
        if isinstance(self.task, Classification):
            raise InputError("Intervals are for regression; this model predicts classes")
        if self.intervals is None:
            raise InputError(
                "This model has no intervals: it had too few validation rows to set any aside for them, "
                "or a column that it reads is unavailable"
            )
        return self.intervals.bounds(Predicted(self.answers(predictions), cells, masks), coverage, self.lowest_answer)

    @property
    def lowest_answer(self) -> float:
        """In regression: the value that no prediction and no interval goes below."""
        return float(self.encoder.decode_targets(np.array(0.0 if self.encoder.loss.multiplicative else -np.inf)))

    def explain(self, cells: Cells, predicted: tuple[Float64s, Masks] | None = None) -> Explanation:
        """predicted: the result of `predict_with_mask`, if the caller has it."""
        predictions, masks = predicted or self.predict_with_mask(cells)
        likeliest, read = predictions.argmax(1), np.where(masks, cells, 0)

        def value(rows: NDArray[np.int64], columns: NDArray[np.int64], coalitions: Masks) -> Float64s:
            raw = np.empty((len(rows), len(coalitions), self.task.n_outputs))
            step = max(BLOCK_ROWS // len(coalitions), 1)
            for start in range(0, len(rows), step):
                block = slice(start, start + step)
                raw[block] = self.predictor.coalition_predict(read[rows[block]], columns[block], coalitions)
            return np.maximum(self.task.explained(raw, likeliest[rows]), lowest)

        target, loss, exposure = self.encoder.target_scale, self.encoder.loss, self.encoder.exposure
        lowest = -np.inf if target is None or loss.multiplicative else target.lowest_label
        shares, base = shapley_shares(
            value, masks if exposure is None else masks & (np.arange(masks.shape[1]) != exposure)
        )
        if target is not None and loss.multiplicative:
            shares, base = shares * loss.link.unit, base * loss.link.unit + math.log(target.scale)
        elif target is not None:
            shares, base = shares * target.scale, target.restore(base)
        if exposure is not None:
            shares[:, exposure] = np.log(self.encoder.exposures(cells))
        return Explanation(shares, base, masks, predictions)

    def without_unread_values(self) -> "Model":
        """The same model, keeping only the name and kind of each column that it can never read."""
        columns = zip(self.encoder.columns, self.ever_read, strict=True)
        kept = tuple(column if needed else Column(column.name, column.kind) for column, needed in columns)
        return replace(self, encoder=replace(self.encoder, columns=kept))

    def to_saved(self) -> Saved:
        return {
            "objective": self.objective,
            "threshold": self.threshold,
            "withheld_columns": self.withheld_columns,
            "encoder": self.encoder.to_json(),
            "costs": self.costs and self.costs.to_saved(),
            "max_rounds": self.max_rounds,
            "intervals": self.intervals and self.intervals.to_saved(),
            "review": self.review.to_saved(),
            "selector": self.selector.to_saved(),
            "predictor": self.predictor.to_saved(),
            **({} if self.payoff is None else {"payoff": self.payoff.to_saved()}),
            **({} if self.fallbacks is None else {"fallbacks": self.fallbacks.to_saved()}),
        }

    @classmethod
    def from_saved(cls, saved: Saved) -> "Model":
        encoder = Encoder.from_json(saved["encoder"])
        return cls(
            encoder,
            by_kind(SELECTORS, saved["selector"]),
            by_kind({"blend": Blend.from_saved}, saved["predictor"]),
            saved["objective"],
            saved["withheld_columns"],
            saved["threshold"],
            saved["costs"] and CostModel.from_saved(saved["costs"]),
            intervals=Intervals.from_saved(saved["intervals"]) if saved.get("intervals") else None,
            max_rounds=saved.get("max_rounds"),
            review=ReviewRecord.from_saved(saved["review"]) if "review" in saved else NO_RECORD,
            payoff=Payoff.from_saved(saved["payoff"], encoder) if "payoff" in saved else None,
            fallbacks=Fallbacks.from_saved(saved["fallbacks"]) if "fallbacks" in saved else None,
        )

    def description(self) -> Saved:
        """The JSON half of the saved form."""
        return separate_arrays(self.to_saved())[0]

    def tensors(self) -> Arrays:
        """The arrays that `description` names."""
        return separate_arrays(self.to_saved())[1]

    @classmethod
    def restore(cls, description: Saved, tensors: Mapping[str, ArrayLike]) -> "Model":
        """From those two halves, in either format. Format 1 has no "predictor"."""
        if "predictor" in description:
            return cls.from_saved(insert_arrays(description, tensors))
        features = FeatureMap.from_saved(flat_arrays.under("features", tensors))
        return cls(
            Encoder.from_json(description["encoder"]),
            flat_arrays.selector(description["selector"], features, flat_arrays.under("selector", tensors)),
            flat_arrays.blend(features, flat_arrays.under("ensemble", tensors)),
            description["objective"],
            description["withheld_columns"],
            description["threshold"],
        )

    @property
    def digest(self) -> str:
        """Changes whenever the model does. It may also differ between releases, so nothing saved may rely on it."""
        description, arrays = separate_arrays(self.without_unread_values().to_saved())
        digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
        for name, array in sorted(arrays.items()):
            digest.update(name.encode() + array.tobytes())
        return digest.hexdigest()[:16]

    @cached_property
    def model_id(self) -> str:
        """What reports and answers call it. No policy for its use changes it."""
        return replace(self, review=NO_RECORD).digest

    def __getstate__(self) -> Saved:
        """A pickle holds the saved form, so that it outlives any change to these classes."""
        return {"saved": self.to_saved()}

    def __setstate__(self, state: Saved) -> None:
        if "saved" in state:
            vars(self).update(vars(Model.from_saved(state["saved"])))
        else:  # version 0.1.0 pickled the objects that trained
            vars(self).update(old_pickles.model_fields(state))
