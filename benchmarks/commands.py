"""Each command on small and large inputs, whole process, empty feature cache: python benchmarks/commands.py"""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import simplejpeg
import tifffile
from measuring import CYSTLENS, DATA, cohort_of, cold, measured, say_machine

from helpers.painting import read_reduced
from helpers.running import rows_of, write_rows
from helpers.slide_files import write_repeated

SLIDE = DATA / "slides" / "arachnoid-cyst.svs"
# The same command, with a stage of the product taken out.
WITHOUT_SCREENING = """
from cystlens.encoders import extraction
from cystlens.tiles import tissue
tissue.find_artefacts = lambda overview, *_: 0 * overview[..., 0]
extraction.look_of = lambda *_: (1, 1, 0, 255)
"""
PLAIN = "from cystlens.cli import run; run()"


def write_photos(folder, count):
    folder.mkdir()
    sources = [cv2.imread(str(path)) for path in sorted((DATA / "photos").glob("*.jpg"))]
    for number in range(count):
        widened = cv2.copyMakeBorder(
            sources[number % 2], 0, 0, 7 * number, 680 - 7 * number, cv2.BORDER_REFLECT
        )
        cv2.imwrite(str(folder / f"{number:02}.jpg"), cv2.resize(widened, (3840, 2160)))
    return folder


def write_flat(path, pixels, side, tissue_side):
    """A tiled TIFF without a pyramid, at 0.5 µm/px."""
    count, period = -(-side // 256), min(pixels.shape[:2]) // 256
    chunks = {
        (y, x): pixels[256 * y :, 256 * x :][:256, :256].copy() for y in range(period) for x in range(period)
    }
    chunks[None] = np.full((256, 256, 3), 248, np.uint8)
    encoded = {
        key: simplejpeg.encode_jpeg(chunk, 80, colorsubsampling="420") for key, chunk in chunks.items()
    }
    keys = (
        (y % period, x % period) if 256 * max(x, y) < tissue_side else None
        for y in range(count)
        for x in range(count)
    )
    layout = {
        "shape": (side, side, 3),
        "dtype": np.uint8,
        "tile": (256, 256),
        "photometric": "ycbcr",
        "compression": "jpeg",
    }
    tifffile.imwrite(
        path, map(encoded.get, keys), resolution=(2e4, 2e4), resolutionunit="CENTIMETER", **layout
    )
    return path


def main(work):
    def show(label, *arguments, runs=1):
        print(f"| {label} | {cold(work / 'cache', *arguments, runs=runs)} |", flush=True)

    say_machine()
    print(f"| --help | {min(measured(*CYSTLENS, '--help') for _ in range(3))} |")
    cold(work / "cache", "embed", DATA / "photos", "--out", work / "out", runs=1)  # prepares the encoder
    for name in ("oral", "prostate"):
        show(f"train on {name}", "train", *cohort_of(name), "--out", work / name)
    again = measured(
        *CYSTLENS, "train", *cohort_of("prostate"), "--out", work / "again", CYSTLENS_CACHE=work / "cache"
    )
    print(f"| train on prostate again, from the cache | {again} |")
    show("demo", "demo", "--out", work / "demo")
    photos, model, out = (
        write_photos(work / "photos", 30),
        work / "demo" / "diagnosis",
        ("--out", work / "out"),
    )
    show("diagnose one 3840 x 2160 photo", "diagnose", work / "oral", photos / "00.jpg", *out, runs=3)
    show("diagnose a case of thirty", "diagnose", work / "oral", photos, *out)
    show("diagnose the 18,000 px slide", "diagnose", model, SLIDE, *out, runs=3)

    pixels = read_reduced(SLIDE, 2)[2000:6096, 2500:6596]
    for side, tissue_side in ((126_976, 16_384), (126_976, 51_812)):
        large = write_repeated(work / "large.svs", pixels, side, 0.25, (1, 4, 16, 64), tissue_side)
        show(
            f"diagnose a {side:,} px pyramid with {tissue_side:,} px of tissue a side",
            "diagnose",
            model,
            large,
            *out,
        )
    show(
        "diagnose a 50,000 px TIFF without a pyramid",
        "diagnose",
        model,
        write_flat(work / "flat.tif", pixels, 50_000, 12_000),
        *out,
    )
    slides = sorted((work / "demo" / "slides").rglob("*.tiff"))
    for count in (7, 70):
        show(f"embed {count} small slides", "embed", *slides[:count], *out)
    clinical = rows_of(DATA / "tables" / "clinical_data_2024.csv")
    outcome = "--recurrence", "[annotation] recurrence time", "--follow-up", "[annotation] last followup time"
    for times in (1, 10):
        table = write_rows(
            work / "table.csv", [row | {"PID": f"{row['PID']}-{n}"} for n in range(times) for row in clinical]
        )
        show(
            f"train a Cox model on {times * len(clinical):,} rows",
            "train",
            table,
            *outcome,
            "--covariates",
            "Age(Y),Surgery Site",
            *out,
        )

    def embedding(prelude):
        for folder in (work / "out", work / "cache" / "features"):
            shutil.rmtree(folder, ignore_errors=True)
        options = "--encoder", "resnet18", "--tile-size", 224
        return measured(
            sys.executable,
            "-c",
            prelude + PLAIN,
            "embed",
            SLIDE,
            *options,
            *out,
            CYSTLENS_CACHE=work / "cache",
        ).seconds

    screened, bare = np.median([(embedding(""), embedding(WITHOUT_SCREENING)) for _ in range(5)], axis=0)
    print(f"| embed with and without quality control | {screened:.2f} s, {bare:.2f} s |")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder))
