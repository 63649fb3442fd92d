"""Stand-ins for a trial's fit. They live apart from the tests so that workers start without torch."""

import math
import os
import random
import signal
import time

from tests.distributed.support import die_once


def bowl(changes, rung):
    return {"score": abs(math.log10(changes["a.rate"]) + 2) + 1 / (rung + 1), "pid": os.getpid()}


def troubled(folder, changes, rung):
    rate = changes["a.rate"]
    if rate == 1:
        raise ValueError("too fast")
    if rate == 0.01:
        die_once(folder / "died")
    return {"score": math.nan} if rate == 0.5 else bowl(changes, rung)


def stored(folder, driver, changes, rung):
    """Like a fit behind its stages, it does each piece of work once. It interrupts the driver at the fifth."""
    result = folder / f"{changes['a.rate']}-{rung}.done"
    if not result.exists():
        result.touch()
        if len(list(folder.glob("*.done"))) >= 5 and not (folder / "interrupted").exists():
            (folder / "interrupted").touch()
            os.kill(driver, signal.SIGTERM)
        time.sleep(random.random() / 5)
    return bowl(changes, rung)
