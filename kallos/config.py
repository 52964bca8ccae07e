"""Users' settings: YAML files and `--set key=value`, with refusals that name the key at fault."""

import copy
import difflib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from kallos.errors import Refusal
from kallos.settings import Settings

_Model = TypeVar("_Model", bound=Settings)


def beside_or_built_in(name: str, file: Path) -> str:
    """What a file means by another's name: a neighbour if there is one."""
    return str(file.parent / name) if (file.parent / name).is_file() else name


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """Values stay text unless they are null, a list or a mapping: the setting's type reads them."""
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise Refusal(f"--set takes key=value, not {assignment!r}.")
        structured = text.strip() == "null" or text.lstrip().startswith(("[", "{"))
        values[key.strip()] = _parse_yaml(text, f"--set {key}") if structured else text
    return values


def descriptions(folder: Path) -> dict[str, str]:
    files = sorted(folder.glob("*.yaml"), key=lambda file: file.stem)
    return {file.stem: read_yaml(file)["description"] for file in files}


def find_file(name: str, built_in: Path, what: str) -> Path:
    names = sorted(file.stem for file in built_in.glob("*.yaml"))
    if name in names:
        return built_in / f"{name}.yaml"
    if not Path(name).is_file():
        raise Refusal(
            f"There is no {what} or file named {name!r}.{suggestion(name, names)} "
            f"Built in: {', '.join(names)}."
        )
    return Path(name).absolute()


def read_yaml(file: Path) -> dict[str, Any]:
    fields = _parse_yaml(file.read_bytes(), str(file))
    if not isinstance(fields, dict):
        raise Refusal(f"{file} must hold a YAML mapping.")
    return fields


def suggestion(word: str, known: Sequence[str]) -> str:
    same_ending = [key for key in known if key.rpartition(".")[2] == word.rpartition(".")[2]]
    nearest = same_ending or difflib.get_close_matches(word, known, n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def dotted(fields: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in fields.items():
        nested = isinstance(value, Mapping)
        flat |= dotted(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def _parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise Refusal(f"{source} is not valid YAML: {error}") from error


def overridden(fields: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    fields = copy.deepcopy(fields)
    for key, value in dotted(values).items():
        *sections, last = key.split(".")
        section = fields
        for name in sections:
            section = section.setdefault(name, {})
            if not isinstance(section, dict):
                raise Refusal(f"There is no setting {key}: {name} is a single value.")
        section[last] = value
    return fields


def validated(kind: type[_Model], fields: Any, where: str) -> _Model:
    """A user's mapping as `kind`, or a refusal that names the key at fault."""
    known = list(kind.model_fields)
    for key in fields if isinstance(fields, Mapping) else ():
        if key not in known:
            raise Refusal(f"{where} has no setting {key}.{suggestion(str(key), known)}")
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise Refusal(_describe_invalid(error, where)) from error


def _describe_invalid(error: ValidationError, section: str) -> str:
    first = error.errors()[0]
    key = ".".join([section, *map(str, first["loc"])])
    given = "" if isinstance(first["input"], dict) else f" (got {first['input']!r})"
    return f"{key}: {first['msg'].removeprefix('Value error, ')}{given}."
