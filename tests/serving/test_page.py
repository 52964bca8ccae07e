"""The page, in the Chromium that is on the PATH."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import kallos
from tests.support.local import read_csv

CHROMIUM = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)
pytestmark = [
    pytest.mark.ray,
    pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH"),
]
NASTY_NAME = '=1+1,"<img src=x onerror=alert(1)>.png'
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        # No name resolves, so neither the page nor Chromium itself can reach anything else.
        arguments = ["--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=arguments)


@pytest.fixture
def page(browser, server):
    with browser.new_page(viewport={"width": 1200, "height": 900}) as page:
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("request", lambda sent: server.address in sent.url or faults.append(sent.url))
        page.goto(server.address)
        yield page
        assert faults == []


def unlock(page, server, model):
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type(server.key)
    page.keyboard.press("Enter")
    page.get_by_label("Model").select_option(model)


def upload(page, *files):
    payloads = [{"name": name, "mimeType": "image/png", "buffer": data} for name, data in files]
    page.get_by_label("Drop images here").set_input_files(payloads)
    expect(page.get_by_role("status")).to_contain_text("best first")


def keep_screenshot(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)


def test_photos_are_ranked_with_their_figures_and_download_as_text(page, server, zoo, tmp_path):
    predictor = kallos.load(zoo.bundle("mmmb-plus-tiny"))
    names = [NASTY_NAME, "second.png", "third.png"]
    files = [
        (name, zoo.image_for("mmmb-tiny", 160 * i).read_bytes()) for i, name in enumerate(names)
    ]
    expected = sorted(
        ((predictor.score(data), name) for name, data in files), key=lambda pair: -pair[0]["score"]
    )
    unlock(page, server, "mmmb-plus-tiny")
    upload(page, ("notes.png", b"no image"), *files)

    cards = page.locator(".card")
    expect(cards.locator(".name")).to_have_text([name for _, name in expected] + ["notes.png"])
    best = expected[0][0]
    assert float(cards.first.locator(".score").inner_text()) == pytest.approx(
        best["score"], abs=0.01
    )
    expect(cards.first.locator(".standing")).to_contain_text("Percentile")
    expect(cards.first.locator(".standing")).to_contain_text("90% interval")
    expect(cards.first.locator(".histogram > *")).to_have_count(10)
    expect(cards.first.locator(".generated")).to_contain_text(
        f"{best['generated_comment']}Generated"
    )
    expect(cards.last).to_contain_text("The file is not a readable image")
    keep_screenshot(page, "photos")

    page.get_by_label("Comments").fill("=what a <b>wonderful</b> idea")
    page.get_by_role("button", name="Score again").click()
    expect(page.get_by_text("Your comments were used")).to_have_count(3)
    expect(page.get_by_role("status")).to_contain_text("1 failed")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    rows = {row["image"]: row for row in read_csv(download.value.path())}
    assert set(rows) == {f"'{NASTY_NAME}", *names[1:], "notes.png"}
    assert rows["second.png"]["comments"] == "'=what a <b>wonderful</b> idea"
    with_comment = predictor.score(files[1][1], "=what a <b>wonderful</b> idea")["score"]
    assert float(rows["second.png"]["score"]) == pytest.approx(with_comment, abs=1e-3)


def test_a_painting_shows_its_attributes_and_a_heat_map_by_keyboard_on_a_phone(page, server, zoo):
    page.set_viewport_size({"width": 375, "height": 740})
    unlock(page, server, "aacp-tiny")
    expect(page.get_by_label("Comments")).to_be_hidden()
    page.keyboard.press("Tab")
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Space")
    chooser.value.set_files(file := zoo.image_for("aacp-tiny"))

    expected = kallos.load(zoo.bundle("aacp-tiny")).score(file)["attributes"]
    expect(page.locator(".attribute")).to_have_text(list(expected))
    shown = list(map(float, page.locator(".value").all_inner_texts()))
    assert shown == pytest.approx(list(expected.values()), abs=0.06)
    for _ in range(3):
        page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Show heat map")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_alt_text("Heat map")).to_have_js_property("naturalWidth", 768)
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    keep_screenshot(page, "phone")


def test_a_wrong_key_is_said_in_plain_words(page):
    page.get_by_label("API key").fill("wrong")
    page.get_by_role("button", name="Unlock").click()
    expect(page.get_by_role("alert")).to_have_text("The API key is wrong.")
