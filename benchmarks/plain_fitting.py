"""The script that someone would write in place of `quick`. Nothing here uses Kallos.

python -m benchmarks.plain_fitting TABLE.csv ROWS OUT.pt

It fits one ridge regression on the pooled output, with no cross-validation and no export.
"""

import csv
import sys
from pathlib import Path

import torch

from benchmarks.plain_scoring import siglip_features


def main(table: str, rows: str, out: str) -> None:
    with Path(table).open(newline="") as file:
        lines = list(csv.DictReader(file))[: int(rows)]
    files = [Path(table).parent / line["image"] for line in lines]
    x = torch.cat([batch.cpu() for batch in siglip_features(files)]).double()
    y = torch.tensor([float(line["score"]) for line in lines]).double()
    centred = x - x.mean(dim=0)
    weights = torch.linalg.solve(centred.T @ centred + torch.eye(x.shape[1]), centred.T @ y)
    torch.save({"weights": weights, "intercept": y.mean() - x.mean(dim=0) @ weights}, out)


if __name__ == "__main__":
    main(*sys.argv[1:])
