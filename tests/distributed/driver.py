"""A driver in a process of its own. Each argument is a JSON [out, settings], and gets one line in reply."""

import json
import signal
import sys
import time

from diwift_dist.config import Settings
from diwift_dist.distributed.engine import ray_engine
from diwift_dist.errors import DiwiftError
from diwift_dist.storage import Location
from tests.distributed.support import Cancelled, cancel

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, cancel)
    for out, changes in map(json.loads, sys.argv[1:]):
        stay, look = changes.pop("stay", False), changes.pop("sees", None)
        try:
            with ray_engine(Settings().updated(changes), Location.of(out)) as executor:
                print(executor.sees(Location.of(look)) if look else executor.chains(max, 1, [0, 2]), flush=True)
                if stay:
                    executor.map(time.sleep, [600, 600])
        except (DiwiftError, Cancelled) as error:
            print(f"{type(error).__name__}: {error}".replace("\n", " "), flush=True)
