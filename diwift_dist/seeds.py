"""Independent random streams, named by stage and index."""

import hashlib


def derive_seed(seed: int, *path: str | int) -> int:
    """A 63-bit seed that depends only on its arguments, in any process."""
    name = "/".join(str(part) for part in (seed, *path))
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) >> 1
