"""Handling SIGTERM and Ctrl-C, so that a loop can save its work before it stops."""

import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int = signal.SIGTERM) -> None:
        super().__init__()
        self.number = number


@contextlib.contextmanager
def on_signals(handle: Callable[[int], None]) -> Iterator[None]:
    """Call `handle` with the number of each SIGINT and SIGTERM."""

    def handler(number: int, _: FrameType | None) -> None:
        handle(number)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = [signal.signal(number, handler) for number in _SIGNALS]
    try:
        yield
    finally:
        for number, previous in zip(_SIGNALS, before, strict=True):
            signal.signal(number, previous)


def stop_now(number: int) -> None:
    raise Stopped(number)


@contextlib.contextmanager
def deferred_stop() -> Iterator[Callable[[], bool]]:
    """Yield a call that says whether to stop. `Stopped` is raised when the block ends.

    Only a second Ctrl-C breaks in: a scheduler's SIGTERM often arrives twice, through torchrun.
    """
    received: list[int] = []

    def note(number: int) -> None:
        if number == signal.SIGINT and number in received:
            stop_now(number)
        received.append(number)

    with on_signals(note):
        yield lambda: bool(received)
    if received:
        stop_now(received[0])


def shield_worker(_: int = 0) -> None:
    """Make a loader worker ignore signals sent to the whole job, so that its parent can save."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if not hasattr(signal, "sigwaitinfo"):
        return
    # Under forkserver, the process that started this one is not its parent in the system.
    starter = multiprocessing.parent_process()
    parent = starter.pid if starter else os.getppid()

    def obey_parent() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != parent:
            pass
        os._exit(0)

    # In place of torch's handler, which would end the process.
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=obey_parent, daemon=True).start()
