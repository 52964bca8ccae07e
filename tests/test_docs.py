"""The manual's links lead somewhere, its commands parse, and the first guides run."""

import re
import shlex
from pathlib import Path

import pytest

from tests.support.guides import blocks_in, lines_of

PROJECT = Path(__file__).parents[1]
PAGES = [*PROJECT.glob("*.md"), *PROJECT.glob("docs/**/*.md")]


def commands_in(page):
    scripts = (text for language, text in blocks_in(page) if language == "sh")
    lines = (line for script in scripts for line in lines_of(script))
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("kallos ")]


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_options_exist(page, cli):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors_of(target), f"{file}#{anchor}"
    for command, *arguments in commands_in(page):
        options = {word.partition("=")[0] for word in arguments if word.startswith("--")}
        described = cli(command, "--help")
        assert described.code == 0
        assert options <= set(re.findall(r"--[\w-]+", described.out))


def test_the_first_guides_run_as_written_with_a_random_encoder(reader):
    for guide in ("first-model", "retraining", "scoring"):
        reader.follow(guide, skip=("kallos serve", "curl", "s3://"))
    assert len(Path("scores.csv").read_text().splitlines()) == 31
