"""Training on a Ray Dataset, and scoring one. No row passes through the driver but the samples that a run takes."""

import os
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
from ray.data import Dataset

from diwift_dist.config import Settings
from diwift_dist.distributed.engine import ray_engine
from diwift_dist.distributed.factory import sweeper_for
from diwift_dist.errors import InputError
from diwift_dist.estimator import load
from diwift_dist.estimator.base import BaseDIWIFT
from diwift_dist.predict.outages import Unavailable
from diwift_dist.predict.scorer import EVERY_COLUMN
from diwift_dist.predict.suspect_input import Tally
from diwift_dist.predict.table import OutputColumns
from diwift_dist.runs.checks import check_run
from diwift_dist.runs.folder import RunFolder
from diwift_dist.runs.outputs import check_output_folder
from diwift_dist.storage import Location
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
    from diwift_dist.runs.run import run_stages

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
    fees: bool = False,
    allow_changed: Sequence[str] | None = None,
    unavailable: Unavailable = None,
) -> Dataset:
    """A lazy dataset of the columns that `diwift predict` writes. Ray may reorder rows, so `keep` an id.

    The call itself reads the dataset once, to refuse changed input before anything can be written.
    """
    scorer = BatchScorer.of(
        model,
        keep=keep,
        reasons=reasons,
        interval=interval,
        fees=fees,
        allow_changed=allow_changed,
        unavailable=unavailable,
    )
    scorer = scorer.checked(dataset)
    return dataset.map_batches(scorer.score, batch_format="pyarrow", batch_size=_BATCH_ROWS)


@dataclass(frozen=True)
class BatchScorer:
    """For a `map_batches` call of your own: pass `score`, with `batch_format="pyarrow"`.

    `score` judges each batch that it is given as a whole table, unless `checked` has judged the dataset.
    """

    outputs: OutputColumns
    keep: tuple[str, ...]
    judged: bool = False

    @classmethod
    def of(
        cls,
        model: BaseDIWIFT | PathLike,
        *,
        keep: Sequence[str] = (),
        reasons: bool = False,
        interval: float | None = None,
        fees: bool = False,
        allow_changed: Sequence[str] | None = None,
        unavailable: Unavailable = None,
    ) -> "BatchScorer":
        """A saved model is loaded here and sent with the tasks, so the workers need not see its folder."""
        scorer = (model if isinstance(model, BaseDIWIFT) else load(model)).scorer()
        outputs = OutputColumns(scorer.allowing(allow_changed).without(unavailable), reasons, interval, fees)
        kept, written = (keep,) if isinstance(keep, str) else tuple(keep), outputs.empty()
        if taken := [name for name in kept if name in written]:
            raise InputError(f"keep names {quoted(taken)}, but the output has a column of that name")
        return cls(outputs, kept)

    def checked(self, dataset: Dataset) -> "BatchScorer":
        """The scorer for this dataset, once all of its rows together have passed the batch rule and the policy."""
        scorer, tally = self.outputs.scorer, Tally()
        if EVERY_COLUMN not in scorer.model.review.allow_changed:
            parts = dataset.map_batches(self._screen, batch_format="pyarrow", batch_size=_BATCH_ROWS)
            for row in parts.iter_rows():
                if isinstance(part := pickle.loads(row["outcome"]), InputError):
                    raise part
                tally += part
            scorer.judge(tally)
        return replace(self, judged=True)

    def score(self, batch: pa.Table) -> pa.Table:
        positions = locate(self.keep, names_of(batch))
        if absent := [name for name in self.keep if name not in positions]:
            raise InputError(f"keep names {quoted(absent)}, but the dataset has {quoted(batch.column_names, 20)}")
        scorer = self.outputs.scorer
        outputs = self.outputs(scorer.read(batch), _place, python=True)
        if not self.judged:
            scorer.judge(outputs.tally)
        return pa.table({name: batch.column(positions[name]) for name in self.keep} | outputs.columns)

    def _screen(self, batch: pa.Table) -> pa.Table:
        """The batch's tally, or its error as a value, so that the driver raises it without Ray's wrapping."""
        scorer = self.outputs.scorer
        try:
            encoded = scorer.read(batch)
            outcome: Tally | InputError = scorer.screen(encoded, scorer.model.masks(encoded.cells), _place, True)[1]
        except InputError as error:
            outcome = error
        return pa.table({"outcome": [pickle.dumps(outcome)]})


def _place(row: int) -> str:
    return f"Row {row + 1:,} of a batch"
