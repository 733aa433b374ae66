"""Measure whether a lower precision harms an encoder."""

import numpy as np

from cystlens.encoders.runtime import Runner
from cystlens.synthetic.cysts import LININGS, draw_wall

# The default encoder keeps 0.85 in int8, and loses no accuracy.
LEAST_AGREEMENT = 0.8
# Stricter, because a model that learned in half precision runs in float32 on a computer that lacks it.
LEAST_HALF_AGREEMENT = 0.99


def agreement(exact: Runner, quick: Runner, side: int) -> float:
    """The median correlation of standardised features, on synthetic tissue that int8 was not calibrated on."""
    walls = [
        draw_wall(lining, np.random.default_rng(0), 8 * side + 200, 1024 + side)[0]
        for lining in LININGS.values()
    ]
    tiles = [
        wall[320 + 25 * step :, 100 + side * step :][:side, :side] for wall in walls for step in range(8)
    ]
    true, found = exact(tiles), quick(tiles)
    centre, scale = true.mean(axis=0), true.std(axis=0) + 0.5 * true.std(axis=0).mean()
    pairs = zip((true - centre) / scale, (found - centre) / scale, strict=True)
    return float(np.nan_to_num(np.median([np.corrcoef(*pair)[0, 1] for pair in pairs])))
