"""From users' files to a dataset in shuffled Parquet shards."""

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.executor import Executor
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import Fingerprints
from diwift_dist.tables.ingest.fingerprint import Watch, fingerprint_table
from diwift_dist.tables.ingest.plan import Plan, make_plan
from diwift_dist.tables.ingest.preview import preview
from diwift_dist.tables.ingest.shards import open_dataset
from diwift_dist.tables.ingest.shortlist import WIDE_COLUMNS
from diwift_dist.tables.ingest.splits import DROPPED, IS_TARGET
from diwift_dist.tables.ingest.write import write_dataset
from diwift_dist.tables.io.reader import names_file
from diwift_dist.tables.io.sql import Sources

__all__ = ["check_input", "fingerprint", "ingest", "open_dataset", "shaping_settings", "watch"]


def fingerprint(data: DataSettings, executor: Executor | None = None) -> Fingerprints:
    """The content of every input file, by the part that it plays."""
    return {
        "tables": [fingerprint_table(path, executor) for path in Sources.of(data).tables],
        **{part: fingerprint_table(path, executor) for part, path in _other_inputs(data).items()},
    }


def watch(data: DataSettings) -> Watch:
    return Watch([*Sources.of(data).tables, *_other_inputs(data).values()])


def _other_inputs(data: DataSettings) -> dict[str, str | Location]:
    sources = Sources.of(data)
    others = {"valid": sources.valid, "test": sources.test, "names": names_file(data)}
    return {part: path for part, path in others.items() if path}


def shaping_settings(data: DataSettings) -> DataSettings:
    """The settings as far as they shape the dataset, to which an audit column is a dropped one."""
    roles = _plan(data).roles
    dropped = tuple(name for name, why in roles.set_aside.items() if why == DROPPED)
    protected = data.protected if len(roles.features) > WIDE_COLUMNS else ()
    return roles.data.model_copy(update={"drop": dropped, "audit_columns": (), "protected": protected})


def check_input(data: DataSettings, seed: int = 0) -> tuple[list[str], dict[str, str]]:
    """Raise what `ingest` would, as far as that can be told quickly.

    Returns the columns that a model may read, and for each of the others why it may not.
    """
    found = preview(_plan(data), seed)
    # A column that is constant in a large table's first rows may vary later.
    names = found.encoder.names if found.counts else found.plan.roles.features
    return names, {name: why for name, why in found.encoder.set_aside.items() if name not in names} | {
        str(found.plan.data.target): IS_TARGET
    }


def ingest(data: DataSettings, seed: int, folder: Location, executor: Executor) -> None:
    """Write the shards and, last, the manifest. The result does not depend on the executor."""
    write_dataset(_plan(data), seed, folder, executor)


def _plan(data: DataSettings) -> Plan:
    plan = make_plan(data)
    if data.target is None:
        raise InputError("Name the column to predict with --target")
    return plan
