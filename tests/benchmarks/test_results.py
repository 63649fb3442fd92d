import numpy as np
import pytest

from benchmarks.pages import markdown_table, mean_and_deviation, write_block
from benchmarks.results import Results


def test_a_kept_result_is_not_computed_again(tmp_path):
    first = Results("study", tmp_path).run({"seed": 0}, lambda: {"auc": np.float32(0.123456789), "phi": np.nan})
    assert (first["auc"], first["phi"]) == (0.123457, None)
    assert Results("study", tmp_path).run({"seed": 0}, lambda: 1 / 0) == first


def test_a_run_that_is_under_way_is_left_to_its_owner(tmp_path):
    other = Results("study", tmp_path)

    def compute():
        other.run({"seed": 1}, lambda: {"auc": 0.6})
        return {"second_attempt": other.run({"seed": 0}, lambda: {"auc": 0.0})}

    assert Results("study", tmp_path).run({"seed": 0}, compute)["second_attempt"] is None
    assert [record["seed"] for record in other.records()] == [0, 1]


def test_a_failed_run_keeps_nothing_and_can_be_repeated(tmp_path):
    results = Results("study", tmp_path)
    with pytest.raises(ZeroDivisionError):
        results.run({"seed": 0}, lambda: 1 / 0)
    assert results.records() == []
    assert results.run({"seed": 0}, lambda: {"auc": 0.5})["auc"] == 0.5


def test_discarding_spares_other_records(tmp_path):
    results = Results("study", tmp_path)
    for method in ("ours", "theirs"):
        results.run({"method": method, "columns": (1, 2)}, dict)
    results.discard(lambda record: record["method"] == "ours")
    assert [record["method"] for record in results.records(columns=(1, 2))] == ["theirs"]


def test_only_the_marked_block_is_rewritten(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("above\n<!-- auc -->\nold\n<!-- /auc -->\nbelow\n")
    for _ in range(2):
        write_block(page, "auc", markdown_table(["a|b"], [[mean_and_deviation([0.5, 0.7], 2)]]))
    assert (
        page.read_text() == "above\n<!-- auc -->\n\n| a\\|b |\n| --- |\n| 0.60 ± 0.14 (2) |\n\n<!-- /auc -->\nbelow\n"
    )
    write_block(page, "auc", "")
    assert page.read_text() == "above\n<!-- auc -->\n<!-- /auc -->\nbelow\n"
    with pytest.raises(ValueError, match="has no <!-- loss -->"):
        write_block(page, "loss", "new")
