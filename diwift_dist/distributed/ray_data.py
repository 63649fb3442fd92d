"""Training on a Ray Dataset, and scoring one. No row passes through the driver but the samples that a run takes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
from ray.data import Dataset

from diwift_dist.config import Settings
from diwift_dist.distributed.engine import ray_engine
from diwift_dist.distributed.factory import sweeper_for
from diwift_dist.errors import InputError
from diwift_dist.estimator import load
from diwift_dist.estimator.base import BaseDIWIFT
from diwift_dist.pipeline.checks import check_run
from diwift_dist.pipeline.predictions import OutputColumns
from diwift_dist.pipeline.scoring import checked_outputs
from diwift_dist.runs.folder import RunFolder
from diwift_dist.runs.outputs import check_output_folder
from diwift_dist.storage import Location
from diwift_dist.tables.schema.reading import read_cells
from diwift_dist.tables.text import locate, names_of, quoted

PathLike = str | os.PathLike[str]

_TABLES = "ray-dataset"  # within the run folder
_BATCH_ROWS = 16_384


def fit_dataset(
    dataset: Dataset,
    target: str,
    out: PathLike,
    *,
    valid: Dataset | None = None,
    test: Dataset | None = None,
    settings: Mapping[str, object] | None = None,
) -> BaseDIWIFT:
    """`diwift run` on the cluster that holds the dataset. Returns the estimator that `load(out)` gives.

    The workers first write the dataset into `out` as Parquet. settings: by dotted key, such as "data.task".
    """
    from diwift_dist.pipeline.run import run_stages  # it loads torch, which scoring does without

    location = Location.of(out)
    given = {name: rows for name, rows in {"tables": dataset, "valid": valid, "test": test}.items() if rows is not None}
    places = {name: location / _TABLES / name for name in given}
    paths = {f"data.{name}": [str(place)] if name == "tables" else str(place) for name, place in places.items()}
    chosen = Settings().updated({**(settings or {}), **paths, "data.target": target})
    check_output_folder(location)
    with RunFolder.open(location) as folder, ray_engine(chosen, location) as executor:
        (location / _TABLES).remove()
        for name, place in places.items():
            given[name].write_parquet(place.path, filesystem=place.filesystem)
            if not place.children():
                raise InputError(f"The {'training' if name == 'tables' else name} dataset has no rows")
        check_run(chosen, location)
        run_stages(chosen, folder, executor, sweeper=sweeper_for(chosen, executor))
    return load(out)


def score_dataset(
    model: BaseDIWIFT | PathLike,
    dataset: Dataset,
    *,
    keep: Sequence[str] = (),
    reasons: bool = False,
    interval: float | None = None,
) -> Dataset:
    """A lazy dataset of the columns that `diwift predict` writes. Ray may reorder rows, so `keep` an id."""
    scorer = BatchScorer.of(model, keep=keep, reasons=reasons, interval=interval)
    return dataset.map_batches(scorer.score, batch_format="pyarrow", batch_size=_BATCH_ROWS)


@dataclass(frozen=True)
class BatchScorer:
    """For a `map_batches` call of your own: pass `score`, with `batch_format="pyarrow"`."""

    outputs: OutputColumns
    keep: tuple[str, ...]

    @classmethod
    def of(
        cls,
        model: BaseDIWIFT | PathLike,
        *,
        keep: Sequence[str] = (),
        reasons: bool = False,
        interval: float | None = None,
    ) -> "BatchScorer":
        """A saved model is loaded here and sent with the tasks, so the workers need not see its folder."""
        outputs = OutputColumns((model if isinstance(model, BaseDIWIFT) else load(model)).model_, reasons, interval)
        kept, written = (keep,) if isinstance(keep, str) else tuple(keep), outputs.empty()
        if taken := [name for name in kept if name in written]:
            raise InputError(f"keep names {quoted(taken)}, but the output has a column of that name")
        return cls(outputs, kept)

    def score(self, batch: pa.Table) -> pa.Table:
        positions = locate(self.keep, names_of(batch))
        if absent := [name for name in self.keep if name not in positions]:
            raise InputError(f"keep names {quoted(absent)}, but the dataset has {quoted(batch.column_names, 20)}")
        encoded = read_cells(self.outputs.model, batch)
        outputs, _ = checked_outputs(self.outputs, encoded, lambda row: f"Row {row + 1:,} of a batch")
        return pa.table({name: batch.column(positions[name]) for name in self.keep} | outputs)
