"""What the ingest does to one block or one bucket. Each of these is a job for an executor."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.config.data import DataSettings
from diwift_dist.seeds import derive_seed
from diwift_dist.storage import Location
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.ingest.segments import Segments
from diwift_dist.tables.ingest.shards import Shard, write_shard
from diwift_dist.tables.ingest.splits import SPLITS, TEST, TRAIN, UNUSED
from diwift_dist.tables.ingest.splitter import Splitter, given_splits
from diwift_dist.tables.ingest.spool import Spooled, gather, scatter
from diwift_dist.tables.limits import block_rows
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.rows import Rows
from diwift_dist.tables.schema.conventions import Evidence, gather_evidence
from diwift_dist.tables.schema.inference import varies
from diwift_dist.tables.schema.target import count_spellings, group_spellings, refuse_many_classes
from diwift_dist.tables.text import as_array

SHARDS_A_BUCKET = 4


@dataclass(frozen=True)
class Survey:
    labels: list[Counter[str]]  # the spellings in each given split
    evidence: Evidence


def survey(data: DataSettings, about_target: str, spooled: Spooled) -> Survey:
    block = spooled.read()
    splits, target = given_splits(block, spooled.split, data), as_array(block.table[data.target])
    labels = [count_spellings(target.filter(splits == split)) for split in range(len(SPLITS))]
    refuse_many_classes(group_spellings(sum(labels, Counter())), about_target)
    names = set(block.table.column_names) - {data.target, data.id_column, data.group_column, *data.categorical}
    return Survey(labels, gather_evidence(block.table.filter(splits != UNUSED), names))


@dataclass(frozen=True)
class Sample:
    table: pa.Table  # of training rows
    positions: NDArray[np.int64]
    varying: set[str]
    counts: NDArray[np.int64]  # of the whole block, by split and class
    times: tuple[float, float]  # the latest outside the test split and the earliest in it


def sample(splitter: Splitter, share: float, spooled: Spooled) -> Sample:
    block = spooled.read()
    labels, splits = splitter.assign(block, spooled)
    counts = np.array([np.bincount(labels[splits == split], minlength=len(splitter.classes)) for split in range(3)])
    rng = np.random.default_rng(derive_seed(splitter.seed, "sample", spooled.index))
    chosen = np.flatnonzero((splits == TRAIN) & (rng.random(len(splits)) < share))
    varying = set()
    if share < 1:
        train = block.table.filter(splits == TRAIN)
        varying = {
            name for name, column in zip(train.column_names, train.columns, strict=True) if varies(as_array(column))
        }
    latest, earliest = -np.inf, np.inf
    if splitter.clock and spooled.split == TRAIN:
        times, is_test = splitter.clock.times(block, spooled.source, splits != UNUSED), splits[splits != UNUSED] == TEST
        latest, earliest = times[~is_test].max(initial=latest), times[is_test].min(initial=earliest)
    return Sample(block.table.take(chosen), spooled.first_row + chosen, varying, counts, (latest, earliest))


@dataclass(frozen=True)
class Shuffle:
    """Rows go to random buckets, and each bucket is then shuffled whole and cut into shards."""

    splitter: Splitter
    encoder: Encoder
    segments: Segments | None
    notations: list[dict[str, Notation]]  # for each input file
    buckets: list[int]  # the split of each bucket
    scattered: list[Location]  # a file for each block
    folder: Location

    def encode(self, spooled: Spooled) -> None:
        block, notations = spooled.read(), self.notations[spooled.source]
        labels, splits = self.splitter.assign(block, spooled)
        used = splits != UNUSED
        encoded = self.encoder.encode(block.table, notations=notations)
        encoded.refuse_bad(used[:, None], block.place)
        segments = None
        if self.segments:
            name = self.segments.column.name
            segments = self.segments.codes(as_array(block.table[name]), notations.get(name, Notation()))
        ids = spooled.first_row + np.arange(len(labels))
        rows = Rows(encoded.cells, labels, np.ones(len(labels), np.float32), ids, segments).take(used)
        first, end = (np.searchsorted(self.buckets, splits[used], side) for side in ("left", "right"))
        buckets = np.random.default_rng(derive_seed(self.splitter.seed, "scatter", spooled.index)).integers(first, end)
        scatter(rows, buckets, len(self.buckets), self.scattered[spooled.index])

    def write(self, bucket: int) -> list[Shard]:
        rows = gather(self.scattered, bucket)
        order = np.random.default_rng(derive_seed(self.splitter.seed, "shuffle", bucket)).permutation(len(rows))
        count = -(-len(rows) // block_rows(len(self.encoder.columns)))
        return [
            write_shard(
                rows.take(part),
                self.folder,
                f"{SPLITS[self.buckets[bucket]]}-{bucket:05}-{index}.parquet",
                len(self.encoder.classes),
            )
            for index, part in enumerate(np.array_split(order, count))
        ]
