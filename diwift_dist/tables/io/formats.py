"""The file formats. A new one is a module beside this and an entry in FORMATS; help texts and messages follow."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa

from diwift_dist.errors import InputError
from diwift_dist.tables.io import csv, jsonl, parquet, xlsx
from diwift_dist.tables.io.reader import Opening, TableFile

OpenWriter = Callable[[pa.NativeFile, pa.Schema], Any]  # gives an object with `write_table` and `close`


@dataclass(frozen=True)
class Format:
    """A file is read by what it holds. Its endings only tell when a folder has the same rows twice.

    text: whether it has an encoding. Such an output may be compressed, and its text is made safe for spreadsheets.
    writers: by the ending of the output's name.
    """

    name: str
    endings: tuple[str, ...]
    recognises: Callable[[Opening], bool]
    open_file: Callable[[Opening], TableFile]
    text: bool = False
    writers: Mapping[str, OpenWriter] = field(default_factory=dict)


FORMATS = (  # the first that recognises a file reads it
    Format("Parquet", (".parquet",), parquet.recognises, parquet.open_file, writers={".parquet": parquet.open_writer}),
    Format("xlsx", (".xlsx",), xlsx.recognises, xlsx.open_file),
    Format("JSON Lines", (".jsonl", ".json"), jsonl.recognises, jsonl.open_file, text=True),
    Format(
        "CSV/TSV",
        (".csv", ".tsv", ".txt"),
        lambda file: True,
        csv.open_file,
        text=True,
        writers={".csv": partial(csv.open_writer, ","), ".tsv": partial(csv.open_writer, "\t")},
    ),
)
OUTPUTS = {ending: each for each in FORMATS for ending in each.writers}
OUTPUTS |= {f"{ending}.gz": each for ending, each in OUTPUTS.items() if each.text}

# What is refused by name, by its first bytes, and not mistaken for text.
_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Excel file",
    rb"SQLite format 3": "a SQLite database",
    rb".{8}DUCK": "a DuckDB database",
    rb".{4}Standard (Jet|ACE)": "an Access database",
    rb"ARROW1\0|FEA1": "an Arrow or Feather file",
    rb"Obj\x01": "an Avro file",
    rb"ORC[\0-\x08\x0b\x11\x80-\xff]": "an ORC file",
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*": "a SAS file",
    rb"\$FL[23]@": "an SPSS file",
    rb"<stata_dta>|[qrs][\x01\x02]\x01\0": "a Stata file",
    rb"RDX\d\n|X\n\0\0\0": "an R data file",
    rb"\x89HDF": "an HDF5 file",
    rb"\x93NUMPY": "a NumPy file",
    rb"\x80[\x02-\x05]": "a pickle",
    rb"%PDF": "a PDF",
    rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)": "an HTML or XML document",
}


def _either(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} or {words[-1]}"


FORMAT_NAMES, OUTPUT_ENDINGS = _either([each.name for each in FORMATS]), _either(list(OUTPUTS))


def open_file(file: Opening) -> TableFile:
    for each in FORMATS:
        if not each.text and each.recognises(file):
            return each.open_file(file)
    for signature, what in _OTHER_FORMATS.items():
        if re.match(signature, file.start, re.DOTALL):
            raise InputError(f"{file.location} is {what}; export the table as plain {FORMAT_NAMES}")
    opened = next(each for each in FORMATS if each.text and each.recognises(file)).open_file(file)
    if file.encoding == "cp1252" and not file.data.encoding:
        notice = f"{file.location.name} is not UTF-8, so it is read as Windows-1252; if it is not that, add --encoding."
        return replace(opened, notices=(*opened.notices, notice))
    return opened
