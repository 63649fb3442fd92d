import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from benchmarks.datasets import dataset_from_table
from diwift_dist import load
from diwift_dist.errors import InputError
from diwift_dist.evaluation.metrics import model_metrics
from diwift_dist.executor import SerialExecutor
from diwift_dist.fit.fit import fit_model
from diwift_dist.model.format import load_model, save_model
from diwift_dist.network import pretrain
from diwift_dist.network.feature_design import design_features
from diwift_dist.network.features import Features
from diwift_dist.network.runtime import seeded
from diwift_dist.network.surrogate import Surrogate
from diwift_dist.paper.selector import PublishedSelector, selection_loss, temperatures, unit_range
from diwift_dist.runs.stages import MemoryStages
from diwift_dist.storage import Location
from diwift_dist.tables.rows import in_memory
from diwift_dist.tasks.loss import BinaryLogLoss
from tests.baselines.tables import mixed


class RecordingExecutor(SerialExecutor):
    def __init__(self):
        self.systems = []

    def chains(self, function, shared, items):
        self.systems.append(shared.system)
        return super().chains(function, shared, items)


@pytest.fixture(scope="module")
def data():
    return dataset_from_table(mixed(600))


@pytest.fixture(scope="module")
def features(data):
    return unit_range(design_features(data.encoder, in_memory(data.train)))


@pytest.fixture(scope="module")
def settings(quick_settings):
    paper = {"epochs": 3, "steps": 12, "lissa_steps": 8, "initial_logit": 1}
    return quick_settings.updated({"selection.objective": "paper", "paper": paper, "workers": 2})


@pytest.fixture(scope="module")
def fit(data, settings):
    stages = MemoryStages()
    return lambda changes, executor=None: fit_model(data, settings.updated(changes), executor, stages)


def test_the_temperature_falls_linearly_and_ends_at_its_floor():
    assert temperatures(5, 0.2) == pytest.approx([1, 0.8, 0.6, 0.4, 0.2])
    assert (temperatures(10, 1e-3)[-1], temperatures(1, 0.2), temperatures(2, 1)) == (1e-3, [0.2], [1, 1])


def test_the_inputs_lie_in_the_unit_range_with_no_mask_channel(data, features):
    inputs = features.batch(in_memory(data.train)).inputs
    np.testing.assert_allclose(inputs.aminmax(dim=0), [[0] * features.width, [1] * features.width], atol=1e-6)


def test_the_loss_is_equation_13_and_its_gradient_flows_through_phi(data, features):
    batch = features.batch(in_memory(data.train).take(slice(5)))
    with seeded(0):
        predictor = Surrogate.initial((features.width, 4, 1))
        h, p = torch.randn_like(predictor.weights), torch.rand(5, features.column_count, requires_grad=True)
    gradient = torch.autograd.grad(selection_loss(BinaryLogLoss(), predictor, features, h, batch, p), p)[0]

    for i in range(5):
        weights, x, gates = (
            part.detach().double().requires_grad_() for part in (predictor.weights, batch.inputs[i], p[i])
        )
        output = Surrogate(predictor.sizes, weights)((gates[features.column] * x)[None])
        loss = binary_cross_entropy_with_logits(output[0, 0], batch.labels[i].double())
        by_weights = torch.autograd.grad(loss, weights, create_graph=True)[0]
        phi = torch.autograd.grad(-h.double() @ by_weights, x, create_graph=True)[0]
        expected = torch.autograd.grad(phi @ (gates[features.column] * (x > 0)) / 5, gates)[0]
        np.testing.assert_allclose(gradient[i], expected, rtol=1e-3, atol=1e-6)


def test_a_hard_gate_is_shut_on_a_cell_of_zeros_unless_it_is_always_read(data, features):
    cells = in_memory(data.train).cells
    selector = PublishedSelector(features, torch.arange(features.column_count) == 1)
    torch.nn.init.constant_(selector.body.output.bias, 100)
    assert selector.masks(torch.tensor(np.nanmin(cells, 0))[None])[0].tolist() == [
        False,
        True,
        False,
        False,
        False,
        True,
    ]
    assert selector.masks(torch.tensor(np.nanmax(cells, 0))[None]).all()


def test_the_whole_selector_goes_to_the_device_of_its_features(features):
    class Elsewhere(Features):
        column = features.column  # the body reads its values, which this device does not hold

    moved = Elsewhere(features.fitted, torch.device("meta"))
    selector = PublishedSelector(moved, torch.zeros(features.column_count, dtype=torch.bool))
    assert {tensor.device.type for tensor in (*selector.parameters(), *selector.buffers())} == {"meta"}


def test_it_solves_by_plain_lissa_on_the_exact_hessian_in_each_epoch(fit):
    executor = RecordingExecutor()
    fit({"paper.damping": 2}, executor)
    assert len(executor.systems) >= 3
    assert all(system.preconditioner is None and system.curvature.exact for system in executor.systems)


@pytest.mark.parametrize(
    ("changes", "reads_all"),
    [({}, True), ({"paper.min_temperature": 0.3, "selection.always": ["a"]}, True), ({"paper.gates": "hard"}, False)],
)
def test_the_saved_model_is_the_one_that_was_trained(fit, data, tmp_path, changes, reads_all):
    fitted, valid = fit(changes), in_memory(data.valid)
    save_model(fitted.model, Location.of(tmp_path))
    loaded = load_model(Location.of(tmp_path))
    assert model_metrics(loaded, valid)["log_loss"] == pytest.approx(fitted.facts["valid"]["loss"], abs=1e-5)
    assert model_metrics(loaded, valid)["auc"] > 0.8
    assert loaded.masks(valid.cells).all() == reads_all
    assert (loaded.objective, loaded.needed_columns) == ("paper", data.encoder.names)


def test_soft_gates_explain_their_prediction_and_score_each_row_alone(fit, data):
    model, cells = fit({}).model, in_memory(data.test).cells[:60]
    explanation = model.explain(cells)
    log_odds = np.log(explanation.predictions[:, 1] / explanation.predictions[:, 0])
    np.testing.assert_allclose(explanation.base + explanation.shares.sum(1), log_odds, atol=1e-4)
    np.testing.assert_array_equal(model.predict_with_mask(cells[7:8])[0], explanation.predictions[7:8])


def test_select_says_that_soft_gates_read_every_cell(fit, tmp_path, caplog):
    X = mixed(20).drop(columns=["label", "split"])
    save_model(fit({"selection.always": ["a"]}).model, Location.of(tmp_path / "soft"))
    save_model(fit({"paper.gates": "hard"}).model, Location.of(tmp_path / "hard"))
    soft, hard = load(tmp_path / "soft"), load(tmp_path / "hard")
    assert soft.select(X).all(axis=None)
    assert "Soft gates read every cell" in caplog.text
    gates = soft.gates(X)
    assert (gates.pop("a") == 1).all()
    assert ((gates > 0) & (gates < 1)).all(axis=None)
    with pytest.raises(InputError, match="has soft gates"):
        hard.gates(X)


def test_with_no_steps_the_selector_stays_untrained(fit):
    executor = RecordingExecutor()
    assert fit({"paper.steps": 0}, executor).model.digest != fit({}).model.digest
    assert executor.systems == []


def test_an_earlier_checkpoint_has_the_weights_that_the_whole_pretraining_passed_through(fit, monkeypatch):
    passed, gradient = [], pretrain.masked_gradient

    def recorded(context, predictor, *rest):
        passed.append(predictor.weights.clone())
        return gradient(context, predictor, *rest)

    changes = {"effort": 1, "workers": 1, "pretrain.steps": 20, "retrain.steps": 1, "paper.steps": 0}
    with monkeypatch.context() as patched:
        patched.setattr(pretrain, "masked_gradient", recorded)
        fit(changes)
    assert torch.equal(fit(changes | {"paper.checkpoint": 0.75}).pretrained.predictor.weights, passed[15])


@pytest.mark.engine
def test_ray_gives_the_same_model(fit, data, settings, ray_executor):
    assert fit_model(data, settings, ray_executor).model.digest == fit({}).model.digest
