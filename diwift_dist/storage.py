"""Paths on any pyarrow filesystem."""

import json
import os
import posixpath
import uuid
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pyarrow import fs


@cache
def _filesystem(root: str) -> fs.FileSystem:
    return fs.FileSystem.from_uri(root)[0]


@dataclass(frozen=True)
class Location:
    """A local path or a filesystem URI. It holds only text, so it travels to other processes."""

    uri: str

    @classmethod
    def of(cls, path: "str | os.PathLike[str] | Location") -> "Location":
        if isinstance(path, Location):
            return path
        text = os.fspath(path).removeprefix("file://")
        return cls(text if "://" in text else str(Path(text).expanduser().absolute()))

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
    def filesystem(self) -> fs.FileSystem:
        if self.is_local:
            return fs.LocalFileSystem()
        scheme, query = self.uri.partition("://")[0], self.uri.partition("?")[2]
        return _filesystem(f"{scheme}://{self.path.partition('/')[0]}?{query}")

    def exists(self) -> bool:
        return self.filesystem.get_file_info(self.path).type != fs.FileType.NotFound

    def read_bytes(self) -> bytes:
        with self.filesystem.open_input_stream(self.path, compression=None) as stream:
            return stream.read()

    def write_bytes(self, data: bytes) -> None:
        """Readers see the old content or the new, never a part."""
        if not self.is_local:  # an object appears only when its upload completes
            with self.filesystem.open_output_stream(self.path, compression=None) as stream:
                stream.write(data)
            return
        target = Path(self.path)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
        try:
            draft.write_bytes(data)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    def read_json(self) -> Any:
        return json.loads(self.read_bytes())

    def write_json(self, value: Any) -> None:
        self.write_bytes(json.dumps(value, indent=1, allow_nan=False).encode())
