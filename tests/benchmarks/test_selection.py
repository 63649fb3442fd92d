import shutil

import pytest

from benchmarks.pages import DOCS
from benchmarks.results import Results
from benchmarks.selection.__main__ import main
from benchmarks.selection.kept import Kept
from benchmarks.selection.runner import BENCHMARKED, complete
from benchmarks.selection.studies import Run, plan, usual_bound
from benchmarks.selection.targets import checks
from diwift_dist.config import Settings


def records(table, method, **figures):
    seeds = enumerate(zip(*figures.values(), strict=True))
    key = {"table": table, "method": method, "columns": usual_bound(table, method), "withheld": []}
    return [key | {"seed": seed} | dict(zip(figures, values, strict=True)) for seed, values in seeds]


def verdicts(kept, table):
    return [check.verdict for check in checks(Kept(kept)) if check.table == table]


def test_studies_share_runs_and_go_seed_by_seed():
    runs = plan([], [], [], None)
    assert len(set(runs)) == len(runs)
    assert [run.seed for run in runs] == sorted(run.seed for run in runs)
    assert {run.method for run in runs} == set(BENCHMARKED)
    assert plan(["targets", "table4"], ["adult"], ["ours"], 1) == [
        Run("adult", "routed", 0, 6),
        Run("adult", "none", 0, None),
    ]


def test_nothing_is_met_without_results():
    assert {check.verdict for check in checks(Kept([]))} == {""}


def test_one_bad_seed_misses_the_recovery_target():
    figures = {"auc": [0.818] * 5, "ceiling": [0.82] * 5, "tpr": [100] * 5}
    assert verdicts(records("syn3", "routed", **figures, fdr=[1] * 5), "syn3") == ["met", "met"]
    assert verdicts(records("syn3", "routed", **figures, fdr=[0, 0, 0, 0, 7]), "syn3") == ["met", "**missed**"]


def test_real_tables_are_judged_on_the_seeds_that_both_methods_have():
    kept = [
        *records("adult", "routed", auc=[0.92, 0.93], columns_per_row=[5.9, 6.3]),
        *records("adult", "lightgbm-fixed", auc=[0.919, 0.928, 0.99]),
        *records("adult", "lightgbm", auc=[0.924, 0.935, 0.5]),
    ]
    assert str(Kept(kept).difference("adult", "routed", "lightgbm-fixed")) == "+0.0015 ± 0.0005 (2)"
    assert verdicts(kept, "adult") == ["**missed**", "met", "**missed**"]


@pytest.mark.slow
def test_runs_reach_the_page_and_ours_alone_can_be_discarded(tmp_path, capsys):
    results, quick = Results("selection", tmp_path), Settings(effort=0.02)
    routed = complete(Run("syn3", "routed", 0, None), results, quick)
    later = complete(Run("syn3", "lasso", 1, None), results, quick)
    assert routed["flip_rate"] == 0
    assert routed["auc"] < routed["ceiling"]
    assert later["trial"] == results.records(method="lasso", seed=0)[0]["trial"]

    shutil.copy(DOCS / "benchmarks.md", tmp_path)
    folders = ["--results", str(tmp_path), "--docs", str(tmp_path)]
    assert main([*folders, "--table", "syn3", "--method", "lasso", "--seeds", "2"]) == 0
    assert capsys.readouterr().out == ""
    assert f"{routed['auc']:.4f} (1)" in (tmp_path / "benchmarks.md").read_text()
    assert (tmp_path / "images" / "syn3-masks.png").exists()

    main([*folders, "--discard-ours"])
    assert [record["method"] for record in results.records()] == ["lasso", "lasso"]
