"""What a pipeline's steps have in common, and how a finished one is known."""

import hashlib
import json
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cluster import environment
from cluster.console import say
from kallos.settings import Settings
from pipelines.workflow.pipeline_file import Pipeline

# `value` is what `${step}` stands for, and `text` is printed in its place if there is one.
Result = dict[str, Any]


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
        if file.is_file() and still_holds(result := json.loads(file.read())):
            say("Already done")
            return result | {"skipped": True}
        file.write(json.dumps(result := work(name)).encode())
        return result | {"skipped": False}


class Step(Settings):
    """A job's arguments."""

    def check(self, context: Context) -> None:
        """Refuse, before any step runs, what would fail in this one."""

    @abstractmethod
    def run(self, context: Context) -> Result: ...
