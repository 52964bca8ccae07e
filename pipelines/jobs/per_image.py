"""A model's answer for each of many image files, as scoring and captioning need it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from cluster.console import progress_bar
from cluster.data.image_files import Input, read_image
from cluster.executor import Executor
from cluster.storage import Location
from kallos.errors import attempt
from kallos.predictor import Predictor
from pipelines.output.score_table import Line

_FILES_A_TASK = 16


def answer_each(
    predictor: Predictor,
    inputs: Sequence[Input],
    decode: Callable[[bytes], Any],
    answer: Callable[[Predictor, list[Any]], Sequence[Mapping[str, Any] | Exception]],
    label: str,
) -> Iterator[Line]:
    """`answer` gets a batch of what `decode` made of each file, or of its error."""

    def read(files: list[Location]) -> list[list[Any]]:
        return [[attempt(lambda file: decode(read_image(file)), file) for file in files]]

    files = [item.file for item in inputs]
    chunks = [files[at : at + _FILES_A_TASK] for at in range(0, len(files), _FILES_A_TASK)]
    local = any(file.is_local for file in files)
    with Executor() as executor, progress_bar(label, len(files)) as show:
        batches = executor.run_model(predictor, chunks, read, answer, len(files), local)
        outcomes = (outcome for batch in batches for outcome in batch)
        for done, (item, outcome) in enumerate(zip(inputs, outcomes, strict=True), 1):
            fields = {"error": str(outcome)} if isinstance(outcome, Exception) else outcome
            yield {"image": item.name, **fields}
            show(done)
