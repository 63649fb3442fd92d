"""One table and split: what errors and fees come to on its test rows, for the profit objective and each peer."""

import time
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from benchmarks.profit import peers
from benchmarks.profit.markets import DEALT_FEES, Market
from benchmarks.results import Record
from diwift_dist.baselines.waterfall import WaterfallSearch
from diwift_dist.config import Settings
from diwift_dist.costs.cost_table import cost_model
from diwift_dist.costs.limits import Limits
from diwift_dist.estimates import mean
from diwift_dist.executor import SerialExecutor
from diwift_dist.fit.fit import fit_model
from diwift_dist.model import Model
from diwift_dist.model.tree import Tree
from diwift_dist.network.runtime import one_thread
from diwift_dist.runs.stages import MemoryStages, Stages
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.frames import dataset_from_frames

SLOW_PEER_ROWS = 20_000  # the most training rows on which backward induction and CEGB are run
LEAST_WORTH = 0.05  # of what the better constant decision costs; below it, a share of the worth is mostly noise


def settings_for(market: Market, full_fee: float, seed: int) -> Settings:
    errors = {"false_negative_cost": market.false_negative_cost, "false_positive_cost": market.false_positive_cost}
    selection = {"objective": "profit", "costs": market.cost_rows(full_fee)}
    return Settings().updated({"seed": seed, "selection": selection, "decision": errors})


def dataset(market: Market, seed: int) -> Dataset:
    return dataset_from_frames(*market.split.train, *market.split.valid, seed=seed)


def fitted(data: Dataset, settings: Settings, stages: Stages) -> Model:
    return fit_model(data, settings, stages=stages).refitted(SerialExecutor(), stages).model


@one_thread()
def compare(market: Market, seed: int) -> Record:
    """For each level of fees, each method's mean total, and the standard error of its difference from ours."""
    split, stages, data = market.split, MemoryStages(), dataset(market, seed)
    unpriced = settings_for(market, 1.0, seed)
    (miss, _), (false_alert, _) = unpriced.decision.error_costs
    stakes, rate, worth = split.test.X[market.stake].to_numpy(float), split.train.y.mean(), 0.0
    induction = peers.Induction.fit(market, (miss, false_alert)) if len(split.train.y) <= SLOW_PEER_ROWS else None
    if induction is not None:
        worth = induction.worth * split.train.X[market.stake].mean()
        if market.full_fees is None and induction.worth < LEAST_WORTH * rate * (1 - rate):
            return {"worth": worth, "levels": {}}
    search, attempts = WaterfallSearch.of(data, unpriced), peers.cegb(market) if induction else []
    cells, levels = data.encoder.encode(split.test.X).cells, {}

    def errors(chances: NDArray, on_test: bool = True) -> NDArray:
        X, y = split.test if on_test else split.valid
        alerted = chances >= false_alert / (miss + false_alert)
        return X[market.stake].to_numpy(float) * np.where(y == 1, miss * ~alerted, false_alert * alerted)

    for level, full_fee in (market.full_fees or {name: share * worth for name, share in DEALT_FEES.items()}).items():
        settings, fees = settings_for(market, full_fee, seed), full_fee * np.array(market.shares)
        costs, model = cost_model(settings.selection, data.encoder), fitted(data, settings, stages)
        search = replace(search, limits=Limits(costs))  # it keeps the models that it has fitted
        fixed = {"nothing": search.nothing, "everything": search.everything, "fixed": search.best_fixed()}
        answers = {name: search.refitted(each).predict_with_mask(cells) for name, each in fixed.items()}
        answers["waterfall"] = search.refitted(search.waterfall()).predict_with_mask(cells)
        answers["diwift"] = model.predict_with_mask(cells)
        paid = {"diwift": costs.cost(answers["diwift"][1])}
        totals = {name: errors(chances[:, 1]) + costs.cost(masks) for name, (chances, masks) in answers.items()}
        if induction is not None:
            on_valid = [np.mean(errors(valid.chances, on_test=False) + valid.bought @ fees) for valid, _ in attempts]
            others = {"cegb": attempts[int(np.argmin(on_valid))][1](), "induction": induction.policy(stakes, fees)}
            totals |= {name: errors(policy.chances) + policy.bought @ fees for name, policy in others.items()}
            paid["induction"] = others["induction"].bought @ fees
        fifths = {name: np.array_split(each[stakes.argsort(kind="stable")], 5) for name, each in paid.items()}
        assert isinstance(model.selector, Tree)
        levels[level] = {
            "full_fee": full_fee,
            "total": {name: each.mean() for name, each in totals.items()},
            "error": {
                name: mean(each - totals["diwift"], np.ones(len(each))).standard_error for name, each in totals.items()
            },
            "routes": model.selector.is_leaf.sum(),
            "fees_by_fifth": {name: [each.mean() for each in parts] for name, parts in fifths.items()},
        }
    return {"worth": worth, "test_rows": len(stakes), "levels": levels}


@one_thread()
def fit_time(market: Market, seed: int, full_fee: float) -> Record:
    """The processor time of one whole fit."""
    data, start = dataset(market, seed), time.process_time()
    model = fitted(data, settings_for(market, full_fee, seed), MemoryStages())
    return {
        "fit_seconds": time.process_time() - start,
        "vendors_used": model.cost_model.groups_read(model.selector.needed).sum(),
    }
