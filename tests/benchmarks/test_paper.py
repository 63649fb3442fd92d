import shutil

import pytest

from benchmarks.pages import DOCS
from benchmarks.paper.__main__ import main
from benchmarks.paper.kept import Kept
from benchmarks.paper.page import redraw
from benchmarks.paper.runner import BENCHMARKED, complete
from benchmarks.paper.studies import Run, plan
from benchmarks.results import Results
from diwift_dist.config import Settings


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


def test_the_page_leaves_out_rows_and_tables_without_a_result(tmp_path):
    shutil.copy(DOCS / "paper.md", tmp_path)
    redraw(Kept([{"table": "coat_shift", "method": "lasso", "columns": None, "seed": 0, "auc": 0.6}]), tmp_path)
    page = (tmp_path / "paper.md").read_text()
    assert "| Lasso | 0.6000 (1) |" in page
    assert "| TabNet |" not in page
    assert "--studies shift` adds the rows" in page
    assert "--studies controls` measures this." in page


@pytest.mark.slow
def test_a_run_reaches_the_page_and_can_be_discarded(tmp_path, capsys):
    results = Results("paper", tmp_path)
    record = complete(Run("syn2", "paper-no-selection", 0), results, Settings(effort=0.01))
    assert (record["columns_per_row"], record["tpr"]) == (11, 100)

    shutil.copy(DOCS / "paper.md", tmp_path)
    command = ["--results", str(tmp_path), "--docs", str(tmp_path), "--tables", "syn2", "--seeds", "1"]
    assert main([*command, "--methods", "paper-no-selection"]) == 0
    assert capsys.readouterr().out == ""
    assert f"{record['auc']:.4f} on 11.0 (1)" in (tmp_path / "paper.md").read_text()
    for method, left in (("paper", 1), ("paper-no-selection", 0)):
        main([*command, "--methods", method, "--discard"])
        assert len(results.records()) == left
