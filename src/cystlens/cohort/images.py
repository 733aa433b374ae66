"""Give each row of a table its images, with their scale, annotations and labels."""

from dataclasses import replace
from pathlib import Path

from cystlens.cohort.cases import Case, Cohort, Columns, Image, Problem
from cystlens.cohort.columns import ANNOTATION_NAMES, FILE_NAMES, MPP_NAMES, TILE_LABEL_NAMES
from cystlens.cohort.matching import ImageIndex
from cystlens.cohort.table import Table
from cystlens.cohort.values import is_missing, one_spelling, read_numbers
from cystlens.errors import InputError, some_of
from cystlens.slides.finding import annotations_beside, is_image_name
from cystlens.slides.slide import plausible_mpp


def with_images(
    rows: list[Case], table: Table, index: ImageIndex, columns: Columns, mpp: float | None, cohort: Cohort
) -> list[Case]:
    file_title, mpp_title = _file_column(table, index), table.find(*MPP_NAMES)
    label_title = table.require(columns.tile_label) if columns.tile_label else table.find(*TILE_LABEL_NAMES)
    owned = {} if file_title else index.by_owner(row.name for row in rows if row.name)
    if not file_title and not owned:
        owned = index.by_owner(row.patient for row in rows if row.patient)
    filled = []
    for row, name, scale, scale_cell, marks, label in zip(
        rows,
        table.column(file_title),
        read_numbers(table, mpp_title),
        table.column(mpp_title),
        table.column(table.find(*ANNOTATION_NAMES)),
        one_spelling(table.column(label_title)),
        strict=True,
    ):
        try:
            files = (
                index.named(name, row.patient)
                if file_title
                else owned.get(row.name) or owned.get(row.patient, [])
            )
            if not files and row.patient and (name or row.label or row.outcome):
                wanted = f"'{name}'" if name else f"of {row.name}"
                message = f"No image {wanted} is in {index.folder}. Correct the name, or give the folder with --images."
                cohort.problems.append(Problem("failed", message, row.row))
            if not is_missing(scale_cell) and not plausible_mpp(scale):
                raise InputError(
                    f"'{scale_cell}' is not a usable number of microns per pixel. Correct it or clear it."
                )
            images = tuple(
                Image(
                    file,
                    mpp or scale,
                    _annotations(marks, file, table, index),
                    None if is_missing(label) else label,
                    row.row,
                )
                for file in files
            )
        except InputError as error:
            cohort.problems.append(Problem("stop", str(error), row.row))
            images = ()
        filled.append(replace(row, images=images))
    if spare := sorted(set(index.files) - {image.path for row in filled for image in row.images}):
        names = some_of(file.relative_to(index.folder) for file in spare)
        cohort.problems.append(
            Problem("note", f"{len(spare)} images in {index.folder} are in no row: {names}.")
        )
    return filled


def _file_column(table: Table, index: ImageIndex) -> str | None:
    """Of the columns that could name files, the one that names the most."""

    def matches(title: str) -> int:
        count = 0
        for cell in table.column(title)[:200]:
            try:
                count += bool(index.named(cell))
            except InputError:
                count += 1
        return count

    titles = [title for name in FILE_NAMES if (title := table.find(name))]
    titles += [
        title for title in table.header if title and any(map(is_image_name, table.column(title)[:200]))
    ]
    return max(titles, key=matches, default=None)


def _annotations(cell: str, image: Path, table: Table, index: ImageIndex) -> Path | None:
    if is_missing(cell):
        return annotations_beside(image)
    for folder in (table.path.parent, index.folder, image.parent):
        if (file := folder / cell.replace("\\", "/")).is_file():
            return file
    raise InputError(
        f"The annotation file '{cell}' is neither beside the table nor among the images. Correct the name."
    )
