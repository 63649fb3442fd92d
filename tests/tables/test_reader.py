"""The same table, saved in the ways that people and programs save it."""

import gzip
import json

import openpyxl
import pandas as pd
import pytest

from diwift_dist.errors import InputError
from diwift_dist.tables.io import csv as delimited
from tests.tables.samples import customers, from_frame, ingested, read_back

TABLE = customers()
CLEAN = TABLE.to_csv(index=False)
LINES = CLEAN.splitlines(keepends=True)
SWAP = str.maketrans(",.", ".,")


def grouped(translation):
    def spell(number):
        return "" if pd.isna(number) else f"{number:,}".translate(translation)

    return TABLE.assign(balance=TABLE["balance"].map(spell), visits=TABLE["visits"].map(spell))


def dated(pattern):
    return TABLE.assign(joined=pd.to_datetime(TABLE["joined"]).dt.strftime(pattern)).to_csv(index=False)


TEXTS = {
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "thousands": grouped({}).to_csv(index=False),
    "european thousands": grouped(SWAP).to_csv(index=False, sep=";"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Customers, by city\n\n" + CLEAN,
    "padded title": "Customers,,,,,\nExported,2024,,,,\n,,,,,\n" + CLEAN,
    "sep line": "sep=;\n" + TABLE.to_csv(index=False, sep=";"),
    "empty rows": "".join([*LINES[:9], "\n", ",,,,,\n", "  \n", *LINES[9:], "\n\n"]),
    "rule under the header": "".join([LINES[0], "---,-,-,,--,\n", *LINES[1:]]),
    "curly apostrophe": CLEAN[::-1].replace("'", "\u2019", 1)[::-1],
    "repeated header": "".join([*LINES[:30], LINES[0], *LINES[30:]]),
    "comment": "".join([*LINES[:30], "# checked, up to here\n", *LINES[30:]]),
    "footer": CLEAN + "\n(60 rows affected)\n",
    "totals": CLEAN + f"Total,{TABLE['balance'].sum():.2f},{TABLE['visits'].sum()},,,60\n",
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "spaces": TABLE.to_csv(index=False, sep="|", quoting=1).replace("|", " , "),
    "question marks": TABLE.to_csv(index=False, na_rep="?"),
    "blanks": TABLE.to_csv(index=False, na_rep=" "),
    "label spellings": "".join([*LINES[:50], *(line.replace(",yes", ", YES ") for line in LINES[50:])]),
    "day first": dated("%d/%m/%Y"),
    "month first": dated("%m/%d/%y"),
    "row names": LINES[0] + "".join(f"r{number},{line}" for number, line in enumerate(LINES[1:])),
    "json lines": TABLE.to_json(orient="records", lines=True),
    "json lines without empty keys": "\n".join(json.dumps(row.dropna().to_dict()) for _, row in TABLE.iterrows()),
}
FILES = {name: text.encode() for name, text in TEXTS.items()}
FILES["cp1252 after a long ASCII start"] = (b" " * 999 + b"\n") * 1100 + CLEAN.encode("cp1252")
FILES |= {encoding: CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")}
FILES["gzip"] = gzip.compress(CLEAN.encode())


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return read_back(from_frame(TABLE, tmp_path_factory.mktemp("clean")))


def read(tmp_path, content, **settings):
    path = tmp_path / "export.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return ingested(path, **settings)


def test_the_clean_file_is_read_right(clean):
    expected = TABLE.assign(joined=pd.to_datetime(TABLE["joined"]))
    pd.testing.assert_frame_equal(clean.drop(columns="split"), expected, check_dtype=False, check_exact=True)


@pytest.mark.parametrize("name", FILES)
def test_other_ways_to_save_text(name, clean, tmp_path):
    pd.testing.assert_frame_equal(read_back(read(tmp_path, FILES[name])), clean)


def test_parquet_and_a_partitioned_folder(clean, tmp_path):
    typed = TABLE.assign(joined=pd.to_datetime(TABLE["joined"]), city=TABLE["city"].astype("category"))
    typed.set_axis(typed.index[::-1].tolist()).to_parquet(tmp_path / "one.parquet")
    pd.testing.assert_frame_equal(read_back(ingested(tmp_path / "one.parquet")), clean)
    TABLE.to_parquet(tmp_path / "parts", partition_cols=["city"], index=False)
    (tmp_path / "parts" / "_SUCCESS").touch()
    found = read_back(ingested(tmp_path / "parts"))
    columns = ["age", "visits", "city", "label"]
    assert sorted(found[columns].to_numpy().tolist()) == sorted(clean[columns].to_numpy().tolist())


def test_workbooks(clean, tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"About": ["Made for a test"]}).to_excel(writer, sheet_name="Notes", index=False)
        typed = TABLE.assign(joined=pd.to_datetime(TABLE["joined"]))
        typed.to_excel(writer, sheet_name="Data", index=False, startrow=2, startcol=1)
        writer.sheets["Data"]["A1"] = "Customers"
    pd.testing.assert_frame_equal(read_back(ingested(path)), clean)
    book = openpyxl.load_workbook(path)
    book.copy_worksheet(book["Data"])["B5"] = "=1+1"
    book.save(path)
    with pytest.raises(InputError, match="choose one with --sheet"):
        ingested(path)
    with pytest.raises(InputError, match="cell B5: a formula without a saved result"):
        ingested(path, sheet="Data Copy")


def test_quoted_line_breaks_across_pieces(clean, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_PIECE_CHARACTERS", 40)
    pd.testing.assert_frame_equal(read_back(read(tmp_path, CLEAN.replace(", NL", ",\nNL"))), clean)
    with pytest.raises(InputError, match="line 62, column 'age'"):
        read(tmp_path, CLEAN + "x,1,1,Köln,2021-01-01,no\n")


def test_a_pair_in_the_style_of_the_uci_repository(clean, tmp_path):
    def lines(rows, end):
        return rows.to_csv(index=False, header=False, sep="|", na_rep="?").replace("\n", end).replace("|", ", ")

    table = TABLE.assign(city=TABLE["city"].str.replace(",", ""))
    (tmp_path / "a.data").write_text(lines(table[:40], "\n") + "\n")
    (tmp_path / "a.test").write_text("|1x3 A note\n" + lines(table[40:], ".\n"))
    (tmp_path / "a.names").write_text(
        "| About: this\nyes, no.\n\n" + "".join(f"{name}: any.\n" for name in table.columns[:-1])
    )
    pair = {"path": tmp_path / "a.data", "test": str(tmp_path / "a.test")}
    with pytest.raises(InputError, match=r"seems to have no header.*--no-header"):
        ingested(**pair, target="6")
    with pytest.raises(InputError, match="give a number from 1 to 6 or 'last'"):
        ingested(**pair, header=False)
    for settings in (
        {"header": False, "target": "last"},
        {"names": list(table)},
        {"names": [str(tmp_path / "a.names")]},
    ):
        found = read_back(ingested(**pair, **settings))
        assert found["label"].tolist() == clean["label"].tolist()
        assert found.iloc[:, 0].tolist() == clean["age"].tolist()
        assert found.index[found["split"] == "test"].tolist() == list(range(40, 60))


def test_numbers_can_be_column_names(tmp_path):
    frame = TABLE[["age", "visits", "label"]].set_axis(["2019", "2024", "label"], axis=1)
    assert from_frame(frame, tmp_path).encoder.names == ["2019", "2024"]
    assert from_frame(frame.set_axis(range(3), axis=1), tmp_path, target="2").encoder.names == ["0", "1"]


def test_two_readings_are_refused_until_an_option_settles_them(tmp_path):
    text = "amount;when;label\n" + "".join(f"1.{100 + row};0{row % 9 + 1}/10/2024;{row % 2}\n" for row in range(20))
    with pytest.raises(InputError, match=r"line 2, column 'amount': '1\.100' could have .* --decimal"):
        read(tmp_path, text)
    with pytest.raises(InputError, match=r"line 2, column 'when'.* --date-order"):
        read(tmp_path, text, decimal=",")
    first = read_back(read(tmp_path, text, decimal=",", date_order="day")).iloc[0]
    assert (first["amount"], first["when"]) == (1100, pd.Timestamp("2024-10-01"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        (LINES[0], "has no rows"),
        (CLEAN + "1,2,3,a,b,c,d\n", "line 62: 7 cells where 6"),
        (CLEAN + "#12,2,3\n", "line 62: 3 cells where 6"),
        (CLEAN + "1,2,3", "line 62: 3 cells where 6"),
        ("".join([*LINES[:9], "a note\n", *LINES[9:]]), "line 10: 1 cell"),
        (CLEAN + '1,2,3,a,2021-01-01,"no\n' + "1,2,3,a,2021-01-01,no\n", "line 62: a quotation mark"),
        (CLEAN.replace("visits", "age"), "2 columns are named 'age'"),
        (CLEAN.replace("label", "labels"), "no column 'label' for --target.*Did you mean 'labels'"),
        (CLEAN.replace("yes", "no"), "only one class, 'no'"),
        ("x,label\n" + "".join(f"{row},{row}.5\n" for row in range(200)), "more than 100 different values"),
        ("a," * 2_100_000, "over the limit"),
        (b"\x89PNG\r\n\x1a\n\0\0\0", "not text|not in one text encoding"),
        ("// exported\n" + TEXTS["json lines"], "line 1: .* one object a line"),
        (b"PAR1 and then nothing", "cannot be read"),
        (b"PK\x03\x04 and then nothing", "cannot be read"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-40], "cannot be read"),
        ('{"label": 1, "x": 2}\n{"label": 1,\n', "line 2: .* one object a line"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_faulty_file_is_named_with_its_cause(content, cause, tmp_path):
    with pytest.raises(InputError, match=rf"export\.txt.*({cause})"):
        read(tmp_path, content)
