"""The page when all goes well. test_page_faults.py has the rest."""

import pillow_heif
import pytest
from PIL import Image
from playwright.sync_api import expect

import kallos
from tests.serving.browsing import (
    NEEDS_A_BROWSER,
    choose,
    download,
    keep_screenshot,
    photos,
    unlock,
    upload,
)
from tests.support.pictures import saved

pytestmark = NEEDS_A_BROWSER
NASTY_NAME = '=1+1,"<img src=x onerror=alert(1)>.png'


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
    rows = {row["image"]: row for row in download(page)[1]}
    assert set(rows) == {f"'{NASTY_NAME}", *names[1:], "notes.png"}
    assert rows["second.png"]["comments"] == "'=what a <b>wonderful</b> idea"
    assert rows["second.png"]["comments_used"] == rows["second.png"]["comments"]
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
    page.get_by_role("button", name="Clear").focus()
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


def test_paintings_sort_by_any_attribute_and_the_mean_is_not_called_best(page, server, zoo):
    predictor = kallos.load(zoo.bundle("aacp-tiny"))
    files = [(f"{i}.png", zoo.image_for("aacp-tiny", i).read_bytes()) for i in range(5)]
    chaos = {name: predictor.score(data)["attributes"]["chaos"] for name, data in files}
    unlock(page, server, "aacp-tiny")
    upload(page, *files)
    assert "best" not in page.locator("main").inner_html()

    page.get_by_label("Sort by").select_option("chaos")
    page.get_by_label("Order").select_option("lowest first")
    expect(page.get_by_role("status")).to_have_text("5 done, lowest chaos first.")
    expected = sorted(chaos.values())
    names = page.locator(".name").all_inner_texts()
    assert [chaos[name] for name in names] == pytest.approx(expected, abs=1e-3)
    shown = list(map(float, page.locator(".score").all_inner_texts()))
    assert shown == pytest.approx(expected, abs=0.01)


def test_each_card_keeps_its_own_comments_and_marks_those_dropped(page, server, zoo):
    first, second = photos(zoo, 2)
    unlock(page, server, "mmmb-tiny")
    page.get_by_label("Comments").fill("the photo  is too dark\nwow\nI give it 8/10")
    upload(page, first)
    page.get_by_label("Comments").fill("what a wonderful idea")
    upload(page, second)
    before = download(page)[1]
    choose(page, "quick-tiny")
    expect(page.locator(".comments")).to_have_count(0)
    choose(page, "mmmb-tiny")

    one, other = (page.locator(".card", has_text=name) for name, _ in (first, second))
    expect(one.locator(".dropped s")).to_have_text(["wow", "I give it 8/10"])
    expect(one).to_contain_text("1 of 3 comments used")
    expect(other.locator(".comments")).to_have_text("Your comments were usedwhat a wonderful idea")
    assert download(page)[1] == before


def test_the_form_at_docs_sends_each_comment_apart(page, server, zoo):
    comments, file = ["the photo is too dark", "what a wonderful idea"], zoo.image_for("mmmb-tiny")
    page.set_extra_http_headers({"Authorization": f"Bearer {server.key}"})
    page.goto(f"{server.address}/docs")
    page.locator('[data-path="/v1/models/{name}/score"]').click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_placeholder("name").fill("mmmb-tiny")
    page.locator("input[type=file]").set_input_files(file)
    for comment in comments:
        page.get_by_role("button", name="Add string item").click()
        page.locator(".json-schema-form-item input").last.fill(comment)
    # The form takes in what was typed after a pause.
    page.wait_for_timeout(1000)
    with page.expect_response("**/mmmb-tiny/score") as answered:
        page.get_by_role("button", name="Execute").click()
    assert answered.value.json()["comments_used"] == comments


def test_heic_and_tiff_have_a_picture(page, server, zoo):
    pillow_heif.register_heif_opener()
    picture = Image.open(zoo.image_for("quick-tiny"))
    unlock(page, server, "quick-tiny")
    upload(page, ("a.heic", saved(picture, "HEIF")), ("b.tiff", saved(picture, "TIFF")))
    for index in range(2):
        expect(page.locator(".frame img").nth(index)).to_have_js_property("naturalWidth", 768)
        expect(page.locator(".frame img").nth(index)).to_be_visible()


def test_a_folder_can_be_dropped_or_chosen(page, server, zoo, tmp_path):
    (folder := tmp_path / "trip").joinpath("day 2").mkdir(parents=True)
    for name in ("a.png", "day 2/a.png", "._a.png", "a.xmp"):
        (folder / name).write_bytes(zoo.image_for("quick-tiny").read_bytes())
    unlock(page, server, "quick-tiny")
    browser = page.context.new_cdp_session(page)
    drag = {
        "x": 600,
        "y": 200,
        "data": {"items": [], "files": [str(folder)], "dragOperationsMask": 1},
    }
    for kind in ("dragEnter", "dragOver", "drop"):
        browser.send("Input.dispatchDragEvent", drag | {"type": kind})
    expect(page.get_by_role("status")).to_have_text("2 done, best first.")
    expect(page.get_by_text("Passed over 2 files")).to_be_visible()
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose a folder").click()
    chooser.value.set_files(folder)
    expect(page.get_by_role("status")).to_have_text("4 done, best first.")
    assert sorted(page.locator(".name").all_inner_texts()) == 2 * ["trip/a.png"] + 2 * [
        "trip/day 2/a.png"
    ]


def test_an_unfamiliar_picture_is_marked(page, server, zoo):
    """The reply is edited on its way, because the tiny models' own verdicts are arbitrary."""
    marks = iter([{"unfamiliar": True}, {}])

    def mark(route):
        reply = route.fetch().json()
        reply.pop("unfamiliar", None)
        route.fulfill(json=reply | next(marks))

    page.route("**/score", mark)
    unlock(page, server, "quick-tiny")
    upload(page, *photos(zoo, 2))
    expect(page.locator(".card .unfamiliar")).to_have_count(1)
    assert sorted(row["unfamiliar"] for row in download(page)[1]) == ["", "true"]
