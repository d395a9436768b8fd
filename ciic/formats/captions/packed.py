"""Photos that lie inside Parquet files or tar shards, and their copies in the cache."""

import hashlib
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from captioner.data.images import named_split
from captioner.storage.cache import cache_folder
from captioner.storage.writing import atomic_write

# Takes each photo's name and content.
Keep = Callable[[str, bytes], None]


def unpack(files: Sequence[Path], read: Callable[[Keep], object]) -> Path:
    """Write the files' photos to the cache, once, and return their folder."""
    states = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    folder = cache_folder("photos") / hashlib.sha256(repr(states).encode()).hexdigest()[:16]

    def keep(name: str, content: bytes) -> None:
        if not (folder / name).exists():
            with atomic_write(folder / name, shared=True) as partial:
                partial.write_bytes(content)

    read(keep)
    return folder


def safe_name(path: str) -> str:
    """The path without the parts that could lead out of a folder."""
    return "/".join(p for p in re.split(r"[/\\]", path) if p.strip(". ") and ":" not in p[:2])


def split_of(file: Path) -> str:
    words = [*re.split(r"[-_.]", file.stem), file.parent.name]
    return next(filter(None, map(named_split, words)), "")
