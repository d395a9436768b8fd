"""What the plugin takes from the program that trains it, so that both do these things alike."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .datasets import PhotoLoader


class Host(NamedTuple):
    load_photo: PhotoLoader
    # A hash of each file's content.
    photo_digests: Callable[[list[str]], list[int]]
    # Yields a temporary path that becomes the given one if the block succeeds.
    atomic_write: Callable[[Path], AbstractContextManager[Path]]
    # Opens a block that puts off signals, and yields a call that says whether one has come.
    defer_stop: Callable[[], AbstractContextManager[Callable[[], bool]]]

    def save(self, payload: dict[str, Any], path: Path) -> None:
        with self.atomic_write(path) as partial, partial.open("wb") as file:
            torch.save(payload, file)

    def write(self, text: str, path: Path) -> None:
        with self.atomic_write(path) as partial:
            partial.write_text(text, encoding="utf-8")
