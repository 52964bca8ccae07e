"""The caption and explain jobs: what a model says of an image, and where it looked."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

import kallos
from cluster import registry
from cluster.data.image_files import list_inputs, read_image
from cluster.storage import Location
from kallos.errors import Refusal
from kallos.visuals.overlays import as_png
from pipelines.output.overwriting import check_is_no_input


def caption(
    model: str, paths: Sequence[str], beam: int | None, pictures: Location | None
) -> Iterator[dict[str, Any]]:
    inputs = list_inputs(paths)
    predictor = kallos.load(registry.bundle_of(model))
    predictor.captioner  # noqa: B018  A model without one is refused once, not for each file.
    for number, item in enumerate(inputs, 1):
        try:
            line = predictor.caption(data := read_image(item.file), beam)
        except Refusal as error:
            yield {"image": item.name, "error": str(error)}
            continue
        if pictures:
            # Numbered, because files in different folders may share a name.
            file = pictures / f"{number}-{PurePosixPath(item.file.name).stem}.attention.png"
            check_is_no_input(file, (other.file for other in inputs))
            file.write(as_png(predictor.attention(data, beam)))
            line["attention"] = file.uri
        yield {"image": item.name} | line


def explain(
    model: str, image: str, out: Location, attribute: str | None, comments: Sequence[str]
) -> None:
    source = Location.of(image)
    check_is_no_input(out, [source])
    predictor = kallos.load(registry.bundle_of(model))
    try:
        picture = predictor.explain(read_image(source), attribute, comments)
    except Refusal as error:
        raise Refusal(f"{image}: {error}") from error
    out.write(as_png(picture))
