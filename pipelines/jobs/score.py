"""The score job: a line for each image, with its prediction or its error."""

from collections.abc import Iterator, Sequence

from cluster import registry
from cluster.console import say
from cluster.data.image_files import Input, list_inputs
from cluster.storage import Location
from kallos import bundle
from kallos.data.rows import Row
from kallos.errors import Refusal
from kallos.predictor import Predictor
from pipelines.jobs.per_image import answer_each
from pipelines.jobs.score_journal import Journal
from pipelines.output.overwriting import check_is_no_input
from pipelines.output.score_table import Line, ScoreTable


def score(model: str, paths: Sequence[str], comments: Sequence[str]) -> Iterator[Line]:
    if not paths and not comments:
        raise Refusal("Name the images to score, or for a model of comments alone give --comment.")
    inputs = list_inputs(paths)
    predictor = _scorer(model)
    if not paths:
        return iter([{"image": None, **predictor.score(None, comments)}])
    return _lines(predictor, inputs, comments)


def score_to_file(
    model: str, paths: Sequence[str], comments: Sequence[str], out: Location
) -> Iterator[Line]:
    """Add to the table what an earlier run for it did not score. Returns the inputs' lines."""
    if not paths:
        raise Refusal("Name the images to score.")
    inputs = list(dict.fromkeys(list_inputs(paths)))
    check_is_no_input(out, (item.file for item in inputs))
    ScoreTable.open(out)
    folder = registry.bundle_of(model)
    journal = Journal.open(out, bundle.digest(folder), comments)
    missing = journal.lacks(inputs)
    say(f"Scoring {len(missing)} of {len(inputs)} images")
    if missing:
        journal.record(missing, _lines(_scorer(str(folder)), missing, comments))
    # Opened again, because scoring may have taken hours.
    if kept := ScoreTable.open(out).add(inputs, lambda: journal.lines(inputs)):
        say(f"Kept the earlier rows of {kept} other images")
    return journal.lines(inputs)


def _scorer(model: str) -> Predictor:
    predictor = Predictor(registry.bundle_of(model), "cpu")
    predictor.scorer  # noqa: B018  A model that gives no scores is refused once, not for each file.
    return predictor


def _lines(predictor: Predictor, inputs: list[Input], comments: Sequence[str]) -> Iterator[Line]:
    preprocessing = predictor.card.preprocessing

    def decode(image: bytes) -> Row:
        return preprocessing.request(image, comments)

    return answer_each(predictor, inputs, decode, Predictor.score_rows, "Scoring")
