"""Two one-core Dask workers against one, as real processes: python benchmarks/cluster.py

The scheduler and the command share the same two cores with the workers. Each figure is the median of three runs.
"""

import shutil
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import DATA, cold, say_machine

from helpers.clusters import Cluster
from helpers.running import features_in

SLIDES = 12


def main(work):
    say_machine()
    (slides := work / "slides").mkdir()
    for number in range(SLIDES):
        # Bytes past a TIFF's end make it another file to the cache.
        (slides / f"{number}.svs").write_bytes(
            (DATA / "slides" / "arachnoid-cyst.svs").read_bytes() + bytes(number)
        )

    def embed(*options, runs=1):
        cost = cold(
            work / "cache",
            "embed",
            slides,
            "--encoder",
            "resnet18",
            *options,
            "--out",
            work / "out",
            runs=runs,
        )
        return cost.seconds, features_in(work / "out")

    cold(work / "cache", "embed", slides / "0.svs", "--encoder", "resnet18", "--out", work / "out", runs=1)
    local, expected = embed()
    seconds = {1: [], 2: []}
    for count in (1, 2) * 3:
        with Cluster(work / "cluster", count, CYSTLENS_CACHE=work / "cache") as cluster:
            taken, features = embed("--scheduler", cluster.address)
        assert features == expected and len(features) == SLIDES
        seconds[count].append(taken)
    one, two = map(statistics.median, seconds.values())
    print(
        f"{SLIDES} slides without Dask {local:.1f} s; one worker {one:.1f} s; two {two:.1f} s; {one / two:.2f} times"
    )

    shutil.rmtree(work / "out")
    with Cluster(work / "cluster", 2, CYSTLENS_CACHE=work / "cache") as cluster, ThreadPoolExecutor() as pool:
        running = pool.submit(embed, "--scheduler", cluster.address)
        time.sleep(two / 2)
        cluster.workers[0].kill()
        taken, features = running.result()
    assert features == expected
    print(f"With one of the two killed after {two / 2:.0f} s: {taken:.1f} s, and the same features")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder))
