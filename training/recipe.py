"""Typed recipes: a YAML file, what it extends, and `--set key=value` on top."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import SerializeAsAny

from kallos.config import (
    beside_or_built_in,
    dotted,
    find_file,
    overridden,
    read_yaml,
    suggestion,
    validated,
)
from kallos.errors import Refusal
from kallos.settings import DataSettings, ModelSettings, Settings, TrainSettings

RECIPES = Path(__file__).with_name("recipes")


class Recipe(Settings):
    name: str
    task: str
    model: SerializeAsAny[ModelSettings]
    data: DataSettings
    train: TrainSettings

    @property
    def has_loop(self) -> bool:
        from kallos.tasks.task import task_type

        return task_type(self.task).learns_by_gradient

    def resolved(self) -> dict[str, Any]:
        """Every setting that has an effect."""
        fields = self.model_dump(mode="json", exclude={"name"})
        if not self.has_loop:
            fields["train"] = {key: fields["train"][key] for key in ("seed", "watch")}
        return fields

    def with_values(self, values: Mapping[str, Any]) -> "Recipe":
        return _validate(self.name, overridden(self.resolved(), values))


def load_recipe(name: str, values: Mapping[str, Any] | None = None) -> Recipe:
    fields = _fields(find_file(name, RECIPES, "recipe"), ())
    return _validate(Path(name).stem, overridden(fields, values or {}))


def _fields(file: Path, extended_by: tuple[Path, ...]) -> dict[str, Any]:
    if file.resolve() in extended_by:
        raise Refusal(f"The recipe {file} extends itself.")
    fields = read_yaml(file)
    fields.pop("description", None)
    if (base := fields.pop("extends", None)) is None:
        return fields
    base_file = find_file(beside_or_built_in(str(base), file), RECIPES, "recipe")
    return overridden(_fields(base_file, (*extended_by, file.resolve())), fields)


def _validate(name: str, fields: dict[str, Any]) -> Recipe:
    from kallos.tasks.task import task_type

    if "task" not in fields:
        raise Refusal(f"The recipe {name} must name its `task`, or a recipe that it `extends`.")
    kinds: dict[str, type[Settings]] = {
        "model": task_type(fields["task"]).settings_type,
        "data": DataSettings,
        "train": TrainSettings,
    }
    known = ["task", *dotted({section: kind().model_dump() for section, kind in kinds.items()})]
    for key in dotted(fields):
        if key not in known:
            raise Refusal(f"The recipe {name} has no setting {key}.{suggestion(key, known)}")
    sections: dict[str, Any] = {
        section: validated(kind, fields.get(section, {}), section)
        for section, kind in kinds.items()
    }
    return Recipe(name=name, task=fields["task"], **sections)
