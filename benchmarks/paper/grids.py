"""The paper's grids (its section 5.3) for the published method, searched by Ray Tune."""

import tempfile
from functools import partial

from benchmarks.results import Record
from diwift_dist.config import Settings
from diwift_dist.distributed.factory import open_executor, sweeper_for
from diwift_dist.fit.tuning import Sweep, Trial, measure_trial, search_space
from diwift_dist.runs.stages import MemoryStages
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import Dataset

TRIALS = 15


def search(data: Dataset, base: Settings, trials: int = TRIALS) -> Record:
    """The sweep of `diwift run --objective paper --tune`, without its bootstraps. The defaults compete too."""
    settings = base.updated({"selection.objective": "paper", "tuning.trials": trials})
    tuning, measure = settings.tuning, partial(measure_trial, data, settings, MemoryStages())
    space, last = search_space(settings), tuning.rungs - 1
    sweep = Sweep("paper", space, tuning.search, trials, tuning.rungs, tuning.reduction, settings.seed, measure)
    with tempfile.TemporaryDirectory() as folder, open_executor(settings, Location.of(folder)) as executor:
        drawn = sweeper_for(settings, executor)(sweep)
    finished = [Trial({}, last, measure({}, last)), *(t for t in drawn if t.rung == last and t.error is None)]
    return {
        "changes": min(finished, key=lambda trial: trial.figures["score"]).changes,
        "trials": len(drawn),
        "failed": sum(trial.error is not None for trial in drawn),
    }
