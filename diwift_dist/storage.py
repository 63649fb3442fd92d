"""Paths on any pyarrow filesystem."""

import hashlib
import json
import os
import posixpath
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pyarrow import ArrowException, fs

from diwift_dist.errors import InputError, StorageError

_BLOCK_BYTES = 1 << 22


@cache
def _filesystem(root: str) -> fs.FileSystem:
    try:
        return fs.FileSystem.from_uri(root)[0]
    except (ArrowException, OSError) as error:
        raise InputError(f"Cannot open {root.rstrip('?')}: {error}") from None


@contextmanager
def storage_errors(action: str) -> Iterator[None]:
    """Turn a full disk, a missing permission or a failed upload into a message that names what was being done."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot {action}: {error}") from error


@dataclass(frozen=True)
class Location:
    """A local path or a filesystem URI. It holds only text, so it travels to other processes."""

    uri: str

    @classmethod
    def of(cls, path: "str | os.PathLike[str] | Location") -> "Location":
        if isinstance(path, Location):
            return path
        text = os.fspath(path).removeprefix("file://")
        if "://" not in text:
            return cls(str(Path(text).expanduser().absolute()))
        if text.startswith("s3://") and "@" in text.removeprefix("s3://").partition("/")[0]:
            raise InputError("Paths are saved and logged, so keep keys out of an s3:// address; set AWS_ACCESS_KEY_ID")
        return cls(text)

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> "Location":
        if self.is_local:
            return Location(posixpath.join(self.uri, name))
        base, mark, query = self.uri.partition("?")
        return Location(posixpath.join(base, name) + mark + query)

    @property
    def is_local(self) -> bool:
        return "://" not in self.uri

    @property
    def path(self) -> str:
        """The path within `filesystem`."""
        return self.uri if self.is_local else self.uri.partition("://")[2].partition("?")[0].rstrip("/")

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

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
        scheme, query = self.uri.partition("://")[0], self.uri.partition("?")[2]
        return _filesystem(f"{scheme}://{self.path.partition('/')[0]}?{query}")

    def exists(self) -> bool:
        return self.filesystem.get_file_info(self.path).type != fs.FileType.NotFound

    def is_folder(self) -> bool:
        return self.filesystem.get_file_info(self.path).type == fs.FileType.Directory

    def children(self) -> list["Location"]:
        """The files and folders directly inside, by name; none if the folder is absent."""
        entries = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return [self / name for name in sorted(entry.base_name for entry in entries)]

    def file_sizes(self) -> dict[str, int]:
        """Every file below this folder, by its relative path."""
        entries = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=True))
        return dict(
            sorted((posixpath.relpath(entry.path, self.path), entry.size) for entry in entries if entry.is_file)
        )

    def checksum(self) -> str:
        """SHA-256 of a file of any size."""
        digest = hashlib.sha256()
        with self.filesystem.open_input_stream(self.path, compression=None) as stream:
            while block := stream.read(_BLOCK_BYTES):
                digest.update(block)
        return digest.hexdigest()

    def make_folder(self) -> None:
        if self.is_local:  # an object store has no folders to make
            self.filesystem.create_dir(self.path)

    def remove(self) -> None:
        """Delete a file, or a folder with all that it holds. What is absent is no error."""
        with suppress(FileNotFoundError):
            (self.filesystem.delete_dir if self.is_folder() else self.filesystem.delete_file)(self.path)

    def move_to(self, target: "Location") -> None:
        """Put this file in the place of another. Readers of `target` see the old content or the new."""
        self.filesystem.move(self.path, target.path)

    def read_bytes(self) -> bytes:
        with self.filesystem.open_input_stream(self.path, compression=None) as stream:
            return stream.read()

    def write_bytes(self, data: bytes) -> None:
        """Readers see the old content or the new, never a part."""
        with storage_errors(f"write {self}"):
            if not self.is_local:  # an object appears only when its upload completes
                with self.filesystem.open_output_stream(self.path, compression=None) as stream:
                    stream.write(data)
                return
            target = Path(self.path)
            target.parent.mkdir(parents=True, exist_ok=True)
            draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
            try:
                with draft.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())  # or a power cut could keep the rename and lose the content
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)

    def read_json(self) -> Any:
        return json.loads(self.read_bytes())

    def write_json(self, value: Any) -> None:
        self.write_bytes(json.dumps(value, indent=1, allow_nan=False).encode())
