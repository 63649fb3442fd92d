"""The input files of a run, and where each has the columns that are read."""

import difflib
from dataclasses import dataclass, replace

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.tables.ingest.roles import Roles, assign_roles, named_columns, with_exact_names
from diwift_dist.tables.ingest.splits import TEST, TRAIN, VALID
from diwift_dist.tables.io.reader import TableFile, open_table
from diwift_dist.tables.text import clean_name, locate, loose_name, quoted


@dataclass(frozen=True)
class Input:
    file: TableFile
    split: int  # TRAIN for the main tables, whose rows may still be dealt to the other splits
    columns: dict[str, int]  # the position of each column that the ingest reads
    audited: dict[str, int]  # and of each audit column


@dataclass(frozen=True)
class Plan:
    roles: Roles
    inputs: list[Input]

    @property
    def data(self) -> DataSettings:
        return self.roles.data

    @property
    def first(self) -> TableFile:
        return self.inputs[0].file


def make_plan(data: DataSettings) -> Plan:
    """Opens every file, and reads only its beginning."""
    if not data.tables:
        raise InputError("Name a table to read")
    files = [(file, TRAIN) for file in open_table(data.tables[0], data, named_columns(data))]
    first = files[0][0]
    others = [*((path, TRAIN) for path in data.tables[1:]), (data.valid, VALID), (data.test, TEST)]
    files += [(file, split) for path, split in others if path for file in open_table(path, data, first.names)]
    locations = [file.location for file, _ in files]
    if len(set(locations)) < len(locations):
        raise InputError(f"{max(locations, key=locations.count)} is given twice, so its rows would be in two splits")

    data = with_exact_names(data, lambda name, flag: find_column(name, first, flag))
    roles = assign_roles(data, first.names, data.tables[0], f"{data.tables[0]}, column {data.target!r}")
    roles = replace(roles, header=tuple(first.names) if first.headerless else (), typed=first.typed, coded=first.coded)
    everywhere = [*roles.features, *(name for name in (data.target, data.segment_column, data.weight_column) if name)]
    inputs = [
        Input(
            file,
            split,
            _columns(file, everywhere + roles.splitting if split == TRAIN else everywhere, first)
            | _dropped_keys(file, roles),
            _columns(file, list(data.audit_columns), first),
        )
        for file, split in files
    ]
    known = set(map(loose_name, first.names))
    for at, source in enumerate(inputs):
        if source.file.names != first.names and (extra := [n for n in source.file.names if loose_name(n) not in known]):
            notice = f"Left out {quoted(extra)}, which {first.location.name} lacks; the first file sets the columns."
            inputs[at] = replace(source, file=replace(source.file, notices=(*source.file.notices, notice)))
    return Plan(roles, inputs)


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


def _dropped_keys(file: TableFile, roles: Roles) -> dict[str, int]:
    """A file need not have them."""
    return {name: file.names.index(name) for name in roles.dropped_keys if name in file.names}


def _columns(file: TableFile, wanted: list[str], first: TableFile) -> dict[str, int]:
    try:
        columns = locate(wanted, file.names)
    except InputError as error:
        raise InputError(f"{file.location}: {error}") from None
    if absent := [name for name in wanted if name not in columns]:
        raise InputError(f"{file.location} lacks {quoted(absent)}, which {first.location.name} has")
    return columns
