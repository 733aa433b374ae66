"""What the tile model makes of a case's tiles."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from cystlens.arrays import Floats, Ints, softmax
from cystlens.models.classifiers import Attention, Dense
from cystlens.tiles.cutting import Layout

_BLOCK = 256


class TileCount(Struct, frozen=True):
    """Of one image."""

    usable: int
    spoiled: int
    grid: int  # glass included
    is_slide: bool

    @classmethod
    def of(cls, layout: Layout, is_slide: bool) -> Self:
        return cls(len(layout.usable.corners), layout.spoiled_tissue, layout.grid_size, is_slide)


class Evidence(Struct, frozen=True):
    """The usable tiles of a case's images, one image after another."""

    images: list[TileCount]
    by_branch: Floats  # tiles x branches x classes
    distance: Floats  # from the training tissue
    lining: Floats  # the probability that the tile shows lining; 1 for a model that was shown none
    attention: Floats  # the log of its weight; 0 for a model without attention

    @property
    def probabilities(self) -> Floats:
        return self.by_branch.mean(axis=1)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        arrays = map(np.concatenate, zip(*(part._arrays for part in parts), strict=True))
        return cls([image for part in parts for image in part.images], *arrays)

    @property
    def _arrays(self) -> tuple[Floats, ...]:
        return self.by_branch, self.distance, self.lining, self.attention

    def rows(self, tiles: Ints, images: list[TileCount]) -> Self:
        if not len(self.distance):  # an image whose every tile is spoiled still needs rows for them
            return type(self)(images, *(np.zeros((len(tiles), *array.shape[1:])) for array in self._arrays))
        return type(self)(images, *(array[tiles] for array in self._arrays))

    def set_rows(self, tiles: Ints, values: Self) -> None:
        for array, new in zip(self._arrays, values._arrays, strict=True):
            array[tiles] = new

    def by_image(self) -> list[Self]:
        ends = np.cumsum([image.usable for image in self.images])[:-1]
        parts = (np.split(array, ends) for array in self._arrays)
        return [type(self)([image], *arrays) for image, *arrays in zip(self.images, *parts, strict=True)]

    def of_one_slide(self) -> Self:
        """The image with the most tissue."""
        return max(self.by_image(), key=lambda part: part.images[0].usable)

    def of_branches(self, branches: Sequence[int]) -> Self:
        return replace(self, by_branch=self.by_branch[:, list(branches)])


class TrainingTissue(Struct, frozen=True):
    """A Gaussian over the training tiles' features: a few principal axes, and one variance for the rest."""

    centre: Floats
    scale: Floats
    axes: Floats  # features x axes
    variances: Floats
    rest_variance: float

    def distance(self, features: Floats) -> Floats:
        """The log of the squared Mahalanobis distance per feature: about 0 for a typical tile."""
        standard = features - self.centre
        standard /= self.scale
        along = (standard @ self.axes) ** 2
        rest = np.maximum(np.einsum("ij,ij->i", standard, standard) - along.sum(axis=1), 0)
        return np.log(
            ((along / self.variances).sum(axis=1) + rest / self.rest_variance) / len(self.centre) + 1e-6
        )


class TileModel(Struct, frozen=True):
    heads: list[Dense]  # one for each branch
    tissue: TrainingTissue  # in the first branch's features, as is the lining detector
    lining: Dense | None
    attention: list[Attention | None]  # for each branch
    used: tuple[int, ...] | None = None  # the branches that validation chose, if it chose

    def evidence(self, features: Sequence[Floats], images: list[TileCount]) -> Evidence:
        """`features` holds tiles x features for each branch."""
        # A block stays in the processor's cache from one step to the next.
        blocks = [
            self._of_block([own[start : start + _BLOCK] for own in features])
            for start in range(0, max(len(features[0]), 1), _BLOCK)
        ]
        return replace(Evidence.joined(blocks), images=images)

    def _of_block(self, features: Sequence[Floats]) -> Evidence:
        used, count = self.used or range(len(self.heads)), len(features[0])
        if not features[0].size:  # no tile, or none that could be read
            classes = len(self.heads[0].layers[-1][1])
            return Evidence([], np.zeros((count, len(used), classes)), *np.zeros((3, count)))
        by_branch = np.stack([softmax(self.heads[at].logits(features[at])) for at in used], axis=1)
        lining = softmax(self.lining.logits(features[0]))[:, 1] if self.lining else np.ones(count)
        attention = [own.log_weights(features[at]) for at in used if (own := self.attention[at])]
        return Evidence(
            [],
            by_branch,
            self.tissue.distance(features[0]),
            lining,
            np.mean(attention or [np.zeros(count)], axis=0),
        )
