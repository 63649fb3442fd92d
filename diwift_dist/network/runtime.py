"""What makes torch repeatable, without changing it for the caller."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from diwift_dist.errors import InputError

_DENORMAL = 1e-40
_GENERATOR_LOCK = threading.RLock()


def resolve_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("Setting device = 'cuda', but torch finds no CUDA device; use 'cpu' or 'auto'")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


@contextmanager
def one_thread() -> Iterator[None]:
    """Sums round differently on more threads. Denormals are flushed, as decayed weights would crawl otherwise."""
    threads = torch.get_num_threads()
    flushing = bool(torch.tensor(_DENORMAL) * 2 == 0)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        torch.set_flush_denormal(flushing)


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed the CPU's generator, and that of `device` if it is a GPU; no other is touched. Both are put back after.

    A process has one of each, so threads take turns.
    """
    gpus = [device] if device is not None and device.type == "cuda" else []
    with _GENERATOR_LOCK, one_thread(), torch.random.fork_rng(gpus, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield
