"""Lay real fields out as slides in which the place of every field is known."""

from collections import defaultdict
from functools import cache

import cv2
import numpy as np
import simplejpeg
import tifffile

from helpers.running import rows_of
from helpers.slide_files import APERIO

FIELD, GLASS = 256, -1


def fields_by_patient(folder):
    """For each diagnosis, a list of fields for each of its patients."""
    found = defaultdict(lambda: defaultdict(list))
    for row in rows_of(folder / "cohort.csv"):
        pixels = cv2.imread(str(folder / "images" / row["file"]), cv2.IMREAD_COLOR_RGB)
        found[row["diagnosis"]][row["patient"]].append(cv2.resize(pixels, (FIELD, FIELD)))
    return {label: [own[name] for name in sorted(own)] for label, own in found.items()}


def without_every_third_patient(rows):
    """What is left out is `[::3]` of each list that `fields_by_patient` gives."""
    patients = defaultdict(set)
    for row in rows:
        patients[row["diagnosis"]].add(row["patient"])
    unseen = {name for own in patients.values() for name in sorted(own)[::3]}
    return [row for row in rows if row["patient"] not in unseen]


def lesion_places(side, count, shape, rng):
    """Rows and columns in a square of fields: one patch, a winding line one field thick, or scattered."""
    rows, columns = np.divmod(np.arange(side**2), side)
    if shape == "scattered":
        chosen = rng.choice(side**2, count, replace=False)
    elif shape == "patch":
        chosen = np.argsort(np.hypot(rows - rng.uniform(0, side), columns - rng.uniform(0, side)))[:count]
    else:
        steps = np.arange(count) + rng.integers(side)
        wave = rng.integers(side // 2) + 2 + 2 * np.sin(steps / 3) + 6 * (steps // side)
        return wave.astype(int) % side, steps % side
    return rows[chosen], columns[chosen]


def lay_out(side, ground, lesion, count, shape, rng):
    """The fields, and for each place of a square the number of its field times 8, plus a turn and a flip."""
    places = rng.integers(8 * len(ground), size=(side, side))
    if count:
        places[lesion_places(side, count, shape, rng)] = 8 * len(ground) + rng.integers(
            8 * len(lesion), size=count
        )
    return [*ground, *lesion], places


def write_mosaic(path, fields, places, mpp=0.5, canvas=0):
    """An SVS with fields of 0.5 µm/px, scanned at `mpp`, at the top left of a canvas of that many fields a side."""
    places = np.pad(places, (0, max(canvas - len(places), 0)), constant_values=GLASS)
    full = round(FIELD * 0.5 / mpp)

    @cache
    def field(number, side):
        if number == GLASS:
            return np.full((side, side, 3), 246, np.uint8)
        method = cv2.INTER_AREA if side < FIELD else cv2.INTER_CUBIC
        pixels = cv2.resize(fields[number // 8], (side, side), interpolation=method)
        return np.rot90(pixels[::-1] if number & 4 else pixels, number & 3)

    @cache
    def chunk(block, side, top, left):
        pixels = np.vstack([np.hstack([field(number, side) for number in row]) for row in block])
        return simplejpeg.encode_jpeg(
            pixels[top : top + 256, left : left + 256].copy(), 85, colorsubsampling="420"
        )

    def chunks(side):
        across = max(1, 256 // side)
        padded, starts = np.pad(places, (0, across), constant_values=GLASS), range(0, len(places) * side, 256)
        for y in starts:
            for x in starts:
                block = padded[y // side : y // side + across, x // side : x // side + across]
                yield chunk(tuple(map(tuple, block.tolist())), side, y % side, x % side)

    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for side in (full, full // 4, full // 16):
            tiff.write(
                chunks(side),
                shape=(len(places) * side, len(places) * side, 3),
                dtype=np.uint8,
                tile=(256, 256),
                compression="jpeg",
                photometric="ycbcr",
                subsampling=(2, 2),
                description=APERIO.format(w=len(places) * full, h=len(places) * full, mpp=mpp),
                metadata=None,
            )
    return path
