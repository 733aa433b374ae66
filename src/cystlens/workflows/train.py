"""Validate a recipe on a cohort, and fit a model on all of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from msgspec.structs import replace

from cystlens import __version__
from cystlens.cohort.folds import refuse_unlearnable, restricted
from cystlens.cohort.labels import class_problems
from cystlens.encoders.choosing import shareable
from cystlens.encoders.stored import StoredFeatures
from cystlens.errors import UsageError, require_train_extra
from cystlens.evaluation.intervals import Estimate
from cystlens.evaluation.shortcuts import is_alarming, shortcut_aucs
from cystlens.evaluation.summary import Summary
from cystlens.files import PathLike
from cystlens.models.fitting.cases import class_numbers
from cystlens.models.fitting.cost import network_seconds
from cystlens.models.fitting.marks import tile_labels
from cystlens.models.fitting.material import ImageTiles, Material
from cystlens.models.fitting.survival import times_and_events
from cystlens.models.fitting.tiles import TileFit, TileTrainer, frozen_extractor
from cystlens.models.fitting.validation import TileFits, run_tile_jobs, tile_jobs, validate
from cystlens.models.model import Contents, Validated, save_model
from cystlens.progress import duration, say
from cystlens.reports.names import Names
from cystlens.reports.run.outputs import write_run
from cystlens.reports.run.record import Run
from cystlens.workflows.folders import refuse_finished, staged, work_folder
from cystlens.workflows.intake import encode_cohort, is_synthetic, refuse_if_stopped, tell
from cystlens.workflows.options import TrainingOptions
from cystlens.workflows.planning import Plan, make_plan

_LONG_SECONDS = 1800


@dataclass(frozen=True)
class Trained:
    model: Path
    report: Path
    metrics: dict[str, Any]  # as in metrics.json
    failures: list[str]  # rows and images that were left out as unusable


def train(
    cohort: PathLike,
    *,
    out: PathLike,
    overwrite: bool = False,
    pseudonyms: bool = False,
    **options: Unpack[TrainingOptions],
) -> Trained:
    """Write `predictions.csv`, `metrics.json`, `report.html` and `model.cystlens` to `out`.

    `cohort` is a table, or a folder laid out as class/patient/images. An interrupted run resumes.
    """
    source, out = Path(cohort), Path(out)
    refuse_finished(out, overwrite)
    images = options.get("images") or (None if options.get("recurrence") else source.parent)
    if not images and not options.get("covariates"):
        raise UsageError("A recurrence model needs --images, --covariates or both.")
    plan = make_plan(source, Path(images) if images else None, options)
    refuse_if_stopped(plan.cohort)
    tell(plan.cohort.problems)
    shortcuts = _audit_shortcuts(plan) if images else {}
    trainer = _prepare_tiles(plan, out) if images else None
    fits = _fit_tiles(trainer, plan, work_folder(out)) if trainer else {}
    validation = validate(plan.cohort.cases, plan.splits, fits, plan.recipe, plan.target, plan.seed)
    sources = [image for case in trainer.material.cases for image in case] if trainer else []
    run = Run(
        cohort=plan.cohort,
        recipe=replace(
            plan.recipe, branch=tuple(replace(b, encoder=Path(b.encoder).name) for b in plan.recipe.branch)
        ),
        encoders=[shareable(plan.records[b.encoder]) for b in plan.recipe.branch if plan.records],
        stored=plan.stored,
        method=plan.method,
        summary=Summary(validation.held_out, plan.target, {one.image.path: one.labels for one in sources}),
        model=validation.final.model,
        layouts={one.image.path: one.layout for one in sources},
        names=Names(pseudonyms),
        synthetic=is_synthetic(plan.surveys),
        seed=plan.seed,
        validation=validation,
        shortcuts=shortcuts,
        parameters=_parameters(plan) if trainer else {},
    )
    with staged(out) as stage:
        metrics = write_run(stage, run)
        run.names.write_key(out)
        last = fits.get(tuple(range(len(plan.cohort.cases))), TileFit({}, {}))
        save_model(stage / "model.cystlens", _contents(run, last, sources), last.graphs)
    return Trained(out / "model.cystlens", out / "report.html", metrics, plan.cohort.failures)


def _audit_shortcuts(plan: Plan) -> Mapping[str, Estimate | None]:
    cases = plan.cohort.cases
    shortcuts = shortcut_aucs(cases, class_numbers(cases, plan.target), plan.surveys, plan.seed)
    for name, estimate in shortcuts.items():
        if is_alarming(estimate, None):
            say(
                f"Warning: {name} alone predicts the label (AUC {estimate}). A model may learn that shortcut."
            )
    return shortcuts


def _prepare_tiles(plan: Plan, out: Path) -> TileTrainer:
    """Encode the images and label their tiles. Cases that turn out to have none leave the plan."""
    cohort, recipe = plan.cohort, plan.recipe
    if recipe.case.rule == "histogram" or recipe.uses_torch:
        require_train_extra(f"The recipe {recipe.name}")
    extractor = (
        StoredFeatures(recipe.tiles, [], plan.stored, len(recipe.branch))
        if plan.stored
        else frozen_extractor(recipe, plan.records)
    )
    work_folder(out)
    planned, told = [case.name for case in cohort.cases], len(cohort.problems)
    layouts = encode_cohort(cohort, cohort.images, plan.surveys, extractor)
    with_tissue = [
        case for case in cohort.cases if any(len(layouts[i.path].usable.corners) for i in case.images)
    ]
    usable = {image.path for case in with_tissue for image in case.images}
    cohort.keep_images(lambda image: image.path in usable, "it has no usable tissue")
    if len(cohort.cases) < len(planned):
        say(
            f"Left out for want of usable tissue: {len(planned) - len(cohort.cases)} cases. The report names them."
        )
        cohort.problems += class_problems(cohort, plan.target.classes)
    refuse_if_stopped(cohort)
    tell(cohort.problems[told:])
    plan.splits = restricted(
        plan.splits, np.flatnonzero(np.isin(planned, [case.name for case in cohort.cases]))
    )
    refuse_unlearnable(cohort.cases, plan.splits)
    sources = []
    for case in cohort.cases:
        paths = [image.path for image in case.images]
        labels = tile_labels(
            case, [layouts[path].usable for path in paths], list(map(plan.marks.get, paths)), plan.target
        )
        sources.append(
            [
                ImageTiles(i, plan.surveys[i.path], layouts[i.path], *own)
                for i, own in zip(case.images, labels, strict=True)
            ]
        )
    outcomes = times_and_events(cohort.cases) if plan.target.is_timed else None
    material = Material(sources, extractor, recipe.shifted_copies)
    material.shifting.prepare()
    return TileTrainer(material, recipe, plan.records, plan.target, plan.seed, outcomes)


def _fit_tiles(trainer: TileTrainer, plan: Plan, work: Path) -> TileFits:
    jobs = tile_jobs(plan.splits, len(plan.cohort.cases))
    if any(branch.network or branch.dense for branch in plan.recipe.branch):
        seconds = network_seconds(trainer, jobs)
        quicker = " --holdout makes one split, and takes about a third of that." * (
            seconds > _LONG_SECONDS and len(plan.splits) > 1
        )
        say(
            f"Training {len(jobs)} times, for the folds and the final model: about {duration(seconds)}.{quicker}"
        )
    return run_tile_jobs(trainer, jobs, work)


def _parameters(plan: Plan) -> dict[str, int]:
    counts = {}
    for branch in plan.recipe.branch:
        if (how := branch.network or branch.dense) and plan.records:
            from cystlens.networks.architectures import parameter_count

            counts[branch.name] = parameter_count(
                plan.records[branch.encoder], plan.recipe.tiles.input, len(plan.target.classes), how
            )
    return counts


def _contents(run: Run, last: TileFit, sources: list[ImageTiles]) -> Contents:
    headline = run.summary.figures[run.summary.measure]
    return Contents(
        version=__version__,
        synthetic=run.synthetic,
        recipe=run.recipe,
        target=run.summary.target,
        validated=Validated(
            method=run.method,
            patients=run.cohort.patients,
            cases=len(run.cohort.cases),
            measure="Concordance" if run.summary.target.is_timed else "AUC",
            value=headline.value,
            interval=headline.interval,
        ),
        tiles=last.model
        and replace(
            last.model, used=run.recipe.groups()[run.validation.groups[-1]] if run.validation else None
        ),
        encoders=list(run.encoders),
        stored=run.stored,
        case=run.model,
        digests=sorted({one.survey.digest for one in sources if one.survey.tissue_fraction}),
        fingerprints=sorted({one.survey.fingerprint for one in sources} - {b""}),
    )
