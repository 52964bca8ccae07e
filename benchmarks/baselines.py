"""The plain PyTorch that a reader of the paper would write. Nothing here uses Kallos."""

import io
from pathlib import Path
from typing import IO, Annotated, Any

import timm
import torch
from fastapi import FastAPI, Form, UploadFile
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from transformers import AutoTokenizer, BertModel, SiglipVisionModel

BERT = "google-bert/bert-base-uncased"
SIGLIP = "google/siglip2-base-patch16-224"
_TEXT_LENGTH = 512 - 11
_TO_TENSOR = transforms.Compose(
    [transforms.Resize((224, 224)), transforms.ToTensor(), transforms.Normalize(0.5, 0.5)]
)


def load_image(file: Path | IO[bytes]) -> Tensor:
    return _TO_TENSOR(Image.open(file).convert("RGB"))


class Mmmb(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokenizer = AutoTokenizer.from_pretrained(BERT)
        self.cnn = timm.create_model("resnet50.a1_in1k", pretrained=True, num_classes=0)
        self.bert = BertModel.from_pretrained(BERT, add_pooling_layer=False)
        self.project, self.head = nn.Linear(2048, 768), nn.Linear(768, 10)

    def tokenise(self, text: str) -> Tensor:
        options = {"padding": "max_length", "truncation": True, "max_length": _TEXT_LENGTH}
        return torch.tensor(self.tokenizer(text, add_special_tokens=False, **options).input_ids)

    def forward(self, images: Tensor, tokens: Tensor) -> Tensor:
        rows, embed = len(images), self.bert.embeddings.word_embeddings
        cells = nn.functional.adaptive_avg_pool2d(self.cnn.forward_features(images), 3)
        cls, sep = (embed(torch.full((rows, 1), token)) for token in (101, 102))
        output = self.bert(
            inputs_embeds=torch.cat(
                [cls, self.project(cells.flatten(2).mT), sep, embed(tokens)], 1
            ),
            token_type_ids=(torch.arange(512) >= 11).long().expand(rows, -1),
            position_ids=torch.cat([torch.arange(11), torch.arange(_TEXT_LENGTH)])[None],
            attention_mask=nn.functional.pad(tokens != 0, (11, 0), value=True),
        )
        return self.head(output.last_hidden_state[:, 0]).softmax(dim=1)


class _Samples(Dataset):
    def __init__(self, model: Mmmb, photos: list[Path], texts: list[str]) -> None:
        self.model, self.samples = model, list(zip(photos, texts, strict=False))

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        photo, text = self.samples[index]
        return load_image(photo), self.model.tokenise(text)


def accumulate_gradients(model: Mmmb, photos: list[Path], texts: list[str]) -> None:
    """The paper's micro-batches of 8. Its optimiser step, once in 24 of them, is left out."""
    for images, tokens in DataLoader(_Samples(model, photos, texts), batch_size=8):
        (model(images, tokens) - 0.1).cumsum(dim=1).square().mean(dim=1).sqrt().mean().backward()


def encode_all(photos: list[Path]) -> None:
    encoder = SiglipVisionModel.from_pretrained(SIGLIP)
    with torch.inference_mode():
        for batch in DataLoader(photos, 16, collate_fn=_stacked):  # type: ignore[arg-type]
            encoder(batch)


def _stacked(photos: list[Path]) -> Tensor:
    return torch.stack([load_image(photo) for photo in photos])


def server() -> FastAPI:
    """For `uvicorn --factory`."""
    app, mmmb = FastAPI(), Mmmb().eval()
    siglip, head = SiglipVisionModel.from_pretrained(SIGLIP), nn.Linear(768, 1)

    @app.post("/v1/models/mmmb/score")
    def score_mmmb(image: UploadFile, comment: Annotated[list[str], Form()]) -> dict[str, Any]:
        with torch.inference_mode():
            votes = mmmb(load_image(image.file)[None], mmmb.tokenise("\n".join(comment))[None])
        return {"distribution": votes[0].tolist()}

    @app.post("/v1/models/quick/score")
    def score_quick(image: UploadFile) -> dict[str, Any]:
        with torch.inference_mode():
            pixels = load_image(io.BytesIO(image.file.read()))[None]
            return {"score": head(siglip(pixels).pooler_output).item()}

    return app
