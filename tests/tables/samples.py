"""A small table with a column of each kind, and ways to read it back."""

import pickle

import numpy as np
import pandas as pd

from diwift_dist.config.data import DataSettings
from diwift_dist.executor import SerialExecutor
from diwift_dist.storage import Location
from diwift_dist.tables.ingest.from_files import ingest, open_dataset
from diwift_dist.tables.rows import Rows, scan


class Elsewhere(SerialExecutor):
    """Runs jobs last to first and on copies, as other processes might. A `hidden` path is absent while they run."""

    parallelism = 2

    def __init__(self, hidden=None):
        self.hidden, self.done = hidden, []

    def map(self, function, items):
        copy, copies = pickle.loads(pickle.dumps((function, items)))
        away = self.hidden and self.hidden.rename(self.hidden.with_name("away"))
        try:
            results = [copy(item) for item in copies[::-1]][::-1]
        finally:
            if away:
                away.rename(self.hidden)
        self.done += zip(items, results, strict=True)
        return results

    def results_for(self, kind):
        return [result for item, result in self.done if isinstance(item, kind)]


def customers(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.integers(18, 90, rows),
            "balance": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(2000, 3000, rows).round(2)),
            "visits": rng.integers(1, 4000, rows),
            "city": rng.choice(["Köln", "São Paulo", "St. John's, NL"], rows),
            "joined": (pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 900, rows), "D")).astype(str),
            "label": rng.choice(["no", "yes"], rows),
        }
    )


def ingested(path, executor=None, seed=0, **settings):
    folder = Location.of(path.parent / f"shards-{len(list(path.parent.glob('shards-*')))}")
    data = DataSettings(**{"tables": [str(path)], "target": "label", **settings})
    ingest(data, seed, folder, executor or SerialExecutor())
    return open_dataset(folder)


def from_frame(frame, folder, **settings):
    frame.to_csv(folder / "table.csv", index=False)
    return ingested(folder / "table.csv", **settings)


def rows_of(source):
    return Rows.concatenate(list(scan(source)))


def read_back(data):
    """Every row in input order: its readable values, its label and its split."""
    parts = []
    for split in ("train", "valid", "test"):
        rows = rows_of(getattr(data, split))
        frame = data.encoder.decode(rows.cells).assign(label=data.encoder.classes[rows.labels], split=split)
        parts.append(frame.set_axis(rows.ids))
    return pd.concat(parts).sort_index()
