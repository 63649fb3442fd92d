"""Which table to read, and how: files, or a database whose password must never be saved or shown."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote, unquote
from zoneinfo import available_timezones

from pydantic import ConfigDict, Field, SecretStr, field_validator, model_validator

from diwift_dist.config.section import Section
from diwift_dist.errors import InputError

EXAMPLES = "postgresql://user@host/database, sqlite:///file.db or duckdb:///file.duckdb"
_SCHEME = r"(?i:(?:jdbc:)?(?P<engine>postgres(?:ql)?|sqlite3?|duckdb)(?:\+\w+)?)://"
_SERVER = re.compile(  # a password may hold any character, escaped or not
    _SCHEME + r"(?:(?P<user>[^:/?]*?)(?::(?P<password>.*?))?@)??"
    r"(?P<place>(?:[^:/?@\[]|\[[^\]]*\]|:\d)*(?:/[^?@]*)?)"
    r"(?:\?(?P<options>(?=\w+=)[^@]*(?:(?:user|password|name)=.*)?)?)?",
    re.DOTALL,
)
_SECRET_OPTION = re.compile(r"(?is)(\w*(?:password|pwd|secret))=(.*)")


def engine_of(address: object) -> str | None:
    """One of "postgresql", "sqlite" and "duckdb"; None for anything else, such as a file."""
    found = re.match(_SCHEME, address) if isinstance(address, str) else None
    engine = found["engine"].lower() if found else None
    return {"postgres": "postgresql", "sqlite3": "sqlite"}.get(engine or "", engine)


def database_file(address: str) -> Path | None:
    """Of SQLite or DuckDB. As in SQLAlchemy, three slashes start a relative path and four an absolute one."""
    if engine_of(address) not in ("sqlite", "duckdb"):
        return None
    return Path(unquote(address.partition("://")[2].removeprefix("/").partition("?")[0])).expanduser()


def split_password(address: str) -> tuple[str, str]:
    """The address without its secrets, and those as the options of a URI. Other text is returned as it is."""
    if engine_of(address) is None:
        return address, ""
    if not (parts := _SERVER.fullmatch(address)):
        if engine_of(address) == "postgresql":
            raise InputError(f"A database's address is malformed; write it as {EXAMPLES}")
        return address, ""
    options = re.split(r"&(?=\w+=)", parts["options"]) if parts["options"] else []
    secrets = [("password", parts["password"])] if parts["password"] else []
    secrets += [(found[1], found[2]) for found in map(_SECRET_OPTION.fullmatch, options) if found]
    if not secrets:
        return address, ""
    user = f"{parts['user']}@" if parts["user"] else ""
    public = "&".join(option for option in options if not _SECRET_OPTION.fullmatch(option))
    return (
        f"{address.partition('://')[0]}://{user}{parts['place']}{public and '?'}{public}",
        "&".join(f"{name.lower()}={quote(unquote(value), safe='')}" for name, value in secrets),
    )


def without_passwords(value: Any) -> Any:
    """Text, or lists and mappings of any depth. An address may follow other text, as in `--valid=ADDRESS`."""
    if isinstance(value, dict):
        return {key: without_passwords(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(without_passwords, value))
    if isinstance(value, str) and (found := re.search(_SCHEME, value)):
        return value[: found.start()] + split_password(value[found.start() :])[0]
    return value


def refuse_passwords(value: list | dict, keeper: str) -> None:
    """keeper: what would store the value."""
    if without_passwords(value) != value:
        raise InputError(
            f"{keeper}, so keep the password out of the database's address: set PGPASSWORD, or use ~/.pgpass, "
            "where the run takes place"
        )


_Code = Annotated[float, Field(ge=-1e38, le=1e38, allow_inf_nan=False)]
_DAY = 86_400
EPOCHS = {
    "excel": (-25_569 * _DAY, _DAY),
    "sas": (-3_653 * _DAY, _DAY),
    "sas-seconds": (-3_653 * _DAY, 1),
    "stata": (-3_653 * _DAY, _DAY),
    "stata-ms": (-3_653 * _DAY, 1e-3),
    "spss": (-141_428 * _DAY, 1),
    "unix": (0, 1),
    "unix-days": (0, _DAY),
    "unix-ms": (0, 1e-3),
    "unix-us": (0, 1e-6),
    "unix-ns": (0, 1e-9),
}
"""Formats of dates that are counts: where each starts, in seconds since 1970, and the seconds in its unit."""


class DataSettings(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # YAML reads a column named 15 as a number

    tables: tuple[str, ...] = ()
    target: str | None = None
    """Like every column here: a name, or else a number counted from 1, or "last"."""
    task: Literal["classification", "regression"] = "classification"
    loss: str = "squared_error"
    """What a regression lowers: a name in `tasks.numeric_losses.LOSSES`."""
    quantile: Annotated[float, Field(gt=0, lt=1)] | None = None
    """What the quantile loss predicts; by default 0.5, the median."""
    tweedie_power: Annotated[float, Field(gt=1, lt=2)] | None = None
    """The power of the mean that the variance grows with under the Tweedie loss; by default 1.5."""
    exposure_column: str | None = None
    """What a row's count or amount is in proportion to, such as its years insured. Every row reads it."""
    valid: str | None = None
    test: str | None = None
    query: str | None = None
    """What to read from each table that is a database."""
    valid_query: str | None = None
    """What to read as validation rows: from `valid`, which is by default the first table's database."""
    test_query: str | None = None
    query_folder: str | None = Field(default=None, exclude=True)
    """Where the rows of the queries are, once they have run. Like `secrets`, it is never saved."""
    secrets: dict[str, SecretStr] = Field(default_factory=dict, exclude=True)
    """By database, the passwords that were taken out of its address."""
    split_column: str | None = None
    time_column: str | None = None
    group_column: str | None = None
    id_column: str | None = None
    """Split by a stable hash of this column, so that a row keeps its split as the table grows."""
    random_split: bool = False
    """Split at random even where an id repeats or the rows are in the order of a date."""
    segment_column: str | None = None
    weight_column: str | None = None
    """How much each row counts, in training and in every figure. A row of weight zero is left out."""
    audit_columns: tuple[str, ...] = ()
    """Columns that the model is never given, and that the report breaks its figures down by."""
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    """Columns of free text, whose words are read."""
    formats: dict[str, str] = Field(default_factory=dict)
    """By column: a strptime pattern, "duration", or a count of days or seconds such as "excel" or "unix"."""
    missing: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """By column, or under "*" for all: the codes that stand for a missing value."""
    special_values: dict[str, Annotated[tuple[_Code, ...], Field(max_length=100)]] = Field(default_factory=dict)
    """By column of numbers: codes that are each a category of its own, outside the order and any direction."""
    shortlist: bool = True
    """Cut a table of over 500 columns, with fewer training rows than columns, to its most promising ones."""
    protected: tuple[str, ...] = ()
    """Columns that the shortlist keeps, beside those of `selection.always` and `selection.monotone`."""
    header: bool = True
    names: tuple[str, ...] = ()
    """For files without a header: the columns' names, or the path of one file that lists them."""
    decimal: Literal[".", ","] | None = None
    date_order: Literal["day", "month"] | None = None
    timezone: str | None = None
    """The zone of the times that name none, such as "Asia/Tokyo"."""
    first_year: Annotated[int, Field(ge=1000, le=9900)] | None = None
    """The earliest year that two digits can stand for."""
    encoding: str | None = None
    sheet: str | None = None
    _directed: tuple[str, ...] = ()

    @property
    def directed(self) -> tuple[str, ...]:
        """The columns that have a direction, whose evident codes become special values unasked. It is no setting."""
        return self._directed

    def with_directed(self, names: tuple[str, ...]) -> Self:
        data = self.model_copy()
        data._directed = names
        return data

    @model_validator(mode="before")
    @classmethod
    def _passwords_apart(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        secrets = dict(given.get("secrets") or {})

        def public(path: Any) -> Any:
            if isinstance(path, list | tuple):
                return list(map(public, path))
            address, secret = split_password(path) if isinstance(path, str) else (path, "")
            secrets.update({address: secret} if secret else {})
            return address

        given = given | {name: public(given[name]) for name in ("tables", "valid", "test") if name in given}
        for part in ("valid", "test"):
            if given.get(f"{part}_query") and not given.get(part):
                given[part] = next(filter(engine_of, given.get("tables") or ()), None)
        return given | {"secrets": secrets}

    @field_validator("loss")
    @classmethod
    def _known_loss(cls, loss: str) -> str:
        if loss != cls.model_fields["loss"].default:
            from diwift_dist.tasks.numeric_losses import LOSSES  # here, so that the command line starts without SciPy

            if loss not in LOSSES:
                raise ValueError(f"a loss is one of: {', '.join(LOSSES)}")
        return loss

    @field_validator("formats")
    @classmethod
    def _known_formats(cls, formats: dict[str, str]) -> dict[str, str]:
        for pattern in set(formats.values()) - {*EPOCHS, "duration"}:
            directives = [letter for letter in re.findall("%(.?)", pattern) if letter != "%"]
            if not directives or len(set(directives) & set("aAbBdfGHIjmMpSuUVwWyYzZ")) < len(directives):
                raise ValueError(f"a format is a pattern such as %d/%m/%Y, duration, or one of {', '.join(EPOCHS)}")
            if {*"bBdj"} & {*directives} and not {*"yYG"} & {*directives}:
                raise ValueError("a date's pattern needs its year")
        return formats

    @field_validator("missing", mode="before")
    @classmethod
    def _codes_by_column(cls, missing: Any) -> Any:
        by_column = missing if isinstance(missing, dict) else {"*": missing}
        return {name: [codes] if isinstance(codes, str | int | float) else codes for name, codes in by_column.items()}

    @field_validator("special_values", mode="before")
    @classmethod
    def _listed_by_column(cls, special: Any) -> Any:
        if not isinstance(special, dict):
            raise ValueError('special values are given by column, as in {"months_since_late": [-9, -8, -7]}')
        return cls._codes_by_column(special)

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, zone: str | None) -> str | None:
        if zone is not None and zone not in available_timezones():
            raise ValueError("a time zone is a name such as UTC, Europe/Paris or America/New_York")
        return zone
