import os
import re
import shutil
import signal

import pytest
from playwright.sync_api import expect, sync_playwright

from cluster.tracking import Run
from pipelines.jobs.serve import free_port
from tests.support.commands import assert_all_end, start_kallos

CHROMIUM = shutil.which("chromium")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH"),
]


def test_it_opens_on_the_runs_and_ends_with_its_terminal(home):
    Run.create("paintings", "an-earlier-run")
    Run.create("photos", "the-latest-run")
    with start_kallos("ui", "--port", free_port(), environment=os.environ) as command:
        command.wait_for("Ctrl-C")
        address = re.search(r"http\S+", command.out)[0]
        with sync_playwright() as playwright:
            # No name resolves, so neither the page nor Chromium itself can reach anything else.
            arguments = ["--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1"]
            page = playwright.chromium.launch(executable_path=CHROMIUM, args=arguments).new_page()
            page.goto(address)
            expect(page.get_by_text("the-latest-run").first).to_be_visible(timeout=60_000)
        processes = command.descendants()
        command.process.send_signal(signal.SIGHUP)
        assert command.finish(30).code == 0
        assert_all_end(processes)
