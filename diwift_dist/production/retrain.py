"""One scheduled retraining: a new dated run, which becomes current only if it passes the gates."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from diwift_dist.config import Settings
from diwift_dist.evaluation.metrics import classification_metrics
from diwift_dist.model import Model
from diwift_dist.networks.runtime import one_thread
from diwift_dist.pipeline.checks import check_settings
from diwift_dist.pipeline.previous import compare_models
from diwift_dist.production.drift import PROFILE, Profile
from diwift_dist.production.gates import Gates, require_lasting_split, require_later_test_rows
from diwift_dist.production.home import VERDICT, dated_folders, dated_name, update_pointer, with_current
from diwift_dist.runs.folder import STAGES, RunFolder, read_config
from diwift_dist.runs.lock import hold
from diwift_dist.runs.model_format import load_model
from diwift_dist.runs.outputs import check_folder_spares_inputs, input_files
from diwift_dist.runs.registry import RUNS, RegistryState
from diwift_dist.stages import stage_key
from diwift_dist.storage import Location, storage_errors
from diwift_dist.tables.batches import sample
from diwift_dist.tables.ingest.from_files import fingerprint, open_dataset
from diwift_dist.tables.rows import MemorySource, Rows

log = logging.getLogger(__name__)

_KEY_LENGTH = 8  # a run's name ends in a key for what was asked, then one for the data
_JUDGED_CELLS = 20_000_000  # keeps judging from growing with the table

Trainer = Callable[[Settings, RunFolder], object]


@dataclass(frozen=True)
class Verdict:
    outcome: Literal["promoted", "rejected", "unchanged"]
    run: str
    reasons: list[str]
    figures: dict[str, Any] = field(default_factory=dict)


def retrain(settings: Settings, home: Location, gates: Gates, train: Trainer) -> Verdict:
    """`train` fills a run folder. Raises FolderBusyError while another retraining into `home` is under way."""
    require_lasting_split(settings.data, None)
    settings = settings.updated({"stability.previous": None})
    check_folder_spares_inputs(home, [RUNS], input_files(settings))
    check_settings(settings)
    asked = {"settings": settings.model_dump(mode="json", exclude={"engine"}), "gates": gates}
    data_key = stage_key("inputs", fingerprint(settings.data))[:_KEY_LENGTH]
    key = stage_key("retrain", asked)[:_KEY_LENGTH] + data_key

    with storage_errors(f"retrain into {home}"), hold(home / RUNS) as confirm_hold:
        pointer = RegistryState.read(home)
        if same := [name for name in pointer.judged if name.endswith(key)]:
            return Verdict("unchanged", same[0], [f"The data, settings and gates have not changed since {same[0]}."])
        current = home / RUNS / pointer.run if pointer.run else None
        if current:
            require_lasting_split(settings.data, read_config(current))
            settings = settings.updated({"stability.previous": str(current)})
        name = pointer.unfinished if pointer.unfinished and pointer.unfinished.endswith(key) else dated_name(key)
        update_pointer(home, lambda state: state.model_copy(update={"unfinished": name}))
        with RunFolder.open(home / RUNS / name) as folder:
            train(settings, folder)
            figures = _judge(folder, current, settings.seed)
        confirm_hold()
        verdict = _decide(home, name, pointer.run, gates.failures(figures), figures)
        _free_space(home, name)
    return verdict


@one_thread()
def _judge(folder: RunFolder, current: Location | None, seed: int) -> dict[str, Any]:
    """Both models' figures on the new run's test rows. Those rows also become the baseline for drift."""
    config, model = read_config(folder.location), load_model(folder.location)
    data = open_dataset(folder.stages.place("ingest", config["stages"]["ingest"]))
    assert data.test is not None  # splits by id and by time always have one
    rows = sample(data.test, _JUDGED_CELLS // len(data.encoder.names), seed)
    (folder.location / PROFILE).write_json(Profile.of(model, rows.cells).to_json())
    figures: dict[str, Any] = {"rows": len(rows), "auc": _auc(model, rows)}
    if current is None:
        return figures
    require_later_test_rows(config["split"], read_config(current))
    before = load_model(current)
    if before.encoder.classes.tolist() != model.encoder.classes.tolist():
        return figures | {"classes_changed": True}
    changes = compare_models(before, model, MemorySource(rows, len(model.encoder.classes)), seed)
    return figures | {
        "current_auc": _auc(before, replace(rows, cells=model.encoder.translate(rows.cells, before.encoder))),
        "stability": changes["per_row"],
        "share_of_rows_changed": changes["rows_changed"] / changes["rows"],
        "columns_came": changes["columns_came"],
        "columns_went": changes["columns_went"],
    }


def _auc(model: Model, rows: Rows) -> float | None:
    return classification_metrics(rows.labels, model.score(rows.cells)[0], rows.weights)["auc"]


def _decide(home: Location, name: str, rival: str | None, failures: list[str], figures: dict[str, Any]) -> Verdict:
    verdict = Verdict("rejected", name, failures, figures)

    def change(pointer: RegistryState) -> RegistryState:
        nonlocal verdict
        if pointer.run != rival:
            verdict = replace(verdict, reasons=[*failures, "The current model was changed by hand during training."])
        elif not failures:
            verdict = replace(verdict, outcome="promoted", reasons=["Every gate passed."])
            pointer = with_current(pointer, name)
        (home / RUNS / name / VERDICT).write_json({"format_version": 1, "compared_with": rival, **asdict(verdict)})
        on_this_data = [other for other in pointer.judged if other[-_KEY_LENGTH:] == name[-_KEY_LENGTH:]]
        return pointer.model_copy(update={"judged": [*on_this_data, name], "unfinished": None})

    update_pointer(home, change)
    return verdict


def _free_space(home: Location, newest: str) -> None:
    """Each run's stages hold a copy of the table. Older runs keep their model, metrics and report."""
    kept = (newest, RegistryState.read(home).run)
    for run in dated_folders(home / RUNS):
        if run.name not in kept:
            (run / STAGES).remove()
