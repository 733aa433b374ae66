"""Submit a case, fetch its result, and review it."""

import getpass
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import FileResponse, HTMLResponse

from cystlens.errors import InputError
from cystlens.web import cases, reviews, uploads
from cystlens.web.routes import Here, Id, download
from cystlens.web.schemas import MAX_FILES, CaseDetail, CaseFacts, NewCase, NewReview, Worklist
from cystlens.web.workspace import NotFoundError

router = APIRouter(tags=["cases"])


@router.get("/cases")
def list_cases(
    here: Here,
    search: str = "",
    show: cases.Shown = "all",
    order: cases.Order = "urgency",
    blind: bool = False,
    offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
) -> Worklist:
    return cases.worklist(here, search, show, order, blind, offset, limit)


@router.post("/cases", status_code=201)
def add_case(here: Here, new: NewCase) -> CaseDetail:
    """With `paths`, the case is queued at once. Otherwise upload its files, then submit it."""
    return cases.case_detail(here, cases.add_case(here, new, [here.in_library(path) for path in new.paths]))


@router.put("/cases/{case}/files/{name:path}", status_code=201, openapi_extra=uploads.BINARY_BODY)
async def upload_file(here: Here, case: Id, name: str, request: Request) -> dict[str, int]:
    """The body is the file. Its name may have folders, as a MIRAX slide needs."""
    if cases.case_detail(here, case).state != "uploading":
        raise cases.ConflictError("The case has been submitted, and takes no more files.")
    folder = here.uploads / str(case)
    if sum(1 for _ in folder.rglob("*")) >= MAX_FILES:
        raise InputError(f"A case may have {MAX_FILES:,} files.")
    if (path := folder / uploads.safe_relative(name)).exists():
        raise cases.ConflictError(f"The case already has a file named {name}. Give this one another name.")
    return {"bytes": await uploads.receive_file(request, path, uploads.MAX_SLIDE_BYTES)}


@router.post("/cases/{case}/submit", status_code=202)
def submit_case(here: Here, case: Id, facts: CaseFacts | None = None) -> CaseDetail:
    """Queue the case, or queue it again with the models now loaded. Poll it until it is done or failed."""
    cases.submit(here, case, facts)
    return cases.case_detail(here, case)


@router.get("/cases/{case}")
def get_case(here: Here, case: Id, blind: bool = False) -> CaseDetail:
    return cases.case_detail(here, case, blind)


@router.post("/cases/{case}/cancel")
def cancel_case(here: Here, case: Id, request: Request) -> CaseDetail:
    request.app.state.supervisor.cancel("cases", case)
    return cases.case_detail(here, case, blind=True)


@router.delete("/cases/{case}", status_code=204)
def remove_case(here: Here, case: Id) -> None:
    """With its uploads. Files in the images folder stay."""
    cases.delete_case(here, case)


@router.get("/cases/{case}/report", response_class=HTMLResponse)
def get_report(here: Here, case: Id) -> Response:
    report = here.results(case) / "report.html"
    if cases.case_detail(here, case).state != "done" or not report.exists():
        raise NotFoundError("The case has no report yet.")
    return FileResponse(report)


@router.post("/cases/{case}/reviews", status_code=201)
def add_review(here: Here, case: Id, review: NewReview, request: Request) -> CaseDetail:
    reviews.add_review(
        here, case, review, getattr(request.state, "account", review.reviewer or getpass.getuser())
    )
    return cases.case_detail(here, case)


@router.get("/agreement")
def get_agreement(here: Here) -> reviews.Agreement:
    return reviews.agreement(here)


@router.get("/results.csv")
def export_results(here: Here) -> Response:
    return download(reviews.results_table(here), "text/csv", "results.csv")


@router.get("/cohort.csv")
def export_reviews(here: Here) -> Response:
    """The reviewed cases, as a table to train on."""
    return download(reviews.cohort_table(here), "text/csv", "cohort.csv")
