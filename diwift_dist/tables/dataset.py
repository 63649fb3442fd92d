"""An encoded, split table."""

from dataclasses import dataclass, field
from typing import TypedDict

from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.rows import RowSource


class FileRows(TypedDict):
    """Which row ids an input file holds."""

    name: str
    first_row: int
    rows: int


class Fingerprint(TypedDict):
    """Of a file's or a folder's content."""

    sha256: str
    bytes: int


Fingerprints = dict[str, Fingerprint | list[Fingerprint]]  # "tables", and any of "valid", "test" and "names"


class DatasetFacts(TypedDict, total=False):
    """Where a dataset's rows came from."""

    target: str | None
    split: str  # "given", "time", "group", "id" or "stratified"
    split_reason: str  # which split was chosen and why, in a sentence
    grouped_by: list[str]  # the columns that keep rows together, where the ingest found them itself
    rows: dict[str, int]  # by split
    files: list[FileRows]
    seen_until: float  # if split by time: the latest time outside the test split
    test_from: float  # and the earliest in it
    fingerprints: Fingerprints  # in a run folder
    ingest_key: str  # and the key of its stage there


@dataclass(frozen=True)
class Dataset:
    encoder: Encoder
    train: RowSource
    valid: RowSource
    test: RowSource | None
    key: str  # changes whenever the encoder or the rows do; stage keys build on it
    notices: tuple[str, ...] = ()
    segment_names: tuple[str, ...] = ()  # what the codes in `Rows.segments` stand for
    facts: DatasetFacts = field(default_factory=DatasetFacts)
