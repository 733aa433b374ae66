"""Give a model's second opinion on cases."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, structs

from cystlens.cohort.cases import Case, Image
from cystlens.encoders.cache import Cache
from cystlens.errors import InputError, UsageError, some_of
from cystlens.files import PathLike, as_paths, distinct_file_names, key_of, write_file
from cystlens.models.judging import Verdict
from cystlens.models.model import Model, load_for_images
from cystlens.parallel import map_images
from cystlens.progress import bar, say
from cystlens.reports.case_page import case_page, heat_classes
from cystlens.reports.names import Names
from cystlens.reports.pictures import Glimpse
from cystlens.reports.qupath import feature_collection, heatmap_features
from cystlens.reports.tables import verdict_cells, verdict_header, write_csv
from cystlens.slides.opening import checked_mpp
from cystlens.workflows.examining import Finding, case_verdict, examine, with_weights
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


class _Seen(NamedTuple):
    finding: Finding
    glimpse: Glimpse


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
    overwrite: bool = False,
    pseudonyms: bool = False,
) -> list[Diagnosis]:
    """Write `results.csv` and a report for each case to `out`.

    Each file or folder in `paths` is a case; with `each`, so is each entry of a folder. With `cohort`, that
    table groups the images of the folder in `paths` into cases. A file that cannot be read fails only its case.
    """
    out, names = Path(out), Names(pseudonyms)
    refuse_finished(out, overwrite)
    loaded = load_for_images(Path(model))
    target = loaded.contents.target
    if target.columns.covariates and not cohort:
        raise UsageError(
            f"This model needs {some_of(target.columns.covariates)}. Give them in a table with --cohort."
        )
    loaded.extractor.warm_up()
    if cohort:
        gathered = cases_from_table(Path(cohort), as_paths(paths), patient, checked_mpp(mpp), loaded.contents)
    else:
        gathered = cases_from_paths(as_paths(paths), each, checked_mpp(mpp), out)
    shown = [names.case(case.name) for case, _ in gathered]
    reports = [f"{name}.html" for name in distinct_file_names(shown)]
    rows, results = [], []
    with staged(out) as stage:
        for name, report, done in zip(
            shown, reports, _diagnosed(loaded, gathered, names, Cache(work_folder(out))), strict=True
        ):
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


def _diagnosed(model: Model, gathered: Gathered, names: Names, kept: Cache) -> Iterator[_Done]:
    """Each case in turn. Those that an interrupted run finished are taken from `kept`."""
    keys = [_key(model, case, names) for case, _ in gathered]
    waiting = [kept.read(key, _Done) is None for key in keys]
    images = [
        image for (case, _), waits in zip(gathered, waiting, strict=True) if waits for image in case.images
    ]
    with bar("Diagnosing", len(images), "image") as progress:

        def look(image: Image) -> _Seen:
            # Its features and overview are let go here, or a case of many slides would fill the memory.
            whole = examine(model, image, names.file(image.path), progress.update)
            return _Seen(whole.finding, whole.glimpse)

        examined = map_images(look, images)
        for (case, fault), key, waits in zip(gathered, keys, waiting, strict=True):
            if not waits and (done := kept.read(key, _Done)):
                yield done
                continue
            done = _concluded(model, case, fault, list(islice(examined, len(case.images))), names)
            if done.verdict.status != "failed":
                kept.write(key, done)
            yield done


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


def _concluded(
    model: Model, case: Case, fault: str, results: Sequence[_Seen | InputError], names: Names
) -> _Done:
    examined = [result for result in results if isinstance(result, _Seen)]
    if errors := [
        *filter(None, [fault]),
        *(str(result) for result in results if isinstance(result, InputError)),
    ]:
        say("\n".join(f"Failed: {error}" for error in errors))
        verdict, examined = Verdict(status="failed", reason=names.message(" ".join(errors))), []
    else:
        verdict = case_verdict(model, [one.finding for one in examined], case.covariates)
    glimpses, classes, heated = (
        with_weights(model, [one.finding for one in examined], [one.glimpse for one in examined]),
        model.contents.target.classes,
        heat_classes(model, verdict),
    )
    heatmaps = {
        name: feature_collection(heatmap_features(one.layout.usable, one.probabilities, classes, heated))
        for name, one in zip(distinct_file_names(one.name for one in glimpses), glimpses, strict=True)
        if one.layout and len(one.probabilities) > 1
    }
    return _Done(
        verdict, case_page(names.case(case.name), verdict, glimpses, case.covariates, model), heatmaps
    )
