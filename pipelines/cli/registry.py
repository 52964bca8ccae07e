"""Commands that list what there is, and look after the registry."""

import datetime
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich import filesize
from rich.prompt import Confirm
from typer import Argument, Option

from cluster import environment
from cluster.console import messages, results, say
from cluster.submitted_job import output_location
from kallos.errors import Refusal
from pipelines.cli import options as o
from pipelines.cli.completion import model_names, recipe_names
from pipelines.cli.printing import print_json, print_table, stay_up

if TYPE_CHECKING:
    from cluster.registry import Listed
    from pipelines.jobs.delete import Removal

Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first.")]


def models(as_json: o.Json = False) -> None:
    """List the registered models and their versions.

    $ kallos models
    """
    from cluster import registry

    versions = registry.listing()
    if as_json:
        print_json(versions)
    elif not versions:
        results.print("No model has been trained yet.")
    else:
        header = ("Model", "Aliases", "Date", "Recipe", "Training rows", "Held-out figure")
        print_table(header, map(_describe_version, versions))


def recipes(
    name: Annotated[
        str | None, Argument(help="Show every setting of this recipe.", autocompletion=recipe_names)
    ] = None,
    as_json: o.Json = False,
) -> None:
    """List the built-in recipes, sweeps and pipelines, or show one recipe.

    $ kallos recipes quick
    """
    import yaml

    from kallos.config import descriptions
    from pipelines.workflow import pipeline_file
    from training.recipe import RECIPES, load_recipe
    from training.sweeps import search_space

    if as_json:
        print_json(load_recipe(name).resolved() if name else descriptions(RECIPES))
    elif name:
        results.print(yaml.safe_dump(load_recipe(name).resolved(), sort_keys=False), end="")
    else:
        print_table(("Recipe", "What it is"), descriptions(RECIPES).items())
        print_table(("Sweep", "What it searches"), descriptions(search_space.BUILT_IN).items())
        print_table(("Pipeline", "What it does"), descriptions(pipeline_file.BUILT_IN).items())


def promote(
    name: Annotated[str, Argument(autocompletion=model_names)],
    version: Annotated[int, Argument(min=1)],
) -> None:
    """Make a version the champion, whatever the gate said. This also rolls back.

    $ kallos promote photos 2
    """
    from pipelines.jobs import gate

    results.print(gate.promote(name, version))


def export(
    model: o.Model,
    out: Annotated[str, Argument(metavar="FILE.onnx|FOLDER", help="Where it goes.")],
) -> None:
    """Write a model as one ONNX file, or copy its bundle to a folder.

    $ kallos export photos photos.onnx
    $ kallos export photos exported
    """
    from pipelines.jobs import export as job

    if out.lower().endswith(".onnx"):
        job.export_onnx(model, file := o.output_file(out, "export", ".onnx"))
        say(f"The model is in {file}")
    elif output_location(out, "export").is_local:
        job.export(model, Path(out).expanduser())
        say(f"The bundle is in {out}")
    else:
        raise Refusal(f"A bundle is exported to a folder on this machine, which {out} is not.")


def delete(
    model: Annotated[str, Argument(metavar="NAME[/VERSION]", help="A version, or all of a name.")],
    force: Annotated[bool, Option("--force", help="Even a champion, or a version in use.")] = False,
    yes: Yes = False,
) -> None:
    """Remove versions from the registry and from storage.

    $ kallos delete photos/2
    """
    from pipelines.jobs.delete import plan_deletion

    _remove(lambda: plan_deletion(model, force), yes)


def clean(
    everything: Annotated[
        bool, Option("--all", help="Also the champions' features and data, and unfinished runs.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Free the storage that no champion, unfinished run or running job needs.

    $ kallos clean --yes
    """
    from pipelines.jobs.clean import plan_cleaning

    _remove(lambda: plan_cleaning(everything), yes)


def ui(port: o.Port = 5000) -> None:
    """Open MLflow on the embedded store.

    $ kallos ui --port 5001
    """
    from pipelines.jobs.ui import mlflow_ui

    if environment.tracking_uri().startswith("http"):
        results.print(f"MLflow is at {environment.tracking_uri()}")
        return
    with mlflow_ui(port) as address:
        results.print(f"MLflow is at {address}")
        stay_up()


def _describe_version(listed: "Listed") -> list[str]:
    from pipelines.output.wording import describe_estimate

    return [
        f"{listed.name}/{listed.version}",
        ", ".join(listed.aliases),
        f"{datetime.datetime.fromisoformat(listed.created).astimezone():%Y-%m-%d %H:%M}",
        listed.recipe or "–",
        str(listed.train_rows or "–"),
        describe_estimate(listed.headline) if listed.headline else listed.result or "–",
    ]


def _remove(plan: "Callable[[], list[Removal]]", without_asking: bool) -> None:
    if not (removals := plan()):
        results.print("There is nothing to remove.")
        return
    print_table(("To remove", "Size"), ((one.what, filesize.decimal(one.size)) for one in removals))
    total = filesize.decimal(sum(removal.size for removal in removals))
    try:
        agreed = without_asking or Confirm.ask(f"Free {total}?", console=messages, default=False)
    except EOFError:
        raise Refusal("Nothing was removed, because nobody could be asked. Add --yes.") from None
    if not agreed:
        results.print("Nothing was removed.")
        return
    # The answer may have taken long, and a job may have started or ended meanwhile.
    if not without_asking and [one[:2] for one in plan()] != [one[:2] for one in removals]:
        raise Refusal("Nothing was removed, because storage changed meanwhile. Try again.")
    for removal in removals:
        removal.remove()
    results.print(f"Freed {total}.")
