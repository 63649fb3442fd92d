"""The splits under which today's test rows are new to the current model as well as to the candidate."""

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.runs.folder import RunConfig


def require_lasting_split(data: DataSettings, current: RunConfig | None) -> None:
    """Refuse a split under which a row may change sides, and a change to what the current run predicts or splits by."""
    if not (data.id_column or data.time_column) or data.split_column or data.valid or data.test:
        raise InputError(
            "Retraining judges both models on rows that neither trained on, so split the table by data.id_column "
            "or data.time_column, and in no other way. Under any other split a row may change sides as the table grows."
        )
    if current is None:
        return
    for name in ("target", "task", "id_column", "time_column", "group_column"):
        before = current["settings"]["data"].get(name, DataSettings.model_fields[name].default)
        if before != (now := getattr(data, name)):
            raise InputError(
                f"data.{name} is {now!r}, but was {before!r} for the current model, so the two cannot be judged on "
                "the same unseen rows; retrain into another home"
            )


def require_later_test_rows(candidate: RunConfig, current: RunConfig) -> None:
    """A time split moves as the table changes. It must not move back over rows that the current model has seen."""
    if "test_from" in candidate["split"] and candidate["split"]["test_from"] <= current["split"]["seen_until"]:
        raise InputError(
            "The table's test rows now begin no later than rows that the current model trained or validated on, "
            "as happens when old rows are added or recent ones removed; wait for newer rows, or split by data.id_column"
        )
