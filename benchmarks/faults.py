"""Ray's workers and nodes, killed under a real `diwift run` on two workers: python -m benchmarks.faults [FAULT...]

Each run must end with the very model that an undisturbed `--engine local` run gives, and leave no process behind.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchmarks.drivers import Driver
from benchmarks.pages import markdown_table, page_beside, write_block
from benchmarks.results import Results
from benchmarks.servers import private_variables
from diwift_dist.distributed.executor import CHECKPOINTS
from diwift_dist.distributed.isolation import private_ray_environment, reload_ray_constants
from diwift_dist.environment import environment
from diwift_dist.synthetic import generate

# Pretraining is long enough for a fault to land between two checkpoints; the other stages are short.
_SETTINGS = {
    "pretrain.steps": 1600,
    "pretrain.sync_every": 8,
    "selection.steps": 300,
    "selection.price": 0.005,
    "retrain.steps": 100,
    "engine.cpus": 2,
}
_TRAIN_WORKER, _RUNNING_CHAIN = "ray::RayTrainWorker", "ray::ChainActor.chain"


def _start(out: Path, *options: str) -> Driver:
    arguments = ["run", "table.parquet", "--target=label", "--split-column=split", "--workers=2", f"--out={out}"]
    arguments += [*options, *(f"--set={key}={value}" for key, value in _SETTINGS.items())]
    return Driver(arguments, private_variables(out.with_name("prefect")), out.parent)


def _await(run: Driver, find: Callable[[], Any]) -> Any:
    while not (found := find()):
        if run.process.poll() is not None:
            raise RuntimeError(f"The run ended before the fault could be injected:\n{''.join(run.lines)}")
        time.sleep(0.05)
    return found


def _has_checkpoint(out: Path) -> bool:
    lists = out.glob(f"{CHECKPOINTS}/*/checkpoint_manager_snapshot.json")
    return any("checkpoint_dir_name" in file.read_text() for file in lists)


def _outcome(run: Driver) -> dict[str, Any]:
    status = run.finish()
    print(*run.lines, sep="", file=sys.stderr)
    return {
        "exit_status": status,
        "processes_left": len(run.left_behind(patience=10)),
        "from_checkpoint": any("resumes from its last checkpoint" in line for line in run.lines),
    }


def _titled(title: str, ancestor: int) -> psutil.Process | None:
    for process in psutil.Process(ancestor).children(recursive=True):
        with suppress(psutil.Error):
            if "".join(process.cmdline()).startswith(title):
                return process
    return None


def workers(out: Path) -> dict[str, Any]:
    """A Train worker is killed after a checkpoint; then a LiSSA actor, in the middle of a chain"""
    run = _start(out)
    _await(run, partial(_has_checkpoint, out))
    for title in (_TRAIN_WORKER, _RUNNING_CHAIN):
        _await(run, partial(_titled, title, run.process.pid)).kill()
    return _outcome(run)


@contextmanager
def _three_nodes() -> Iterator[Any]:
    with private_ray_environment() as private, environment(private), reload_ray_constants():
        from ray.cluster_utils import Cluster

        cluster = Cluster(shutdown_at_exit=False)
        try:
            cluster.add_node(num_cpus=0, include_dashboard=False, include_log_monitor=False, no_monitor=True)
            cluster.add_node()
            cluster.add_node()
            yield cluster
        finally:
            cluster.shutdown()


def nodes(out: Path) -> dict[str, Any]:
    """A node is killed during training, and replaced; then one that is running a LiSSA chain, for good"""
    with _three_nodes() as cluster:

        def host_of(title: str) -> Any:
            raylets = {node: node.all_processes["raylet"][0].process.pid for node in cluster.worker_nodes}
            return next((node for node, pid in raylets.items() if _titled(title, pid)), None)

        run = _start(out, f"--address={cluster.address}")
        _await(run, partial(_has_checkpoint, out))
        cluster.remove_node(_await(run, partial(host_of, _TRAIN_WORKER)), allow_graceful=False)
        cluster.add_node()
        cluster.remove_node(_await(run, partial(host_of, _RUNNING_CHAIN)), allow_graceful=False)
        return _outcome(run)


FAULTS = {fault.__name__: fault for fault in (workers, nodes)}


def _model(out: Path) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in out.glob("model/*")}


def _inject(name: str, folder: Path) -> dict[str, Any]:
    undisturbed = folder / "undisturbed"
    if not undisturbed.exists():
        generate("syn3", rows=6000).table.to_parquet(folder / "table.parquet")
        if (run := _start(undisturbed, "--engine=local")).finish():
            raise RuntimeError("".join(run.lines))
    return FAULTS[name](folder / name) | {"same_model": _model(folder / name) == _model(undisturbed)}


def _write_table(results: Results) -> None:
    def row(record: dict[str, Any]) -> list[object]:
        answers = ["yes" if record[name] else "no" for name in ("same_model", "from_checkpoint")]
        return [FAULTS[record["fault"]].__doc__, record["exit_status"], *answers, record["processes_left"]]

    header = ["Fault", "Exit status", "Same model", "Training went back to a checkpoint", "Processes left"]
    rows = [row(record) for name in FAULTS for record in results.records(fault=name)]
    write_block(page_beside(__file__), "faults", markdown_table(header, rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="*", metavar="FAULT", help=f"run these again: {', '.join(FAULTS)}")
    asked, results = parser.parse_args().faults, Results("faults")
    if unknown := set(asked) - set(FAULTS):
        parser.error(f"no such fault: {', '.join(sorted(unknown))}")
    results.discard(lambda record: record["fault"] in asked)
    with tempfile.TemporaryDirectory() as folder:
        for name in asked or FAULTS:
            print(results.run({"fault": name}, partial(_inject, name, Path(folder))), flush=True)
    _write_table(results)
    records = results.records()
    sys.exit(any(each["exit_status"] or each["processes_left"] or not each["same_model"] for each in records))


if __name__ == "__main__":
    main()
