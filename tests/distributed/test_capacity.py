import pytest

from diwift_dist.distributed.capacity import AutoscalingLimits, Capacity, NodeGroup
from diwift_dist.errors import EngineError

HEAD, GPU_NODE = NodeGroup(cpus=8), NodeGroup(cpus=4, gpus=1)


@pytest.mark.parametrize(
    ("device", "nodes", "workers", "share"),
    [
        ("cpu", [NodeGroup(8, 2)], 2, 0),
        ("auto", [HEAD], 2, 0),
        ("auto", [NodeGroup(8, 4)], 2, 1),
        ("cuda", [NodeGroup(8, 1)], 3, 0.33),
        ("cuda", [NodeGroup(8, 2)], 3, 0.5),
        ("cuda", [NodeGroup(1, 4), GPU_NODE], 5, 0.25),  # five GPUs, but four of them have one CPU between them
        ("cuda", [HEAD, GPU_NODE], 50, 0.25),  # tasks queue, so the share is for those that can run at once
    ],
)
def test_workers_share_the_gpus_that_they_can_reach(device, nodes, workers, share):
    assert Capacity(tuple(nodes)).gpu_share(device, workers) == share


@pytest.mark.parametrize("device", ["cuda", "auto"])
@pytest.mark.parametrize(
    "capacity",
    [Capacity((HEAD, GPU_NODE)), Capacity((HEAD,), AutoscalingLimits(HEAD, (NodeGroup(8, count=8), GPU_NODE), 10))],
    ids=["fixed", "autoscaling"],
)
def test_gpu_workers_need_their_cpus_on_the_gpus_own_nodes(capacity, device):
    capacity.require(8, "cpu")
    capacity.require(4, device)
    with pytest.raises(EngineError, match=r"8 workers needs a CPU on a node with a GPU, but .* has 4 such CPUs"):
        capacity.require(8, device)


def test_an_autoscaler_starts_no_more_nodes_than_its_overall_limit():
    limits = AutoscalingLimits(HEAD, (NodeGroup(2, count=9), NodeGroup(16, count=2)), max_workers=3)
    capacity = Capacity((HEAD,), limits)
    assert (capacity.cpus, capacity.can_grow) == (8 + 2 * 16 + 2, True)
