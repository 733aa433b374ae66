"""Apply a model to images, and to the case that they make up."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from cystlens.cohort.cases import Image
from cystlens.encoders.choosing import encoder_record
from cystlens.encoders.extraction import Advance, Encoding, Extractor, ImageFeatures
from cystlens.encoders.graphs import pretrained_graph
from cystlens.encoders.runtime import Runner
from cystlens.models.evidence import Evidence
from cystlens.models.gates import POOR_QUALITY
from cystlens.models.judging import Verdict, verdict_on
from cystlens.models.model import Model
from cystlens.models.recipe import load_recipe
from cystlens.models.risk import Values
from cystlens.models.rules import tile_weights
from cystlens.reports.pictures import Glimpse, glimpse
from cystlens.slides.opening import open_slide
from cystlens.slides.slide import Slide
from cystlens.tiles.tissue import Tissue, find_tissue

NO_TISSUE = "No tissue: none was found in the images."

# What an image showed, or the reason why the model cannot judge it.
Finding = Evidence | str


@dataclass(frozen=True)
class Examined:
    finding: Finding
    glimpse: Glimpse
    tissue: Tissue
    features: ImageFeatures | None


def examine(model: Model, image: Image, name: str, advance: Advance) -> Examined:
    recipe = model.contents.recipe
    with open_slide(image.path, image.mpp) as slide:
        tissue = find_tissue(slide)
        if reason := model.unfit_scale(slide.mpp, slide.is_slide):
            advance(1)
            return Examined(reason, glimpse(name, slide, tissue.overview, None, np.empty(0)), tissue, None)
        found = model.extractor.extract(slide, tissue, advance)
        evidence, selects = (
            model.evidence(found, slide.is_slide),
            any(b.select_regions for b in recipe.branch),
        )
        return Examined(
            evidence,
            glimpse(name, slide, tissue.overview, found.layout, evidence.probabilities, selects),
            tissue,
            found,
        )


def default_features(slide: Slide, tissue: Tissue, advance: Advance) -> ImageFeatures:
    """For an image that no model examines."""
    recipe = load_recipe("default")
    graph = pretrained_graph(encoder_record(recipe.branch[0].encoder), recipe.tiles.input)
    tiling = recipe.tiles if slide.mpp else replace(recipe.tiles, mpp=None)
    return Extractor(tiling, [Encoding(Runner(graph))]).extract(slide, tissue, advance)


def with_weights(model: Model, findings: Sequence[Finding], glimpses: Sequence[Glimpse]) -> list[Glimpse]:
    """A tile's weight depends on the whole case, so it is known only once every image has been examined."""
    parts = [finding for finding in findings if isinstance(finding, Evidence)]
    if not parts or (weights := tile_weights(model.contents.case.rule, Evidence.joined(parts))) is None:
        return list(glimpses)
    shares = np.split(weights, np.cumsum([len(one.probabilities) for one in glimpses])[:-1])
    return [dataclasses.replace(one, weights=own) for one, own in zip(glimpses, shares, strict=True)]


def obstacles(findings: Sequence[Finding]) -> list[str]:
    """Why a case with these images cannot be called, whatever its score."""
    reasons = list(dict.fromkeys(finding for finding in findings if isinstance(finding, str)))
    counts = [count for finding in findings if isinstance(finding, Evidence) for count in finding.images]
    if counts and not any(count.usable for count in counts):
        reasons.append(POOR_QUALITY if any(count.spoiled for count in counts) else NO_TISSUE)
    return reasons


def case_verdict(model: Model, findings: Sequence[Finding], covariates: Values) -> Verdict:
    parts, reasons = [finding for finding in findings if isinstance(finding, Evidence)], obstacles(findings)
    evidence = Evidence.joined(parts) if parts else None
    if model.contents.tiles and not (evidence and len(evidence.distance)):
        return Verdict(status="refer", reason=" ".join(reasons))
    verdict = verdict_on(model.contents.case.read(evidence, covariates), model.contents.target)
    # An image that was not examined may be the one that shows the lesion.
    return (
        replace(verdict, status="refer", call="", reason=" ".join([*reasons, verdict.reason]).strip())
        if reasons
        else verdict
    )
