"""One scheduled retraining: a new dated run, which becomes current only if it passes the gates."""

import shlex
from collections.abc import Callable

from diwift_dist.config import Settings
from diwift_dist.config.data import DataSettings
from diwift_dist.costs.cost_table import with_cost_rows
from diwift_dist.errors import InputError
from diwift_dist.model.format import load_model
from diwift_dist.network.runtime import one_thread
from diwift_dist.production.candidate import Incumbent, load_incumbent
from diwift_dist.production.drift import Profile
from diwift_dist.production.gates import Gates, judge
from diwift_dist.production.model_registry import ModelRegistry
from diwift_dist.production.table_sample import table_of
from diwift_dist.production.verdict import Verdict
from diwift_dist.review.reasons import read_reason_codes
from diwift_dist.runs.checks import check_settings
from diwift_dist.runs.folder import METRICS, RunConfig, RunFolder, holds_model, is_run_folder, read_config
from diwift_dist.runs.lock import hold
from diwift_dist.runs.outputs import check_folder_spares_inputs, input_files
from diwift_dist.runs.registry import KEY_LENGTH, LOG, RUNS, STATE
from diwift_dist.runs.stages import stage_key
from diwift_dist.storage import Location, storage_errors
from diwift_dist.tables.ingest.from_files import fingerprint
from diwift_dist.tables.text import quoted

Trainer = Callable[[Settings, RunFolder], object]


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


def retrain(settings: Settings, home: Location, gates: Gates, train: Trainer, by: str | None = None) -> Verdict:
    """`train` fills a run folder, and the log names `by`. Raises FolderBusyError while another is under way."""
    settings, registry = settings.updated({"stability.previous": None}), ModelRegistry(home, by)
    _check(settings, home)
    asked: dict[str, object] = {
        "settings": with_cost_rows(settings).model_dump(mode="json", exclude={"engine"}),
        "gates": gates,
    }
    asked["reason_codes"] = read_reason_codes(settings.review.reason_codes)
    key = stage_key("retrain", asked)[:KEY_LENGTH] + stage_key("inputs", fingerprint(settings.data))[:KEY_LENGTH]

    with storage_errors(f"retrain into {home}"), hold(home / RUNS) as confirm_hold:
        state = registry.state()
        if same := [name for name in state.judged if name.endswith(key)]:
            waiting = " It is held for approval." * (same[0] == state.held)
            reason = f"The data, settings and gates have not changed since {same[0]}.{waiting}"
            return Verdict(outcome="unchanged", run=same[0], reasons=[reason])
        if state.run:
            require_lasting_split(settings.data, read_config(registry.run(state.run)))
            settings = settings.updated({"stability.previous": str(registry.run(state.run))})
        incumbent = load_incumbent(registry, state)
        name = registry.begin(key)
        with RunFolder.open(registry.run(name)) as folder:
            train(settings, folder)
            verdict = _judge(registry, name, incumbent, gates)
        confirm_hold()
        verdict = registry.conclude(verdict)
        registry.free_space(name)
    return verdict


def _check(settings: Settings, home: Location) -> None:
    require_lasting_split(settings.data, None)
    with storage_errors(f"read {home}"):
        if home.exists() and not home.is_folder():
            raise InputError(f"The home {home} is a file, and a schedule needs a folder")
        if not (home / STATE).exists() and (is_run_folder(home) or holds_model(home)):
            raise InputError(f"{home} holds a run or a model, which a schedule there would hide; choose another home")
    check_folder_spares_inputs(home, (RUNS, STATE, LOG), input_files(settings))
    check_settings(settings)


@one_thread()
def _judge(registry: ModelRegistry, name: str, incumbent: Incumbent | None, gates: Gates) -> Verdict:
    """Also writes the run's baselines: for the next retraining's gates, and for drift."""
    run, rival = registry.run(name), incumbent.current.run if incumbent else None
    config, model, data = read_config(run), load_model(run), table_of(run)
    if rival:
        require_later_test_rows(config, read_config(registry.run(rival)))
    Profile.of_table(model, data).write(run)
    judgement = judge(name, model, data, incumbent, gates, by_time="test_from" in config["split"])
    if judgement.baseline:
        judgement.baseline.write(run)

    approve = shlex.join(["diwift", "approve", str(registry.home), name])
    verdict = Verdict(
        outcome="promoted",
        run=name,
        compared_with=rival,
        reasons=["Every gate passed."],
        warnings=[*(run / METRICS).read_json().get("warnings", ()), *judgement.warnings],
        figures=judgement.figures,
    )
    if judgement.reasons:
        remedy = f"If the change is real, accept it with `{approve} --reason WHY`."
        return verdict.model_copy(update={"outcome": "rejected", "reasons": [*judgement.reasons, remedy]})
    if gates.require_approval:
        remedy = f"Promote it with `{approve}`, or turn it down with `diwift decline`."
        return verdict.model_copy(update={"outcome": "held", "reasons": [*verdict.reasons, remedy]})
    return verdict
