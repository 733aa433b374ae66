"""From a file's samples to 8-bit RGB, and refusal of images that cannot be H&E."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cystlens.arrays import Pixels
from cystlens.errors import InputError

_CAMERA_DEPTHS = (8, 10, 12, 14, 16)


def not_brightfield(path: Path, kind: str) -> InputError:
    return InputError(
        f"Cannot use {path}: it is a {kind} image. cystlens needs H&E in colour, by brightfield."
    )


def true_depth(samples: NDArray[Any]) -> int:
    """The bits that a camera really used: 16-bit files often hold 10 or 12."""
    brightest = int(samples[..., :3].max())
    return next(bits for bits in _CAMERA_DEPTHS if brightest < 1 << bits)


def to_rgb(samples: NDArray[Any], bits: int) -> Pixels:
    """Scale unsigned RGB or RGBA to 8 bits, and lay what is transparent on white."""
    rgb = (samples[..., :3] >> (bits - 8) if bits > 8 else samples[..., :3]).astype(np.uint8, copy=False)
    if samples.shape[2] > 3:
        opaque = (1 << (true_depth(samples[..., 3:]) if bits > 8 else 8)) - 1
        if samples[..., 3].min() < opaque:
            alpha = samples[..., 3:4].astype(np.float32) / opaque
            rgb = (rgb * alpha + 255 * (1 - alpha)).round().astype(np.uint8)
    return np.ascontiguousarray(rgb)


def refuse_unless_brightfield(overview: Pixels, path: Path) -> None:
    """Catch greyscale and fluorescence that were saved as ordinary RGB."""
    red, green, blue = _sampled_channels(overview)
    brightest, darkest = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    if (brightest - darkest).max() <= 1:
        # Blank glass is grey too, but has few shades.
        if np.count_nonzero(np.bincount(green.ravel()) > green.size / 500) > 40:
            raise not_brightfield(path, "greyscale")
    # The black ring of an eyepiece is dark too, but it surrounds a field with light in every channel.
    elif np.median(brightest) < 40 and np.mean(darkest > 60) < 0.03 and brightest.max() > 60:
        raise not_brightfield(path, "fluorescence")


def refuse_if_misread(overview: Pixels, path: Path) -> None:
    """Some converters mislabel YCbCr as RGB. White glass then reads as salmon, with green and blue at half."""
    red, green, blue = _sampled_channels(overview).astype(np.int16)
    salmon = (red > 200) & (np.abs(green - 128) <= 5) & (np.abs(blue - 128) <= 5)
    if salmon.mean() > 0.1 and np.mean((green > 190) & (green < 255)) < 0.005:
        raise InputError(
            f"Cannot use {path}: its glass is salmon, so the file mislabels its colour space. "
            "Export it again from the scanner, or convert it with another tool."
        )


def _sampled_channels(overview: Pixels) -> Pixels:
    step = max(1, max(overview.shape) // 256)
    return np.moveaxis(overview[::step, ::step], 2, 0)
