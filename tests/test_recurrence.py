import numpy as np
import pytest
from lifelines.utils import concordance_index

import cystlens
from cystlens.errors import UsageError
from helpers.running import invoke, rows_of, write_rows

CLINICAL = {
    "patient": "PID",
    "recurrence": "[annotation] recurrence time",
    "follow_up": "[annotation] last followup time",
    "covariates": "Age(Y),Surgery Site,SurgicalMargin(0/1),Radiotherapy(0no/1yes)",
    "repeats": 1,
}


def test_real_clinical_table_trains_as_it_is(data, tmp_path):
    table = data / "tables" / "clinical_data_2024.csv"
    trained = cystlens.train(table, horizons=[365, 1000, 9000], out=tmp_path / "run", **CLINICAL)
    metrics, rows = trained.metrics, rows_of(tmp_path / "run" / "predictions.csv")
    assert (metrics["patients"], metrics["events"], metrics["horizons"]) == (1325, 275, [365, 1000])
    expected = concordance_index(
        *zip(*((float(r["time"]), -float(r["risk"]), r["truth"] == "recurrence") for r in rows), strict=True)
    )
    assert metrics["c_index"] == pytest.approx(expected, abs=1e-4) and expected > 0.58
    assert all(0 < float(row["risk_365"]) < float(row["risk_1000"]) < 1 for row in rows)

    few = write_rows(tmp_path / "few.csv", rows_of(table)[:200])
    results = cystlens.diagnose(trained.model, cohort=few, out=tmp_path / "out")
    assert len(results) == 200 and list(results[0].risks) == ["365", "1000"]
    assert cystlens.evaluate(trained.model, few, out=tmp_path / "again").metrics["c_index"] > 0.55
    with pytest.raises(UsageError, match="--cohort"):
        cystlens.diagnose(trained.model, "slide.svs", out=tmp_path / "none")
    with pytest.raises(UsageError, match="followed past"):
        cystlens.check(table, horizons=[9000], **CLINICAL)


def test_shuffled_outcomes_give_a_half_and_unusable_rows_are_explained(data, tmp_path):
    rows = rows_of(data / "tables" / "clinical_data_2024.csv")
    outcomes = [{key: row[key] for key in (CLINICAL["recurrence"], CLINICAL["follow_up"])} for row in rows]
    rows = [
        row | outcomes[at]
        for row, at in zip(rows, np.random.default_rng(0).permutation(len(rows)), strict=True)
    ]
    rows[0][CLINICAL["recurrence"]] = "/"
    rows[1] |= {CLINICAL["recurrence"]: "Not recurred", CLINICAL["follow_up"]: "-5"}
    metrics = cystlens.train(write_rows(tmp_path / "a.csv", rows), out=tmp_path / "run", **CLINICAL).metrics
    assert abs(metrics["c_index"] - 0.5) < 0.05
    assert metrics["left_out"] == {"the recurrence is missing": 1, "the follow-up is not above zero": 1}


@pytest.fixture(scope="module")
def planted(data, tmp_path_factory):
    """Made-up outcomes on real images: cancer recurs twenty times as fast, and age says nothing."""
    rng, rows, outcomes = np.random.default_rng(0), rows_of(data / "prostate" / "cohort.csv"), {}
    for patient, label in {row["patient"]: row["diagnosis"] for row in rows}.items():
        recurs, leaves = rng.exponential(15 if label == "cancer" else 300), rng.uniform(12, 100)
        outcomes[patient] = {
            "recurred": "yes" if recurs < leaves else "no",
            "months": round(min(recurs, leaves) + 0.1, 1),
            "age": rng.integers(20, 70),
        }
    return write_rows(
        tmp_path_factory.mktemp("planted") / "a.csv", [row | outcomes[row["patient"]] for row in rows]
    )


def test_planted_image_signal_is_recovered_with_the_right_sign(data, planted, tmp_path):
    options = {"recurrence": "recurred", "follow_up": "months", "covariates": ["age"], "repeats": 1}
    metrics = cystlens.train(
        planted, images=data / "prostate" / "images", out=tmp_path / "run", **options
    ).metrics
    print(metrics["c_index"], metrics["images_add"])
    assert (
        metrics["c_index"] > 0.6 and metrics["images_add"]["gain"] > 0.05 and metrics["time_unit"] == "months"
    )
    assert float(rows_of(tmp_path / "run" / "tables" / "coefficients.csv")[-1]["Hazard ratio"]) > 1
    cystlens.train(planted, out=tmp_path / "age", **options)
    assert (
        cystlens.compare([tmp_path / "run", tmp_path / "age"], out=tmp_path / "c").tests[0].difference.value
        > 0.05
    )


def test_yes_or_no_with_images_and_covariates(data, planted, tmp_path):
    arguments = (
        planted,
        "--images",
        data / "prostate" / "images",
        "--recurrence",
        "recurred",
        "--covariates",
        "age",
    )
    assert invoke("train", *arguments, "--repeats", 1, "--out", tmp_path).exit_code == 0
    assert all(row["risk"] == row["p_recurrence"] for row in rows_of(tmp_path / "predictions.csv"))
    assert "What the images add" in (tmp_path / "report.html").read_text("utf-8")


def test_demo_gives_a_risk_at_each_horizon(demo):
    (row,) = rows_of(demo / "new" / "recurrence" / "results.csv")
    assert row["call"] == "high risk" and float(row["risk_12"]) < float(row["risk_36"])
