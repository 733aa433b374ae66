"""Keep the background workers going, and account for whatever they were doing when they stopped."""

import os
import subprocess
import sys
import threading
from contextlib import suppress

from cystlens.web.cases import move
from cystlens.web.worker import Queue, fail
from cystlens.web.workspace import Workspace

_WATCH_SECONDS = 0.2
_LOW_PRIORITY = 10
_CRASHED = (
    "The work crashed, perhaps on a damaged file or for want of memory. Export the images again, or retry."
)


class Supervisor:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._processes: dict[Queue, subprocess.Popen[bytes]] = {}
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def start(self) -> None:
        # What was running when the server last stopped starts again.
        for queue in ("cases", "jobs"):
            self._requeue(queue)
        for part in self._workspace.uploads.rglob(".*.part"):
            part.unlink()
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()
        for queue in list(self._processes):
            self._end(queue)

    def cancel(self, queue: Queue, key: int) -> None:
        with self._lock:
            if not move(self._workspace, queue, key, ["queued"], state="cancelled") and move(
                self._workspace, queue, key, ["running"], state="cancelled"
            ):
                self._end(queue)
                self._requeue(queue)  # in case it had just gone on to the next

    def _watch(self) -> None:
        while not self._stopping.is_set():
            with self._lock:
                for queue in ("cases", "jobs"):
                    self._tend(queue)
            self._stopping.wait(_WATCH_SECONDS)

    def _tend(self, queue: Queue) -> None:
        if (process := self._processes.get(queue)) and process.poll() is not None:
            self._end(queue)
            # Ctrl-C reaches the workers a moment before the server stops; that is no crash.
            if process.returncode and self._stopping.wait(1):
                return
            for key in self._keys(queue, "running"):
                fail(self._workspace, queue, key, _CRASHED)
        # The diagnosing worker waits with its model ready. A training one starts only when there is a job.
        if queue not in self._processes and (queue == "cases" or self._keys(queue, "queued")):
            command = [
                sys.executable,
                "-P",
                "-m",
                "cystlens.web.worker",
                queue,
                *map(str, self._workspace.readable),
            ]
            flags = getattr(subprocess, "BELOW_NORMAL_PRIORITY_CLASS", 0)
            self._processes[queue] = process = subprocess.Popen(
                command, stdin=subprocess.PIPE, creationflags=flags
            )
            if hasattr(os, "setpriority"):
                with suppress(OSError):
                    os.setpriority(os.PRIO_PROCESS, process.pid, _LOW_PRIORITY)

    def _end(self, queue: Queue) -> None:
        if process := self._processes.pop(queue, None):
            with process:
                process.kill()

    def _keys(self, queue: Queue, state: str) -> list[int]:
        with self._workspace.db() as db:
            return [key for (key,) in db.execute(f"SELECT id FROM {queue} WHERE state = ?", (state,))]

    def _requeue(self, queue: Queue) -> None:
        for key in self._keys(queue, "running"):
            move(self._workspace, queue, key, ["running"], state="queued", progress=0)
