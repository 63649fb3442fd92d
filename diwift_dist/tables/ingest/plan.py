"""The input files of a run, and the part that each column plays."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.tables.ingest.splits import TEST, TRAIN, VALID
from diwift_dist.tables.io.reader import Block, TableFile, open_table
from diwift_dist.tables.text import clean_name, locate, quoted

_ROLES = {
    "split_column": "it says which split a row is in",
    "time_column": "it splits the rows by time",
    "group_column": "it keeps related rows in one split",
    "id_column": "it identifies the rows",
}


@dataclass(frozen=True)
class Input:
    file: TableFile
    split: int  # TRAIN for the main tables, whose rows may still be dealt to the other splits
    columns: dict[str, int]


@dataclass(frozen=True)
class Plan:
    data: DataSettings  # with every column under its exact name
    inputs: list[Input]
    features: list[str]
    set_aside: dict[str, str]

    @property
    def first(self) -> TableFile:
        return self.inputs[0].file

    @property
    def about_target(self) -> str:
        return f"{self.data.tables[0]}, column {self.data.target!r}"

    def blocks(self) -> Iterator[tuple[int, Block]]:
        for index, source in enumerate(self.inputs):
            yield from ((index, block) for block in source.file.blocks(source.columns))


def make_plan(data: DataSettings) -> Plan:
    if not data.tables:
        raise InputError("Name a table to read")
    if data.time_column and data.group_column:
        raise InputError("Rows cannot be split both by time and by group; give --time-column or --group-column")
    expected = [name for name in (data.target, *(getattr(data, role) for role in _ROLES), *data.drop) if name]
    files = [(file, TRAIN) for file in open_table(data.tables[0], data, expected)]
    first = files[0][0]
    others = [*((path, TRAIN) for path in data.tables[1:]), (data.valid, VALID), (data.test, TEST)]
    files += [(file, split) for path, split in others if path for file in open_table(path, data, first.names)]
    locations = [file.location for file, _ in files]
    if len(set(locations)) < len(locations):
        raise InputError(f"{max(locations, key=locations.count)} is given twice, so its rows would be in two splits")

    data = _with_exact_names(data, first)
    set_aside = dict.fromkeys(data.drop, "it was dropped")
    set_aside |= {getattr(data, role): why for role, why in _ROLES.items() if getattr(data, role)}
    if data.target in set_aside:
        raise InputError(f"{data.target!r} cannot be the target, because {set_aside[data.target]}")
    features = [name for name in first.names if name != data.target and name not in set_aside]
    everywhere = [*features, *(name for name in (data.target, data.segment_column) if name)]
    splitting = [getattr(data, role) for role in _ROLES if getattr(data, role)]
    inputs = [
        Input(file, split, _columns(file, everywhere + splitting if split == TRAIN else everywhere, first))
        for file, split in files
    ]
    return Plan(data, inputs, features, set_aside)


def _with_exact_names(data: DataSettings, file: TableFile) -> DataSettings:
    update: dict[str, object] = {}
    for option in ("target", "segment_column", *_ROLES):
        if (name := getattr(data, option)) is not None:
            update[option] = find_column(name, file, "--" + option.replace("_", "-"))
    for option in ("drop", "categorical", "numeric"):
        update[option] = tuple(find_column(name, file, f"--{option}") for name in getattr(data, option))
    return data.model_copy(update=update)


def find_column(name: str, file: TableFile, option: str) -> str:
    """By name, or else by number from 1, or "last"."""
    name, names = clean_name(name), file.names
    if name in names:
        return name
    if found := locate([name], names):
        return names[found[name]]
    if name == "last" or (name.isdecimal() and 1 <= int(name) <= len(names)):
        return names[-1 if name == "last" else int(name) - 1]
    hint = ""
    if file.headerless and names[0] == "c1":
        hint = f". The file has no header: give a number from 1 to {len(names)} or 'last', or add --names"
    elif close := difflib.get_close_matches(name, names, 1):
        hint = f". Did you mean {close[0]!r}?"
    raise InputError(f"{file.location} has no column {name!r} for {option}; it has {quoted(names, 20)}{hint}")


def _columns(file: TableFile, wanted: list[str], first: TableFile) -> dict[str, int]:
    try:
        columns = locate(wanted, file.names)
    except InputError as error:
        raise InputError(f"{file.location}: {error}") from None
    if absent := [name for name in wanted if name not in columns]:
        raise InputError(f"{file.location} lacks {quoted(absent)}, which {first.location.name} has")
    return columns
