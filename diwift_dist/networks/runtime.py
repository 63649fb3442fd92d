"""What makes torch repeatable, without changing it for the caller."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from diwift_dist.errors import InputError

_DENORMAL = 1e-40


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
def seeded(seed: int) -> Iterator[None]:
    with one_thread(), torch.random.fork_rng():
        torch.manual_seed(seed)
        yield
