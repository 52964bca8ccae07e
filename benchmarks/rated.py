"""A rated table, on any of whose rows a closed-form recipe can be fitted and tested."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.materials import Materials
from cluster.data.manifest import SPLITS
from cluster.data.selection import Selection
from cluster.executor import Executor
from kallos.compute.inference import Inference
from kallos.data.rows import Rows, concatenate
from kallos.evaluation.metrics import srcc
from kallos.models.quick.design import folds_of
from kallos.models.quick.linear import LinearScorer
from pipelines.ingest.job import Source, open_data
from training.precompute import reader_for
from training.spoiling import spoiled_copies

FOLDS = 5
# A table with this many test rows keeps its split. Any other is cross-validated over all its rows.
_ENOUGH_TEST_ROWS = 500


class Rated:
    def __init__(self, table: Path, materials: Materials) -> None:
        self.name, self.materials = f"{table.parent.name}/{table.stem}", materials
        with Executor() as executor:
            self.dataset = open_data(Source(str(table)), executor)
        self.rows = self.dataset.select(*SPLITS)
        self.labels = self.rows.labels()
        self.is_test = np.array(list(self.rows.values("split"))) == "test"

    @classmethod
    def each(cls, materials: Materials) -> Iterator["Rated"]:
        return (cls(table, materials) for table in materials.rated_tables or [materials.table])

    @property
    def tested(self) -> list[np.ndarray]:
        """Which rows each fit is tested on. It learns from all the others."""
        if self.is_test.sum() >= _ENOUGH_TEST_ROWS:
            return [self.is_test]
        return [folds_of(self.labels, FOLDS) == fold for fold in range(FOLDS)]

    def first_test_rows(self, most: int) -> Selection:
        return self.rows.where(self.is_test & (self.is_test.cumsum() <= most))

    def untrained(self, recipe: str, **settings: Any) -> LinearScorer:
        values = {f"model.{key}": value for key, value in settings.items()}
        task = self.materials.prepared(recipe, self.dataset, **values)[1].task
        assert isinstance(task, LinearScorer)
        return task

    def read(self, task: LinearScorer, rows: Selection) -> Rows:
        """With the task's features."""
        with Executor() as executor:
            return concatenate(list(reader_for(Inference(task), [rows], executor).batches(rows)))

    def fit(self, task: LinearScorer, rows: Selection) -> LinearScorer:
        with Executor() as executor:
            reader = reader_for(model := Inference(task), [rows], executor)
            spoiled = spoiled_copies(model, reader, rows, executor) if task.learns_flaws else None
        task.fit(rows.labels(), lambda: reader.batches(rows), spoiled)
        return task

    def out_of_sample(self, task: LinearScorer) -> float:
        """SRCC, pooled over the rows that were tested."""
        scores = np.full(len(self.rows), np.nan)
        for tested in self.tested:
            self.fit(task, self.rows.where(~tested))
            scores[tested] = scores_by(task, self.read(task, self.rows.where(tested)))
        return self.srcc_of(scores)

    def srcc_of(self, scores: np.ndarray) -> float:
        """Of the first attribute, over the rows whose score is not NaN."""
        scored = ~np.isnan(scores)
        return srcc(scores[scored], self.labels["scores"][scored, 0])


def scores_by(task: LinearScorer, rows: Rows) -> np.ndarray:
    return task.predict(rows)["predicted_scores"][:, 0]
