import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from diwift_dist.executor import SerialExecutor
from diwift_dist.networks.feature_design import design_features
from diwift_dist.networks.loss import BinaryLogLoss
from diwift_dist.networks.paper import PublishedSelector
from diwift_dist.networks.predictor import Predictor
from diwift_dist.networks.runtime import seeded
from diwift_dist.pipeline.fit import fit_model
from diwift_dist.runs.model_format import load_model, save_model
from diwift_dist.selection.published import selection_loss, temperature
from diwift_dist.storage import Location
from diwift_dist.tables.frames import dataset_from_table
from diwift_dist.tables.rows import in_memory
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
def settings(quick_settings):
    paper = {"epochs": 3, "steps": 12, "lissa_steps": 8}
    return quick_settings.updated({"selection.objective": "paper", "paper": paper, "workers": 2})


@pytest.fixture(scope="module")
def fit(data, settings):
    executor = RecordingExecutor()
    return fit_model(data, settings, executor).model, executor


def test_the_temperature_falls_linearly_to_its_floor():
    assert [temperature(epoch, 4, 0.2) for epoch in (0, 2, 4, 9)] == pytest.approx([1, 0.6, 0.2, 0.2])


def test_the_loss_is_equation_13_with_phi_from_its_definition(data):
    rows = in_memory(data.train)
    features = design_features(data.encoder, rows, unit_range=True)
    batch = features.batch(rows.take(slice(5)))
    with seeded(0):
        predictor = Predictor.initial((features.width, 4, 1))
        h, p = torch.randn_like(predictor.weights), torch.rand(5, features.column_count, requires_grad=True)
    gradient = torch.autograd.grad(selection_loss(BinaryLogLoss(), predictor, features, h, batch, p), p)[0]

    for i in range(5):
        weights, x = predictor.weights.double().requires_grad_(), batch.inputs[i].double().requires_grad_()
        output = Predictor(predictor.sizes, weights)((p.detach()[i, features.column] * x)[None])
        loss = binary_cross_entropy_with_logits(output[0, 0], batch.labels[i].double())
        by_weights = torch.autograd.grad(loss, weights, create_graph=True)[0]
        phi = torch.autograd.grad(-h.double() @ by_weights, x)[0]
        expected = np.bincount(features.column, (phi * (x > 0)).numpy()) / 5
        np.testing.assert_allclose(gradient[i], expected, rtol=1e-3, atol=1e-6)


def test_a_cell_encoded_as_zero_is_not_selected_unless_it_is_always_read(data):
    rows = in_memory(data.train)
    features = design_features(data.encoder, rows, unit_range=True)
    selector = PublishedSelector(features, torch.arange(features.column_count) == 1)
    torch.nn.init.constant_(selector.body.output.bias, 100)
    lowest = torch.tensor(np.nanmin(rows.cells, 0))[None]
    assert selector.masks(lowest)[0].tolist() == [False, True, False, False, False, True]
    assert selector.masks(torch.tensor(np.nanmax(rows.cells, 0))[None]).all()


def test_the_fit_follows_the_paper(fit, data):
    model, executor = fit
    inputs = torch.tensor(model.selector.body.features(in_memory(data.test).cells))
    assert (inputs.min(), inputs.max()) == (0, 1)
    assert (inputs.std(0) > 0).any()
    assert not (inputs == 1).all(0).any()  # no mask channel
    assert len(executor.systems) >= 3
    assert all(system.preconditioner is None and system.curvature.exact for system in executor.systems)
    assert (model.objective, model.routing_columns) == ("paper", data.encoder.names)


def test_it_is_saved_and_loaded_like_any_model(fit, data, tmp_path):
    model, test = fit[0], in_memory(data.test)
    save_model(model, Location.of(tmp_path))
    probabilities, masks = load_model(Location.of(tmp_path)).score(test.cells)
    assert (probabilities.argmax(1) == test.labels).mean() > 0.7
    np.testing.assert_array_equal(probabilities, model.predict_with_mask(test.cells)[0])
    np.testing.assert_array_equal(masks, model.masks(test.cells))


@pytest.mark.engine
def test_ray_gives_the_same_model(fit, data, settings, ray_executor):
    assert fit_model(data, settings, ray_executor).model.digest == fit[0].digest
