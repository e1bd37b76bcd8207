"""The HTML gallery, rendered in Chromium."""

import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

from cos_cli.exporters.gallery import write_gallery
from cos_cli.inference.segment_folder import segment_folder
from tests.inference.fakes import FakeSegmenter
from tests.inference.utilities import make_image, save_image, write_images

TAG_NAME = "<img src=x onerror=\"document.title='run'\">.jpg"
CLOSING_TAG_NAME = "<!--<script></script> 50% #1?.jpg"


@pytest.fixture(scope="module")
def page():
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()


def get_card_names(page):
    return page.locator("main .name").all_text_contents()


def test_gallery_sorts_filters_and_escapes_names(run_cli, page, tmp_path):
    save_image(make_image(spots=[(0.5, 0.5, 0.1)]), tmp_path / "images" / TAG_NAME)
    save_image(make_image(spots=[(0.5, 0.5, 0.3)]), tmp_path / "images" / CLOSING_TAG_NAME)
    save_image(make_image(spots=[]), tmp_path / "images/empty.jpg")
    (tmp_path / "images/broken.jpg").touch()
    run_cli("segment", "images", "--report", "my report/index #1.html", status=1)
    page.goto((tmp_path / "my report/index #1.html").as_uri())
    assert get_card_names(page) == [CLOSING_TAG_NAME, TAG_NAME, "empty.jpg", "broken.jpg"]
    page.wait_for_function("[...document.images].every(image => image.complete)")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 6
    assert page.title() == "Detections"
    for button, expected in [("Found (2)", [CLOSING_TAG_NAME, TAG_NAME]), ("Not found (1)", ["empty.jpg"])]:
        page.get_by_role("button", name=button, exact=True).click()
        assert get_card_names(page) == expected
    assert (
        page.locator("main a").first.evaluate("link => link.href") == (tmp_path / "images/empty.jpg").as_uri()
    )


def test_large_gallery_is_paginated(page, tmp_path):
    report = tmp_path / "gallery.html"
    summary = segment_folder(
        write_images(tmp_path / "images", 1),
        tmp_path / "preds",
        segmenter=FakeSegmenter(),
        report=report,
    )
    (entry,) = summary.entries
    summary.entries = [
        replace(entry, name=f"{index:05}.jpg", record=replace(entry.record, score=index / 10_000))
        for index in range(10_000)
    ]
    write_gallery(report, summary)
    page.goto(report.as_uri())
    assert len(get_card_names(page)) == 60 and get_card_names(page)[0] == "09999.jpg"
    page.get_by_role("button", name="Next").click()
    assert get_card_names(page)[0] == "09939.jpg"
    page.get_by_role("searchbox").fill("01234")
    assert get_card_names(page) == ["01234.jpg"]
