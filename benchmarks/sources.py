"""The public tables' files: who made them, where they are published, and their checksums."""

import hashlib
import io
import os
import urllib.request
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from diwift_dist.errors import InputError
from diwift_dist.storage import Location


@dataclass(frozen=True)
class Source:
    credit: str
    licence: str
    page: str
    archive: str | None = None  # a zip that needs no login
    checksums: dict[str, str] = field(default_factory=dict)  # SHA-256 of each file, by its path under raw/
    by_hand: str = ""


SOURCES = {
    "adult": Source(
        "B. Becker and R. Kohavi, UCI Machine Learning Repository",
        "CC BY 4.0",
        "https://archive.ics.uci.edu/dataset/2/adult",
        "https://archive.ics.uci.edu/static/public/2/adult.zip",
        {
            "adult/adult.data": "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
            "adult/adult.test": "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05",
        },
    ),
    "bank": Source(
        "S. Moro, R. Laureano and P. Cortez, UCI Machine Learning Repository",
        "CC BY 4.0",
        "https://archive.ics.uci.edu/dataset/222/bank+marketing",
        "https://archive.ics.uci.edu/static/public/222/bank+marketing.zip",
        {"bank/bank-full.csv": "d1513ec63b385506f7cfce9f2c5caa9fe99e7ba4e8c3fa264b3aaf0f849ed32d"},
    ),
    "coat": Source(
        "T. Schnabel, A. Swaminathan, A. Singh, N. Chandak and T. Joachims",
        "CC BY-NC 4.0",
        "https://www.cs.cornell.edu/~schnabts/mnar/",
        "https://www.cs.cornell.edu/~schnabts/mnar/coat.zip",
        {
            "coat/train.ascii": "a87bd9e7eaf3b89f976df3f25d4aa5d5d871be8a00b58947df9e6e015559bd37",
            "coat/test.ascii": "de6714ab105a5e0be8166be7fd313901b29f9a09c3bea307901457d1d71847e6",
            "coat/user_item_features/item_features.ascii": (
                "edea8217ec5606779b4d3bf819f7591dc63bcd5194d619e8048c2322d07630b1"
            ),
            "coat/user_item_features/item_features_map.txt": (
                "2675dfaa38b89a9cbb1997f0cfcd46ed7e0e366dc515d12d95508d1f356e5d25"
            ),
            "coat/user_item_features/user_features.ascii": (
                "d8f9531b601c54a7272602f8b21fa6cb4652cbf122e35d8615ea9645ebbf1b1f"
            ),
            "coat/user_item_features/user_features_map.txt": (
                "3b8c825ad4445d4a46a400629c5fb43c805ff5a7982b2e436b69e7262c8a013a"
            ),
        },
    ),
    "credit": Source(
        "A. Dal Pozzolo, O. Caelen, R. Johnson and G. Bontempi; Worldline and the ULB Machine Learning Group",
        "ODbL 1.0",
        "https://www.kaggle.com/datasets/mlg-ulb/creditcardfraud",
        by_hand="the publisher needs a login: fetch creditcard.csv",
    ),
    "prostate": Source(
        "D. Singh et al., Cancer Cell 1:203 (2002)",
        "none found",
        "https://doi.org/10.1016/S1535-6108(02)00030-2",
        by_hand="write the 102 samples as a gzipped CSV, with a column for each gene and `label` (Tumor or Normal)",
    ),
    "breast_cancer": Source(
        "W. Wolberg, O. Mangasarian and N. Street; shipped with scikit-learn",
        "CC BY 4.0",
        "https://archive.ics.uci.edu/dataset/17/breast+cancer+wisconsin+diagnostic",
    ),
}


def local_folder() -> Path | None:
    """`DIWIFT_DATA`, which may hold tables/NAME.parquet and raw/. It is only ever read."""
    return Path(os.environ["DIWIFT_DATA"]) if os.environ.get("DIWIFT_DATA") else None


def _download_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "diwift-dist"


def _verified(source: Source, name: str, content: bytes, origin: object) -> bytes:
    expected, found = source.checksums.get(name), hashlib.sha256(content).hexdigest()
    if expected not in (None, found):
        raise InputError(f"{name} from {origin} has SHA-256 {found}, not {expected}")
    return content


def _unzip(archive: bytes) -> dict[str, bytes]:
    """Files by their base name, including those of archives within the archive."""
    files = {}
    with zipfile.ZipFile(io.BytesIO(archive)) as opened:
        for name in opened.namelist():
            if not name.startswith("__MACOSX"):
                content = opened.read(name)
                files.update(_unzip(content) if name.endswith(".zip") else {Path(name).name: content})
    return files


def _download(source: Source, url: str) -> None:
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            files = _unzip(response.read())
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"Could not download {url} ({error}); unpack it under $DIWIFT_DATA/raw instead") from None
    for name in source.checksums:
        if Path(name).name not in files:
            raise InputError(f"{url} no longer holds {Path(name).name}")
        Location.of(_download_folder() / "raw" / name).write_bytes(_verified(source, name, files[Path(name).name], url))


def raw_file(table: str, name: str) -> io.BytesIO:
    """A file as published: from the local folder, from an earlier download, or else from the publisher."""
    source, downloaded = SOURCES[table], _download_folder() / "raw" / name
    local = local_folder()
    path = local / "raw" / name if local and (local / "raw" / name).exists() else downloaded
    if not path.exists():
        if source.archive is None:
            raise InputError(f"No copy of {table} ({source.page}): {source.by_hand}, as $DIWIFT_DATA/raw/{name}")
        _download(source, source.archive)
    return io.BytesIO(_verified(source, name, path.read_bytes(), path))
