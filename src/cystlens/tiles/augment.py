"""Random changes to training tiles, with the meanings that Keras gives their ranges."""

from typing import Annotated

import cv2
import numpy as np
from msgspec import Meta

from cystlens.arrays import Pixels
from cystlens.settings import Settings, Share


class Augmentation(Settings, frozen=True):
    rotation: Annotated[float, Meta(ge=0, le=180)] = 0  # degrees either way
    shear: Annotated[float, Meta(ge=0, le=60)] = 0  # degrees either way
    shift: Share = 0  # of the side
    zoom: Share = 0  # each axis is scaled by its own factor in [1 - zoom, 1 + zoom]
    flip_horizontal: bool = False
    flip_vertical: bool = False


def augmented(tile: Pixels, how: Augmentation, rng: np.random.Generator) -> Pixels:
    turn, shear = np.radians(rng.uniform(-1, 1, 2) * (how.rotation, how.shear))
    flips = np.where((rng.random(2) < 0.5) & (how.flip_horizontal, how.flip_vertical), -1, 1)
    linear = (
        np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
        @ np.array([[1, -np.sin(shear)], [0, np.cos(shear)]])
        @ np.diag((1 + rng.uniform(-1, 1, 2) * how.zoom) * flips)
    )
    size = np.array(tile.shape[1::-1])
    centre = (size - 1) / 2
    source_of = np.column_stack([linear, centre - linear @ centre + rng.uniform(-1, 1, 2) * how.shift * size])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    changed = cv2.warpAffine(tile, source_of, size.tolist(), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(changed, np.uint8)
