"""The parts of the method that `python -m benchmarks.suite ablate` takes out, one at a time."""

from collections.abc import Mapping
from typing import NamedTuple

from benchmarks.suite.cases import HARD, SHIFTED, SMALL
from benchmarks.suite.prices import PRICED
from benchmarks.suite.tables import CLASSIFICATION, DESIGN, NOISY

_CLASSES = tuple(name for name in DESIGN if name in CLASSIFICATION)
_NOISY = tuple(name for name in DESIGN if name in NOISY)
_FEW = ("heart_four_sites", "hmeq", "polish_bankruptcy", "spambase")
_RARE = ("credit", "amazon_access", "thyroid_ann")
_NO_EXTRAS = {"growth.hybrid": False, "growth.scorecard_conditions": 0, "growth.common_column_share": 1}


class Ablation(NamedTuple):
    """`overrides` are as `ours.fit` takes them. `setting` and `tables` are those on which the part acts."""

    title: str
    overrides: Mapping[str, object]
    setting: str = "budget"
    tables: tuple[str, ...] = _CLASSES


def _constants(module: str, **values: object) -> dict[str, object]:
    return {f"diwift_dist.{module}:{name}": value for name, value in values.items()}


ABLATIONS = {
    "no-routing": Ablation("One set of columns for all rows", {"selection.depth": 0}),
    "no-backward": Ablation("No backward tree, and so no hybrid", {"growth.backward_depth": 0}),
    "no-forward": Ablation("No splits in forward trees", {"growth.forward_min_share_leaf": 1}),
    "no-hybrid": Ablation("No hybrid tree", {"growth.hybrid": False}),
    "no-scorecards": Ablation("No scorecards", {"growth.scorecard_conditions": 0}),
    "no-waiting": Ablation("Splits do not wait for a common column", {"growth.common_column_share": 1}),
    "no-extras": Ablation("No hybrid tree, scorecards or waiting", _NO_EXTRAS),
    "no-extras-cost": Ablation("No hybrid tree, scorecards or waiting", _NO_EXTRAS, "cost", PRICED),
    "no-adapting": Ablation("The surrogate does not adapt", {"selection.steps": 1}),
    "no-refit": Ablation("No refit on training and validation rows", {"retrain.refit": False}, "default"),
    "no-shift-folds": Ablation(
        "The refit keeps its recipe under a shift", _constants("fit.refit", MIN_FOLD_ROWS=10**9), "default", (*SHIFTED,)
    ),
    "no-calibration-prior": Ablation(
        "The refit keeps the whole calibration", _constants("fit.refit", CALIBRATION_PRIOR_ROWS=0), "default", _NOISY
    ),
    "no-plain-set": Ablation(
        "No additive model or plain set", _constants("network.additive", ADDITIVE_ROWS=0), "budget", (*_NOISY, *_FEW)
    ),
    "no-boosted-teacher": Ablation(
        "The plain set's teacher has no trees",
        _constants("boosting.teacher", TEACHER_ROUNDS=0),
        "budget",
        (*_NOISY, *_FEW),
    ),
    "no-simpler-wins": Ablation(
        "Routing needs no clear lead", _constants("selection.candidates", SIMPLER_STANDARD_ERRORS=0)
    ),
    "no-signal-price": Ablation(
        "The price does not follow the signal",
        _constants("selection.objective", LEAST_SIGNAL_PRICE=1),
        "default",
        _NOISY,
    ),
    "no-boosting": Ablation("No boosted trees", _constants("fit.retrain", BOOSTING_ROUNDS_PER_STEP=0), "default"),
    "no-decay-trials": Ablation(
        "No further weight decay for the surrogate",
        _constants("network.pretrain", DECAY_TRIALS=0),
        "default",
        (*DESIGN, *HARD, *SMALL),
    ),
    "no-narrowing": Ablation(
        "No narrowing of wide tables",
        _constants("network.filters", WIDE_COLUMNS=10**6),
        "default",
        ("ames_housing", "syn3-wide"),
    ),
    "no-screen": Ablation(
        "No influence term or screen",
        {"selection.influence_weight": 0, "influence.screen": False},
        "default",
        (*SHIFTED, "syn3-spurious"),
    ),
    "no-rare-sampling": Ablation(
        "Rare classes are not drawn more often", _constants("tables.rows", RARE_STRATUM_SHARE=0), "default", _RARE
    ),
    "no-hard-examples": Ablation(
        "Rows that look like a rare class are not drawn more often",
        _constants("network.context", _SMALLEST_BOOST=10**6),
        "default",
        _RARE,
    ),
}
