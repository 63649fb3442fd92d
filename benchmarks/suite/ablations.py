"""The parts of the method that `python -m benchmarks.suite ablate` takes out, one at a time."""

from collections.abc import Mapping
from typing import NamedTuple


class Ablation(NamedTuple):
    """`overrides` are as `ours.fit` takes them, and `settings` are those of the suite at which the part acts."""

    title: str
    overrides: Mapping[str, object]
    settings: tuple[str, ...] = ("budget", "default")


ABLATIONS = {
    "no-routing": Ablation("One set of columns for all rows", {"selection.depth": 0}),
    "no-influence": Ablation(
        "No influence term or screen", {"selection.influence_weight": 0, "influence.screen": False}
    ),
}
