"""The explain job: a heat map of the regions that raise an image's score."""

from collections.abc import Sequence

import kallos
from cluster import registry
from cluster.data.image_files import read_image
from cluster.executor import device_here
from cluster.storage import Location
from kallos.errors import Refusal
from kallos.visuals.overlays import as_png
from pipelines.output.overwriting import check_is_no_input


def explain(
    model: str, image: str, out: Location, attribute: str | None, comments: Sequence[str]
) -> None:
    source = Location.of(image)
    check_is_no_input(out, [source])
    predictor = kallos.load(registry.bundle_of(model), device_here())
    try:
        picture = predictor.explain(read_image(source), attribute, comments)
    except Refusal as error:
        raise Refusal(f"{image}: {error}") from error
    out.write(as_png(picture))
