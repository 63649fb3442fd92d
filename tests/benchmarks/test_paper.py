import shutil
from pathlib import Path

import pytest

from benchmarks import paper
from benchmarks.pages import page_beside
from benchmarks.paper.__main__ import main
from benchmarks.paper.kept import Kept
from benchmarks.paper.page import redraw
from benchmarks.paper.runner import BENCHMARKED, complete
from benchmarks.paper.studies import Run, plan
from benchmarks.results import Results
from diwift_dist.config import Settings


@pytest.fixture
def page(tmp_path):
    return Path(shutil.copy(page_beside(paper.__file__), tmp_path))


def test_studies_share_runs_and_go_seed_by_seed():
    runs = plan([], [], [], 3)
    assert len(set(runs)) == len(runs)
    assert [run.seed for run in runs] == sorted(run.seed for run in runs)
    assert {run.method for run in runs} == set(BENCHMARKED)
    assert plan(["controls", "table4"], ["adult"], ["paper"], 2) == [Run("adult", "paper", 0), Run("adult", "paper", 1)]


def test_methods_are_compared_on_the_seeds_that_both_have():
    aucs = {"paper": [0.92, 0.93], "paper-hard": [0.919, 0.928, 0.99]}
    runs = [
        {"table": "adult", "method": method, "columns": None, "seed": seed, "auc": auc}
        for method, values in aucs.items()
        for seed, auc in enumerate(values)
    ]
    assert Kept(runs).difference("adult", "paper", "paper-hard") == "+0.0015 ± 0.0005 (2)"


def test_the_page_leaves_out_rows_columns_and_tables_without_a_result(page):
    redraw(Kept([{"table": "coat_shift", "method": "lasso", "columns": None, "seed": 0, "auc": 0.6}]), page)
    text = page.read_text()
    assert "| Method | coat_shift |\n| --- | --- |\n| Lasso | 0.6000 (1) |\n\n" in text
    assert "## Distribution shift" in text
    assert "## Controls" not in text


@pytest.mark.slow
def test_a_run_reaches_the_page_and_can_be_discarded(page, tmp_path, capsys):
    results = Results("paper", tmp_path)
    record = complete(Run("syn2", "paper-no-selection", 0), results, Settings(effort=0.01))
    assert (record["columns_per_row"], record["tpr"]) == (11, 100)

    command = ["--results", str(tmp_path), "--page", str(page), "--tables", "syn2", "--seeds", "1"]
    assert main([*command, "--methods", "paper-no-selection"]) == 0
    assert capsys.readouterr().out == ""
    assert f"{record['auc']:.4f} on 11.0 (1)" in page.read_text()
    for method, left in (("paper", 1), ("paper-no-selection", 0)):
        main([*command, "--methods", method, "--discard"])
        assert len(results.records()) == left
