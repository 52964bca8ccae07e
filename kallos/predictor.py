"""A bundle in use. Python, MLflow, the command line and HTTP all answer through it."""

import io
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from kallos import bundle
from kallos.errors import Refusal
from kallos.images import check_file_size
from kallos.rows import Rows, stack
from kallos.scoring import ScoringTask

ImageInput = bytes | str | PathLike[str] | Image.Image


class Predictor:
    def __init__(self, folder: str | PathLike[str], device: str | None = None) -> None:
        self.card = bundle.read_card(Path(folder))
        self.task = bundle.load_task(Path(folder))
        self.task.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))

    def score(
        self, image: ImageInput | None = None, comments: str | Sequence[str] | None = None
    ) -> dict[str, Any]:
        """The prediction for a path, a file's bytes or a Pillow image."""
        return self.score_rows([self.prepare(image, comments)])[0]

    def prepare(
        self, image: ImageInput | None, comments: str | Sequence[str] | None = None
    ) -> dict[str, Any]:
        """Decode and clean one input, apart from any batch that its faults could spoil."""
        listed = [comments] if isinstance(comments, str) else list(comments or ())
        return self.card.preprocessing.request(None if image is None else _encoded(image), listed)

    def score_rows(self, prepared: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        scorer = self.scorer
        with torch.no_grad():
            predicted = scorer.predict(self._complete(prepared))
        if not np.isfinite(predicted["predicted_scores"]).all():
            raise ArithmeticError(f"{self.card.name} gave a score that is not finite")
        return [self.identity | reply for reply in scorer.replies(predicted)]

    def describe(self) -> dict[str, Any]:
        preprocessing = self.card.preprocessing
        description = self.identity | {
            "task": self.card.task,
            "routes": ["score"],
            "reads_image": bool(preprocessing.image_sizes),
            "reads_comments": preprocessing.cleaning is not None,
            "scale": list(self.scorer.scale),
        }
        if self.scorer.target.kind == "attributes":
            description["attributes"] = list(self.scorer.target.names)
        return description

    def warm(self, image: bytes) -> None:
        """Answer once, which pays the first call's costs and shows that the weights are sound."""
        self.score_rows([self.card.preprocessing.row(image)])

    @property
    def scorer(self) -> ScoringTask:
        if not isinstance(self.task, ScoringTask):
            raise Refusal(f"{self.card.name} is a {self.card.task} model, which gives no scores.")
        return self.task

    @property
    def identity(self) -> dict[str, Any]:
        version = {"version": self.card.version} if self.card.version else {}
        return {"model": self.card.name} | version

    def _complete(self, prepared: Sequence[dict[str, Any]]) -> Rows:
        rows = stack(prepared)
        for column in self.task.precomputed:
            if column.is_needed(rows):
                rows[column.name] = column(rows[column.input_name])
        return rows


def _encoded(image: ImageInput) -> bytes:
    if isinstance(image, bytes):
        return image
    if isinstance(image, Image.Image):
        # Through a lossless file, so that its orientation and colours meet the one reader.
        file = io.BytesIO()
        kind = "TIFF" if image.mode in ("CMYK", "LAB", "F", "YCbCr") else "PNG"
        profile = image.info.get("icc_profile")
        image.save(file, kind, exif=image.getexif(), icc_profile=profile, compress_level=1)
        return file.getvalue()
    try:
        check_file_size(Path(image).stat().st_size)
        return Path(image).read_bytes()
    except OSError as error:
        raise Refusal(f"{image} cannot be read: {error.strerror}") from error
