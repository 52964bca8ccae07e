"""A sweep file: a recipe, and a search space over its keys. All is checked before a trial runs."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from kallos.config import beside_or_built_in, dotted, find_file, read_yaml, validated
from kallos.errors import Refusal
from kallos.settings import Settings
from training.parts import Parts, pin_parts
from training.recipe import Recipe, load_recipe

BUILT_IN = Path(__file__).parent
_DEFAULT_TRIALS = 10


class Range(Settings):
    """The values of one key. Exactly one field is given."""

    grid: list[Any] | None = Field(None, min_length=1)
    choice: list[Any] | None = Field(None, min_length=1)
    uniform: tuple[float, float] | None = None
    loguniform: tuple[float, float] | None = None
    integer: tuple[int, int] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError(f"give one of {', '.join(type(self).model_fields)}")
        if self.ends and not self.ends[0] < self.ends[1]:
            raise ValueError("a range is [low, high]")
        if self.loguniform and self.loguniform[0] <= 0:
            raise ValueError("a loguniform range lies above zero")
        return self

    @property
    def options(self) -> list[Any]:
        return self.grid or self.choice or []

    @property
    def ends(self) -> tuple[float, float] | None:
        return self.uniform or self.loguniform or self.integer


class Asha(Settings):
    # Trials are compared after this many epochs, then after `reduction` times as many, and so on.
    grace_epochs: int = Field(1, ge=1)
    # At each comparison, one trial in this many goes on.
    reduction: int = Field(3, ge=2)


class _SweepFile(Settings):
    description: str = ""
    recipe: str
    set: dict[str, Any] = {}
    space: dict[str, Any] = Field(min_length=1)
    trials: int | None = Field(None, ge=1)
    asha: Asha | None = Asha()
    trials_per_gpu: int = Field(1, ge=1)


@dataclass(frozen=True)
class Sweep:
    name: str
    recipe: Recipe
    space: dict[str, Range]
    trials: int
    asha: Asha | None
    trials_per_gpu: int = 1

    def trains_in_trial(self, workers: int) -> bool:
        """Whether each trial runs its loop in its own process, and not on Ray Train."""
        return workers == 1 and self.recipe.has_loop

    def check_sharing(self, workers: int) -> None:
        if self.trials_per_gpu == 1:
            return
        if not self.trains_in_trial(workers):
            raise Refusal("trials_per_gpu is for trials that learn by gradient on one worker.")
        searched = self.space.get("train.micro_batch_size")
        if None in (searched.options if searched else [self.recipe.train.micro_batch_size]):
            raise Refusal(
                "With trials_per_gpu, set train.micro_batch_size to a number. "
                "Otherwise each trial would fill the card."
            )

    def grid_cell(self, trial: int) -> dict[str, int]:
        """The position in each grid. Trials take the cells in turn."""
        cells = _cells(self.space)
        return cells[trial % len(cells)]

    def pin_parts(self) -> Parts:
        """Every part that any trial may build on."""
        varied = (
            self.recipe.with_values({key: option})
            for key, span in self.space.items()
            for option in span.options
        )
        return pin_parts([self.recipe, *varied])

    def identity(self) -> dict[str, Any]:
        space = {key: span.model_dump_json(exclude_none=True) for key, span in self.space.items()}
        return {"space": space, "trials": self.trials}


def load_sweep(
    name: str, values: Mapping[str, Any] | None = None, trials: int | None = None
) -> Sweep:
    """A key in `values` is held there, even if the file searches over it."""
    file, values = find_file(name, BUILT_IN, "sweep"), dotted(values or {})
    given = validated(_SweepFile, read_yaml(file), f"The sweep {file.stem}")
    recipe = load_recipe(beside_or_built_in(given.recipe, file), dotted(given.set) | values)
    space = {
        key: validated(Range, span, f"space.{key}")
        for key, span in given.space.items()
        if key not in values
    }
    if not space:
        raise Refusal("--set holds every key that the sweep would search. Use `kallos train`.")
    for key, span in space.items():
        if not key.startswith(("model.", "train.")) or key == "train.watch":
            raise Refusal(f"space.{key}: trials that differ in it could not be compared.")
        # A value between the ends too, which shows a range of fractions over a whole number.
        low, high = span.uniform or span.loguniform or (0, 0)
        between = [low + (high - low) / 3.1] if high != low else []
        for value in (*span.options, *(span.ends or ()), *between):
            recipe.with_values({key: value})
        if key.startswith("train.") and key not in dotted(recipe.resolved()):
            raise Refusal(f"space.{key}: {recipe.name} is fitted in closed form, and ignores it.")
    cells = len(_cells(space))
    if all(span.grid for span in space.values()):
        count = min(trials or given.trials or cells, cells)
    else:
        count = trials or given.trials or max(cells, _DEFAULT_TRIALS)
    return Sweep(file.stem, recipe, space, count, given.asha, given.trials_per_gpu)


def _cells(space: dict[str, Range]) -> list[dict[str, int]]:
    grids = {key: range(len(span.grid)) for key, span in space.items() if span.grid}
    return [dict(zip(grids, cell, strict=True)) for cell in itertools.product(*grids.values())]
