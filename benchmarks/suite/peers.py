"""The peers: LightGBM on all columns or on the best fixed ones, its cost-efficient boosting, and CatBoost.

Each fits on the training rows and makes every choice on the validation rows. LightGBM's `refit_points` are
those of the same choices trained again on both.
"""

import bisect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache

import lightgbm
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.suite.prices import Prices
from benchmarks.suite.tables import Split

Columns = tuple[int, ...]
_SPARE_COLUMNS = 8  # forward selection chooses among the columns that the limit buys, and this many more
_EXHAUSTIVE_BUNDLES = 6
_CEGB_HASTE = 2  # times the learning rate, since its search takes many fits and each is slow
_CEGB_ROUNDS = (20, 750)


@dataclass(frozen=True)
class Outcome:
    """A method's answer on the test rows. prediction: [rows, classes] or [rows]. masks: [rows, columns]."""

    prediction: NDArray[np.float64]
    masks: NDArray[np.bool_]
    facts: dict[str, object] = field(default_factory=dict)


def text_columns(frame: pd.DataFrame) -> list[str]:
    return list(frame.select_dtypes(exclude="number").columns)


class Boosting:
    """LightGBM on one split. Categories keep every level seen in training, and a numeric target is standardised."""

    def __init__(self, split: Split) -> None:
        self.task, self.points, X = split.task, split.points, split.train.X
        self.levels = {name: pd.Index(X[name].dropna().unique()) for name in text_columns(X)}
        self.categories = {X.columns.get_loc(name) for name in self.levels}
        self.train, self.valid, self.test = (self.coded(part.X) for part in (split.train, split.valid, split.test))
        y = split.train.y
        self.mean, self.scale = (y.mean(), y.std()) if split.task == "regression" else (0, 1)
        self.targets = [(part.y - self.mean) / self.scale for part in (split.train, split.valid)]
        self.parameters = {
            "objective": split.task,
            "num_class": int(y.max()) + 1 if split.task == "multiclass" else 1,
            "num_leaves": 31 if len(y) > 4000 else 8,
            "learning_rate": 0.1 if split.task == "multiclass" else 0.05,
            "lambda_l2": 10 if split.task == "binary" else 1,
            "feature_fraction": 0.8,
            "num_threads": 1,
            "force_col_wise": True,
            "verbosity": -1,
            "seed": 0,
        }

    def coded(self, frame: pd.DataFrame) -> NDArray[np.float32]:
        codes = {name: levels.get_indexer(frame[name]) for name, levels in self.levels.items()}
        codes = {name: np.where(code < 0, np.nan, code) for name, code in codes.items()}
        return frame.assign(**codes).to_numpy(np.float32, na_value=np.nan)

    def fit(self, columns: Sequence[int], rounds: int = 1500, **changes: object) -> tuple[lightgbm.Booster, NDArray]:
        """The booster, and its validation loss after each round up to the best."""
        parameters, history = self.parameters | changes, {}
        categories = [place for place, column in enumerate(columns) if column in self.categories]
        train, valid = (
            lightgbm.Dataset(cells[:, columns], target, categorical_feature=categories, params=parameters)
            for cells, target in zip((self.train, self.valid), self.targets, strict=True)
        )
        callbacks = [lightgbm.early_stopping(30, verbose=False), lightgbm.record_evaluation(history)]
        booster = lightgbm.train(parameters, train, rounds, valid_sets=[valid], callbacks=callbacks)
        (losses,) = history["valid_0"].values()
        return booster, np.array(losses[: booster.best_iteration])

    def scout(self, columns: Columns) -> tuple[float, NDArray]:
        """A short fit's validation loss, and each column's gain in it."""
        rounds, rate = (10, 0.25) if self.task == "multiclass" else (25, 0.4)
        booster, losses = self.fit(columns, rounds, num_leaves=16, learning_rate=rate, feature_fraction=1)
        return losses[-1], booster.feature_importance("gain")

    def predict(self, booster: lightgbm.Booster, cells: NDArray, rounds: int | None = None) -> NDArray[np.float64]:
        output = booster.predict(cells, num_iteration=rounds, num_threads=1) * self.scale + self.mean
        return np.stack([1 - output, output], 1) if self.task == "binary" else output

    def outcome(self, columns: Sequence[int]) -> Outcome:
        masks = np.zeros(self.test.shape, bool)
        masks[:, columns] = True
        booster, losses = self.fit(columns)
        again = self.predict(self.refit(columns, len(losses)), self.test[:, columns])
        return Outcome(self.predict(booster, self.test[:, columns]), masks, {"refit_points": self.points(again)})

    def refit(self, columns: Sequence[int], rounds: int) -> lightgbm.Booster:
        """On training and validation rows together, for as many more rounds as there are more rows."""
        cells, target = np.vstack([self.train, self.valid])[:, columns], np.hstack(self.targets)
        categories = [place for place, column in enumerate(columns) if column in self.categories]
        rows = lightgbm.Dataset(cells, target, categorical_feature=categories, params=self.parameters)
        return lightgbm.train(self.parameters, rows, round(rounds * len(cells) / len(self.train)))


def lightgbm_all(split: Split) -> Outcome:
    return Boosting(split).outcome(range(split.width))


def lightgbm_fixed(split: Split, prices: Prices, limit: float) -> Outcome:
    boosting = Boosting(split)
    columns = best_columns(cache(boosting.scout), prices, limit)
    outcome = boosting.outcome(columns)
    outcome.facts["chosen"] = list(split.train.X.columns[list(columns)])
    return outcome


def best_columns(scout: Callable[[Columns], tuple[float, NDArray]], prices: Prices, limit: float) -> Columns:
    """The set within `limit` with the lowest validation loss, of those that elimination and forward selection find.

    Forward selection sees through redundant columns, and elimination keeps columns that matter only together.
    With few bundles, every affordable choice is tried.
    """
    cost, bundles = prices.of_columns, prices.bundles()

    def joined(*parts: Columns) -> Columns:
        return tuple(sorted(itertools.chain(*parts)))

    def loss(columns: Columns) -> float:
        return scout(columns)[0] if columns else np.inf

    def eliminate(kept: list[Columns], allowed: float) -> list[Columns]:
        while cost(columns := joined(*kept)) > allowed:
            gain = dict(zip(columns, scout(columns)[1], strict=True))
            kept = sorted(kept, key=lambda bundle: -sum(map(gain.get, bundle)) / max(cost(bundle), 1e-9))
            floor = len(kept) * 9 // 10
            while len(kept) > floor and cost(joined(*kept)) > allowed:
                kept.pop()
        return kept

    def forward(candidates: list[Columns], by_cost: bool) -> Columns:
        chosen: Columns = ()
        while options := [
            grown for bundle in candidates if bundle[0] not in chosen and cost(grown := joined(chosen, bundle)) <= limit
        ]:
            before = loss(chosen) if chosen else max(map(loss, options))
            extra = [max(cost(grown) - cost(chosen), 1e-9) if by_cost else 1 for grown in options]
            chosen = options[np.argmax([before - loss(grown) for grown in options] / np.array(extra))]
        return chosen

    if len(bundles) <= _EXHAUSTIVE_BUNDLES:
        choices = (itertools.combinations(bundles, size) for size in range(1, len(bundles) + 1))
        return min((found for parts in itertools.chain(*choices) if cost(found := joined(*parts)) <= limit), key=loss)
    affordable = [bundle for bundle in bundles if cost(bundle) <= limit]
    candidates = eliminate(affordable, limit + _SPARE_COLUMNS * prices.full / len(prices.table))
    return min(forward(candidates, False), forward(candidates, True), joined(*eliminate(candidates, limit)), key=loss)


def first_reads(booster: lightgbm.Booster, cells: NDArray) -> NDArray[np.float32]:
    """[rows, columns]: the round, from 0, in which a row's path first tests each cell; infinite if none does."""
    leaves = booster.predict(cells, pred_leaf=True, num_threads=1).reshape(len(cells), -1)
    first = np.full(cells.shape, np.inf, np.float32)
    for index, tree in enumerate(booster.dump_model()["tree_info"]):
        on_path = np.full((tree["num_leaves"], cells.shape[1]), np.inf, np.float32)
        pending = [(tree["tree_structure"], [])]
        while pending:
            node, path = pending.pop()
            if "split_feature" in node:
                pending += [(node[side], [*path, node["split_feature"]]) for side in ("left_child", "right_child")]
            else:
                on_path[node.get("leaf_index", 0), path] = index // booster.num_model_per_iteration()
        np.minimum(first, on_path[leaves[:, index]], out=first)
    return first


def cegb(split: Split, prices: Prices, limit: float, start: float | None = None) -> Outcome:
    """Cost-efficient boosting (Peter et al., 2017), with its penalty bisected until the mean cost meets `limit`.

    A fit that spends too much is cut at its last affordable round, and the lowest validation loss wins. LightGBM has
    no fee for a group, so a column is charged what it costs alone. `start` is a penalty found on another split.
    """
    boosting, columns = Boosting(split), range(split.width)
    charges = np.array([prices.of_columns([column]) for column in columns])

    def affordable_rounds(first: NDArray, rounds: int) -> int:
        return bisect.bisect(range(1, rounds + 1), limit, key=lambda count: prices.of_masks(first < count).mean())

    def attempt_with(penalty: float) -> tuple[lightgbm.Booster, NDArray, int]:
        """A fit, its losses, and how many of its rounds are affordable. Most that overspend do so early."""
        changes = {"feature_fraction": 1, "learning_rate": _CEGB_HASTE * boosting.parameters["learning_rate"]}
        changes["cegb_penalty_feature_lazy"] = list(penalty * charges / charges.mean())
        for most in _CEGB_ROUNDS:
            booster, losses = boosting.fit(columns, most, **changes)
            if (affordable := affordable_rounds(first_reads(booster, boosting.valid), len(losses))) < len(losses):
                break
        return booster, losses, affordable

    penalty, step, fits = (0.005, 4.0, 6) if start is None else (start, 1.5, 3)
    too_low, too_high, found = None, None, []
    for attempt in range(2 * fits):
        booster, losses, rounds = attempt_with(penalty)
        if rounds:
            best = int(losses[:rounds].argmin())
            found.append((losses[best], penalty, booster, best + 1))
        too_low, too_high = (penalty, too_high) if rounds < len(losses) else (too_low, penalty)
        if attempt + 1 >= fits and too_high:
            break
        penalty = np.sqrt(too_low * too_high) if too_low and too_high else penalty * (step if too_low else 1 / step)
    _, penalty, booster, rounds = min(found, key=lambda candidate: candidate[0])
    masks = first_reads(booster, boosting.test) < rounds
    return Outcome(boosting.predict(booster, boosting.test, rounds), masks, {"penalty": penalty})


def catboost_all(split: Split) -> Outcome:
    """CatBoost's defaults. Given validation rows it keeps its best round, so it may stop 100 rounds after that."""
    from catboost import CatBoostClassifier

    text = text_columns(split.train.X)
    train, valid, test = (
        part.X.astype(dict.fromkeys(text, "str")).fillna(dict.fromkeys(text, "(missing)"))
        for part in (split.train, split.valid, split.test)
    )
    model = CatBoostClassifier(cat_features=text, thread_count=1, verbose=False, allow_writing_files=False)
    model.fit(train, split.train.y, eval_set=(valid, split.valid.y), early_stopping_rounds=100)
    return Outcome(model.predict_proba(test, thread_count=1), np.ones(test.shape, bool))
