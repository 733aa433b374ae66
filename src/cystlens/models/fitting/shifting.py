"""Shifted copies of a sample of each case's tiles: random ones to train on, and a standard set to test with."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct

from cystlens.arrays import Floats, Pixels
from cystlens.encoders.cache import Cache
from cystlens.files import key_of
from cystlens.parallel import OPEN_IMAGES, ordered_map
from cystlens.progress import bar
from cystlens.tiles.shifts import STANDARD_SHIFTS, Shift, random_shift

if TYPE_CHECKING:
    from cystlens.models.fitting.material import ImageTiles, Material, Pick

# Tiles of the whole cohort, shared out between its cases, so that the cost stays small beside encoding a slide.
TRAINING_TILES, TESTED_TILES = 1500, 360
_LEAST_PER_CASE = 2

Change = tuple[Shift, int]  # and quarter turns


class Shifting:
    def __init__(self, material: "Material", copies: int, has_pixels: bool) -> None:
        self._material, self._copies, self._has_pixels = material, copies, has_pixels
        self._encoded = cache(self._encode)

    def training_picks(self, cases: Sequence[int]) -> list["Pick"]:
        return self._picks(cases, TRAINING_TILES) if self._copies else []

    def tested_picks(self, cases: Sequence[int]) -> list["Pick"]:
        return self._picks(cases, TESTED_TILES)

    def _picks(self, cases: Sequence[int], budget: int) -> list["Pick"]:
        most = max(_LEAST_PER_CASE, round(budget / len(self._material.cases)))
        return self._material.picks(cases, most, "all") if self._has_pixels else []

    def random(self, pick: "Pick", encoding: int) -> Floats:
        return self._encoded(pick.source, tuple(pick.tiles.tolist()), True)[encoding]

    def standard(self, pick: "Pick", encoding: int) -> Floats:
        return self._encoded(pick.source, tuple(pick.tiles.tolist()), False)[encoding]

    def standard_pixels(self, pick: "Pick", select_regions: bool) -> Pixels:
        return self._material.shifted_pixels(
            pick.source, pick.tiles.tolist(), _standard_changes, select_regions
        )

    def prepare(self) -> None:
        """Encode them all now, on every core, and not in the middle of a fit."""
        everyone = range(len(self._material.cases)) if self._material.extractor.encodings else ()
        work = [(self.random, pick) for pick in self.training_picks(everyone)]
        work += [(self.standard, pick) for pick in self.tested_picks(everyone)]
        with bar("Encoding shifted copies", len(work), "image") as progress:
            for _ in ordered_map(lambda job: job[0](job[1], 0), work, OPEN_IMAGES):
                progress.update()

    def _encode(self, source: "ImageTiles", tiles: tuple[int, ...], random: bool) -> list[Floats]:
        """For each encoding: tiles x copies x features."""
        extractor = self._material.extractor

        def random_changes(tile: int) -> list[Change]:
            rng = np.random.default_rng([int(source.survey.digest[:8], 16), tile])
            return [(random_shift(rng), turns + 1) for turns in range(self._copies)]

        def encode() -> _Copies:
            changes = random_changes if random else _standard_changes
            views = {
                own: self._material.shifted_pixels(source, tiles, changes, own)
                for own in {how.select_regions for how in extractor.encodings}
            }
            return _Copies(
                [
                    np.array([list(map(how.runner, tile)) for tile in views[how.select_regions]])
                    for how in extractor.encodings
                ]
            )

        key = key_of(
            extractor.key(source.survey.digest, source.image.mpp),
            tiles,
            self._copies if random else STANDARD_SHIFTS,
        )
        return Cache.of("features").fetch(key, _Copies, encode).features


class _Copies(Struct):
    features: list[Floats]


def _standard_changes(_: int) -> list[Change]:
    return [(shift, 0) for shift in STANDARD_SHIFTS.values()]
