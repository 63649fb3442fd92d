"""The `prefect` command, made to end with its parent however that ends, and to take its PREFECT_HOME with it."""

import gc
import os
import runpy
import shutil
import sys
import threading


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # the parent holds the other end, and never writes
    shutil.rmtree(os.environ["PREFECT_HOME"], ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    gc.set_threshold(100_000)  # starting makes millions of lasting objects, which would be scanned again and again
    runpy.run_module("prefect", run_name="__main__")
