"""Macenko's stain normalisation, fitted once per image and then applied as one colour matrix."""

import cv2
import numpy as np

from cystlens.arrays import Floats, Pixels

# The customary reference: haematoxylin and eosin as columns, and their 99th-percentile concentrations.
_REFERENCE_STAINS = np.array([[0.5626, 0.2159], [0.7201, 0.8012], [0.4062, 0.5581]])
_REFERENCE_STRENGTHS = np.array([1.9705, 1.0308])
_LIGHT = 240
_TRANSPARENT = 0.15
_DENSITY = -np.log((np.arange(256, dtype=np.float32) + 1) / _LIGHT)
_LEAST_PIXELS, _LEAST_ANGLE = 200, 0.02


def fit_macenko(pixels: Pixels) -> Floats | None:
    """The matrix from these pixels' optical densities to the reference's. None without two stains."""
    density = _DENSITY[pixels.reshape(-1, 3)].astype(np.float64)
    stained = density[(density >= _TRANSPARENT).all(axis=1)]
    if len(stained) < _LEAST_PIXELS:
        return None
    plane = np.linalg.eigh(np.cov(stained.T))[1][:, 1:]
    along = stained @ plane
    # Angles are taken from the mean stain, so that they never wrap around.
    middle = np.arctan2(*along.mean(axis=0)[::-1])
    angles = (np.arctan2(along[:, 1], along[:, 0]) - middle + np.pi) % (2 * np.pi) - np.pi
    extremes = np.percentile(angles, (1, 99)) + middle
    if np.ptp(extremes) < _LEAST_ANGLE:
        return None
    stains = plane @ np.array([np.cos(extremes), np.sin(extremes)])
    unmix = np.linalg.pinv(stains[:, np.argsort(-stains[0])])  # haematoxylin absorbs more red
    strengths = np.percentile(density @ unmix.T, 99, axis=0)
    if strengths.min() < 0.01:
        return None
    return _REFERENCE_STAINS * (_REFERENCE_STRENGTHS / strengths) @ unmix


def apply_macenko(pixels: Pixels, matrix: Floats) -> Pixels:
    to_log_light = np.column_stack([-matrix, np.full(3, np.log(_LIGHT))])
    light = cv2.exp(cv2.transform(cv2.LUT(pixels, _DENSITY), to_log_light))
    return np.asarray(cv2.convertScaleAbs(light), np.uint8)
