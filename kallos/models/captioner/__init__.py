"""MMMB section 3.2: the network that writes the comment which a photo lacks."""

import math
from collections import Counter
from collections.abc import Iterable

import numpy as np
import torch
from PIL import Image
from pydantic import Field
from torch import Tensor, nn

from kallos.data.comments import CleaningSettings, fit_cleaning, training_comments
from kallos.data.preprocessing import Preprocessing
from kallos.data.rows import Rows, column, count, stable_number
from kallos.data.views import View
from kallos.data.vocabulary import END, START, Vocabulary, commonest_words, pad
from kallos.encoders.image import image_encoder
from kallos.evaluation.metrics import Metrics
from kallos.models.captioner import bleu, search
from kallos.models.captioner.decoder import AttentionLstm
from kallos.settings import ImageModelSettings
from kallos.tasks.context import BuildContext
from kallos.tasks.precomputed import Precomputed
from kallos.tasks.task import Task

# VGG16 after four poolings: 14 × 14 locations at 224 pixels.
_STRIDE = 16
_PICTURES = 3


class CaptionerSettings(ImageModelSettings):
    encoder: str = "timm/vgg16.tv_in1k"
    embedding_width: int = Field(512, ge=1)
    lstm_width: int = Field(512, ge=1)
    dropout: float = Field(0.5, ge=0, lt=1)
    vocabulary_size: int = Field(39_209, ge=1)
    max_words: int = Field(40, ge=1)
    # How many of an image's comments, drawn anew each epoch, share its pass through the encoder.
    comments_per_image: int = Field(1, ge=1)
    attention_penalty: float = Field(1, ge=0)
    # 1 is greedy.
    beam: int = Field(1, ge=1)
    cleaning: CleaningSettings = CleaningSettings()


class Captioner(Task):
    settings_type = CaptionerSettings
    selection_metric = "bleu4"
    needs_comments = True

    def __init__(self, settings: CaptionerSettings, context: BuildContext) -> None:
        super().__init__(settings, context)
        cleaning = fit_cleaning(context, settings.cleaning)
        known = context.document(
            "vocabulary",
            lambda: commonest_words(training_comments(context, cleaning), settings.vocabulary_size),
        )
        self.vocabulary = Vocabulary(known)
        self.commonest = context.document(
            "commonest_comment", lambda: self._commonest(training_comments(context, cleaning))
        )
        self.encoder = image_encoder(
            context,
            settings.encoder,
            settings.image_size,
            settings.pretrained,
            _STRIDE,
            pooled=False,
        )
        self.preprocessing = Preprocessing(
            image_sizes={"pixels": self.encoder.size}, cleaning=cleaning
        )
        self.decoder = AttentionLstm(
            len(self.vocabulary),
            self.encoder.width,
            settings.embedding_width,
            settings.lstm_width,
            settings.dropout,
        )

    def encode(self, pixels: Tensor) -> Tensor:
        """One vector a location: [B, L, C]."""
        return self.encoder(pixels).grid.flatten(2).transpose(1, 2)

    def forward(self, rows: Rows) -> Tensor:
        return self._loss(self.encode(self.tensor(rows["pixels"])), rows)

    def generate(self, features: Tensor, beam: int | None = None) -> list[str]:
        beam, most = beam or self.settings.beam, self.settings.max_words
        if beam == 1:
            sentences = search.greedy(self.decoder, features, most)
        else:
            sentences = [search.beam_search(self.decoder, one, most, beam) for one in features]
        return [" ".join(self.vocabulary.decode(sentence)) for sentence in sentences]

    def attention(self, features: Tensor, caption: str) -> np.ndarray:
        """Where it looked in one image's features [L, C] for each word: [T, H, W]."""
        previous = self.tensor(np.array([[START, *self.vocabulary.encode(caption)[:-1]]]))
        _, attention = self.decoder(features[None], previous)
        return attention[0].unflatten(1, (self.encoder.grid_side, -1)).cpu().numpy()

    def evaluate_batch(self, rows: Rows) -> Rows:
        features = self.encode(self.tensor(rows["pixels"]))
        captions = self.generate(features)
        references = [comments.splitlines() for comments in rows["comments"]]
        losses = self._loss(features, rows).cpu().numpy()
        return {
            "loss": np.where(rows["comments"] != "", losses, np.nan),
            "caption": np.array([stable_number(caption) for caption in captions]),
            "bleu": np.array(list(map(bleu.counts, captions, references))),
            "constant_bleu": np.array([bleu.counts(self.commonest, true) for true in references]),
        }

    def metrics(self, evaluated: Rows) -> Metrics:
        losses = evaluated["loss"][~np.isnan(evaluated["loss"])]
        return {
            "bleu4": bleu.bleu4(evaluated["bleu"]),
            "distinct": len(np.unique(evaluated["caption"])) / len(np.unique(evaluated["key"])),
            "loss": float(losses.mean()) if len(losses) else math.nan,
        }

    def baseline(self, evaluated: Rows) -> Metrics:
        """Answering every image with the commonest training comment."""
        return {"bleu4": bleu.bleu4(evaluated["constant_bleu"]), "distinct": 1 / count(evaluated)}

    def encoder_parameters(self) -> Iterable[nn.Parameter]:
        return self.encoder.parameters()

    def pictures(self, sample: Rows, evaluated: Rows | None) -> dict[str, Image.Image]:
        from kallos.visuals.overlays import attention_by_word

        pixels = sample["pixels"][:_PICTURES]
        with torch.no_grad():
            features = self.encode(self.tensor(pixels))
            return {
                f"attention_{index + 1}": attention_by_word(
                    Image.fromarray(pixels[index]), text, self.attention(features[index], text)
                )
                for index, text in enumerate(self.generate(features))
            }

    def _loss(self, features: Tensor, rows: Rows) -> Tensor:
        """Equation 2 with its sign put right, by the word, plus the attention penalty."""
        drawn = list(map(self._draw, rows["comments"], rows["seed"].tolist()))
        sizes = np.array([len(some) for some in drawn])
        owners = self.tensor(np.repeat(np.arange(len(drawn)), sizes))
        words, mask = map(self.tensor, pad([one for some in drawn for one in some], at_least=1))
        previous = nn.functional.pad(words[:, :-1], (1, 0), value=START)
        logits, attention = self.decoder(features[owners], previous)
        nll = nn.functional.cross_entropy(logits.float().mT, words, reduction="none")
        lengths = mask.sum(dim=1)
        penalty = (1 - (attention * mask[:, :, None]).sum(dim=1)).square().mean(dim=1)
        losses = (nll * mask).sum(dim=1) / lengths.clamp(min=1)
        losses = losses + self.settings.attention_penalty * penalty * (lengths > 0)
        return losses.new_zeros(len(drawn)).index_add(0, owners, losses) / self.tensor(sizes)

    def _draw(self, comments: str, seed: int) -> list[list[int]]:
        """A row without comments gets one empty sentence, which costs nothing."""
        listed = comments.splitlines()
        chosen = np.random.default_rng(seed).permutation(len(listed))
        return [
            [*self.vocabulary.encode(listed[index]), END][: self.settings.max_words]
            for index in chosen[: self.settings.comments_per_image]
        ] or [[]]

    def _commonest(self, comments: Iterable[str]) -> str:
        sentences = (self.vocabulary.decode(self.vocabulary.encode(text)) for text in comments)
        return Counter(map(" ".join, sentences)).most_common(1)[0][0]


class Captions(Precomputed):
    """A frozen captioner's comment for each image, as a column."""

    network: Captioner

    def __init__(self, captioner: Captioner) -> None:
        settings = captioner.settings
        variant = (captioner.vocabulary.known, settings.beam, settings.max_words)
        super().__init__("caption", captioner, View(captioner.encoder.size), variant)

    def compute(self, pixels: Tensor) -> np.ndarray:
        return column(self.network.generate(self.network.encode(pixels)))

    def for_callers(self, rows: Rows) -> np.ndarray:
        """Captions are generated only for the rows that have no comment."""
        captions = column([""] * count(rows))
        if (lacking := rows["comments"] == "").any():
            captions[lacking] = self(rows[self.input_name][lacking])
        return captions


TASK = Captioner
