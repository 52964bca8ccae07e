"""Where a task's parts come from: the hub and the training rows at first, later its bundle.

A task's constructor is written once for both. Whatever it had to look up or fit goes through
`BuildContext.document`, is saved in the bundle as JSON, and is handed back when it is opened.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from kallos.data.rows import Rows
from kallos.data.targets import Target


class TrainingSet(Protocol):
    """What a new task may learn of the `train` split before the loop starts."""

    @property
    def target(self) -> Target | None: ...

    def ratings(self) -> Rows:
        """`scores` and, for votes, `distribution` of every row."""

    def comments(self) -> Iterator[list[str]]:
        """Each row's comments, not yet cleaned."""

    def bundle_of(self, reference: str) -> Path:
        """The folder of another model that this one builds on."""


@dataclass
class BuildContext:
    documents: dict[str, Any] = field(default_factory=dict)
    # True when pretrained weights must be fetched, because no bundle will supply them.
    is_new: bool = False
    training_set: TrainingSet | None = None

    @property
    def train(self) -> TrainingSet:
        assert self.training_set is not None, "only a new task has training rows"
        return self.training_set

    def document(self, name: str, make: Callable[[], Any]) -> Any:
        if self.is_new:
            self.documents[name] = make()
        return self.documents[name]
