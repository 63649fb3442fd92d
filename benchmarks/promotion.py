"""How often the promotion gates reject a sound retraining, and whether they catch a broken one.

python -m benchmarks.promotion [--tables A B] [--seeds 0] [--discard]

Each chain trains a first model on a sample of a public table, retrains it as the sample grows, and then once more
with a fault in the column that the model leans on most. Finished chains are kept, so the command resumes.
"""

import argparse
import tempfile
from collections import Counter
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.datasets import dataset_from_table
from benchmarks.pages import markdown_table, page_beside, write_block
from benchmarks.results import FOLDER, Record, Results
from benchmarks.suite.tables import TABLES, read
from diwift_dist.config import Settings
from diwift_dist.executor import SerialExecutor
from diwift_dist.fit.train import train
from diwift_dist.model.format import save_model
from diwift_dist.network.runtime import one_thread
from diwift_dist.production.candidate import Incumbent, Promoted
from diwift_dist.production.gates import Gates, Judgement, judge
from diwift_dist.runs.stages import MemoryStages
from diwift_dist.storage import Location

NAMES = (
    *("adult", "hmeq", "magic", "telco_churn", "taiwan_default", "online_shoppers"),
    *("student_dropout", "california_housing", "diamonds"),
)
SCENARIOS = {
    "growth": "Growth, split by id",
    "drift": "Growth with drift, split by id",
    "time": "Growth with drift, split by time",
}
FAULTS = ("empty", "constant", "rescaled", "shuffled", "leak")
FIRST_ROWS, GROWTH = 2500, (1.02, 1.1, 1.25, 1.1)
DRIFT, MISSING = 0.04, 0.01  # in each batch of new rows, numbers grow by this share and this share more is missing
EFFORT = 0.15


def drifted(rows: pd.DataFrame, batch: int, rng: np.random.Generator) -> pd.DataFrame:
    """A narrow column grows by less, since 4% of its mean could be several standard deviations, which is a fault."""
    rows = rows.copy()
    for name in rows.columns.drop("label"):
        if pd.api.types.is_numeric_dtype(rows[name]) and rows[name].nunique() > 20:
            rows[name] = rows[name] * (1 + DRIFT * batch * min(1, rows[name].std() / rows[name].abs().mean()))
        rows[name] = rows[name].mask(rng.random(len(rows)) < MISSING * batch)
    return rows


def with_fault(table: pd.DataFrame, fault: str, column: str, rng: np.random.Generator) -> tuple[pd.DataFrame, str]:
    """The broken table, and the column that a verdict should name. A category is rescaled by respelling it."""
    values = table[column]
    if fault == "leak":
        column, values = "outcome", table["label"].where(rng.random(len(table)) < 0.95, rng.permutation(table["label"]))
    elif fault == "rescaled":
        values = values * 100 if pd.api.types.is_numeric_dtype(values) else "new " + values.astype(str)
    else:
        values = {"empty": np.nan, "constant": values.mode()[0], "shuffled": rng.permutation(values)}[fault]
    return table.assign(**{column: values}), column


def run_chain(name: str, scenario: str, fault: str, seed: int, effort: float) -> Record:
    rng, by_time = np.random.default_rng([seed, [*SCENARIOS].index(scenario)]), scenario == "time"
    source = read(name).sample(frac=1, random_state=rng).reset_index(drop=True)
    source = source.astype(dict.fromkeys(source.select_dtypes("category").columns, object))
    lasting_splits = rng.choice(["train", "valid", "test"], len(source), p=[0.6, 0.2, 0.2])
    task = "regression" if TABLES[name].task == "regression" else "classification"

    def retrained(table: pd.DataFrame, run: str, incumbent: Incumbent | None) -> tuple[Promoted, Judgement]:
        ages = np.arange(len(table)) / len(table)
        splits = np.select([ages < 0.6, ages < 0.8], ["train", "valid"], "test") if by_time else lasting_splits
        data = dataset_from_table(table.assign(split=splits[: len(table)]), seed=seed, task=task)
        with tempfile.TemporaryDirectory() as folder:
            if incumbent:
                save_model(incumbent.current.model, Location.of(folder))
            changes = {"effort": effort, "seed": seed, "data.task": task, "stability.previous": incumbent and folder}
            model = train(data, Settings().updated(changes), SerialExecutor(), MemoryStages()).fitted.model
        judgement = judge(run, model, data, incumbent, Gates(), by_time)
        assert judgement.baseline is not None
        return Promoted(run, model, judgement.baseline), judgement

    table = source.head(FIRST_ROWS)
    first, _ = retrained(table, "run 0", None)
    promoted, incumbent, sound = {first.run: first}, Incumbent(first, first.baseline.own), []
    for batch, growth in enumerate(GROWTH, 1):
        new = source.iloc[len(table) : round(growth * len(table))]
        table = pd.concat([table, new if scenario == "growth" else drifted(new, batch, rng)])
        candidate, judgement = retrained(table, f"run {batch}", incumbent)
        sound.append({gate: reasons for gate, reasons in judgement.failures.items() if reasons})
        if not judgement.reasons:
            promoted[candidate.run], standard = candidate, candidate.baseline.inherited
            incumbent = Incumbent(
                candidate, standard, promoted[standard.run] if standard.run != candidate.run else None
            )

    feeds = incumbent.current.baseline.feeds
    table, column = with_fault(table, fault, max(feeds, key=lambda name: feeds[name].importance or 0), rng)
    reasons = retrained(table, "broken", incumbent)[1].reasons
    named = any(repr(column) in text for text in reasons)
    return {"sound": sound, "fault": fault, "column": column, "named": named, "rejected": bool(reasons)}


def page(records: list[Record]) -> str:
    def row(title: str, chains: list[Record]) -> list[object]:
        failures = [failed for chain in chains for failed in chain["sound"]]
        gates = Counter(gate for failed in failures for gate in failed)
        rejected = sum(map(bool, failures))
        return [
            title,
            len(failures),
            f"{rejected} ({rejected / len(failures):.1%})",
            ", ".join(f"{gate} {count}" for gate, count in gates.most_common()) or "-",
            *(f"{sum(chain[key] for chain in chains)} of {len(chains)}" for key in ("rejected", "named")),
        ]

    groups = {title: [record for record in records if record["scenario"] == key] for key, title in SCENARIOS.items()}
    header = ("Scenario", "Sound retrainings", "Rejected", "By gate", "Faults rejected", "With the column named")
    return markdown_table(
        header, [row(title, chains) for title, chains in (groups | {"All": records}).items() if chains]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tables", nargs="+", default=NAMES, choices=TABLES, metavar="TABLE")
    parser.add_argument("--scenarios", nargs="+", default=[*SCENARIOS], choices=SCENARIOS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--effort", type=float, default=EFFORT)
    parser.add_argument("--results", type=Path, help="keep the results in this folder, and leave the page alone")
    parser.add_argument("--discard", action="store_true", help="forget the kept chains first")
    options = parser.parse_args()
    results = Results("promotion", options.results or FOLDER)
    if options.discard:
        results.discard(lambda _: True)
    for seed, name, scenario in product(options.seeds, options.tables, options.scenarios):
        fault = FAULTS[(seed + [*TABLES].index(name) + 2 * [*SCENARIOS].index(scenario)) % len(FAULTS)]
        key = {"table": name, "scenario": scenario, "seed": seed, "effort": options.effort}
        with one_thread():
            print(results.run(key, partial(run_chain, name, scenario, fault, seed, options.effort)), flush=True)
    print(text := page(results.records(effort=options.effort)))
    if options.results is None and options.effort == EFFORT:
        write_block(page_beside(__file__), "promotion", text)


if __name__ == "__main__":
    main()
