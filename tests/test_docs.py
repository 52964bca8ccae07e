"""The manual's links lead somewhere, its commands parse, and the first guides run."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.models import RANDOM_QUICK
from tests.support.pictures import tinted

PROJECT = Path(__file__).parents[1]
PAGES = [*PROJECT.glob("*.md"), *PROJECT.glob("docs/**/*.md")]


def commands_in(page):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)).replace(
        "\\\n", ""
    )
    return [shlex.split(line, comments=True) for line in re.findall(r"^kallos (.*)", blocks, re.M)]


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


def test_the_first_guides_run_as_written_with_a_random_encoder(cli, home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("builtins.input", lambda *_: "y")
    Path("shoot").mkdir()
    lines = ["image,score"]
    for number in range(30):
        picture, redness = tinted(number)
        picture.save(name := f"shoot/{number}.jpg")
        lines.append(f"{name},{1 + 9 * redness:.1f}")
    Path("ratings.csv").write_text("\n".join(lines))
    shutil.copy("shoot/0.jpg", "new.jpg")

    for name in ("first-model", "retraining", "scoring"):
        guide = PROJECT / "docs" / "guides" / f"{name}.md"
        for command, *arguments in commands_in(guide):
            if command != "serve" and "s3://" not in str(arguments):
                done = cli(command, *arguments, *(RANDOM_QUICK if command == "train" else ()))
                assert done.code == 0, done.err
        for code in re.findall(r"```python\n(.*?)```", guide.read_text(), re.DOTALL):
            exec(code, {})
    assert len(Path("scores.csv").read_text().splitlines()) == 31
