"""What a pipeline's steps have in common, and how a finished one is known."""

import hashlib
import json
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict

from cluster import environment
from cluster.console import say
from cluster.submitted_job import output_location
from kallos.settings import Settings
from pipelines.workflow.pipeline_file import Pipeline


class Result(BaseModel):
    """Beside these, it has the fields of the job's own result."""

    model_config = ConfigDict(extra="allow")

    # What `${step}` stands for.
    value: str
    # Printed in place of the value.
    text: str | None = None
    skipped: bool = False

    @classmethod
    def of(cls, job_result: BaseModel, value: str, **more: Any) -> "Result":
        return cls(value=value, **job_result.model_dump(), **more)

    def field(self, name: str) -> Any:
        return (self.model_extra or {}).get(name)


@dataclass(frozen=True)
class Context:
    pipeline: Pipeline
    run: str
    results: dict[str, Result]

    def once(
        self,
        identity: object,
        work: Callable[[str], Result],
        still_holds: Callable[[Result], bool] = lambda result: True,
    ) -> Result:
        """A step is known by all that decides its result, never by its name. So a changed step
        runs again, and pipelines that share a step share its work. `work` gets a run's name."""
        text = json.dumps([self.run, identity], sort_keys=True, default=str)
        name = f"step-{hashlib.sha256(text.encode()).hexdigest()[:16]}"
        file = environment.storage() / "steps" / f"{name}.json"
        if file.is_file() and still_holds(result := Result(**json.loads(file.read()))):
            say("Already done")
            return result.model_copy(update={"skipped": True})
        file.write(json.dumps((result := work(name)).model_dump()).encode())
        return result


class Step(Settings):
    """A job's arguments."""

    def check(self, context: Context) -> None:
        """Refuse, before any step runs, what would fail in this one."""

    def needs_ray(self, context: Context) -> bool:
        """Whether it does at any size. Then one Ray is started for the whole pipeline."""
        return False

    def why_left_out(self) -> str | None:
        """Asked once the earlier steps have run."""
        return None

    @abstractmethod
    def run(self, context: Context) -> Result: ...


def check_output(path: str | None, key: str) -> None:
    """A path that starts with an earlier step's value is not known yet."""
    if path and not path.startswith("${"):
        output_location(path, f"{key}:")
