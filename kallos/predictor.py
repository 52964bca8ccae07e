"""A bundle in use. Python, evaluation, the gate, scoring, MLflow and HTTP all answer through it."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from kallos import bundle
from kallos.compute.devices import default_device
from kallos.compute.inference import Inference, check_finite
from kallos.compute.precision import fp16_holds
from kallos.compute.threads import in_threads
from kallos.data.rows import Row, Rows, joined, stack, unstack
from kallos.encoders.image import ImageEncoder
from kallos.errors import Refusal, attempt, or_raise
from kallos.given_images import ImageInput, encoded, is_one_image
from kallos.models.captioner import Captioner
from kallos.reward import RewardModule
from kallos.tasks.precomputed import Precomputed
from kallos.tasks.predictions import (
    Caption,
    Description,
    Failure,
    Identity,
    Prediction,
    check_rater,
)
from kallos.tasks.scorer import ScoringTask
from kallos.visuals import heat_maps, overlays

Comments = str | Sequence[str] | None
_IMAGES_A_TASK = 8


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
        """The crowd's prediction, or a rater's, for an image in any form of `ImageInput`."""
        check_rater(self.describe(), rater)
        row = self.prepare(image, comments) | {"rater": rater or ""}
        return or_raise(self.score_rows([row])[0])

    def score_many(
        self,
        images: Iterable[ImageInput | None],
        comments: Iterable[Comments] | None = None,
        rater: str | None = None,
    ) -> Iterator[Prediction | Failure]:
        """A prediction or an `error` for each image, in order. `comments` has an entry for each.

        The images are taken a few batches ahead of the answers, so there may be any number.
        """
        self.scorer  # noqa: B018  A model that gives no scores is refused at once.
        check_rater(self.describe(), rater)
        batches = self._prepared_batches(images, comments, {"rater": rater or ""})
        return (
            Failure(error=str(reply)) if isinstance(reply, Exception) else reply
            for batch in batches
            for reply in self.score_rows(batch)
        )

    def embed(self, images: Iterable[ImageInput]) -> np.ndarray:
        """Each image's features, as float32 [N, D]. An image that fails raises."""
        encoders = (part for part in self.task.children() if isinstance(part, ImageEncoder))
        encoder, columns = next(encoders, None), self.feature_columns
        if not (columns or encoder):
            raise Refusal(f"{self.card.name} is a {self.card.task} model, which gives no features.")

        def features(rows: Rows) -> list[np.ndarray]:
            if columns:
                return list(np.hstack([column.for_callers(rows) for column in columns]))
            assert encoder is not None
            pixels = rows[next(iter(self.card.preprocessing.views))]
            return list(encoder(self.task.tensor(pixels)).pooled.cpu().numpy())

        found: list[np.ndarray] = []
        for batch in self._prepared_batches(images, None, {}):
            for values in self.run(features, batch):
                if isinstance(values, Exception):
                    raise type(values)(f"The image at index {len(found)}: {values}") from values
                found.append(values)
        return np.stack(found) if found else np.empty((0, 0), np.float32)

    def caption(self, image: ImageInput, beam: int | None = None) -> Caption:
        """The comment that a captioner, or the one inside a scorer, writes for the image."""
        return or_raise(self.caption_rows([self.prepare(image)], beam)[0])

    def attention(self, image: ImageInput, beam: int | None = None) -> Image.Image:
        """The caption, with a picture of where the captioner looked for each word."""
        data = encoded(image)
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
        data = encoded(image)
        heat = self.heat_map(self.prepare(data, comments), attribute)
        return overlays.heat_over(overlays.backdrop(data), heat)

    def as_module(self) -> RewardModule:
        """The score as a differentiable torch module, of floats [N, 3, H, W] on 0 to 1."""
        return RewardModule(self.scorer)

    def prepare(self, image: ImageInput | None, comments: str | Sequence[str] | None = None) -> Row:
        """Decode and clean one input, apart from any batch that its faults could spoil."""
        data = None if image is None else encoded(image)
        return self.card.preprocessing.request(data, _listed(comments))

    @property
    def feature_columns(self) -> list[Precomputed]:
        """The frozen features, if they are all that the model reads. Only its head is its own."""
        preprocessing, columns = self.card.preprocessing, self.task.precomputed
        reads_more = preprocessing.views.keys() - {column.input_name for column in columns}
        return [] if reads_more or preprocessing.cleaning else columns

    def with_features(self, prepared: Sequence[Row | Exception]) -> list[Row | Exception]:
        """The rows, with any `feature_columns` in place of the pixels that they follow from."""
        pixels = {column.input_name for column in self.feature_columns}

        def features(rows: Rows) -> list[Row]:
            return unstack({k: v for k, v in self.task.collate(rows).items() if k not in pixels})

        lacking = {
            place: row
            for place, row in enumerate(prepared)
            if not isinstance(row, Exception) and pixels & row.keys()
        }
        computed = dict(zip(lacking, self.run(features, list(lacking.values())), strict=True))
        return [computed.get(place, row) for place, row in enumerate(prepared)]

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
        return heat_maps.heat_map(self.scorer, stack([prepared]), attribute)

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

    def _prepared_batches(
        self, images: Iterable[ImageInput | None], comments: Iterable[Comments] | None, extra: Row
    ) -> Iterator[list[Row | Exception]]:
        """Decoded on threads, while the caller computes."""
        if is_one_image(images) or isinstance(comments, str):
            raise Refusal("Give a list or other iterable, with an entry for each image.")
        # Pixels in memory are copied at once, because the caller may reuse or close them.
        held = (
            image if isinstance(image, str | PathLike | None) else attempt(encoded, image)
            for image in images
        )
        each = itertools.repeat(None) if comments is None else comments
        pairs = zip(held, each, strict=comments is not None)

        def prepare(image: ImageInput | Refusal | None, said: Comments) -> Row:
            return self.prepare(or_raise(image), said) | extra

        tasks = iter(lambda: list(itertools.islice(pairs, _IMAGES_A_TASK)), [])
        rows = in_threads(lambda task: [attempt(prepare, *pair) for pair in task], tasks)
        return joined(rows, self.batch_size)

    def _find_captioner(self) -> Captioner | None:
        return next((part for part in self.task.modules() if isinstance(part, Captioner)), None)

    def _captioner_features(self, rows: Rows) -> torch.Tensor:
        captioner = self.captioner
        pixels = rows["pixels" if captioner is self.task else "caption_pixels"]
        return captioner.encode(captioner.tensor(pixels))


def _listed(comments: Comments) -> list[str]:
    """A table's empty cell is None or NaN."""
    if comments is None or isinstance(comments, float):
        return []
    return [comments] if isinstance(comments, str) else list(comments)
