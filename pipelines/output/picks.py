"""What picking found, as its lines and its contact sheet show it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from cluster.storage import Location
from kallos.tasks.predictions import Description
from pipelines.jobs.inputs import Input
from pipelines.output.score_table import Line


class Scored(NamedTuple):
    item: Input
    line: Line
    # Its place among the inputs.
    place: int


@dataclass(frozen=True)
class Criterion:
    # None is the overall score.
    attribute: str | None = None
    lowest: bool = False

    def value(self, line: Line) -> float:
        return line["attributes"][self.attribute] if self.attribute else line["score"]

    def percentile(self, line: Line) -> float:
        name = self.attribute
        return line["attribute_percentiles"][name] if name else line["percentile"]

    def ranked(self, scored: list[Scored]) -> list[Scored]:
        """Ties keep the inputs' order."""
        sign = 1 if self.lowest else -1
        return sorted(scored, key=lambda each: (sign * self.value(each.line), each.place))

    def __str__(self) -> str:
        return f"{'lowest' if self.lowest else 'highest'} {self.attribute or 'score'}"


@dataclass
class Pick:
    best: Scored
    # The other frames of its burst, in order.
    stands_for: list[Scored]
    copy: Location | None = None


@dataclass(frozen=True)
class Picked:
    model: Description
    criterion: Criterion
    picks: list[Pick]
    # Every image that has a score, best first.
    ranked: list[Scored]
    failed: list[Scored]

    @property
    def summary(self) -> str:
        text = f"Picked {len(self.picks):,} of {len(self.ranked):,} images by {self.criterion}."
        if others := sum(len(pick.stands_for) for pick in self.picks):
            text += f" Near-copies passed over: {others:,}."
        if unfamiliar := sum(bool(pick.best.line.get("unfamiliar")) for pick in self.picks):
            text += f" Picks that are unlike what the model learned from: {unfamiliar:,}."
        return text

    def lines(self) -> Iterator[Line]:
        """The picks in order, and then the images that failed."""
        for rank, pick in enumerate(self.picks, 1):
            line = {"rank": rank, **pick.best.line}
            if pick.stands_for:
                line["stands_for"] = [other.item.name for other in pick.stands_for]
            yield line | ({"copy": pick.copy.uri} if pick.copy else {})
        yield from (each.line for each in self.failed)
