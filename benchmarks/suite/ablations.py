"""The parts of the method that `python -m benchmarks.suite ablate` takes out, one at a time."""

from collections.abc import Mapping
from typing import NamedTuple


class Ablation(NamedTuple):
    """`overrides` are as `ours.fit` takes them, and `settings` are those of the suite at which the part acts."""

    title: str
    overrides: Mapping[str, object]
    settings: tuple[str, ...] = ("budget", "default")


def _constants(**values: object) -> dict[str, object]:
    return {f"diwift_dist.hyperparameters:{name}": value for name, value in values.items()}


ABLATIONS = {
    "no-routing": Ablation("One set of columns for all rows", {"selection.depth": 0}),
    "no-backward": Ablation("No backward tree", _constants(BACKWARD_DEPTH=0)),
    "no-forward": Ablation("No splits in the forward tree", _constants(FORWARD_MIN_SHARE_LEAF=1)),
    "no-scorecards": Ablation("No scorecards", _constants(SCORECARD_CONDITIONS=0)),
    "no-boosting": Ablation("No boosted trees", _constants(BOOSTING_ROUNDS_PER_STEP=0)),
    "no-distilling": Ablation("Retraining on the labels alone", _constants(DISTILLED_SHARE=0)),
    "no-decay-trials": Ablation("No further weight decay for the surrogate", _constants(DECAY_TRIALS=0)),
    "no-narrowing": Ablation("No narrowing of wide tables", _constants(WIDE_COLUMNS=10**6)),
    "no-screen": Ablation("No influence term or screen", {"selection.influence_weight": 0, "influence.screen": False}),
}
