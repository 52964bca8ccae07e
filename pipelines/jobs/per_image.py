"""A model's answer for each of many images, as scoring and captioning need it."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from cluster.console import progress_bar
from cluster.data.containers import Member, file_of, in_chunks, read_images
from cluster.executor import FEWEST_IMAGES_FOR_PROCESSES, Executor, Model
from kallos.errors import Refusal, attempt
from pipelines.jobs.inputs import Input
from pipelines.output.score_table import Line

Decode = Callable[[bytes | None, Sequence[str]], Any]

_IMAGES_A_BATCH = 32
# A few files are shared out finely. Among many, and in a container, a task is worth more of them.
_FILES_A_TASK, _MANY_A_TASK = 16, 64


def answer_each(
    executor: Executor,
    model: Model,
    inputs: Sequence[Input],
    decode: Decode,
    answer: Callable[[Any, list[Any]], Sequence[Mapping[str, Any] | Exception]],
    label: str,
) -> Iterator[Line]:
    """`answer` gets a batch of what `decode` made of each image and its comments, or its error."""
    tasks, read, local = _tasks(inputs), _reader(decode), _reads_local_files(inputs)
    batches = executor.run_model(model, tasks, read, answer, len(inputs), local, join=True)
    for item, outcome in zip(inputs, _counted(batches, label, len(inputs)), strict=True):
        fields = {"error": str(outcome)} if isinstance(outcome, Exception) else outcome
        yield {"image": item.name, **({"id": item.id} if item.id else {}), **fields}


def decode_each(
    executor: Executor, inputs: Sequence[Input], decode: Decode, label: str
) -> Iterator[Any]:
    """What `decode` makes of each image and its comments, or its error."""
    local = _reads_local_files(inputs)
    batches = executor.read(_reader(decode), _tasks(inputs), len(inputs), local)
    return _counted(batches, label, len(inputs))


def _tasks(inputs: Sequence[Input]) -> list[list[Input]]:
    are_many = len(inputs) >= FEWEST_IMAGES_FOR_PROCESSES or isinstance(inputs[0].image, Member)
    size = _MANY_A_TASK if are_many else _FILES_A_TASK
    return list(in_chunks(inputs, lambda item: item.image, size))


def _reader(decode: Decode) -> Callable[[list[Input]], Iterator[list[Any]]]:
    def decoded(items: list[Input]) -> Iterator[Any]:
        images = read_images(item.image for item in items if item.image and not item.fault)
        for item in items:
            image = Refusal(item.fault) if item.fault else next(images) if item.image else None
            yield image if isinstance(image, Refusal) else attempt(decode, image, item.comments)

    def read(items: list[Input]) -> Iterator[list[Any]]:
        rest = decoded(items)
        while batch := list(itertools.islice(rest, _IMAGES_A_BATCH)):
            yield batch

    return read


def _reads_local_files(inputs: Sequence[Input]) -> bool:
    return any(file_of(item.image).is_local for item in inputs if item.image)


def _counted(batches: Iterator[Sequence[Any]], label: str, total: int) -> Iterator[Any]:
    done = 0
    with progress_bar(label, total) as show:
        for batch in batches:
            yield from batch
            show(done := done + len(batch))
