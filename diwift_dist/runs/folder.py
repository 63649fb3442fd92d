"""The run folder: who may write to it, and how one result replaces another."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict, cast

from diwift_dist.errors import InputError
from diwift_dist.runs.lock import hold
from diwift_dist.runs.stages import FolderStages
from diwift_dist.storage import Location, storage_errors

FORMAT_VERSION = 1
MODEL, METRICS, REPORT, CONFIG, STAGES = "model", "metrics.json", "report.html", "config.json", "stages"
MODEL_MANIFEST = "model.json"
_MARKER = ".diwift-run.json"
_DRAFT = "draft"
_KEPT_RUNS = 2  # stages survive one run with other settings, so that going back is free


class RunConfig(TypedDict):
    """A run's config.json. Its settings are as the release that wrote it dumped them."""

    settings: dict[str, Any]
    tuned_settings: NotRequired[dict[str, Any]]
    inputs: dict[str, Any]  # a fingerprint for each input, by the part that it plays
    split: dict[str, Any]  # "seen_until" and "test_from", or "grouped_by", as in `DatasetFacts`
    stages: dict[str, str]  # the keys of "ingest" and "evaluate"
    versions: dict[str, str]
    working_directory: NotRequired[str]  # where relative paths start


def check_writable(out: Location) -> None:
    """Refuse a folder in which a run would overwrite something that no run wrote."""
    with storage_errors(f"read {out}"):
        if out.exists() and not out.is_folder():
            raise InputError(f"--out {out} is a file, and a run needs a folder")
        stamp = _stamp(out / _MARKER) or _stamp(out / CONFIG)
        taken = [name for name in (MODEL, METRICS, REPORT, CONFIG, STAGES) if (out / name).exists()]
    if stamp is None and taken:
        raise InputError(f"{out} already holds {taken[0]}, which no diwift run wrote; choose another --out")
    _refuse_newer(out, stamp or {})


def is_run_folder(folder: Location) -> bool:
    """Whether a run, finished or not, has written here."""
    return bool(_stamp(folder / _MARKER) or _stamp(folder / CONFIG))


def holds_model(folder: Location) -> bool:
    """Whether this is a model folder, or a run folder with a finished model."""
    return (folder / MODEL / MODEL_MANIFEST).exists() or (folder / MODEL_MANIFEST).exists()


def read_config(folder: Location) -> RunConfig:
    """A finished run's settings, inputs and stages."""
    config = _stamp(folder / CONFIG)
    if config is None:
        raise InputError(f"{folder} is not the folder of a finished run: its {CONFIG} is missing or damaged")
    _refuse_newer(folder, config)
    return cast(RunConfig, config)


@dataclass(frozen=True)
class RunFolder:
    """A run folder that this process holds."""

    location: Location
    stages: FolderStages
    _confirm_hold: Callable[[], None]

    @classmethod
    @contextmanager
    def open(cls, out: Location) -> Iterator["RunFolder"]:
        check_writable(out)
        with storage_errors(f"finish the run in {out}"), hold(out) as confirm_hold:
            marker = _stamp(out / _MARKER)
            if marker is None:
                marker = _mark(out, finished_runs=0)
            yield cls(out, FolderStages(out / STAGES, marker["finished_runs"]), confirm_hold)

    def publish(
        self, save_model: Callable[[Location], None], metrics: Mapping[str, Any], report: str, config: Mapping[str, Any]
    ) -> None:
        """Replace the result. At every instant the model is whole, and the files beside it describe that model.

        Everything is first written aside, so a full disk touches nothing. No filesystem swaps four names at once:
        the old descriptions go, then the model changes, then the new descriptions arrive, metrics.json last.
        """
        out, draft = self.location, self.stages.folder / _DRAFT
        draft.remove()
        save_model(draft / MODEL)
        header = {"format": "diwift-run", "format_version": FORMAT_VERSION, "working_directory": os.getcwd()}
        (draft / CONFIG).write_json({**header, **config})
        (draft / REPORT).write_bytes(report.encode())
        (draft / METRICS).write_json({"format_version": FORMAT_VERSION, **metrics})

        self._confirm_hold()
        files = sorted((draft / MODEL).file_sizes(), key=lambda file: file == MODEL_MANIFEST)
        (out / MODEL).make_folder()
        for name in (METRICS, REPORT, CONFIG):
            (out / name).remove()
        for file in files:  # weights are named by their content, so the old manifest stays true until the last move
            (draft / MODEL / file).move_to(out / MODEL / file)
        for name in (CONFIG, REPORT, METRICS):
            (draft / name).move_to(out / name)

        for entry in (out / MODEL).children():
            if entry.name.startswith("weights-") and entry.name not in files:
                entry.remove()
        draft.remove()
        self.retire_stages()

    def retire_stages(self) -> None:
        """Count this run as finished, and delete the stages that recent runs did not use."""
        finished_runs = self.stages.generation + 1
        _mark(self.location, finished_runs)
        self.stages.prune(before=max(finished_runs - _KEPT_RUNS, 0))


def _mark(out: Location, finished_runs: int) -> dict[str, Any]:
    marker = {"format": "diwift-run", "format_version": FORMAT_VERSION, "finished_runs": finished_runs}
    (out / _MARKER).write_json(marker)
    return marker


def _stamp(file: Location) -> dict[str, Any] | None:
    """The content of a JSON file, if a run wrote it."""
    if file.exists() and not file.is_folder():
        with suppress(json.JSONDecodeError, UnicodeDecodeError):
            content = file.read_json()
            if isinstance(content, dict) and content.get("format") == "diwift-run":
                return content
    return None


def _refuse_newer(folder: Location, stamp: Mapping[str, Any]) -> None:
    if stamp.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError(f"{folder} was written by a newer diwift-dist (format {stamp['format_version']}); upgrade")
