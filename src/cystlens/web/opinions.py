"""Diagnose one case of the worklist, with the same steps as the `diagnose` command, and keep what its page shows."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np
from msgspec import structs

from cystlens.cohort.cases import Image
from cystlens.encoders.extraction import Advance
from cystlens.errors import InputError, UsageError, some_of
from cystlens.files import write_file
from cystlens.models.judging import HIGH_RISK, Verdict
from cystlens.models.model import Model
from cystlens.parallel import OPEN_IMAGES, ordered_map
from cystlens.reports.case_page import case_page, heat_classes, weighed_class
from cystlens.reports.pictures import Glimpse, strongest_fields, tissue_overlay
from cystlens.slides.opening import open_slide
from cystlens.tiles.tissue import find_tissue
from cystlens.web.cases import image_row
from cystlens.web.findings import Findings
from cystlens.web.schemas import CaseDetail, EvidenceField, Opinion, Result
from cystlens.web.workspace import Workspace
from cystlens.workflows.examining import Finding, case_verdict, default_features, examine, with_weights

NO_MODEL = "No model is loaded. The case will be diagnosed when one is."


def opinion_on(workspace: Workspace, case: CaseDetail, advance: Advance) -> Result:
    """`advance` is told each further share of the whole."""
    models = list(workspace.models().values())
    shutil.rmtree(workspace.results(case.id), ignore_errors=True)
    images = {
        one.id: Image(workspace.image_file(image_row(workspace, one.id)["path"]), case.mpp)
        for one in case.images
    }

    def step(share: float) -> None:
        advance(share / len(images) / max(len(models), 1))

    # The overlays are those of the first model that looks at images.
    shown = next((model for model in models if model.contents.tiles), None)
    seen = list(
        ordered_map(partial(_look_and_keep, workspace, case.id, shown, step), images.items(), OPEN_IMAGES)
    )
    if not models:
        return Result(model="", status="refer", reason=NO_MODEL)
    verdicts = []
    for model in models:
        findings = [own[0] for own in seen if own] if model is shown else []
        if model is not shown and model.contents.tiles:
            findings = [examine(model, image, "", step).finding for image in images.values()]
        verdicts.append(_verdict(model, findings, case))
    glimpses = [own[1] for own in seen if own]
    also = (verdicts[1], models[1]) if len(models) > 1 else None
    own_glimpses = (
        with_weights(models[0], [own[0] for own in seen if own], glimpses) if shown is models[0] else []
    )
    write_file(
        workspace.results(case.id) / "report.html",
        case_page(case.name, verdicts[0], own_glimpses, case.covariates, models[0], also),
    )
    result = _result(models[0], verdicts[0], own_glimpses, list(images))
    return result.model_copy(update={"recurrence": also and _opinion(also[1], also[0])})


def _look_and_keep(
    workspace: Workspace, case: int, model: Model | None, advance: Advance, entry: tuple[int, Image]
) -> tuple[Finding, Glimpse] | None:
    number, image = entry
    folder, seen = workspace.results(case), None
    if model:
        examined = examine(model, image, image.path.name, advance)
        tissue, found, seen = examined.tissue, examined.features, (examined.finding, examined.glimpse)
    else:
        with open_slide(image.path, image.mpp) as slide:
            tissue, found = find_tissue(slide), None
            # Teaching needs features, and can do without a model unless the encoder has yet to be prepared.
            with suppress(UsageError, InputError):
                found = default_features(slide, tissue, advance)
    write_file(folder / f"{number}-tissue.png", tissue_overlay(tissue.mask))
    if found:
        Findings.of(found, seen[1].probabilities if seen else np.empty((0, 0))).save(folder / f"{number}.npz")
    return seen


def _verdict(model: Model, findings: Sequence[Finding], case: CaseDetail) -> Verdict:
    if absent := [name for name in model.contents.target.columns.covariates if name not in case.covariates]:
        return Verdict(status="refer", reason=f"Missing details: the model needs {some_of(absent)}.")
    return case_verdict(model, findings, case.covariates)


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
    )
