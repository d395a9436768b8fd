"""File locks that keep two processes out of one output folder. They end with their process."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

import filelock

from ..errors import InputError

logger = logging.getLogger(__name__)


class Busy(InputError):
    """Another process holds the lock."""


def lock_folder(folder: Path) -> contextlib.AbstractContextManager[None]:
    if folder.is_file():
        raise InputError(f"{folder}: is a file. Give a folder.")
    return lock(folder / ".lock", str(folder))


@contextlib.contextmanager
def lock(path: Path, what: str, *, wait: bool = False) -> Iterator[None]:
    """Hold `path`, which one process may do twice. If another has it, wait or raise `Busy`."""
    with contextlib.ExitStack() as stack:
        held = filelock.FileLock(path.resolve(), is_singleton=True, thread_local=False)
        try:
            stack.enter_context(held.acquire(blocking=wait))
        except filelock.Timeout as error:
            raise Busy(
                f"{what}: another process is working there. Wait for it to end, or choose "
                "another output."
            ) from error
        except OSError as error:
            logger.warning("%s cannot be locked (%s). Run one process there.", what, error.strerror)
        yield
