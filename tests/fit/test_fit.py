import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss

from diwift_dist.config import Settings
from diwift_dist.errors import InputError
from diwift_dist.fit.fit import fit_model, fit_reference
from diwift_dist.influence.table import cell_influence
from diwift_dist.runs.stages import MemoryStages
from diwift_dist.tables.frames import dataset_from_frames
from tests.support import MASKS_ONLY, recovered, synthetic_data

pytestmark = pytest.mark.slow

USUAL_SELECTION = Settings().updated(MASKS_ONLY)


@pytest.mark.parametrize(("name", "routing"), [("nested", 2), ("duplicated", 1), ("multiclass", 1)])
def test_the_defaults_find_each_rows_true_columns(name, routing):
    known, data = synthetic_data(name, 30_000)
    model = fit_model(data, USUAL_SELECTION).model
    tpr, fdr = recovered(model, known)
    assert tpr > 97
    assert fdr < 5
    assert len(model.routing_columns) == routing
    assert model.withheld_columns == []


def test_a_pure_interaction_is_found_among_many_noise_columns():
    x = np.random.default_rng(0).normal(size=(5000, 60))
    y = np.random.default_rng(1).logistic(size=len(x)) < 1.5 * x[:, 3] * x[:, 40] + x[:, 7]
    model = fit_model(dataset_from_frames(pd.DataFrame(x).add_prefix("x"), y), USUAL_SELECTION).model
    assert model.needed_columns == ["x3", "x7", "x40"]


@pytest.mark.usefixtures("short_teacher")
def test_a_planted_leak_is_reported_as_harmful_and_withheld():
    _, data = synthetic_data("syn3-spurious", 10_000)
    settings = USUAL_SELECTION.updated({"effort": 0.5})
    fitted = fit_model(data, settings)
    influence = np.concatenate([cells for _, cells in cell_influence(fitted.pretrained, data, settings)]).mean(0)
    assert data.encoder.names[influence.argmax()] == "x3"
    assert influence.max() > 0
    assert fitted.model.withheld_columns == ["x3"]
    assert "x3" not in fitted.model.needed_columns


@pytest.mark.parametrize("seed", range(3))
def test_on_noise_labels_it_reads_nothing_and_says_so(seed, caplog):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(600, 8))).assign(kind=rng.choice(list("abcdef"), 600))
    data = dataset_from_frames(table.add_prefix("c"), rng.random(600) < 0.3)
    probabilities, masks = fit_model(data, Settings(seed=seed)).model.predict_with_mask(data.valid.shard(0).cells)
    assert not masks.any()
    assert probabilities[:, 1] == pytest.approx(0.3, abs=0.05)
    assert "reads nothing" in caplog.text


@pytest.mark.parametrize("seed", range(2))
def test_on_a_few_hundred_rows_it_is_not_confidently_wrong(seed):
    known, _ = synthetic_data("syn2", 4400, seed)
    x, y = known.table.drop(columns=["label", "split"]), known.table["label"]
    data = dataset_from_frames(x[:400], y[:400], seed=seed)
    fresh, stages = data.encoder.encode(x[400:]).cells, MemoryStages()
    ours, everything = (
        fit(data, Settings(seed=seed), stages=stages).model.predict_with_mask(fresh)[0]
        for fit in (fit_model, fit_reference)
    )
    assert log_loss(y[400:], ours) < min(log_loss(y[400:], everything) + 0.01, 0.47)
    assert (ours[np.arange(4000), y[400:]] < 0.02).mean() < 0.005


@pytest.fixture(scope="module")
def switch():
    return synthetic_data("syn3", 8000)


@pytest.fixture(scope="module")
def selected(switch):
    """Fits on that table, which share their first stages."""
    stages = MemoryStages()

    def selected(settings, **selection):
        return fit_model(switch[1], settings.updated(MASKS_ONLY | {"selection": selection}), stages=stages).model

    return selected


@pytest.mark.parametrize("body", ["tree", "mlp"])
@pytest.mark.parametrize("budget", [0.5, 2.5])
@pytest.mark.usefixtures("short_teacher")
def test_the_column_budget_holds_on_fresh_rows(switch, selected, quick_settings, body, budget):
    data, model = switch[1], selected(quick_settings, max_columns=budget, body=body)
    assert budget - 1 < model.masks(data.test.shard(0).cells).sum(1).mean() <= budget


@pytest.mark.usefixtures("short_teacher")
def test_a_higher_price_reads_fewer_columns_but_always_the_columns_asked_for(switch, selected, quick_settings):
    data, counts = switch[1], []
    for price in (0.0, 0.03, 1.0):
        masks = selected(quick_settings, price=price, always=["x5"]).masks(data.test.shard(0).cells)
        assert masks[:, 4].all()
        counts.append(masks.sum(1).mean())
    assert counts[0] > counts[1] > counts[2] == 1


@pytest.mark.parametrize("body", ["mlp", "attention"])
@pytest.mark.usefixtures("short_teacher")
def test_neural_bodies_route_and_keep_the_guarantee(switch, selected, body):
    known, data = switch
    model = selected(Settings(), body=body, price=0.01, steps=250)
    assert model.selector.to_saved()["body"]["kind"] == body
    tpr, fdr = recovered(model, known)
    assert tpr > 85
    assert fdr < 20
    cells = data.test.shard(0).cells
    probabilities, masks = model.predict_with_mask(cells)
    changed = np.where(masks, cells, np.random.default_rng(0).choice([np.nan, 1e6, -3, 0], cells.shape))
    for before, after in zip((probabilities, masks), model.predict_with_mask(changed.astype(np.float32)), strict=True):
        assert np.array_equal(before, after)


@pytest.mark.usefixtures("short_teacher")
def test_a_warm_start_carries_the_network_over_to_changed_columns(switch, quick_settings):
    known, data = switch
    previous = fit_model(data, quick_settings.updated({"pretrain.steps": 500})).model
    table = known.table.drop(columns=["label", "split", "x4"]).iloc[:, ::-1].assign(extra=np.arange(8000) % 7)
    changed = dataset_from_frames(table[:3000], known.table["label"][:3000])
    untrained = quick_settings.updated({"selection.objective": "none", "pretrain.steps": 1, "retrain.steps": 1})
    cold, warm = (fit_model(changed, untrained, warm_start=start).facts["valid"] for start in (None, previous))
    assert warm["log_loss"] < cold["log_loss"] - 0.04


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_asking_for_cuda_without_it_is_named(switch, quick_settings):
    with pytest.raises(InputError, match="no CUDA device"):
        fit_model(switch[1], quick_settings.updated({"device": "cuda"}))
