"""What the commands that fit many models into one folder have in common."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from diwift_dist.cli.console import console_log

if TYPE_CHECKING:
    from diwift_dist.config import Settings
    from diwift_dist.executor import Executor
    from diwift_dist.stages import Stages
    from diwift_dist.storage import Location
    from diwift_dist.tables.dataset import Dataset

logger = logging.getLogger(__name__)

ONE_PLAIN_FIT = {"tuning.trials": 0, "stability.bootstraps": 0, "stability.previous": None}
"""An earlier run's config.json may ask for more than the plain fits that are compared."""


@contextmanager
def open_study(
    settings: "Settings", out: "Location", verbose: bool
) -> Iterator[tuple["Dataset", "Executor", "Stages"]]:
    """The table, the engine and the stages of a run folder, so that a later run into it finds its fits done."""
    from diwift_dist.distributed.factory import open_executor
    from diwift_dist.networks.runtime import one_thread
    from diwift_dist.pipeline.dataset import ingested
    from diwift_dist.runs.folder import RunFolder

    with (
        RunFolder.open(out) as folder,
        console_log(out, verbose),
        one_thread(),
        open_executor(settings, out) as executor,
    ):
        data = ingested(settings, folder.stages, executor)
        for notice in data.notices:
            logger.info("%s", notice)
        yield data, executor, folder.stages
