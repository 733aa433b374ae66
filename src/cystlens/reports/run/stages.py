"""The report's sections on what happened inside the model: tiles, networks, classifiers and mistakes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from cystlens.errors import InputError
from cystlens.models.fitting.held_out import ONE_SLIDE, HeldOut
from cystlens.models.rules import SHARE_SCALE, HistogramRule, ShareRule, tile_weights
from cystlens.reports import plots
from cystlens.reports.glimpses import Glimpse, glimpse, strongest_fields, with_tiles
from cystlens.reports.pages import Block, Gallery, Picture, Table, Text, percent
from cystlens.reports.run.calls import positive_name, roc_curves, title_of
from cystlens.reports.run.methods import two_passes_sentence
from cystlens.reports.run.record import Run
from cystlens.slides.opening import open_slide

_MISTAKES, _IMAGES_PER_CASE, _EXAMPLE_CLASSES = 5, 4, 4
_PART_FIGURES = ("auc", "accuracy", "balanced_accuracy", "sensitivity", "specificity", "macro_f1")


def _glimpses(run: Run, one: HeldOut, toward: int, most: int) -> list[Glimpse]:
    """Of the case's images that lean most toward a class."""
    parts = zip(one.case.images, one.evidence.by_image() if one.evidence else (), strict=False)
    ranked = sorted(
        (pair for pair in parts if len(pair[1].distance)),
        key=lambda pair: -pair[1].probabilities[:, toward].mean(),
    )
    glimpses = []
    for image, part in ranked[:most]:
        # An image that has vanished since it was scored costs only its picture.
        with suppress(InputError), open_slide(image.path, image.mpp) as slide:
            seen = with_tiles(
                glimpse(run.names.file(image.path), slide), slide, run.layouts[image.path], part, run.recipe
            )
            glimpses.append(replace(seen, weights=tile_weights(run.model.rule, part)))
    return glimpses


def mistake_blocks(run: Run) -> list[Block]:
    summary, classes = run.summary, run.summary.target.classes
    if summary.target.is_timed or not run.layouts or run.stored:
        return []
    predictions = summary.predictions
    wrong = np.flatnonzero(predictions.truth != predictions.top).tolist()
    wrong.sort(key=lambda at: summary.held_out[at].reading.balanced[predictions.truth[at]])
    blocks: list[Block] = [
        Text(
            "The most confident mistakes, with the fields that misled most."
            if wrong
            else "No held-out case was wrong."
        )
    ]
    for at in wrong[:_MISTAKES]:
        one, top = summary.held_out[at], int(predictions.top[at])
        glimpses = _glimpses(run, one, top, _IMAGES_PER_CASE)
        fields = sorted(
            (f for side in strongest_fields(glimpses, top) for f in side), key=lambda f: -f.probabilities[top]
        )
        pictures = [
            Picture(f"{f.image}: {percent(f.probabilities[top])}", f.picture)
            for f in fields[:_IMAGES_PER_CASE]
        ]
        if glimpses and len(glimpses[0].probabilities) > 1:
            pictures.insert(
                0,
                Picture(
                    f"{glimpses[0].name}: orange is {classes[top]}",
                    glimpses[0].overview,
                    glimpses[0].heatmap([top]),
                ),
            )
        outcome = "called" if summary.verdicts[at].call else "referred"
        taken = f"taken for {classes[top]} at {percent(predictions.probabilities[at, top])}"
        caption = f"{run.names.case(one.case.name)} is {one.case.label}, {taken}, and {outcome}."
        blocks.append(Gallery(caption, pictures))
    return blocks


def tile_blocks(run: Run) -> list[Block]:
    summary, target, blocks = run.summary, run.summary.target, list[Block]()
    if summary.two_passes:
        blocks.append(Text(f"{two_passes_sentence(run)} The figures per case are those of the two passes."))
    if tiles := summary.finer.get("tile"):
        caption = f"ROC per tile: AUC {summary.finer_figures['tile']['auc']}."
        blocks.append(
            plots.figure(
                "tile-roc",
                caption,
                plots.roc(roc_curves(tiles, target.classes, target.watched)),
                run.synthetic,
            )
        )
    curves = run.validation.curves if run.validation else [{}]
    for number, name in enumerate(curves[0], 1):
        for measure in ("loss", "accuracy"):
            drawing = plots.learning([fold[name] for fold in curves], measure)
            blocks.append(
                plots.figure(
                    f"{measure}-{number}",
                    f"Tile {measure} of {name}, a line for each fold.",
                    drawing,
                    run.synthetic,
                )
            )
    if run.parameters:
        blocks.append(
            Table(
                "parameters",
                "The size of each network.",
                ["Branch", "Parameters"],
                list(run.parameters.items()),
            )
        )
    if ONE_SLIDE in summary.held_out[0].variants and any(len(case.images) > 1 for case in summary.cases):
        single, every = summary.discrimination(summary.held_out, ONE_SLIDE), summary.figures[summary.measure]
        blocks.append(
            Text(
                f"{title_of(summary.measure)} from one image of each case: {single}; from all: {every}. "
                "'cystlens compare' tests the difference."
            )
        )
    return [*blocks, *_rule_blocks(run), *_part_blocks(run), *_example_blocks(run)]


def _rule_blocks(run: Run) -> list[Block]:
    rule, calibration = run.model.rule, run.model.calibration
    if isinstance(rule, HistogramRule):
        return [
            Text(
                f"Inner validation on everyone chose {rule.name}, on {len(rule.features.kept)} of "
                f"{2 * len(rule.features.idf)} "
                "histogram and TF-IDF features."
            )
        ]
    if not (
        isinstance(rule, ShareRule) and calibration and len(calibration.biases) == 2 and not run.model.risk
    ):
        return []
    own = rule.positive[0]
    threshold = (
        rule.threshold
        or (calibration.biases[1 - own] - calibration.biases[own]) / calibration.slope / SHARE_SCALE
    )
    tiles, source = (
        "tiles of the grid" if rule.of_grid else "tissue tiles",
        "as set" if rule.threshold else "fitted",
    )
    return [
        Text(f"Slide rule ({source}): {positive_name(run)} when at least {threshold:.1%} of its {tiles} are.")
    ]


def _part_blocks(run: Run) -> list[Block]:
    parts, blocks = run.summary.parts, list[Block]()
    by_split = run.validation.candidates if run.validation else []
    inner = {
        one.rule.name: float(
            np.mean([c.inner_auc for split in by_split for c in split if c.rule.name == one.rule.name])
        )
        for one in (by_split[0] if by_split else ())
    }
    if inner:
        settings = {c.rule.name: c.settings for c in by_split[0]}
        blocks.append(
            Table(
                "classifiers",
                "The case classifiers, ranked by inner validation on the training patients. The held-out "
                "figures chose nothing.",
                [
                    "Classifier",
                    "Best settings (first fold)",
                    "Inner AUC",
                    "Held-out AUC",
                    "Held-out sensitivity",
                    "Held-out specificity",
                ],
                [
                    [
                        name,
                        settings[name],
                        inner[name],
                        *(parts[name][key] for key in ("auc", "sensitivity", "specificity")),
                    ]
                    for name in sorted(inner, key=lambda name: -inner[name])
                ],
            )
        )
    if run.validation and len(run.recipe.groups()) > 1:
        *in_folds, last = run.validation.groups
        blocks.append(
            Text(
                f"Inner validation chose the '{last}' branches for the model, as it did in "
                f"{in_folds.count(last)} of {len(in_folds)} folds."
            )
        )
    if branches := [name for name in parts if name not in inner]:
        rows: Sequence[Sequence[object]] = [
            [name, *(parts[name][key] for key in _PART_FIGURES)] for name in branches
        ]
        blocks.append(
            Table(
                "branches",
                "Each branch on its own, per case, before calibration moves its threshold.",
                ["Branch", *map(title_of, _PART_FIGURES)],
                rows,
            )
        )
    return blocks


def _example_blocks(run: Run) -> list[Block]:
    """A held-out image of each class, with both kinds of heatmap, or with what region selection dropped."""
    target, maps, selections = run.summary.target, [], []
    for at, name in list(enumerate(target.classes))[:_EXAMPLE_CLASSES]:
        one = next((one for one in run.summary.held_out if one.case.label == name), None)
        for number, seen in enumerate(_glimpses(run, one, at, 2) if one else ()):
            if seen.selected:
                selections += [
                    Picture(f"{seen.name} ({name})", seen.overview),
                    Picture("after region selection", seen.selected),
                ]
            if len(seen.probabilities) > 1 and not number:
                maps += [
                    Picture(
                        f"{seen.name} ({name}): probability", seen.overview, seen.heatmap(target.watched)
                    ),
                    Picture(f"{seen.name} ({name}): label", seen.overview, seen.label_map()),
                ]
                if seen.weights is not None:
                    maps.append(
                        Picture(f"{seen.name} ({name}): weight, in green", seen.overview, seen.weight_map())
                    )
    colours = ", ".join(
        f"{colour} {name}"
        for colour, name in zip(("blue", "vermilion", "green", "pink"), target.classes, strict=False)
    )
    galleries = (
        Gallery(
            f"Heatmaps of held-out images. Probability: orange is {positive_name(run)}, blue is not. Label: {colours}.",
            maps,
        ),
        Gallery("Region selection: the black patches were dropped as connective tissue.", selections),
    )
    return [gallery for gallery in galleries if gallery.pictures]
