"""Plots of predictions, as images. Labels are users' text, so none is parsed as mathematics."""

import io
import math
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from kallos.data.rows import Rows
from kallos.evaluation.evidence import CurvePoint

PREDICTED_COLOUR = "#2f5d8a"
TRUE_COLOUR = "#c98a2b"


def render(figure: Figure) -> Image.Image:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=110)
    return Image.open(png).convert("RGB")


def panels(number: int, inches: float, most_columns: int = 4) -> tuple[Figure, list[Axes]]:
    columns = min(number, most_columns)
    lines = math.ceil(number / columns)
    figure = Figure(figsize=(inches * columns, inches * lines), layout="constrained")
    return figure, [figure.add_subplot(lines, columns, index + 1) for index in range(number)]


def of_scores(evaluated: Rows, names: Sequence[str]) -> dict[str, Image.Image]:
    return {
        "predicted_against_true": _by_attribute(_scatter, evaluated, names),
        "score_distributions": _by_attribute(_histograms, evaluated, names),
    }


def of_learning_curve(curve: Sequence[CurvePoint], metric: str) -> Image.Image:
    figure, (axes,) = panels(1, inches=4.4)
    values = [math.nan if point.value is None else point.value for point in curve]
    axes.plot([point.rows for point in curve], values, marker="o", color=PREDICTED_COLOUR)
    axes.set(title="learning curve", xlabel="images learned from", ylabel=f"{metric}, held out")
    axes.set_xlim(left=0)
    axes.spines[["top", "right"]].set_visible(False)
    return render(figure)


def _by_attribute(
    draw: Callable[[Axes, np.ndarray, np.ndarray], None], evaluated: Rows, names: Sequence[str]
) -> Image.Image:
    figure, all_axes = panels(len(names), inches=4.4 if len(names) == 1 else 3)
    for index, (name, axes) in enumerate(zip(names, all_axes, strict=True)):
        rated = ~np.isnan(evaluated["scores"][:, index])
        axes.set_title(name, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        if rated.any():
            draw(
                axes, evaluated["predicted_scores"][rated, index], evaluated["scores"][rated, index]
            )
    return render(figure)


def _scatter(axes: Axes, predicted: np.ndarray, true: np.ndarray) -> None:
    ends = [min(true.min(), predicted.min()), max(true.max(), predicted.max())]
    axes.plot(ends, ends, color="grey", linewidth=1, linestyle="--")
    opacity = 0.7 if len(true) < 1000 else 0.15
    axes.scatter(true, predicted, s=14, alpha=opacity, color=PREDICTED_COLOUR, linewidths=0)
    axes.set(xlabel="true", ylabel="predicted")


def _histograms(axes: Axes, predicted: np.ndarray, true: np.ndarray) -> None:
    edges = np.histogram_bin_edges(np.concatenate([predicted, true]), bins=20).tolist()
    axes.hist(true, edges, alpha=0.6, color=TRUE_COLOUR, label="true")
    axes.hist(predicted, edges, alpha=0.6, color=PREDICTED_COLOUR, label="predicted")
    axes.set(xlabel="score", ylabel="rows")
    axes.legend(frameon=False)
