"""The tables of the suite's page, from whatever results are kept. A figure that was not measured is a dash."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.pages import NO_FIGURE, markdown_table, write_block
from benchmarks.sources import SOURCES
from benchmarks.suite import cases, prices
from benchmarks.suite.ablations import ABLATIONS
from benchmarks.suite.comparison import CATBOOST, CEGB, FIXED, LIGHTGBM, REFITTED, Contender, Kept, ours
from benchmarks.suite.ours import COVERAGE
from benchmarks.suite.runs import AGREEMENT
from benchmarks.suite.tables import CLASSIFICATION, HELD_OUT, NOISY, REGRESSION, SPLITS, TABLES

_FIXED_REFITTED, _LIGHTGBM_REFITTED = (peer._replace(label=REFITTED) for peer in (FIXED, LIGHTGBM))
# Our setting's title, that setting, and the peer's title and runs.
_MATCHES = (
    ("`max_columns`", "budget", "LightGBM, as many fixed columns", FIXED),
    ("`max_columns`", "budget", "The same, refitted", _FIXED_REFITTED),
    ("`max_columns`", "budget", "CEGB, as many columns", CEGB),
    ("The default", "default", "LightGBM, all columns", LIGHTGBM),
    ("The default", "default", "The same, refitted", _LIGHTGBM_REFITTED),
    ('`objective="none"`', "none", "LightGBM, all columns", LIGHTGBM),
    ('`objective="none"`', "none", "The same, refitted", _LIGHTGBM_REFITTED),
    ('`objective="none"`', "none", "CatBoost, all columns", CATBOOST),
)
_COST_MATCHES = (
    ("`max_cost`", "cost", "LightGBM, best fixed set within the cost", FIXED._replace(setting="cost")),
    ("`max_cost`", "cost", "CEGB, the same costs", CEGB._replace(setting="cost")),
)
_AGREEMENT_MATCHES = ((f"`agreement={AGREEMENT}`", "agreement", "LightGBM, all columns", LIGHTGBM),)
Column = tuple[pd.Series, str]  # by table, and the format of a value


def _shown(value: object, style: str) -> str:
    return NO_FIGURE if pd.isna(value) else format(value, style)


def _by_table(names: Iterable[str], columns: Mapping[str, Column]) -> str:
    """A row for each table that has any of these figures, and a column for each figure that any table has."""
    columns = {title: column for title, column in columns.items() if not column[0].empty}
    rows = [
        [
            cases.CASES[name].title if name in cases.CASES else name + (" †" if name in HELD_OUT else ""),
            *(_shown(values.get(name), style) for values, style in columns.values()),
        ]
        for name in names
        if any(name in values.index for values, _ in columns.values())
    ]
    return markdown_table(["Table", *columns], rows) if rows else ""


def _mean_and_error(gaps: pd.Series, style: str = "{:+.2f}") -> str:
    if gaps.empty:
        return NO_FIGURE
    return style.format(gaps.mean()) + (f" ± {gaps.sem():.2f}" if len(gaps) > 1 else "")


def _split_counts(gaps: pd.Series) -> str:
    """Such as "3 or 10", from figures by table and split."""
    return " or ".join(map(str, sorted(set(gaps.groupby("table").size()))))


def _matches(kept: Kept, matches: Iterable[tuple[str, str, str, Contender]], label: str, figure: str = "points") -> str:
    rows = []
    for title, setting, peer_title, peer in matches:
        if (gaps := kept.mean_gaps(own := ours(setting, label), peer, figure)).empty:
            continue
        mean, is_held_out = _mean_and_error(gaps, "**{:+.2f}**"), gaps.index.isin(HELD_OUT)
        apart = map(_mean_and_error, (gaps[~is_held_out], gaps[is_held_out]))
        share, worst = f"{kept.means(own, 'share')[gaps.index].mean():.0f}%", f"{gaps.min():+.2f} ({gaps.idxmin()})"
        ahead_on, splits = f"{(gaps > 0).sum()} of {len(gaps)}", _split_counts(kept.gaps(own, peer, figure))
        rows.append([title, share, peer_title, mean, *apart, ahead_on, worst, splits])
    ahead = f"{figure.capitalize()} ahead"
    header = ["Setting", "Cells read", "Beside", ahead, "Design", "Held out", "Ahead on", "Worst table", "Splits"]
    return markdown_table(header, rows) if rows else ""


def _overspending(kept: Kept, contender: Contender) -> str:
    spent = kept.means(contender, "spent")
    return "" if spent.empty else f"On test rows it spends at most {spent.max():.1f}% of its limit ({spent.idxmax()})."


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def _summary(kept: Kept, label: str) -> str:
    return _joined(_matches(kept, _MATCHES, label), _overspending(kept, ours("budget", label)))


def _each_table(kept: Kept, names: tuple[str, ...], label: str) -> str:
    budget, default = ours("budget", label), ours("default", label)
    kept = kept.beside(budget, default, ours("none", label))
    splits = kept.runs.groupby("table")["split"].nunique()

    def points(contender: Contender) -> Column:
        """With its own number of splits in brackets, where that is less than the table's."""
        means, own = kept.means(contender), kept.splits(contender)
        shown = {name: f"{means[name]:.1f}" + f" ({own[name]})" * int(own[name] < splits[name]) for name in means.index}
        return pd.Series(shown, dtype=object), ""

    columns = {
        "Columns": (kept.means(LIGHTGBM, "width"), ".0f"),
        "Budget": (kept.means(FIXED, "limit"), ".0f"),
        "Ours at the budget": points(budget),
        "LightGBM, fixed": points(FIXED),
        "CEGB": points(CEGB),
        "Our default": points(default),
        "Its columns": (kept.means(default, "columns"), ".1f"),
        "Ours on all": points(ours("none", label)),
        "LightGBM on all": points(LIGHTGBM),
        "CatBoost": points(CATBOOST),
        "Splits": (splits, "d"),
    }
    return _by_table(names, columns)


def _noisy(kept: Kept, label: str) -> str:
    budget, double, default = (ours(setting, label) for setting in ("budget", "double", "default"))
    pairs = {
        "Budget, ahead of LightGBM fixed": (budget, FIXED),
        "And of that refitted": (budget, _FIXED_REFITTED),
        "Default, ahead of LightGBM on all": (default, LIGHTGBM),
        "And of all refitted": (default, _LIGHTGBM_REFITTED),
        "Twice the budget, ahead of the budget": (double, budget),
        "And of the default": (double, default),
    }
    columns = {title: (kept.gaps(*pair).groupby("table").agg(_mean_and_error), "") for title, pair in pairs.items()}
    columns["Cells read by default, %"] = (kept.means(default, "share"), ".0f")
    columns["Splits"] = (kept.splits(default), "d")
    return _joined(_matches(kept, _MATCHES, label), _by_table(NOISY, columns))


def _coverage(kept: Kept, label: str) -> str:
    default = ours("default", label)
    error = 100 * np.sqrt(2 * COVERAGE * (1 - COVERAGE) / kept.means(default, "rows"))
    columns = {
        "At the budget, %": (100 * kept.means(ours("budget", label), "coverage"), ".1f"),
        "By default, %": (100 * kept.means(default, "coverage"), ".1f"),
        "Standard error of one split": (error, ".1f"),
        "Splits": (kept.splits(default), "d"),
    }
    return _by_table(REGRESSION, columns)


def _costs(kept: Kept, label: str) -> str:
    own, fixed, cegb = ours("cost", label), *(peer for *_, peer in _COST_MATCHES)
    kept = kept.beside(own)
    columns = {
        "Limit": (kept.means(fixed, "limit"), ".1f"),
        "Ours": (kept.means(own), ".1f"),
        "Its cost": (kept.means(own, "cost"), ".1f"),
        "LightGBM, fixed": (kept.means(fixed), ".1f"),
        "CEGB": (kept.means(cegb), ".1f"),
        "Fit time over that at `max_columns`": (
            kept.means(own, "fit_seconds") / kept.means(ours("budget", label), "fit_seconds"),
            ".1f",
        ),
        "Splits": (kept.splits(own), "d"),
    }
    return _joined(_matches(kept, _COST_MATCHES, label), _by_table(prices.PRICED, columns))


def _seconds(kept: Kept, label: str) -> str:
    """Of the last split that all tables have, so that one machine can time every method without rerunning them all."""
    tables = kept.values(ours("default", label)).groupby("split").size()
    kept = kept.only(TABLES, [max(tables.index[tables == tables.max()], default=SPLITS[0])])
    timed = {
        "Our default": kept.means(ours("default", label), "fit_seconds"),
        "Ours at the budget": kept.means(ours("budget", label), "fit_seconds"),
        "LightGBM on all": kept.means(LIGHTGBM, "cpu_seconds"),
        "LightGBM, fixed, with its search": kept.means(FIXED, "cpu_seconds"),
        "CEGB, with its search": kept.means(CEGB, "cpu_seconds"),
        "CatBoost": kept.means(CATBOOST, "cpu_seconds"),
    }
    rows = [[title, f"{s.median():.1f}", f"{s.max():.0f} ({s.idxmax()})"] for title, s in timed.items() if len(s)]
    return markdown_table(["CPU seconds", "Median table", "Slowest table"], rows) if rows else ""


def _hard(kept: Kept, label: str) -> str:
    default = ours("default", label)
    kept = kept.beside(default)
    columns = {
        "Our default": (kept.means(default), ".1f"),
        "LightGBM on all": (kept.means(LIGHTGBM), ".1f"),
        "Columns read": (kept.means(default, "columns"), ".1f"),
        "Rows that read the noise category": (kept.means(default, "noise_read"), ".1%"),
        "CPU seconds": (kept.means(default, "fit_seconds"), ".1f"),
        "Splits": (kept.splits(default), "d"),
    }
    adult = kept.means(default, "fit_seconds").get("adult")
    return _joined(table := _by_table(cases.HARD, columns), table and adult and f"A fit on Adult takes {adult:.1f}.")


def _withheld(kept: Kept, contender: Contender) -> pd.Series:
    def described(lists: pd.Series) -> str:
        counts = lists.explode().value_counts()
        return ", ".join(f"{name} in {count} of {len(lists)}" for name, count in counts.items()) or "none"

    return kept.values(contender, "withheld").groupby("table").agg(described)


def _known(kept: Kept, label: str) -> str:
    default = ours("default", label)
    columns = {
        "TPR": (kept.means(default, "tpr"), ".1f"),
        "FDR": (kept.means(default, "fdr"), ".1f"),
        "Worst split's FDR": (kept.values(default, "fdr").groupby("table").max(), ".1f"),
        "Points": (kept.means(default), ".1f"),
        "Ceiling": (kept.means(default, "ceiling"), ".1f"),
        "Withheld": (_withheld(kept, default), ""),
        "Splits": (kept.splits(default), "d"),
    }
    return _by_table(cases.KNOWN, columns)


def _beside_no_selection(kept: Kept, names: Iterable[str], label: str) -> str:
    default, none = ours("default", label), ours("none", label)
    kept = kept.beside(default)
    columns = {
        "Our default": (kept.means(default), ".1f"),
        "Columns read": (kept.means(default, "columns"), ".1f"),
        "Ahead of ours on all": (kept.mean_gaps(default, none), "+.2f"),
        "Its standard error": (kept.gaps(default, none).groupby("table").sem(), ".2f"),
        "LightGBM on all": (kept.means(LIGHTGBM), ".1f"),
        "The same, refitted": (kept.means(_LIGHTGBM_REFITTED), ".1f"),
        "Ours at the budget": (kept.means(ours("budget", label)), ".1f"),
        "LightGBM, fixed": (kept.means(FIXED), ".1f"),
        "That refitted": (kept.means(_FIXED_REFITTED), ".1f"),
        "Withheld": (_withheld(kept, default), ""),
        "Splits": (kept.splits(default), "d"),
    }
    return _by_table(names, columns)


def _false_alarms(kept: Kept, label: str) -> str:
    default = ours("default", label)
    withheld = (kept.values(default, "withheld") + kept.values(default, "withheld_in_part")).map(len)
    if withheld.empty:
        return ""
    count = f"{(withheld > 0).sum()} of {len(withheld)}"
    return f"On the suite, where nothing shifts, {count} default fits withhold a column from any row."


def _against_defaults(kept: Kept, title: str, setting: str, label: str) -> list[list[str]]:
    variant, base = ours(setting, label), ours(setting)
    if (gaps := kept.mean_gaps(variant, base)).empty:
        return []
    columns, seconds = (kept.mean_gaps(variant, base, figure) for figure in ("columns", "fit_seconds"))
    mean = _mean_and_error(gaps)
    extremes = f"{gaps.min():+.2f} ({gaps.idxmin()})", f"{gaps.max():+.2f} ({gaps.idxmax()})"
    changes = f"{columns.mean():+.1f}", f"{seconds.median():+.1f}"
    return [[title, setting, mean, *extremes, *changes, len(gaps), _split_counts(kept.gaps(variant, base))]]


def _variants(kept: Kept, variants: Iterable[tuple[str, str, str]]) -> str:
    rows = [row for variant in variants for row in _against_defaults(kept, *variant)]
    figures = ["Points", "Largest loss", "Largest gain", "Columns", "CPU seconds"]
    return markdown_table(["Change", "Setting", *figures, "Tables", "Splits"], rows) if rows else ""


def ablations(kept: Kept) -> str:
    return _variants(kept, [(each.title, each.setting, label) for label, each in ABLATIONS.items()])


def _blocks(kept: Kept, label: str = "") -> dict[str, str]:
    suite, classes, numbers = (kept.only(names) for names in (TABLES, CLASSIFICATION, REGRESSION))
    return {
        "classification": _summary(classes, label),
        "classification-tables": _each_table(classes, CLASSIFICATION, label),
        "noisy": _noisy(kept.only(NOISY), label),
        "regression": _summary(numbers, label),
        "regression-tables": _each_table(numbers, REGRESSION, label),
        "coverage": _coverage(numbers, label),
        "costs": _costs(suite, label),
        "seconds": _seconds(suite, label),
        "hard": _hard(kept, label),
        "known": _known(kept, label),
        "small": _beside_no_selection(kept, cases.SMALL, label),
        "shifted": _joined(_beside_no_selection(kept, cases.SHIFTED, label), _false_alarms(suite, label)),
    }


def overview(kept: Kept, label: str = "") -> str:
    """What the page would say of one variant, its `agreement`, and how it differs from the defaults."""
    changes = _variants(kept, [(label, setting, label) for setting in kept.runs["setting"].unique() if label])
    agreement = _matches(kept.only(CLASSIFICATION), _AGREEMENT_MATCHES, label, "accuracy")
    blocks = _blocks(kept, label) | {"agreement": agreement, "against the defaults": changes}
    return "".join(f"\n{name}\n{text}\n" for name, text in blocks.items() if text)


def _credits() -> str:
    suite = [[name + " †" * entry.held_out, entry.credit, entry.preparation] for name, entry in TABLES.items()]
    others = [[f"[{name}]({source.page})", source.credit, source.licence] for name, source in SOURCES.items()]
    return _joined(
        markdown_table(["In the suite", "Made by", "Preparation"], suite),
        markdown_table(["Read as published", "Made by", "Licence, as reported"], others),
    )


def redraw(kept: Kept, page: Path) -> None:
    from benchmarks.suite.plot import accuracy_against_cells

    picture = ""
    if figure := accuracy_against_cells(kept.only(CLASSIFICATION)):
        figure.savefig(page.with_name("suite.png"), dpi=130, metadata={"Software": None})
        picture = "![Accuracy against the share of cells read, beside the peers](suite.png)"
    blocks = _blocks(kept) | {"picture": picture, "credits": _credits()}
    for name, text in blocks.items():
        write_block(page, name, text)
