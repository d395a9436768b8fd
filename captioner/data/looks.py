"""Finding resized and re-saved copies among photos, by their looks."""

from collections.abc import Sequence

import numpy as np

# A look is a perceptual hash, and then the mean colours of the photo's four quarters.
HASH_BYTES, LOOK_BYTES = 32, 44
# 99% of resized copies differ by less. docs/data.md has the false matches.
_BITS, _SHADES = 12, 6
_NEIGHBOURS = 4
_ONES = np.array([n.bit_count() for n in range(256)], np.uint8)


def as_rows(looks: Sequence[bytes]) -> np.ndarray:
    """[N, LOOK_BYTES], with zeros for one that is unknown."""
    joined = b"".join(look.ljust(LOOK_BYTES, b"\0") for look in looks)
    return np.frombuffer(joined, np.uint8).reshape(-1, LOOK_BYTES)


def of_row(row: np.ndarray) -> bytes:
    return row.tobytes() if row.any() else b""


def alike(looks: Sequence[bytes]) -> set[tuple[bytes, bytes]]:
    """The pairs of different looks that are one photo's, in both orders.

    Two such hashes nearly always share a run of bytes. So they become neighbours when the hashes
    are sorted from that run's start, and only neighbours need be compared.
    """
    rows, pairs = as_rows(looks := sorted(set(looks) - {b""})), set[tuple[int, int]]()
    hashes, colours = rows[:, :HASH_BYTES], rows[:, HASH_BYTES:].astype(np.int16)
    for start in range(HASH_BYTES):
        keys = np.roll(hashes, -start, 1)[:, :8].copy().view(">u8")[:, 0]
        order = np.argsort(keys, kind="stable")
        for step in range(1, _NEIGHBOURS + 1):
            near = abs(colours[order[:-step]] - colours[order[step:]]).max(1) <= _SHADES
            a, b = order[:-step][near], order[step:][near]
            near = _ONES[hashes[a] ^ hashes[b]].sum(1) <= _BITS
            pairs.update(zip(a[near].tolist(), b[near].tolist(), strict=True))
    return {(looks[a], looks[b]) for pair in pairs for a, b in (pair, pair[::-1])}
