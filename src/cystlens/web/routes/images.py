"""An image's pixels, overlays and marks."""

import json
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import FileResponse, JSONResponse

from cystlens.reports.pictures import fitted
from cystlens.reports.qupath import annotation, feature_collection, heatmap_features
from cystlens.slides.slide import Box
from cystlens.tiles.quality import Fault
from cystlens.web import teaching
from cystlens.web.cases import image_row
from cystlens.web.findings import Findings
from cystlens.web.routes import Here, Id, download
from cystlens.web.schemas import Marks, Result
from cystlens.web.viewer import TILE, View, view_of
from cystlens.web.workspace import NotFoundError, Workspace

router = APIRouter(prefix="/images/{image}", tags=["images"])

Place = Annotated[int, Query(ge=0, le=1_000_000)]
Length = Annotated[int, Query(ge=1, le=1_000_000)]
_FIELD_SIDE = 160


def _view(here: Workspace, image: int) -> View:
    row = image_row(here, image)
    # What crashed the worker would crash the server too.
    if row["state"] == "failed":
        raise NotFoundError("The case failed, so its images are not shown.")
    return view_of(here.image_file(row["path"]), row["mpp"])


def _kept(here: Workspace, image: int, ending: str) -> Path:
    row = image_row(here, image)
    if row["state"] != "done" or not (path := here.results(row["case_id"]) / f"{image}{ending}").exists():
        raise NotFoundError("The image's tiles have not been examined.")
    return path


def _marks(here: Workspace, image: int) -> Marks:
    return Marks(marks=json.loads(image_row(here, image)["marks"]))


def _picture(content: bytes) -> Response:
    return Response(content, media_type="image/jpeg")


@router.get("")
def get_image(here: Here, image: Id) -> dict[str, Any]:
    slide, row = _view(here, image).slide, image_row(here, image)
    done, folder = row["state"] == "done", here.results(row["case_id"])
    return {
        "width": slide.width,
        "height": slide.height,
        "mpp": slide.mpp,
        "tile_size": TILE,
        "has_tissue": done and (folder / f"{image}-tissue.png").exists(),
        "has_findings": done and (folder / f"{image}.npz").exists(),
    }


@router.get("/tiles/{level}/{column}_{row}.jpg")
def get_tile(here: Here, image: Id, level: Id, column: Id, row: Id) -> Response:
    return _picture(_view(here, image).tile(level, column, row))


@router.get("/field.jpg")
def get_field(here: Here, image: Id, x: Place, y: Place, width: Length, height: Length) -> Response:
    view = _view(here, image)
    box = Box(x, y, min(width, view.slide.width), min(height, view.slide.height))
    return _picture(view.picture(box, *fitted(box.width, box.height, _FIELD_SIDE)))


@router.get("/tissue.png")
def get_tissue(here: Here, image: Id) -> Response:
    return FileResponse(_kept(here, image, "-tissue.png"))


@router.get("/findings")
def get_findings(here: Here, image: Id, blind: bool = False) -> Response:
    """The usable tiles with their probability of each class, and the tiles that were left out, by fault.

    After two passes, `full_resolution` says which tiles were encoded. The others' probabilities are guesses.
    """
    found = Findings.load(_kept(here, image, ".npz"))
    return JSONResponse(
        {
            "size": found.size.tolist(),
            "corners": found.usable.corners.tolist(),
            "probabilities": [] if blind else found.probabilities.astype(float).round(3).tolist(),
            "full_resolution": None if blind or found.closely is None else found.closely.tolist(),
            "left_out": {
                fault.in_words: found.corners[found.faults == fault].tolist()
                for fault in Fault
                if fault and fault in found.faults
            },
        }
    )


@router.get("/qupath.geojson")
def export_for_qupath(here: Here, image: Id) -> Response:
    """The heatmap as tiles, the regions that it suggests, and the marks."""
    found, result = (
        Findings.load(_kept(here, image, ".npz")),
        Result.model_validate_json(image_row(here, image)["result"]),
    )
    heatmap = (
        heatmap_features(found.usable, found.probabilities, result.classes, result.heated, found.closely)
        if result.classes
        else []
    )
    marks = map(annotation, teaching.regions_of(_marks(here, image).marks))
    return download(
        feature_collection([*heatmap, *marks]), "application/geo+json", f"image-{image}.heatmap.geojson"
    )


@router.get("/marks")
def get_marks(here: Here, image: Id) -> Marks:
    return _marks(here, image)


@router.put("/marks", status_code=204)
def set_marks(here: Here, image: Id, marks: Marks) -> None:
    image_row(here, image)
    teaching.save_marks(here, image, marks)


@router.get("/similar")
def get_similar(here: Here, image: Id, label: str) -> Response:
    """Positions among the usable tiles, with their likeness to the tiles marked with this label."""
    found = Findings.load(_kept(here, image, ".npz"), with_features=True)
    tiles, likeness = teaching.similar_tiles(found, _marks(here, image).marks, label)
    return JSONResponse({"tiles": tiles.tolist(), "likeness": likeness.round(3).tolist()})
