"""`train` at the size of the largest published cohort, on synthetic features: python benchmarks/archive.py [FOLDER]

A quarter of the cohort is run first, to show how memory grows. The files take 9 GB, and FOLDER keeps them.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
from measuring import CYSTLENS, measured, say_machine

from helpers.running import write_rows

CASES, SLIDES, TILES, WIDTH = 519, 2157, 2_500_000, 896
CLASSES = ("dentigerous", "keratocyst", "radicular")


def write_archive(folder):
    """Correlated features with an offset for each case. 5% of a slide's tiles show its class."""
    rng, rows = np.random.default_rng(0), []
    mixing, signs = rng.normal(size=(64, WIDTH)).astype(np.float32) / 8, rng.normal(size=(len(CLASSES), 64))
    owners = np.sort([*range(CASES), *rng.integers(CASES, size=SLIDES - CASES)])
    sizes = 50 + rng.multinomial(TILES - 50 * SLIDES, rng.dirichlet(np.full(SLIDES, 2)))
    offsets, noise = rng.normal(size=(CASES, 64)) / 8, rng.standard_normal((50_000, WIDTH), np.float32) / 2
    folder.mkdir(parents=True, exist_ok=True)
    for number, (case, size) in enumerate(zip(owners, sizes, strict=True)):
        hidden = rng.normal(size=(size, 64)) + offsets[case]
        hidden[rng.random(size) < 0.05] += 0.6 * signs[case % 3]
        with h5py.File(folder / f"{number}.h5", "w") as file:
            file["features"] = hidden.astype(np.float32) @ mixing + noise[rng.integers(len(noise), size=size)]
            file["coords"] = 256 * np.column_stack(np.divmod(np.arange(size), 50))
        rows.append({"patient": f"p{case}", "file": f"{number}.h5", "diagnosis": CLASSES[case % 3]})
    write_rows(folder / "quarter.csv", [row for row in rows if int(row["patient"][1:]) < CASES // 4])
    write_rows(folder / "whole.csv", rows)


def main(folder, work):
    say_machine()
    if not (folder / "whole.csv").exists():
        write_archive(folder)
    for name in ("quarter", "whole"):
        cost = measured(*CYSTLENS, "train", folder / f"{name}.csv", "--out", work / name, CYSTLENS_CACHE=work)
        metrics = json.loads((work / name / "metrics.json").read_text())
        print(
            f"{metrics['cases']} cases, {metrics['images']} slides: {cost}; AUC {metrics['auc']:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]) if sys.argv[1:] else Path(scratch, "features"), Path(scratch))
