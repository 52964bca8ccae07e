"""The expand job: generate unrated paintings for pre-training, and measure how real they look."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pydantic import Field

from cluster import capacity
from cluster.console import progress_bar, say
from cluster.data.dataset import SPLITS, DataSet, is_data_set
from cluster.data.row_reader import squares_of
from cluster.ray_session import ray_session
from cluster.storage import Location
from kallos.data.rows import Rows, column, count
from kallos.errors import Refusal
from kallos.settings import Settings
from kallos.synthetic import expansion
from kallos.visuals.overlays import as_png
from pipelines.ingest import job, shards
from pipelines.ingest.listing import Entry, Listing, Rejection
from training.inference import run_model

_IMAGES_A_PASS = 4
_PROMPTS_A_TASK = 64
_PAINTED, _WITHHELD = "png", "withheld"


class ExpandOptions(Settings):
    count: int = Field(ge=2, le=10**6)
    # A diffusers text-to-image model: a hub name or a folder.
    generator: str = "stable-diffusion-v1-5/stable-diffusion-v1-5"
    size: int = Field(512, ge=16, multiple_of=8)
    steps: int = Field(30, ge=1)
    guidance: float = Field(7.5, ge=0)
    seed: int = Field(0, ge=0)
    extractor: str = "facebook/dinov2-small"


def expand(
    options: ExpandOptions, out: Location, open_real: Callable[[], DataSet] | None
) -> dict[str, Any]:
    expansion.check_diffusers_is_installed()
    out.check_writable()
    shards.check_destination(out)
    if is_data_set(out) and not DataSet.open(out).manifest.generated:
        raise Refusal(f"{out} holds a data set of real images. Choose another --out.")
    # Hidden, so that ingesting `out` as a folder never takes these for real paintings.
    folder = out / ".generated"
    _check_same_plan(options, folder)
    with ray_session():
        capacity.require_shared(out, "--out")
        real = open_real() if open_real else None
        # The real side comes first, so that a fault in it shows before hours of generating.
        extractor = _Extractor(options.extractor)
        real_features = _gaussian(extractor, real) if real else None
        prompts = expansion.prompts(options.count, options.seed)
        _generate_missing(options, prompts, folder)
        dataset = job.store(_listing(prompts, folder), out)
        summary = job.summarise(dataset) | {"generated": True, "generator": options.generator}
        if real is None or real_features is None:
            say("Give --real, a folder or data set of real paintings, for the Fréchet distance.")
            return summary
        distance = expansion.frechet_distance(_gaussian(extractor, dataset), real_features)
    real_rows = sum(real.manifest.splits.values())
    say(f"Fréchet distance to {real_rows} real images: {distance:.2f}, by {options.extractor}")
    return summary | {"frechet_distance": distance, "feature_extractor": options.extractor}


def _check_same_plan(options: ExpandOptions, folder: Location) -> None:
    plan, file = options.model_dump(exclude={"count", "extractor"}), folder / "plan.json"
    if len(folder.files()) > 1 and file.is_file():
        for key, was in json.loads(file.read()).items():
            if plan[key] != was:
                raise Refusal(f"{folder.parent} was begun with {key} {was}. Choose another --out.")
    file.write(json.dumps(plan).encode())


def _file(folder: Location, number: int, ending: str) -> Location:
    return folder / f"{number:07}.{ending}"


def _generate_missing(options: ExpandOptions, prompts: list[str], folder: Location) -> None:
    present = set(folder.files())
    missing = [
        (number, prompt)
        for number, prompt in enumerate(prompts)
        if present.isdisjoint(_file(folder, number, ending) for ending in (_PAINTED, _WITHHELD))
    ]
    say(f"Generating {len(missing)} of {len(prompts)} images")
    if not missing:
        return

    def as_rows(chunk: list[tuple[int, str]]) -> Iterator[Rows]:
        numbers, texts = zip(*chunk, strict=True)
        yield {"number": column(numbers), "prompt": column(texts)}

    def paint(generator: expansion.Generator, rows: Rows) -> Rows:
        numbers, texts = rows["number"].tolist(), rows["prompt"].tolist()
        for number, image in zip(numbers, generator.paint(numbers, texts), strict=True):
            ending, content = (_PAINTED, as_png(image)) if image else (_WITHHELD, b"withheld")
            _file(folder, number, ending).write(content)
        return {"number": rows["number"]}

    generator = expansion.Generator(
        options.generator, options.size, options.steps, options.guidance, options.seed
    )
    chunks = [missing[at : at + _PROMPTS_A_TASK] for at in range(0, len(missing), _PROMPTS_A_TASK)]
    done = 0
    with progress_bar("Generating", len(missing)) as show:
        for rows in run_model(generator, chunks, as_rows, paint, _IMAGES_A_PASS):
            show(done := done + count(rows))


def _listing(prompts: list[str], folder: Location) -> Listing:
    listing, present = Listing(generated=True), set(folder.files())
    for number, prompt in enumerate(prompts):
        name, file = f"{number}: {prompt}", _file(folder, number, _PAINTED)
        if file in present:
            listing.entries.append(Entry(name, [None], image=file, split="train"))
        else:
            reason = "the generator's safety filter withheld it"
            listing.rejected.append(Rejection(None, name, reason, is_expected=True))
    return listing


@dataclass
class _Extractor:
    name: str

    def to(self, device: str) -> Callable[[np.ndarray], np.ndarray]:
        encoder = expansion.feature_extractor(self.name).to(device)
        return lambda pixels: encoder(torch.tensor(pixels, device=device)).pooled.cpu().numpy()


def _gaussian(extractor: _Extractor, dataset: DataSet) -> tuple[np.ndarray, np.ndarray]:
    selection = dataset.select(*SPLITS)
    if not dataset.manifest.has_images or len(selection) < 2:
        raise Refusal(f"A Fréchet distance needs two or more images in {dataset.location}.")
    batches = run_model(
        extractor,
        selection.pieces,
        lambda piece: squares_of(piece, expansion.EXTRACTOR_SIZE),
        lambda extract, rows: {"features": extract(rows["pixels"])},
    )
    return expansion.gaussian_of(rows["features"] for rows in batches)
