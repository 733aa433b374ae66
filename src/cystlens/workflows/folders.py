"""An output folder: an unfinished run in it resumes, and a finished one is replaced only on request."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cystlens.errors import UsageError
from cystlens.files import write_file
from cystlens.models.model_file import MODEL_NAME

_WORK, _LISTING = ".unfinished", ".cystlens-files"
_RESULTS = (MODEL_NAME, "metrics.json", "results.csv", "comparison.json")


def refuse_finished(out: Path, overwrite: bool) -> None:
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is a file. Give --out a folder.")
    interrupted = (out / _WORK / "moving").exists()
    if not (overwrite or interrupted) and any((out / name).exists() for name in _RESULTS):
        raise UsageError(f"{out} holds a finished run. Choose another --out, or replace it with --overwrite.")


def work_folder(out: Path) -> Path:
    """For what lets a run resume. Writing to it now shows at once whether `out` can be written."""
    write_file(out / _WORK / "README.txt", "Run the same command again to resume, or delete this folder.\n")
    return out / _WORK


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Yield a folder whose files move into `out` if the block finishes, in place of the last run's."""
    work = work_folder(out)
    shutil.rmtree(stage := work / "outputs", ignore_errors=True)
    yield stage
    # What marks a run as finished moves last.
    files = sorted(
        (path for path in stage.rglob("*") if path.is_file()), key=lambda p: (p.name in _RESULTS, p.name)
    )
    names = [file.relative_to(stage).as_posix() for file in files]
    write_file(work / "moving", "")
    _remove_last_run(out)
    write_file(out / _LISTING, "\n".join(names))
    for file, name in zip(files, names, strict=True):
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        file.replace(out / name)
    shutil.rmtree(work, ignore_errors=True)


def _remove_last_run(out: Path) -> None:
    """Only the files that it wrote: the user may keep others here."""
    with suppress(FileNotFoundError):
        for name in filter(None, (out / _LISTING).read_text("utf-8").split("\n")):
            if (out / name).resolve().is_relative_to(out.resolve()):
                (out / name).unlink(missing_ok=True)
