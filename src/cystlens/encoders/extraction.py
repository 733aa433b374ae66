"""Encode an image's tiles. Each thread reads a tile and then encodes it, so the two overlap across threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from cystlens.arrays import Floats
from cystlens.encoders.cache import Cache
from cystlens.encoders.runtime import Runner
from cystlens.encoders.survey import PIXELS_VERSION
from cystlens.files import key_of
from cystlens.parallel import CORES
from cystlens.slides.opening import open_slide
from cystlens.slides.slide import Slide
from cystlens.tiles.augment import Augmentation, augmented
from cystlens.tiles.cutting import Layout, lay_out, network_view, screened_tile
from cystlens.tiles.grid import Tiling
from cystlens.tiles.quality import Fault
from cystlens.tiles.tissue import Tissue, find_tissue

# Neighbouring tiles share decoded chunks, so each thread takes a run of them.
_RUN = 16
_TILE_THREADS = ThreadPoolExecutor(CORES, "tiles")

Advance = Callable[[float], object]  # told each further share of an image that is done


@dataclass(frozen=True)
class Encoding:
    runner: Runner
    select_regions: bool = False
    augmentation: Augmentation = field(default_factory=Augmentation)
    views: int = 0  # augmented copies of each tile, encoded after the tile itself


@dataclass(frozen=True)
class ImageFeatures:
    layout: Layout
    features: list[Floats]  # for each encoding: usable tiles x (1 + views) x features
    mpp: float | None
    origin: tuple[int, int]


@dataclass(frozen=True)
class Extractor:
    tiling: Tiling
    encodings: Sequence[Encoding]

    def key(self, digest: str, mpp: float | None) -> str:
        how = [
            (e.runner.digest, e.select_regions, e.views and (e.views, e.augmentation)) for e in self.encodings
        ]
        return key_of(PIXELS_VERSION, digest, mpp, self.tiling, how)

    def warm_up(self) -> None:
        """Compile the graphs in the background, while the first image is being opened."""
        for encoding in self.encodings:
            _TILE_THREADS.submit(encoding.runner.compiled)

    def cached(self, path: Path, digest: str, mpp: float | None, advance: Advance = float) -> ImageFeatures:
        cache, key = Cache.of("features"), self.key(digest, mpp)
        if found := cache.read(key, ImageFeatures):
            advance(1)
            return found
        self.warm_up()
        with open_slide(path, mpp) as slide:
            features = self.extract(slide, find_tissue(slide), advance, seed=int(digest[:8], 16))
        cache.write(key, features)
        return features

    def extract(self, slide: Slide, tissue: Tissue, advance: Advance = float, seed: int = 0) -> ImageFeatures:
        layout = lay_out(slide, tissue, self.tiling)
        faults = layout.faults.copy()
        candidates = np.flatnonzero(faults == Fault.NONE).tolist()

        def encode(run: list[int]) -> list[list[Floats]]:
            encoded = []
            for index in run:
                box = layout.grid.box(index)
                tile = screened_tile(slide, box, self.tiling)
                if isinstance(tile, Fault):
                    faults[index] = tile
                    continue
                by_encoding = []
                for encoding in self.encodings:
                    views = [network_view(slide, box, tile, layout.stain, encoding.select_regions)]
                    for view in range(encoding.views):
                        views.append(
                            augmented(
                                views[0], encoding.augmentation, np.random.default_rng([seed, index, view])
                            )
                        )
                    by_encoding.append(np.array([encoding.runner(view) for view in views]))
                encoded.append(by_encoding)
            advance(len(run) / len(candidates))
            return encoded

        runs = [candidates[start : start + _RUN] for start in range(0, len(candidates), _RUN)]
        tiles = [tile for run in (_TILE_THREADS.map if len(runs) > 1 else map)(encode, runs) for tile in run]
        if not candidates:
            advance(1)
        slide.refuse_if_damaged(np.count_nonzero(faults == Fault.DAMAGED) / max(len(faults), 1))
        features = [np.array([tile[at] for tile in tiles], np.float32) for at in range(len(self.encodings))]
        return ImageFeatures(replace(layout, faults=faults), features, slide.mpp, slide.origin)
