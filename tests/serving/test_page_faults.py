"""The page when the server stops, hangs or answers late, and when files or keys are wrong."""

import contextlib
import os

import pytest
from playwright.sync_api import expect

from pipelines.jobs.serve import free_port
from tests.serving.browsing import (
    NEEDS_A_BROWSER,
    add,
    choose,
    download,
    enter_key,
    opened,
    photos,
    unlock,
    upload,
)
from tests.support.commands import start_kallos

pytestmark = NEEDS_A_BROWSER


def hold(page, pattern, after=0):
    """Requests past the first `after` wait in the list that this returns."""
    held, passed = [], iter(range(after))
    page.route(
        pattern,
        lambda route: held.append(route) if next(passed, None) is None else route.continue_(),
    )
    return held


def until(page, condition):
    for _ in range(600):
        if condition():
            return
        page.wait_for_timeout(50)
    pytest.fail("it did not happen in 30 s")


def scores(page):
    return page.locator(".score").all_inner_texts()


def test_ctrl_c_pauses_the_batch_and_retry_finishes_it(browser, toys, tmp_path):
    address = f"http://127.0.0.1:{(port := free_port())}"
    command = ("serve", toys.bundle("quick-tiny"), "--port", port)
    environment = os.environ | {"KALLOS_HOME": str(tmp_path)}
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(start_kallos(*command, environment=environment))
        first.wait_for("Ctrl-C")
        page = stack.enter_context(opened(browser, address))
        held = hold(page, "**/score", after=12)
        add(page, *photos(toys, 40))
        expect(page.get_by_role("status")).to_have_text("12 of 40…")
        finished = scores(page)
        page.locator(".card").last.scroll_into_view_if_needed()
        assert first.interrupt().code == 0
        for route in list(held):
            route.continue_()
        expect(page.get_by_role("alert")).to_contain_text("cannot be reached. Scoring is paused")
        expect(page.get_by_role("alert")).to_be_in_viewport()
        expect(page.get_by_role("status")).to_have_text("Paused at 12 of 40.")
        assert (scores(page), page.locator(".card .problem:visible").count()) == (finished, 0)

        page.unroute("**/score")
        second = stack.enter_context(start_kallos(*command, environment=environment))
        second.wait_for("Ctrl-C")
        page.get_by_role("button", name="Retry").click()
        expect(page.get_by_role("status")).to_have_text("40 done, best first.")
        expect(page.get_by_role("alert")).to_be_hidden()


@pytest.mark.parametrize("status", [404, 502])
def test_a_proxy_that_outlives_the_server_pauses_it_too(page, server, zoo, status):
    unlock(page, server, "quick-tiny")
    page.route("**/score", lambda route: route.fulfill(status=status, body="Path not found"))
    add(page, *photos(zoo, 6))
    expect(page.get_by_role("alert")).to_contain_text("stopped or is restarting")
    expect(page.get_by_role("status")).to_have_text("Paused at 0 of 6.")


def test_a_hung_request_times_out_and_can_be_retried(page, server, zoo):
    page.clock.install()
    unlock(page, server, "quick-tiny")
    held = hold(page, "**/score")
    add(page, *photos(zoo, 2))
    until(page, lambda: len(held) == 2)
    page.clock.fast_forward(65_000)
    expect(page.get_by_role("alert")).to_contain_text("did not answer in 60 seconds")
    page.unroute("**/score")
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("status")).to_have_text("2 done, best first.")


def test_a_partial_csv_says_so_and_clear_cancels_what_hangs(page, server, zoo):
    unlock(page, server, "quick-tiny")
    held, cancelled = hold(page, "**/score", after=2), []
    page.on("requestfailed", lambda sent: sent.method == "POST" and cancelled.append(sent))
    add(page, *photos(zoo, 9))
    expect(page.get_by_role("status")).to_have_text("2 of 9…")
    name, rows = download(page)
    assert name == "kallos-scores-partial-2-of-9.csv"
    assert ["partial" in row["error"] for row in rows] == 2 * [False] + 7 * [True]

    until(page, lambda: len(held) == 4)
    page.get_by_role("button", name="Clear").click()
    until(page, lambda: len(cancelled) == 4)
    expect(page.locator(".card")).to_have_count(0)
    page.route("**/score", lambda route: route.continue_())
    upload(page, *photos(zoo, 1))
    assert (download(page)[0], len(held)) == ("kallos-scores.csv", 4)


def test_changing_the_model_during_an_outage_keeps_the_results(page, server, zoo):
    unlock(page, server, "quick-tiny")
    upload(page, *photos(zoo, 3))
    before = download(page)
    page.context.set_offline(True)
    page.get_by_label("Model").select_option("nima-tiny")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    expect(page.get_by_label("Model")).to_have_value("quick-tiny")
    assert download(page) == before


def test_entering_the_key_again_keeps_the_model(page, server, zoo):
    unlock(page, server, "quick-tiny")
    assert page.locator("#model option").first.get_attribute("value") != "quick-tiny"
    upload(page, *photos(zoo, 2))
    page.route(
        "**/score",
        lambda route: route.continue_(
            headers=route.request.headers | {"authorization": "Bearer stale"}
        ),
        times=1,
    )
    add(page, *photos(zoo, 1))
    enter_key(page, server.key)
    expect(page.get_by_role("status")).to_have_text("3 done, best first.")
    expect(page.get_by_label("Model")).to_have_value("quick-tiny")
    assert {row["model"] for row in download(page)[1]} == {"quick-tiny"}


def test_a_new_version_is_never_ranked_among_the_old_ones_scores(page, server, zoo):
    unlock(page, server, "quick-tiny")
    upload(page, *photos(zoo, 2))

    def as_version_2(route):
        reply, version = route.fetch().json(), {"version": "2"}
        route.fulfill(json=reply | version if "score" in reply else [m | version for m in reply])

    page.route("**/v1/**", as_version_2)
    add(page, *photos(zoo, 1))
    expect(page.get_by_role("alert")).to_contain_text("another version of quick-tiny")
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("status")).to_have_text("3 done, best first.")
    assert [row["version"] for row in download(page)[1]] == 3 * ["2"]


def test_reloading_asks_first_and_the_api_link_opens_beside_the_results(page, server, zoo):
    unlock(page, server, "quick-tiny")
    upload(page, *photos(zoo, 1))
    with page.expect_popup() as popup:
        page.get_by_role("link", name="API").click()
    popup.value.wait_for_url("**/docs")
    with page.expect_event("dialog") as asked:
        page.evaluate("setTimeout(() => location.reload())")
    assert asked.value.type == "beforeunload"
    expect(page.locator(".score")).to_have_count(1)


def test_a_file_renamed_since_it_was_chosen_fails_alone(page, server, zoo, tmp_path):
    for name, data in photos(zoo, 2):
        (tmp_path / name).write_bytes(data)
    unlock(page, server, "quick-tiny")
    page.get_by_label("Drop images here").set_input_files([tmp_path / "0.png", tmp_path / "1.png"])
    expect(page.get_by_role("status")).to_have_text("2 done, best first.")
    (tmp_path / "0.png").rename(tmp_path / "renamed.png")
    choose(page, "nima-tiny")
    expect(page.get_by_role("status")).to_have_text("1 done, best first; 1 failed.")
    expect(page.locator(".card").last).to_contain_text("0.pngThe file was moved, renamed")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_key_in_curly_quotes_is_named_as_the_cause(page, server):
    enter_key(page, f"“{server.key}”")
    expect(page.get_by_role("alert")).to_contain_text("curly quote")
    unlock(page, server, "quick-tiny")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_late_heat_map_never_stands_under_another_name(page, server, zoo):
    image = zoo.image_for("aacp-tiny").read_bytes()
    unlock(page, server, "aacp-tiny")
    upload(page, ("painting.png", image))
    held, choice = hold(page, "**/explain?attribute=chaos"), page.get_by_label("for the heat map")
    choice.select_option("chaos")
    until(page, lambda: held)
    choice.select_option("brightness")
    expect(page.locator(".legend")).to_have_text("What raises brightnessleastmost")
    shown = page.get_by_alt_text("What raises brightness").get_attribute("src")
    late = server.ask("aacp-tiny", image, route="explain?attribute=chaos").content
    held[0].fulfill(body=late, content_type="image/png")
    page.wait_for_timeout(300)
    expect(page.locator(".frame img")).to_have_attribute("src", shown)

    choice.select_option("chaos")
    expect(page.locator(".legend")).to_be_hidden()
    expect(page.get_by_alt_text("Heat map")).to_have_count(0)
