"""The scripts that someone would write to score a folder. Nothing here uses Kallos.

python -m benchmarks.plain_scoring pool|loader FOLDER OUT.csv
"""

import csv
import multiprocessing
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

SMALL_ENCODER, SMALL_SIDE = "mobilenetv4_conv_small.e2400_r224_in1k", 64
_SIGLIP, _SIGLIP_SIDE = "google/siglip2-base-patch16-224", 224
_CORES = os.cpu_count() or 1
# Each process of the pool inherits it.
_model: nn.Module


def _decoded(files: list[Path], side: int) -> Tensor:
    """A JPEG is decoded at a reduced size, as in Kallos."""
    squares = []
    for file in files:
        with Image.open(file) as picture:
            picture.draft(None, (2 * side, 2 * side))
            squares.append(np.asarray(picture.convert("RGB").resize((side, side))))
    return torch.from_numpy(np.stack(squares)).permute(0, 3, 1, 2)


def _decode_and_compute(files: list[Path]) -> list[float]:
    with torch.inference_mode():
        return _model(_decoded(files, SMALL_SIDE) / 127.5 - 1).flatten().tolist()


def _by_pool(files: list[Path]) -> Iterator[list[float]]:
    """A process for each core, which decodes and computes."""
    import timm

    global _model
    torch.set_num_threads(1)
    _model = timm.create_model(SMALL_ENCODER, pretrained=True, num_classes=1).eval()
    _model.to(memory_format=torch.channels_last)
    with multiprocessing.get_context("fork").Pool(_CORES) as pool:
        yield from pool.imap(_decode_and_compute, _batches(files, 64))


def _by_loader(files: list[Path]) -> Iterator[list[float]]:
    # The mean stands in for a linear head, which costs as little.
    return (features.mean(dim=1).tolist() for features in siglip_features(files))


def siglip_features(files: list[Path]) -> Iterator[Tensor]:
    """A DataLoader that feeds SigLIP, in fp16 on a GPU."""
    from transformers import SiglipVisionModel

    on_gpu = torch.cuda.is_available()
    device, dtype = ("cuda", torch.float16) if on_gpu else ("cpu", torch.float32)
    encoder = SiglipVisionModel.from_pretrained(_SIGLIP, dtype=dtype).to(device)
    loader = torch.utils.data.DataLoader(
        files,  # type: ignore[arg-type, var-annotated]
        256 if on_gpu else 16,
        num_workers=_CORES,
        collate_fn=lambda batch: _decoded(batch, _SIGLIP_SIDE),
        pin_memory=on_gpu,
        multiprocessing_context="fork",
    )
    with torch.inference_mode():
        for batch in loader:
            pixels = batch.to(device, non_blocking=True).to(dtype) / 127.5 - 1
            yield encoder(pixels).pooler_output


def _batches(files: list[Path], size: int) -> list[list[Path]]:
    return [files[start : start + size] for start in range(0, len(files), size)]


def main(way: str, folder: str, out: str) -> None:
    files = sorted(Path(folder).iterdir())
    batches = {"pool": _by_pool, "loader": _by_loader}[way](files)
    with Path(out).open("w", newline="") as table:
        scores = (score for batch in batches for score in batch)
        csv.writer(table).writerows(zip(files, scores, strict=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
