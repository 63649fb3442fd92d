"""Sharded jobs that suffer a fault, or note what they see."""

import json
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from diwift_dist.errors import DivergenceError
from tests.distributed.support import die_once, sockets_of


@dataclass
class Sabotaged:
    """Runs `job`, but its second worker dies once, in the first exchange after a checkpoint."""

    job: object
    notes: Path
    driver: int

    def __call__(self, group):
        self.group, self.shards, self.checkpointed = group, group.shards, False
        return self.job(self)

    def gather(self, parts):
        if self.checkpointed and self.shards == [1] and not (self.notes / "died").exists():
            (self.notes / "sockets").write_text(json.dumps({"worker": os.getpid(), "all": sockets_of(self.driver)}))
            die_once(self.notes / "died")
        return self.group.gather(parts)

    def restore(self):
        state = self.group.restore()
        with (self.notes / f"starts-{self.shards[0]}").open("a") as starts:
            print(int(state["step"]) if state else 0, file=starts)
        return state

    def checkpoint(self, state):
        # The third report can be made only once the controller has taken in the first.
        for _ in range(3):
            self.group.checkpoint(state)
        self.checkpointed = True


@dataclass
class Counting:
    """Counts to six with a checkpoint at each step. On its way it may cancel the driver, or fail."""

    key: str
    notes: Path
    cancel_driver: int | None = None
    fail: bool = False

    def __call__(self, group):
        start = int((group.restore() or {"step": 0})["step"])
        with (self.notes / "starts").open("a") as starts:
            print(start, file=starts)
        if self.fail:
            raise DivergenceError("the loss is not finite")
        for step in range(start + 1, 7):
            group.checkpoint({"step": torch.tensor(step)})
            if step == 4 and self.cancel_driver:
                os.kill(self.cancel_driver, signal.SIGTERM)
                time.sleep(600)
        return {"step": torch.tensor(6)}
