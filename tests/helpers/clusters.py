"""A real Dask scheduler and one-core workers, each a process of its own, on loopback."""

import json
import os
import subprocess
import sys
import time

from distributed import Client

LOOPBACK = "--host", "127.0.0.1", "--no-dashboard"


class Cluster:
    def __init__(self, folder, workers, **environment):
        self._folder, self._count = folder, workers
        self._environment = os.environ | {name: str(value) for name, value in environment.items()}

    def _start(self, *arguments):
        # Not in the folder of the command, as on another computer.
        return subprocess.Popen(
            [sys.executable, "-m", "dask", *arguments, *LOOPBACK],
            cwd=self._folder,
            env=self._environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    def __enter__(self):
        self._folder.mkdir(parents=True, exist_ok=True)
        (card := self._folder / "scheduler.json").unlink(missing_ok=True)
        options = "--port", "0", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", card.name
        self.scheduler = self._start("scheduler", *options)
        while not (card.exists() and card.read_text().endswith("}")):
            assert self.scheduler.poll() is None
            time.sleep(0.05)
        self.address = json.loads(card.read_text())["address"]
        options = "--nthreads", "1", "--no-nanny", "--memory-limit", "0", "--dashboard-address", "127.0.0.1:0"
        self.workers = [self._start("worker", self.address, *options) for _ in range(self._count)]
        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(self._count, 120)
        return self

    def __exit__(self, *_):
        for process in (*self.workers, self.scheduler):
            with process:
                process.kill()
