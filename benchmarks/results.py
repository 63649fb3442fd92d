"""Every run's result, kept so that a benchmark resumes and its tables can be redrawn without refitting."""

import hashlib
import json
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from diwift_dist.storage import Location

FOLDER = Path(__file__).parent / "results"
Record = dict[str, Any]


def _compact(value: Any) -> Any:
    """Plain JSON values, with six significant digits; NaN and infinity become null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {name: _compact(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_compact(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.6g}") if np.isfinite(value) else None
    return value


class Results:
    """One JSON Lines file, a line for each run. Several processes may fill it at once."""

    def __init__(self, name: str, folder: Path = FOLDER) -> None:
        self.path = folder / f"{name}.jsonl"
        self._locks = folder / ".locks" / name

    def records(self, **wanted: Any) -> list[Record]:
        """The kept records whose fields have these values."""
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        fields = _compact(wanted).items()
        return [record for record in map(json.loads, lines) if fields <= record.items()]

    def run(self, key: Mapping[str, Any], compute: Callable[[], Mapping[str, Any]]) -> Record | None:
        """The record for `key`, computed unless it is kept; None while another process is computing it.

        A record is the key's fields, then the computed ones, then `cpu_seconds` (of this process only).
        """
        digest = hashlib.sha256(json.dumps(_compact(key), sort_keys=True).encode()).hexdigest()[:16]
        claim = FileLock(self._locks / digest)
        try:
            claim.acquire(timeout=0)
        except Timeout:
            return None
        try:
            if kept := self.records(**key):
                return kept[0]
            start = time.process_time()
            record = _compact({**key, **compute(), "cpu_seconds": round(time.process_time() - start, 2)})
            self._rewrite(lambda records: [*records, record])
            return record
        finally:
            claim.release()

    def discard(self, unwanted: Callable[[Record], bool]) -> None:
        self._rewrite(lambda records: [record for record in records if not unwanted(record)])

    def _rewrite(self, change: Callable[[list[Record]], list[Record]]) -> None:
        with FileLock(self._locks / "file"):
            lines = sorted(json.dumps(record, separators=(",", ":")) + "\n" for record in change(self.records()))
            Location.of(self.path).write_bytes("".join(lines).encode())
