"""A pathologist's marks: keeping them as annotations, and finding the tiles that look like them."""

from collections.abc import Sequence

import numpy as np

from cystlens.arrays import Floats, Ints, spread_evenly
from cystlens.cohort.table import folded
from cystlens.files import write_file
from cystlens.models.fitting.marks import NOT_LINING, UNUSED, Marks, marked_tiles
from cystlens.reports.qupath import annotation, feature_collection
from cystlens.slides.annotations.regions import Region, polygon
from cystlens.web import schemas
from cystlens.web.findings import Findings
from cystlens.web.workspace import Workspace

_MOST_EXAMPLES, _NEAREST = 300, 3
_BLOCK = 4096


def regions_of(marks: Sequence[schemas.Mark]) -> list[Region]:
    return [region for mark in marks if (region := Region(mark.label, polygon(mark.outline))).shape.area]


def save_marks(workspace: Workspace, image: int, marks: schemas.Marks) -> None:
    regions, file = regions_of(marks.marks), workspace.marks_file(image)
    # Marks of what is not lining teach nothing by themselves, and `train` refuses a file that labels nothing.
    if any(not NOT_LINING.fullmatch(folded(region.label)) for region in regions):
        write_file(file, feature_collection([annotation(region) for region in regions]))
    else:
        file.unlink(missing_ok=True)
    with workspace.db() as db:
        db.execute(
            "UPDATE images SET marks = json_extract(?, '$.marks') WHERE id = ?",
            (marks.model_dump_json(), image),
        )


def similar_tiles(findings: Findings, marks: Sequence[schemas.Mark], label: str) -> tuple[Ints, Floats]:
    """Unmarked usable tiles that are more like this label's marks than like any other's, and how alike, best first."""
    regions = [(int(region.label == label), region) for region in regions_of(marks)]
    marked = (
        marked_tiles(Marks(regions, []), findings.usable)
        if regions and len(findings.features)
        else np.empty(0)
    )
    if not (marked == 1).any():
        return np.empty(0, int), np.empty(0)
    sample = findings.features[:: max(1, len(marked) // 2000)].astype(np.float32)
    centre, scale = sample.mean(axis=0), sample.std(axis=0)
    scale += 0.05 * scale.mean() + 1e-6

    def directions(rows: Ints | slice) -> Floats:
        standard = (findings.features[rows].astype(np.float32) - centre) / scale
        return standard / (np.linalg.norm(standard, axis=1, keepdims=True) + 1e-9)

    examples = [
        directions((rows := np.flatnonzero(marked == side))[spread_evenly(len(rows), _MOST_EXAMPLES)])
        for side in (1, 0)
    ]
    likeness = np.full((2, len(marked)), -1.0)
    for start in range(0, len(marked), _BLOCK):
        block = directions(slice(start, start + _BLOCK))
        for row, own in zip(likeness, examples, strict=True):
            if len(own):
                row[start : start + _BLOCK] = np.sort(block @ own.T, axis=1)[:, -_NEAREST:].mean(axis=1)
    tiles = np.flatnonzero((marked == UNUSED) & (likeness[0] > np.maximum(likeness[1], 0.1)))
    tiles = tiles[np.argsort(-likeness[0, tiles])]
    return tiles, likeness[0, tiles]
