"""The splits under which today's test rows are new to the current model as well as to the candidate."""

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.runs.folder import RunConfig
from diwift_dist.tables.text import quoted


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
    """A split that follows the table must not have moved over rows that the current model has seen."""
    now, before = (run["split"].get("grouped_by") for run in (candidate, current))
    if now != before:
        how = f"now kept together by {quoted(now)}" if now else f"no longer kept together by {quoted(before or ())}"
        raise InputError(
            f"The table's rows are {how}, so the current model may have trained on today's test rows. Retrain into "
            "another home, with data.group_column if a column names each row's entity"
            + ("" if before else "; or set data.random_split to go on splitting by data.id_column alone")
        )
    if "test_from" in candidate["split"] and candidate["split"]["test_from"] <= current["split"]["seen_until"]:
        raise InputError(
            "The table's test rows now begin no later than rows that the current model trained or validated on, "
            "as happens when old rows are added or recent ones removed; wait for newer rows, or split by data.id_column"
        )
