"""What a task is built from: the hub and the training rows at first, and later its own bundle.

A task's constructor is written once for both. Whatever it had to look up or fit goes through
`BuildContext.document`, is saved in the bundle as JSON, and is handed back when it is opened.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

from kallos.data.rows import Rows
from kallos.data.targets import Target


class TrainingSet(Protocol):
    """What a new task may learn of the `train` split while it is built."""

    @property
    def target(self) -> Target | None: ...

    def ratings(self) -> Rows:
        """`scores` and, for votes, `distribution` of every row."""

    def raters(self) -> list[str]:
        """The names of those who rated the rows, or chose between them."""

    def comments(self) -> Iterator[list[str]]:
        """Each row's comments, not yet cleaned."""


@dataclass(frozen=True)
class Part:
    """A model that a task builds on, pinned so that it cannot change during a run or a sweep."""

    kind: Literal["hub", "folder", "bundle"]
    # A hub name, a folder, or a registered NAME/3. A constructor gets a bundle as a folder.
    source: str
    # The hub's commit, or a digest of the files. None where no weights are fetched.
    revision: str | None = None

    @property
    def hub_revision(self) -> str | None:
        return self.revision if self.kind == "hub" else None


@dataclass(frozen=True)
class BuildContext:
    documents: dict[str, Any] = field(default_factory=dict)
    # True when pretrained weights must be fetched, because no bundle will supply them.
    is_new: bool = False
    training_set: TrainingSet | None = None
    # By the name that the settings give each.
    parts: Mapping[str, Part] = field(default_factory=dict)
    scope: str = ""

    @property
    def train(self) -> TrainingSet:
        assert self.training_set is not None, "only a new task has training rows"
        return self.training_set

    def part(self, name: str) -> Part:
        """A name that was not pinned is the hub's latest."""
        return self.parts.get(name, Part("hub", name))

    def scoped(self, name: str) -> "BuildContext":
        """For a second encoder or view, whose documents must not replace the first's."""
        return replace(self, scope=f"{self.scope}{name}.")

    def document(self, name: str, make: Callable[[], Any]) -> Any:
        if self.is_new:
            self.documents[self.scope + name] = make()
        return self.stored(name)

    def flag(self, name: str) -> bool:
        """True for every new task, and False in a bundle from before the flag existed."""
        if self.is_new:
            self.documents[self.scope + name] = True
        return self.documents.get(self.scope + name, False)

    def stored(self, name: str) -> Any:
        return self.documents[self.scope + name]
