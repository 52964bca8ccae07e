"""The expand job: generate unrated paintings for pre-training, and measure how real they look."""

import json
import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from pydantic import Field

from cluster.console import progress_bar, say
from cluster.data.dataset import DataSet, is_data_set
from cluster.data.manifest import SPLITS
from cluster.data.row_reader import squares_of
from cluster.data.selection import Piece
from cluster.executor import Executor
from cluster.storage import Location
from kallos.data.views import View
from kallos.errors import Refusal, or_raise
from kallos.settings import Settings
from kallos.synthetic import expansion
from kallos.visuals.overlays import as_png
from pipelines.ingest import job, writing
from pipelines.ingest.listing import Entry, Listing, Rejection

_IMAGES_A_PASS = 4
_IMAGES_TO_EXTRACT = 32
_PROMPTS_A_TASK = 64
_PAINTED, _WITHHELD = "png", "withheld"
# Each with its image's number.
_Prompts = list[tuple[int, str]]


class ExpandOptions(Settings):
    count: int = Field(ge=2, le=10**6)
    # A diffusers text-to-image model: a hub name or a folder.
    generator: str = "stable-diffusion-v1-5/stable-diffusion-v1-5"
    size: int = Field(512, ge=16, multiple_of=8)
    steps: int = Field(30, ge=1)
    guidance: float = Field(7.5, ge=0)
    seed: int = Field(0, ge=0)
    extractor: str = "facebook/dinov2-small"


class Expanded(job.Ingested):
    generated: bool = True
    generator: str
    # Both are None unless real paintings were given.
    frechet_distance: float | None = None
    feature_extractor: str | None = None


def expand(options: ExpandOptions, out: Location, real_data: job.Data | None) -> Expanded:
    expansion.check_diffusers_is_installed()
    out.check_writable()
    writing.check_destination(out)
    if is_data_set(out) and not DataSet.open(out).manifest.generated:
        raise Refusal(f"{out} holds a data set of real images. Choose another --out.")
    # Hidden, so that ingesting `out` as a folder never takes these for real paintings.
    folder = out / ".generated"
    _check_same_plan(options, folder)
    with Executor() as executor:
        executor.require_shared(out, "--out")
        real = job.open_data(real_data, executor) if real_data else None
        # The real side comes first, so that a fault in it shows before hours of generating.
        extractor = _Extractor(options.extractor)
        real_features = _gaussian(extractor, real, executor) if real else None
        prompts = expansion.prompts(options.count, options.seed)
        _generate_missing(options, prompts, folder, executor)
        dataset = job.store(_listing(prompts, folder), out, executor)
        made = Expanded(**dict(job.summarise(dataset)), generator=options.generator)
        if real is None or real_features is None:
            say("Give --real, a folder or data set of real paintings, for the Fréchet distance.")
            return made
        features = _gaussian(extractor, dataset, executor)
    made.frechet_distance = distance = expansion.frechet_distance(features, real_features)
    made.feature_extractor, real_rows = options.extractor, sum(real.manifest.splits.values())
    say(f"Fréchet distance to {real_rows} real images: {distance:.2f}, by {options.extractor}")
    return made


def _check_same_plan(options: ExpandOptions, folder: Location) -> None:
    plan, file = options.model_dump(exclude={"count", "extractor"}), folder / "plan.json"
    if len(folder.files()) > 1 and file.is_file():
        for key, was in json.loads(file.read()).items():
            if plan[key] != was:
                raise Refusal(f"{folder.parent} was begun with {key} {was}. Choose another --out.")
    file.write(json.dumps(plan).encode())


def _file(folder: Location, number: int, ending: str) -> Location:
    return folder / f"{number:07}.{ending}"


def _generate_missing(
    options: ExpandOptions, prompts: list[str], folder: Location, executor: Executor
) -> None:
    present = set(folder.files())
    missing = [
        (number, prompt)
        for number, prompt in enumerate(prompts)
        if present.isdisjoint(_file(folder, number, ending) for ending in (_PAINTED, _WITHHELD))
    ]
    say(f"Generating {len(missing)} of {len(prompts)} images")
    if not missing:
        return

    def in_passes(chunk: _Prompts) -> list[_Prompts]:
        return [chunk[at : at + _IMAGES_A_PASS] for at in range(0, len(chunk), _IMAGES_A_PASS)]

    def paint(generator: expansion.Generator, batch: _Prompts) -> int:
        numbers, texts = zip(*batch, strict=True)
        for number, image in zip(numbers, generator.paint(numbers, texts), strict=True):
            ending, content = (_PAINTED, as_png(image)) if image else (_WITHHELD, b"withheld")
            _file(folder, number, ending).write(content)
        return len(batch)

    generator = expansion.Generator(
        options.generator, options.size, options.steps, options.guidance, options.seed
    )
    chunks = [missing[at : at + _PROMPTS_A_TASK] for at in range(0, len(missing), _PROMPTS_A_TASK)]
    done = 0
    with progress_bar("Generating", len(missing)) as show:
        # Each denoising step costs as much as a pass over another image.
        for painted in executor.run_model(
            generator, chunks, in_passes, paint, len(missing) * options.steps
        ):
            show(done := done + painted)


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
        encoder.requires_grad_(False)
        return lambda pixels: encoder(torch.tensor(pixels, device=device)).pooled.cpu().numpy()


def _gaussian(
    extractor: _Extractor, dataset: DataSet, executor: Executor
) -> tuple[np.ndarray, np.ndarray]:
    selection = dataset.select(*SPLITS)
    if not dataset.manifest.has_images or len(selection) < 2:
        raise Refusal(f"A Fréchet distance needs two or more images in {dataset.location}.")

    def read(piece: Piece) -> list[np.ndarray]:
        rows = squares_of(piece, View(expansion.EXTRACTOR_SIZE)).values()
        pixels = np.stack([or_raise(row)["pixels"] for row in rows])
        return np.split(pixels, range(_IMAGES_TO_EXTRACT, len(pixels), _IMAGES_TO_EXTRACT))

    return expansion.gaussian_of(
        executor.run_model(extractor, selection.pieces, read, operator.call, len(selection))
    )
