"""What a release stored must open, whole, in every later one. The files in `stored` are never made again.

They are of synthetic images and made-up outcomes.
"""

import json
import shutil
from pathlib import Path

import pytest

import cystlens
from cystlens.models.model_file import load_model
from cystlens.web.cases import case_detail
from cystlens.web.findings import Findings
from cystlens.web.workspace import Workspace

STORED = Path(__file__).with_name("stored")
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_model_gives_the_probabilities_that_it_gave(tmp_path, name):
    (result,) = cystlens.diagnose(STORED / name, cohort=STORED / "case.csv", out=tmp_path)
    assert (result.probabilities | result.risks) == pytest.approx(EXPECTED[name], abs=1e-4)
    assert load_model(STORED / name).contents.format == 1


def test_workspace_opens_with_its_result_review_and_marks(tmp_path):
    shutil.unpack_archive(STORED / "workspace-1.zip", tmp_path)
    workspace = Workspace.opened(tmp_path)
    case = case_detail(workspace, 1)
    assert (case.state, case.reviews[0].diagnosis, case.reviews[0].note) == ("done", "OKC", "a note")
    assert case.result.probabilities == pytest.approx(EXPECTED["histogram-1.cystlens"], abs=1e-4)
    assert len(Findings.load(workspace.results(1) / "1.npz", with_features=True).features) == 4
    assert "lining" in workspace.marks_file(1).read_text()
