"""Run what is missing of the generations, and print the tables. Several processes may share the work."""

import argparse
import itertools
import logging
import warnings
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import d2_log_loss_score

from benchmarks.generations.false_alarms import TRIALS, false_alarms
from benchmarks.generations.lender import COSTS, FREE, MAX_COST, applicants
from benchmarks.pages import markdown_table, mean_and_deviation, page_beside, write_block
from benchmarks.results import FOLDER, Record, Results
from diwift_dist import DIWIFTClassifier

GENERATIONS = 6
TEST_ROWS = 30_000


@dataclass(frozen=True)
class Scenario:
    """checked: the last generation, which is set beside a model trained on the same rows, whole."""

    title: str
    explore: float
    device_matters: bool
    checked: int


SCENARIOS = {
    "unchanged": Scenario("Unchanged, 5% explored", 0.05, False, GENERATIONS),
    "valuable": Scenario("A vendor becomes valuable, 5% explored", 0.05, True, 3),
    "unexplored": Scenario("Unchanged, none explored", 0.0, False, GENERATIONS),
}
INFLUENCE: dict[str, dict[str, Any]] = {"The influence term forced on": {"influence.screen": False}}


def fitted(table: pd.DataFrame, labels: pd.Series, seed: int, settings: Mapping[str, Any] | None = None) -> Any:
    settings = {"selection.fallbacks": 0, **(settings or {})}  # no vendor is ever down here
    model = DIWIFTClassifier(costs=COSTS, max_cost=MAX_COST, random_state=seed, settings=settings)
    return model.fit(table, labels)


@cache
def on_whole_rows(rows: int, seed: int, generation: int, device_matters: bool) -> Any:
    return fitted(*applicants(rows, seed, generation * rows, device_matters), seed)


def next_model(
    model: Any, scenario: Scenario, rows: int, seed: int, generation: int, settings: Mapping[str, Any] | None = None
) -> Any:
    """Trained on nothing but what `model` fetched for one generation's applicants, and their outcomes."""
    table, labels = applicants(rows, seed, generation * rows, scenario.device_matters)
    return fitted(logged(model, scenario, table), labels, seed, settings)


def logged(model: Any, scenario: Scenario, table: pd.DataFrame) -> pd.DataFrame:
    in_use = copy(model).set_params(explore=scenario.explore)
    return in_use.collect(table[FREE], lambda index, columns: table.loc[index, columns])


def measured(model: Any, scenario: Scenario, seed: int) -> dict[str, Any]:
    """On new rows, of which the model may read any cell."""
    table, labels = applicants(TEST_ROWS, seed, 10**9, scenario.device_matters)
    return {
        "points": 100 * d2_log_loss_score(labels, model.predict_proba(table)),
        "candidate": model.facts_["candidate"],
        "cost": model.cost(table).mean(),
        "bought": (model.fees(table) > 0).mean().to_dict(),
        "unjudged": model.facts_.get("log", {}).get("unjudged", []),
    }


def generations(scenario: Scenario, rows: int, seed: int) -> dict[str, Any]:
    """Generation 0 was trained on whole rows, before any change."""
    models = [on_whole_rows(rows, seed, 0, False)]
    for generation in range(1, scenario.checked + 1):
        models.append(next_model(models[-1], scenario, rows, seed, generation))
    whole = on_whole_rows(rows, seed, scenario.checked, scenario.device_matters)
    table, labels = applicants(TEST_ROWS, seed, 10**9, scenario.device_matters)
    return {
        "false_alarms": false_alarms(models[-1].model_, logged(models[-2], scenario, table), table, labels),
        "generations": [measured(model, scenario, seed) for model in models],
        "whole": measured(whole, scenario, seed),
    }


def first_generation(scenario: Scenario, rows: int, seed: int, settings: Mapping[str, Any]) -> dict[str, Any]:
    return measured(next_model(on_whole_rows(rows, seed, 0, False), scenario, rows, seed, 1, settings), scenario, seed)


def tables(records: Sequence[Record]) -> str:
    points, vendors, influence = [], [], []
    for name, scenario in SCENARIOS.items():
        own = [record for record in records if record["scenario"] == name]
        if not (runs := [record for record in own if record["variant"] == "default"]):
            continue
        scores = np.array([[each["points"] for each in (*run["generations"], run["whole"])] for run in runs])
        checked, whole = scores[:, -2], scores[:, -1]
        behind = mean_and_deviation(list(whole - checked), 1)
        if scenario.device_matters:
            behind += f"; {(checked - scores[:, 0]).mean() / (whole - scores[:, 0]).mean():.0%} of the gain found"
        means = [f"{mean:.1f}" for mean in scores.mean(axis=0)]
        points.append([scenario.title, *means[:-1], *[""] * (GENERATIONS - scenario.checked), means[-1], behind])
        last = [run["generations"][-1] for run in runs]
        bought = pd.DataFrame([each["bought"] for each in last]).mean()
        vendors.append(
            [
                scenario.title,
                f"{np.mean([each['cost'] for each in last]):.2f}",
                ", ".join(f"{vendor} {share:.0%}" for vendor, share in bought.items()),
                ", ".join(sorted({vendor for each in last for vendor in each["unjudged"]})) or "-",
                f"{sum(run['false_alarms'] for run in runs)} of {TRIALS * len(runs)}",
            ]
        )
        others = [[record["points"] for record in own if record["variant"] == variant] for variant in INFLUENCE]
        if any(others):
            influence.append([scenario.title, *(mean_and_deviation(each, 1) for each in (list(scores[:, 1]), *others))])
    parts = [
        ([*range(GENERATIONS + 1), "Whole rows", "The last is behind by"], points),
        (
            ["Cost of a row in the last", "Rows that buy each vendor", "Named as no longer judged", "Drift alarms"],
            vendors,
        ),
        (["Generation 1, by default", *INFLUENCE], influence),
    ]
    return "\n\n".join(markdown_table(["World", *header], rows) for header, rows in parts if rows)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generations", description=__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[2, 3], metavar="N")
    parser.add_argument("--rows", type=int, default=10_000, help="in each generation")
    parser.add_argument("--results", type=Path, default=FOLDER, metavar="DIR", help="elsewhere, the page is left alone")
    arguments = parser.parse_args(argv)
    results, rows = Results("generations", arguments.results), arguments.rows
    for seed, variant, name in itertools.product(arguments.seeds, ["default", *INFLUENCE], arguments.scenarios):
        key, scenario = {"scenario": name, "rows": rows, "seed": seed, "variant": variant}, SCENARIOS[name]
        if variant == "default":
            results.run(key, partial(generations, scenario, rows, seed))
        elif scenario.device_matters:  # where a new vendor is learned from the explored rows alone
            results.run(key, partial(first_generation, scenario, rows, seed, INFLUENCE[variant]))
    print(text := tables(results.records(rows=rows)))
    if arguments.results == FOLDER and rows == parser.get_default("rows"):
        write_block(page_beside(__file__), "generations", text)


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # each fit's notices about its table
    warnings.simplefilter("ignore")
    main()
