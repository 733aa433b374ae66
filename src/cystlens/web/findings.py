"""What is kept of an image's tiles, for its overlays and for teaching."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from cystlens.arrays import Floats, Ints
from cystlens.encoders.extraction import ImageFeatures
from cystlens.files import written_aside
from cystlens.tiles.grid import Grid


@dataclass(frozen=True)
class Findings:
    corners: Ints
    size: Ints
    faults: Ints
    # For the usable tiles alone. Without a model there are no probabilities.
    probabilities: Floats
    features: Floats

    @classmethod
    def of(cls, found: ImageFeatures, probabilities: Floats) -> Self:
        grid = found.layout.grid
        size = np.array([grid.tile_width, grid.tile_height])
        return cls(
            grid.corners, size, found.layout.faults, probabilities, found.features[0][:, 0].astype(np.float16)
        )

    @property
    def usable(self) -> Grid:
        return Grid(self.corners[self.faults == 0], *self.size.tolist())

    def save(self, path: Path) -> None:
        with written_aside(path) as scratch, scratch.open("wb") as file:
            np.savez(file, **vars(self))

    @classmethod
    def load(cls, path: Path, with_features: bool = False) -> Self:
        with np.load(path) as stored:
            features = stored["features"] if with_features else np.empty(0)
            return cls(stored["corners"], stored["size"], stored["faults"], stored["probabilities"], features)
