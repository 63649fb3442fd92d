"""From a config file, flags and --set to Settings, for every command that trains."""

import inspect
import logging
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

import typer

from diwift_dist.errors import InputError
from diwift_dist.flags import Flag
from diwift_dist.tables.io.formats import FORMAT_NAMES

if TYPE_CHECKING:
    from diwift_dist.config import Settings

logger = logging.getLogger(__name__)

Command = Callable[..., None]
Given = dict[str, Any]
"""The settings that flags gave, by dotted key."""

TABLES = typer.Argument(metavar="TABLE...", help=f"{FORMAT_NAMES}: a file or folder; or a database, with --query.")
Tables = Annotated[list[str], TABLES]
Out = Annotated[str, typer.Option(metavar="DIR", help="The folder to write: a path or a URI such as s3://bucket/run.")]
Config = Annotated[str | None, typer.Option(metavar="FILE", help="Settings in YAML, or an earlier run's config.json.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="List each stage as it starts and ends.")]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="SECTION.KEY=VALUE", help="Any setting; overrides all else. Repeatable."),
]


def with_flags(*flags: Flag) -> Callable[[Command], Command]:
    """Show Typer these flags in place of a command's parameter `given`, and hand the command what they gave."""

    def decorate(command: Command) -> Command:
        options = [_parameter(flag) for flag in flags]

        @wraps(command)
        def with_given(**arguments: Any) -> None:
            values = {flag: arguments.pop(option.name) for flag, option in zip(flags, options, strict=True)}
            command(given=_given(values), **arguments)

        parameters: list[inspect.Parameter] = []
        for own in inspect.signature(command).parameters.values():
            parameters += options if own.name == "given" else [own.replace(kind=own.KEYWORD_ONLY)]
        with_given.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return with_given

    return decorate


def _parameter(flag: Flag) -> inspect.Parameter:
    repeatable = " Repeatable." if flag.type == list[str] else ""
    option = typer.Option(flag.name, metavar=flag.metavar, help=flag.help + repeatable, show_default=False)
    kind, default = (bool, False) if flag.type is bool else (flag.type | None, None)
    name = flag.name.removeprefix("--").replace("-", "_")
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])


def _given(values: Mapping[Flag, Any]) -> Given:
    """Two flags may share a setting that is by column, as --increasing and --decreasing do."""
    given: Given = {}
    givers: dict[str, str] = {}
    for flag, value in values.items():
        if value is None or value is False or value in ([], ()):
            continue
        setting = flag.parse(value) if flag.parse else value
        if flag.key in given:
            if both := sorted(given[flag.key].keys() & setting.keys()):
                raise InputError(f"Column {both[0]!r} is given as both {givers[flag.key]} and {flag.name}")
            setting = given[flag.key] | setting
        given[flag.key], givers[flag.key] = setting, flag.name
    return given


def build_settings(
    flags: Mapping[str, Any], config: str | None = None, assignments: Sequence[str] | None = None
) -> "Settings":
    """Defaults, a previous run's safeguards, the config file, flags (by dotted key; None if not given), then --set."""
    from diwift_dist.config.flags import load_settings

    changes = _changes(flags, assignments)
    return _with_safeguards(load_settings(config, changes), config, changes)


@contextmanager
def open_settings(
    flags: Mapping[str, Any],
    config: str | None = None,
    assignments: Sequence[str] | None = None,
    out: str | None = None,
) -> Iterator["Settings"]:
    """As `build_settings`, once any queries have run. Their rows are kept in `out` until the block is done."""
    from diwift_dist.config.flags import load_settings
    from diwift_dist.runs.folder import check_writable
    from diwift_dist.runs.outputs import check_output_folder
    from diwift_dist.runs.queries import queried
    from diwift_dist.storage import Location

    changes, folder = _changes(flags, assignments), Location.of(out) if out else None
    stated = load_settings(config, changes)
    if folder:
        check_writable(folder)
        check_output_folder(folder)
    with queried(stated, folder) as read:
        yield _with_safeguards(read, config, changes | {"data.query_folder": read.data.query_folder})


def _changes(flags: Mapping[str, Any], assignments: Sequence[str] | None) -> Given:
    given = {key: value for key, value in flags.items() if value is not None and value not in ([], ())}
    if "selection.price" in given and "selection.max_columns" in given:
        raise InputError("Give --price or --max-columns, not both: each decides how many columns are read")
    if "data.loss" in given:
        given.setdefault("data.task", "regression")
    return given | dict(map(_assignment, assignments or ()))


def _with_safeguards(stated: "Settings", config: str | None, changes: Given) -> "Settings":
    if stated.stability.previous is None:
        return stated
    from diwift_dist.config.flags import as_flag, flattened, load_settings
    from diwift_dist.runs.carry_over import safeguards

    settings = load_settings(config, changes, safeguards(stated)).updated({"data.secrets": stated.data.secrets})
    before, after = flattened(stated), flattened(settings)
    if carried := [word for key in after if after[key] != before[key] for word in as_flag(key, after[key])]:
        logger.info("Carried over from the previous run: %s", shlex.join(carried))
    return settings


def _assignment(text: str) -> tuple[str, Any]:
    """Plain values stay text for the setting's own type to parse, so that a column called `no` or `007` survives."""
    from diwift_dist.config.flags import parse_yaml

    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {text}: write it as section.key=value")
    structured = value.startswith(("[", "{")) or value == "null"
    return key.strip(), parse_yaml(value, f"--set {key}") if structured else value
