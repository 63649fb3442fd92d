"""Does the data pay? Errors plus fees, beside other ways of buying, and what is lost without each vendor."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from diwift_dist.arrays import Float64s
from diwift_dist.baselines.waterfall import Score, Waterfall, WaterfallSearch
from diwift_dist.config import Settings
from diwift_dist.disclosure import MIN_GROUP_ROWS
from diwift_dist.evaluation.outcomes import Scores, kept_rows
from diwift_dist.evaluation.schema import Measured, Money, PolicyCost, WaterfallRule
from diwift_dist.model import Model
from diwift_dist.model.fallbacks import Fallbacks
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.rows import Cells, Masks, Rows, RowSource

_REFITTED_VENDORS = 6  # the most for which LightGBM is fitted once more, on the model's other vendors

Spent = tuple[Float64s, Float64s]
"""For each row, what its decision cost and what it paid in fees."""


@dataclass(frozen=True)
class Alternatives:
    """Other ways of buying, chosen on validation rows.

    nothing: the model's own kind of predictor where there is one, or a better predictor would pass for data that pays.
    without: for each vendor that the model may call or not, the waterfall that its callers do best to turn to; or None
    where the model does as it would in an outage. That is always so where it has a fallback, fitted without the vendor.
    """

    nothing: Score | Model
    waterfall: Waterfall
    without: Mapping[int, Waterfall | None]

    @classmethod
    def fit(cls, model: Model, data: Dataset, settings: Settings, refit: bool = False) -> Self:
        """`model` has not trained on the validation rows. With `refit`, these do, once they have been chosen."""
        search, costs = WaterfallSearch.of(data, settings), model.cost_model
        search, valid = replace(search, limits=replace(search.limits, costs=costs), payoff=model.payoff), search.valid
        spending = valid.weights @ costs.bill(model.calls.paid(valid.cells, model.masks(valid.cells)))
        called = frozenset(np.flatnonzero(costs.lines @ model.selector.needed).tolist()) & search.vendors
        optional = [vendor for vendor in called if not costs.lines[vendor] @ search.always]
        covered = {one.group for one in model.fallbacks.fitted} if model.fallbacks else set()
        without: dict[int, Waterfall | None] = dict.fromkeys(optional)
        for rank, vendor in enumerate(sorted(set(optional) - covered, key=lambda vendor: (-spending[vendor], vendor))):
            others = [called - {vendor}] if rank < _REFITTED_VENDORS else []
            menu = [each for each in (*search.menu, *others) if vendor not in each]
            callers, before = _callers(model, vendor, valid.cells), np.zeros(valid.cells.shape, bool)
            before[callers] = _paid_before(model, vendor, valid.cells[callers])
            waterfall = search.tuned(menu, callers, before)
            turned, kept = (valid.weights @ _without(model, vendor, each, valid) for each in (waterfall, None))
            if turned < kept:
                without[vendor] = search.refitted(waterfall) if refit else waterfall
        if refit:
            return cls(search.refitted(search.nothing), search.refitted(search.waterfall()), without)
        return cls(search.nothing, search.waterfall(), without)


def money(model: Model, ours: Scores, everything: Scores | None, others: Alternatives | None, rows: RowSource) -> Money:
    """On the kept `rows`, which `ours` and `everything` scored. The model has both costs and a payoff."""
    kept = ours.kept
    own, count = kept.error_costs + kept.costs, kept.rows

    def measured(values: Float64s) -> Measured:
        estimate = kept.mean(values)
        return {"value": estimate.value, "interval": estimate.interval()}

    def policy(errors: Float64s, fees: Float64s) -> PolicyCost:
        total = kept.mean(errors + fees)
        return {
            "errors": kept.mean(errors).value,
            "fees": kept.mean(fees).value,
            "per_row": total.value,
            "interval": total.interval(),
            "total": total.value * count,
            "model_saves": measured(errors + fees - own),
        }

    assert kept.at_risk is not None
    constant = kept.at_risk * (kept.truth == ours.sums["at_risk"].argmin())
    policies = {"model": policy(kept.error_costs, kept.costs), "no_model": policy(constant, np.zeros(len(kept)))}
    if everything is not None:
        policies["buy_everything"] = policy(everything.kept.error_costs, everything.kept.costs)
    found: Money = {"rows": count, "policies": policies}
    if others is None:
        return found

    by_hand: dict[str, Score | Model | Waterfall] = {"buy_nothing": others.nothing, "waterfall": others.waterfall}
    spent: dict[str, list[Spent]] = {name: [] for name in by_hand}
    totals, callers, start = np.zeros((len(others.without), len(kept))), np.zeros(len(others.without)), 0
    for part in filter(len, kept_rows(rows)):
        for name, each in by_hand.items():
            spent[name].append(_spent(model, part, *each.predict_with_mask(part.cells)))
        for place, (vendor, instead) in enumerate(others.without.items()):
            totals[place, start : start + len(part)] = _without(model, vendor, instead, part)
            callers[place] += _callers(model, vendor, part.cells).sum()
        start += len(part)
    for name, parts in spent.items():
        policies[name] = policy(*map(np.concatenate, zip(*parts, strict=True)))
    names = model.cost_model.line_names(model.encoder.names)
    found["waterfall"] = _rule(others.waterfall, model)
    found["lost_without"] = {
        names[vendor]: measured(total - own) if enough >= MIN_GROUP_ROWS else None
        for vendor, total, enough in zip(others.without, totals, callers, strict=True)
    }
    return found


def _callers(model: Model, vendor: int, cells: Cells) -> Masks:
    """[rows]."""
    return model.masks(cells) @ model.cost_model.lines[vendor]


def _paid_before(model: Model, vendor: int, cells: Cells) -> Masks:
    """[rows, columns]: what rows that call a vendor have bought in earlier rounds."""
    rounds = model.calls.rounds(cells)
    return (rounds > 0) & (rounds < rounds[:, model.cost_model.lines[vendor]].max(1, keepdims=True))


def _without(model: Model, vendor: int, instead: Waterfall | None, rows: Rows) -> Float64s:
    """[rows]: errors plus fees without the vendor. Callers who turn to a waterfall have paid for earlier rounds."""
    if instead is None:
        model = replace(model, fallbacks=model.fallbacks or Fallbacks())  # a bare fit has had none fitted
        model = model.without([np.flatnonzero(model.cost_model.lines[vendor]).tolist()])
    predictions, masks = model.predict_with_mask(rows.cells)
    paid, callers = model.calls.paid(rows.cells, masks), masks @ model.cost_model.lines[vendor]
    if instead is not None and callers.any():
        predictions[callers], paid[callers] = instead.predict_with_mask(rows.cells[callers])
        paid[callers] |= _paid_before(model, vendor, rows.cells[callers])
    return np.add(*_spent(model, rows, predictions, paid))


def _spent(model: Model, rows: Rows, predictions: Float64s, paid: Masks) -> Spent:
    assert model.payoff is not None
    decisions = predictions[:, 1] >= model.payoff.thresholds(rows.cells)
    return model.payoff.error_costs(rows.cells, rows.labels, decisions), model.cost_model.cost(paid)


def _rule(waterfall: Waterfall, model: Model) -> WaterfallRule:
    """Its band is given for the positive class."""
    assert model.payoff is not None
    names, band = model.cost_model.line_names(model.encoder.names), np.clip([waterfall.low, waterfall.high], 0, 1)
    return {
        "vendors": [names[vendor] for vendor in sorted(waterfall.bought.vendors)],
        "band": (band if model.payoff.positive else 1 - band[::-1]).tolist(),
        "stake": None if waterfall.stake is None else waterfall.stake.column.name,
        "floor": waterfall.floor,
    }
