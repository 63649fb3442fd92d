"""Whether a retrained model may replace the current one."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field, NonNegativeFloat

from diwift_dist.config.data import DataSettings
from diwift_dist.config.section import Section
from diwift_dist.errors import InputError


class Gates(Section):
    min_auc: float = Field(0.55, ge=0, le=1)
    """The lowest AUC that any model may have, the first included."""
    max_auc_drop: NonNegativeFloat = 0.005
    """How far the new model's AUC may fall below the current one's, on the same rows."""
    min_stability: float = Field(0.6, ge=-1, le=1)
    """The lowest per-row Phi between the columns that the two models read."""

    def failures(self, figures: Mapping[str, Any]) -> list[str]:
        """A sentence for each gate that the figures fail."""
        auc, before, phi = figures["auc"], figures.get("current_auc"), figures.get("stability")
        if auc is None:
            return ["The held-out rows hold only one class, so no AUC can be measured."]
        reasons = []
        if auc < self.min_auc:
            reasons.append(f"AUC {auc:.4f} is below the minimum of {self.min_auc:g}.")
        if before is not None and before - auc > self.max_auc_drop:
            reasons.append(
                f"AUC {auc:.4f} is {before - auc:.4f} below the current model's {before:.4f}; "
                f"{self.max_auc_drop:g} is allowed."
            )
        if phi is not None and phi < self.min_stability:  # undefined only when the two agree on every cell
            reasons.append(f"Per-row stability {phi:.3f} is below the minimum of {self.min_stability:g}.")
        if figures.get("classes_changed"):
            reasons.append("The label's classes differ from the current model's, so the two cannot be compared.")
        return reasons


def require_lasting_split(data: DataSettings, current: Mapping[str, Any] | None) -> None:
    """Refuse a split under which today's test rows may be rows that the current model trained on.

    `current` is that run's config.
    """
    if not (data.id_column or data.time_column) or data.split_column or data.valid or data.test:
        raise InputError(
            "Retraining judges both models on rows that neither trained on, so split the table by data.id_column "
            "or data.time_column, and in no other way. Under any other split a row may change sides as the table grows."
        )
    if current is None:
        return
    for name in ("target", "id_column", "time_column", "group_column"):
        before, now = current["settings"]["data"][name], getattr(data, name)
        if before != now:
            raise InputError(
                f"data.{name} is {now!r}, but was {before!r} for the current model, so no rows are known to be new "
                "to both; retrain into another home"
            )


def require_later_test_rows(split: Mapping[str, Any], current: Mapping[str, Any]) -> None:
    """A time split moves as the table changes. It must not move back over rows that the current model has seen."""
    if "test_from" in split and split["test_from"] <= current["split"]["seen_until"]:
        raise InputError(
            "The table's test rows now begin no later than rows that the current model trained or validated on, "
            "as happens when old rows are added or recent ones removed; wait for newer rows, or split by data.id_column"
        )
