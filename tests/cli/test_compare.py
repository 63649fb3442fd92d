from dataclasses import replace

import pandas as pd
import pytest

from diwift_dist.baselines.methods import METHODS
from diwift_dist.errors import InputError
from tests.baselines.tables import mixed
from tests.flow_support import diwift

QUICK = ["--set=effort=0.03", "--set=paper.lissa_steps=4", "--set=paper.epochs=2", "--set=influence.steps=4"]


@pytest.fixture
def command(tmp_path):
    mixed(500).rename(columns={"signal": "=$\\frac{x}$"}).to_csv(tmp_path / "table.csv", index=False)
    table = [tmp_path / "table.csv", "--target", "label", "--split-column", "split"]
    return ["compare", *table, "--out", tmp_path / "out", "--trials", 1, *QUICK]


@pytest.mark.slow
@pytest.mark.usefixtures("short_teacher")
def test_every_method_is_compared_and_a_second_run_fits_nothing(command, tmp_path):
    printed, progress = diwift(*command, "--verbose")
    table = pd.read_csv(tmp_path / "out" / "compare.csv", index_col="method")
    methods = {name: method for name, method in METHODS.items() if not method.needs_costs}
    assert list(table.index) == list(methods)
    assert table["auc"].drop(["tabnet", "paper"]).min() > 0.7  # those two need more steps than these few
    assert table.loc[["routed", "lasso", "lightgbm-fixed"], "flip_rate"].tolist() == [0, 0, 0]
    assert table["columns_per_row"]["lightgbm-fixed"] < table["columns_per_row"]["routed"] + 1
    assert all(method.title in printed and f"Fitting {method.title}" in progress for method in methods.values())
    assert (tmp_path / "out" / "compare.png").read_bytes().startswith(b"\x89PNG")

    again, progress = diwift(*command, "--verbose")
    assert again == printed
    assert "Fitting" not in progress


def test_a_changed_bound_is_not_answered_from_the_kept_result(command, tmp_path):
    for columns in (1, 2):
        diwift(*command, "--method", "lightgbm-fixed", "--max-columns", columns)
        assert pd.read_csv(tmp_path / "out" / "compare.csv")["columns_per_row"].tolist() == [columns]


def test_the_waterfall_needs_costs_and_follows_those_of_errors(command, tmp_path):
    with pytest.raises(InputError, match="Waterfall: it needs --costs"):
        diwift(*command, "--method", "waterfall")
    (tmp_path / "costs.csv").write_text("column,cost\nkind,0\n*,1\n")
    spent = []
    for error in (0.5, 500):
        errors = ["--false-positive-cost", error, "--false-negative-cost", error]
        printed, _ = diwift(*command, "--method", "waterfall", "--costs", tmp_path / "costs.csv", *errors)
        spent.append(pd.read_csv(tmp_path / "out" / "compare.csv")["cost_per_row"].item())
    assert spent[0] == 0 < spent[1]
    assert "Errors + fees" in printed


def test_a_method_without_its_package_is_skipped_with_a_notice(command, monkeypatch):
    monkeypatch.setitem(METHODS, "tabnet", replace(METHODS["tabnet"], module="a_package_that_is_not_installed"))
    printed, notices = diwift(*command, "--method", "tabnet", "--method", "lasso")
    assert "Skipped TabNet" in notices
    assert ".[baselines]" in notices
    assert "Lasso" in printed
    assert "TabNet" not in printed


def test_an_unknown_method_is_refused_before_anything_is_written(command, tmp_path):
    with pytest.raises(InputError, match="'xgboost': choose from routed"):
        diwift(*command, "--method", "xgboost")
    assert not (tmp_path / "out").exists()


def test_a_stake_that_some_rows_lack_is_refused_before_any_fit(command, tmp_path):
    table = pd.read_csv(tmp_path / "table.csv")
    table.assign(**{"loan  size": (100.0 + table.index).where(table.index % 3 > 0)}).to_csv(command[1], index=False)
    costs = ["--positive", table["label"].iloc[0], "--false-negative-cost", "0.5*loan  size"]
    with pytest.raises(InputError, match="the stake 'loan size' is missing"):
        diwift(*command, *costs)
