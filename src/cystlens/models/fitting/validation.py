"""Run a recipe over splits of the patients, then refit it on everyone."""

import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path

import numpy as np
from msgspec import structs
from threadpoolctl import threadpool_limits

from cystlens.arrays import Floats, Ints, softmax
from cystlens.cohort.cases import Case
from cystlens.cohort.folds import Split, patient_folds
from cystlens.encoders.cache import Cache
from cystlens.files import key_of
from cystlens.models.evidence import Evidence
from cystlens.models.fitting.cases import CaseFit, best_group, fit_case_model
from cystlens.models.fitting.histogram import Candidate
from cystlens.models.fitting.tiles import Job, TileFit, TileTrainer
from cystlens.models.judging import CaseModel, Reading
from cystlens.models.recipe import Recipe
from cystlens.models.rules import MeanRule
from cystlens.models.target import Target
from cystlens.networks.settings import Epoch
from cystlens.parallel import CORES, ordered_map
from cystlens.progress import bar
from cystlens.tiles.shifts import STANDARD_SHIFTS

ONE_SLIDE, COVARIATES_ALONE = "one slide", "covariates alone"
_FINAL_FOLDS = 5

TileFits = Mapping[tuple[int, ...], TileFit]  # by the cases that each was trained on


@dataclass(frozen=True)
class HeldOut:
    """What models that never saw its patient made of a case."""

    case: Case
    fold: str
    reading: Reading
    evidence: Evidence | None
    variants: dict[str, Reading] = field(default_factory=dict)  # from less of the case, or under a shift
    parts: dict[str, Floats] = field(default_factory=dict)  # uncalibrated: of each branch or classifier


@dataclass(frozen=True)
class Validation:
    held_out: list[HeldOut]
    candidates: list[list[Candidate]]  # for each split
    curves: list[dict[str, list[Epoch]]]  # for each split
    final: CaseFit
    groups: list[str]  # of branches: the one chosen in each split, and last for the final model


def _without(split: Split, fold: Ints) -> tuple[int, ...]:
    return tuple(np.setdiff1d(split.train, fold).tolist())


def tile_jobs(splits: Sequence[Split], count: int) -> list[Job]:
    """Every tile model that is needed, each once. The last is trained on everyone."""
    scored: dict[tuple[int, ...], set[int]] = defaultdict(set)
    for split in splits:
        scored[tuple(split.train.tolist())].update(split.test.tolist())
        for fold in split.inner:
            scored[_without(split, fold)].update(fold.tolist())
    outer = {tuple(split.train.tolist()) for split in splits}
    jobs = [Job(train, tuple(sorted(cases)), train in outer) for train, cases in scored.items()]
    return [*jobs, Job(tuple(range(count)), ())]


def run_tile_jobs(trainer: TileTrainer, jobs: Sequence[Job], work: Path) -> TileFits:
    """Finished jobs and checkpoints are kept in `work`, so that an interrupted run goes on where it was."""
    passes = sum(how.epochs for branch in trainer.recipe.branch if (how := branch.network or branch.dense))
    sizes = (
        [max(1, passes * sum(len(pick.tiles) for pick in trainer.taught(job))) for job in jobs]
        if passes
        else [1] * len(jobs)
    )
    images = [
        [
            (i.survey.digest, i.image.mpp, i.labels.tobytes(), i.lining is not None and i.lining.tobytes())
            for i in case
        ]
        for case in trainer.material.cases
    ]
    run = key_of(
        trainer.material.extractor.key("", None),
        trainer.recipe,
        trainer.records,
        trainer.target.classes,
        trainer.target.positive,
        trainer.seed,
        trainer.outcomes and [own.tolist() for own in trainer.outcomes],
        images,
    )

    def fitted(job: Job) -> TileFit:
        key = key_of(run, job)
        checkpoints = work / f"checkpoints-{key}"
        if (fit := Cache(work).read(key, TileFit)) is None:
            Cache(work).write(key, fit := trainer.run(job, checkpoints, progress.update))
        shutil.rmtree(checkpoints, ignore_errors=True)
        return fit

    fits = {}
    # PyTorch fills the cores by itself. Small linear fits do better side by side, on one core each.
    with bar("Training", sum(sizes), "tile" if passes else "model") as progress, threadpool_limits(1, "blas"):
        for job, fit, done in zip(
            jobs,
            map(fitted, jobs) if trainer.recipe.uses_torch else ordered_map(fitted, jobs, CORES),
            accumulate(sizes),
            strict=True,
        ):
            fits[job.train] = fit
            progress.update(done - progress.n)
    return fits


def validate(
    cases: Sequence[Case], splits: Sequence[Split], fits: TileFits, recipe: Recipe, target: Target, seed: int
) -> Validation:
    """`fits` is empty for a model of covariates alone."""

    def fit_on(among: Ints, evidence: Mapping[int, Evidence], folds: Sequence[Ints]) -> tuple[CaseFit, str]:
        members, own = (
            [cases[at] for at in among],
            [evidence[at] for at in among.tolist()] if evidence else [],
        )
        group = (
            best_group(members, own, recipe, target)
            if own and len(recipe.groups()) > 1
            else recipe.branch[0].group
        )
        own = [case.of_branches(recipe.groups()[group]) for case in own]
        return fit_case_model(
            members, own, [np.searchsorted(among, fold) for fold in folds], recipe, target, seed
        ), group

    results: dict[int, list[HeldOut]] = defaultdict(list)
    inner_evidence: dict[int, Evidence] = {}
    outer_evidence: dict[int, Evidence] = {}
    candidates, curves, groups = [], [], []
    with bar("Validating", len(splits) + 1, "fold") as progress, threadpool_limits(1):
        for split in splits:
            inner = {
                at: fits[_without(split, fold)].evidence[at]
                for fold in split.inner
                for at in fold.tolist()
                if fits
            }
            outer = fits.get(tuple(split.train.tolist()), TileFit({}, {}))
            fit, group = fit_on(split.train, inner, split.inner)
            bare = fit_on(split.train, {}, split.inner)[0] if fits and target.columns.covariates else None
            for at in split.test.tolist():
                one = _judged(
                    cases[at],
                    split.name,
                    outer.evidence.get(at),
                    outer.shifted.get(at, []),
                    fit,
                    recipe,
                    group,
                )
                if bare:
                    one.variants[COVARIATES_ALONE] = bare.model.read(None, cases[at].covariates)
                results[at].append(one)
            inner_evidence, outer_evidence = inner | inner_evidence, outer.evidence | outer_evidence
            candidates.append(fit.candidates)
            curves.append(outer.curves)
            groups.append(group)
            progress.update()
        everyone = np.arange(len(cases))
        # Outer models learned from more patients than inner ones, and so are more like the last.
        final, group = fit_on(
            everyone,
            inner_evidence | outer_evidence,
            patient_folds(cases, everyone, _FINAL_FOLDS, seed * 1000),
        )
        progress.update()
    return Validation(
        [_averaged(results[at]) for at in sorted(results)], candidates, curves, final, [*groups, group]
    )


def variants_of(model: CaseModel, case: Case, evidence: Evidence | None) -> dict[str, Reading]:
    if not evidence or model.one_slide:
        return {}
    return {ONE_SLIDE: structs.replace(model, one_slide=True).read(evidence, case.covariates)}


def _judged(
    case: Case,
    fold: str,
    every: Evidence | None,
    shifted: Sequence[Evidence],
    fit: CaseFit,
    recipe: Recipe,
    group: str,
) -> HeldOut:
    """`every` is the evidence of all branches, of which only the group's counts."""
    if not every:
        return HeldOut(case, fold, fit.model.read(None, case.covariates), None)
    members = recipe.groups()[group]
    evidence, used = every.of_branches(members), every.of_one_slide() if fit.model.one_slide else every
    variants = variants_of(fit.model, case, evidence)
    for name, after in zip(STANDARD_SHIFTS, shifted, strict=False):
        variants[name] = fit.model.read(after.of_branches(members), case.covariates)
    parts = {one.rule.name: softmax(one.rule.scores(used.of_branches(members))) for one in fit.candidates}
    for at, branch in enumerate(recipe.branch if len(recipe.branch) > 1 else ()):
        parts[branch.name] = softmax(MeanRule().scores(used.of_branches([at])))
    return HeldOut(case, fold, fit.model.read(evidence, case.covariates), evidence, variants, parts)


def _averaged(repeats: Sequence[HeldOut]) -> HeldOut:
    """The fold and the tiles are those of the first repeat."""
    first = repeats[0]
    return replace(
        first,
        reading=Reading.mean([one.reading for one in repeats]),
        variants={name: Reading.mean([one.variants[name] for one in repeats]) for name in first.variants},
        parts={name: np.mean([one.parts[name] for one in repeats], axis=0) for name in first.parts},
    )
