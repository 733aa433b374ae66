"""Pictures of tissue: overviews, heatmaps and the fields that weigh most."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import simplejpeg

from cystlens.arrays import Flags, Floats, Pixels
from cystlens.slides.slide import Box, Slide, resized
from cystlens.tiles.cutting import Layout
from cystlens.tiles.quality import Fault
from cystlens.tiles.regions import connective_patches, without_patches

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#f0e442", "#000000")
HEAT = ("#0072b2", "#f7f7f7", "#e69f00")
WEIGHT = "#007a59"
LEFT_OUT = "#222222"
FIELDS = 6  # on each side
_OVERVIEW_SIDE, _OVERLAY_SIDE, _FIELD_SIDE = 1000, 1000, 224


def rgb(colour: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(colour[1:]))


def class_colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def data_uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def jpeg(pixels: Pixels) -> bytes:
    return simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), 85, colorsubsampling="420")


def png(pixels: Pixels) -> bytes:
    swap = cv2.COLOR_RGBA2BGRA if pixels.shape[2] == 4 else cv2.COLOR_RGB2BGR
    return cv2.imencode(".png", cv2.cvtColor(pixels, swap))[1].tobytes()


def fitted(width: int, height: int, side: int) -> tuple[int, int]:
    scale = min(1, side / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


def heat_colours(values: Floats) -> Pixels:
    stops = np.array([rgb(colour) for colour in HEAT]).T
    return np.column_stack([np.interp(values, (0, 0.5, 1), channel) for channel in stops]).astype(np.uint8)


def tile_overlay(
    width: int,
    height: int,
    boxes: Sequence[Box],
    colours: Sequence[Sequence[int]] | Pixels,
    side: int = _OVERLAY_SIDE,
) -> Pixels:
    """RGBA over the whole image, transparent but for these tiles."""
    across, down = fitted(width, height, side)
    canvas = np.zeros((down, across, 4), np.uint8)
    for (x, y, w, h), colour in zip(boxes, colours, strict=True):
        left, top = x * across // width, y * down // height
        canvas[
            top : max(top + 1, (y + h) * down // height), left : max(left + 1, (x + w) * across // width)
        ] = (*colour, 255)
    return canvas


def tissue_overlay(mask: Flags) -> bytes:
    size = fitted(mask.shape[1], mask.shape[0], 4 * _OVERLAY_SIDE)
    canvas = np.full((size[1], size[0], 4), (*rgb(PALETTE[2]), 0), np.uint8)
    canvas[..., 3] = cv2.resize(mask.view(np.uint8) * np.uint8(255), size, interpolation=cv2.INTER_AREA)
    return png(canvas)


@dataclass(frozen=True)
class Field:
    image: str
    box: Box
    probabilities: Floats
    picture: bytes


@dataclass(frozen=True)
class Glimpse:
    """What a report needs of an image, taken while it is open."""

    name: str
    width: int
    height: int
    mpp: float | None
    layout: Layout | None  # None if the image was not examined
    probabilities: Floats
    overview: bytes
    fields: list[Field]
    selected: bytes | None  # the photo without the patches that region selection drops
    weights: Floats | None = None  # how much each tile counted, where they did not all count alike

    def heatmap(self, classes: Sequence[int]) -> bytes:
        return png(self._overlay(heat_colours(self.probabilities[:, classes].sum(axis=1))))

    def weight_map(self) -> bytes:
        assert self.weights is not None
        return png(self._overlay(255 - self.weights[:, None] * (255 - np.array(rgb(WEIGHT)))))

    def label_map(self) -> bytes:
        return png(
            self._overlay(np.array([rgb(class_colour(at)) for at in self.probabilities.argmax(axis=1)]))
        )

    def _overlay(self, colours: Pixels) -> Pixels:
        assert self.layout
        grid, usable = self.layout.grid, self.layout.faults == Fault.NONE
        every = np.tile(rgb(LEFT_OUT), (len(usable), 1))
        every[usable] = colours.reshape(-1, 3)
        # A few pixels a tile are enough, since the page enlarges them without smoothing.
        side = min(2 * _OVERLAY_SIDE, 24 * max(self.width, self.height) // grid.tile_width + 1)
        return tile_overlay(self.width, self.height, [grid.box(at) for at in range(len(usable))], every, side)


def glimpse(
    name: str,
    slide: Slide,
    overview: Pixels | None,
    layout: Layout | None,
    probabilities: Floats,
    select_regions: bool = False,
) -> Glimpse:
    size = fitted(slide.width, slide.height, _OVERVIEW_SIDE)
    if overview is None or overview.shape[1] < 0.9 * size[0]:
        overview = slide.overview(slide.width / size[0])
    small = resized(overview, *fitted(overview.shape[1], overview.shape[0], _OVERVIEW_SIDE))
    fields, selected = [], None
    if layout and len(probabilities):
        grid, order = layout.usable, np.argsort(probabilities, axis=0, kind="stable")
        for tile in np.unique([order[:FIELDS], order[-FIELDS:]]).tolist():
            box = grid.box(tile)
            if (pixels := slide.read(box, *fitted(box.width, box.height, _FIELD_SIDE))) is not None:
                fields.append(Field(name, box, probabilities[tile], jpeg(pixels)))
        box = grid.box(0)
        if (
            select_regions
            and layout.grid_size == 1
            and (full := slide.read(box, box.width, box.height)) is not None
        ):
            selected = jpeg(without_patches(small, connective_patches(full)))
    return Glimpse(
        name, slide.width, slide.height, slide.mpp, layout, probabilities, jpeg(small), fields, selected
    )


def strongest_fields(glimpses: Sequence[Glimpse], of: int) -> tuple[list[Field], list[Field]]:
    """The fields that weigh most for a class, and most against it."""
    ranked = sorted(
        (field for one in glimpses for field in one.fields), key=lambda field: -field.probabilities[of]
    )
    count = min(FIELDS, (len(ranked) + 1) // 2)
    return ranked[:count], ranked[count:][::-1][:FIELDS]
