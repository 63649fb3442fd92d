import pandas as pd
import pytest

from diwift_dist.errors import InputError, StorageError
from diwift_dist.model.format import load_model
from diwift_dist.production.model_registry import ModelRegistry
from diwift_dist.production.verdict import Verdict, read_log
from diwift_dist.storage import Location
from tests.flow_support import QUICK_FLAGS, customers, diwift

pytestmark = [pytest.mark.engine, pytest.mark.slow]


def test_a_run_from_and_to_s3_gives_the_local_model_and_resumes(bucket, tmp_path):
    flags = ["--target", "label", "--engine", "local", "--verbose", *QUICK_FLAGS]
    for place in (bucket, Location.of(tmp_path)):
        (place / "table.csv").write_bytes(customers(300).to_csv(index=False).encode())
        diwift("run", place / "table.csv", "--out", place / "run", *flags)
    out = bucket / "run"
    assert load_model(out).digest == load_model(Location.of(tmp_path / "run")).digest

    shard = next(name for name in (out / "stages").file_sizes() if "/train" in name)
    (out / "stages" / shard).write_bytes(b"PAR1")
    _, progress = diwift("run", bucket / "table.csv", "--out", out, "--max-columns", 2, *flags)
    assert "ingest: done" in progress
    assert "pretrain: reused" in progress
    assert len((out / "model").children()) == 2
    assert b"select: done" in (out / "logs/diwift.log").read_bytes()
    assert not (out / ".diwift.lock").exists()
    diwift("influence", out, "--out", tmp_path / "influence.parquet")
    assert len(pd.read_parquet(tmp_path / "influence.parquet")) == (out / "metrics.json").read_json()["rows"]["train"]
    diwift("predict", out, bucket / "table.csv", "--out", bucket / "predictions.csv")
    assert (bucket / "predictions.csv").read_bytes().count(b"\n") == 301


def test_a_bucket_that_does_not_exist_is_one_message(bucket, tmp_path):
    customers(300).to_csv(tmp_path / "table.csv", index=False)
    out = bucket.uri.replace(bucket.name, "absent/run")
    with pytest.raises((InputError, StorageError), match="absent"):
        diwift("run", tmp_path / "table.csv", "--target", "label", "--out", out)


def test_a_registrys_log_grows_on_an_object_store(bucket):
    registry = ModelRegistry(bucket / "home")
    for outcome in ("rejected", "held"):
        registry.conclude(Verdict(outcome=outcome, run=registry.begin("0" * 16), reasons=[]))
    registry.decline()
    assert [event.action for event in read_log(registry.home)] == ["rejected", "held", "declined"]
