"""Driving the scoring page, in the Chromium that is on the PATH."""

import contextlib
import os

import pytest
from playwright.sync_api import expect

from tests.support.browser import needs_chromium
from tests.support.local import read_csv

NEEDS_A_BROWSER = [pytest.mark.ray, needs_chromium]


@contextlib.contextmanager
def opened(browser, address):
    """The page, which must raise no error, run no injected script and call no other server."""
    with browser.new_context(viewport={"width": 1200, "height": 900}) as context:
        page, faults = context.new_page(), []

        def dismiss(dialog):
            if dialog.type != "beforeunload":
                faults.append(dialog.message)
            dialog.dismiss()

        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", dismiss)
        page.on(
            "request",
            lambda sent: (
                address in sent.url or sent.url.startswith("data:") or faults.append(sent.url)
            ),
        )
        page.goto(address)
        yield page
        assert faults == []


def enter_key(page, key):
    expect(page.get_by_label("API key")).to_be_focused()
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def choose(page, model):
    with page.expect_response("**/v1/models") as listed:
        page.get_by_label("Model").select_option(model)
    listed.value.finished()
    expect(page.locator("#retry")).to_have_attribute("aria-busy", "false")


def unlock(page, server, model):
    enter_key(page, server.key)
    choose(page, model)


def add(page, *files):
    payloads = [{"name": name, "mimeType": "image/png", "buffer": data} for name, data in files]
    page.get_by_label("Drop images here").set_input_files(payloads)


def upload(page, *files):
    before = page.locator(".card").count()
    add(page, *files)
    expect(page.locator(".card")).to_have_count(before + len(files))
    expect(page.get_by_role("status")).to_contain_text("done")


def download(page):
    """The file's name, and its rows."""
    with page.expect_download() as started:
        page.get_by_role("button", name="Download CSV").click()
    return started.value.suggested_filename, read_csv(started.value.path())


def keep_screenshot(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)


def photos(zoo, count):
    return [(f"{i}.png", zoo.image_for("mmmb-tiny", 7 * i).read_bytes()) for i in range(count)]
