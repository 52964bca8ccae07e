"""A pipeline file: inputs, and steps in which `${name}` is an input or an earlier step."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from kallos.config import find_file, read_yaml, suggestion, validated
from kallos.errors import Refusal
from kallos.settings import Settings

BUILT_IN = Path(__file__).with_name("built_in")
_REFERENCE = re.compile(r"\$\{([^}]*)\}")


class _PipelineFile(Settings):
    description: str = ""
    # Null where the user must give one.
    inputs: dict[str, Any] = {}
    # The inputs' values under --tiny.
    tiny: dict[str, Any] = {}
    # Settings for every step that trains.
    set: dict[str, Any] = {}
    # By name, in order. Each is one job and its arguments.
    steps: dict[str, dict[str, dict[str, Any]]] = Field(min_length=1)


@dataclass(frozen=True)
class Pipeline:
    file: Path
    tiny: bool
    inputs: dict[str, Any]
    shared_settings: dict[str, Any]
    # From the command line, and so above a step's own.
    forced_settings: dict[str, Any]
    steps: dict[str, tuple[str, dict[str, Any]]]


def load_pipeline(name: str, values: Mapping[str, Any], tiny: bool) -> Pipeline:
    file = find_file(name, BUILT_IN, "pipeline")
    given = validated(_PipelineFile, read_yaml(file), f"The pipeline {file.stem}")
    forced = {key: value for key, value in values.items() if key.startswith("train.")}
    chosen = {key: value for key, value in values.items() if key not in forced}
    known = list(given.inputs)
    for key in (*given.tiny, *chosen):
        if key not in known:
            raise Refusal(
                f"The pipeline {file.stem} has no input {key}.{suggestion(key, known)} "
                f"Its inputs are: {', '.join(known) or 'none'}."
            )
    inputs = given.inputs | (given.tiny if tiny else {}) | chosen
    if unset := [key for key, value in inputs.items() if value is None]:
        needed = " ".join(f"--set {key}=..." for key in unset)
        raise Refusal(f"The pipeline {file.stem} needs {needed}")
    for step, jobs in given.steps.items():
        if len(jobs) != 1:
            raise Refusal(f"The step {step} must hold one job, and it holds {len(jobs)}.")
        if step in inputs:
            raise Refusal(f"{step} names both an input and a step.")
    steps = {step: next(iter(jobs.items())) for step, jobs in given.steps.items()}
    return Pipeline(file, tiny, inputs, given.set, forced, steps)


def filled_in(value: Any, known: Mapping[str, Any]) -> Any:
    """A reference that stands alone keeps its value's type."""

    def look_up(reference: re.Match[str]) -> Any:
        if (name := reference[1]) not in known:
            hint = suggestion(name, list(known))
            raise Refusal(f"{reference[0]} is neither an input nor an earlier step.{hint}")
        return known[name]

    if isinstance(value, dict):
        return {key: filled_in(item, known) for key, item in value.items()}
    if isinstance(value, list):
        return [filled_in(item, known) for item in value]
    if not isinstance(value, str):
        return value
    if alone := _REFERENCE.fullmatch(value):
        return look_up(alone)
    return _REFERENCE.sub(lambda reference: str(look_up(reference)), value)
