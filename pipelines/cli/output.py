"""Results, on standard output."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Table

from cluster.console import results


def print_json(value: Any) -> None:
    results.print(json.dumps(_without_nan(value)))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], title: str = "") -> None:
    table = Table(box=box.SIMPLE_HEAD, title=title or None, title_justify="left")
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*row)
    results.print(table, width=None if results.is_terminal else 160, soft_wrap=False)


def describe_prediction(line: dict[str, Any]) -> str:
    if "error" in line:
        return f"{line['image']}: error: {line['error']}"
    low, high = line["scale"]
    text = f"{line['image']}: {line['score']:.2f} on {low:g} to {high:g}"
    text += f", percentile {line['percentile']:.0f}"
    if "interval" in line:
        text += ", 90% interval {:.2f} to {:.2f}".format(*line["interval"])
    if "attributes" in line:
        text += "\n  " + ", ".join(f"{k} {value:.2f}" for k, value in line["attributes"].items())
    if "generated_comment" in line:
        text += f"\n  generated comment: {line['generated_comment']}"
    return text


def _without_nan(value: Any) -> Any:
    """JSON has no NaN, so an undefined figure is null."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
