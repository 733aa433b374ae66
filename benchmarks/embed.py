"""`embed` beside TIAToolbox, on the same tiles with ResNet-18: python benchmarks/embed.py PEER_PYTHON"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
from measuring import DATA, cold, measured, say_machine


def peer_cost(peer, slide, features, mpp, work, runs=2):
    """Its first run only warms it up."""
    with h5py.File(features) as file:
        corners = file["coords"][:] * file.attrs["level0_mpp"] / mpp
    (work / "corners.json").write_text(json.dumps(corners.round().astype(int).tolist()))
    side = Path(__file__).with_name("tiatoolbox_side.py")
    return len(corners), [
        measured(peer, side, slide, work / "corners.json", mpp, work / "peer") for _ in range(runs)
    ][-1]


def side_by_side(peer, slide, mpp, work, runs=2):
    options = "--encoder", "resnet18", "--tile-size", 224, "--tile-mpp", mpp
    ours = cold(work / "cache", "embed", slide, *options, "--out", work / "out")
    tiles, theirs = peer_cost(peer, slide, next((work / "out").glob("*.h5")), mpp, work, runs)
    ratio = theirs.seconds / ours.seconds
    print(
        f"{slide.name} at {mpp} µm/px, {tiles} tiles: cystlens {ours}; TIAToolbox {theirs}; {ratio:.1f} times",
        flush=True,
    )
    return ratio


if __name__ == "__main__":
    say_machine()
    with TemporaryDirectory() as folder:
        for scale in (0.5, 1.0):
            side_by_side(sys.argv[1], DATA / "slides" / "arachnoid-cyst.svs", scale, Path(folder))
