"""The addresses of databases, and the passwords that must be taken out of them before anything is saved or shown."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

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
