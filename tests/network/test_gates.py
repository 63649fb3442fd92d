import pytest
import torch

from diwift_dist.network.gated import draw_gates, gate_gradient
from diwift_dist.network.runtime import seeded


def test_a_gate_comes_to_rest_at_the_log_of_its_mean_value():
    values = torch.tensor([0.0, 0.5, 8.5])
    assert float(gate_gradient(values.mean().log().expand(3), values).mean()) == pytest.approx(0, abs=1e-6)


def test_a_lower_temperature_makes_gates_surer():
    with seeded(0):
        shares = [float(draw_gates(torch.ones(20_000), temperature).float().mean()) for temperature in (1, 0.25)]
    assert shares == pytest.approx([0.731, 0.982], abs=0.01)
