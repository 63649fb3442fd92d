"""A PostgreSQL server of the tests' own, on loopback. Each test process that asks for it starts one."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pytest

USER, PASSWORD = "analyst", "s3cret/p@ss w0rd"  # a password that a URI must escape
_ONLY_FOR_TESTS = ["-c", "fsync=off", "-c", "unix_socket_directories=", "-c", "listen_addresses=127.0.0.1"]


@dataclass(frozen=True)
class Postgres:
    port: int

    @property
    def address(self):
        """Its URI without the password."""
        return f"postgresql://{USER}@127.0.0.1:{self.port}/postgres"

    @property
    def uri(self):
        return self.address.replace("@", f":{quote(PASSWORD, safe='')}@")

    def connect(self):
        """A DB-API connection that commits each statement."""
        from adbc_driver_postgresql import dbapi

        return dbapi.connect(self.uri, autocommit=True)

    def run(self, *statements):
        """Run these in one session. Gives the rows of the last as an Arrow table."""
        with self.connect() as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return cursor.fetch_arrow_table()

    def load(self, name, table):
        """Store an Arrow table, in place of any of that name."""
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.adbc_ingest(name, table, mode="replace")


@pytest.fixture(scope="session")
def postgres():
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if initdb is None:
        pytest.skip("No PostgreSQL server is installed: initdb is neither on PATH nor under /usr/lib/postgresql")
    programs = Path(initdb).resolve().parent
    with tempfile.TemporaryDirectory(prefix="postgres-") as name:  # other users cannot enter pytest's own folder
        folder, process = Path(name), {"cwd": name, "env": {**os.environ, "LC_ALL": "C"}}
        (folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            process |= {"user": "nobody", "extra_groups": []}
            for path in (folder, folder / "password"):
                shutil.chown(path, "nobody")
        options = ["--username", USER, "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-sync"]
        subprocess.run([programs / "initdb", *options, "data"], check=True, stdout=subprocess.DEVNULL, **process)
        server, port = _start(programs, folder, process)
        try:
            yield Postgres(port)
        finally:
            server.send_signal(signal.SIGINT)  # which does not wait for clients
            server.wait()


def _start(programs, folder, process):
    for _ in range(3):  # another process may take a free port first
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        with (folder / "log").open("w") as log:
            command = [programs / "postgres", "-D", "data", "-p", str(port), *_ONLY_FOR_TESTS]
            server = subprocess.Popen(command, stdout=log, stderr=log, **process)
        while server.poll() is None:
            if "ready to accept connections" in (folder / "log").read_text():
                return server, port
            time.sleep(0.05)
    raise RuntimeError(f"PostgreSQL did not start:\n{(folder / 'log').read_text()}")
