"""The real command, and its page in Chromium. The rater likes red."""

import contextlib
import os
import re
import signal
from pathlib import Path

import pytest
from playwright.sync_api import expect

from pipelines.jobs.serve import free_port
from tests.support.commands import assert_all_end, start_kallos
from tests.support.local import read_csv
from tests.support.models import RANDOM_QUICK
from tests.support.pictures import tinted

pytestmark = pytest.mark.slow
NASTY_FOLDER = '=1+1,"<img src=x onerror=alert(1)>'


@pytest.fixture
def rate(tmp_path, home):
    """Starts the command, each time at the same address."""
    port = free_port()
    with contextlib.ExitStack() as running:

        def start(*options, **variables):
            arguments = [
                "photos",
                "--out",
                "ratings.csv",
                "--port",
                port,
                "--recipe",
                *RANDOM_QUICK,
            ]
            environment = os.environ | variables
            command = start_kallos(
                "rate", *arguments, *options, cwd=tmp_path, environment=environment
            )
            running.enter_context(command).wait_for(address := f"http://127.0.0.1:{port}")
            return command, address

        yield start


@pytest.fixture
def open_page(browser):
    faults = []
    with contextlib.ExitStack() as pages:

        def open_at(address, **options):
            page = pages.enter_context(browser.new_page(**options))
            page.on("pageerror", lambda error: faults.append(error))
            page.on("dialog", lambda dialog: faults.append(dialog.message))
            page.on("request", lambda sent: address in sent.url or faults.append(sent.url))
            page.goto(address)
            return page

        yield open_at
    assert faults == []


def on_screen(page):
    expect(page.locator("#stage img").first).to_be_visible()
    return page.locator("#stage img").evaluate_all("images => images.map(image => image.alt)")


def redness(name):
    return tinted(int(Path(name).stem))[1]


def after(page, action, count):
    before = page.locator("#stage img").first.element_handle()
    action()
    before.wait_for_element_state("hidden")
    expect(page.locator("#count")).to_have_text(re.compile(rf"^{count} "))
    return on_screen(page)


def press(page, key, count):
    return after(page, lambda: page.keyboard.press(key), count)


def register(page, cli, folder):
    page.get_by_label("Keep the model as").fill("no good")
    page.keyboard.press("Enter")
    expect(page.locator("#registered")).to_contain_text("'no good' is not", timeout=120_000)
    page.get_by_label("Keep the model as").fill("red1")
    page.get_by_role("button", name="Register").click()
    expect(page.locator("#registered")).to_contain_text("Registered. red1/1", timeout=120_000)
    scores = {
        line["image"]: line["score"]
        for line in cli("score", "red1", folder, "--json").lines
        if "score" in line
    }
    assert redness(max(scores, key=scores.get)) > 0.7 > 0.3 > redness(min(scores, key=scores.get))


def test_rate_undo_kill_resume_and_register(photos, rate, open_page, cli, tmp_path):
    folder, out = photos(0), tmp_path / "ratings.csv"
    (folder / NASTY_FOLDER).mkdir()
    for number in range(60):
        tinted(number)[0].save(
            folder / NASTY_FOLDER / f"{number}.{'tiff' if number % 2 else 'jpg'}"
        )
        (folder / f"damaged-{number % 9}.jpg").write_bytes(b"\xff\xd8\xff")
    command, address = rate("--rater", "ann")
    page, given = open_page(address), {}

    def rate_until(count):
        while len(given) < count:
            (name,) = on_screen(page)
            assert f"photos/{name}" not in given
            given[f"photos/{name}"] = key = str(round(1 + 4 * redness(name)))
            press(page, key, len(given))
            assert {row["image"]: row["score"] for row in read_csv(out)} == given

    first = on_screen(page)
    second = press(page, "5", 1)
    press(page, "s", 1)
    assert press(page, "u", 1) == second
    page.reload()
    assert on_screen(page) == second and press(page, "Backspace", 0) == first
    assert read_csv(out) == []
    rate_until(6)

    learner, stuck = command.descendants(), on_screen(page)
    command.process.send_signal(signal.SIGKILL)
    command.finish()
    page.keyboard.press("1")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    assert on_screen(page) == stuck and len(read_csv(out)) == 6
    assert_all_end(learner)

    command, _ = rate("--rater", "ann")
    expect(page.get_by_role("alert")).to_be_hidden()
    expect(page.get_by_role("button", name="Undo")).to_be_disabled()
    expect(page.locator("#read")).to_contain_text(
        "69 images. 9 could not be opened", timeout=120_000
    )
    rate_until(32)
    assert "model" in {row["picked"] for row in read_csv(out)}
    expect(page.locator("#value")).to_have_text(re.compile(r"0\.[6-9]\d|1\.00"))

    page.get_by_role("button", name="Show the best").click()
    expect(page.locator("#gallery img")).to_have_count(12)
    best = page.locator("#gallery img").evaluate_all("images => images.map(image => image.alt)")
    assert redness(best[0]) > 0.7 and on_screen(page)[0] not in best
    page.keyboard.press("3")
    page.keyboard.press("Escape")
    register(page, cli, folder)
    assert len(read_csv(out)) == 32

    learner = command.descendants()
    os.killpg(command.process.pid, signal.SIGINT)
    ended = command.finish(20)
    assert ended.code == 0 and "kallos train --data ratings.csv --scale 1 5" in ended.err
    assert_all_end(learner)


def test_choose_undo_resume_and_register_on_a_phone(photos, rate, open_page, cli, tmp_path):
    folder, out = photos(40), tmp_path / "ratings.csv"
    command, address = rate("--pairs", KALLOS_API_KEY="made-up")
    page = open_page(address, viewport={"width": 360, "height": 700}, has_touch=True)
    for key, reply in ("“made-up”", "a character that no key has"), ("wrong", "key is wrong"):
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(reply)
    page.get_by_label("API key").fill("made-up")
    page.keyboard.press("Enter")

    first = on_screen(page)
    press(page, "=", 1)
    assert read_csv(out)[0]["winner"] == "tie"
    assert after(page, page.get_by_role("button", name="Undo").tap, 0) == first
    for control in page.locator("#desk button, #stage img").all():
        expect(control).to_be_in_viewport(ratio=1)
    assert page.evaluate("() => document.documentElement.scrollWidth") == 360

    for count in range(1, 25):
        if count == 5:
            assert command.interrupt().code == 0
            expect(page.get_by_role("alert")).to_be_visible()
            rate("--pairs", KALLOS_API_KEY="made-up")
            expect(page.get_by_role("alert")).to_be_hidden()
        names = on_screen(page)
        better = int(redness(names[1]) > redness(names[0]))
        if count % 2:
            after(page, page.locator("#stage img").nth(better).tap, count)
        else:
            press(page, ["ArrowLeft", "ArrowRight"][better], count)
        row = read_csv(out)[count - 1]
        assert [row["image_a"], row["image_b"]] == [f"photos/{name}" for name in names]
        assert row["winner"] == "ab"[better]
    register(page, cli, folder)


def test_rating_goes_on_to_the_end_without_a_model(photos, rate, open_page, tmp_path):
    photos(2)
    _, address = rate("--scale", 1, 10, "--set", "model.colour=red")
    page, other = open_page(address), open_page(address)
    expect(page.locator("#no-model")).to_contain_text("no setting model.colour", timeout=120_000)
    assert on_screen(page) == on_screen(other)
    second = press(page, "0", 1)
    assert press(other, "2", 1) == second
    expect(other.get_by_role("alert")).to_contain_text("out of date")
    page.get_by_role("button", name="7").click()
    expect(page.get_by_text("Nothing is left to ask")).to_be_visible()
    assert [row["score"] for row in read_csv(tmp_path / "ratings.csv")] == ["10", "7"]
