"""Fit what is missing of the suite, and compare. Every result is kept, and several processes may share the work."""

import argparse
import itertools
import logging
import sys
import traceback
from operator import itemgetter
from pathlib import Path

import yaml

from benchmarks.pages import page_beside
from benchmarks.results import FOLDER
from benchmarks.suite import cases, page, tables
from benchmarks.suite.ablations import ABLATIONS
from benchmarks.suite.comparison import Kept
from benchmarks.suite.runs import OURS, SETTINGS, Run, Store
from diwift_dist.errors import DiwiftError

_COMMANDS = {
    "run": "fit what is missing; with no filter, also redraw the page",
    "ablate": "fit and compare the variants in ablations.py, or the one that --label names",
    "show": "only compare what is kept",
    "discard": "forget results: ours, unless --methods names others",
    "page": "redraw the page from what is kept",
}
_TABLE_GROUPS = {
    "suite": tuple(tables.TABLES),
    "design": tables.DESIGN,
    "held_out": tables.HELD_OUT,
    "noisy": tables.NOISY,
    "cases": tuple(cases.CASES),
    "hard": tuple(cases.HARD),
    "known": tuple(cases.KNOWN),
    "small": tuple(cases.SMALL),
    "shifted": tuple(cases.SHIFTED),
}
_METHOD_GROUPS = {"peers": tuple(method for method in SETTINGS if method != OURS)}


def _override(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, yaml.safe_load(value)


def _arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.suite", description=__doc__)
    commands = "; ".join(f"{name}: {does}" for name, does in _COMMANDS.items())
    parser.add_argument("command", nargs="?", default="run", choices=_COMMANDS, help=commands)
    filters = {
        "--tables": [*_TABLE_GROUPS, *tables.TABLES, *cases.CASES],
        "--methods": [*_METHOD_GROUPS, *SETTINGS],
        "--settings": SETTINGS[OURS],
    }
    for flag, names in filters.items():
        parser.add_argument(flag, nargs="+", choices=names, metavar="NAME", help=f"only: {', '.join(names)}")
    parser.add_argument("--splits", nargs="+", type=int, metavar="N", help="default: 0 to 2, or to 9 on small tables")
    parser.add_argument("--label", default="", help="keep our results apart, under this name")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=_override,
        metavar="NAME=VALUE",
        help="with --label: change an estimator parameter, a dotted setting, or a constant (package.module:NAME)",
    )
    parser.add_argument("--results", type=Path, default=FOLDER, metavar="DIR", help="default: benchmarks/results")
    parser.add_argument("--page", type=Path, default=page_beside(__file__), metavar="FILE", help="the page to redraw")
    arguments = parser.parse_args(argv)
    if arguments.set and not arguments.label:
        parser.error("--set needs --label, so that the results stay apart from the defaults'")
    if arguments.command == "ablate" and arguments.label not in ("", *ABLATIONS):
        parser.error(f"there is no ablation {arguments.label!r}; choose from {', '.join(ABLATIONS)}")
    return arguments


def _expanded(names: list[str], groups: dict[str, tuple[str, ...]]) -> list[str]:
    return list(dict.fromkeys(member for name in names for member in groups.get(name, [name])))


def plan(arguments: argparse.Namespace) -> list[Run]:
    """Split by split, so that an interrupted command leaves every table equally full."""
    settings = arguments.settings or SETTINGS[OURS]
    places = [
        (split, table)
        for table in _expanded(arguments.tables or ["suite", "cases"], _TABLE_GROUPS)
        for split in arguments.splits or tables.SMALL_TABLE_SPLITS.get(table, tables.SPLITS)
    ]
    places.sort(key=itemgetter(0))
    if arguments.command == "ablate":
        return [
            Run(table, split, OURS, ablation.setting, label, ablation.overrides)
            for (split, table), (label, ablation) in itertools.product(places, ABLATIONS.items())
            if arguments.label in ("", label) and ablation.setting in settings and table in ablation.tables
        ]
    only_ours = arguments.label or arguments.command == "discard"
    methods = _expanded(arguments.methods or ([OURS] if only_ours else list(SETTINGS)), _METHOD_GROUPS)
    grid = itertools.product(places, methods, settings)
    return [
        run
        for (split, table), *pair in grid
        if (run := Run(table, split, *pair, arguments.label, dict(arguments.set))).applies
    ]


def _attempt(run: Run, store: Store) -> bool:
    """One run's failure does not cost the others their turn."""
    name = " ".join(str(part) for part in run.place.values() if part != "")
    try:
        record = store.run(run)
    except Exception as error:
        print(f"{name}: {error if isinstance(error, DiwiftError) else traceback.format_exc()}", file=sys.stderr)
        return False
    shown = "{points:.2f} points, {columns:.1f} of {width} columns, {sets} sets, {cpu_seconds:.1f} s"
    print(f"{name}: {shown.format(**record) if record else 'left to another process'}", flush=True)
    return True


def main(argv: list[str] | None = None) -> int:
    arguments = _arguments(argv)
    store, runs = Store(arguments.results), plan(arguments)
    if arguments.command == "discard":
        store.discard(runs)
        return 0
    failed = [run for run in runs if arguments.command in ("run", "ablate") and not _attempt(run, store)]
    filtered = arguments.tables or arguments.splits or arguments.methods or arguments.settings or arguments.label
    kept = Kept(store.frame()).comparable()
    if arguments.command == "page" or (arguments.command == "run" and not filtered):
        page.redraw(kept, arguments.page)
    else:
        chosen = kept.only({run.table for run in runs}, {run.split for run in runs})
        print(page.ablations(chosen) if arguments.command == "ablate" else page.overview(chosen, arguments.label))
    return 1 if failed else 0


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # each fit's notices about its table
    sys.exit(main())
