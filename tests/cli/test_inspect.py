import re

from typer.testing import CliRunner

from diwift_dist.cli import app
from tests.tables.samples import customers


def inspect(tmp_path, *options):
    table = customers(200)
    table = table.assign(row=range(200), outcome=table["label"] + "!", **{"\x1b[31m": 1})
    table.to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    return CliRunner().invoke(app, ["inspect", str(tmp_path / "t.csv"), *options], catch_exceptions=False).stdout


def test_each_column_is_described(tmp_path):
    text = inspect(tmp_path)
    assert "9 columns separated by semicolons" in text
    for line in (
        r"age +number +18 to 89",
        r"city +category .*Köln",
        r"joined +date +2021-01",
        r"row +set aside .* row id",
    ):
        assert re.search(f"^{line}", text, re.MULTILINE)
    assert "\x1b" not in text


def test_a_target_adds_splits_and_warnings(tmp_path):
    text = inspect(tmp_path, "--target", "label")
    assert re.search(r"valid: 4\d rows \(\d+ of 'no', \d+ of 'yes'\)", text)
    assert "'outcome' alone nearly gives the label away" in text
