"""A model's answer for each of many images, as scoring and captioning need it."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from cluster.console import progress_bar
from cluster.data.containers import Member, in_chunks, read_images
from cluster.executor import Executor
from kallos.errors import Refusal, attempt
from kallos.predictor import Predictor
from pipelines.jobs.inputs import Input, files_of
from pipelines.output.score_table import Line

_IMAGES_A_BATCH = 16
# Neighbours in a container are read together, so a task is worth more of them than of files.
_MEMBERS_A_TASK = 64


def answer_each(
    predictor: Predictor,
    inputs: Sequence[Input],
    decode: Callable[[bytes | None, Sequence[str]], Any],
    answer: Callable[[Predictor, list[Any]], Sequence[Mapping[str, Any] | Exception]],
    label: str,
) -> Iterator[Line]:
    """`answer` gets a batch of what `decode` made of each image and its comments, or its error."""

    def decoded(items: list[Input]) -> Iterator[Any]:
        images = read_images(item.image for item in items if item.image and not item.fault)
        for item in items:
            image = Refusal(item.fault) if item.fault else next(images) if item.image else None
            yield image if isinstance(image, Refusal) else attempt(decode, image, item.comments)

    def read(items: list[Input]) -> Iterator[list[Any]]:
        rest = decoded(items)
        while batch := list(itertools.islice(rest, _IMAGES_A_BATCH)):
            yield batch

    size = _MEMBERS_A_TASK if isinstance(inputs[0].image, Member) else _IMAGES_A_BATCH
    chunks = list(in_chunks(inputs, lambda item: item.image, size))
    local = any(file.is_local for file in files_of(inputs))
    with Executor() as executor, progress_bar(label, len(inputs)) as show:
        batches = executor.run_model(predictor, chunks, read, answer, len(inputs), local)
        outcomes = (outcome for batch in batches for outcome in batch)
        for done, (item, outcome) in enumerate(zip(inputs, outcomes, strict=True), 1):
            fields = {"error": str(outcome)} if isinstance(outcome, Exception) else outcome
            yield {"image": item.name, **({"id": item.id} if item.id else {}), **fields}
            show(done)
