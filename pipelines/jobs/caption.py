"""The caption job: a comment for each image, and optionally where the model looked."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

from cluster import registry
from cluster.executor import Executor
from cluster.storage import Location
from kallos.data.rows import Row
from kallos.predictor import Predictor
from kallos.visuals.overlays import as_png
from pipelines.jobs.inputs import files_of, list_inputs
from pipelines.jobs.per_image import answer_each
from pipelines.output.overwriting import check_is_no_input
from pipelines.output.score_table import Line


def caption(
    model: str, paths: Sequence[str], beam: int | None, pictures: Location | None
) -> Iterator[Line]:
    inputs = list_inputs(paths)
    predictor = Predictor(registry.bundle_of(model), "cpu")
    predictor.captioner  # noqa: B018  A model without one is refused once, not for each file.
    preprocessing = predictor.card.preprocessing

    def decode(image: bytes | None, _: Sequence[str]) -> tuple[Row, bytes | None]:
        return preprocessing.request(image), image if pictures else None

    def answer(predictor: Predictor, batch: list[Any]) -> list[Any]:
        rows = [decoded if isinstance(decoded, Exception) else decoded[0] for decoded in batch]
        return [
            {**said, "attention": as_png(predictor.attention(decoded[1], beam))}
            if pictures and not isinstance(said, Exception)
            else said
            for decoded, said in zip(batch, predictor.caption_rows(rows, beam), strict=True)
        ]

    files = files_of(inputs)

    def lines() -> Iterator[Line]:
        with Executor() as executor:
            yield from answer_each(executor, predictor, inputs, decode, answer, "Captioning")

    for number, (item, line) in enumerate(zip(inputs, lines(), strict=True), 1):
        if pictures and "attention" in line:
            # Numbered, because files in different folders may share a name.
            file = pictures / f"{number}-{PurePosixPath(item.name).stem}.attention.png"
            check_is_no_input(file, files)
            file.write(line["attention"])
            line["attention"] = file.uri
        yield line
