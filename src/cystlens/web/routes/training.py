"""The images folder, the loaded models, and training."""

import getpass
import secrets
from pathlib import Path
from typing import Any, Literal

from anyio import to_thread
from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, HTMLResponse
from msgspec import structs

from cystlens.cohort import columns, table
from cystlens.files import is_within
from cystlens.models.model_file import MAX_UNPACKED_BYTES, MODEL_NAME
from cystlens.models.recipe import built_in_recipes
from cystlens.web import jobs, uploads
from cystlens.web.cases import ConflictError
from cystlens.web.routes import Here, Id
from cystlens.web.schemas import Job, NewJob
from cystlens.web.workspace import NotFoundError, Workspace
from cystlens.workflows.gathering import cases_in

router = APIRouter(tags=["models and training"])


@router.get("/status")
def get_status(here: Here, request: Request) -> dict[str, Any]:
    models = {
        role: {
            "id": model.id,
            "classes": model.contents.target.classes,
            "covariates": model.contents.target.columns.covariates,
            "synthetic": model.contents.synthetic,
            "validated": structs.asdict(model.contents.validated),
        }
        for role, model in here.models().items()
    }
    account = getattr(request.state, "account", None)
    return {
        "models": models,
        "has_library": bool(here.library),
        "account": account,
        "user": account or getpass.getuser(),
        "recipes": list(built_in_recipes()),
    }


@router.get("/library")
def browse(here: Here, path: str = "") -> dict[str, list[str]]:
    """What lies directly in a folder of the images folder."""
    if not (folder := here.in_library(path)).is_dir():
        raise NotFoundError(f"'{path}' is not a folder.")
    entries = [entry for entry in cases_in(folder) if is_within(entry, here.readable[1:])]
    return {
        "folders": [entry.name for entry in entries if entry.is_dir()],
        "images": [entry.name for entry in entries if not entry.is_dir()],
        "tables": sorted(
            entry.name for entry in folder.glob("[!.~]*") if entry.suffix.lower() in table.SUFFIXES
        ),
    }


@router.put("/tables/files/{name}", status_code=201, openapi_extra=uploads.BINARY_BODY)
async def upload_table(here: Here, name: str, request: Request) -> dict[str, str]:
    """Returns the name to give as a job's table."""
    # A run that is waiting may still need an earlier table of this name.
    path = jobs.uploaded_table(here, f"{secrets.token_hex(4)} {name[-100:]}")
    await uploads.receive_file(request, path, table.MAX_BYTES)
    return {"table": path.name}


@router.get("/columns")
def get_columns(here: Here, source: Literal["upload", "library"], name: str) -> dict[str, Any]:
    """A table's columns, and those that seem to hold the patient and the diagnosis."""
    found = table.read_table(jobs.table_of(here, source, name), columns.USUAL_NAMES)
    return {
        "columns": list(filter(None, found.header)),
        "patient": found.find(*columns.PATIENT_NAMES),
        "target": found.find(*columns.TARGET_NAMES),
    }


@router.put("/models/files/new", status_code=204, openapi_extra=uploads.BINARY_BODY)
async def upload_model(here: Here, request: Request) -> None:
    """Load a model file, in place of the one of its kind."""
    path = here.uploads / f"model-{secrets.token_hex(4)}.cystlens"
    try:
        await uploads.receive_file(request, path, MAX_UNPACKED_BYTES)
        await to_thread.run_sync(here.use_model, path)
    finally:
        path.unlink(missing_ok=True)


@router.delete("/models/{role}", status_code=204)
def unload_model(here: Here, role: Literal["diagnosis", "recurrence"]) -> None:
    with here.db() as db:
        db.execute("DELETE FROM models WHERE role = ?", (role,))


@router.get("/jobs")
def list_training_runs(here: Here) -> list[Job]:
    return jobs.training_jobs(here)


@router.post("/jobs", status_code=202)
def add_job(here: Here, new: NewJob) -> Job:
    return jobs.find_job(here, jobs.add_job(here, new))


@router.get("/jobs/{job}")
def get_job(here: Here, job: Id) -> Job:
    return jobs.find_job(here, job)


@router.post("/jobs/{job}/cancel")
def cancel_job(here: Here, job: Id, request: Request) -> Job:
    request.app.state.supervisor.cancel("jobs", job)
    return jobs.find_job(here, job)


def _finished(here: Workspace, job: int) -> Path:
    found = jobs.find_job(here, job)
    if found.state != "done" or found.request.kind == "check":
        raise ConflictError("That job has made no model.")
    return jobs.run_folder(here, found)


@router.get("/jobs/{job}/report", response_class=HTMLResponse)
def get_training_report(here: Here, job: Id) -> Response:
    return FileResponse(_finished(here, job) / "report.html")


@router.get("/jobs/{job}/model")
def download_model(here: Here, job: Id) -> Response:
    return FileResponse(_finished(here, job) / MODEL_NAME, filename=MODEL_NAME)


@router.post("/jobs/{job}/use", status_code=204)
def use_model(here: Here, job: Id) -> None:
    here.use_model(_finished(here, job))
