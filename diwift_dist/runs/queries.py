"""How long the rows of a query are kept: until the work that asked for them is done, so that it can be resumed."""

import hashlib
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from diwift_dist.config import Settings
from diwift_dist.errors import FolderBusyError, InputError
from diwift_dist.runs.lock import LOCK_FILE, hold
from diwift_dist.storage import Location, storage_errors
from diwift_dist.tables.io.sql import Sources, save_rows

log = logging.getLogger(__name__)

QUERIES = ".diwift-queries"


@contextmanager
def queried(settings: Settings, out: Location | None = None, attempt: str = "") -> Iterator[Settings]:
    """Run any queries. Yields settings that read their rows, and that hold no password.

    out: the folder of the work. If that is interrupted, the rows stay there for the next call with the same `attempt`.
    """
    if not Sources.of(settings.data).queries:
        yield settings
    elif out is None:
        with tempfile.TemporaryDirectory(prefix="diwift-") as folder:
            yield _with_rows(settings, Location.of(folder))
    else:
        with _kept_until_done(out, attempt) as place:
            yield _with_rows(settings, place)


@contextmanager
def _kept_until_done(out: Location, attempt: str) -> Iterator[Location]:
    place = out / QUERIES / hashlib.sha256(attempt.encode()).hexdigest()[:8]
    with storage_errors(f"save the rows of a query in {out}"), hold(out / QUERIES):
        for other in (out / QUERIES).children():
            if other.name not in (place.name, LOCK_FILE):
                other.remove()
        resumed = any(file.name.endswith(".parquet") for file in place.children())
        try:
            yield place
        except (InputError, FolderBusyError):
            if not resumed:  # the user may mend the table, and must then be given its new rows
                place.remove()
            raise
        place.remove()


def _with_rows(settings: Settings, folder: Location) -> Settings:
    reading = settings.updated({"data.query_folder": folder.uri, "data.secrets": {}})
    queries = {query.uri: query for query in Sources.of(reading.data).queries}
    for query in queries.values():
        if query.exists():
            log.info("Resuming on the rows that %s gave before. To query again, delete %s", query, folder)
        else:
            secrets = settings.data.secrets.get(query.database)
            rows = save_rows(query, secrets.get_secret_value() if secrets else "")
            log.info("%s gave %s rows", query, f"{rows:,}")
    return reading
