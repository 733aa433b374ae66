import base64
import re
import shutil

import numpy as np
import simplejpeg

import cystlens
from helpers.running import invoke, rows_of, write_rows
from helpers.slide_files import wall, write_ndpi, write_svs


def everything_in(folder):
    return b"".join(path.name.encode() + path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_label_macro_and_metadata_reach_no_output(demo, tmp_path):
    label = np.full((400, 400, 3), (0, 255, 0), np.uint8)
    slides = write_svs(tmp_path / "a.svs", wall(), label=label), write_ndpi(tmp_path / "b.ndpi", wall())
    assert all(b"Secret-Name" in slide.read_bytes() for slide in slides)
    printed = ""
    for command in (("inspect", "--json"), ("embed",), ("diagnose", demo / "diagnosis")):
        printed += invoke(*command, *slides, "--out", tmp_path / "out" / command[0]).output
    assert b"Secret" not in everything_in(tmp_path / "out") + printed.encode()
    pictures = re.findall(
        r"data:image/jpeg;base64,([^\"]+)", (tmp_path / "out" / "diagnose" / "a.html").read_text("utf-8")
    )
    decoded = [simplejpeg.decode_jpeg(base64.b64decode(picture)).astype(int) for picture in pictures]
    assert decoded and all((pixels[..., 1] - pixels[..., 0]).max() < 100 for pixels in decoded)


def test_pseudonyms_replace_every_name_and_the_key_lies_outside(photos, tmp_path):
    folder = shutil.copytree(photos[0], tmp_path / "in")
    (folder / "Surname00-0.png").write_bytes(b"")
    out = tmp_path / "shared"
    model = cystlens.train(folder / "cohort.csv", repeats=1, pseudonyms=True, out=out).model
    assert b"Surname" not in everything_in(out)
    cystlens.diagnose(model, folder, cohort=folder / "cohort.csv", pseudonyms=True, out=tmp_path / "opinions")
    cystlens.embed(folder, pseudonyms=True, out=tmp_path / "features")
    assert b"Surname" not in everything_in(tmp_path / "opinions") + everything_in(tmp_path / "features")
    (key_file,) = tmp_path.glob("shared-pseudonyms-*.csv")
    key = {row["pseudonym"]: row["name"] for row in rows_of(key_file)}
    assert [key[row["case"]] for row in rows_of(out / "predictions.csv")] == [
        f"Surname{number:02}" for number in range(30)
    ]


def test_users_text_stays_text(photos, tmp_path):
    hostile = {"OKC": "<script>alert(1)</script>", "RC": "=cmd|$\\frac$"}
    rows = [
        row
        | {
            "patient": f"=1+{row['patient']}<img src=x>",
            "diagnosis": hostile[row["diagnosis"]],
            "hospital": f"@{row['hospital']}",
        }
        for row in photos[1]
    ]
    table, out = write_rows(tmp_path / "a.csv", rows), tmp_path / "out"
    model = cystlens.train(table, images=photos[0], repeats=1, out=out / "run").model
    cystlens.diagnose(model, photos[0], cohort=table, out=out / "opinions")
    cystlens.compare(out / "run", out=out / "comparison")
    pages = [path.read_text("utf-8") for pattern in ("*.html", "*.svg") for path in out.rglob(pattern)]
    assert len(pages) > 32 and not any("<script" in page or "<img src=x" in page for page in pages)
    cells = [cell for path in out.rglob("*.csv") for row in rows_of(path) for cell in (*row, *row.values())]
    assert "'=cmd|$\\frac$" in cells and not any(cell.startswith(("=", "@", "+")) for cell in cells)
