"""Results, on standard output."""

import contextlib
import json
import math
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import typer
from pydantic import BaseModel
from rich import box
from rich.table import Table

from cluster.console import results, say
from pipelines.cli.guard import SOME_FAILED

_WIDTH_IN_A_FILE = 200


def print_json(value: Any) -> None:
    results.print(json.dumps(_without_nan(value)))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], title: str = "") -> None:
    table = Table(box=box.SIMPLE_HEAD, title=title or None, title_justify="left")
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*row)
    if not results.is_terminal:
        results.width = _WIDTH_IN_A_FILE
    results.print(table, soft_wrap=False)


def print_lines(
    lines: Iterable[dict[str, Any]], as_json: bool, quiet: bool = False, among: int = 0
) -> None:
    """One line an input. Exits with SOME_FAILED if any is an error.

    `among` is the number of inputs, where only some have a line.
    """
    total = failed = 0
    for line in lines:
        total, failed = total + 1, failed + ("error" in line)
        if as_json:
            print_json(line)
        elif not quiet:
            results.print(_describe_line(line))
    if failed:
        say(f"{failed} of {among or total} images failed.")
        raise typer.Exit(SOME_FAILED)


def stay_up() -> None:
    say("Press Ctrl-C to stop.")
    with contextlib.suppress(KeyboardInterrupt):
        threading.Event().wait()


def _describe_line(line: dict[str, Any]) -> str:
    if "error" in line:
        return f"{line['image']}: error: {line['error']}"
    if "comment" in line:
        return f"{line['image']}: {line['comment']}"
    low, high = line["scale"]
    text = f"{line['image'] or 'The comments'}: {line['score']:.2f} on {low:g} to {high:g}"
    text += f" for {line['rater']}" if "rater" in line else ""
    text += f", percentile {line['percentile']:.0f}"
    if "interval" in line:
        text += ", 90% interval {:.2f} to {:.2f}".format(*line["interval"])
    if line.get("unfamiliar"):
        text += ", unfamiliar"
    if "rank" in line:
        text = f"{line['rank']}. {text}"
    if "stands_for" in line:
        text += f"\n  stands for {', '.join(line['stands_for'])}"
    if "attributes" in line:
        text += "\n  " + ", ".join(f"{k} {value:.2f}" for k, value in line["attributes"].items())
    if "generated_comment" in line:
        text += f"\n  generated comment: {line['generated_comment']}"
    return text


def _without_nan(value: Any) -> Any:
    """JSON has no NaN, so an undefined figure is null."""
    if isinstance(value, BaseModel):
        value = value.model_dump()
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
