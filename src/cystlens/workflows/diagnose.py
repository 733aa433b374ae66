"""Give a model's second opinion on cases."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct, structs

from cystlens.cohort.cases import Case, Image
from cystlens.encoders.cache import Cache
from cystlens.errors import InputError, UsageError, some_of
from cystlens.files import PathLike, as_paths, distinct_file_names, key_of, write_file
from cystlens.models.judging import Verdict
from cystlens.models.model import Model
from cystlens.models.model_file import load_for_images
from cystlens.progress import bar, say
from cystlens.reports.case_page import heat_classes
from cystlens.reports.names import Names
from cystlens.reports.qupath import feature_collection, heatmap_features
from cystlens.reports.tables import verdict_cells, verdict_header, write_csv
from cystlens.slides.opening import checked_mpp
from cystlens.workers import Workers, workers_at
from cystlens.workflows.examining import Examination, Examiner
from cystlens.workflows.folders import refuse_finished, staged, work_folder
from cystlens.workflows.gathering import Gathered, cases_from_paths, cases_from_table


@dataclass(frozen=True)
class Diagnosis:
    case: str
    status: str  # "called", "refer" or "failed"
    call: str
    reason: str
    top_class: str
    probabilities: dict[str, float]
    risk: float | None
    risks: dict[str, float]
    report: Path


class _Done(Struct):
    verdict: Verdict
    page: str
    heatmaps: dict[str, bytes]  # GeoJSON, by the image's name


def diagnose(
    model: PathLike,
    paths: PathLike | Sequence[PathLike] = (),
    *,
    out: PathLike,
    cohort: PathLike | None = None,
    each: bool = False,
    patient: str | None = None,
    mpp: float | None = None,
    exhaustive: bool = False,
    scheduler: str | None = None,
    overwrite: bool = False,
    pseudonyms: bool = False,
) -> list[Diagnosis]:
    """Write `results.csv` and a report for each case to `out`.

    Each file or folder in `paths` is a case; with `each`, so is each entry of a folder. With `cohort`, that
    table groups the images of the folder in `paths` into cases. A file that cannot be read fails only its case.
    A large slide is examined in two passes, unless `exhaustive`. `scheduler` is the address of a Dask cluster.
    """
    out, names = Path(out), Names(pseudonyms)
    refuse_finished(out, overwrite)
    loaded = load_for_images(Path(model))
    target = loaded.contents.target
    if target.columns.covariates and not cohort:
        raise UsageError(
            f"This model needs {some_of(target.columns.covariates)}. Give them in a table with --cohort."
        )
    if not scheduler:
        loaded.extractor.warm_up()
    if cohort:
        gathered = cases_from_table(Path(cohort), as_paths(paths), patient, checked_mpp(mpp), loaded.contents)
    else:
        gathered = cases_from_paths(as_paths(paths), each, checked_mpp(mpp), out)
    shown = [names.case(case.name) for case, _ in gathered]
    reports = [f"{name}.html" for name in distinct_file_names(shown)]
    rows, results = [], []
    with workers_at(scheduler) as workers, staged(out) as stage:
        cases = _diagnosed(loaded, gathered, names, exhaustive, workers, Cache(work_folder(out)))
        for name, report, done in zip(shown, reports, cases, strict=True):
            write_file(stage / report, done.page)
            for image, heatmap in done.heatmaps.items():
                write_file(
                    stage / "qupath" / report.removesuffix(".html") / f"{image}.heatmap.geojson", heatmap
                )
            rows.append([name, *verdict_cells(done.verdict, target), report])
            results.append(Diagnosis(case=name, report=out / report, **structs.asdict(done.verdict)))
        names.write_key(out)
        write_csv(stage / "results.csv", ["case", *verdict_header(target), "report"], rows)
    return results


def _diagnosed(
    model: Model, gathered: Gathered, names: Names, exhaustive: bool, workers: Workers, kept: Cache
) -> Iterator[_Done]:
    """Each case in turn. Those that an interrupted run finished are taken from `kept`."""
    examiner = Examiner(model, workers)

    def conclude(entry: tuple[Case, str]) -> _Done:
        case, fault = entry
        key = key_of(_key(model, case, names), exhaustive)
        if done := kept.read(key, _Done):
            progress.update(len(case.images))
            return done
        wanted = [
            Examination(image.path, image.mpp, names.file(image.path), exhaustive) for image in case.images
        ]
        try:
            if fault:
                raise InputError(fault)
            images = examiner.examine(wanted, case.covariates, progress.update)
        except InputError as error:
            say(f"Failed: {error}")
            return _reported(
                examiner, case, Verdict(status="failed", reason=names.message(str(error))), [], names
            )
        kept.write(
            key, done := _reported(examiner, case, examiner.verdict(images, case.covariates), images, names)
        )
        return done

    with bar("Diagnosing", sum(len(case.images) for case, _ in gathered), "image") as progress:
        yield from workers.each(conclude, gathered)


def _key(model: Model, case: Case, names: Names) -> str:
    def state(image: Image) -> object:
        with suppress(OSError):
            status = image.path.stat()
            return (
                bytes(image.path),
                names.file(image.path),
                image.mpp,
                status.st_size,
                status.st_mtime_ns,
                status.st_ctime_ns,
            )
        return None

    return key_of(
        model.id, names.case(case.name), dict(case.covariates), [state(image) for image in case.images]
    )


def _reported(
    examiner: Examiner, case: Case, verdict: Verdict, images: Sequence[Examination], names: Names
) -> _Done:
    classes, heated = examiner.model.contents.target.classes, heat_classes(examiner.model, verdict)
    glimpses = [image.glimpse for image in images if image.glimpse]
    heatmaps = {
        name: feature_collection(
            heatmap_features(one.layout.usable, one.probabilities, classes, heated, one.closely)
        )
        for name, one in zip(distinct_file_names(one.name for one in glimpses), glimpses, strict=True)
        if one.layout and len(one.probabilities) > 1
    }
    return _Done(verdict, examiner.page(names.case(case.name), verdict, images, case.covariates), heatmaps)
