"""Write measured figures into the README.md beside their command, between `<!-- name -->` and `<!-- /name -->`."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from diwift_dist.storage import Location

NO_FIGURE = "-"


def page_beside(module: str) -> Path:
    return Path(module).with_name("README.md")


def write_block(page: Path, name: str, text: str) -> None:
    """Replace what stands between the two markers, and nothing else."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, _, rest = page.read_text().partition(start)
    _, found, after = rest.partition(end)
    if not found:
        raise ValueError(f"{page} has no {start} followed by {end}")
    block = "\n\n".join([start, text.strip(), end]) if text.strip() else f"{start}\n{end}"
    Location.of(page).write_bytes(f"{before}{block}{after}".encode())


def markdown_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(str(cell).replace("|", r"\|") for cell in line) + " |" for line in lines)


def mean_and_deviation(values: Sequence[float], digits: int = 4) -> str:
    """Over seeds, with their number in brackets.

    >>> mean_and_deviation([0.5, 0.7], digits=2), mean_and_deviation([0.5], digits=2), mean_and_deviation([])
    ('0.60 ± 0.14 (2)', '0.50 (1)', '-')
    """
    if not len(values):
        return NO_FIGURE
    deviation = f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{deviation} ({len(values)})"
