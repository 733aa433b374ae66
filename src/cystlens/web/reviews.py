"""Reviews, which are only ever added to, and the tables that are made from them."""

from collections import Counter

from pydantic import BaseModel

from cystlens.cohort.table import folded
from cystlens.reports.tables import csv_bytes
from cystlens.web.cases import case_detail, worklist
from cystlens.web.database import now
from cystlens.web.schemas import NewReview
from cystlens.web.workspace import Workspace

_LATEST = "SELECT * FROM reviews WHERE id IN (SELECT max(id) FROM reviews GROUP BY case_id)"
# Only a case's first review can have been blind.
_FIRST_BLIND = "SELECT * FROM reviews WHERE blind AND id IN (SELECT min(id) FROM reviews GROUP BY case_id)"


class Agreement(BaseModel):
    """Of reviewed cases that the model called."""

    agreed: int
    compared: int
    blind_agreed: int
    blind_compared: int
    reviewed: int


def add_review(workspace: Workspace, case: int, review: NewReview, reviewer: str) -> None:
    found = case_detail(workspace, case)
    model, call, classes = (
        (found.result.model, found.result.call, found.result.classes) if found.result else ("", "", [])
    )
    diagnosis = next((name for name in classes if folded(name) == folded(review.diagnosis)), review.diagnosis)
    with workspace.db() as db:
        db.execute(
            "INSERT INTO reviews (case_id, reviewer, at, diagnosis, note, blind, model, model_call) VALUES "
            "(?, ?, ?, ?, ?, ?, ?, ?)",
            (case, reviewer, now(), diagnosis, review.note, review.blind and not found.reviews, model, call),
        )


def agreement(workspace: Workspace) -> Agreement:
    with workspace.db() as db:
        latest, blind = (db.execute(query).fetchall() for query in (_LATEST, _FIRST_BLIND))
    every, unaided = (
        Counter(row["diagnosis"] == row["model_call"] for row in rows if row["model_call"])
        for rows in (latest, blind)
    )
    return Agreement(
        agreed=every[True],
        compared=every.total(),
        blind_agreed=unaided[True],
        blind_compared=unaided.total(),
        reviewed=len(latest),
    )


def cohort_table(workspace: Workspace) -> bytes:
    """A row for each image of each reviewed case, with its latest diagnosis, as `train` reads it."""
    with workspace.db() as db:
        rows = db.execute(
            f"""SELECT cases.name AS name, patient, mpp, images.id AS image, path, latest.*
            FROM ({_LATEST}) AS latest JOIN cases ON cases.id = latest.case_id JOIN images ON images.case_id = cases.id
            ORDER BY cases.id, images.id"""
        ).fetchall()
    return csv_bytes(
        (
            "patient",
            "case",
            "file",
            "diagnosis",
            "mpp",
            "annotations",
            "reviewer",
            "reviewed",
            "blind",
            "model call",
            "note",
        ),
        [
            (
                row["patient"] or row["name"],
                f"{row['name']} #{row['case_id']}",
                str(workspace.folder / row["path"]),
                row["diagnosis"],
                row["mpp"],
                str(marks) if (marks := workspace.marks_file(row["image"])).exists() else "",
                *(row[column] for column in ("reviewer", "at", "blind", "model_call", "note")),
            )
            for row in rows
        ],
    )


def results_table(workspace: Workspace) -> bytes:
    """A row for each case that has a result. Cases may have met different models, so columns are their union."""
    rows = []
    for case in worklist(workspace, "", "all", "oldest", False, 0, -1).cases:
        if result := case.result:
            row: dict[str, object] = {
                "case": case.name,
                "patient": case.patient,
                "added": case.added,
                "reviewed as": case.reviewed_as,
            }
            row |= result.model_dump(include={"status", "call", "reason", "top_class", "model"})
            row |= {f"p_{name}": share for name, share in result.probabilities.items()}
            if later := result.recurrence:
                row |= {"recurrence": later.call or later.status, "risk": later.risk}
                row |= {f"risk_{horizon}": risk for horizon, risk in later.risks.items()}
            rows.append(row)
    header = list(dict.fromkeys(["case", *(column for row in rows for column in row)]))
    return csv_bytes(header, [[row.get(column) for column in header] for row in rows])
