"""Threads for work that releases the interpreter's lock: decoding, resizing and inference."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from cystlens.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_AVAILABLE = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_ASKED = os.environ.get("CYSTLENS_THREADS", "")
CORES = (_ASKED.isdecimal() and int(_ASKED)) or _AVAILABLE
# Each open image holds an overview and decoded chunks, so their number bounds memory.
OPEN_IMAGES = min(CORES, 4)


def ordered_map(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Like `map`, on threads that run only a little ahead of the consumer."""
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_images(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result | InputError]:
    """Work on a few images at a time. An unusable one yields its error and spoils no other."""

    def attempt(item: Item) -> Result | InputError:
        try:
            return work(item)
        except InputError as error:
            # A fresh error holds no traceback, and so none of the image's pixels.
            return InputError(str(error))

    return ordered_map(attempt, items, OPEN_IMAGES)
