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
from kallos.compute.devices import place
from kallos.compute.onnx_runtime import Graph, exportable_encoders
from kallos.data.images import check_file_size
from kallos.errors import Refusal
from kallos.models.captioner import Captioner
from kallos.tasks.scorer import ScoringTask
from kallos.visuals import heat_maps, overlays

ImageInput = bytes | str | PathLike[str] | Image.Image


class Predictor:
    def __init__(self, folder: str | PathLike[str], device: str | None = None) -> None:
        self.card = bundle.read_card(Path(folder))
        self.task = bundle.load_task(Path(folder))
        self.graphs = bundle.read_graphs(Path(folder))
        self.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))

    def score(
        self, image: ImageInput | None = None, comments: str | Sequence[str] | None = None
    ) -> dict[str, Any]:
        """The prediction for a path, a file's bytes or a Pillow image."""
        return self.score_rows([self.prepare(image, comments)])[0]

    def caption(self, image: ImageInput, beam: int | None = None) -> dict[str, Any]:
        """The comment that a captioner, or the one inside a scorer, writes for the image."""
        return self.caption_row(self.prepare(image), beam)

    def attention(self, image: ImageInput, beam: int | None = None) -> Image.Image:
        """The caption, with a picture of where the captioner looked for each word."""
        data = _encoded(image)
        with torch.no_grad():
            features = self._captioner_features(self.prepare(data))
            (text,) = self.captioner.generate(features, beam)
            attention = self.captioner.attention(features[0], text)
        return overlays.attention_by_word(overlays.backdrop(data), text, attention)

    def explain(
        self,
        image: ImageInput,
        attribute: str | None = None,
        comments: str | Sequence[str] | None = None,
    ) -> Image.Image:
        """The picture, with the regions that raise its score or one attribute lit up."""
        data = _encoded(image)
        heat = self.heat_map(self.prepare(data, comments), attribute)
        return overlays.heat_over(overlays.backdrop(data), heat)

    def prepare(
        self, image: ImageInput | None, comments: str | Sequence[str] | None = None
    ) -> dict[str, Any]:
        """Decode and clean one input, apart from any batch that its faults could spoil."""
        listed = [comments] if isinstance(comments, str) else list(comments or ())
        return self.card.preprocessing.request(None if image is None else _encoded(image), listed)

    def score_rows(self, prepared: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        scorer = self.scorer
        with torch.no_grad():
            predicted = scorer.predict(self.task.collate(prepared))
        if not np.isfinite(predicted["predicted_scores"]).all():
            raise ArithmeticError(f"{self.card.name} gave a score that is not finite")
        return [self.identity | reply for reply in scorer.replies(predicted)]

    def caption_row(self, prepared: dict[str, Any], beam: int | None = None) -> dict[str, Any]:
        with torch.no_grad():
            (text,) = self.captioner.generate(self._captioner_features(prepared), beam)
        return self.identity | {"comment": text}

    def heat_map(self, prepared: dict[str, Any], attribute: str | None = None) -> np.ndarray:
        return heat_maps.heat_map(self.scorer, self.task.collate([prepared]), attribute)

    def describe(self) -> dict[str, Any]:
        preprocessing = self.card.preprocessing
        scores, reads_image = isinstance(self.task, ScoringTask), bool(preprocessing.image_sizes)
        offers = {
            "score": scores,
            "caption": self._find_captioner() is not None,
            "explain": scores and reads_image,
        }
        description = self.identity | {
            "task": self.card.task,
            "routes": [route for route, offered in offers.items() if offered],
            "reads_image": reads_image,
            "reads_comments": scores and preprocessing.cleaning is not None,
        }
        if scores:
            description["scale"] = list(self.scorer.scale)
            if self.scorer.target.kind == "attributes":
                description["attributes"] = list(self.scorer.target.names)
        return description

    def warm(self, image: bytes) -> None:
        """Answer once, which pays the first call's costs and shows that the weights are sound."""
        row = self.card.preprocessing.row(image)
        if isinstance(self.task, Captioner):
            self.caption_row(row)
        else:
            self.score_rows([row])

    def to(self, device: str) -> "Predictor":
        place(self.task, device)
        for name, part in exportable_encoders(self.task).items():
            onnx = self.graphs.get(name) if self.task.device.type == "cpu" else None
            part.graph = None if onnx is None else Graph(onnx, part)
        return self

    @property
    def scorer(self) -> ScoringTask:
        if not isinstance(self.task, ScoringTask):
            raise Refusal(f"{self.card.name} is a {self.card.task} model, which gives no scores.")
        return self.task

    @property
    def captioner(self) -> Captioner:
        if (found := self._find_captioner()) is None:
            raise Refusal(f"{self.card.name} is not a captioner and carries none.")
        return found

    @property
    def identity(self) -> dict[str, Any]:
        version = {"version": self.card.version} if self.card.version else {}
        return {"model": self.card.name} | version

    def _find_captioner(self) -> Captioner | None:
        return next((part for part in self.task.modules() if isinstance(part, Captioner)), None)

    def _captioner_features(self, prepared: dict[str, Any]) -> torch.Tensor:
        captioner = self.captioner
        pixels = prepared["pixels" if captioner is self.task else "caption_pixels"]
        return captioner.encode(captioner.tensor(pixels[None]))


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
