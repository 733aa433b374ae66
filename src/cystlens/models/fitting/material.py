"""A cohort's tiles, ready to learn from. Features and pixels are fetched as needed, within a fixed memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from cystlens.arrays import Flags, Floats, Ints, Pixels, spread_evenly
from cystlens.cohort.cases import Image
from cystlens.encoders.extraction import Extractor
from cystlens.encoders.stored import StoredFeatures
from cystlens.encoders.survey import Survey
from cystlens.errors import InputError
from cystlens.models.evidence import TileCount
from cystlens.models.fitting.marks import UNUSED
from cystlens.models.fitting.shifting import Change, Shifting
from cystlens.parallel import OPEN_IMAGES, ordered_map
from cystlens.slides.opening import open_slide
from cystlens.slides.slide import Box, Slide
from cystlens.tiles.augment import Augmentation, augmented
from cystlens.tiles.cutting import Layout, network_view
from cystlens.tiles.stain import fit_macenko

_KEPT_BYTES = 1 << 30
_SHUFFLED_BYTES = 256 << 20
# Tiles are read in runs from one image, and shuffled with those of many other runs.
_RUN = 16


@dataclass(frozen=True, eq=False)
class ImageTiles:
    image: Image
    survey: Survey
    layout: Layout
    labels: Ints  # the class that each usable tile teaches, or UNUSED
    lining: Flags | None  # where the image has marks

    @property
    def count(self) -> TileCount:
        return TileCount.of(self.layout, self.survey.is_slide)


class Pick(NamedTuple):
    """Some tiles of one image."""

    case: int
    source: ImageTiles
    tiles: Ints


class Material:
    def __init__(
        self, cases: Sequence[Sequence[ImageTiles]], extractor: Extractor, shifted_copies: int
    ) -> None:
        self.cases, self.extractor = cases, extractor
        self.shifting = Shifting(self, shifted_copies, has_pixels=not isinstance(extractor, StoredFeatures))
        kept: LRUCache[Any, NDArray[Any]] = LRUCache(_KEPT_BYTES, lambda array: array.nbytes)
        remembered = cached(kept, lock=Lock())
        self.features, self.pixels = remembered(self._features), remembered(self._pixels)

    def picks(self, cases: Sequence[int], most: int | None, wanted: str = "labelled") -> list[Pick]:
        """Up to `most` tiles of each case, evenly spread: of all, the labelled, or those of marked images."""
        picks = []
        for case in cases:
            images = self.cases[case]
            eligible = [
                np.flatnonzero(image.labels != UNUSED)
                if wanted == "labelled"
                else np.arange(len(image.labels) if wanted == "all" or image.lining is not None else 0)
                for image in images
            ]
            owners = np.repeat(np.arange(len(images)), [len(tiles) for tiles in eligible])
            chosen = spread_evenly(len(owners), most or len(owners))
            tiles, owners = np.concatenate(eligible)[chosen], owners[chosen]
            picks += [Pick(case, images[at], tiles[owners == at]) for at in np.unique(owners)]
        return picks

    def _features(self, source: ImageTiles, encoding: int) -> Floats:
        """Tiles x (1 + views) x features, from a frozen encoder."""
        return self.extractor.cached(source.image.path, source.survey.digest, source.image.mpp).features[
            encoding
        ]

    def _pixels(self, source: ImageTiles, tiles: tuple[int, ...], select_regions: bool) -> Pixels:
        with open_slide(source.image.path, source.image.mpp) as slide:
            return np.array(
                [
                    network_view(slide, box, tile, source.layout.stain, select_regions)
                    for box, tile in self._scanned(slide, source, tiles)
                ]
            )

    def shifted_pixels(
        self,
        source: ImageTiles,
        tiles: Sequence[int],
        changes: Callable[[int], list[Change]],
        select_regions: bool,
    ) -> Pixels:
        """Tiles x changes x pixels, as a network would get them from another laboratory."""
        with open_slide(source.image.path, source.image.mpp) as slide:
            boxes, scanned = zip(*self._scanned(slide, source, tiles), strict=True)
            changed = np.array(
                [
                    [
                        shift.applied(np.ascontiguousarray(np.rot90(tile, turns)))
                        for shift, turns in changes(at)
                    ]
                    for at, tile in zip(tiles, scanned, strict=True)
                ]
            )
            for copies in changed.swapaxes(0, 1):
                stain = fit_macenko(copies) if self.extractor.tiling.stain == "macenko" else None
                copies[:] = [
                    network_view(slide, box, tile, stain, select_regions)
                    for box, tile in zip(boxes, copies, strict=True)
                ]
        return changed

    def _scanned(
        self, slide: Slide, source: ImageTiles, tiles: Sequence[int]
    ) -> Iterator[tuple[Box, Pixels]]:
        side = self.extractor.tiling.input
        for box in map(source.layout.usable.box, tiles):
            if (tile := slide.read(box, side, side)) is None:
                raise InputError(
                    f"Cannot read {slide.path}: it changed during the run. Run the command again."
                )
            yield box, tile


def labels_of(picks: Sequence[Pick]) -> Ints:
    return np.concatenate([pick.source.labels[pick.tiles] for pick in picks])


def owners_of(picks: Sequence[Pick]) -> Ints:
    return np.repeat([pick.case for pick in picks], [len(pick.tiles) for pick in picks])


def _batch_sizes(count: int, size: int) -> list[int]:
    sizes = [size] * (count // size) + [count % size] * bool(count % size)
    # Batch normalisation cannot learn from a single tile.
    return [*sizes[:-2], size + 1] if len(sizes) > 1 and sizes[-1] == 1 else sizes


@dataclass(frozen=True)
class FeatureExamples:
    features: Floats  # tiles x (1 + views) x features
    labels: Ints

    def batches(self, size: int, rng: np.random.Generator | None) -> Iterator[tuple[Floats, Ints]]:
        count, views = self.features.shape[:2]
        order = rng.permutation(count) if rng else np.arange(count)
        for rows in np.split(order, np.cumsum(_batch_sizes(count, size))[:-1]):
            yield self.features[rows, rng.integers(views, size=len(rows)) if rng else 0], self.labels[rows]


@dataclass(frozen=True)
class TileExamples:
    material: Material
    picks: Sequence[Pick]
    select_regions: bool
    augmentation: Augmentation

    @property
    def labels(self) -> Ints:
        return labels_of(self.picks)

    def batches(self, size: int, rng: np.random.Generator | None) -> Iterator[tuple[Pixels, Ints]]:
        stream = self._stream(rng)
        for count in _batch_sizes(len(self.labels), size):
            tiles, labels = zip(*(next(stream) for _ in range(count)), strict=True)
            yield (
                np.array([augmented(tile, self.augmentation, rng) if rng else tile for tile in tiles]),
                np.array(labels),
            )

    def _stream(self, rng: np.random.Generator | None) -> Iterator[tuple[Pixels, int]]:
        runs = [
            (pick.source, pick.tiles[at : at + _RUN])
            for pick in self.picks
            for at in range(0, len(pick.tiles), _RUN)
        ]
        if rng:
            runs = [runs[at] for at in rng.permutation(len(runs))]

        def read(run: tuple[ImageTiles, Ints]) -> list[tuple[Pixels, int]]:
            source, tiles = run
            pixels = self.material.pixels(source, tuple(tiles.tolist()), self.select_regions)
            return list(zip(pixels, source.labels[tiles].tolist(), strict=True))

        waiting: list[tuple[Pixels, int]] = []
        room = _SHUFFLED_BYTES // (3 * self.material.extractor.tiling.input**2) if rng else 0
        for number, run in enumerate(ordered_map(read, runs, OPEN_IMAGES), 1):
            waiting += run
            while len(waiting) > (room if number < len(runs) else 0):
                yield waiting.pop(int(rng.integers(len(waiting))) if rng else 0)
