"""Diagnose one case of the worklist, with the same steps as the `diagnose` command, and keep what its page shows."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from msgspec import structs

from cystlens.encoders.choosing import encoder_record
from cystlens.encoders.extraction import Encoding, Extractor
from cystlens.encoders.graphs import pretrained_graph
from cystlens.encoders.runtime import Runner
from cystlens.errors import InputError, UsageError, some_of
from cystlens.files import write_file
from cystlens.models.judging import HIGH_RISK, Verdict
from cystlens.models.model import Model
from cystlens.models.recipe import load_recipe
from cystlens.progress import Advance
from cystlens.reports.case_page import heat_classes, weighed_class
from cystlens.reports.glimpses import Glimpse, strongest_fields
from cystlens.reports.pictures import tissue_overlay
from cystlens.slides.opening import open_slide
from cystlens.tiles.tissue import find_tissue
from cystlens.web.cases import image_row
from cystlens.web.findings import Findings
from cystlens.web.schemas import CaseDetail, EvidenceField, Opinion, Result
from cystlens.web.workspace import Workspace
from cystlens.workers import Workers
from cystlens.workflows.examining import (
    Examination,
    Examiner,
)

NO_MODEL = "No model is loaded. The case will be diagnosed when one is."


def opinion_on(workspace: Workspace, case: CaseDetail, advance: Advance) -> Result:
    """`advance` is told each further share of the whole."""
    models = list(workspace.models().values())
    shutil.rmtree(workspace.results(case.id), ignore_errors=True)
    files = {one.id: workspace.image_file(image_row(workspace, one.id)["path"]) for one in case.images}
    examiners = [Examiner(model, Workers()) for model in models]
    # The overlays are those of the first model that looks at images.
    shown = next((examiner for examiner in examiners if examiner.model.contents.tiles), None)

    def step(share: float) -> None:
        advance(share / len(files) / max(len(models), 1))

    if not shown:
        list(Workers().each(partial(_keep_for_teaching, workspace, case, step), files.items()))
    if not models:
        return Result(model="", status="refer", reason=NO_MODEL)
    seen = []
    for examiner in examiners:
        wanted = [
            Examination(path, case.mpp, path.name, case.exhaustive, for_viewer=examiner is shown)
            for path in (files.values() if examiner.model.contents.tiles else ())
        ]
        seen.append(images := examiner.examine(wanted, case.covariates, step))
        for number, image in zip(files, images if examiner is shown else (), strict=False):
            _keep(workspace, case.id, number, image.tissue_map, _findings(image))
    verdicts = [_verdict(examiner, images, case) for examiner, images in zip(examiners, seen, strict=True)]
    also = (verdicts[1], models[1]) if len(models) > 1 else None
    page = examiners[0].page(case.name, verdicts[0], seen[0], case.covariates, also)
    write_file(workspace.results(case.id) / "report.html", page)
    result = _result(
        models[0], verdicts[0], [image.glimpse for image in seen[0] if image.glimpse], list(files)
    )
    return result.model_copy(update={"recurrence": also and _opinion(also[1], also[0])})


def _findings(image: Examination) -> Findings | None:
    if not (image.glimpse and image.glimpse.layout and image.passes and image.screening):
        return None
    features = image.features if image.passes.finished else image.passes.sketches
    assert features is not None
    usable = features[~image.screening.spoiled] if features.size else features
    return Findings.of(image.glimpse.layout, image.glimpse.probabilities, usable, image.glimpse.closely)


def _keep_for_teaching(
    workspace: Workspace, case: CaseDetail, advance: Advance, entry: tuple[int, Path]
) -> None:
    """Teaching needs features, and can do without a model unless the encoder has yet to be prepared."""
    recipe, findings = load_recipe("default"), None
    with open_slide(entry[1], case.mpp) as slide:
        tissue = find_tissue(slide)
        with suppress(UsageError, InputError):
            graph = pretrained_graph(encoder_record(recipe.branch[0].encoder), recipe.tiles.input)
            tiling = recipe.tiles if slide.mpp else structs.replace(recipe.tiles, mpp=None)
            found = Extractor(tiling, [Encoding(Runner(graph))]).extract(slide, tissue, advance)
            findings = Findings.of(found.layout, np.empty((0, 0)), found.features[0][:, 0])
    _keep(workspace, case.id, entry[0], tissue_overlay(tissue.mask), findings)


def _keep(workspace: Workspace, case: int, image: int, tissue_map: bytes, findings: Findings | None) -> None:
    write_file(workspace.results(case) / f"{image}-tissue.png", tissue_map)
    if findings:
        findings.save(workspace.results(case) / f"{image}.npz")


def _verdict(examiner: Examiner, images: Sequence[Examination], case: CaseDetail) -> Verdict:
    model = examiner.model
    if absent := [name for name in model.contents.target.columns.covariates if name not in case.covariates]:
        return Verdict(status="refer", reason=f"Missing details: the model needs {some_of(absent)}.")
    return examiner.verdict(images, case.covariates)


def _opinion(model: Model, verdict: Verdict) -> Opinion:
    contents = model.contents
    return Opinion(
        model=model.id,
        time_unit=contents.target.time_unit,
        synthetic=contents.synthetic,
        **structs.asdict(verdict),
    )


def _result(model: Model, verdict: Verdict, glimpses: Sequence[Glimpse], images: Sequence[int]) -> Result:
    target, weighed = model.contents.target, weighed_class(model, verdict)
    owners = {id(field): image for image, one in zip(images, glimpses, strict=False) for field in one.fields}
    most_for, most_against = (
        [
            EvidenceField(image=owners[id(field)], box=field.box, probability=field.probabilities[weighed])
            for field in side
        ]
        for side in strongest_fields(glimpses, weighed)
    )
    return Result(
        **_opinion(model, verdict).model_dump(),
        classes=list(target.classes),
        positive=verdict.call in (*target.positive, HIGH_RISK),
        heated=list(heat_classes(model, verdict)),
        weighed=target.classes[weighed],
        fields_for=most_for,
        fields_against=most_against,
        tiles=sum(len(one.probabilities) for one in glimpses),
        tiles_at_full_resolution=sum(one.encoded for one in glimpses),
    )
