import time
from concurrent.futures import ThreadPoolExecutor

import torch

from diwift_dist.network.runtime import seeded


def draws(seed):
    with seeded(seed):
        return [time.sleep(0.001) or float(torch.rand(())) for _ in range(10)]


def test_threads_draw_what_each_would_alone():
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(draws, [0, 1, 0])) == [draws(0), draws(1), draws(0)]


def test_the_callers_stream_is_put_back():
    before = torch.get_rng_state()
    draws(0)
    assert torch.equal(torch.get_rng_state(), before)


def test_seeding_the_cpu_touches_no_gpu(monkeypatch):
    touched = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    for name in ("get_rng_state", "set_rng_state", "manual_seed", "manual_seed_all"):
        monkeypatch.setattr(torch.cuda, name, lambda *_, name=name: touched.append(name))
    draws(0)
    assert touched == []
