"""The score job: a line for each image, with its prediction or its error."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import kallos
from cluster import registry
from cluster.console import say
from cluster.data.file_cache import FileCache
from cluster.executor import Executor, device_here
from cluster.storage import Location
from kallos import bundle
from kallos.data.rows import Row
from kallos.errors import Refusal
from kallos.tasks.predictions import check_rater
from pipelines.ingest.listing import IngestOptions
from pipelines.jobs.inputs import Input, files_of, list_inputs
from pipelines.jobs.per_image import answer_each
from pipelines.jobs.score_journal import Journal, Recorded
from pipelines.output.overwriting import check_is_no_input
from pipelines.output.score_table import Line, ScoreTable

if TYPE_CHECKING:
    from kallos.predictor import Predictor

# The features of more would not fit in the cache, and are not worth sending to it.
_MOST_IMAGES_TO_KEEP = 500_000


def score(
    model: str,
    paths: Sequence[str],
    comments: Sequence[str],
    rater: str | None = None,
    options: IngestOptions | None = None,
) -> Iterator[Line]:
    """`comments` go with every image, after any that its row has."""
    if not paths and not comments:
        raise Refusal("Name the images to score, or for a model of comments alone give --comment.")
    if not paths:
        yield {"image": None, **load_scorer(model, rater).to(device_here()).score(None, comments)}
        return
    inputs = list_inputs(paths, options)
    with Executor() as executor:
        executor.expect(len(inputs))
        yield from Scoring(executor, model, comments, rater).lines(inputs)


def score_to_file(
    model: str,
    paths: Sequence[str],
    comments: Sequence[str],
    out: Location,
    rater: str | None = None,
    options: IngestOptions | None = None,
) -> Iterator[Line]:
    """Add to the table what an earlier run for it did not score. Returns the inputs' lines."""
    inputs = distinct_inputs(paths, options, out)
    with Executor() as executor:
        executor.expect(len(inputs))
        return Scoring(executor, model, comments, rater).into_table(inputs, out).lines()


def distinct_inputs(
    paths: Sequence[str], options: IngestOptions | None, *outputs: Location | None
) -> list[Input]:
    """Each once. None of them is one of the outputs."""
    if not paths:
        raise Refusal("Name the images to score.")
    for out in filter(None, outputs):
        check_is_no_input(out, map(Location.of, paths))
    inputs = list(dict.fromkeys(list_inputs(paths, options)))
    for out in filter(None, outputs):
        check_is_no_input(out, files_of(inputs))
    return inputs


def load_scorer(model: str, rater: str | None) -> "Predictor":
    predictor = kallos.load(registry.bundle_of(model), "cpu")
    predictor.scorer  # noqa: B018  A model that gives no scores is refused once, not for each file.
    check_rater(predictor.describe(), rater)
    return predictor


class Scoring:
    """One model's scores of what one command names."""

    def __init__(
        self, executor: Executor, model: str, comments: Sequence[str], rater: str | None
    ) -> None:
        self.executor, self.comments, self.rater = executor, comments, rater
        self.folder = registry.bundle_of(model)

    @cached_property
    def predictor(self) -> "Predictor":
        return load_scorer(str(self.folder), self.rater)

    def into_table(self, inputs: list[Input], out: Location) -> Recorded:
        ScoreTable.open(out)
        journal = Journal.open(out, bundle.digest(self.folder), self.comments, self.rater)
        missing = journal.lacks(inputs)
        say(f"Scoring {len(missing)} of {len(inputs)} images")
        if missing:
            journal.record(missing, self.lines(missing))
        recorded = journal.of(inputs)
        # Opened again, because scoring may have taken hours.
        if kept := ScoreTable.open(out).add(inputs, recorded.lines):
            say(f"Kept the earlier rows of {kept} other images")
        return recorded

    def lines(self, inputs: list[Input]) -> Iterator[Line]:
        predictor, comments, rater = self.predictor, self.comments, self.rater or ""
        preprocessing, columns = predictor.card.preprocessing, predictor.feature_columns
        precision = predictor.settle_precision(self.executor.device)
        cache = FileCache.open({column.name: column.cache_key(precision) for column in columns})
        keeps = len(inputs) <= _MOST_IMAGES_TO_KEEP

        def decode(image: bytes | None, own_comments: Sequence[str]) -> tuple[Row, str | None]:
            def request(image: bytes | None) -> Row:
                return preprocessing.request(image, [*own_comments, *comments])

            row, key = (request(None), None) if image is None else cache.row(image, request)
            return row | {"rater": rater}, key if keeps else None

        with cache.filling() as keep:
            for line in answer_each(self.executor, predictor, inputs, decode, _answer, "Scoring"):
                if "features" in line:
                    keep(*line.pop("features"))
                yield line


def _answer(predictor: "Predictor", batch: list[Any]) -> list[Any]:
    """A row that came with a key takes its features back, for the cache."""
    pairs = ((decoded, None) if isinstance(decoded, Exception) else decoded for decoded in batch)
    prepared, keys = zip(*pairs, strict=True)
    rows = predictor.with_features(prepared)
    return [
        {**reply, "features": (key, row)} if key and not isinstance(reply, Exception) else reply
        for reply, key, row in zip(predictor.score_rows(rows), keys, rows, strict=True)
    ]
