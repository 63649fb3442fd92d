"""Paths on any pyarrow filesystem."""

import errno
import hashlib
import json
import os
import posixpath
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from filelock import FileLock
from pyarrow import ArrowException, fs

from diwift_dist.errors import InputError, RemoteStorageError, StorageError

_UNESCAPED = "/=:@+,$&;!*'()"  # legal in the path of a URI
_DRAFT_OR_ITS_LOCK = re.compile(r"\.(?:draft|diwift-writing)-([0-9a-f]{32})")
_REMEDIES = {
    r"ACCESS_DENIED|AccessDenied|Forbidden|PERMISSION_DENIED|status 403|\(403\)|INVALID_ACCESS_KEY|InvalidAccessKey"
    r"|SIGNATURE_DOES_NOT|SignatureDoesNot|ExpiredToken|Unable to locate credentials": (
        "Access was denied: check that this machine's credentials (for S3, AWS_PROFILE, AWS_ACCESS_KEY_ID or the "
        "instance's role) are current, and may list, read, write and delete there."
    ),
    r"NETWORK_CONNECTION|Could not connect": "The store did not answer: check the address, the region and the network.",
}


def describe_failure(error: Exception) -> str:
    """A store's own message on one line, followed by the remedy if one is known."""
    text = " ".join(str(error).split())
    remedy = next((remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, text)), None)
    return f"{text.rstrip('.')}. {remedy}" if remedy and remedy not in text else text


@cache
def _open_store(scheme: str, authority: str, query: str) -> tuple[fs.FileSystem, str]:
    """A store's filesystem, and the prefix of its paths: a bucket or container with a slash, or for HDFS a slash."""
    try:
        filesystem, path = fs.FileSystem.from_uri(f"{scheme}://{authority}/x?{query}".removesuffix("?"))
    except (ArrowException, OSError) as error:
        raise InputError(f"Cannot open {scheme}://{authority}: {describe_failure(error)}") from None
    return filesystem, path.removesuffix("x")


@contextmanager
def storage_errors(action: str) -> Iterator[None]:
    """Turn a full disk, a missing permission or a failed upload into a message that names what was being done."""
    try:
        yield
    except RemoteStorageError:
        raise
    except OSError as error:
        raise StorageError(f"Cannot {action}: {describe_failure(error)}") from error


@contextmanager
def passing_lock(file: Path, *, wait: bool = True) -> Iterator[bool]:
    """Hold a lock whose file goes when the block ends. The kernel drops the lock if this process dies.

    Yields False if another holds it and `wait` is off, or if the filesystem has no locks.
    """
    with ExitStack() as stack:
        held = False
        try:
            stack.enter_context(FileLock(file, mode=0o666, blocking=wait, poll_interval=0.005))  # for any user
        except OSError as error:  # filelock's Timeout is one
            if error.errno in (errno.ENOLCK, errno.EOPNOTSUPP):
                _discard(file)
        else:
            stack.callback(_discard, file)
            held = True
        yield held


@contextmanager
def _draft_in(folder: Path) -> Iterator[Path]:
    """A hidden name to write under. The drafts that killed writers left in the folder are removed first.

    A live writer holds a lock beside its draft, and not on it, since SMB lets no other handle write a locked file.
    """
    with suppress(OSError):
        for key in {found[1] for name in os.listdir(folder) if (found := _DRAFT_OR_ITS_LOCK.fullmatch(name))}:
            with passing_lock(folder / f".diwift-writing-{key}", wait=False) as abandoned:
                if abandoned:
                    _discard(folder / f".draft-{key}")
    key = uuid.uuid4().hex
    with passing_lock(folder / f".diwift-writing-{key}"):
        try:
            yield folder / f".draft-{key}"
        finally:
            _discard(folder / f".draft-{key}")


def _discard(file: Path) -> None:
    with suppress(OSError):
        file.unlink()


def _put_in_place(draft: Path, target: str) -> None:
    with draft.open("r+b") as file:
        os.fsync(file.fileno())  # or a power cut could keep the rename and lose the content
    draft.replace(target)


@dataclass(frozen=True)
class Location:
    """A local path or a filesystem URI. It holds only text, so it travels to other processes.

    In a URI, as for pyarrow, %20 is a space and %25 a percent sign.
    """

    uri: str

    @classmethod
    def of(cls, path: "str | os.PathLike[str] | Location") -> "Location":
        if isinstance(path, Location):
            return path
        text = os.fspath(path)
        if text.startswith("file://"):
            return cls(str(Path(unquote(re.sub("^file://(localhost(?=/))?", "", text))).expanduser().absolute()))
        if "://" not in text:
            return cls(str(Path(text).expanduser().absolute()))
        scheme, authority, _, query = cls(text)._parts()
        user = authority.rpartition("@")[0]
        if scheme == "s3" and user:
            raise InputError("Paths are saved and logged, so keep keys out of an s3:// address; set AWS_ACCESS_KEY_ID")
        if ":" in user or re.search(r"(?i)(^|&)(sig|pwd|\w*password)=", query):
            raise InputError(
                f"Paths are saved and logged, so keep keys out of a {scheme}:// address; use the environment"
            )
        return cls(text)

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> "Location":
        if self.is_local:
            return Location(posixpath.join(self.uri, name))
        base, mark, query = self.uri.partition("?")
        return Location(posixpath.join(base, quote(name, _UNESCAPED)) + mark + query)

    @property
    def is_local(self) -> bool:
        return "://" not in self.uri

    @property
    def path(self) -> str:
        """The path within `filesystem`."""
        if self.is_local:
            return self.uri
        scheme, authority, key, query = self._parts()
        # Opening a bucket asks AWS for its region, which comparing two paths should not need.
        prefix = f"{authority}/" if scheme == "s3" else _open_store(scheme, authority, query)[1]
        return (prefix + key).rstrip("/") or prefix

    @property
    def name(self) -> str:
        return posixpath.basename(self.uri if self.is_local else "/".join(self._parts()[1:3]).rstrip("/"))

    @property
    def parent(self) -> "Location":
        """The folder that holds this one. A root or a bucket is its own parent."""
        if self.is_local:
            return Location(posixpath.dirname(self.uri))
        base, mark, query = self.uri.partition("?")
        scheme, _, path = base.rstrip("/").partition("://")
        return Location(f"{scheme}://{posixpath.dirname(path) or path}{mark}{query}")

    @property
    def filesystem(self) -> fs.FileSystem:
        if self.is_local:
            return fs.LocalFileSystem()
        scheme, authority, _, query = self._parts()
        return _open_store(scheme, authority, query)[0]

    def _parts(self) -> tuple[str, str, str, str]:
        """A URI's scheme, authority, decoded path without its first slash, and query."""
        scheme, _, rest = self.uri.partition("://")
        base, _, query = rest.partition("?")
        authority, _, key = base.partition("/")
        return scheme, authority, unquote(key), query

    @contextmanager
    def _store_errors(self, action: str) -> Iterator[None]:
        """Any call to a remote store can be refused, even one that only asks whether a file exists."""
        try:
            yield
        except OSError as error:
            if self.is_local or isinstance(error, FileNotFoundError | RemoteStorageError):
                raise
            raise RemoteStorageError(f"Cannot {action} {self}: {describe_failure(error)}") from error

    def _type(self) -> fs.FileType:
        with self._store_errors("look up"):
            return self.filesystem.get_file_info(self.path).type

    def _entries(self, *, recursive: bool) -> list[fs.FileInfo]:
        with self._store_errors("list"):
            return self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=recursive))

    def exists(self) -> bool:
        return self._type() != fs.FileType.NotFound

    def is_folder(self) -> bool:
        return self._type() == fs.FileType.Directory

    def children(self) -> list["Location"]:
        """The files and folders directly inside, by name; none if the folder is absent."""
        return [self / name for name in sorted(entry.base_name for entry in self._entries(recursive=False))]

    def file_sizes(self) -> dict[str, int]:
        """Every file below this folder, by its relative path."""
        files = [entry for entry in self._entries(recursive=True) if entry.is_file]
        return dict(sorted((posixpath.relpath(file.path, self.path), file.size) for file in files))

    def file_times(self) -> dict[str, float]:
        """When each file directly inside was last written, in seconds by the storage's own clock."""
        files = [entry for entry in self._entries(recursive=False) if entry.is_file]
        return {file.base_name: (file.mtime_ns or 0) / 1e9 for file in files}

    def checksum(self) -> str:
        """SHA-256 of a file of any size."""
        with self._store_errors("read"), self.filesystem.open_input_stream(self.path, compression=None) as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    def make_folder(self) -> None:
        if self.is_local:  # an object store has no folders to make
            self.filesystem.create_dir(self.path)

    def remove(self) -> None:
        """Delete a file, or a folder with all that it holds. What is absent is no error."""
        with self._store_errors("delete"), suppress(FileNotFoundError):
            (self.filesystem.delete_dir if self.is_folder() else self.filesystem.delete_file)(self.path)

    def move_to(self, target: "Location") -> None:
        """Put this file in the place of another. Readers of `target` see the old content or the new.

        S3 moves no object over 5 GB, so a file that may be large is written with `replacing`.
        """
        with target._store_errors("write"):
            self.filesystem.move(self.path, target.path)

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """A local draft to write, of any size. It takes this file's place if the block ends without an error.

        A store receives it as one upload, which appears only when complete. If that fails, the draft is kept.
        """
        with storage_errors(f"write {self}"):
            self.parent.make_folder()
        with _draft_in(Path(self.parent.path if self.is_local else tempfile.gettempdir())) as draft:
            with storage_errors(f"write {self}"):
                draft.touch(0o666 if self.is_local else 0o600)  # other users share the temporary folder
            yield draft
            try:
                if self.is_local:
                    _put_in_place(draft, self.path)
                else:
                    fs.copy_files(str(draft), self.path, fs.LocalFileSystem(), self.filesystem)
            except OSError as error:
                message = f"Cannot write {self}: {describe_failure(error).rstrip('.')}"
                with suppress(OSError):
                    kept = draft.replace(draft.with_name(f"diwift-{draft.name[-8:]}-{self.name}"))
                    message += f". The finished file is kept as {kept}"
                raise StorageError(message) from error

    def read_bytes(self) -> bytes:
        with self._store_errors("read"), self.filesystem.open_input_stream(self.path, compression=None) as stream:
            return stream.read()

    def write_bytes(self, data: bytes) -> None:
        """Readers see the old content or the new, never a part."""
        with storage_errors(f"write {self}"):
            if not self.is_local:  # an object appears only when its upload completes
                with self.filesystem.open_output_stream(self.path, compression=None) as stream:
                    stream.write(data)
                return
            folder = Path(self.path).parent
            folder.mkdir(parents=True, exist_ok=True)
            with _draft_in(folder) as draft:
                draft.write_bytes(data)
                _put_in_place(draft, self.path)

    def read_json(self) -> Any:
        return json.loads(self.read_bytes())

    def write_json(self, value: Any) -> None:
        self.write_bytes(json.dumps(value, indent=1, allow_nan=False).encode())
