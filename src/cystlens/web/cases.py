"""Cases in the database: adding, finding and moving them between states."""

import json
import shutil
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from cystlens.cohort.table import folded
from cystlens.errors import InputError
from cystlens.files import is_within
from cystlens.slides.finding import find_images, one_per_slide
from cystlens.web.database import now
from cystlens.web.schemas import MAX_FILES, CaseDetail, CaseFacts, CaseRow, NewCase, State, Worklist
from cystlens.web.workspace import NotFoundError, Workspace

Order = Literal["urgency", "name", "newest", "oldest"]
Shown = Literal["all", "unreviewed", "reviewed", "referred", "positive", "failed", "waiting"]

_ROWS = """
    SELECT *, (SELECT count(*) FROM images WHERE case_id = cases.id) AS image_count,
        (SELECT diagnosis FROM reviews WHERE case_id = cases.id ORDER BY id DESC) AS reviewed_as
    FROM cases
"""
_ORDERS = {
    "urgency": "reviewed_as IS NOT NULL, urgency, id DESC",
    "name": "folded, id",
    "newest": "id DESC",
    "oldest": "id",
}
_FILTERS = {
    "all": "1",
    "unreviewed": "reviewed_as IS NULL",
    "reviewed": "reviewed_as IS NOT NULL",
    "referred": "json_extract(result, '$.status') = 'refer'",
    "positive": "json_extract(result, '$.positive')",
    "failed": "state = 'failed'",
    "waiting": "state IN ('uploading', 'queued', 'running')",
}


class ConflictError(InputError):
    """The request is sound, but not in the present state."""


def add_case(workspace: Workspace, new: NewCase, paths: Sequence[Path]) -> int:
    files = [file for path in paths for file in (find_images(path) if path.is_dir() else [path])]
    files = one_per_slide(file for file in dict.fromkeys(files) if is_within(file, workspace.readable))
    if paths and not 0 < len(files) <= MAX_FILES:
        raise InputError(f"{paths[0].name} holds {len(files)} images, and a case has 1 to {MAX_FILES:,}.")
    with workspace.db() as db:
        (case,) = db.execute(
            "INSERT INTO cases (name, patient, folded, added, mpp, covariates, exhaustive, state) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?) RETURNING id",
            (
                new.name,
                new.patient,
                folded(f"{new.name} {new.patient}"),
                now(),
                new.mpp,
                json.dumps(new.covariates),
                new.exhaustive,
                "queued" if files else "uploading",
            ),
        ).fetchone()
        _add_images(db, workspace, case, files)
    return int(case)


def _add_images(db: sqlite3.Connection, workspace: Workspace, case: int, files: Sequence[Path]) -> None:
    rows = [(case, file.name, workspace.stored(file)) for file in files]
    db.executemany("INSERT OR IGNORE INTO images (case_id, name, path) VALUES (?, ?, ?)", rows)


def submit(workspace: Workspace, case: int, facts: CaseFacts | None) -> None:
    """Queue a case whose files have arrived, or queue it again."""
    found, files = case_detail(workspace, case), find_images(workspace.uploads / str(case))
    if found.state == "running":
        raise ConflictError("The case is being diagnosed. Wait for that, or cancel it.")
    if not files and not found.images:
        raise InputError(
            "The case has no images. Upload slides, or JPEG, PNG, TIFF, BMP, WebP or HEIC photos."
        )
    given = {"mpp": found.mpp, "covariates": found.covariates, "exhaustive": found.exhaustive} | (
        facts.model_dump(exclude_unset=True) if facts else {}
    )
    with workspace.db() as db:
        _add_images(db, workspace, case, files)
        db.execute(
            "UPDATE cases SET state = 'queued', progress = 0, result = NULL, urgency = 2, mpp = ?, "
            "covariates = ?, exhaustive = ? WHERE id = ? AND state != 'running'",
            (given["mpp"], json.dumps(given["covariates"]), given["exhaustive"], case),
        )


def move(
    workspace: Workspace, table: Literal["cases", "jobs"], key: int, before: Sequence[State], **after: object
) -> bool:
    """Set columns only if the row is still in one of the states `before`, and say whether it was."""
    changes = ", ".join(f"{column} = ?" for column in after)
    with workspace.db() as db:
        query = f"UPDATE {table} SET {changes} WHERE id = ? AND state IN ({', '.join('?' * len(before))})"
        return bool(db.execute(query, (*after.values(), key, *before)).rowcount)


def delete_case(workspace: Workspace, case: int) -> None:
    found = case_detail(workspace, case)
    if found.reviews or found.state == "running":
        raise ConflictError("A case that is reviewed, or is being diagnosed, cannot be removed.")
    with workspace.db() as db:
        db.execute("DELETE FROM cases WHERE id = ?", (case,))
    for folder in (workspace.uploads / str(case), workspace.results(case)):
        shutil.rmtree(folder, ignore_errors=True)
    for image in found.images:
        workspace.marks_file(image.id).unlink(missing_ok=True)


def _fields(row: sqlite3.Row, blind: bool) -> dict[str, Any]:
    withheld = blind and row["reviewed_as"] is None and row["state"] != "failed"
    result = None if withheld else json.loads(row["result"] or "null")
    return dict(row) | {"result": result, "withheld": withheld, "covariates": json.loads(row["covariates"])}


def worklist(
    workspace: Workspace, search: str, shown: Shown, order: Order, blind: bool, offset: int, limit: int
) -> Worklist:
    where = f"WHERE instr(folded, ?) AND {_FILTERS[shown]}"
    if blind:
        # Neither a case's place in the list nor a filter may give its result away.
        order = "newest" if order == "urgency" else order
        where += " AND reviewed_as IS NOT NULL" * (shown in ("referred", "positive"))
    with workspace.db() as db:
        (total,) = db.execute(f"SELECT count(*) FROM ({_ROWS} {where})", (folded(search),)).fetchone()
        rows = db.execute(
            f"{_ROWS} {where} ORDER BY {_ORDERS[order]} LIMIT ? OFFSET ?", (folded(search), limit, offset)
        )
        return Worklist(total=total, cases=[CaseRow(**_fields(row, blind)) for row in rows])


def case_detail(workspace: Workspace, case: int, blind: bool = False) -> CaseDetail:
    with workspace.db() as db:
        if not (row := db.execute(f"{_ROWS} WHERE id = ?", (case,)).fetchone()):
            raise NotFoundError(f"There is no case {case}.")
        parts = {
            table: list(
                map(dict, db.execute(f"SELECT * FROM {table} WHERE case_id = ? ORDER BY id", (case,)))
            )
            for table in ("images", "reviews")
        }
    return CaseDetail.model_validate(_fields(row, blind) | parts)


def image_row(workspace: Workspace, image: int) -> sqlite3.Row:
    with workspace.db() as db:
        query = "SELECT images.*, mpp, state, result FROM images JOIN cases ON cases.id = case_id WHERE images.id = ?"
        if not (row := db.execute(query, (image,)).fetchone()):
            raise NotFoundError(f"There is no image {image}.")
    return row
