"""report.html: one file that needs no network."""

import base64
import hashlib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from diwift_dist.report import charts, formats, summary


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("diwift_dist.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for name in ("number", "signed", "significant", "percent", "span", "counted"):
        environment.filters[name] = getattr(formats, name)
    return environment


def render_report(metrics: Mapping[str, Any]) -> str:
    """From `evaluate`'s dict, with "seconds", "config", "stability", "tuning" and "front" where a run has them."""
    script = (files("diwift_dist.report") / "templates" / "search.js").read_text(encoding="utf-8")
    return (
        _environment()
        .get_template("page.html")
        .render(
            run=metrics,
            details=metrics["details"],
            figures=metrics[metrics["evaluated_on"]],
            rows_name=summary.rows_name(metrics),
            reads_nothing=summary.reads_nothing(metrics),
            headline=summary.headline(metrics),
            verdict=summary.verdict(metrics),
            charts=charts,
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )
