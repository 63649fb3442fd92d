"""Every row of a file or a folder is read once, or the cause is named."""

import bz2
import csv
import gzip
import io
import lzma
import pickle
import re
import sqlite3
import uuid
import zipfile
from datetime import datetime, time
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.tables.ingest import from_files
from diwift_dist.tables.ingest.plan import make_plan
from diwift_dist.tables.io import csv as delimited
from diwift_dist.tables.io.files import open_table
from tests.tables.samples import customers, ingested, read_back


def blocks(path, **settings):
    files = open_table(path, DataSettings(**settings))
    return [block for file in files for block in file.blocks({name: at for at, name in enumerate(file.names)})]


def rows(path, content=None, **settings):
    if content is not None:
        path = path / "t.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [list(row.values()) for block in blocks(path, **settings) for row in block.table.to_pylist()]


@pytest.mark.parametrize("piece", [16, 1 << 20])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_any_cells_come_back_with_their_lines(tmp_path, monkeypatch, piece, quoting):
    monkeypatch.setattr(delimited, "_PIECE_CHARACTERS", piece)
    rng, parts = np.random.default_rng(0), ["a", "é", " ", ",", '"', "\n", "\n\n", '" ,', ', "']
    table = [[str(row), *("".join(rng.choice(parts, rng.integers(5))) for _ in "bc")] for row in range(80)]
    table[0][1] = 'say "hi" , ok'
    text, lines = io.StringIO("a,b,c\n"), []
    text.seek(0, io.SEEK_END)
    for row in table:
        lines.append(text.getvalue().count("\n") + 1)
        csv.writer(text, quoting=quoting, lineterminator="\n" * rng.integers(1, 3)).writerow(row)
    assert rows(tmp_path, text.getvalue()) == table
    assert np.concatenate([block.lines for block in blocks(tmp_path / "t.csv")]).tolist() == lines


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("brand,litres\nShell,5\nBP,7\nTotal,3\n", [["Shell", "5"], ["BP", "7"], ["Total", "3"]]),
        ("brand,litres\nShell,5\nTotal,5\n", [["Shell", "5"], ["Total", "5"]]),
        ("brand,litres\nShell,5\nBP,7\nTotal,12\n", [["Shell", "5"], ["BP", "7"]]),
        ("a,b\n1,2\n-,-\n3,4,,\n", [["1", "2"], ["-", "-"], ["3", "4"]]),
        ("a,b\n-,-\n1,2\n", [["-", "-"], ["1", "2"]]),
        ("a,b,c\n-,-,\n1,2,3\n", [["1", "2", "3"]]),
        ("a\n1\n\n2\n\n", [["1"], [""], ["2"]]),
        ('a,b\n5" disk,1\n3" disk,2\n', [['5" disk', "1"], ['3" disk', "2"]]),
        ('a  b\n 1   "x  y"\n2 z \n', [["1", "x  y"], ["2", "z"]]),
        ("# \n" * 40 + "a,b\n1,2\n", [["1", "2"]]),
        ("# one, two \n" * 150 + "a,b\n1,2\n", [["1", "2"]]),
        ("# made by NumPy\n# a,b\n1,2\n3,4\n", [["1", "2"], ["3", "4"]]),
    ],
    ids=range(12),
)
def test_no_row_is_dropped_by_a_guess(tmp_path, text, expected):
    assert rows(tmp_path, text) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('a,b\n1,"x\n2,y\n3,"z\n4,w\n', "line 2: a quotation mark"),
        ("a,b\nShell,5\nBP,7\nEss", "line 4: 1 cells where 2"),
    ],
)
def test_rows_are_not_joined_or_cut_in_silence(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        rows(tmp_path, text)


def test_a_first_row_with_one_cell_is_data(tmp_path):
    assert rows(tmp_path, "1,,\n2,3,4\n", header=False) == [["1", "", ""], ["2", "3", "4"]]


@pytest.mark.parametrize(
    "compress", [lambda data: bz2.compress(data, 1), lzma.compress, lambda data: pa.compress(data, "zstd", True)]
)
def test_compression_goes_by_content(tmp_path, compress):
    assert rows(tmp_path, compress("a,b\né,2\n".encode())) == [["é", "2"]]


def test_a_character_across_the_end_of_the_sample(tmp_path):
    for encoding in ("utf-8", "utf-16", "utf-16-be"):
        text = "\ufeff" * (encoding == "utf-16-be") + "a,b\n" + ("中é" * 500 + ",1\n") * 600
        assert rows(tmp_path, text.encode(encoding))[-1][0] == "中é" * 500


def test_a_folder_as_jobs_leave_it(tmp_path):
    folder, table = tmp_path / "parts", customers()
    folder.mkdir()
    for at, part in enumerate((table[:30], table[30:].assign(extra=1))):
        part.rename_axis("__null_dask_index__").to_parquet(folder / f"part.{at}.parquet", index=True)
    for name in ("a-empty.parquet", "part.2.csv", "day=1_$folder$"):
        (folder / name).touch()
    data = ingested(folder)
    assert (data.encoder.names, len(read_back(data))) == (list(table)[:-1], 60)
    assert any("Left out 'extra'" in notice for notice in data.notices)
    table.to_csv(folder / "part.0.csv")
    with pytest.raises(InputError, match=r"both part\.0\.csv and part\.0\.parquet"):
        rows(folder)


@pytest.mark.parametrize(
    ("marker", "lake"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")]
)
def test_other_lake_tables_are_refused_by_name(tmp_path, marker, lake):
    (tmp_path / marker).parent.mkdir()
    (tmp_path / marker).write_text("{}")
    with pytest.raises(InputError, match=lake):
        rows(tmp_path, None)


def test_parquets_less_common_types(tmp_path):
    count = np.arange(60)
    table = {
        "until": pa.array([datetime(9999, 12, 31), datetime(2024, 1, 1)] * 30),
        "view": pa.array(["a", "b", "c"] * 20, pa.string_view()),
        "key": pa.array([uuid.UUID(int=int(row % 4)).bytes for row in count], pa.uuid()),
        "opens": pa.array([time(row % 24, 30) for row in count]),
        "store": pa.array(count % 5).dictionary_encode(),
        "label": pa.array([Decimal(int(row % 2)) for row in count], pa.decimal128(38, 10)),
    }
    schema = pa.Table.from_pandas(pd.DataFrame({"store": pd.Categorical(count % 5)})).schema
    table = pa.table(table).replace_schema_metadata(schema.metadata)
    pq.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    found = read_back(ingested(tmp_path / "t.parquet"))
    assert found["until"].dt.round("30D").dt.year[:2].tolist() in ([9999, 2024], [9999, 2023], [10000, 2024])
    assert found.iloc[1, 1:6].tolist() == ["b", str(uuid.UUID(int=1)), 5400, "1", 1]
    assert rows(tmp_path / "t.parquet")[0][0] == datetime(9999, 12, 31)


def test_a_span_of_a_parquet_file(tmp_path):
    pq.write_table(pa.table({"x": range(100)}), tmp_path / "t.parquet", row_group_size=30)
    file = pickle.loads(pickle.dumps(open_table(tmp_path / "t.parquet", DataSettings())[0]))
    assert file.row_groups == (30, 30, 30, 10)
    found = [(block.table["x"].to_pylist(), block.lines.tolist()) for block in file.blocks({"x": 0}, 3, range(58, 62))]
    assert found == [([58, 59, 60], [59, 60, 61]), ([61], [62])]


def test_a_number_that_a_file_types_has_one_reading(tmp_path):
    table = pd.DataFrame({"x": [1.234, "2,5", 3.5, "4,5"] * 10, "label": [0, 1] * 20})
    table.to_excel(tmp_path / "t.xlsx", index=False)
    table.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    for name in ("t.xlsx", "t.jsonl"):
        assert read_back(ingested(tmp_path / name, decimal=","))["x"][:2].tolist() == [1.234, 2.5]


def test_columns_that_disagree_settle_nothing_for_a_third(tmp_path):
    table = pd.DataFrame(
        {"a": ["2,5", "3"] * 20, "b": ["0.5", "1"] * 20, "c": ["3.194", "7"] * 20, "label": [0, 1] * 20}
    )
    table.to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match=r"'3\.194' could have a decimal mark"):
        ingested(tmp_path / "t.csv")


def test_formatting_far_from_the_table_is_ignored(tmp_path):
    book = openpyxl.Workbook()
    for row in (["a", "b"], [1, 2]):
        book.active.append(row)
    book.active["XFD1"].number_format = book.active["XFD2"].number_format = "0.0"
    book.save(tmp_path / "t.xlsx")
    assert rows(tmp_path / "t.xlsx") == [["1", "2"]]


def test_input_past_a_limit_is_refused(tmp_path):
    for start in ("", "a,b\n" + "1,2\n" * 200, '{"a": "'):
        with pytest.raises(InputError, match="over the limit of 4,000,000 characters"):
            rows(tmp_path, gzip.compress((start + "中" * 7_000_000).encode(), 1))
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/sharedStrings.xml", "x" * (40 << 20))
    with pytest.raises(InputError, match="over the limit for a workbook"):
        rows(tmp_path / "t.xlsx")


def test_a_small_file_of_many_rows_is_previewed_by_its_beginning(tmp_path, monkeypatch):
    monkeypatch.setattr(from_files, "_SMALL_CELLS", 100)
    customers().to_csv(tmp_path / "t.csv.gz", index=False)
    assert not from_files.preview(make_plan(DataSettings(tables=[str(tmp_path / "t.csv.gz")], target="label"))).counts


def test_another_format_is_named(tmp_path):
    sqlite3.connect(tmp_path / "a").execute("create table t (x)").connection.close()
    table = customers()
    table.to_feather(tmp_path / "b"), table.to_stata(tmp_path / "c"), table.to_pickle(tmp_path / "d")
    table.to_html(tmp_path / "e")
    for name, what in zip("abcde", ("SQLite", "Feather", "Stata", "pickle", "HTML"), strict=True):
        with pytest.raises(InputError, match=f"is an? .*{what}"):
            rows(tmp_path / name)


@pytest.mark.parametrize("kind", ["gzip", "bz2", "xz", "zstd"])
def test_every_stream_of_a_compressed_file_is_read_or_the_damage_is_named(tmp_path, kind):
    def compress(part):
        packers = {"gzip": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
        return packers.get(kind, lambda content: pa.compress(content, "zstd", asbytes=True))("".join(part).encode())

    lines = [f"{at},{at * 7919 % 1000}\n" for at in range(300)]
    first, second, third = map(compress, (["a,b\n", *lines[:100]], lines[100:200], lines[200:]))
    padding = bytes(0 if kind == "zstd" else 4)
    assert len(rows(tmp_path, first + padding + second + third + padding)) == 300
    for at in (0, 1) if kind == "zstd" else (0, len(second) // 2, len(second) - 3):  # this zstd has no checksum
        damaged = bytearray(second)
        damaged[at] ^= 1
        with pytest.raises(InputError, match=r"t\.csv cannot be read"):
            rows(tmp_path, first + damaged + third)
    for length in (3, len(second) // 2):
        with pytest.raises(InputError, match=r"t\.csv cannot be read"):
            rows(tmp_path, first + second[:length])


def test_a_parquet_page_that_fails_its_checksum_is_refused(tmp_path):
    path, amounts = tmp_path / "t.parquet", np.linspace(10, 90, 50)
    pq.write_table(pa.table({"amount": amounts}), path, write_page_checksum=True, compression="none")
    content = bytearray(path.read_bytes())
    content[content.index(amounts[20].tobytes()) + 7] ^= 0x80
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"t\.parquet cannot be read.*checksum"):
        rows(path)


def test_formulas_that_hold_a_stand_in_of_zero_are_refused(tmp_path):
    def workbook(results, calculated):
        book, saved, path = openpyxl.Workbook(), io.BytesIO(), tmp_path / "t.xlsx"
        for row in (["price", "total"], [4, 8], [0, "=2*A3"], [3, "=2*A4"]):
            book.active.append(row)
        book.calculation.fullCalcOnLoad = None if calculated else True
        book.save(saved)
        with zipfile.ZipFile(saved) as source, zipfile.ZipFile(path, "w") as target:
            for name in source.namelist():
                text = re.sub(rb"</f><v ?(/>|></v>)", lambda _: b"</f><v>%d</v>" % results.pop(0), source.read(name))
                target.writestr(name, text)
        return path

    with pytest.raises(InputError, match="cell B3: a formula without a saved result"):
        rows(workbook([0, 0], calculated=False))
    assert [total for _, total in rows(workbook([0, 6], calculated=False))] == ["8", "0", "6"]
    assert [total for _, total in rows(workbook([0, 0], calculated=True))] == ["8", "0", "0"]
