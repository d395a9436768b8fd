"""File locks that keep two processes out of one output folder. They end with their process."""

import contextlib
import errno
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from ..errors import InputError

logger = logging.getLogger(__name__)

# POSIX locks belong to a process, and closing any descriptor of the file frees them.
_held: set[tuple[int, Path]] = set()


class Busy(InputError):
    """Another process holds the lock."""


def lock_folder(folder: Path) -> contextlib.AbstractContextManager[None]:
    if folder.is_file():
        raise InputError(f"{folder}: is a file. Give a folder.")
    return lock(folder / ".lock", str(folder))


@contextlib.contextmanager
def lock(path: Path, what: str, *, shared: bool = False) -> Iterator[None]:
    """Hold `path`, or raise `Busy`. A `shared` lock admits others like it, and waits its turn."""
    key = (os.getpid(), path.resolve())
    if key in _held or sys.platform == "win32":
        yield
        return
    import fcntl

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+") as file:
        try:
            # Not `flock`: forked loader processes would hold that on after a kill.
            fcntl.lockf(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                raise Busy(
                    f"{what}: another process is working there. Wait for it to end, or choose "
                    "another output."
                ) from error
            logger.warning("%s cannot be locked (%s). Run one process there.", what, error.strerror)
        _held.add(key)
        try:
            yield
        finally:
            _held.remove(key)
