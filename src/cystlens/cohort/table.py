"""Read CSV, TSV and Excel as people save them, every cell as text."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from cystlens.errors import InputError, UsageError, suggestion

MAX_BYTES = 100_000_000
MAX_CELLS = 20_000_000
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", ".txt", *_WORKBOOKS)
_HEADER_WITHIN = 50  # filled rows


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    rows: list[list[str]]
    numbers: list[int]  # of the rows, as a spreadsheet shows them
    separator: str

    def find(self, *names: str) -> str | None:
        """The first of these columns that exists, whatever its letter case, spaces and punctuation."""
        for name in names:
            alike = [title for title in self.header if title and column_key(title) == column_key(name)]
            alike = [title for title in alike if title == name] or alike
            if len(alike) > 1:
                raise InputError(f"{self.path} has {len(alike)} columns named '{name}'. Rename all but one.")
            if alike:
                return alike[0]
        return None

    def require(self, name: str) -> str:
        if found := self.find(name):
            return found
        raise UsageError(f"{self.path} has no column '{name}'. {suggestion(name, filter(None, self.header))}")

    def column(self, title: str | None) -> list[str]:
        if title is None:
            return [""] * len(self.rows)
        position = self.header.index(title)
        return [row[position] for row in self.rows]


def folded(text: str) -> str:
    """The text without what typing varies: letter case, spacing and the composition of accents."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def column_key(title: str) -> str:
    return re.sub(r"[\W_]", "", folded(title)) or title


def read_table(path: Path, expected: Iterable[str] = ()) -> Table:
    """`expected` names likely columns, which tell the header from a title and the data's sheet from others."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise _too_large(path)
        separator, sheets = ("", _sheets(path)) if path.suffix.lower() in _WORKBOOKS else _delimited(path)
    except OSError as error:
        raise InputError(
            f"Cannot open {path}: {error.strerror or error}. Check the name and your access."
        ) from error
    except (CalamineError, csv.Error, ValueError, LookupError) as error:
        raise InputError(
            f"Cannot read {path} as a table ({error}). Save it again as CSV or Excel."
        ) from error

    keys = set(map(column_key, expected))
    filled = [[(number, row) for number, row in enumerate(sheet, 1) if any(row)] for sheet in sheets]
    candidates = [(sheet, at) for sheet in filled for at in range(min(len(sheet), _HEADER_WITHIN))]

    def likeness(candidate: tuple[list[tuple[int, list[str]]], int]) -> tuple[int, int]:
        cells = [cell for cell in candidate[0][candidate[1]][1] if cell]
        return len(keys.intersection(map(column_key, cells))), len(cells)

    if not candidates:
        raise InputError(f"{path} is empty. It needs a header and a row for each image or patient.")
    sheet, at = max(candidates, key=likeness)
    header = sheet[at][1]
    body = [(number, row) for number, row in sheet[at + 1 :] if row != header]
    if not body:
        raise InputError(f"{path} has no rows below its header. Add a row for each image or patient.")
    if len(header) * len(body) > MAX_CELLS:
        raise _too_large(path)
    for number, row in body:
        if any(row[len(header) :]):
            raise InputError(
                f"{path}, row {number}, has more cells than the header. "
                f"Put quotes around any cell that holds '{separator}'."
            )
    rows = [row + [""] * (len(header) - len(row)) for _, row in body]
    return Table(path, header, rows, [number for number, _ in body], separator)


def _too_large(path: Path) -> InputError:
    return InputError(
        f"Cannot read {path}: it is over the limit of {MAX_BYTES // 10**6} MB or {MAX_CELLS:,} cells. "
        "Keep only the cohort's rows and columns."
    )


def _delimited(path: Path) -> tuple[str, list[list[list[str]]]]:
    import chardet  # both are slow to load, and most diagnoses read no table
    import clevercsv

    raw = path.read_bytes()
    text = raw.decode(chardet.detect(raw, max_bytes=len(raw) + 1)["encoding"] or "utf-8").lstrip("\ufeff")
    if "\0" in text:
        raise ValueError("it is not text")
    sample = "\n".join(line for line in text[:20_000].splitlines() if line.strip())
    dialect = clevercsv.Detector().detect(sample, delimiters=[",", ";", "\t", "|"], method="consistency")
    separator = (dialect and dialect.delimiter) or ","
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    return separator, [[_cells(row) for row in rows]]


def _sheets(path: Path) -> list[list[list[str]]]:
    sheets, merges = [], path.suffix.lower() != ".ods"
    with CalamineWorkbook.from_path(path) as workbook:
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=merges)
            if (sheet.total_height + 1) * (sheet.total_width + 1) > MAX_CELLS:
                raise _too_large(path)
            sheets.append(rows := [_cells(row) for row in sheet.to_python(skip_empty_area=False)])
            # A patient's id is often merged down over the rows of their slides.
            for (top, column), (bottom, _) in sheet.merged_cell_ranges if merges else ():
                for row in rows[top + 1 : bottom + 1]:
                    row[column : column + 1] = rows[top][column : column + 1]
    return sheets


def _cells(row: Sequence[object]) -> list[str]:
    def text(cell: object) -> str:
        if isinstance(cell, float) and cell.is_integer():
            return str(int(cell))
        return cell.isoformat()[:10] if isinstance(cell, date) else str(cell).strip().strip("\u200b\x1a")

    return [text(cell) for cell in row]
