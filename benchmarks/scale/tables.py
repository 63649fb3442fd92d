"""The generated tables: syn3, padded with noise columns."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from diwift_dist.seeds import derive_seed
from diwift_dist.storage import Location
from diwift_dist.synthetic import Synthetic, generate
from diwift_dist.tables.io.files import table_writer
from diwift_dist.tables.limits import block_rows


@dataclass(frozen=True)
class Case:
    rows: int
    columns: int = 30
    levels: int = 0  # of one more column, which is noise
    format: str = "parquet"

    @property
    def title(self) -> str:
        levels = f", {self.levels:,} levels" if self.levels else ""
        return f"{self.rows:,} x {self.columns:,}{levels}, {'CSV' if self.format == 'csv' else 'Parquet'}"


def draw(case: Case, rows: int, seed: int, first_row: int = 0) -> Synthetic:
    known = generate("syn3", seed, rows, case.columns)
    table = known.table.drop(columns="split")
    if case.levels:  # every other row takes the next level in turn, so that all occur; the rest favour a few
        positions = first_row + np.arange(rows)
        codes = np.where(positions % 2, positions // 2, np.random.default_rng(seed).zipf(1.3, rows)) % case.levels
        table["shop"] = "s" + pd.Series(codes).astype(str)
    return replace(known, table=table)


def write_table(case: Case, path: Path) -> None:
    step = block_rows(case.columns)
    with table_writer(Location.of(path)) as writer:
        for start in range(0, case.rows, step):
            writer.write(draw(case, min(step, case.rows - start), derive_seed(0, "scale", start), start).table.round(6))
