import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer

from cluster import tracking
from pipelines.cli import COMMANDS, application


def test_help_imports_neither_torch_nor_ray():
    command = [sys.executable, "-X", "importtime", "-m", "pipelines", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not {"torch", "ray", "mlflow"} & imported
    assert all(command.__name__ in done.stdout for command in COMMANDS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --data nowhere.csv --name m", "nowhere.csv does not exist"),
        ("train nimaa --data x --name m", "Did you mean nima?"),
        ("train --data x --name m --set train.epoch=3", "Did you mean train.epochs?"),
        ("train --data x --name m --set epochs=3", "Did you mean train.epochs?"),
        ("train --data x --name m --set train.epochs=many", "train.epochs: Input should be"),
        ("train --data s3://kallos/set --name m", "s3://kallos/set cannot be reached"),
        ("score nobody a.png", "There is no model or bundle folder named 'nobody'"),
        ("score nobody a.png --out scores.txt", "--out must name a file that ends in .csv"),
        ("serve photos --host 0.0.0.0", "needs KALLOS_API_KEY"),
        ("serve photos --set replicas=2", "Did you mean m"),
        ("sweep quick --data x --name m --set model.stages=[1]", "holds every key"),
        ("pipeline photos --set avaa=x", "Did you mean ava?"),
        ("expand --out o --count 1", "expand.count"),
    ],
)
def test_a_mistake_gets_one_message_and_exit_code_2(cli, home, arguments, message):
    refused = cli(*arguments.split())
    assert (refused.code, refused.out) == (2, "")
    assert message in refused.err.splitlines()[-1]
    assert "Traceback" not in refused.err


def test_recipes_lists_them_and_shows_one(cli):
    listed = cli("recipes").out
    assert all(name in listed for name in ("mmmb-plus-tiny", "aacp-table3", "paintings"))
    assert cli("recipes", "mmmb", "--json").json["train"]["batch_size"] == 192


def test_each_help_has_an_example_that_parses(cli):
    for name, command in typer.main.get_command(application()).commands.items():
        examples = re.findall(rf"^ *\$ kallos {name}\b(.*)", cli(name, "--help").out, re.M)
        assert examples, f"End the docstring of {name} with a line `$ kallos {name} ...`"
        for example in examples:
            command.make_context(name, shlex.split(example, comments=True))


def test_version(cli):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert cli("--version").out == f"kallos {project['version']}\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ev", ["evaluate"]),
        ("evaluate photos --rep", ["--report"]),
        ("train nim", ["nima", "nima-tiny"]),
        ("score ph", ["photos"]),
    ],
)
def test_the_shell_completes(cli, home, monkeypatch, typed, offered):
    tracking.client().create_registered_model("photos")
    tracking.client().create_registered_model("art")
    monkeypatch.setenv("_KALLOS_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"kallos {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    assert cli().out.split() == offered
