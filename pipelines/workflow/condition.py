"""What a step may ask of its data and of the hardware, and is left out without."""

from typing import Literal

from pydantic import Field

from cluster.data.dataset import DataSet
from cluster.executor import Executor
from kallos.settings import Settings

_LABELS = {"ratings": "ratings", "choices": "choices between pairs", "none": "no ratings"}


class Condition(Settings):
    # What people said of the images must be one of these.
    labels: tuple[Literal["ratings", "choices", "none"], ...] = ("ratings", "choices", "none")
    # Both count the rows of the train split.
    min_rows: int = Field(0, ge=0)
    max_rows_without_gpu: int | None = Field(None, ge=0)

    def why_not(self, dataset: DataSet) -> str | None:
        target, rows = dataset.manifest.target, dataset.manifest.splits.get("train", 0)
        labels = "none" if target is None else "choices" if target.kind == "choices" else "ratings"
        if labels not in self.labels:
            return f"the data has {_LABELS[labels]}"
        if rows < self.min_rows:
            return f"it needs {self.min_rows} training rows, and there are {rows}"
        if self.max_rows_without_gpu is not None and rows > self.max_rows_without_gpu:
            with Executor() as executor:
                if executor.device() == "cpu":
                    return f"{rows} training rows would take too long without a GPU"
        return None
