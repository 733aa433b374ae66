"""Encode an image's tiles. Each thread reads a tile and then encodes it, so the two overlap across threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from cystlens.arrays import Flags, Floats, Pixels
from cystlens.encoders.cache import Cache
from cystlens.encoders.runtime import Runner
from cystlens.encoders.survey import PIXELS_VERSION
from cystlens.files import key_of
from cystlens.parallel import CORES
from cystlens.slides.opening import open_slide
from cystlens.slides.slide import Slide
from cystlens.tiles.augment import Augmentation, augmented
from cystlens.tiles.cutting import Layout, focus_reduction, lay_out, network_view
from cystlens.tiles.grid import Tiling
from cystlens.tiles.quality import Fault, Look, faults_of, look_of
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

    def features(self, tile: Pixels, seed: tuple[int, int]) -> Floats:
        copies = (
            augmented(tile, self.augmentation, np.random.default_rng([*seed, n])) for n in range(self.views)
        )
        return np.array([self.runner(view) for view in (tile, *copies)])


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
        side, reduction = self.tiling.input, focus_reduction(slide, layout.grid, self.tiling)
        candidates = np.flatnonzero(layout.faults == Fault.NONE)
        looks = np.zeros((len(candidates), len(Look._fields)))
        readable = np.zeros(len(candidates), bool)
        encoded = _FeatureStore(len(candidates))

        def encode(run: range) -> None:
            for at in run:
                box = layout.grid.box(candidates[at])
                if (tile := slide.read(box, side, side)) is not None:
                    readable[at] = True
                    if self.tiling.quality_control:
                        looks[at] = look_of(tile, reduction, tissue.glass)
                    for number, how in enumerate(self.encodings):
                        view = network_view(slide, box, tile, layout.stain, how.select_regions)
                        encoded.put(number, at, how.features(view, (seed, int(candidates[at]))))
            advance(len(run) / len(candidates))

        runs = [range(start, min(start + _RUN, len(candidates))) for start in range(0, len(candidates), _RUN)]
        list((_TILE_THREADS.map if len(runs) > 1 else map)(encode, runs))
        advance(0 if runs else 1)
        slide.refuse_if_damaged(np.count_nonzero(~readable) / max(len(layout.faults), 1))
        faults = layout.faults.copy()
        faults[candidates[~readable]] = Fault.DAMAGED
        if self.tiling.quality_control:
            faults[candidates[readable]] = faults_of(
                looks[readable], layout.tissue_shares[candidates[readable]], bool(slide.mpp)
            )
        features = [
            encoded.take(number, faults[candidates] == Fault.NONE) for number in range(len(self.encodings))
        ]
        return ImageFeatures(replace(layout, faults=faults), features, slide.mpp, slide.origin)


class _FeatureStore:
    """An array for each encoding, made when its first tile shows how wide it is."""

    def __init__(self, tiles: int) -> None:
        self._tiles = tiles
        self._arrays: dict[int, Floats] = {}

    def put(self, encoding: int, tile: int, features: Floats) -> None:
        if encoding not in self._arrays:
            self._arrays.setdefault(encoding, np.empty((self._tiles, *features.shape), np.float32))
        self._arrays[encoding][tile] = features

    def take(self, encoding: int, kept: Flags) -> Floats:
        array = self._arrays.pop(encoding, np.empty((self._tiles, 1, 0), np.float32))
        if kept.all():
            return array
        for row, tile in enumerate(
            np.flatnonzero(kept)
        ):  # in place, as a large slide's fill much of the memory
            array[row] = array[tile]
        return array[: np.count_nonzero(kept)]
