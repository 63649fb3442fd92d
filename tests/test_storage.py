import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import fs

from benchmarks.servers import s3_server
from diwift_dist.errors import DiwiftError, InputError, StorageError
from diwift_dist.storage import Location
from diwift_dist.tables.io.files import table_writer
from tests.flow_support import customers, diwift

PIECE = pa.table({"a": [1, 2]})


@pytest.mark.parametrize(
    "uri",
    [
        "abfss://container@account.dfs.core.windows.net/runs/first%20try",
        "abfs://account.blob.core.windows.net/container/runs",
        "mock://host:8020/runs/100%25",
    ],
)
def test_the_path_is_pyarrows_own(uri):
    """Making these filesystems connects to nothing."""
    assert Location.of(uri).path == fs.FileSystem.from_uri(uri)[1]


def test_names_are_escaped_in_a_uri_and_plain_in_its_path():
    file = Location.of("s3://bucket/first%20try?region=eu-west-1") / "city=New%20York/why?.csv"
    assert (file.path, file.name) == ("bucket/first try/city=New%20York/why?.csv", "why?.csv")
    assert file.parent.uri == "s3://bucket/first%20try/city=New%2520York?region=eu-west-1"
    assert Location.of("file:///data/a%20b").path == Location.of("file://localhost/data/a b").path == "/data/a b"
    assert Location.of("/data/a%20b").path == "/data/a%20b"


@pytest.mark.parametrize("uri", ["abfs://account:secret@container/run", "abfs://account/container/run?sv=1&sig=secret"])
def test_a_key_in_any_address_is_refused_without_being_shown(uri):
    with pytest.raises(InputError, match="keep keys out") as raised:
        Location.of(uri)
    assert "secret" not in str(raised.value)


WRITER = """
import sys
from diwift_dist.storage import Location

with Location.of(sys.argv[1]).replacing() as draft:
    draft.write_text("half")
    print(draft, flush=True)
    sys.stdin.read()
"""


def test_a_draft_stays_while_its_writer_lives_and_goes_with_the_next_write_after_a_kill(tmp_path):
    command, out = [sys.executable, "-c", WRITER, tmp_path / "out.csv"], Location.of(tmp_path / "out.csv")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as other:
        draft = Path(other.stdout.readline().strip())
        with table_writer(out) as writer:
            writer.write(PIECE)
        assert draft.read_text() == "half"
        other.kill()
    (tmp_path / ".draft-of-a-letter").write_text("the user's")
    (tmp_path / f".draft-{'a' * 32}").write_text("left by 0.2.1, with no lock")
    (out.parent / "report.html").write_bytes(b"")
    assert sorted(file.name for file in tmp_path.iterdir()) == [".draft-of-a-letter", "out.csv", "report.html"]


def test_of_two_writers_of_one_file_the_later_to_finish_wins_whole(tmp_path):
    out = Location.of(tmp_path / "out.csv")
    with table_writer(out) as slow:
        slow.write(PIECE)
        out.write_bytes(b"quick")
        assert out.read_bytes() == b"quick"
        slow.write(PIECE)
    assert (out.read_bytes(), out.parent.children()) == (b'"a"\n1\n2\n1\n2\n', [out])


@pytest.fixture(scope="module")
def bucket():
    with s3_server() as new_bucket:
        yield new_bucket()


@pytest.fixture(scope="module")
def forbidden(bucket):
    """A bucket on a server that answers every request with 403."""

    class Refusal(BaseHTTPRequestHandler):
        def refuse(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(403)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = refuse

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Refusal) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield Location.of(f"s3://bucket?endpoint_override=127.0.0.1:{server.server_port}&scheme=http&region=us-east-1")
        server.shutdown()


@pytest.mark.engine
def test_an_output_is_uploaded_without_a_copy_on_the_server_which_s3_limits_to_5_gb(bucket, monkeypatch):
    from moto.s3.models import S3Backend

    monkeypatch.setattr(S3Backend, "copy_object", lambda *arguments, **options: pytest.fail("copied"))
    out = bucket / "scores" / "100% of it.csv"
    with table_writer(out) as writer:
        writer.write(PIECE)
    with pytest.raises(KeyboardInterrupt), table_writer(out):
        raise KeyboardInterrupt
    assert out.parent.children() == [out]
    assert out.read_bytes() == b'"a"\n1\n2\n'


@pytest.mark.engine
def test_a_finished_output_that_cannot_be_uploaded_is_kept(forbidden, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(StorageError, match="Access was denied") as raised, (forbidden / "out.csv").replacing() as draft:
        draft.write_text("finished")
    Location.of(tmp_path / "another.csv").write_bytes(b"")
    assert Path(str(raised.value).rpartition("kept as ")[2]).read_text() == "finished"


@pytest.mark.engine
@pytest.mark.parametrize(
    "command",
    [
        "run {remote} --target label --engine local --out {folder}",
        "run {table} --target label --engine local --out {remote}",
        "run {table} --target label --engine local --previous {remote} --out {folder}",
        "run {table} --config {remote} --out {folder}",
        "inspect {remote}",
        "predict {remote} {table} --out {folder}.csv",
        "predict {folder} {table} --out {remote}",
        "influence {remote} --out {folder}.csv",
        "history {remote}",
        "rollback {remote}",
    ],
)
def test_a_refusal_is_one_line_with_the_remedy(forbidden, tmp_path, command):
    places = {"remote": forbidden / "a.csv", "table": tmp_path / "table.csv", "folder": tmp_path / "run"}
    customers(200).to_csv(places["table"], index=False)
    with pytest.raises(DiwiftError, match=r"^[^\n]*s3://bucket/a.csv[^\n]*Access was denied: check[^\n]*$"):
        diwift(*(word.format(**places) for word in command.split()))
