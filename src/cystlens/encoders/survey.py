"""What an image is, found once and kept: its content's digest, its scale and its look."""

import hashlib
from pathlib import Path

import cv2
import numpy as np
import xxhash
from msgspec import Struct

from cystlens.encoders.cache import Cache
from cystlens.errors import InputError
from cystlens.files import key_of
from cystlens.slides.opening import open_slide
from cystlens.tiles.fingerprint import fingerprint
from cystlens.tiles.tissue import find_tissue

# Raise this whenever the same image and settings would give another survey, other tiles or other pixels.
PIXELS_VERSION = 4
_REMEMBER_ABOVE_BYTES = 50_000_000


class Survey(Struct, frozen=True):
    digest: str
    width: int
    height: int
    mpp: float | None
    is_slide: bool
    scanner: str | None
    tissue_fraction: float
    colour: tuple[float, ...]  # the tissue's mean
    fingerprint: bytes


def survey_image(path: Path, mpp: float | None) -> Survey:
    digest = content_digest(path)

    def look() -> Survey:
        with open_slide(path, mpp) as slide:
            tissue = find_tissue(slide)
        colour = cv2.mean(tissue.overview, tissue.mask.view(np.uint8))[:3]
        return Survey(
            digest,
            slide.width,
            slide.height,
            slide.mpp,
            slide.is_slide,
            slide.scanner,
            tissue.fraction,
            tuple(colour),
            fingerprint(tissue.overview),
        )

    return Cache.of("surveys").fetch(key_of(PIXELS_VERSION, digest, mpp), Survey, look)


def content_digest(path: Path) -> str:
    """The same for a copy under any name, and different after any change."""
    files = [path]
    if path.suffix.lower() in (".mrxs", ".dcm"):
        with open_slide(path) as slide:
            files = list(slide.companions)
    try:
        return key_of(sorted(map(_file_digest, files)))
    except OSError as error:
        raise InputError(f"Cannot open {path}: {error.strerror}. Check the name and your access.") from error


def _file_digest(path: Path) -> str:
    def read() -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()

    status = path.stat()
    if status.st_size < _REMEMBER_ABOVE_BYTES:
        return read()
    # Rereading an archive of slides would take hours, and no write leaves all of these as they were.
    identity = bytes(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    return Cache.of("surveys").fetch(key_of(identity), str, read)
