"""A bundle in use. Python, evaluation, the gate, scoring, MLflow and HTTP all answer through it."""

import io
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from kallos import bundle
from kallos.compute.devices import default_device
from kallos.compute.inference import Inference, check_finite
from kallos.compute.precision import fp16_holds
from kallos.data.images import check_file_size
from kallos.data.rows import Row, Rows, stack
from kallos.errors import Refusal, or_raise
from kallos.models.captioner import Captioner
from kallos.tasks.predictions import Caption, Description, Identity, Prediction, check_rater
from kallos.tasks.scorer import ScoringTask
from kallos.visuals import heat_maps, overlays

ImageInput = bytes | str | PathLike[str] | Image.Image


class Predictor(Inference):
    def __init__(self, folder: str | PathLike[str], device: str | None = None) -> None:
        self.card = bundle.read_card(Path(folder))
        task, graphs = bundle.load_task(Path(folder)), bundle.read_graphs(Path(folder))
        super().__init__(task, graphs, fp16_holds(self.card.fp16_error))
        self.to(device or default_device())

    def score(
        self,
        image: ImageInput | None = None,
        comments: str | Sequence[str] | None = None,
        rater: str | None = None,
    ) -> Prediction:
        """The crowd's prediction, or a rater's, for a path, a file's bytes or a Pillow image."""
        check_rater(self.describe(), rater)
        row = self.prepare(image, comments) | {"rater": rater or ""}
        return or_raise(self.score_rows([row])[0])

    def caption(self, image: ImageInput, beam: int | None = None) -> Caption:
        """The comment that a captioner, or the one inside a scorer, writes for the image."""
        return or_raise(self.caption_rows([self.prepare(image)], beam)[0])

    def attention(self, image: ImageInput, beam: int | None = None) -> Image.Image:
        """The caption, with a picture of where the captioner looked for each word."""
        data = _encoded(image)
        with torch.no_grad():
            features = self._captioner_features(stack([self.prepare(data)]))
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

    def prepare(self, image: ImageInput | None, comments: str | Sequence[str] | None = None) -> Row:
        """Decode and clean one input, apart from any batch that its faults could spoil."""
        listed = [comments] if isinstance(comments, str) else list(comments or ())
        return self.card.preprocessing.request(None if image is None else _encoded(image), listed)

    def score_rows(self, prepared: Sequence[Row | Exception]) -> list[Prediction | Exception]:
        """A row may name a `rater`, who must have passed `check_rater`."""
        scorer = self.scorer
        prepared = [row if isinstance(row, Exception) else {"rater": ""} | row for row in prepared]

        def score(rows: Rows) -> list[Prediction]:
            replies = scorer.replies(check_finite(scorer.predict(scorer.collate(rows))))
            for reply, comments in zip(replies, rows.get("comments", ()), strict=False):
                reply["comments_used"] = comments.splitlines()
            return [{**self.identity, **scores} for scores in replies]

        return self.run(score, prepared)

    def caption_rows(
        self, prepared: Sequence[Row | Exception], beam: int | None = None
    ) -> list[Caption | Exception]:
        captioner = self.captioner

        def caption(rows: Rows) -> list[Caption]:
            texts = captioner.generate(self._captioner_features(rows), beam)
            return [{**self.identity, "comment": text} for text in texts]

        return self.run(caption, prepared)

    def heat_map(self, prepared: Row, attribute: str | None = None) -> np.ndarray:
        return heat_maps.heat_map(self.scorer, self.task.collate(stack([prepared])), attribute)

    def describe(self) -> Description:
        preprocessing = self.card.preprocessing
        scores, reads_image = isinstance(self.task, ScoringTask), bool(preprocessing.image_sizes)
        offers = {
            "score": scores,
            "caption": self._find_captioner() is not None,
            "explain": scores and reads_image,
        }
        description: Description = {
            **self.identity,
            "task": self.card.task,
            "routes": [route for route, offered in offers.items() if offered],
            "reads_image": reads_image,
            "reads_comments": scores and preprocessing.cleaning is not None,
        }
        if scores:
            description["scale"] = list(self.scorer.scale)
            if self.scorer.target.kind == "attributes":
                description["attributes"] = list(self.scorer.target.names)
        if self.task.raters:
            description["raters"] = list(self.task.raters)
        return description

    def warm(self, image: bytes) -> None:
        """Answer once, which pays the first call's costs and shows that the weights are sound."""
        answer = self.caption_rows if isinstance(self.task, Captioner) else self.score_rows
        or_raise(answer([self.card.preprocessing.row(image)])[0])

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
    def identity(self) -> Identity:
        name, version = self.card.name, self.card.version
        return {"model": name, "version": version} if version else {"model": name}

    def _find_captioner(self) -> Captioner | None:
        return next((part for part in self.task.modules() if isinstance(part, Captioner)), None)

    def _captioner_features(self, rows: Rows) -> torch.Tensor:
        captioner = self.captioner
        pixels = rows["pixels" if captioner is self.task else "caption_pixels"]
        return captioner.encode(captioner.tensor(pixels))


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
