"""A Delta table is what its log says: these rows, in this order, under these columns."""

import json
import pickle
import struct
import zlib
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.tables.ingest.fingerprint import fingerprint_table
from diwift_dist.tables.io.files import open_table

deltalake = pytest.importorskip("deltalake")


def rows(path):
    files = pickle.loads(pickle.dumps(open_table(path, DataSettings())))
    blocks = (block for file in files for block in file.blocks({name: at for at, name in enumerate(file.names)}))
    return [row for block in blocks for row in block.table.to_pylist()]


def append(path, **columns):
    deltalake.write_deltalake(path, pa.table(columns), mode="append", schema_mode="merge")


def commit(path, *actions):
    log = path / "_delta_log"
    log.mkdir(exist_ok=True)
    (log / f"{len(list(log.glob('*.json'))):020}.json").write_text("\n".join(map(json.dumps, actions)))


def schema(features, fields, **configuration):
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}
    fields = [{"type": "long", "nullable": True, "metadata": {}} | field for field in fields]
    metadata = {"id": "0", "format": {"provider": "parquet", "options": {}}, "partitionColumns": [], "createdTime": 0}
    metadata |= {"schemaString": json.dumps({"type": "struct", "fields": fields}), "configuration": configuration}
    return {"protocol": protocol}, {"metaData": metadata}


def added(path, name, table=None, **more):
    if table is not None:
        pq.write_table(table, path / name)
    file = {"path": name.replace(" ", "%20"), "partitionValues": {}, "size": (path / name).stat().st_size}
    stats = json.dumps({"numRecords": pq.read_metadata(path / name).num_rows})
    return {"add": file | {"modificationTime": 0, "dataChange": True, "stats": stats} | more}


@pytest.mark.parametrize("mapping", [None, {"delta.columnMapping.mode": "name"}])
def test_only_live_rows_are_read_with_their_partitions(tmp_path, mapping):
    for values, configuration in (([1, 2, 3], mapping), ([4, 5, 6], None)):
        table = pa.table({"place": ["a b/c", "50%", None], "x": values, "day": [date(2024, 1, 2)] * 3})
        deltalake.write_deltalake(
            tmp_path / "lake", table, mode="overwrite", partition_by=["place", "day"], configuration=configuration
        )
    assert sorted(rows(tmp_path / "lake"), key=lambda row: row["x"]) == table.to_pylist()
    with pytest.raises(InputError, match="holds a Delta table"):
        rows(tmp_path)


def test_rows_come_in_the_order_of_their_commits_whatever_the_names_and_clocks(tmp_path):
    commit(tmp_path, *schema([], [{"name": "x"}]))
    for x, name in enumerate("cadb"):
        commit(tmp_path, added(tmp_path, f"{name}.parquet", pa.table({"x": [x, x + 10]}), modificationTime=9 - x))
    deltalake.DeltaTable(tmp_path).delete("x = 11")  # which rewrites the second file
    assert [row["x"] for row in rows(tmp_path)] == [0, 10, 1, 2, 12, 3, 13]


def test_the_order_outlives_the_commits_that_a_checkpoint_replaces(tmp_path):
    for x in range(8):
        append(tmp_path, x=[x])
        if x == 5:
            deltalake.DeltaTable(tmp_path).create_checkpoint()
    for version in range(5):
        (tmp_path / "_delta_log" / f"{version:020}.json").unlink()
    assert [row["x"] for row in rows(tmp_path)] == list(range(8))


def test_a_column_that_was_added_is_missing_in_older_rows(tmp_path):
    append(tmp_path, x=[1])
    append(tmp_path, x=[2], job=["nurse"])
    assert rows(tmp_path) == [{"x": 1, "job": None}, {"x": 2, "job": "nurse"}]


@pytest.mark.parametrize("mode", ["name", "id"])
def test_dropped_and_renamed_columns_follow_the_mapping(tmp_path, mode):
    def mapped(**columns):
        fields = [
            {"name": name, "metadata": {"delta.columnMapping.id": at, "delta.columnMapping.physicalName": stored}}
            for name, (at, stored) in columns.items()
        ]
        configuration = {"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "3"}
        return schema(["columnMapping"], fields, **configuration)

    names = ["net", "race"] if mode == "name" else ["any", "net"]
    fields = [pa.field(name, pa.int64(), metadata={"PARQUET:field_id": str(at)}) for at, name in enumerate(names, 1)]
    file = added(tmp_path, "a.parquet", pa.table([[50], [2]], schema=pa.schema(fields)))
    commit(tmp_path, *mapped(net=(1, "net"), race=(2, "race")), file)
    before = fingerprint_table(tmp_path)
    commit(tmp_path, *mapped(income=(1, "net"), race=(3, "col-3")))  # and a new column with a dropped one's name
    assert rows(tmp_path) == [{"income": 50, "race": None}]
    assert fingerprint_table(tmp_path) != before


def test_rows_that_a_deletion_vector_marks_are_left_out(tmp_path):
    lake, deleted = tmp_path / "a lake", [0, 3, 7]
    lake.mkdir()
    first = added(lake, "b c.parquet", pa.table({"x": range(20)}))
    commit(lake, *schema(["deletionVectors"], [{"name": "x"}]), first)
    commit(lake, added(lake, "a.parquet", pa.table({"x": [20]})))
    before = fingerprint_table(lake)
    # The protocol's magic number, and then a Roaring bitmap of one short list.
    bitmap = struct.pack("<IQIIIHHI3H", 1681511377, 1, 0, 12346, 1, 0, len(deleted) - 1, 16, *deleted)
    (lake / "v.bin").write_bytes(struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)))
    vector = {"storageType": "p", "pathOrInlineDv": (lake / "v.bin").as_uri(), "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": len(deleted)}
    removal = {"remove": {"path": first["add"]["path"], "dataChange": True}}
    commit(lake, removal, added(lake, "b c.parquet", deletionVector=vector, modificationTime=5))
    (tmp_path / "link").symlink_to(lake)
    assert [row["x"] for row in rows(tmp_path / "link")] == [x for x in range(21) if x not in deleted]
    assert fingerprint_table(lake) != before


def test_an_unknown_feature_is_refused_by_name(tmp_path):
    commit(tmp_path, *schema(["teleportation"], [{"name": "x"}]), added(tmp_path, "a.parquet", pa.table({"x": [1]})))
    with pytest.raises(InputError, match="teleportation"):
        rows(tmp_path)
