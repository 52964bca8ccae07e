"""Time and memory for the same synthetic images in a folder, in Parquet and in tars.

The images are tiny and the encoder costs next to nothing, so that reading is what is measured.
"""

import io
import json
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image
from pyarrow import parquet

from benchmarks.materials import Materials
from benchmarks.scaling import FLAT, forget_scored_files, measure_command
from benchmarks.timing import Figure

# Both are enough for the work to leave the command's own process.
_FEW, _MANY = 5_000, 50_000
_IMAGES_A_TAR = 5_000
_TINY = ("model.encoder=timm/test_resnet", "model.pretrained=false", "model.image_size=32")


def ingest_from_containers(materials: Materials) -> Iterator[Figure]:
    def arguments(source: Path) -> list[object]:
        # Each into a data set of its own, so that none reuses the images of another.
        return ["ingest", source, "--out", source.with_name(f"{source.name}-set")]

    return _compare(materials, "ingest", arguments)


def score_from_containers(materials: Materials) -> Iterator[Figure]:
    settings = [f"--set={setting}" for setting in _TINY]
    data = _sources(materials, 200)["a folder"]
    measure_command("train", "quick-tiny", *settings, "--data", data, "--name", "tiny")

    def arguments(source: Path) -> list[object]:
        # Every form holds the same files, whose features the first would leave for the others.
        forget_scored_files()
        return ["score", "tiny", source, "--out", source.with_name(f"{source.name}-scores.jsonl")]

    return _compare(materials, "score", arguments)


def _compare(
    materials: Materials, command: str, arguments: Callable[[Path], list[object]]
) -> Iterator[Figure]:
    few, many = _sources(materials, _FEW), _sources(materials, _MANY)
    baseline, _ = measure_command(*arguments(many.pop("a folder")))
    for form, source in many.items():
        seconds, large = measure_command(*arguments(source))
        case = f"Time of `{command}` on {_MANY:,} images, in a folder and in {form}"
        yield Figure(case, f"{baseline:.0f} s", f"{seconds:.0f} s", seconds / baseline, at_most=1)
        _, small = measure_command(*arguments(few[form]))
        case = f"Peak memory of `{command}` on {_FEW:,} and {_MANY:,} images in {form}"
        yield Figure(case, f"{small:,.0f} MB", f"{large:,.0f} MB", large / small, at_most=FLAT)


def _sources(materials: Materials, count: int) -> dict[str, Path]:
    root = materials.scratch / f"containers-{count}"
    sources = {"a folder": root / "files", "Parquet": root / "parquet", "tars": root / "tars"}
    if root.exists():
        return sources
    for folder in sources.values():
        folder.mkdir(parents=True)
    images = {f"{number:05}": _jpeg(number) for number in range(count)}
    for key, image in images.items():
        (sources["a folder"] / f"{key}.jpg").write_bytes(image)
    lines = "".join(f"{key}.jpg,{int(key) % 10}\n" for key in images)
    (sources["a folder"] / "metadata.csv").write_text("file_name,score\n" + lines)
    rows = [
        {"image": {"bytes": image, "path": f"{key}.jpg"}, "score": int(key) % 10}
        for key, image in images.items()
    ]
    # Hugging Face writes images a hundred to a row group.
    file = sources["Parquet"] / "train.parquet"
    parquet.write_table(pa.Table.from_pylist(rows), file, row_group_size=100)
    for start in range(0, count, _IMAGES_A_TAR):
        with tarfile.open(sources["tars"] / f"{start:05}.tar", "w") as tar:
            for key in list(images)[start : start + _IMAGES_A_TAR]:
                labels = json.dumps({"score": int(key) % 10}).encode()
                for name, content in (f"{key}.jpg", images[key]), (f"{key}.json", labels):
                    (member := tarfile.TarInfo(name)).size = len(content)
                    tar.addfile(member, io.BytesIO(content))
    return sources


def _jpeg(number: int) -> bytes:
    pixels = np.random.default_rng(number).integers(256, size=(32, 32, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()
