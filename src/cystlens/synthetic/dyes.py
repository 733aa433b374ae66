"""Noise, and the colour that amounts of haematoxylin and eosin give."""

import cv2
import numpy as np

from cystlens.arrays import Floats, Pixels

_ABSORPTION = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]], np.float32).T


def noise(rng: np.random.Generator, width: int, height: int, grain_x: float, grain_y: float) -> Floats:
    """Smooth noise of about unit deviation, whose blobs are about this many pixels across."""
    coarse = rng.standard_normal((max(2, int(height / grain_y)), max(2, int(width / grain_x))), np.float32)
    return np.asarray(cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC), np.float32)


def dyed(haematoxylin: Floats, eosin: Floats, light: Floats) -> Pixels:
    amounts = cv2.merge([haematoxylin.astype(np.float32), eosin.astype(np.float32)])
    density = cv2.transform(amounts, np.column_stack([-_ABSORPTION, np.log(light)]))
    return np.asarray(cv2.convertScaleAbs(cv2.exp(density)), np.uint8)
