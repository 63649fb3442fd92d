"""Greedy backward elimination."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

Candidate = TypeVar("Candidate", bound=Hashable)


def cheapest_first(
    candidates: Iterable[Candidate], worth: Callable[[Candidate], float]
) -> Iterator[tuple[Candidate, float]]:
    """Yield each candidate with its worth, the least first. The caller removes it before the next.

    A candidate's worth mostly grows as others go, so only the cheapest is measured again.
    """
    known = {candidate: worth(candidate) for candidate in candidates}
    fresh = set(known)
    while known:
        cheapest = min(known, key=lambda candidate: known[candidate])
        if cheapest not in fresh:
            known[cheapest] = worth(cheapest)
            fresh.add(cheapest)
        else:
            yield cheapest, known.pop(cheapest)
            fresh.clear()
