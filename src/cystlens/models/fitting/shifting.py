"""Shifted copies of a sample of each case's tiles: random ones to train on, and a standard set to test with."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from cystlens.arrays import Floats, Pixels
from cystlens.encoders.cache import Cache
from cystlens.encoders.extraction import Extractor
from cystlens.encoders.stored import StoredFeatures
from cystlens.errors import InputError
from cystlens.files import key_of
from cystlens.models.fitting.material import ImageTiles, Material, Pick
from cystlens.models.fitting.pixels import Change, shifted_pixels
from cystlens.progress import Advance
from cystlens.tiles.shifts import STANDARD_SHIFTS, random_shift
from cystlens.workers import Workers

# Tiles of the whole cohort, shared out between its cases, so that the cost stays small beside encoding a slide.
TRAINING_TILES, TESTED_TILES = 1500, 360
_LEAST_PER_CASE = 2


class _Copying(NamedTuple):
    image: ImageTiles
    tiles: tuple[int, ...]
    random_copies: int  # or 0 for the standard set

    @property
    def path(self) -> Path:
        return self.image.source.path


class _Copies(Struct):
    features: list[Floats]  # for each encoding: tiles x copies x features


class Shifting:
    def __init__(self, material: Material, copies: int, workers: Workers) -> None:
        """Encodes them all now, on every core, and not in the middle of a fit."""
        self._material, self._copies = material, copies
        everyone = range(len(material.cases)) if material.extractor.encodings else ()
        jobs = [_copying(pick, copies) for pick in self.training_picks(everyone)]
        jobs += [_copying(pick, 0) for pick in self.tested_picks(everyone)]
        self._encoded: dict[_Copying, list[Floats]] = {}
        results = workers.map(partial(_encode, material.extractor), jobs, "Encoding shifted copies")
        for job, result in zip(jobs, results, strict=True):
            if isinstance(result, InputError):
                raise result
            self._encoded[job] = result

    def training_picks(self, cases: Iterable[int]) -> list[Pick]:
        return self._picks(cases, TRAINING_TILES) if self._copies else []

    def tested_picks(self, cases: Iterable[int]) -> list[Pick]:
        return self._picks(cases, TESTED_TILES)

    def _picks(self, cases: Iterable[int], budget: int) -> list[Pick]:
        most = max(_LEAST_PER_CASE, round(budget / len(self._material.cases)))
        has_pixels = not isinstance(self._material.extractor, StoredFeatures)
        return self._material.picks(cases, most, "all") if has_pixels else []

    def random(self, pick: Pick, encoding: int) -> Floats:
        return self._encoded[_copying(pick, self._copies)][encoding]

    def standard(self, pick: Pick, encoding: int) -> Floats:
        return self._encoded[_copying(pick, 0)][encoding]

    def standard_pixels(self, pick: Pick, select_regions: bool) -> Pixels:
        tiling = self._material.extractor.tiling
        return shifted_pixels(tiling, pick.image, pick.tiles.tolist(), _standard_changes, select_regions)


def _copying(pick: Pick, random_copies: int) -> _Copying:
    return _Copying(pick.image, tuple(pick.tiles.tolist()), random_copies)


def _encode(extractor: Extractor, job: _Copying, _: Advance) -> list[Floats]:
    image, tiles, copies = job

    def random_changes(tile: int) -> list[Change]:
        rng = np.random.default_rng([image.source.seed, tile])
        return [(random_shift(rng), turns + 1) for turns in range(copies)]

    def encode() -> _Copies:
        views = {
            own: shifted_pixels(
                extractor.tiling, image, tiles, random_changes if copies else _standard_changes, own
            )
            for own in {how.select_regions for how in extractor.encodings}
        }
        return _Copies(
            [np.array(list(map(how.runner, views[how.select_regions]))) for how in extractor.encodings]
        )

    key = key_of(extractor.key(image.source.digest, image.source.mpp), tiles, copies or STANDARD_SHIFTS)
    return Cache.of("features").fetch(key, _Copies, encode).features


def _standard_changes(_: int) -> list[Change]:
    return [(shift, 0) for shift in STANDARD_SHIFTS.values()]
