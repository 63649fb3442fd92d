"""Time diwift-dist and each peer in turn, keep every repeat, and redraw the table in docs/speed.md."""

import argparse
import tempfile
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.pages import DOCS, write_block
from benchmarks.results import FOLDER, Results
from benchmarks.speed import engines, epoch, influence, models, page
from benchmarks.speed.bench import Bench
from diwift_dist.networks.runtime import one_thread

PARTS = {
    "fit": models.fitting,
    "score": models.scoring,
    "influence": influence.cells,
    "solve": influence.solve,
    "epoch": epoch.epoch,
    "workers": engines.workers,
    "overhead": engines.overhead,
}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--pydvl-python", type=Path, help="the interpreter of an environment that has pyDVL")
    parser.add_argument("--repeats", type=int, help="of every contender; those that are kept count towards it")
    parser.add_argument("--quick", action="store_true", help="a trial on a few rows, which keeps and redraws nothing")
    options = parser.parse_args(arguments)
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    if options.pydvl_python and not options.pydvl_python.exists():
        parser.error(f"{options.pydvl_python} does not exist")

    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1), one_thread():
        results = Results("speed", Path(scratch) if options.quick else FOLDER)
        bench = Bench(results, options.quick, options.repeats, options.pydvl_python)
        for part in options.parts:
            PARTS[part](bench)
            if not options.quick:
                write_block(DOCS / "speed.md", "speed", page.table(results.records()))
        print(page.table(results.records()))


if __name__ == "__main__":
    main()
