"""Survive a decoder that takes the whole process down.

A command runs in a child process, which tells its parent which images are open. After a crash the parent
starts it again, and it resumes from its cache, this time refusing the image that was to blame.
"""

import os
import signal
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import get_context, parent_process
from multiprocessing.connection import Connection
from pathlib import Path

from cystlens.errors import InputError

_KILLED = (-9, -15)  # by someone, or for want of memory
_journal: list[Connection] = []
_journal_lock = threading.Lock()
_crashed: set[Path] = set()


@contextmanager
def noted_as_open(path: Path) -> Iterator[None]:
    if path in _crashed:
        raise InputError(f"Cannot read {path}: it crashes its decoder. Export it again, or rescan the slide.")
    _note(path, 1)
    try:
        yield
    finally:
        _note(path, -1)


def _note(path: Path, change: int) -> None:
    with _journal_lock:
        for journal in _journal:
            journal.send((path, change))


def supervised(command: Callable[[], object]) -> int:
    """Run the command, and return its exit status."""
    context, crashed, singly = get_context("spawn"), set[Path](), False
    while True:
        reader, writer = context.Pipe(duplex=False)
        child = context.Process(target=_run, args=(command, writer, crashed, singly))
        child.start()
        writer.close()
        before = signal.signal(signal.SIGINT, signal.SIG_IGN)  # the child gets Ctrl-C too, and answers it
        opened: Counter[Path] = Counter()
        with reader, suppress(EOFError, OSError):
            while True:
                path, change = reader.recv()
                opened[path] += change
        child.join()
        signal.signal(signal.SIGINT, before)
        status, suspects = child.exitcode or 0, set(+opened)
        if 0 <= status < 256:  # Windows gives a crash a large status, other systems a negative one
            return status
        if status in _KILLED or not suspects or (singly and len(suspects) > 1):
            cause = (
                "was killed, perhaps for want of memory"
                if status in _KILLED
                else f"crashed (status {status})"
            )
            print(f"Error: the run {cause}. The same command resumes it.", file=sys.stderr)
            return 1
        # With several images open, go on with one at a time until the culprit shows itself.
        singly = len(suspects) > 1
        crashed |= set() if singly else suspects
        print("A decoder crashed. Resuming.", file=sys.stderr)


def _run(command: Callable[[], object], journal: Connection, crashed: set[Path], singly: bool) -> None:
    _journal.append(journal)
    _crashed.update(crashed)
    if singly:
        os.environ["CYSTLENS_THREADS"] = "1"
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    command()


def _leave_with_parent() -> None:
    if parent := parent_process():
        parent.join()
        os._exit(1)
