"""Reading by row group, the shuffle's rounds, and hashing on workers."""

import hashlib
import os
from itertools import chain

import numpy as np
import pandas as pd
import pytest

from diwift_dist.config import Settings
from diwift_dist.errors import InputError
from diwift_dist.executor import SerialExecutor
from diwift_dist.runs import tracking as dataset
from diwift_dist.runs.stages import FolderStages
from diwift_dist.storage import Location
from diwift_dist.tables import limits
from diwift_dist.tables.ingest import fingerprint
from diwift_dist.tables.ingest import write as shuffle
from diwift_dist.tables.ingest.fingerprint import Watch
from diwift_dist.tables.ingest.plan import Span, cut_rows
from tests.tables.samples import Elsewhere, ingested


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_ROWS", 256)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.integers(0, 10**5, 3000), "label": rng.integers(0, 2, 3000)})
    frame.to_parquet(tmp_path / "table.parquet", row_group_size=700)
    return tmp_path / "table.parquet"


def test_spans_are_whole_blocks_that_start_with_a_row_group():
    assert cut_rows([25, 25, 25, 8], 10, fewest=2) == [range(30), range(30, 50), range(50, 80), range(80, 83)]
    assert cut_rows([95], 10, fewest=2, most=4) == [range(40), range(40, 80), range(80, 95)]
    rng = np.random.default_rng(0)
    for _ in range(200):
        groups, most = rng.integers(0, 60, rng.integers(0, 6)).tolist(), int(rng.integers(2, 6))
        spans = cut_rows(groups, 10, 2, most)
        assert list(chain(*spans)) == list(range(sum(groups)))
        assert all(span.start % 10 == 0 and 0 < len(span) <= 10 * most for span in spans)


def test_the_dataset_is_the_same_whoever_reads_the_file(table):
    seeing, blind = Elsewhere(), Elsewhere(hidden=table)
    assert ingested(table, seeing).key == ingested(table, blind).key
    assert len(seeing.results_for(Span)) == len(blind.results_for(Span)) > 3
    assert all(seeing.results_for(Span))
    assert not any(blind.results_for(Span))
    pd.read_parquet(table).to_csv(table.with_suffix(".csv"), index=False)
    assert ingested(table.with_suffix(".csv")).train.shards == ingested(table).train.shards


def test_a_bad_cell_read_by_a_worker_is_named_by_its_row_in_the_file(table):
    frame = pd.read_parquet(table).astype({"x": float})
    frame.loc[2222, "x"] = np.inf
    frame.to_parquet(table, row_group_size=700)
    with pytest.raises(InputError, match="row 2,223, column 'x'"):
        ingested(table, Elsewhere())


def test_more_rounds_give_the_same_shards_in_fewer_reads(table, monkeypatch):
    pd.concat([pd.read_parquet(table)] * 3).to_parquet(table)
    reads, read_batch = [], shuffle.read_batch
    monkeypatch.setattr(shuffle, "SHARDS_A_BUCKET", 1)
    monkeypatch.setattr(shuffle, "read_batch", lambda *place: reads.append(place) or read_batch(*place))
    at_once, direct = ingested(table), len(reads)
    monkeypatch.setattr(shuffle, "MAX_FAN_OUT", 4)
    assert ingested(table).key == at_once.key
    assert len(reads) - direct < direct / 2


def test_workers_hash_the_chunks_that_they_can_read(table, monkeypatch):
    content = table.read_bytes()
    assert fingerprint.fingerprint_table(table) == {
        "sha256": hashlib.sha256(content).hexdigest(),
        "bytes": len(content),
    }
    monkeypatch.setattr(fingerprint, "CHUNK_BYTES", 4096)
    workers, alone = Elsewhere(), fingerprint.fingerprint_table(table)
    assert fingerprint.fingerprint_table(table, workers) == alone
    assert len([digest for _, digest in workers.done if digest]) == -(-len(content) // 4096)
    assert fingerprint.fingerprint_table(table, Elsewhere(hidden=table)) == alone
    for at in (0, 4095, 4096, len(content) - 1):
        table.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
        assert fingerprint.fingerprint_table(table) != alone


def rewritten_with_its_old_size_and_time(path):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # the clock ticks every few milliseconds
        path.write_bytes(path.read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change", [rewritten_with_its_old_size_and_time, os.remove, lambda path: path.with_name("more.csv").write_text("x")]
)
def test_any_change_to_a_folder_is_refused(change, table):
    watch = Watch([str(table.parent)])
    watch.refuse_change()
    change(table)
    with pytest.raises(InputError, match="changed while it was being read"):
        watch.refuse_change()


def test_a_table_that_is_cut_short_during_the_ingest_is_refused_for_that(table, tmp_path, monkeypatch):
    ingest = dataset.ingest
    monkeypatch.setattr(dataset, "ingest", lambda *given: (table.write_bytes(b"PAR1"), ingest(*given)))
    settings = Settings().updated({"data.tables": [str(table)], "data.target": "label"})
    with pytest.raises(InputError, match="changed while it was being read"):
        dataset.ingested(settings, FolderStages(Location.of(tmp_path / "stages")), SerialExecutor())
