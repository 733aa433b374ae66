"""Tile features as HDF5, with the names that CLAM, TRIDENT and STAMP look for."""

from pathlib import Path

import h5py
import numpy as np

from cystlens.encoders.extraction import ImageFeatures
from cystlens.files import written_aside
from cystlens.tiles.grid import Tiling


def write_features(path: Path, found: ImageFeatures, tiling: Tiling, encoder: str, key: str) -> None:
    grid = found.layout.usable
    with written_aside(path) as scratch, scratch.open("w+b") as opened, h5py.File(opened, "w") as file:
        file["feats"] = features = file.create_dataset("features", data=found.features[0][:, 0])
        features.attrs.update(encoder=encoder, name=path.stem)
        coords = file.create_dataset("coords", data=(grid.corners + found.origin).astype(np.int64))
        coords.attrs.update(name=path.stem, patch_level=0, overlap=0)
        coords.attrs.update(patch_size=grid.tile_width, patch_size_level0=grid.tile_width)
        file.attrs.update(extractor=encoder, feat_type="tile", tile_size_px=tiling.size, cystlens_key=key)
        if found.mpp:
            file.attrs.update(tile_size_um=grid.tile_width * found.mpp, level0_mpp=found.mpp)


def features_key(path: Path) -> str | None:
    """What the file was made from, or None if it is absent or damaged. Another tool's file gives no text."""
    try:
        with path.open("rb") as opened, h5py.File(opened) as file:
            return file.attrs.get("cystlens_key", "")
    except (OSError, KeyError, RuntimeError):
        return None
