"""Two passes against --exhaustive: python benchmarks/passes.py [SET...]

Slides are laid out from real fields. Four in ten have no lesion, four one of 2% of the tissue, and two a larger one.
A lesion is a patch, a line one field thick, or scattered. The model learns from such slides of other fields.
"""

import re
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measuring import DATA, say_machine

import cystlens
from cystlens.slides.opening import open_slide
from cystlens.tiles.cutting import lay_out as tissue_tiles
from cystlens.tiles.grid import Tiling
from cystlens.tiles.tissue import find_tissue
from helpers.mosaics import FIELD, fields_by_patient, lay_out, write_mosaic
from helpers.running import write_rows

TRAINING_SLIDES, TESTED_SLIDES = 40, 100
SHARES = (0, 0.02, 0, 0.02, 0.1, 0, 0.02, 0, 0.02, 0.4)


def prostate():
    """Cancer among benign fields. Each list of fields is a patient's."""
    fields = fields_by_patient(DATA / "prostate")
    return fields["benign"], fields["cancer"]


def cysts():
    """A cholesteatoma among an arachnoid cyst's wall. Each is one slide, so lists are only strips of it."""

    def strips(name, mpp):
        with open_slide(DATA / "slides" / name, mpp) as slide:
            layout = tissue_tiles(slide, find_tissue(slide), Tiling(min_tissue=0.4))
            fields = [
                slide.read(layout.usable.box(at), FIELD, FIELD) for at in range(len(layout.usable.corners))
            ]
        return [list(strip) for strip in np.array_split(fields, 30)]

    return strips("arachnoid-cyst.svs", None), strips("cholesteatoma.tiff", 0.5)


def slide(path, number, side, ground, lesion, rng):
    """From half of the lists of ground, and three of lesion."""
    own = [
        [field for at in rng.choice(len(lists), count, replace=False) for field in lists[at]]
        for lists, count in ((ground, len(ground) // 2), (lesion, 3))
    ]
    share = SHARES[number % len(SHARES)]
    shape = ("patch", "line", "scattered")[number % 3] if share < 0.1 else "patch"
    write_mosaic(path, *lay_out(side, *own, round(share * side**2), shape, rng))
    return share, "positive" if share else "negative"


def main(name, work):
    rng, sources = np.random.default_rng(0), {"prostate": prostate, "cysts": cysts}[name]()
    known = [[own for at, own in enumerate(lists) if at % 3] for lists in sources]
    rows = [
        {"patient": f"{n}", "file": f"{n}.svs", "diagnosis": slide(work / f"{n}.svs", n, 34, *known, rng)[1]}
        for n in range(TRAINING_SLIDES)
    ]
    trained = cystlens.train(write_rows(work / "cohort.csv", rows), mpp=0.5, out=work / "run")
    print(f"{name}: validation AUC {trained.metrics['auc']:.3f}, {trained.metrics['two_passes']}", flush=True)
    counts, encoded = Counter(), []
    for number in range(TESTED_SLIDES):
        side = 100 if number % 11 == 0 else 50
        share, truth = slide(work / "new.svs", number, side, *(lists[::3] for lists in sources), rng)
        quick, full = [
            cystlens.diagnose(
                trained.model, work / "new.svs", exhaustive=every, out=work / f"{every}", overwrite=True
            )[0]
            for every in (False, True)
        ]
        counts.update(
            {
                "same call": quick.call == full.call,
                "positive turned negative": truth == "positive" and quick.call == "negative" != full.call,
                "called rightly": quick.call == truth,
                "referred": not quick.call,
                "with 2%": share == 0.02,
                "with 2% called positive": share == 0.02 and quick.call == "positive",
            }
        )
        said = re.search(
            r"(\d+) tiles examined in the first pass .*?, (\d+) of them", quick.report.read_text("utf-8")
        )
        encoded.append(int(said[2]) / int(said[1]) if said else 1)
    print(
        f"{name}: of {TESTED_SLIDES} slides, {dict(counts)}; {np.mean(encoded):.0%} of the tiles encoded on average, "
        f"all of them in {encoded.count(1)} slides",
        flush=True,
    )


if __name__ == "__main__":
    say_machine()
    for wanted in sys.argv[1:] or ("prostate", "cysts"):
        with TemporaryDirectory() as folder:
            main(wanted, Path(folder))
