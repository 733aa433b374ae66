"""The workstation in real Chromium. Set CYSTLENS_SCREENSHOTS to a folder to keep a picture of each step."""

import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from helpers.serving import Server
from helpers.slide_files import wall, write_repeated

HOSTILE = "<script>alert(1)</script><img src=x>"
expect.set_options(timeout=180_000)


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-background-networking"]
        )
        page, faults = browser.new_context(viewport={"width": 1366, "height": 720}).new_page(), []
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        page.on(
            "request",
            lambda request: (
                re.match(r"(blob:)?http://127\.0\.0\.1|data:", request.url) or faults.append(request.url)
            ),
        )
        yield page
        assert not faults and not page.locator("#notice").text_content()


def picture(page, name):
    if folder := os.environ.get("CYSTLENS_SCREENSHOTS"):
        page.wait_for_timeout(900)
        page.screenshot(path=Path(folder, f"{name}.png"))


def press(page, name):
    """Reach a control with the Tab key alone, and press it."""
    for _ in range(80):
        page.keyboard.press("Tab")
        if (
            page.evaluate(
                "document.activeElement.matches('a, button, summary') && document.activeElement.textContent"
            )
            == name
        ):
            return page.keyboard.press("Enter")
    pytest.fail(f"'{name}' cannot be reached by keyboard")


def add_case(page, name, files):
    with page.expect_file_chooser() as chooser:
        press(page, "Add a slide or photos")
    chooser.value.set_files(files)
    expect(page.get_by_label("Case name")).to_be_focused()
    page.keyboard.press("Control+a")
    page.keyboard.type(name)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_upload_read_review_and_restart_by_keyboard(page, demo, tmp_path):
    with Server(tmp_path, "--model", demo / "diagnosis", "--model", demo / "recurrence") as server:
        page.goto(server.url)
        expect(page.get_by_text("Drop a slide here")).to_be_visible()
        assert "token" not in page.url
        add_case(page, HOSTILE, list((demo / "new").glob("*.tiff")))
        expect(page.locator(".pill.positive")).to_have_text("keratocyst")
        press(page, HOSTILE)
        expect(page.locator(".opinion > b")).to_have_text(["keratocyst", "high risk"])
        expect(page.locator(".legend")).to_contain_text("keratocyst")
        scale = page.locator(".scale")
        expect(scale).to_have_text("200 µm")
        picture(page, "case")
        page.keyboard.press("n")
        expect(page.locator(".strip [aria-current=true]")).to_have_count(1)
        expect(scale).to_have_text("50 µm")
        for key in "tq---":
            page.keyboard.press(key)
        expect(page.locator(".legend")).to_contain_text("tissue")
        picture(page, "evidence")
        press(page, "Agree: keratocyst")
        expect(page.locator(".history li")).to_have_count(1)
        for text in ("radicular", HOSTILE):
            page.keyboard.press("Tab")
            page.keyboard.type(text)
        press(page, "Save review")
        expect(page.locator(".history li")).to_have_count(2)

        report = page.context.new_page()
        report.goto(f"{server.base}/api/cases/1/report")
        assert len(re.findall(rb"/Type\s*/Page\b", report.pdf(format="A4"))) == 1
        page.goto("about:blank")
        server.restart()
        page.goto(server.url)
        expect(page.get_by_text("Reviewers agreed with 0 of the model's 1 calls")).to_be_visible()
        press(page, HOSTILE)
        expect(page.locator(".history li").first).to_contain_text(HOSTILE)
        expect(page.locator(".legend")).to_contain_text("keratocyst")


def test_dropped_photos_blind_reading_and_a_failed_case(page, photos, photo_model, tmp_path):
    with Server(tmp_path / "workspace", "--model", photo_model) as server:
        (tmp_path / "cut.jpg").write_bytes(b"\xff\xd8\xff")
        server.settled(server.upload("broken", tmp_path / "cut.jpg"))
        page.goto(server.url)
        page.get_by_label("Blind mode").check()
        expect(page.locator(".pill.failed")).to_be_visible()
        contents = [list(path.read_bytes()) for path in sorted(photos[0].glob("Surname0[024]-*.png"))]
        transfer = page.evaluate_handle(
            "all => { const t = new DataTransfer(); all.forEach((b, n) => t.items.add(new File([new "
            "Uint8Array(b)], `${n}.png`))); return t }",
            contents,
        )
        page.dispatch_event("main", "drop", {"dataTransfer": transfer})
        page.get_by_label("Case name").fill("six photos")
        picture(page, "adding")
        page.keyboard.press("Enter")
        expect(page.get_by_text("Hidden until you review it")).to_be_visible()
        press(page, "six photos")
        expect(page.get_by_text("Blind reading")).to_be_visible()
        expect(page.locator(".scale")).to_contain_text("px")
        page.keyboard.press("]")
        expect(page.get_by_text("(2 of 6)")).to_be_visible()
        assert "%" not in page.locator("main").inner_text()
        picture(page, "blind")
        page.get_by_label("Your diagnosis").fill("okc")
        page.keyboard.press("Enter")
        expect(page.locator(".opinion > b")).to_have_text("OKC")
        press(page, "Worklist")
        expect(page.get_by_text("blind, with 1 of 1")).to_be_visible()
        picture(page, "worklist")
        press(page, "broken")
        expect(page.locator(".opinion.failed")).to_contain_text("cut.jpg")
        picture(page, "failed")


def test_teach_train_and_diagnose_with_no_model_at_first(page, demo, tmp_path):
    with Server(tmp_path, "--images", demo) as server:
        page.goto(server.url)
        expect(page.get_by_role("button", name="Run the demo")).to_be_visible()
        picture(page, "empty")
        press(page, "Browse the images folder")
        for folder in ("slides/", "keratocyst/"):
            page.get_by_role("button", name=folder).click()
        page.get_by_label("Select synthetic-01.tiff").check()
        picture(page, "library")
        page.get_by_role("button", name="Add each as a case").click()
        expect(page.get_by_text("No model yet", exact=True)).to_be_visible()
        press(page, "synthetic-01")
        expect(page.locator(".scale")).to_have_text("200 µm")
        press(page, "Teach")
        area = page.locator(".zoom").bounding_box()
        page.mouse.click(area["x"] + 0.5 * area["width"], area["y"] + 0.33 * area["height"])
        expect(page.get_by_text(re.compile(r"1 marks saved\.[1-9]\d* similar"))).to_be_visible()
        page.keyboard.press("x")
        expect(page.get_by_text(re.compile(r"2 marks saved\.[1-9]\d* similar"))).to_be_visible()
        picture(page, "teaching")
        press(page, "Accept all")
        press(page, "Draw a region")
        page.mouse.move(area["x"] + 150, area["y"] + 180)
        page.mouse.down()
        for x, y in ((300, 180), (300, 260), (150, 260)):
            page.mouse.move(area["x"] + x, area["y"] + y, steps=3)
        page.mouse.up()
        expect(page.get_by_text(re.compile(r"\d marks saved"))).to_be_visible()
        assert max(len(mark["outline"]) for mark in server.api.get("/images/1/marks").json()["marks"]) > 4

        press(page, "Models and training")
        page.get_by_role("button", name="Choose a table in the images folder").click()
        page.get_by_role("button", name="cohort.csv", exact=True).click()
        expect(page.get_by_text("72 patients, 72 cases, 72 images")).to_be_visible()
        expect(page.get_by_text("Annotations label the tiles of 1 images")).to_be_visible()
        expect(page.get_by_label("Diagnosis column")).to_have_value("diagnosis")
        picture(page, "checked")
        press(page, "Train")
        expect(page.get_by_text(re.compile("left$"))).to_be_visible()
        expect(page.get_by_role("button", name="Use this model")).to_be_visible()
        picture(page, "trained")
        with page.context.expect_page() as opened:
            press(page, "Report")
        expect(opened.value.get_by_text("Macro AUC per case")).to_be_visible()
        press(page, "Use this model")
        expect(page.locator(".pill")).to_be_visible()
        assert server.api.get("/cases/1").json()["result"]["top_class"] == "keratocyst"


def test_a_large_slide_shows_its_two_passes_and_can_be_examined_whole(page, demo, tmp_path):
    (tmp_path / "slides").mkdir()
    write_repeated(tmp_path / "slides" / "large.svs", wall(), 8192, 1.0, (1, 4))
    with Server(
        tmp_path / "workspace", "--model", demo / "diagnosis", "--images", tmp_path / "slides"
    ) as server:
        server.api.post("/cases", json={"name": "Synthetic", "paths": ["large.svs"]}).raise_for_status()
        page.goto(f"{server.url}#/case/1")
        expect(page.get_by_text("Pale tiles are guesses")).to_be_visible()
        picture(page, "two-passes")
        page.keyboard.press("r")
        expect(page.locator(".legend")).to_contain_text("examined at full resolution")
        page.get_by_role("button", name="Examine every tile").click()
        expect(page.get_by_role("button", name="Examine every tile")).to_have_count(0)
        expect(page.get_by_role("button", name="Agree")).to_be_visible()
        expect(page.get_by_role("button", name="Resolution")).to_be_hidden()
