"""Run Adult, and save the top of its report as docs/images/report.png.

python -m benchmarks.report_picture [--out runs/report-picture]
"""

import argparse
from pathlib import Path

from benchmarks.browser import chromium
from benchmarks.datasets import load
from diwift_dist.cli.run import execute
from diwift_dist.config import Settings
from diwift_dist.storage import Location

WIDTH = 1080
SETS_SHOWN = 2


def run_adult(out: Path) -> None:
    frame, table = load("adult").frame, out / "adult.parquet"
    out.mkdir(parents=True, exist_ok=True)
    frame.assign(income=frame["label"].map({0: "<=50K", 1: ">50K"})).drop(columns="label").to_parquet(table)
    data = {"tables": [str(table)], "target": "income", "split_column": "split", "segment_column": "sex"}
    settings = Settings().updated({"data": data, "selection.max_columns": 8, "engine.kind": "local"})
    execute(settings, Location.of(out / "run"))


def photograph(report: Path, picture: Path) -> None:
    with chromium() as browser:
        page = browser.new_page(viewport={"width": WIDTH, "height": 800}, device_scale_factor=1.5)
        page.goto(report.absolute().as_uri())
        height = page.locator(".set").nth(SETS_SHOWN).evaluate("set => set.offsetTop")
        page.screenshot(path=picture, full_page=True, clip={"x": 0, "y": 0, "width": WIDTH, "height": height})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/report-picture"))
    folder = parser.parse_args().out
    run_adult(folder)
    photograph(folder / "run" / "report.html", Path(__file__).parents[1] / "docs" / "images" / "report.png")
