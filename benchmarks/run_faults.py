"""Faults injected from outside into real `diwift` processes, with Ray and Prefect. Too slow for the test suite.

python -m benchmarks.run_faults [DRILL...]    results go to benchmarks/results/run_faults.jsonl
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from benchmarks.drivers import Driver
from benchmarks.results import Results
from benchmarks.servers import eventually, prefect_server, private_variables, s3_server
from diwift_dist.storage import Location
from diwift_dist.synthetic import generate

ROOT = Path(__file__).parent.parent
STAGES = ["ingest", "pretrain", "influence", "select", "retrain", "refit", "no_selection", "evaluate", "publish"]
FLAGS = ["--target", "label", "--workers", "2", "--set", "effort=0.2", "--verbose"]
_FULL_DISKS = [  # the stage that must meet it, the bytes left free, and a change that makes that stage run
    ("ingest", 100_000, "--engine local --seed 1"),
    ("pretrain", 20_000, "--engine ray --set network.hidden=50"),
    ("select", 20_000, "--engine local --price 0.01"),
    ("publish", 100_000, "--engine local"),
]
Outcome = dict[str, Any]


def run(folder: Path, out: object, *more: object, table: object = "table.parquet") -> Driver:
    return Driver(["run", table, *FLAGS, "--out", out, *more], private_variables(folder / "prefect"), folder)


def model_of(out: Location) -> bytes:
    """The description holds the weights' checksum."""
    return (out / "model/model.json").read_bytes()


def undisturbed_model(folder: Path) -> bytes:
    assert run(folder, "undisturbed", "--engine", "local").finish() == 0
    return model_of(Location.of(folder / "undisturbed"))


def killed(folder: Path) -> Outcome:
    """SIGKILL the driver as each stage starts, and start the same command again."""
    finished: set[str] = set()
    redone, left = [], []
    for stage in (*STAGES, None):
        driver = run(folder, "run")
        if stage:
            driver.reach(f"{stage}: started")
            driver.process.kill()
        status = driver.finish()
        redone += [name for name in driver.computed() if name in finished]
        finished |= {line.partition(":")[0] for line in driver.lines if ": done in" in line}
        left += driver.left_behind(patience=90)
    same = status == 0 and model_of(Location.of(folder / "run")) == undisturbed_model(folder)
    return {"passed": same and not redone and not left, "same_model": same, "redone": redone, "left_behind": left}


def interrupted(folder: Path) -> Outcome:
    """Ctrl-C while the engines start and during sharded pretraining; SIGTERM while the LiSSA actors work."""
    outcomes = {}
    for moment, number in (("start", signal.SIGINT), ("pretrain", signal.SIGINT), ("select", signal.SIGTERM)):
        driver = run(folder, "run")
        if moment == "start":
            eventually(lambda driver=driver: len(driver.living()) >= 2)
        else:
            driver.reach(f"{moment}: started")
            time.sleep(8 if moment == "pretrain" else 0.5)
        (os.killpg if number == signal.SIGINT else os.kill)(driver.process.pid, number)
        status, said = driver.finish(), driver.lines[-1].strip()
        outcomes[moment] = {"status": status, "said": said, "left_behind": driver.left_behind(patience=2)}
    good = [
        each["status"] == 130 and "Cancelled" in each["said"] and not each["left_behind"] for each in outcomes.values()
    ]
    return {"passed": all(good), **outcomes}


def s3(folder: Path) -> Outcome:
    """Table and run folder on S3. A second run is refused; after SIGKILL, a third takes over the lease."""
    with s3_server() as new_bucket:
        bucket = new_bucket()
        (bucket / "table.parquet").write_bytes((folder / "table.parquet").read_bytes())
        start = partial(run, folder, bucket / "run", table=bucket / "table.parquet")
        first = start()
        eventually((bucket / "run/.diwift.lock").exists)
        second = start()
        refused = second.finish() == 1 and "Another run" in second.lines[-1]
        first.reach("influence: started")
        first.process.kill()
        first.finish()
        third = start()
        same = third.finish() == 0 and model_of(bucket / "run") == undisturbed_model(folder)
    resumed = third.computed()[:1] == ["influence"]
    return {"passed": refused and same and resumed, "second_refused": refused, "same_model": same, "resumed": resumed}


def full_disk(folder: Path) -> Outcome:
    """A finished run on a small tmpfs, then runs that fill it in different stages. Needs the right to mount."""
    disk = folder / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], check=True)
    try:
        assert run(folder, disk / "run", "--engine", "local").finish() == 0
        before, outcomes = model_of(Location.of(disk / "run")), {}
        for stage, free, flags in _FULL_DISKS:
            (disk / "filler").unlink(missing_ok=True)
            (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - free))
            driver = run(folder, disk / "run", *flags.split())
            status, said = driver.finish(), driver.lines[-1].replace(str(folder), "").strip()
            kept = model_of(Location.of(disk / "run")) == before
            clear = status == 1 and "No space left" in said and not any("Traceback" in line for line in driver.lines)
            outcomes[stage] = {
                "clear_error": clear and driver.computed()[-1:] == [stage],
                "model_kept": kept,
                "said": said,
            }
        loads = (
            Driver(["predict", disk / "run", "table.parquet", "--out", "scores.csv"], os.environ, folder).finish() == 0
        )
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
    passed = loads and all(each["clear_error"] and each["model_kept"] for each in outcomes.values())
    return {"passed": passed, "previous_model_scores": loads, **outcomes}


def work_pool(folder: Path) -> Outcome:
    """Deploy prefect.yaml to a process pool. Cancel a retraining on Ray; the next must resume and be promoted."""
    from prefect.client.orchestration import SyncPrefectClient
    from prefect.states import Cancelling

    shutil.copytree(ROOT / "flows", folder / "flows")
    tree = yaml.safe_load((ROOT / "prefect.yaml").read_text())
    (folder / "prefect.yaml").write_text(
        yaml.safe_dump(tree | {"deployments": [tree["deployments"][0] | {"schedules": []}]})
    )
    (folder / "quick.yaml").write_text("effort: 0.2")
    (folder / "prefect").mkdir()
    with prefect_server(folder / "prefect") as variables, SyncPrefectClient(variables["PREFECT_API_URL"]) as client:
        prefect = partial(Driver, variables=variables, folder=folder, module="prefect")
        for arguments in ("work-pool create diwift --type process", "--no-prompt deploy --all"):
            command = prefect(arguments.split())
            assert command.finish() == 0, "".join(command.lines)
        deployment = client.read_deployment_by_name("diwift-retrain/nightly")
        parameters = {"table": "table.parquet", "workers": 2, "config": "quick.yaml"}
        worker = prefect(["worker", "start", "--pool", "diwift"])

        def final_state(run_id: Any) -> str:
            return eventually(lambda: (state := client.read_flow_run(run_id).state).is_final() and state.name, 1200)

        try:
            first = client.create_flow_run_from_deployment(deployment.id, parameters=parameters)
            worker.reach("pretrain: started", unless="Flow run encountered an exception")
            time.sleep(8)
            client.set_flow_run_state(first.id, Cancelling())
            cancelled, left = final_state(first.id), worker.left_behind(patience=60)
            promoted = final_state(client.create_flow_run_from_deployment(deployment.id, parameters=parameters).id)
        finally:
            worker.process.terminate()
            worker.finish()
            worker.left_behind(patience=30)
    resumed = any("ingest: reused" in line for line in worker.lines)
    passed = (cancelled, promoted) == ("Cancelled", "Promoted") and resumed and not left
    return {"passed": passed, "first": cancelled, "left_behind": left, "second": promoted, "resumed": resumed}


DRILLS: dict[str, Callable[[Path], Outcome]] = {
    drill.__name__: drill for drill in (killed, interrupted, s3, full_disk, work_pool)
}


def main(names: list[str]) -> int:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # or a background job's children would ignore Ctrl-C
    results, failed = Results("run_faults"), 0
    for name in names or DRILLS:
        folder = Path(tempfile.mkdtemp(prefix=f"diwift-{name}-"))
        table = generate("syn3", rows=6000).table.drop(columns="split")
        table.assign(id=[f"c{number}" for number in table.index]).to_parquet(folder / "table.parquet")
        outcome = DRILLS[name](folder)
        results.discard(lambda record, name=name: record["drill"] == name)
        print(results.run({"drill": name}, outcome.copy), flush=True)
        if outcome["passed"]:
            shutil.rmtree(folder)
        else:
            failed += 1
            print(f"Its files are kept in {folder}", file=sys.stderr)
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
