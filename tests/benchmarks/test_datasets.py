import hashlib
import io
import threading
import zipfile
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest

from benchmarks import sources
from benchmarks.datasets import load
from diwift_dist.errors import InputError

BANK = b'"age";"y"\n' + b"".join(b'%d;"%s"\n' % (row, b"no" if row % 4 else b"yes") for row in range(2000))


def zipped(name, content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


@pytest.fixture
def published(tmp_path, monkeypatch):
    """The path of bank's archive on a loopback server, which stands in for its publisher."""
    (tmp_path / "site").mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site"))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    source = replace(
        sources.SOURCES["bank"],
        archive=f"http://127.0.0.1:{server.server_port}/bank.zip",
        checksums={"bank/bank-full.csv": hashlib.sha256(BANK).hexdigest()},
    )
    monkeypatch.setitem(sources.SOURCES, "bank", source)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("DIWIFT_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    archive = tmp_path / "site" / "bank.zip"
    archive.write_bytes(zipped("inner.zip", zipped("bank-full.csv", BANK)))
    yield archive
    server.shutdown()
    server.server_close()


def test_a_table_is_downloaded_once(published):
    first = load("bank").frame
    published.unlink()
    pd.testing.assert_frame_equal(load("bank").frame, first)
    assert first.groupby("split")["label"].agg(["size", "mean"]).T.to_dict("list") == {
        "train": [1200, 0.25],
        "valid": [400, 0.25],
        "test": [400, 0.25],
    }
    assert (load("bank", seed=1).frame["split"] != first["split"]).mean() > 0.4


@pytest.mark.parametrize(
    ("archive", "cause"),
    [
        (zipped("bank-full.csv", BANK + b'1;"no"\n'), "has SHA-256"),
        (zipped("other.csv", BANK), "no longer holds bank-full.csv"),
        (b"<html>Please log in</html>", "Could not download"),
    ],
    ids=["changed", "moved", "not an archive"],
)
def test_a_wrong_download_is_refused_and_not_kept(published, tmp_path, archive, cause):
    published.write_bytes(archive)
    with pytest.raises(InputError, match=cause):
        load("bank")
    assert not list(tmp_path.glob("cache/**/*.csv"))


def test_the_local_folder_comes_first(published, tmp_path):
    with pytest.raises(InputError, match="given split of bank needs"):
        load("bank", given_split=True)
    stored = pd.DataFrame({"x": range(9), "label": np.arange(9) % 2, "split": ["train", "valid", "test"] * 3})
    (tmp_path / "data" / "tables").mkdir(parents=True)
    stored.to_parquet(tmp_path / "data" / "tables" / "bank.parquet")
    pd.testing.assert_frame_equal(load("bank", given_split=True).frame, stored)


def test_a_table_behind_a_login_says_what_to_fetch(published):
    with pytest.raises(InputError, match=r"fetch creditcard.csv, as \$DIWIFT_DATA/raw/credit/creditcard.csv"):
        load("credit")


def test_fresh_splits_keep_the_shift(published):
    first, second = (load("bank_time", seed).frame["split"] for seed in (0, 1))
    assert set(first[:1600]) == set(second[:1600]) == {"train"}
    assert first[1600:].value_counts().to_dict() == {"valid": 80, "test": 320}
    assert (first != second).any()


def test_a_small_table_keeps_its_parents_test_rows(published):
    small, whole = load("bank-600").frame, load("bank").frame
    assert small["split"].value_counts().to_dict() == {"train": 600, "valid": 200, "test": 400}
    assert small.query("split == 'train'")["label"].mean() == 0.25
    assert small.query("split == 'test'")["age"].tolist() == whole.query("split == 'test'")["age"].tolist()
