import json
from dataclasses import replace

import pytest

from benchmarks.datasets import dataset_from_table
from diwift_dist.config import Settings
from diwift_dist.errors import InputError
from diwift_dist.executor import SerialExecutor
from diwift_dist.fit.fit import fit_model
from diwift_dist.fit.train import train
from diwift_dist.model.format import save_model
from diwift_dist.runs.stages import MemoryStages
from diwift_dist.storage import Location
from tests.stability.tables import TINY, twins, twins_dataset
from tests.support import NO_REFIT

pytestmark = pytest.mark.usefixtures("short_teacher")


@pytest.fixture(scope="module")
def settings(quick_settings):
    changes = {"selection.steps": 150, "selection.price": 0.02, "influence.screen": False}
    return quick_settings.updated(changes | NO_REFIT)


@pytest.fixture(scope="module")
def earlier(settings, tmp_path_factory):
    """Folders of two models for the same rule: one reads `a`, and the other its twin."""
    folders = {}
    for name, other in (("a", "twin"), ("twin", "a")):
        frame = twins()
        model = fit_model(dataset_from_table(frame.assign(**{other: frame[other].to_numpy()[::-1]})), settings).model
        assert model.needed_columns == [name]
        folders[name] = str(tmp_path_factory.mktemp(name))
        save_model(model, Location.of(folders[name]))
    return folders


def trained(data, settings, stages=None, **stability):
    return train(data, settings.updated({"stability": stability}), SerialExecutor(), stages or MemoryStages())


def test_with_nothing_asked_for_it_is_a_plain_fit(quick_settings):
    data, settings = twins_dataset(), quick_settings.updated(TINY)
    result = trained(data, settings)
    assert result.facts == {}
    plain = replace(fit_model(data, settings).model, fallbacks=result.fitted.model.fallbacks)
    assert result.fitted.before_refit.digest == plain.digest


def test_bootstraps_set_prices_unless_alpha_is_zero(brief_settings):
    data, settings, stages = twins_dataset(rows=500), brief_settings, MemoryStages()
    plain = trained(data, settings, stages).fitted.key
    measured, steadied = (trained(data, settings, stages, bootstraps=2, alpha=alpha) for alpha in (0, 1))
    assert measured.fitted.key == plain != steadied.fitted.key
    assert steadied.facts["stability"]["between"] == "bootstraps"


@pytest.mark.slow
@pytest.mark.parametrize("kept", ["a", "twin"])
def test_of_two_equal_columns_the_previous_models_is_kept(settings, earlier, kept):
    result = trained(twins_dataset(seed=1), settings.updated({"selection.max_columns": 1}), previous=earlier[kept])
    assert result.fitted.model.needed_columns == [kept]
    assert result.facts["stability"]["per_row"] == 1
    assert result.facts["stability"]["previous"]["rows_changed"] == 0
    assert result.facts["stability"]["penalty"]["held"]


@pytest.mark.slow
def test_a_previous_tree_that_the_surrogate_misjudges_is_kept_if_its_finished_model_is_as_good(
    settings, earlier, monkeypatch
):
    monkeypatch.setattr("diwift_dist.fit.select.tolerates", lambda *_: False)
    result = trained(twins_dataset(seed=1), settings.updated({"selection.max_columns": 1}), previous=earlier["twin"])
    assert result.facts["stability"]["penalty"]["held"]
    assert result.fitted.model.needed_columns == ["twin"]


@pytest.mark.slow
def test_the_default_alpha_follows_a_changed_rule(settings, earlier):
    changes = trained(twins_dataset(seed=1, signal="3 * b"), settings, previous=earlier["a"]).facts["stability"][
        "previous"
    ]
    assert (changes["columns_came"], changes["columns_went"]) == (["b"], ["a"])
    assert changes["rows_changed"] == changes["rows"]
    assert changes["per_row"] < 0


@pytest.mark.slow
def test_a_pull_that_would_hide_a_new_column_is_dropped(settings, earlier):
    data = twins_dataset(seed=1, rows=20_000, signal="3 * a + 0.7 * b")
    facts = trained(data, settings.updated({"selection.price": 0.005}), previous=earlier["a"]).facts["stability"]
    assert not facts["penalty"]["held"]
    assert "b" in facts["previous"]["columns_came"]


@pytest.mark.slow
def test_columns_and_categories_may_come_and_go(settings, earlier):
    frame = twins(seed=1).rename(columns={"a": "renamed"}).drop(columns="twin").replace({"colour": {"red": "blue"}})
    result = trained(dataset_from_table(frame[frame.columns[::-1]]), settings, previous=earlier["a"], bootstraps=2)
    changes = json.loads(json.dumps(result.facts, allow_nan=False))["stability"]["previous"]
    assert (changes["columns_came"], changes["columns_went"]) == (["renamed"], ["a"])


@pytest.mark.slow
def test_stages_follow_the_previous_models_content_not_its_path(brief_settings, tmp_path):
    data, settings, stages = twins_dataset(rows=500), brief_settings, MemoryStages()
    first, second = (fit_model(data, settings.updated({"seed": seed})).model for seed in (1, 2))

    def key_with(model, name):
        save_model(model, Location.of(tmp_path / name))
        return trained(data, settings, stages, previous=str(tmp_path / name)).fitted.key

    assert key_with(first, "here") == key_with(first, "there") != key_with(second, "here")


def test_a_model_of_another_table_is_refused(settings, earlier):
    frame = twins()[["a", "label", "split"]].rename(columns={"a": "other"})
    with pytest.raises(InputError, match="shares no column"):
        trained(dataset_from_table(frame), settings, previous=earlier["a"])


@pytest.mark.parametrize("change", [{"stability.bootstraps": 1}, {"stability.alpha": -1}, {"stability.alpha": 1000}])
def test_unusable_settings_are_refused_by_name(change):
    with pytest.raises(InputError, match=next(iter(change))):
        Settings().updated(change)
