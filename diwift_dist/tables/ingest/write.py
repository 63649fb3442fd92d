"""A plan's files into shards that are each a random sample of their split. No process holds more than a few blocks.

Each row is sent to a random bucket of its split, and each bucket is shuffled whole and cut into shards. If every bucket
fetched its rows from every part, the reads would grow with the square of the table. So, as in a radix sort, rows move
in rounds, each of which divides a range of buckets into at most `MAX_FAN_OUT` smaller ones. Rows keep their order, so
the shards do not depend on the number of rounds.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.seeds import derive_seed
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import FileRows
from diwift_dist.tables.ingest.leaks import audit
from diwift_dist.tables.ingest.parts import Part, read_batch, write_batches
from diwift_dist.tables.ingest.passes import RowEncoder
from diwift_dist.tables.ingest.plan import BLOCKS_WORTH_SPREADING, Plan, spool
from diwift_dist.tables.ingest.sequence import Prepared, prepare
from diwift_dist.tables.ingest.shards import (
    FORMAT_VERSION,
    MANIFEST,
    Manifest,
    Shard,
    batch_from_rows,
    dataset_of,
    rows_from_batch,
    write_shard,
)
from diwift_dist.tables.ingest.splits import SPLITS, TEST, VALID, Roles
from diwift_dist.tables.limits import block_rows
from diwift_dist.tables.schema.target import classes_from_text
from diwift_dist.tables.text import as_array, is_text

SHARDS_A_BUCKET = 4
MAX_FAN_OUT = 64


@dataclass(frozen=True)
class _Pile:
    """One batch of a scratch file: rows that are bound for the range of buckets that starts at `first_bucket`."""

    location: Location
    batch: int
    first_bucket: int
    rows: int


def write_shards(
    prepared: Prepared, parts: Sequence[Part], scratch: Location, folder: Location, executor: Executor
) -> dict[str, list[Shard]]:
    """Each split's shards. The parts may be kept in `scratch`, and are deleted from it once they are encoded."""
    shard_rows = block_rows(len(prepared.encode.encoder.columns))
    bucket_rows = 0.98 * SHARDS_A_BUCKET * shard_rows  # bucket sizes vary a little
    splits = np.repeat(range(len(SPLITS)), np.ceil(prepared.counts.sum(axis=1) / bucket_rows).astype(int))
    first, *later = _widths(len(splits))

    place = _fresh(scratch, "round-0")
    piles = _by_range(executor.map(_Scatter(prepared.encode, splits, first, place), parts))
    for number, width in enumerate(later, 1):
        _keep_only(scratch, place)
        place = _fresh(scratch, f"round-{number}")
        runs = [run for group in piles.values() for run in _runs(group, bucket_rows)]
        piles = _by_range(executor.map(_Divide(width, place), list(enumerate(runs))))
    _keep_only(scratch, place)

    shards: dict[str, list[Shard]] = {split: [] for split in SPLITS}
    write = _Write(prepared.encode.splitter.seed, splits, shard_rows, prepared.counts.shape[1], folder)
    for bucket, written in zip(piles, executor.map(write, list(piles.values())), strict=True):
        shards[SPLITS[splits[bucket]]] += written
    return shards


def _widths(buckets: int) -> list[int]:
    """How many buckets a pile is bound for after each round. The last is one."""
    rounds = max(1, math.ceil(math.log(buckets, MAX_FAN_OUT)))
    fan_out = math.ceil(buckets ** (1 / rounds))
    return [fan_out**left for left in reversed(range(rounds))]


def _fresh(scratch: Location, name: str) -> Location:
    (scratch / name).make_folder()
    return scratch / name


def _keep_only(scratch: Location, place: Location) -> None:
    for child in scratch.children():
        if child.name != place.name:
            child.remove()


def _by_range(results: Iterable[list[_Pile]]) -> dict[int, list[_Pile]]:
    groups = defaultdict(list)
    for piles in results:
        for pile in piles:
            groups[pile.first_bucket].append(pile)
    return dict(sorted(groups.items()))


def _runs(piles: list[_Pile], most_rows: float) -> Iterator[list[_Pile]]:
    """Consecutive piles that one job can hold."""
    run: list[_Pile] = []
    rows = 0
    for pile in piles:
        if run and rows + pile.rows > most_rows:
            yield run
            run, rows = [], 0
        run.append(pile)
        rows += pile.rows
    yield run


def _write_piles(batch: pa.RecordBatch, width: int, location: Location) -> list[_Pile]:
    """One file, with a pile for each range of `width` buckets that has rows."""
    if not len(batch):
        return []
    ranges = batch["bucket"].to_numpy() // width * width
    firsts, counts = np.unique(ranges, return_counts=True)
    batch, starts = batch.take(np.argsort(ranges, kind="stable")), np.cumsum(counts) - counts
    write_batches(location, [batch.slice(start, count) for start, count in zip(starts, counts, strict=True)])
    return [_Pile(location, at, int(firsts[at]), int(counts[at])) for at in range(len(firsts))]


def _gather(piles: list[_Pile]) -> pa.RecordBatch:
    batches = [read_batch(pile.location, pile.batch) for pile in piles]
    return pa.Table.from_batches(batches).combine_chunks().to_batches()[0]


@dataclass(frozen=True)
class _Scatter:
    """The first round: encodes a part, and draws each row's bucket."""

    encode: RowEncoder
    splits: NDArray[np.int64]  # of each bucket
    width: int
    place: Location

    def __call__(self, part: Part) -> list[_Pile]:
        rows, splits = self.encode(part)
        first, end = (np.searchsorted(self.splits, splits, side) for side in ("left", "right"))
        buckets = np.random.default_rng(part.seed(self.encode.splitter.seed, "scatter")).integers(first, end)
        batch = batch_from_rows(rows).append_column("bucket", pa.array(buckets.astype(np.int32)))
        return _write_piles(batch, self.width, self.place / f"{part.index}.arrow")


@dataclass(frozen=True)
class _Divide:
    """A later round."""

    width: int
    place: Location

    def __call__(self, job: tuple[int, list[_Pile]]) -> list[_Pile]:
        index, piles = job
        return _write_piles(_gather(piles), self.width, self.place / f"{index}.arrow")


@dataclass(frozen=True)
class _Write:
    """Shuffles one bucket, and cuts it into shards."""

    seed: int
    splits: NDArray[np.int64]
    shard_rows: int
    n_strata: int
    folder: Location

    def __call__(self, piles: list[_Pile]) -> list[Shard]:
        bucket, rows = piles[0].first_bucket, rows_from_batch(_gather(piles))
        order = np.random.default_rng(derive_seed(self.seed, "shuffle", bucket)).permutation(len(rows))
        name = f"{SPLITS[self.splits[bucket]]}-{bucket:05}"
        return [
            write_shard(rows.take(part), self.folder, f"{name}-{index}.parquet", self.n_strata)
            for index, part in enumerate(np.array_split(order, -(-len(rows) // self.shard_rows)))
        ]


@dataclass(frozen=True)
class _Files:
    """A plan's files, as a `Table`."""

    plan: Plan
    parts: list[Part]
    held_out = (VALID, TEST)

    @property
    def roles(self) -> Roles:
        return self.plan.roles

    @property
    def delimiters(self) -> list[str | None]:
        return [source.file.delimiter for source in self.plan.inputs]

    def classes(self, groups: list[list[str]]) -> NDArray:
        first, target = self.plan.first, str(self.plan.data.target)
        keep_text = first.typed and is_text(as_array(self.parts[0].stored.read([target]).table[target]).type)
        return classes_from_text(groups, keep_text and target not in first.partition)

    def file_rows(self) -> list[FileRows]:
        inputs = self.plan.inputs
        rows = np.bincount([part.source for part in self.parts], [part.rows for part in self.parts], len(inputs))
        return [
            FileRows(name=source.file.location.name, first_row=int(first), rows=int(count))
            for source, first, count in zip(inputs, np.cumsum(rows) - rows, rows, strict=True)
        ]


def write_dataset(plan: Plan, seed: int, folder: Location, executor: Executor) -> None:
    """The shards and, last, the manifest."""
    scratch = folder / "scratch"
    try:
        files = _Files(plan, spool(plan, scratch / "input", executor))
        if len(files.parts) <= BLOCKS_WORTH_SPREADING:
            executor = SerialExecutor()
        prepared = prepare(files, seed, executor)
        shards = write_shards(prepared, prepared.parts, scratch, folder, executor)
    finally:
        with suppress(OSError):
            scratch.remove()
    of_files = dict.fromkeys(notice for source in plan.inputs for notice in source.file.notices)
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        encoder=prepared.encode.encoder.to_json(),
        shards={split: list(map(asdict, written)) for split, written in shards.items()},
        notices=[*of_files, *prepared.notices],
        segment_names=prepared.segment_names,
        facts={**prepared.facts, "files": files.file_rows()},
    )
    manifest["notices"] += audit(dataset_of(folder, manifest), prepared.encode.splitter, executor)
    (folder / MANIFEST).write_json(manifest)
