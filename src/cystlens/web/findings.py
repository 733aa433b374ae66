"""What is kept of an image's tiles, for its overlays and for teaching."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from cystlens.arrays import Flags, Floats, Ints
from cystlens.files import written_aside
from cystlens.tiles.cutting import Layout
from cystlens.tiles.grid import Grid


@dataclass(frozen=True)
class Findings:
    corners: Ints
    size: Ints
    faults: Ints
    # For the usable tiles alone. Without a model there are no probabilities.
    probabilities: Floats
    features: Floats  # after two passes, the first one's sketches
    closely: Flags | None = None  # the tiles that were encoded, unless all were

    @classmethod
    def of(
        cls, layout: Layout, probabilities: Floats, features: Floats, closely: Flags | None = None
    ) -> Self:
        size = np.array([layout.grid.tile_width, layout.grid.tile_height])
        return cls(
            layout.grid.corners, size, layout.faults, probabilities, features.astype(np.float16), closely
        )

    @property
    def usable(self) -> Grid:
        return Grid(self.corners[self.faults == 0], *self.size.tolist())

    def save(self, path: Path) -> None:
        with written_aside(path) as scratch, scratch.open("wb") as file:
            np.savez(file, **{name: array for name, array in vars(self).items() if array is not None})

    @classmethod
    def load(cls, path: Path, with_features: bool = False) -> Self:
        with np.load(path) as stored:
            features = stored["features"] if with_features else np.empty(0)
            return cls(
                stored["corners"],
                stored["size"],
                stored["faults"],
                stored["probabilities"],
                features,
                stored.get("closely"),
            )
