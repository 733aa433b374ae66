"""Choose an image's tiles and cut them. Training and diagnosis both get their pixels here."""

from dataclasses import dataclass

import numpy as np

from cystlens.arrays import Floats, Ints, Pixels, spread_evenly
from cystlens.slides.slide import Box, Slide
from cystlens.tiles.grid import Grid, Tiling, lay_grid
from cystlens.tiles.quality import Fault, tile_fault
from cystlens.tiles.regions import connective_patches, without_patches
from cystlens.tiles.stain import apply_macenko, fit_macenko
from cystlens.tiles.tissue import Tissue

_STAIN_TILES, _STAIN_PIXELS = 32, 100_000
# A photo was aimed by someone who saw tissue in it, however little.
_WHOLE_IMAGE_TISSUE = 0.002


@dataclass(frozen=True)
class Layout:
    """An image's tiles that hold tissue."""

    grid: Grid
    faults: Ints  # a Fault for each
    grid_size: int  # counting the glass too
    stain: Floats | None  # Macenko's matrix, if it was asked for and could be fitted

    @property
    def usable(self) -> Grid:
        return Grid(self.grid.corners[self.faults == Fault.NONE], self.grid.tile_width, self.grid.tile_height)

    def fault_counts(self) -> dict[str, int]:
        counts = np.bincount(self.faults, minlength=len(Fault))
        return {fault.name.lower(): int(counts[fault]) for fault in Fault if fault and counts[fault]}


def lay_out(slide: Slide, tissue: Tissue, tiling: Tiling) -> Layout:
    """The tissue tiles, before anyone has looked at their own pixels."""
    full = lay_grid(slide, tiling)
    shares = tissue.share_of_tiles(tissue.mask, full.corners, full.tile_width, full.tile_height)
    least = min(tiling.min_tissue, _WHOLE_IMAGE_TISSUE) if len(shares) == 1 else tiling.min_tissue
    grid = Grid(full.corners[(shares >= least) & (shares > 0)], full.tile_width, full.tile_height)
    faults = np.zeros(len(grid.corners), np.uint8)
    stain = _fit_stain(slide, grid, tiling) if tiling.stain == "macenko" else None
    return Layout(grid, faults, len(full.corners), stain)


def screened_tile(slide: Slide, box: Box, tiling: Tiling) -> Pixels | Fault:
    """The tile as it was scanned, or what is wrong with it."""
    tile = slide.read(box, tiling.input, tiling.input)
    if tile is None:
        return Fault.DAMAGED
    return (tiling.quality_control and tile_fault(tile)) or tile


def network_view(slide: Slide, box: Box, tile: Pixels, stain: Floats | None, select_regions: bool) -> Pixels:
    """The tile as a network gets it, before any augmentation."""
    if stain is not None:
        tile = apply_macenko(tile, stain)
    if select_regions and (full := slide.read(box, box.width, box.height)) is not None:
        tile = without_patches(tile, connective_patches(full))
    return tile


def _fit_stain(slide: Slide, grid: Grid, tiling: Tiling) -> Floats | None:
    boxes = map(grid.box, spread_evenly(len(grid.corners), _STAIN_TILES))
    tiles = [tile for box in boxes if (tile := slide.read(box, tiling.input, tiling.input)) is not None]
    pixels = np.array(tiles, np.uint8).reshape(-1, 3)
    return fit_macenko(pixels[spread_evenly(len(pixels), _STAIN_PIXELS)])
