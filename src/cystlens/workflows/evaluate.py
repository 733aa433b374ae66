"""Score a frozen model on another cohort."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from cystlens.files import PathLike
from cystlens.models.model import load_model
from cystlens.reports.run.outputs import write_run
from cystlens.workflows.applying import applied
from cystlens.workflows.folders import refuse_finished, staged
from cystlens.workflows.options import CohortOptions


@dataclass(frozen=True)
class Evaluated:
    report: Path
    metrics: dict[str, Any]  # as in metrics.json
    failures: list[str]  # rows and images that were left out as unusable


def evaluate(
    model: PathLike,
    cohort: PathLike,
    *,
    out: PathLike,
    overwrite: bool = False,
    pseudonyms: bool = False,
    **options: Unpack[CohortOptions],
) -> Evaluated:
    """Write `predictions.csv`, `metrics.json` and `report.html` to `out`. Nothing is refitted.

    Columns are those that the model was trained with, unless named. It stops on an image that the model has seen.
    """
    refuse_finished(out := Path(out), overwrite)
    run, _ = applied(load_model(Path(model)), Path(cohort), options, pseudonyms)
    with staged(out) as stage:
        metrics = write_run(stage, run)
        run.names.write_key(out)
    return Evaluated(out / "report.html", metrics, run.cohort.failures)
