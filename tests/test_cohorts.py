import json
import shutil
import unicodedata
from datetime import date

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cystlens
from cystlens.cohort import folds, table
from cystlens.cohort.cases import Case, Columns, Outcome
from cystlens.cohort.reading import read_cohort
from cystlens.errors import CystlensError, InputError
from helpers.running import invoke, rows_of, write_rows


def text_of(rows, separator):
    return "\r\n".join(separator.join(row) for row in rows) + "\r\n"


def as_excel(path, rows):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in rows:
        sheet.append(row)
    book.save(path)


SAVED_AS = {
    "semicolons.csv": lambda path, rows: path.write_text(text_of(rows, ";"), "utf-8-sig"),
    "utf-16.txt": lambda path, rows: path.write_text(text_of(rows, "\t"), "utf-16"),
    "titled.csv": lambda path, rows: path.write_text(
        "Étude de la prostate, été 2024\n\n" + text_of([*rows[:9], [""] * 4, [], *rows[9:]], ","), "cp1252"
    ),
    "excel.xlsx": lambda path, rows: as_excel(path, [["Cohort"], [], *rows]),
    "case.csv": lambda path, rows: path.write_text(
        text_of([[f" {c.upper() if n % 3 == 0 else c} " for c in row] for n, row in enumerate(rows)], ",")
    ),
    "bare.csv": lambda path, rows: path.write_text(text_of(rows, ",").replace(".jpg", "")),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_cohort_reads_the_same_however_it_was_saved(data, tmp_path, name):
    rows = [line.split(",") for line in (data / "prostate" / "cohort.csv").read_text().splitlines()]
    SAVED_AS[name](tmp_path / name, rows)
    result = invoke(
        "check", tmp_path / name, "--images", data / "prostate" / "images", "--target", "diagnosis", "--json"
    )
    found = json.loads(result.stdout)
    assert (result.exit_code, found["patients"], found["images"], found["problems"]) == (0, 123, 1454, [])
    assert {label.lower(): count for label, count in found["classes"].items()} == {"benign": 91, "cancer": 32}
    assert found["estimated_seconds"] > 0 and found["estimated_disk_bytes"] > 1454 * 896


def cohort_from(folder, text, files=(), **columns):
    for name in files:
        (folder / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "images" / name).touch()
    (folder / "cohort.csv").write_text(text, "utf-8")
    return read_cohort(folder / "cohort.csv", folder / "images" if files else None, Columns(**columns))


def files_by_case(cohort):
    return {case.name: [image.path.name for image in case.images] for case in cohort.cases}


def test_ids_stay_text_and_spellings_merge(tmp_path):
    cohort = cohort_from(tmp_path, "Patient ID,Diagnosis\n007,OKC\n7,okc \n12E3,Okc.\nNA,OKC\n")
    assert [case.patient for case in cohort.cases] == ["007", "12E3", "7", "NA"]
    assert cohort.class_counts() == {"OKC": 4}


def test_cells_merged_down_in_excel_hold_for_each_of_their_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in (["patient", "slide", "label"], ["a", "1", "OKC"], [None, "2", None], ["b", "3", "DC"]):
        book.active.append(row)
    for cells in ("A2:A3", "C2:C3"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "a.xlsx")
    assert table.read_table(tmp_path / "a.xlsx").rows[1] == ["a", "2", "OKC"]


def test_file_names_in_any_form(tmp_path):
    files = [
        "2019/A.1.SVS",
        "2019/A.2.svs",
        unicodedata.normalize("NFD", "é 囊肿.jpg"),
        "x/same.jpg",
        "y/same.jpg",
    ]
    cohort = cohort_from(
        tmp_path,
        "patient,slide,label\na,a.1,x\na,2019\\A.2.svs,x\nb,É 囊肿,x\nc,y/same,x\nd,same,x\ne,gone,x\n",
        files,
    )
    assert files_by_case(cohort) == {"a": ["A.1.SVS", "A.2.svs"], "b": [files[2]], "c": ["same.jpg"]}
    assert [(problem.severity, problem.row) for problem in cohort.problems] == [
        ("stop", 6),
        ("failed", 7),
        ("note", None),
    ]
    assert "could be any of" in cohort.problems[0].message and "in no row" in cohort.problems[2].message


def test_a_row_per_patient(tmp_path):
    cohort = cohort_from(
        tmp_path, "patient,label\nP1,x\nP10,y\nP2,y\n", ["P1_a.jpg", "P1_b.jpg", "P10_a.jpg", "P2/1.jpg"]
    )
    assert files_by_case(cohort) == {"P1": ["P1_a.jpg", "P1_b.jpg"], "P10": ["P10_a.jpg"], "P2": ["1.jpg"]}


def test_class_patient_folders(photos, tmp_path):
    for row in photos[1]:
        (tmp_path / row["diagnosis"] / row["patient"]).mkdir(parents=True, exist_ok=True)
        shutil.copy(photos[0] / row["file"], tmp_path / row["diagnosis"] / row["patient"])
    checked = cystlens.check(tmp_path)
    assert (checked.patients, checked.images, checked.classes, checked.positive) == (
        30,
        60,
        {"OKC": 15, "RC": 15},
        ("OKC",),
    )


def test_two_lesions_of_one_patient(tmp_path):
    assert "add a 'case' column" in cohort_from(tmp_path, "patient,label\na,OKC\na,DC\n").problems[0].message
    cohort = cohort_from(tmp_path, "patient,case,label\na,1,OKC\na,2,DC\nb,1,DC\n")
    assert (len(cohort.cases), cohort.patients, cohort.problems) == (3, 2, [])


def test_check_reports_every_problem_at_once_by_row(photos, tmp_path):
    rows = [dict(row) for row in photos[1]]
    rows[0]["diagnosis"] = rows[1]["diagnosis"] = "OCK"
    rows[4]["file"] = "missing.png"
    rows[10]["file"] = rows[20]["file"]
    problems = cystlens.check(write_rows(tmp_path / "cohort.csv", rows), images=photos[0]).problems
    assert [problem.row for problem in problems] == [2, 6, 12]
    for problem, words in zip(problems, ("misspelling of 'OKC'", "missing.png", "row 22"), strict=True):
        assert words in problem.message


def test_real_tables(data):
    checked = cystlens.check(data / "tables" / "slideflow-lung_labels.csv", target="subtype")
    assert checked.patients == len(
        {row["patient"] for row in rows_of(data / "tables" / "slideflow-lung_labels.csv")}
    )
    assert len(checked.classes) == 2 and not checked.problems


def outcomes(folder, text, **columns):
    cohort = cohort_from(folder, text, recurrence="recurrence", follow_up="last", **columns)
    return {case.name: case.outcome for case in cohort.cases}, {
        case.name: reason for case, reason in cohort.left_out
    }


def test_times_with_words_and_decimal_commas(tmp_path):
    known, left_out = outcomes(
        tmp_path,
        "patient;recurrence;last\na;12,5;30\nb;Not recurred;24,5\nc;/;10\nd;none;/\ne;-3;9\nf;soon;9\n",
    )
    assert known == {"a": Outcome(True, 12.5), "b": Outcome(False, 24.5)}
    assert [left_out[name].split(" is ")[1] for name in "cdef"] == [
        "missing",
        "missing",
        "not above zero",
        "not understood",
    ]


def test_dates_are_read_where_the_column_settles_their_order(tmp_path):
    header = "patient,surgery date,recurrence,last\n"
    known, _ = outcomes(tmp_path, header + "a,03/04/2019,25/12/2019,2021-01-01\nb,1 Jan 2019,no,02.03.2020\n")
    months = 12 / 365.25
    assert known["a"] == Outcome(True, pytest.approx((date(2019, 12, 25) - date(2019, 4, 3)).days * months))
    assert known["b"] == Outcome(False, pytest.approx((date(2020, 3, 2) - date(2019, 1, 1)).days * months))
    with pytest.raises(InputError, match="day or the month first"):
        outcomes(tmp_path, header + "a,03/04/2019,05/06/2020,01/02/2021\n")


def test_dates_saved_as_a_spreadsheets_numbers(tmp_path):
    known, _ = outcomes(
        tmp_path, "patient,surgery date,recurrence,last\na,43549,43996,44216\nb,43549,none,43914\n"
    )
    assert [round(known[name].time, 1) for name in "ab"] == [14.7, 12.0]


def test_a_slip_in_a_column_of_measurements_is_missing_and_named(tmp_path):
    rows = "".join(
        f"{n},no,9,{age},{stage}\n"
        for n, (age, stage) in enumerate(zip(["about 41", 33, 58, 27, 64], ["3a", 1, 1, 2, 2], strict=True))
    )
    cohort = cohort_from(
        tmp_path,
        "patient,recurrence,last,age,stage\n" + rows,
        recurrence="recurrence",
        follow_up="last",
        covariates=("age", "stage"),
    )
    assert (
        cohort.cases[0].covariates == {"age": None, "stage": "3a"}
        and "about 41" in cohort.problems[0].message
    )


def test_oversized_table_is_refused(tmp_path):
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(table.MAX_BYTES + 1)
    with pytest.raises(CystlensError, match="over the limit"):
        cystlens.check(tmp_path / "a.csv")


@given(
    st.lists(st.tuples(st.integers(0, 25), st.sampled_from("abc")), min_size=12, max_size=80),
    st.integers(0, 99),
)
def test_no_patient_is_on_both_sides_of_any_split(rows, seed):
    cases = [
        Case(name=str(n), patient=f"p{patient}", label=label)
        for n, (patient, label) in enumerate([*rows, *((30 + n, "a") for n in range(6))])
    ]
    patients = np.array([case.patient for case in cases])
    crossed = folds.cross_validation(cases, 5, 2, seed)
    assert sorted(np.concatenate([split.test for split in crossed])) == sorted(2 * list(range(len(cases))))
    for split in [*crossed, *folds.hold_out(cases, 0.3, 3, seed)]:
        assert sorted(np.concatenate(split.inner)) == list(split.train)
        sides = [set(patients[part]) for part in (split.test, *split.inner)]
        assert sum(map(len, sides)) == len(set(patients))


def test_folds_are_stratified_and_keep_their_members_when_a_case_is_lost():
    cases = [Case(name=str(n), patient=str(n), label="ab"[n < 10]) for n in range(50)]
    splits = folds.cross_validation(cases, 5, 1, 0)
    assert [int((split.test < 10).sum()) for split in splits] == [2] * 5
    kept = np.arange(1, 50)
    for before, after in zip(splits, folds.restricted(splits, kept), strict=True):
        assert set(kept[after.test]) == set(before.test) - {0}
