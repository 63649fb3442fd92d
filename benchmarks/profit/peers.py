"""The two peers that the product does not ship: backward induction over every set of vendors, and CEGB."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import lightgbm
import numpy as np
from numpy.typing import NDArray
from scipy.special import logit
from sklearn.model_selection import StratifiedKFold

from benchmarks.profit.markets import Market
from benchmarks.suite.peers import Boosting, first_reads

Held = frozenset[int]
_FOLDS = 4
_STAKE_LEVELS = 12
_CEGB_PENALTIES = (0.0005, 0.005)
_CEGB_ROUNDS = (1, 2, 4, 8, 16, 32, 64, 150)


@dataclass(frozen=True)
class Policy:
    """On some rows. chances: [rows], of the positive class. bought: bool [rows, vendors]."""

    chances: NDArray[np.float64]
    bought: NDArray[np.bool_]


def _columns(market: Market) -> NDArray[np.bool_]:
    """[vendors, columns]."""
    return np.array([market.split.train.X.columns.isin(columns) for columns in market.vendors])


@dataclass(frozen=True)
class Induction:
    """A bagged LightGBM for each set of vendors. A row buys on where rows of its score gained by that, at its stake.

    It lists every set of vendors, and its policy is a curve for each set and level of stake, which nobody could review.
    out_of_fold, on_test: probabilities by set. lost: what a miss and a false alert cost for each unit of stake.
    """

    labels: NDArray
    out_of_fold: dict[Held, NDArray]
    on_test: dict[Held, NDArray]
    lost: tuple[float, float]

    @classmethod
    def fit(cls, market: Market, lost: tuple[float, float]) -> "Induction":
        """The models of fewer vendors learn from the labels and the fullest model alike."""
        coded, sold, count = Boosting(market.split), _columns(market), len(market.vendors)
        cells, labels = np.vstack([coded.train, coded.valid]), np.r_[market.split.train.y, market.split.valid.y]
        shape = {"learning_rate": 0.1, "num_leaves": 16 if len(labels) > 5000 else 6, "feature_fraction": 0.7}
        parameters = coded.parameters | shape | {"objective": "cross_entropy", "max_bin": 127}
        out_of_fold, on_test, targets = {}, {}, labels
        for held in (frozenset(each) for size in range(count, -1, -1) for each in combinations(range(count), size)):
            columns = np.flatnonzero(~sold.any(0) | sold[sorted(held)].any(0))
            categories = [place for place, column in enumerate(columns) if column in coded.categories]
            out_of_fold[held], on_test[held] = np.zeros(len(labels)), np.zeros(len(coded.test))
            for own, others in StratifiedKFold(_FOLDS, shuffle=True, random_state=0).split(cells, labels):
                train, valid = (
                    lightgbm.Dataset(cells[rows][:, columns], y[rows], categorical_feature=categories)
                    for rows, y in ((own, targets), (others, labels))
                )
                stop = lightgbm.early_stopping(15, verbose=False)
                booster = lightgbm.train(parameters, train, 400, [valid], callbacks=[stop])
                out_of_fold[held][others] = booster.predict(cells[others][:, columns], num_threads=1)
                on_test[held] += booster.predict(coded.test[:, columns], num_threads=1) / _FOLDS
            targets = (labels + out_of_fold[frozenset(range(count))]) / 2
        return cls(labels, out_of_fold, on_test, lost)

    def errors(self, held: Held, outcomes: NDArray) -> NDArray:
        """[rows], out of fold and for each unit of stake."""
        miss, false_alert = self.lost
        alerted = self.out_of_fold[held] >= false_alert / (miss + false_alert)
        return np.where(alerted, false_alert * (1 - outcomes), miss * outcomes)

    @property
    def worth(self) -> float:
        """What all the vendors would save if they were free, for each unit of stake."""
        everything = max(self.out_of_fold, key=len)
        return float(np.mean(self.errors(frozenset(), self.labels) - self.errors(everything, self.labels)))

    def policy(self, stakes: NDArray, fees: NDArray) -> Policy:
        """For the test rows, with these stakes."""
        sets = sorted(self.out_of_fold, key=len, reverse=True)
        outcomes, ends = (self.labels + self.out_of_fold[sets[0]]) / 2, np.zeros(len(stakes), int)
        levels = np.quantile(stakes, np.arange(1, _STAKE_LEVELS) / _STAKE_LEVELS).searchsorted(stakes)
        scores = {held: logit(chances) for held, chances in self.out_of_fold.items()}
        count = int(np.clip(len(outcomes) // 100, 8, 60))
        bins = {held: score.argsort().argsort() * count // len(score) for held, score in scores.items()}
        for level in np.unique(levels):
            rows, costs, last = np.flatnonzero(levels == level), {}, {}
            for held in sets:
                further = [held | {vendor} for vendor in sets[0] - held]
                stop = stakes[rows].mean() * self.errors(held, outcomes) + fees[sorted(held)].sum()
                options = np.array([stop, *(costs[each] for each in further)])
                sizes = np.bincount(bins[held])
                centres, *means = (np.bincount(bins[held], each) / sizes for each in (scores[held], *options))
                own, test = (
                    np.argmin([np.interp(at, centres, each - means[0]) for each in means], 0)
                    for at in (scores[held], logit(self.on_test[held][rows]))
                )
                costs[held] = np.choose(own, options)
                last[held] = np.choose(test, [np.full(len(rows), sets.index(held)), *(last[each] for each in further)])
            ends[rows] = last[frozenset()]
        bought = np.array([[vendor in held for vendor in range(len(fees))] for held in sets])
        return Policy(np.choose(ends, [self.on_test[held] for held in sets]), bought[ends])


def cegb(market: Market) -> list[tuple[Policy, Callable[[], Policy]]]:
    """Cost-efficient boosting at several penalties and lengths: each on validation rows, and its refit on test rows.

    LightGBM has no fee for a group, so each column is charged its vendor's. A row pays for the vendors that it touches.
    """
    boosting, sold = Boosting(market.split), _columns(market)
    charges, columns = np.array(market.shares) @ sold, list(range(sold.shape[1]))
    found: list[tuple[Policy, Callable[[], Policy]]] = []

    def on_test(changes: dict[str, object], rounds: int) -> Policy:
        refitting = copy(boosting)
        refitting.parameters = boosting.parameters | changes
        booster = refitting.refit(columns, rounds)
        return Policy(
            boosting.predict(booster, boosting.test)[:, 1], np.isfinite(first_reads(booster, boosting.test)) @ sold.T
        )

    for penalty in _CEGB_PENALTIES:
        changes = {"feature_fraction": 1, "learning_rate": 0.2, "cegb_penalty_feature_lazy": list(penalty * charges)}
        booster, losses = boosting.fit(columns, _CEGB_ROUNDS[-1], **changes)
        first = first_reads(booster, boosting.valid)
        for rounds in sorted({min(each, len(losses)) for each in _CEGB_ROUNDS}):
            valid = Policy(boosting.predict(booster, boosting.valid, rounds)[:, 1], (first < rounds) @ sold.T)
            found.append((valid, partial(on_test, changes, rounds)))
    return found
