"""A competent plain training script, as a baseline. Nothing here uses Kallos.

It has a DataLoader process for each core, reduced JPEG decoding, uint8 batches, channels-last
weights and a fused optimiser. After each epoch it evaluates, and saves a checkpoint.
"""

import argparse
import csv
import os
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Photos(Dataset):
    def __init__(self, rows: list[tuple[Path, float]], size: int) -> None:
        self.rows, self.size = rows, size

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        file, score = self.rows[index]
        image = Image.open(file)
        image.draft(None, (2 * self.size, 2 * self.size))
        pixels = np.array(image.convert("RGB").resize((self.size, self.size)))
        return torch.from_numpy(pixels), torch.tensor(score)


def loader(rows: list[tuple[Path, float]], size: int, shuffle: bool) -> DataLoader:
    return DataLoader(
        Photos(rows, size),
        batch_size=32,
        shuffle=shuffle,
        num_workers=os.cpu_count() or 1,
        persistent_workers=True,
        pin_memory=DEVICE == "cuda",
    )


def loss_of(model: nn.Module, pixels: Tensor, scores: Tensor) -> Tensor:
    inputs = pixels.to(DEVICE, non_blocking=True).permute(0, 3, 1, 2) / 127.5 - 1
    with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
        return nn.functional.mse_loss(model(inputs)[:, 0], scores.to(DEVICE))


def fit(given: argparse.Namespace, rate: float, train: DataLoader, val: DataLoader) -> None:
    model = timm.create_model(given.encoder, pretrained=True, num_classes=1)
    model.to(DEVICE, memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters(), rate, fused=True)
    for epoch in range(1, given.epochs + 1):
        model.train()
        for step, batch in enumerate(train, 1):
            loss_of(model, *batch).backward()
            optimiser.step()
            optimiser.zero_grad()
            if epoch == step == 1:
                print("First step", file=sys.stderr)
        model.eval()
        with torch.no_grad():
            loss = torch.stack([loss_of(model, *batch) for batch in val]).mean()
        torch.save([model.state_dict(), optimiser.state_dict()], given.checkpoint)
        print(f"Epoch {epoch}: val loss {loss:.4f}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("table", type=Path)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--encoder", required=True)
    for name in ("size", "epochs", "train-rows", "val-rows"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--rates", type=float, nargs="+", default=[1e-3])
    given = parser.parse_args()
    with given.table.open() as file:
        rows = [(given.table.parent / r["image"], float(r["score"])) for r in csv.DictReader(file)]
    train = loader(rows[: given.train_rows], given.size, shuffle=True)
    val = loader(rows[-given.val_rows :], given.size, shuffle=False)
    for rate in given.rates:
        fit(given, rate, train, val)


if __name__ == "__main__":
    main()
