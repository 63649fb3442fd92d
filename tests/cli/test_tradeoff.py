import shlex

import numpy as np
import pandas as pd
import pytest

from diwift_dist.baselines.data import BenchmarkData
from diwift_dist.baselines.tradeoff import default_budgets
from diwift_dist.config import Settings
from diwift_dist.errors import InputError
from diwift_dist.tables.frames import dataset_from_frames
from tests.baselines.tables import mixed
from tests.flow_support import QUICK_FLAGS, diwift, read_json

COSTS = "column,cost,group,group_cost\nsignal,0,bureau,5\na,0,bureau,5\nkind,2,,\n*,1,,\n"


@pytest.fixture
def command(tmp_path):
    mixed(900, classes=None).to_csv(tmp_path / "table.csv", index=False)
    (tmp_path / "costs.csv").write_text(COSTS)
    table = [tmp_path / "table.csv", "--target", "label", "--task", "regression", "--split-column", "split"]
    return ["tradeoff", *table, "--costs", tmp_path / "costs.csv", "--out", tmp_path / "out", "--engine", "local"]


@pytest.mark.slow
@pytest.mark.usefixtures("short_teacher")
def test_each_budget_is_kept_and_its_printed_command_finds_the_fit_done(command, tmp_path):
    printed, _ = diwift(*command, "--budget", 7, "--budget", 2, "--set=retrain.refit=false", *QUICK_FLAGS)
    result = read_json(tmp_path / "out" / "tradeoff.json")
    tight, ample = result["points"]
    assert (result["metric"], result["full_cost"], tight["budget"], ample["budget"]) == ("r2", 10, 2, 7)
    for method in ("routed", "fixed", "waterfall"):
        assert tight[method]["cost_per_row"] <= 2.1
        assert ample[method]["cost_per_row"] <= 7.2
        assert ample[method]["r2"] > tight[method]["r2"] + 0.2
    assert {"signal", "kind"} <= set(ample["fixed_columns"])
    assert ample["gain"] == pytest.approx(ample["routed"]["r2"] - ample["fixed"]["r2"])
    assert f"{ample['routed']['r2']:.4f}" in printed
    assert (tmp_path / "out" / "tradeoff.png").read_bytes().startswith(b"\x89PNG")

    _, progress = diwift(*shlex.split(ample["command"])[1:], "--verbose")
    assert "retrain: reused" in progress
    assert read_json(tmp_path / "out" / "metrics.json")["test"]["r2"] == pytest.approx(ample["routed"]["r2"])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--budget", 0], "above zero"),
        (["--set", "selection.objective=none"], "takes no budget"),
        (["--budget", 4, "--always", "signal"], "below the 5 that every row pays"),
    ],
)
def test_a_budget_that_cannot_be_kept_is_refused(command, flags, cause):
    with pytest.raises(InputError, match=cause):
        diwift(*command, *flags)


@pytest.mark.parametrize(
    ("width", "selection", "expected"),
    [
        (20, {}, [1, 2, 4, 7, 10, 15]),
        (3, {}, [1, 2]),
        (200, {}, [2, 5, 10, 17, 24, 36]),
        (20, {"always": ["x0", "x1"], "cost_cap": 8}, [3, 4, 7, 8]),
        (4, {"costs": [{"column": "x0", "cost": 0.3}, {"column": "*", "cost": 3.0}]}, [0.47, 0.93, 1.9, 3.3, 4.7, 7]),
    ],
)
def test_default_budgets_span_what_can_be_bought(width, selection, expected):
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(300, width))).add_prefix("x")
    table = BenchmarkData(dataset_from_frames(x, x["x0"] > 0), Settings().updated({"selection": selection}))
    assert default_budgets(table) == expected
