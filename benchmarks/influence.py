"""What the influence term is worth where training rows mislead: python -m benchmarks.influence

Each case spoils a real table, and keeps a small validation set that is like the test rows.
"""

import argparse
import itertools
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.pages import markdown_table, mean_and_deviation, page_beside, write_block
from benchmarks.results import Results
from benchmarks.suite import cases, ours, tables
from benchmarks.suite.tables import Part, Split

TRUSTED_ROWS = 1500
SMALL_ROWS = 3000, 600  # training and trusted rows of a small case
WEIGHTS = (1.0, 0.0)


def _trusting_few(split: Split) -> Split:
    return replace(split, valid=Part(split.valid.X[:TRUSTED_ROWS], split.valid.y[:TRUSTED_ROWS]))


def _spoiled_since_training(
    table: str, seed: int, column: str, segment: tuple[str, str], values: Callable[[pd.DataFrame], object]
) -> Split:
    """In validation and test rows of the segment, a column and one of its levels, `column` gets these values."""
    split, (by, level) = _trusting_few(tables.load(table, seed)), segment

    def spoiled(part: Part) -> Part:
        X, rows = part.X.copy(), part.X[by] == level
        X.loc[rows, column] = values(X[rows])
        return Part(X, part.y)

    return replace(split, valid=spoiled(split.valid), test=spoiled(split.test))


def _out_of_step(seed: int) -> Split:
    """The duration of calls is shuffled among the customers who have a mortgage."""
    shuffled = np.random.default_rng(seed).permutation
    return _spoiled_since_training("bank", seed, "duration", ("housing", "yes"), lambda X: shuffled(X["duration"]))


def _stale(seed: int) -> Split:
    """For women, the latest repayment status is that of five months before."""
    return _spoiled_since_training("taiwan_default", seed, "PAY_0", ("SEX", "2"), lambda X: X["PAY_6"])


def _stuck(seed: int) -> Split:
    """In business class, every rating of the wifi is the middle one."""
    column, segment = "In-flight Wifi Service", ("Class", "Business")
    return _spoiled_since_training("airline_satisfaction", seed, column, segment, lambda X: 3)


def _filled_in_later(seed: int) -> Split:
    """In the training rows of women, the capital gain was copied afterwards from someone with the same label."""
    split, rng = _trusting_few(tables.load("adult", seed)), np.random.default_rng(seed)
    X, y = split.train.X.copy(), split.train.y
    gains = X["capital_gain"].to_numpy()
    leaked = np.where(y == 1, rng.choice(gains[(y == 1) & (gains > 0)], len(y)), 0)
    X["capital_gain"] = pd.Series(np.where(X["sex"] == "Female", leaked, gains), X.index)
    return replace(split, train=Part(X, y))


def _wrong_labels(seed: int) -> Split:
    split, rng = _trusting_few(tables.load("magic", seed)), np.random.default_rng(seed)
    return replace(split, train=Part(split.train.X, split.train.y ^ (rng.random(len(split.train.y)) < 0.2)))


def _by_strength(rows: Part) -> list[str]:
    """The numeric columns of over five values, from that which goes most with the label."""
    numbers = rows.X.select_dtypes("number")
    strengths = numbers.loc[:, numbers.nunique() > 5].rank().corrwith(pd.Series(rows.y, rows.X.index)).abs()
    return strengths.sort_values(ascending=False).index.tolist()


def _upper(rows: Part, column: str, reference: Part) -> NDArray[np.bool_]:
    return (rows.X[column] > reference.X[column].median()).to_numpy()


def _reordered(rows: Part, column: str, where: NDArray[np.bool_], keys: NDArray) -> Part:
    """Those rows swap the column's values, to rise with the keys. So the column alone looks as it did."""
    values = rows.X[column].to_numpy().copy()
    values[where] = np.sort(values[where])[keys[where].argsort().argsort()]
    return Part(rows.X.assign(**{column: values}), rows.y)


def _corrupted(split: Split, rng: np.random.Generator) -> Split:
    rows, (strong, *_, weak) = split.train, _by_strength(split.train)
    return replace(split, train=_reordered(rows, strong, _upper(rows, weak, rows), rng.random(len(rows.y))))


def _leaking(split: Split, rng: np.random.Generator) -> Split:
    rows, keys = split.train, split.train.y + 0.7 * rng.standard_normal(len(split.train.y))
    return replace(split, train=_reordered(rows, _by_strength(rows)[-1], np.ones(len(keys), bool), keys))


def _selected(split: Split, rng: np.random.Generator) -> Split:
    rows = split.train
    upper = _upper(rows, _by_strength(rows)[0], rows)
    kept = ~(upper & (rows.y == 1)) | (rng.random(len(upper)) < 0.25)
    return replace(split, train=Part(rows.X[kept], rows.y[kept]))


def _small(table: str, fault: Callable[[Split, np.random.Generator], Split], seed: int) -> Split:
    """The paper's setting: only the training rows have the fault."""
    split = tables.load(table, seed)
    train, valid = (
        Part(X[:rows], y[:rows]) for (X, y), rows in zip((split.train, split.valid), SMALL_ROWS, strict=True)
    )
    return fault(replace(split, train=train, valid=valid), np.random.default_rng(seed))


CASES: dict[str, Callable[[int], Split]] = {
    "Bank: one segment's `duration` is shuffled after training": _out_of_step,
    "Taiwan: one segment's repayment status is five months old after training": _stale,
    "Airline: one segment's wifi rating is stuck at 3 after training": _stuck,
    "Adult: one segment's `capital_gain` gives the label away in training": _filled_in_later,
    "MAGIC: a fifth of the training labels are flipped": _wrong_labels,
    "Bank, split by time": cases.SHIFTED["bank_time"].draw,
    "Small MAGIC: the strongest column is shuffled in half of the training rows": partial(_small, "magic", _corrupted),
    "Small MAGIC: the weakest column leaks the label in training": partial(_small, "magic", _leaking),
    "Small MAGIC: training lacks most positive rows with a high strongest column": partial(_small, "magic", _selected),
}


def _measure(case: str, seed: int, weight: float) -> dict[str, object]:
    split = CASES[case](seed)
    model = ours.fit(split, seed, {"selection.influence_weight": weight})
    return {
        "points": split.points(model.predict_proba(split.test.X)),
        "withheld": model.model_.withheld_columns,
        "withheld_in_part": [entry["column"] for entry in model.facts_["withheld_in_part"]],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="*", type=int, default=tables.SPLITS)
    results = Results("influence")
    for seed, case, weight in itertools.product(parser.parse_args().seeds, CASES, WEIGHTS):
        key = {"case": case, "seed": seed, "weight": weight}
        print(results.run(key, partial(_measure, case, seed, weight)), flush=True)
    rows = [
        [
            case,
            *(mean_and_deviation([one["points"] for one in results.records(case=case, weight=w)], 1) for w in WEIGHTS),
        ]
        for case in CASES
    ]
    write_block(page_beside(__file__), "influence", markdown_table(["Case", "Default", "`influence_weight=0`"], rows))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    main()
