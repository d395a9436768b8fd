"""How a photo's look is stored. `ciic` makes looks, and finds resized copies by them."""

from collections.abc import Sequence

import numpy as np

# A look is a perceptual hash, and then the mean colours of the photo's four quarters.
HASH_BYTES, LOOK_BYTES = 32, 44


def as_rows(looks: Sequence[bytes]) -> np.ndarray:
    """[N, LOOK_BYTES], with zeros for one that is unknown."""
    joined = b"".join(look.ljust(LOOK_BYTES, b"\0") for look in looks)
    return np.frombuffer(joined, np.uint8).reshape(-1, LOOK_BYTES)


def of_row(row: np.ndarray) -> bytes:
    return row.tobytes() if row.any() else b""
