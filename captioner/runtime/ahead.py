"""Reading the next batch while the caller works on this one."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def one_ahead(read: Callable[[T], R], batches: Iterable[T]) -> Iterator[R]:
    """`read` of each batch, in a thread.

    A few large batches do not repay the start of workers, and may not fit their shared memory.
    """
    with ThreadPoolExecutor(1) as reader:
        current = None
        for batch in batches:
            following = reader.submit(read, batch)
            if current:
                yield current.result()
            current = following
        if current:
            yield current.result()
