"""An encoder's outputs, kept by the pixels that gave them, so that a photo is encoded once."""

import contextlib
import hashlib
import logging
import os
import shutil
from collections import OrderedDict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from captioner.storage.writing import atomic_write

from ..photos import Pixels

logger = logging.getLogger(__name__)

Tokens = NDArray[np.float16]

# Enough for two views to share a batch.
_IN_MEMORY = 32
# Other processes write too, so the files are counted again after this many.
_WRITES_PER_COUNT = 200
_LEAVE_FREE = 2 * 10**9


class TokenCache:
    def __init__(self, fingerprint: str) -> None:
        self.fingerprint = fingerprint
        self.recent: OrderedDict[str, Tokens] = OrderedDict()
        self.folder: Path | None = None
        self.budget, self.writes_left, self.full = 0, 0, False

    def use_disk(self, folder: Path, gigabytes: float) -> None:
        """Keep tokens in `folder` too, until it holds that much or is removed."""
        self.folder, self.budget = folder, int(gigabytes * 10**9)
        self.writes_left, self.full = 0, not self.budget
        if self.budget:
            folder.mkdir(parents=True, exist_ok=True)

    def key(self, square: Pixels) -> str:
        return hashlib.sha256(self.fingerprint.encode() + square.tobytes()).hexdigest()[:32]

    def get(self, key: str) -> Tokens | None:
        if key not in self.recent and self.folder:
            # A file that a crash cut short is only a miss.
            with contextlib.suppress(OSError, EOFError, ValueError):
                self._remember(key, np.load(self.folder / f"{key}.npy"))
        return self.recent.get(key)

    def put(self, key: str, tokens: Tokens) -> None:
        self._remember(key, tokens)
        if self.folder and self.folder.is_dir() and self._has_room(self.folder, tokens.nbytes):
            with (
                atomic_write(self.folder / f"{key}.npy", sync=False, shared=True) as partial,
                partial.open("wb") as file,
            ):
                np.save(file, tokens)
            self.writes_left -= 1

    def remove(self, keys: Iterable[str]) -> None:
        """Free the disk of these."""
        if self.folder:
            for key in keys:
                (self.folder / f"{key}.npy").unlink(missing_ok=True)

    def _remember(self, key: str, tokens: Tokens) -> None:
        self.recent[key] = tokens
        if len(self.recent) > _IN_MEMORY:
            self.recent.popitem(last=False)

    def _has_room(self, folder: Path, size: int) -> bool:
        if not self.writes_left and not self.full:
            size += 128  # The header of a .npy file.
            used = size * sum(1 for _ in os.scandir(folder))
            room = min(self.budget - used, shutil.disk_usage(folder).free - _LEAVE_FREE)
            self.writes_left = max(0, min(_WRITES_PER_COUNT, room // size))
            self.full = not self.writes_left
            if self.full:
                logger.warning(
                    "%s is full at %.1f GB, so further photos are encoded each time they are "
                    "needed. If the disk has room, raise IOD.ENCODER.CACHE_GB or --cache-gb.",
                    *(folder, used / 10**9),
                )
        return not self.full
