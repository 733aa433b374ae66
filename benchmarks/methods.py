"""Parts of the published methods beside the usual libraries: python benchmarks/methods.py PC_RELIEFF_MODEL

The model is any that the recipe pc-relieff trained on slides, such as the demo's.
"""

import sys
import timeit
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torchstain
from measuring import DATA, cold, measured, say_machine
from PIL import Image
from sklearn.datasets import make_classification
from skrebate import ReliefF

from cystlens.models.fitting.relieff import relieff_weights
from cystlens.tiles.stain import apply_macenko, fit_macenko
from helpers.painting import read_reduced
from helpers.slide_files import write_repeated

MANY_ROWS = """
import numpy as np
from cystlens.models.fitting.relieff import relieff_weights
relieff_weights(np.random.default_rng(0).normal(size=(50_000, 200)), np.arange(50_000) % 2)
"""


def ratio(name, ours, theirs):
    seconds = [min(timeit.repeat(work, number=1, repeat=2)) for work in (ours, theirs)]
    print(
        f"{name}: {seconds[0]:.3f} s against {seconds[1]:.2f} s, {seconds[1] / seconds[0]:.0f} times",
        flush=True,
    )


def main(model):
    say_machine()
    features, labels = make_classification(1500, 200, n_informative=10, random_state=0)
    ratio(
        "ReliefF on 1,500 x 200, against skrebate on both cores",
        lambda: relieff_weights(features, labels),
        lambda: ReliefF(n_neighbors=10, n_jobs=2).fit(features, labels),
    )
    print(f"ReliefF on 50,000 x 200: {measured(sys.executable, '-c', MANY_ROWS)}")

    photo = np.array(Image.open(DATA / "photos" / "OSCC_400x_1.jpg"))
    tiles = [photo[y : y + 512, x : x + 512].copy() for y in range(0, 1000, 100) for x in range(0, 1500, 150)]

    def ours():
        matrix = fit_macenko(np.array(tiles[::3]).reshape(-1, 3)[::89])
        return [apply_macenko(tile, matrix) for tile in tiles]

    normaliser = torchstain.normalizers.MacenkoNormalizer(backend="numpy")
    ratio(
        "Macenko on 100 tiles of 512 px, fit included, against torchstain",
        ours,
        lambda: [normaliser.normalize(tile, stains=False) for tile in tiles],
    )

    pixels = read_reduced(DATA / "slides" / "arachnoid-cyst.svs", 2)[2000:6096, 2500:6596]
    with TemporaryDirectory() as folder:
        work = Path(folder)
        slide = write_repeated(work / "large.svs", pixels, 126_976, 0.2222, (1, 4, 8, 16, 32, 64))
        print(
            "pc-relieff on a 126,976 px slide that is all tissue: "
            f"{cold(work, 'diagnose', model, slide, '--out', work / 'out', runs=1)}"
        )


if __name__ == "__main__":
    main(sys.argv[1])
