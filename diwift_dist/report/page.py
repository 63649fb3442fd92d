"""report.html: one file that needs no network."""

import base64
import hashlib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from diwift_dist.disclosure import MIN_GROUP_ROWS
from diwift_dist.evaluation.schema import Details, Evaluation
from diwift_dist.report import charts, figures, pays, summary
from diwift_dist.tasks.metrics import TITLES


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("diwift_dist.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for name in ("number", "signed", "money", "significant", "percent", "span", "counted"):
        environment.filters[name] = getattr(figures, name)
    return environment


def render_report(run: Evaluation, details: Details, config: Mapping[str, object] | None = None) -> str:
    """A run's further keys, such as "seconds", "stability", "tuning" and "front", each add their section."""
    script = (files("diwift_dist.report") / "templates" / "page.js").read_text(encoding="utf-8")
    return (
        _environment()
        .get_template("page.html")
        .render(
            run=run,
            details=details,
            config=config,
            figures=summary.own_metrics(run),
            rows_name=summary.rows_name(run),
            reads_nothing=summary.reads_nothing(run),
            digits=summary.digits(run),
            titles=TITLES,
            fewest_rows=MIN_GROUP_ROWS,
            summary=summary,
            charts=charts,
            pays=pays,
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )
