"""The score job: a line for each image, with its prediction or its error."""

from collections.abc import Iterator, Sequence

from cluster import registry
from cluster.console import say
from cluster.storage import Location
from kallos import bundle
from kallos.data.rows import Row
from kallos.errors import Refusal
from kallos.predictor import Predictor
from kallos.tasks.predictions import check_rater
from pipelines.ingest.listing import IngestOptions
from pipelines.jobs.inputs import Input, files_of, list_inputs
from pipelines.jobs.per_image import answer_each
from pipelines.jobs.score_journal import Journal
from pipelines.output.overwriting import check_is_no_input
from pipelines.output.score_table import Line, ScoreTable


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
    inputs = list_inputs(paths, options)
    predictor = _scorer(model, rater)
    if not paths:
        return iter([{"image": None, **predictor.score(None, comments)}])
    return _lines(predictor, inputs, comments, rater)


def score_to_file(
    model: str,
    paths: Sequence[str],
    comments: Sequence[str],
    out: Location,
    rater: str | None = None,
    options: IngestOptions | None = None,
) -> Iterator[Line]:
    """Add to the table what an earlier run for it did not score. Returns the inputs' lines."""
    if not paths:
        raise Refusal("Name the images to score.")
    check_is_no_input(out, map(Location.of, paths))
    inputs = list(dict.fromkeys(list_inputs(paths, options)))
    check_is_no_input(out, files_of(inputs))
    ScoreTable.open(out)
    folder = registry.bundle_of(model)
    journal = Journal.open(out, bundle.digest(folder), comments, rater)
    missing = journal.lacks(inputs)
    say(f"Scoring {len(missing)} of {len(inputs)} images")
    if missing:
        journal.record(missing, _lines(_scorer(str(folder), rater), missing, comments, rater))
    # Opened again, because scoring may have taken hours.
    if kept := ScoreTable.open(out).add(inputs, lambda: journal.lines(inputs)):
        say(f"Kept the earlier rows of {kept} other images")
    return journal.lines(inputs)


def _scorer(model: str, rater: str | None) -> Predictor:
    predictor = Predictor(registry.bundle_of(model), "cpu")
    predictor.scorer  # noqa: B018  A model that gives no scores is refused once, not for each file.
    check_rater(predictor.describe(), rater)
    return predictor


def _lines(
    predictor: Predictor, inputs: list[Input], comments: Sequence[str], rater: str | None
) -> Iterator[Line]:
    preprocessing = predictor.card.preprocessing

    def decode(image: bytes | None, own_comments: Sequence[str]) -> Row:
        return preprocessing.request(image, [*own_comments, *comments]) | {"rater": rater or ""}

    return answer_each(predictor, inputs, decode, Predictor.score_rows, "Scoring")
