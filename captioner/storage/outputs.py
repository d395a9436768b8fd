"""A command replaces only a file that it wrote itself, unchanged since, or with --overwrite."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path

from ..errors import InputError
from .cache import cache_folder
from .digests import file_digest

# The running command's outputs, and whether it may replace anything there.
_GUARDED: ContextVar[tuple[frozenset[Path], bool]] = ContextVar(
    "outputs", default=(frozenset(), False)
)


@contextlib.contextmanager
def guarded(paths: Iterable[Path], *, overwrite: bool) -> Iterator[None]:
    token = _GUARDED.set((frozenset(path.resolve() for path in paths), overwrite))
    try:
        yield
    finally:
        _GUARDED.reset(token)


def also_guarded(
    paths: Iterable[str | Path | None], *, overwrite: bool
) -> contextlib.AbstractContextManager[None]:
    """For a function that guards its outputs by itself, when no command does."""
    before, is_allowed = _GUARDED.get()
    return guarded([*before, *(Path(p) for p in paths if p)], overwrite=overwrite or is_allowed)


def require_own(path: Path) -> None:
    """Refuse an output of the running command that holds someone's work."""
    paths, overwrite = _GUARDED.get()
    if overwrite or not paths or path.resolve() not in paths or not path.is_file():
        return
    with contextlib.suppress(OSError):
        if not path.stat().st_size or file_digest(path) in _record(path).read_text().split():
            return
    raise InputError(
        f"{path}: exists, and is not as ciic last wrote it. Give another name, or replace it with "
        "--overwrite."
    )


@contextlib.contextmanager
def replacing(path: Path, new: Path) -> Iterator[None]:
    """Around the moment when `new` becomes `path`, which may have been edited during the work."""
    require_own(path)
    paths, _ = _GUARDED.get()
    digest = file_digest(new) if new.is_file() and path.resolve() in paths else None
    yield
    if digest:
        # Without a cache to write to, the next run asks for --overwrite.
        with contextlib.suppress(OSError):
            _record(path).parent.mkdir(parents=True, exist_ok=True)
            _record(path).write_text(digest)


def _record(path: Path) -> Path:
    return cache_folder("written") / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:32]
