"""The file formats. A new one is a module beside this and an entry in FORMATS; help texts and messages follow.

The module has `recognises(Opening) -> bool` and `open_file(Opening) -> TableFile`. If the format can be written, it
also has `open_writer(stream, schema, ending)`, whose result has `write_table` and `close`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType


@dataclass(frozen=True)
class Format:
    """A file is read by what it holds. Its endings only tell when a folder has the same rows twice.

    written: the endings of outputs in this format.
    text: whether it has an encoding. Such an output may be compressed, and its text is made safe for spreadsheets.
    """

    name: str
    module_name: str
    endings: tuple[str, ...]
    written: tuple[str, ...] = ()
    text: bool = False

    @property
    def module(self) -> ModuleType:
        """Imported on first use, so that `diwift --help` can list the formats without loading Arrow."""
        return import_module(f"{__package__}.{self.module_name}")


FORMATS = (  # the first that recognises a file reads it, and those of text are tried last
    Format("Parquet", "parquet", (".parquet",), written=(".parquet",)),
    Format("xlsx", "xlsx", (".xlsx",)),
    Format("JSON Lines", "jsonl", (".jsonl", ".json"), text=True),
    Format("CSV/TSV", "csv", (".csv", ".tsv", ".txt"), written=(".csv", ".tsv"), text=True),
)
OUTPUTS = {ending: each for each in FORMATS for ending in each.written}
OUTPUTS |= {f"{ending}.gz": each for ending, each in OUTPUTS.items() if each.text}


def _either(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} or {words[-1]}"


FORMAT_NAMES, OUTPUT_ENDINGS = _either([each.name for each in FORMATS]), _either(list(OUTPUTS))
