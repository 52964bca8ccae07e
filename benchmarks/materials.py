"""What the cases work on: the user's real photos and comments, or synthetic stand-ins."""

import io
import itertools
import json
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cluster.data.dataset import DataSet
from cluster.executor import Executor, in_threads
from cluster.storage import Location
from kallos import bundle
from kallos.compute.onnx_export import export_task
from kallos.data.comments import Cleaning, CleaningSettings
from kallos.synthetic.photos import draw_photo, write_photos
from pipelines.ingest.job import Source, list_source, open_data
from pipelines.ingest.listing import IngestOptions
from training.parts import pin_parts
from training.preparation import Prepared, prepare
from training.recipe import Recipe, load_recipe

_SYNTHETIC_PHOTOS = 500


@dataclass
class Materials:
    scratch: Path
    photo_table: Path | None
    comment_table: Path | None
    rated_tables: list[Path] | None = None

    @cached_property
    def table(self) -> Path:
        if self.photo_table:
            return self.photo_table.absolute()
        table = write_photos(self.scratch / "synthetic", _SYNTHETIC_PHOTOS)
        for file in (table.parent / "images").iterdir():
            Image.open(file).resize((500, 400)).save(file, "JPEG", quality=90)
        return table

    @cached_property
    def photos(self) -> dict[Path, str | None]:
        """Each with its given split."""
        entries = list_source(Location.of(self.table), IngestOptions()).entries
        return {Path(str(entry.image)): entry.split for entry in entries if entry.image}

    @cached_property
    def comments(self) -> list[list[str]]:
        """Each photo's, already cleaned, so that the baselines read the same text."""
        rng = np.random.default_rng(0)
        if not self.comment_table:
            lengths = rng.lognormal(3.9, 1, 2000).astype(int)
            return [["the light falls well here"] * (1 + words // 5) for words in lengths]
        entries = list_source(Location.of(self.comment_table), IngestOptions()).entries
        cleaning = Cleaning(settings=CleaningSettings())
        kept = (cleaning.apply(entries[i].comments) for i in rng.permutation(len(entries)))
        return list(itertools.islice(filter(None, kept), 2000))

    def rated(self, comments: list[list[str]]) -> DataSet:
        """A training row for each entry of `comments`, and four val rows. The votes are made up."""
        photos = iter(self.photos)
        splits = ["train"] * len(comments) + ["val"] * 4
        lines = [
            {"image": str(next(photos)), "comments": said, "split": split}
            | {f"votes_{n}": votes for n, votes in enumerate(draw_photo(index, False).votes, 1)}
            for index, (split, said) in enumerate(zip(splits, itertools.cycle(comments)))
        ]
        (table := self.scratch / "rated.jsonl").write_text("\n".join(map(json.dumps, lines)))
        with Executor() as executor:
            return open_data(Source(str(table)), executor)

    def prepared(self, name: str, dataset: DataSet, **values: Any) -> tuple[Recipe, Prepared]:
        recipe = load_recipe(name, values)
        return recipe, prepare(recipe, dataset, pin_parts([recipe]))

    def bundle(self, recipe: str, name: str | None = None, **values: Any) -> Path:
        """Pretrained encoders under an untrained head, which costs the same to run."""
        name = name or recipe
        if not (folder := self.scratch / name).exists():
            _, prepared = self.prepared(recipe, self.rated(self.comments[:16]), **values)
            bundle.save(prepared.task, folder, name, prepared.seen, {})
            bundle.write_graphs(folder, export_task(prepared.task))
        return folder

    def jpegs(self, count: int) -> Path:
        """A table of `count` distinct synthetic JPEGs of 640 by 480, each rated for its brightness.

        The files are in the folder `images` beside it.
        """
        if not (table := self.scratch / f"jpegs-{count}" / "ratings.csv").exists():
            (table.parent / "images").mkdir(parents=True)
            lines = in_threads(lambda number: _write_jpeg(table.parent, number), range(count))
            table.write_text("image,score\n" + "".join(lines))
        return table

    def large_jpeg(self) -> bytes:
        """12 megapixels, with grain, so that it is as costly to decode as a camera's."""
        photo = np.asarray(Image.open(next(iter(self.photos))).convert("RGB").resize((4000, 3000)))
        grain = np.random.default_rng(0).integers(-6, 7, (3000, 4000, 1), dtype=np.int16)
        file, grainy = io.BytesIO(), (photo + grain).clip(0, 255).astype(np.uint8)
        Image.fromarray(grainy).save(file, "JPEG", quality=90)
        return file.getvalue()


def _write_jpeg(folder: Path, number: int) -> str:
    """Blotches under a grain that brings the file to a photo's 80 kB. Returns its table line."""
    rng, name = np.random.default_rng(number), f"images/{number:06}.jpg"
    blotches = rng.integers(rng.integers(96, 225), size=(12, 16, 3), dtype=np.uint8)
    smooth = Image.fromarray(blotches).resize((640, 480), Image.Resampling.BILINEAR)
    Image.fromarray(np.asarray(smooth) + _grain()).save(folder / name, quality=85)
    return f"{name},{blotches.mean() / 12:.2f}\n"


@cache
def _grain() -> np.ndarray:
    return np.random.default_rng(0).integers(24, size=(480, 640, 1), dtype=np.uint8).repeat(3, 2)
