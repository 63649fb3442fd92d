"""What the small tables that people type share, such as costs and reason codes: their header and their slips."""

import re
import unicodedata
from collections.abc import Sequence
from difflib import get_close_matches

from diwift_dist.errors import InputError
from diwift_dist.tables.text import clean_name, locate

_ERROR = re.compile(r"#[¡¿]?[^\W\d]\D+(/0!?)?|#{3,}|(Err|Fehler|Erreur|Error): ?\d{3}")
_PLACEHOLDER = re.compile(r"(?i)[-.?\u2010-\u2015\u2212]+|n[./]?a\.?|<na>|nan|null|none|nil|\\n")


def tidy(text: str | None) -> str | None:
    """A name without stray or invisible spaces; None if nothing else is left."""
    return clean_name((text or "").replace("\u200b", "")) or None


def spelling_key(name: str) -> str:
    """What "Blood tests", "blood_tests" and "BloodTests" share."""
    return re.sub(r"[\s_\-\u2010-\u2015]", "", unicodedata.normalize("NFKC", name).casefold()).rstrip(".,;:")


def is_spreadsheet_error(text: str) -> bool:
    """Such as #N/A, #WERT!, #¡DIV/0! or Err:502. Each language has its own, so they are known by their shape."""
    shouted = text == text.upper() or text[0] != "#" or text.endswith(("!", "?")) or "/" in text
    return shouted and _ERROR.fullmatch(text) is not None


def is_placeholder(text: str) -> bool:
    """What people and programs write in a cell that they leave empty, such as a dash or NA."""
    return _PLACEHOLDER.fullmatch(text) is not None


def header_places(header: Sequence[str], names: Sequence[str], what: str) -> dict[str, int]:
    """Where each known heading is. Others, such as notes, are ignored, unless one is a slip for a heading left out."""
    keys = [spelling_key(name) for name in names]
    found = locate(map(spelling_key, header), keys)
    places = {name: found[spelling_key(name)] for name in header if spelling_key(name) in found}
    absent = {spelling_key(name): name for name in header if name not in places}
    for at, key in enumerate(keys):
        if at not in places.values() and (meant := get_close_matches(key, absent, n=1, cutoff=0.75)):
            raise InputError(f"{what} has the heading {names[at]!r}; did you mean {absent[meant[0]]!r}?")
    return places
