"""Quality control on both real slides, with artefacts painted on them: python benchmarks/quality.py"""

from tempfile import TemporaryDirectory

import numpy as np
from measuring import DATA

import cystlens
from helpers.painting import KINDS, counts_by_kind

if __name__ == "__main__":
    for name, downsample in (("arachnoid-cyst.svs", 3.8), ("cholesteatoma.tiff", 2)):
        path = DATA / "slides" / name
        counts = np.array(list(counts_by_kind(path, downsample).values()))
        print(
            name, ", ".join(f"{kind} {own[1]} of {own[0]}" for kind, own in zip(KINDS, counts, strict=True))
        )
        spoiled, dropped, clean, lost = counts.sum(axis=0)
        print(f"  {dropped / spoiled:.1%} of spoiled tiles dropped, {lost / clean:.1%} of clean ones lost")
        with TemporaryDirectory() as folder:
            (facts,) = cystlens.inspect(path, out=folder)
        print(f"  unpainted: {facts['tiles']} tiles kept, left out {facts['spoiled_tiles']}")
