"""A methods paragraph for a manuscript, filled in from the run, in the order of TRIPOD+AI's items."""

import platform
from importlib.metadata import version

from cystlens import __version__
from cystlens.evaluation.intervals import RESAMPLES
from cystlens.models.recipe import Branch
from cystlens.networks.settings import EncoderRecord, Training
from cystlens.reports.run.record import Run
from cystlens.tiles.cutting import LARGE_TILES


def methods_paragraph(run: Run) -> str:
    libraries = [
        "scikit-learn",
        *["openvino"] * bool(run.layouts),
        *["lifelines"] * run.summary.target.is_timed,
    ]
    versions = ", ".join(f"{name} {version(name)}" for name in libraries)
    seed = "" if run.seed is None else f", seed {run.seed}"
    sentences = [
        "All images and outcomes were synthetic." if run.synthetic else "",
        _participants(run),
        *(_images(run) if run.layouts else ()),
        _covariates(run),
        *_analysis(run),
        f"Analyses used cystlens {__version__} (recipe {run.recipe.name}{seed}; Python "
        f"{platform.python_version()}, {versions}).",
    ]
    return " ".join(filter(None, sentences))


def _participants(run: Run) -> str:
    cohort, target = run.cohort, run.summary.target
    counts = ", ".join(f"{count} {name}" for name, count in cohort.class_counts().items())
    images = f" with {len(cohort.images):,} H&E images" if cohort.images else ""
    left_out = f"; {len(cohort.left_out)} further cases were left out" if cohort.left_out else ""
    outcome = (
        "time to recurrence, censored at the last visit"
        if target.is_timed
        else "recurrence, as yes or no"
        if target.is_recurrence
        else "the diagnosis of each case"
    )
    studied = f"{len(cohort.cases):,} cases from {cohort.patients:,} patients ({counts})"
    return f"We studied {studied}{images}{left_out}. The outcome was {outcome}."


def _images(run: Run) -> list[str]:
    recipe, tiling = run.recipe, run.recipe.tiles
    scale = f"at {tiling.mpp:g} µm per pixel" if tiling.mpp else "at the images' own, unrecorded scale"
    cutting = (
        "Each photo was"
        if tiling.whole_photo
        else f"Tissue was cut into tiles of {tiling.size} px {scale}, which were"
    )
    steps = ["screened for artefacts"] * tiling.quality_control + ["normalised by Macenko's method"] * (
        tiling.stain == "macenko"
    )
    rules = {
        "mean": "the mean of its tile probabilities",
        "top-k": f"the mean of its {recipe.case.top_share:.0%} most telling tiles",
        "attention": "the mean of its tile scores under gated attention",
        "share": "the share of its tiles called positive",
        "histogram": f"given by the best of {', '.join(recipe.case.classifiers)} in an inner cross-validation, on "
        "histograms of its tile probabilities and their TF-IDF after a t-test",
    }
    records = dict(enumerate(run.encoders))
    heads = [
        " and, averaged with it, ".join(_branch(recipe.branch[at], records.get(at)) for at in own)
        for own in recipe.groups().values()
    ]
    copies = (
        " Heads also learned from copies with random shifts of stain, light, focus, compression and scale."
    )
    return [
        f"Each tile came as {run.stored}, made elsewhere."
        if run.stored
        else f"{cutting} {''.join(step + ' and ' for step in steps)}resized to {tiling.input} px. "
        "ICC profiles were not applied.",
        f"Tiles were scored by {'; or, if inner validation favoured it, by '.join(heads)}. "
        "Classes were weighted equally." + copies * bool(recipe.shifted_copies and not run.stored),
        f"A case's score was {rules[recipe.case.rule]}, over "
        f"{'all of its images' if recipe.case.slides == 'all' else 'its largest image'}.",
        f"Features were computed in {' and '.join(dict.fromkeys(run.precisions))}." * bool(run.precisions),
        two_passes_sentence(run),
    ]


def two_passes_sentence(run: Run) -> str:
    if not (passes := run.summary.two_passes):
        return ""
    return (
        f"As in diagnosis, the {passes['cases']:,} cases with an image of over {LARGE_TILES:,} tiles were judged in "
        f"two passes, which encoded {passes['share_at_full_resolution']:.0%} of their tiles on average; "
        f"{passes['same_call_as_exhaustive']:,} got the same result as from every tile."
    )


def _branch(branch: Branch, record: EncoderRecord | None) -> str:
    def trained(how: Training) -> str:
        return f"({how.epochs} epochs, {how.optimizer.upper()}, learning rate {how.learning_rate:g}, batch {how.batch})"

    network = "that other tool"
    if record:
        origin = f"weights {record.weights}" if record.weights else "from scratch"
        frozen = f"a frozen {record.architecture} ({origin}{f', at {branch.input} px' * bool(branch.input)})"
        network = (
            f"a trained {record.architecture}, {origin} {trained(branch.network)}"
            if branch.network
            else frozen
        )
    network += " after region selection" * branch.select_regions
    if head := branch.dense:
        steps = f" after PCA to {head.components} components" * bool(head.components)
        steps += f" keeping the best {head.selected} by ReliefF" * bool(head.selected)
        return f"dense layers {trained(head)} on the features of {network}{steps}"
    return (
        network
        if branch.network
        else f"logistic regression (C = {branch.logistic_c:g}) on the features of {network}"
        + (f", refitted on the most telling {branch.focus:.0%} of each positive case" if branch.focus else "")
    )


def _covariates(run: Run) -> str:
    target = run.summary.target
    if not run.model.risk:
        return ""
    inputs = ["the image score"] * bool(run.layouts) + list(target.columns.covariates)
    gaps = (
        " Missing values were filled with the training patients' median, or their share of each level."
        * bool(target.columns.covariates)
    )
    kind = "Cox" if target.is_timed else "logistic"
    return (
        f"A ridge {kind} model (penalty {run.recipe.risk_penalty:g}) was fitted on {', '.join(inputs)}.{gaps}"
    )


def _analysis(run: Run) -> list[str]:
    target, summary = run.summary.target, run.summary
    design = (
        f"Validation was by {run.method}; no patient was on both sides of any split, every fitted step used training "
        "patients only, and the final model was refitted on everyone."
        if run.validation
        else "The model's scores were frozen; its calibration and referral were refitted on this cohort, "
        "cross-validated by patient."
        if run.before
        else "The model was frozen and applied to this cohort without any refitting."
    )
    referral = "Cases with unfamiliar, scarce or spoiled tissue were referred." * bool(run.layouts)
    if not target.is_timed:
        referral = (
            "Probabilities were calibrated on held-out scores. A case was called only if its class-wise conformal "
            f"set (error {target.error:g}) held one class, and was otherwise referred. {referral}"
        )
    return [
        design,
        referral.strip(),
        f"95% intervals came from {RESAMPLES:,} resamples of patients, as Wilson intervals for figures "
        "between 0 and 1.",
        f"The {'concordance' if target.is_timed else 'AUC per case'} was {summary.figures[summary.measure]}.",
    ]
