"""Seeds that follow from what is being drawn, and not from its place in a job."""

import hashlib


def seed_from(*parts: object) -> int:
    """A 63-bit seed from the text of each part, the same in every process."""
    text = "\0".join(map(str, parts))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "big") >> 1
